from typing import Any

import numpy as np

from npuplan import InputError, Operator, ranking
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import ranked_axis, slot


def build(x: Value, k: int, axis: int, largest: bool, dtype: str) -> tuple[Value, Value]:
    return ranking.topk(x, k, axis, largest, dtype)


def golden(x: Any, k: int, axis: int, largest: bool, dtype: str) -> Any:
    order = ranking.descending_order(x, axis) if largest else np.argsort(x, axis, kind="stable")
    indices = order.take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def read_row(inputs: Slots, outputs: Slots) -> Row:
    x, values, axis = ranked_axis(inputs, outputs)
    if len(values.shape) != len(x.shape):
        raise InputError("the values must have as many axes as the input")
    indices = slot(outputs, 1)
    return [x], {"k": values.shape[axis], "axis": axis, "dtype": indices.dtype if indices else "int32"}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
