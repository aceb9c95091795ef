from typing import Any

import numpy as np

from npuplan import Operator, ranking
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import ranked_axis, slot


def build(x: Value, axis: int, descending: bool, dtype: str) -> tuple[Value, Value]:
    return ranking.sort(x, axis, descending, dtype)


def golden(x: Any, axis: int, descending: bool, dtype: str) -> Any:
    indices = ranking.descending_order(x, axis) if descending else np.argsort(x, axis, kind="stable")
    return np.take_along_axis(x, indices, axis), indices


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """A profile does not show the axis, so it is taken to be the last."""
    x, _values, axis = ranked_axis(inputs, outputs)
    indices = slot(outputs, 1)
    return [x], {"axis": axis, "dtype": indices.dtype if indices else "int32"}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
