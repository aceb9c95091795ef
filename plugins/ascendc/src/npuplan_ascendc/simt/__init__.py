"""SIMT vector functions: `from npuplan import simt`."""

from npuplan_ascendc.simt.functions import Callee, Function, Scalar, callee, function, launch, local_memory
from npuplan_ascendc.simt.price import Advice, recommend
from npuplan_ascendc.simt.threads import Threads
from npuplan_ascendc.simt.values import Pointer, Value, Variable

__all__ = [
    "Advice", "Callee", "Function", "Pointer", "Scalar", "Threads", "Value", "Variable", "callee", "function", "launch",
    "local_memory", "recommend",
]  # fmt: skip
