from typing import Any

import numpy as np

from npuplan import Operator, Target, Tensor
from npuplan.builder import Builder
from npuplan.expr import where
from npuplan.program import Kernel
from npuplan_ascendc.paradigms import float_status


def build() -> Tensor:
    return Tensor("int32", (float_status.WORDS,))


def golden(overflowed: bool = False) -> Any:
    return np.full(float_status.WORDS, int(overflowed), np.int32)


def kernel(target: Target) -> Kernel:
    float_status.support("NPUGetFloatStatusV2", target, "v2")
    k = Builder("get_status", target)
    float_status.fill(k, k.output("data", "int32", float_status.WORDS), where(k.get_overflow_status() > 0, 1, 0))
    return k.finish()


npuplan_register_ops = Operator.hook(__file__, build, golden, paradigm=float_status.paradigm(kernel))
