from typing import Any

import numpy as np

from npuplan import InputError, Operator
from npuplan.graph import Value, concat
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(x: Value, *others: Value, axis: int) -> Value:
    return concat([x, *others], axis)


def golden(*inputs: Any, axis: int) -> Any:
    return np.concatenate(inputs, axis)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The axis is the one that grows. Concat has it as a first constant input and ConcatV2 as a last one."""
    y = slot(outputs, 0)
    parts = [x for x in inputs if x and y and (x.dtype, len(x.shape)) == (y.dtype, len(y.shape))]
    if y is None or not parts:
        raise InputError("the row has no input of the output's dtype and rank")
    axis = next((i for i, extent in enumerate(y.shape) if any(x.shape[i] != extent for x in parts)), 0)
    for chosen in (parts, parts[:-1], parts[1:]):
        if y.shape and sum(x.shape[axis] for x in chosen) == y.shape[axis]:
            return chosen, {"axis": axis}
    raise InputError(f"the inputs do not add up to the output {y}")


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
