from typing import Any

import numpy as np

from npuplan import Operator, vector
from npuplan.graph import Value


def build(query: Value, key: Value, cos: Value, sin: Value, rotary_mode: str) -> list[Value]:
    return [vector.rotary(x, cos, sin, rotary_mode) for x in (query, key)]


def golden(query: Any, key: Any, cos: Any, sin: Any, rotary_mode: str) -> Any:
    depth = query.shape[-1]
    distance = {"half": depth // 2, "interleave": 1, "quarter": depth // 4}[rotary_mode]
    is_first = np.arange(depth) // max(distance, 1) % 2 == 0
    partner = np.arange(depth) + np.where(is_first, distance, -distance)
    return tuple(x * cos + x[..., partner] * np.where(is_first, -sin, sin) for x in (query, key))


npuplan_register_ops = Operator.hook(__file__, build, golden)
