from typing import Any

import numpy as np

from npuplan import Operator, Target
from npuplan.builder import Builder
from npuplan.graph import Value
from npuplan.program import Kernel
from npuplan_ascendc.paradigms import float_status

NAME = "NPUGetFloatStatus"


def build(addr: Value) -> Value:
    return float_status.status_of(addr, float_status.GET)


def golden(addr: Any) -> Any:
    return np.zeros(float_status.WORDS)


def kernel(target: Target) -> Kernel:
    k = Builder("get_status", target)
    k.block_dim = target.soc.vector_cores
    addr = k.input("addr", "float32", float_status.WORDS)
    data = k.output("data", "float32", float_status.WORDS)
    if float_status.support(NAME, target, "v1") == "stub":
        k.comment("This chip cannot detect an overflow, so the status is taken to be 0 and addr is not written.")
        float_status.zero_with_threads(k, data, f"{NAME}Simt")
    else:
        with k.when(k.get_overflow_status() > 0, share=1):  # priced as the slower case
            float_status.fill(k, addr, 1)
        float_status.fill(k, data, 0)
    return k.finish()


npuplan_register_ops = Operator.hook(__file__, build, golden, paradigm=float_status.paradigm(kernel))
