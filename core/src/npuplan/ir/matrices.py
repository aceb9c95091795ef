"""Matrix products in a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npuplan.errors import InputError
from npuplan.ir.expr import Num
from npuplan.ir.graph import Value
from npuplan.ir.layout import reshape
from npuplan.ir.primitives import table
from npuplan.ir.primitives.attrs import HeadsAttrs, MatmulAttrs, ScaleAttrs
from npuplan.ir.primitives.record import Shape
from npuplan.ir.primitives.rules import shape_text
from npuplan.ir.scalars import Scalar


def product(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False, hf32: bool = False) -> Value:
    """The sums of a matrix product, in float32 or int32. Axes before the last two are batches, and broadcast.

    With `hf32`, float32 factors are rounded to the cube's faster HF32 first. Other dtypes are not affected.
    """
    return a.apply(table.MATMUL, b, attrs=MatmulAttrs(transpose_a, transpose_b, hf32 and a.dtype == "float32"))


def vector(value: Value, name: str, length: Any) -> Value:
    """`value`, checked to hold one element for each of `length`, or one for all."""
    *outer, last = value.shape or (1,)
    if tuple(outer) not in ((), (1,)) or not (last == 1 or value.agree(last, length)):
        raise InputError(f"{name} is {shape_text(value.shape)}, and must be a vector of {length} elements, or of one")
    return reshape(value, (last,))


def linear(
    a: Value, b: Value, biases: Sequence[Value], transpose_a: bool, transpose_b: bool, hf32: bool = False
) -> Value:
    """The product plus any bias, rounded to the factors' dtype."""
    sums = product(a, b, transpose_a, transpose_b, hf32)
    for bias in biases:
        sums = sums + vector(bias, "bias", sums.shape[-1])
    return sums.astype(a.dtype)


def split_heads(x: Value, layout: str, shape: Shape) -> Value:
    """A tensor of attention, viewed with `shape`: batch, key head, query head within it, sequence and depth."""
    return x.apply(table.SPLIT_HEADS, attrs=HeadsAttrs(layout), shape=shape)


def merge_heads(x: Value, layout: str, shape: Shape) -> Value:
    """The inverse of `split_heads`: `shape` has the axes of `layout`."""
    return x.apply(table.MERGE_HEADS, attrs=HeadsAttrs(layout), shape=shape)


def scale(x: Value, factor: Num) -> Value:
    """`x * factor`, where the factor may depend on extents and attributes that are known only at run time."""
    if isinstance(factor, Scalar):
        factor.recording.require_float32(factor.expr)
        factor = factor.expr
    return x.apply(table.SCALE, attrs=ScaleAttrs(factor))


def causal_mask(scores: Value) -> Value:
    """Scores of queries x keys, with -inf for the keys that come after a query. The last query sees every key."""
    return scores.apply(table.CAUSAL_MASK)
