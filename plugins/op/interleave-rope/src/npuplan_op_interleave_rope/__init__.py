from typing import Any

import numpy as np

from npuplan import Operator, vector
from npuplan.graph import Value


def build(x: Value, cos: Value, sin: Value) -> Value:
    return vector.rotary(x, cos, sin, "interleave_half")


def golden(x: Any, cos: Any, sin: Any) -> Any:
    even, odd = x[..., ::2], x[..., 1::2]
    return np.concatenate([even, odd], -1) * cos + np.concatenate([-odd, even], -1) * sin


npuplan_register_ops = Operator.hook(__file__, build, golden)
