from typing import Any

import numpy as np

from npuplan import InputError, Operator, vector
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot


def build(dy: Value, cos: Value, sin: Value, mode: str) -> Value:
    return vector.rotary_gradient(dy, cos, sin, mode)


def golden(dy: Any, cos: Any, sin: Any, mode: str) -> Any:
    distance = {"interleave": 1, "quarter": dy.shape[-1] // 4}.get(mode, dy.shape[-1] // 2)
    is_first = np.arange(dy.shape[-1]) // max(distance, 1) % 2 == 0
    dx = dy * cos + np.where(is_first, np.roll(dy * sin, -distance, -1), -np.roll(dy * sin, distance, -1))
    return np.stack(np.split(dx, 2, -1), -1).reshape(dx.shape) if mode == "interleave_half" else dx


def read_row(inputs: Slots, outputs: Slots) -> Row:
    if optional_slot(inputs, 3):
        raise InputError("with x, the kernel also sums the gradients of cos and sin, which npuplan does not plan")
    return inputs[:3], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
