from typing import Any

import numpy as np

from npuplan import Operator, Target
from npuplan.builder import Builder
from npuplan.graph import Value
from npuplan.program import Kernel
from npuplan_ascendc.paradigms import float_status

NAME = "NPUClearFloatStatus"


def build(addr: Value) -> Value:
    return float_status.status_of(addr, float_status.CLEAR)


def golden(addr: Any) -> Any:
    return np.zeros(float_status.WORDS)


def kernel(target: Target) -> Kernel:
    k = Builder("clear_status", target)
    k.block_dim = target.soc.vector_cores
    k.input("addr", "float32", float_status.WORDS)
    data = k.output("data", "float32", float_status.WORDS)
    if float_status.support(NAME, target, "v1") == "stub":
        k.comment("This chip has no overflow flag to clear.")
        float_status.zero_with_threads(k, data, f"{NAME}Simt")
    else:
        k.clear_overflow_status()
        float_status.fill(k, data, 0)
    return k.finish()


npuplan_register_ops = Operator.hook(__file__, build, golden, paradigm=float_status.paradigm(kernel))
