from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, graph, vector
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(value: Value, dims: list[int]) -> Value:
    if any(not value.agree(extent, 1) for extent in value.shape):
        raise InputError(f"value must be one element; give it as {value.dtype}, with no shape")
    return vector.broadcast_to(graph.reshape(value, ()) if value.shape else value, dims)


def golden(value: Any, dims: list[int]) -> Any:
    return np.full(dims, value.reshape(()))


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The vendor's first input is the shape, so the output says everything."""
    y = slot(outputs, 0)
    if y is None:
        raise InputError("the row has no shape for its output")
    return [Tensor(y.dtype, ())], {"dims": list(y.shape)}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
