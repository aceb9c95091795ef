from typing import Any

import numpy as np

from npuplan import Operator, ranking
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import ranked_axis


def build(x: Value, axis: int, keep_dims: bool, dtype: str) -> tuple[Value, Value]:
    value, index = ranking.max_with_index(x, axis, keep_dims, dtype)
    return index, value


def golden(x: Any, axis: int, keep_dims: bool, dtype: str) -> Any:
    return np.argmax(x, axis, keepdims=keep_dims), np.max(x, axis, keepdims=keep_dims)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    x, index, axis = ranked_axis(inputs, outputs)
    return [x], {"axis": axis, "keep_dims": len(index.shape) == len(x.shape), "dtype": index.dtype}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
