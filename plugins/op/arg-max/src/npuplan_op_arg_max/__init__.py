from typing import Any

import numpy as np

from npuplan import Operator, ranking
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import ranked_axis


def build(x: Value, axis: int, dtype: str) -> Value:
    return ranking.argmax(x, axis, dtype=dtype)


def golden(x: Any, axis: int, dtype: str) -> Any:
    return np.argmax(x, axis)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    x, y, axis = ranked_axis(inputs, outputs)
    return [x], {"axis": axis, "dtype": y.dtype}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
