"""The time and memory of a whole language model, from its config.json: `from npuplan import model`.

A model family's plugin builds on `npuplan_model.parts`.
"""

from npuplan_model.predicting import predict
from npuplan_model.results import KernelTime, Memory, Phase, Prediction, Refusal, Result

__all__ = ["KernelTime", "Memory", "Phase", "Prediction", "Refusal", "Result", "predict"]
