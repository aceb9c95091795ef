"""Weights in a graph: their format in GM, and their quantisation."""

from __future__ import annotations

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.expr import ceil_div
from npuplan.ir.formats import FRACTAL_NZ, ND, WIDEST_NZ_BITS
from npuplan.ir.graph import Graph, Value
from npuplan.ir.primitives.record import Shape
from npuplan.ir.primitives.rules import matrix_extents, shape_text
from npuplan.ir.primitives.weights import DEQUANTISE, FROM_NZ, TO_NZ, DequantiseAttrs
from npuplan.ir.shape_checks import check_shape

GROUP_UNIT = 32  # elements: a group is a multiple of this (the vendor's page for WeightQuantBatchMatmulV2)


def _check_nz(x: Value) -> None:
    if len(x.shape) < 2:
        raise InputError(f"{FRACTAL_NZ} is a format of matrices, not of {shape_text(x.shape)}; use {ND}")
    if dtypes.BITS[x.dtype] > WIDEST_NZ_BITS:
        raise InputError(f"{FRACTAL_NZ} is for dtypes of up to {WIDEST_NZ_BITS} bits, not {x.dtype}; use {ND}")


def stored_as(x: Value, format: str) -> Value:
    """An input, which lies in GM in this format. Its shape and values stay the logical ones."""
    if format == ND:
        return x
    _check_nz(x)
    return x.apply(FROM_NZ)


def store_as(x: Value, format: str) -> Value:
    """An output, which is to lie in GM in this format."""
    if format == ND:
        return x
    _check_nz(x)
    return x.apply(TO_NZ)


def format_of(graph: Graph, index: int) -> str:
    """The format of the input or the output that is this step."""
    step = graph.steps[index]
    if step.kind == "input":
        is_nz = any(each.kind == FROM_NZ.name and each.inputs == (index,) for each in graph.steps)
    else:
        is_nz = step.kind == TO_NZ.name
    return FRACTAL_NZ if is_nz else ND


def dequantised(weight: Value, scale: Value, offset: Value | None, transposed: bool, group_size: int) -> Value:
    """`(weight + offset) * scale`, in the scale's dtype. The weight is k by n, or n by k if it is `transposed`.

    There is one scale for all, one for each column, or one for each column and each `group_size` elements of k.
    """
    if len(weight.shape) != 2:
        raise InputError(f"the weight is {shape_text(weight.shape)}, and must be a matrix")
    if group_size < 0 or group_size % GROUP_UNIT:
        raise InputError(f"group_size is {group_size}, and must be a multiple of {GROUP_UNIT}, or 0 for no groups")
    depth, columns = matrix_extents(weight.shape, transposed)
    groups = ceil_div(depth, group_size) if group_size else 1
    wanted: Shape = matrix_extents((groups, columns), transposed)
    per_tensor = not group_size and all(extent == 1 for extent in scale.shape)
    if not group_size and len(scale.shape) == 1:
        wanted = (columns,)
    if not per_tensor:
        check_shape(scale, "scale", wanted, "one value for each column and group; see group_size")
    if offset is None:
        return weight.apply(DEQUANTISE, scale, attrs=DequantiseAttrs(transposed, group_size, per_tensor))
    check_shape(offset, "offset", scale.shape, "as the scale is")
    if offset.dtype != scale.dtype:
        raise InputError(f"offset is {offset.dtype}, and must be {scale.dtype}, as the scale is")
    return weight.apply(DEQUANTISE, scale, offset, attrs=DequantiseAttrs(transposed, group_size, per_tensor))
