"""Sorting and selection in a graph. Everywhere, NaN is the largest value, and of equal values the earlier is first."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npuplan.errors import InputError
from npuplan.ir import reference
from npuplan.ir.graph import Value, exp, reduce
from npuplan.ir.layout import reshape
from npuplan.ir.primitives.attrs import AxisAttrs
from npuplan.ir.primitives.record import Family, NoAttrs, Primitive, Shape, TensorType

_INDEX_DTYPES = ("int32", "int64")


class RankAttrs(NamedTuple):
    axis: int  # counted from 0
    kept: int | None  # None for the whole axis
    descending: bool


class GroupAttrs(NamedTuple):
    groups: int  # equal parts of the last axis
    kept: int
    terms: int  # a group's score is the sum of so many of its largest values


def _ranked_shape(operands: Sequence[TensorType], attrs: RankAttrs) -> Shape:
    shape = list(operands[0].shape)
    if attrs.kept is not None:
        shape[attrs.axis] = attrs.kept
    return tuple(shape)


def _comparisons(operands: Sequence[Shape], result: Shape, attrs: Any) -> int:
    """The least that any method needs: each element is compared once."""
    return int(math.prod(operands[0]))


def _best_groups(x: Any, groups: int, kept: int, terms: int) -> Any:
    grouped = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    scores = np.sort(grouped)[..., -terms:].sum(-1)
    places = np.argsort(reference.top_indices(scores, -1, None, descending=True))
    return np.where(places[..., None] < kept, grouped, -np.inf).reshape(x.shape)


def _past_end(indices: Any, finished: Any, x: Any) -> Any:
    return np.where(finished[..., None], x.shape[-1], indices)


def _column_major(x: Any) -> Any:
    return np.arange(x.size).reshape(x.shape[-1], math.prod(x.shape[:-1])).T.reshape(x.shape)


TOP_INDICES = Primitive(
    "top_indices",
    Family.OTHER,
    reference.top_indices,
    RankAttrs,
    dtype=None,
    shape=_ranked_shape,
    operations=_comparisons,
)
TAKE_ALONG = Primitive(
    "take_along", Family.INDEX, np.take_along_axis, AxisAttrs, arity=2, shape=lambda operands, _: operands[1].shape
)
BEST_GROUPS = Primitive("best_groups", Family.OTHER, _best_groups, GroupAttrs)
PAST_END: Primitive[NoAttrs] = Primitive("past_end", Family.OTHER, _past_end, arity=3)
COLUMN_MAJOR: Primitive[NoAttrs] = Primitive("column_major", Family.OTHER, _column_major)


def top_indices(x: Value, k: int | None, axis: int = -1, descending: bool = True, dtype: str = "int32") -> Value:
    """The places along `axis` of its first `k` values in sorted order, or of all if `k` is None."""
    if not x.shape:
        raise InputError("a scalar has no axis to sort or search; give the shape 1")
    if dtype not in _INDEX_DTYPES:
        raise InputError(f"indices cannot be {dtype}; choose from: {', '.join(_INDEX_DTYPES)}")
    (axis,) = x.axes(axis)
    extent = x.shape[axis]
    if k is not None and (k < 0 or (isinstance(extent, int) and k > extent)):
        raise InputError(f"{k} values cannot be chosen from axis {axis}, which has {extent}")
    return x.apply(TOP_INDICES, attrs=RankAttrs(axis, k, descending), dtype=dtype)


def take_along(x: Value, indices: Value, axis: int = -1) -> Value:
    """The values of `x` at the places that `top_indices` gave for the same axis."""
    return x.apply(TAKE_ALONG, indices, attrs=AxisAttrs(*x.axes(axis)))


def topk(x: Value, k: int | None, axis: int = -1, largest: bool = True, dtype: str = "int32") -> tuple[Value, Value]:
    """The `k` largest or smallest values in order, and their indices."""
    indices = top_indices(x, k, axis, largest, dtype)
    return take_along(x, indices, axis), indices


def sort(x: Value, axis: int = -1, descending: bool = False, dtype: str = "int32") -> tuple[Value, Value]:
    """The sorted values, and their indices."""
    return topk(x, None, axis, descending, dtype)


def max_with_index(x: Value, axis: int = -1, keepdims: bool = False, dtype: str = "int32") -> tuple[Value, Value]:
    """The largest value along `axis`, and its index."""
    value, index = topk(x, 1, axis, dtype=dtype)
    if keepdims:
        return value, index
    shape = tuple(extent for place, extent in enumerate(x.shape) if place not in x.axes(axis))
    return reshape(value, shape), reshape(index, shape)


def argmax(x: Value, axis: int = -1, keepdims: bool = False, dtype: str = "int32") -> Value:
    _value, index = max_with_index(x, axis, keepdims, dtype)
    return index


def softmax(x: Value) -> Value:
    """Along the last axis, in the steps that the schedule for gating recognises."""
    exponentials = exp(x - reduce("max", x))
    return exponentials / reduce("sum", exponentials)


def add_bias(scores: Value, bias: Value) -> Value:
    """`scores`, plus one number for each place of their last axis."""
    if not scores.shape or not bias.has_shape(scores.shape[-1:]):
        raise InputError(
            f"the bias needs one element for each expert, so the shape {scores.shape[-1:]}, not {bias.shape}"
        )
    return scores + bias.astype(scores.dtype)


def best_groups(x: Value, groups: int, kept: int, terms: int, k: int) -> Value:
    """`x`, with -Inf outside the `kept` best groups of its last axis. Those groups must hold at least `k` values."""
    if not 1 <= kept <= groups:
        raise InputError(f"{kept} groups cannot be kept of {groups}; keep at least one, and at most all")
    extent = x.shape[-1] if x.shape else 1
    if isinstance(extent, int):
        if extent % groups:
            raise InputError(f"{extent} values do not divide into {groups} equal groups")
        if extent // groups < terms and kept < groups:
            raise InputError(f"a group's score sums its {terms} largest values, but a group has {extent // groups}")
        if extent // groups * kept < k:
            raise InputError(f"{k} values cannot be chosen from {kept} groups of {extent // groups}")
    return x if kept == groups else x.apply(BEST_GROUPS, attrs=GroupAttrs(groups, kept, terms))


def past_end(indices: Value, finished: Value, x: Value) -> Value:
    """`indices` into the last axis of `x`, but that axis's extent in each row that is `finished`."""
    rows = indices.shape[:-1]
    if not finished.has_shape(rows):
        raise InputError(f"finished needs one element for each row, so the shape {rows}, not {finished.shape}")
    return indices.apply(PAST_END, finished, x)


def column_major(indices: Value) -> Value:
    """Numbers the elements of a matrix of indices down each column in turn."""
    return indices.apply(COLUMN_MAJOR)
