from typing import Any

import numpy as np

from npuplan import Operator, hookimpl, ranking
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


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
