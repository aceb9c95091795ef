"""The functions of a graph that move, pick or make elements without computing."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.expr import Num
from npuplan.ir.primitives import table
from npuplan.ir.primitives.attrs import AxisAttrs, FillAttrs, SliceAttrs, SplitAttrs, TransposeAttrs
from npuplan.ir.primitives.record import Shape
from npuplan.ir.primitives.rules import shape_text

if TYPE_CHECKING:
    from npuplan.ir.graph import Value

TO_THE_END = -1  # as a slice's length
INFERRED = -1  # as an extent of a reshape


def _axis(x: Value, axis: int, purpose: str) -> int:
    if not x.shape:
        raise InputError(f"a scalar has no axis to {purpose}; give it the shape 1")
    (wrapped,) = x.axes(axis)
    return wrapped


def trailing_axes(x: Value, weight: Value, name: str) -> range:
    """The last axes of x, whose extents the tensor `name` must have, as a norm's weight does."""
    rank = len(weight.shape)
    if not 0 < rank <= len(x.shape) or not all(map(x.agree, reversed(x.shape), reversed(weight.shape))):
        raise InputError(f"{name}'s shape {weight.shape} must be the last axes of x's, {x.shape}")
    return range(-rank, 0)


def reshape(x: Value, shape: Shape) -> Value:
    """The same elements in the same order. One extent may be -1, for what the others leave."""
    written = tuple(shape)
    before = math.prod(x.shape)
    shape = _with_inferred_extent(written, before)
    after = math.prod(shape)
    if isinstance(before, int) and isinstance(after, int) and before != after:
        raise InputError(f"{shape_text(x.shape)} cannot be reshaped to {shape_text(written)}; the sizes must be equal")
    return x.apply(table.RESHAPE, shape=shape).written_as("reshape", x, written)


def _with_inferred_extent(shape: Shape, elements: Num) -> Shape:
    negative = [extent for extent in shape if isinstance(extent, int) and extent < 0]
    if not negative:
        return shape
    others = math.prod(extent for extent in shape if extent != INFERRED)
    if negative != [INFERRED] or others == 0:
        raise InputError(f"cannot reshape to {list(shape)}; only one extent may be -1, and then no other may be 0")
    return tuple(elements // others if extent == INFERRED else extent for extent in shape)


def transpose(x: Value, perm: Sequence[int] | None = None) -> Value:
    """As numpy's: axis i of the result is axis `perm[i]` of x. By default the axes are reversed."""
    rank = len(x.shape)
    if perm is None:
        perm = list(reversed(range(rank)))
    order = [axis + rank if axis < 0 else axis for axis in perm]
    if sorted(order) != list(range(rank)):
        raise InputError(f"perm {list(perm)!r:.80} must name each of the {rank} axes of x once")
    return x.apply(table.TRANSPOSE, attrs=TransposeAttrs(tuple(order)))


def slice_of(x: Value, starts: Sequence[int], lengths: Sequence[int]) -> Value:
    """A box of x. A length of -1 reaches the end of its axis."""
    if not len(starts) == len(lengths) == len(x.shape):
        raise InputError(f"offsets and size need one number for each of the {len(x.shape)} axes of x")
    shape = []
    for axis, (extent, start, length) in enumerate(zip(x.shape, starts, lengths, strict=True)):
        if not isinstance(extent, int):
            if start != 0 or length != TO_THE_END:
                raise InputError(f"axis {axis} is cut, so its extent must be known; give it")
        elif start < 0 or length < TO_THE_END or start + max(length, 0) > extent:
            raise InputError(f"offset {start} and size {length} leave axis {axis}, which runs from 0 to {extent}")
        shape.append(extent - start if length == TO_THE_END else length)
    box = x.apply(table.SLICE, attrs=SliceAttrs(tuple(starts)), shape=tuple(shape))
    stops = [None if length == TO_THE_END else start + length for start, length in zip(starts, lengths, strict=True)]
    return box.written_as("index", x, *map(slice, starts, stops))


def split(x: Value, parts: int, axis: int) -> list[Value]:
    """As numpy's: `parts` pieces of equal length."""
    if parts < 1:
        raise InputError(f"a tensor cannot be split into {parts} parts; give 1 or more")
    wrapped = _axis(x, axis, "split")
    return [x.apply(table.SPLIT, attrs=SplitAttrs(wrapped, parts, part)) for part in range(parts)]


def concat(tensors: Sequence[Value], axis: int = 0) -> Value:
    """As numpy's `concatenate`. A formula promotes the dtypes; an operator's must be equal."""
    if not isinstance(tensors, Sequence) or not tensors:
        raise InputError("concat takes a list of tensors, as in concat([a, b], axis=-1)")
    wrapped = _axis(tensors[0], axis, "join along")
    first, *others = tensors
    if first.trace.is_formula:
        dtype = functools.reduce(dtypes.promote, (each.dtype for each in tensors))
        first, *others = (each.promoted(dtype) for each in tensors)
    return first.apply(table.CONCAT, *others, attrs=AxisAttrs(wrapped)).written_as("concat", *tensors, wrapped)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """As numpy's `take`."""
    return x.apply(table.GATHER, indices, attrs=AxisAttrs(_axis(x, axis, "index")))


def full_like(x: Value, value: float) -> Value:
    return x.apply(table.FILL, attrs=FillAttrs(value))
