"""Helpers for `Operator.read_row`: the attributes that a profile does not record, from the shapes that it does."""

import itertools
from collections.abc import Iterable
from typing import Any

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.formats import FRACTAL_NZ, WIDEST_NZ_BITS
from npuplan.ir.primitives.rules import matrix_extents
from npuplan.ir.tensor import Tensor
from npuplan.search.operator import Row, Slots

# Elements. A FRACTAL_NZ tensor is recorded with its extents rounded up to whole fractals; int8's is the widest.
_FRACTAL_PADDING = 32
_NO_PADDING = 1


def slot(slots: Slots, index: int) -> Tensor | None:
    """The tensor in a slot, or None if the slot is empty or the row has fewer slots."""
    return slots[index] if index < len(slots) else None


def optional_slot(slots: Slots, index: int) -> Tensor | None:
    """An optional input. One that is absent may be recorded with a dtype and no shape."""
    tensor = slot(slots, index)
    return tensor if tensor and tensor.shape else None


def optional_slots(slots: Slots, indices: Iterable[int]) -> list[Tensor | None]:
    """The optional inputs in these slots, in this order."""
    return [optional_slot(slots, index) for index in indices]


def first_input(inputs: Slots) -> list[Tensor]:
    """The first slot that holds a tensor, as the inputs of an operator that takes one."""
    return [tensor for tensor in inputs if tensor][:1]


def reduced_axes(inputs: Slots, outputs: Slots) -> Row:
    """The first input, and the `axes` and `keep_dims` that give the first output. Ties reduce the later axis."""
    x = slot(inputs, 0)
    if x is None:
        raise InputError("the row has no shape for its first input")
    output = slot(outputs, 0)
    result = output.shape if output else ()
    keep_dims = len(result) == len(x.shape)
    if keep_dims:
        axes = [axis for axis, extent in enumerate(x.shape) if extent != result[axis] or extent == 1]
        unexplained = [result[axis] for axis in axes if result[axis] != 1]
    else:
        axes = []
        unexplained = [extent for extent in result if extent != 1]
        for axis, extent in enumerate(x.shape):
            if unexplained and unexplained[0] == extent:
                del unexplained[0]
            else:
                axes.append(axis)
    if unexplained or (x.shape and not axes):
        raise InputError(f"no choice of axes reduces the shape {x.shape} to {result}")
    return [x], {"axes": axes, "keep_dims": keep_dims}


def weight_format(weight: Tensor) -> dict[str, str]:
    """The attribute, if the row has the weight in FRACTAL_NZ. A dtype that is too wide for that is read as ND."""
    is_fractal = weight.format == FRACTAL_NZ and dtypes.BITS[weight.dtype] <= WIDEST_NZ_BITS
    return {"weight_format": FRACTAL_NZ} if is_fractal else {}


def read_linear(inputs: Slots, outputs: Slots) -> Row:
    """The third slot is the bias."""
    tensors, attrs = read_product(inputs, outputs)
    bias = optional_slot(inputs, 2)
    if bias:
        tensors.append(bias)
    return tensors, attrs


def read_product(inputs: Slots, outputs: Slots) -> tuple[list[Tensor], dict[str, Any]]:
    """Both matrices of a profile's row, and the transposes that give its output. Where several do, the fewest."""
    a = slot(inputs, 0)
    b = slot(inputs, 1)
    output = slot(outputs, 0)
    if a is None or b is None or min(len(a.shape), len(b.shape)) < 2:
        raise InputError("the row does not record two matrices")
    choices = itertools.product((_NO_PADDING, _FRACTAL_PADDING), (False, True), (False, True))
    for padding, transpose_a, transpose_b in choices:
        a_rows, a_columns = matrix_extents(a.shape, transpose_a)
        b_rows, b_columns = matrix_extents(b.shape, transpose_b)
        rows, columns = output.shape[-2:] if output and len(output.shape) > 1 else (a_rows, b_columns)
        inner = min(a_columns, b_rows)
        excesses = (a_rows - rows, a_columns - inner, b_rows - inner, b_columns - columns)
        if all(0 <= excess < padding for excess in excesses):
            tensors = [_unpadded(a, (rows, inner), transpose_a), _unpadded(b, (inner, columns), transpose_b)]
            return tensors, {"transpose_a": transpose_a, "transpose_b": transpose_b, **weight_format(b)}
    raise InputError(f"no product of {a} and {b} gives {output or 'a matrix'}")


def _unpadded(recorded: Tensor, extents: tuple[int, int], transposed: bool) -> Tensor:
    return Tensor(recorded.dtype, (*recorded.shape[:-2], *matrix_extents(extents, transposed)))


def read_grouped_product(
    x: Tensor | None, weight: Tensor | None, group_list: Tensor | None, sums: Tensor
) -> tuple[list[Tensor], dict[str, Any]]:
    """The first three inputs of a grouped product whose result is like `sums`, and how its weight is stored."""
    if x is None or weight is None or group_list is None:
        raise InputError("the row does not record x, weight and group_list")
    if len(weight.shape) != 3 or len(sums.shape) != 2:
        raise InputError("only groups of the rows of x, with one weight of groups x k x n, can be planned")
    tensors, read = read_product([x, weight], [sums])
    if read["transpose_a"]:
        raise InputError("x is transposed, and only groups of its rows can be planned")
    attrs = {"transpose_weight": read["transpose_b"], "weight_format": read.get("weight_format", "ND")}
    return [*tensors, Tensor(group_list.dtype, group_list.shape[:1])], attrs


def ranked_axis(inputs: Slots, outputs: Slots) -> tuple[Tensor, Tensor, int]:
    """The first input, the first output, and the one axis that is shorter or missing in it. Ties give the later."""
    x = slot(inputs, 0)
    result = slot(outputs, 0)
    if x is None or result is None:
        raise InputError("the row has no shape for its first input or its first output")
    for axis in reversed(range(len(x.shape))):
        others = x.shape[:axis] + x.shape[axis + 1 :]
        has_axis = len(result.shape) == len(x.shape)
        if others == (result.shape[:axis] + result.shape[axis + 1 :] if has_axis else result.shape):
            return x, result, axis
    raise InputError(f"no choice along one axis of the shape {x.shape} gives {result.shape}")


def read_gate(inputs: Slots, outputs: Slots) -> Row:
    """An expert gate's logits, its optional second input, and `k`. A profile shows none of its other attributes."""
    x, weights, _axis = ranked_axis(inputs, outputs)
    second = optional_slot(inputs, 1)
    return [x, second] if second else [x], {"k": weights.shape[-1]}
