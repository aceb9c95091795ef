"""Quantisation as graph steps, for the operators that end in it."""

from __future__ import annotations

from npuplan.errors import InputError, unknown
from npuplan.ir.expr import Num
from npuplan.ir.graph import Value, absolute, maximum, reduce, rint, where
from npuplan.ir.layout import reshape, split

INT8_MAX = 127  # what a row's peak becomes
# The peak taken for a row of zeros, so that it quantises to zeros. Our own choice: 127 over it still fits float32.
_LEAST_PEAK = 1e-36
_ROUND_MODES = ("round", "floor", "ceil", "trunc")


def quantise(x: Value, round_mode: str = "round") -> Value:
    """Scaled values as int8, saturated. "round" takes a tie to the even neighbour."""
    if round_mode not in _ROUND_MODES:
        raise InputError(unknown("round mode", round_mode, _ROUND_MODES))
    if round_mode == "trunc":
        return x.astype("int8")
    nearest = rint(x)
    if round_mode == "floor":
        nearest = where(nearest > x, nearest - 1.0, nearest)
    elif round_mode == "ceil":
        nearest = where(nearest < x, nearest + 1.0, nearest)
    return nearest.astype("int8")


def dynamic_quant(x: Value) -> tuple[Value, Value]:
    """Each row of x as int8, and its float32 scale, which is the row's largest magnitude over 127."""
    wide = x.astype("float32")
    peak = reduce("max", absolute(wide))
    y = rint(wide * (INT8_MAX / maximum(peak, _LEAST_PEAK))).astype("int8")
    return y, reshape(peak * (1 / INT8_MAX), peak.shape[:-1])


def per_column(scale: Value, name: str, columns: Num) -> Value:
    """The tensor `name`, once it is known to hold one value for each column, or one for all."""
    *leading, length = scale.shape or (1,)
    if not all(scale.agree(extent, 1) for extent in leading) or not (length == 1 or scale.agree(length, columns)):
        raise InputError(f"{name}'s shape {scale.shape} must be ({columns},) or (1, {columns})")
    return scale


def dequantised_halves(x: Value, column_scale: Value | None, row_scale: Value | None) -> list[Value]:
    """Both halves of x's rows as float32, times the scales that are given. A gated activation follows."""
    halves = [half.astype("float32") for half in split(x, 2, -1)]
    if column_scale is not None:
        scales = split(per_column(column_scale, "the weight scale", x.shape[-1]), 2, -1)
        halves = [half * scale for half, scale in zip(halves, scales, strict=True)]
    if row_scale is not None:
        rows = x.shape[:-1]
        if len(row_scale.shape) == len(rows):
            row_scale = reshape(row_scale, (*row_scale.shape, 1))
        if not row_scale.has_shape((*rows, 1)):
            raise InputError(f"the activation scale must have the shape {rows}: one value for each row of x")
        halves = [half * row_scale for half in halves]
    return halves
