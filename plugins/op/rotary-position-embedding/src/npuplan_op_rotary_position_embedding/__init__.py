from typing import Any

import numpy as np

from npuplan import Operator, vector
from npuplan.graph import Value
from npuplan.operator import Row, Slots


def build(x: Value, cos: Value, sin: Value, mode: str) -> Value:
    return vector.rotary(x, cos, sin, mode)


def golden(x: Any, cos: Any, sin: Any, mode: str) -> Any:
    if mode == "interleave_half":
        x = np.concatenate([x[..., ::2], x[..., 1::2]], -1)
    distance = {"interleave": 1, "quarter": x.shape[-1] // 4}.get(mode, x.shape[-1] // 2)
    is_first = np.arange(x.shape[-1]) // max(distance, 1) % 2 == 0
    return x * cos + np.where(is_first, -np.roll(x, -distance, -1), np.roll(x, distance, -1)) * sin


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return inputs[:3], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
