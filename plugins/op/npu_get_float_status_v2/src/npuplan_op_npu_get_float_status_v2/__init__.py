from typing import Any

import numpy as np

from npuplan import Builder, Operator, Target, Tensor, float_status, hookimpl
from npuplan.expr import eq
from npuplan.program import BLOCK_IDX, Kernel


def build() -> Tensor:
    return Tensor("int32", (8,))


def golden() -> Any:
    """On a device where nothing has overflowed."""
    return np.zeros(8, np.int32)


def kernel(target: Target) -> Kernel:
    float_status.support("NPUGetFloatStatusV2", target, "v2")
    k = Builder("get_status", target)
    k.block_dim = target.soc.vector_cores
    data = k.output("data", "int32", 8)
    with k.when(eq(BLOCK_IDX, 0)):
        float_status.fill(k, data, 0)
    k.SyncAll()
    k.comment("Each core knows only its own flag; those that overflowed store the same ones.")
    with k.when(k.get_overflow_status() > 0):
        float_status.fill(k, data, 1)
    return k.finish()


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, paradigm=float_status.paradigm(kernel))]
