from typing import Any

import numpy as np

from npuplan import Operator, vector
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import first_input, slot


def build(x: Value, shape: list[int]) -> Value:
    return vector.broadcast_to(x, shape)


def golden(x: Any, shape: list[int]) -> Any:
    return np.broadcast_to(x, shape)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    y = slot(outputs, 0)
    return first_input(inputs), {"shape": list(y.shape)} if y else {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
