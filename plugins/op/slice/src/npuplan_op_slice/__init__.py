from typing import Any

from npuplan import InputError, Operator, hookimpl
from npuplan.graph import Value
from npuplan.operator import Row, Slots


def build(x: Value, offsets: tuple[int, ...] | None, size: tuple[int, ...]) -> Value:
    starts = (0,) * len(x.shape) if offsets is None else offsets
    if not len(starts) == len(size) == len(x.shape):
        raise InputError(f"offsets and size need one number for each of the {len(x.shape)} axes of x")
    for axis, (extent, start, length) in enumerate(zip(x.shape, starts, size, strict=True)):
        if not isinstance(extent, int) and (start or length != -1):
            raise InputError(f"axis {axis} is cut, so its extent must be known; give it")
        if start < 0 or length < -1 or (isinstance(extent, int) and start + max(length, 0) > extent):
            raise InputError(f"offset {start} and size {length} leave axis {axis}, which runs from 0 to {extent}")
    shape = tuple(extent - start if n == -1 else n for extent, start, n in zip(x.shape, starts, size, strict=True))
    return x.apply("slice", shape=shape, attrs=starts)


def golden(x: Any, offsets: tuple[int, ...] | None, size: tuple[int, ...]) -> Any:
    box = zip(offsets or (0,) * x.ndim, size, strict=True)
    return x[tuple(slice(start, None if n == -1 else start + n) for start, n in box)]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """A profile has the shapes of the offsets and the size, not their values; the box is taken to start at zero."""
    x, y = (next(iter(slots), None) for slots in (inputs, outputs))
    if x is None or y is None:
        raise InputError("the row lacks the shape of the input or of the output")
    return [x], {"offsets": [0] * len(y.shape), "size": list(y.shape)}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
