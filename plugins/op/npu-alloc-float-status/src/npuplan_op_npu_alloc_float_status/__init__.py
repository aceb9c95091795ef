from typing import Any

import numpy as np

from npuplan import Operator, Target, Tensor
from npuplan.builder import Builder
from npuplan.program import Kernel
from npuplan_ascendc.paradigms import float_status


def build() -> Tensor:
    return Tensor("float32", (float_status.WORDS,))


def golden() -> Any:
    return np.zeros(float_status.WORDS)


def kernel(target: Target) -> Kernel:
    k = Builder("alloc_status", target)
    data = k.output("data", "float32", float_status.WORDS)
    if float_status.support("NPUAllocFloatStatus", target, "v1", "v2") == "stub":
        with k.loop("i", float_status.WORDS) as i:
            k.SetValue(data[i], 0.0)
        k.DataCacheCleanAndInvalid(data)
    else:
        float_status.fill(k, data, 0)
    return k.finish()


npuplan_register_ops = Operator.hook(__file__, build, golden, paradigm=float_status.paradigm(kernel))
