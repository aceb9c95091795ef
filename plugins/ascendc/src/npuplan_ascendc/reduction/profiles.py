"""What operators that reduce share: the axes that a profile does not record, inferred from the shapes that it does."""

from npuplan.errors import InputError
from npuplan.operator import Row, Slots


def reduced_axes(inputs: Slots, outputs: Slots) -> Row:
    """The first input, and the `axes` and `keep_dims` that give the first output. Ties reduce the later axis."""
    if not inputs or inputs[0] is None:
        raise InputError("the row has no shape for its first input")
    shape, result = inputs[0].shape, outputs[0].shape if outputs and outputs[0] else ()
    keep_dims = len(result) == len(shape)
    if keep_dims:
        axes = [i for i, n in enumerate(shape) if n != result[i] or n == 1]
        left = [result[i] for i in axes if result[i] != 1]
    else:
        axes, left = [], [n for n in result if n != 1]
        for i, n in enumerate(shape):
            if left[:1] == [n]:
                del left[0]
            else:
                axes.append(i)
    if left or (shape and not axes):
        raise InputError(f"no choice of axes reduces the shape {shape} to {result}")
    return [inputs[0]], {"axes": axes, "keep_dims": keep_dims}
