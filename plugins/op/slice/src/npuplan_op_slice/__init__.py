from typing import Any

from npuplan import InputError, Operator
from npuplan.graph import Value, slice_of
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(x: Value, offsets: tuple[int, ...] | None, size: tuple[int, ...]) -> Value:
    starts = (0,) * len(x.shape) if offsets is None else offsets
    return slice_of(x, starts, size)


def golden(x: Any, offsets: tuple[int, ...] | None, size: tuple[int, ...]) -> Any:
    box = zip(offsets or (0,) * x.ndim, size, strict=True)
    return x[tuple(slice(start, None if n == -1 else start + n) for start, n in box)]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """A profile has the shapes of the offsets and the size, not their values; the box is taken to start at zero."""
    x = slot(inputs, 0)
    y = slot(outputs, 0)
    if x is None or y is None:
        raise InputError("the row lacks the shape of the input or of the output")
    return [x], {"offsets": [0] * len(y.shape), "size": list(y.shape)}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
