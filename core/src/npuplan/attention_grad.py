"""For attention's backward pass: its graph and its random inputs."""

from npuplan.ir.primitives.attention_grad import GRADIENTS, STATISTIC_COPIES
from npuplan.op_library.attention_grad import gradients, sample

__all__ = ["GRADIENTS", "STATISTIC_COPIES", "gradients", "sample"]
