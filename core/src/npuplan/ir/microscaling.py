"""The MX formats of the OCP Microscaling specification: narrow floats, with a power of two for each 32 along an axis.

Scales are in the vendor's layout: the axis counts pairs of groups, and a new last axis holds the two of a pair.
"""

from __future__ import annotations

import math
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.expr import ceil_div
from npuplan.ir.formats import ND
from npuplan.ir.graph import Value
from npuplan.ir.primitives.record import Family, Primitive, Shape
from npuplan.ir.primitives.rules import shape_text
from npuplan.ir.weights import stored_as

GROUP = 32  # elements that share a scale
PAIR = 2 * GROUP
SCALE_DTYPE = "float8_e8m0"
LEAST_SCALE_EXPONENT = -127
ROUND_MODES = ("rint", "round", "floor")  # to the nearest, with ties to even or away from zero; and down


class ElementFormat(NamedTuple):
    fraction_bits: int
    least_exponent: int  # of a normal number
    largest: float

    @property
    def top_exponent(self) -> int:
        return math.floor(math.log2(self.largest))


# From the OCP specification; float4_e1m2 is from the vendor's DynamicMxQuant.
ELEMENTS = MappingProxyType(
    {
        "float8_e4m3fn": ElementFormat(3, -6, 448.0),
        "float8_e5m2": ElementFormat(2, -14, 57344.0),
        "float4_e2m1": ElementFormat(1, 0, 6.0),
        "float4_e1m2": ElementFormat(2, 0, 1.75),
    }
)


class QuantAttrs(NamedTuple):
    axis: int  # not negative
    dst_type: str
    round_mode: str


class ScaledAttrs(NamedTuple):
    axis: int  # not negative


def _exponents(x: Any) -> Any:
    return np.frexp(x)[1] - 1


def scales_of(x: Any, axis: int, dst_type: str, round_mode: str = "rint") -> Any:
    """The scales of an array, as float64. A group with an infinity or a NaN has NaN."""
    lines = np.abs(np.moveaxis(x, axis, -1), dtype=np.float64)
    pairs = math.ceil(lines.shape[-1] / PAIR)
    padded = np.zeros((*lines.shape[:-1], pairs * PAIR))
    padded[..., : lines.shape[-1]] = lines
    largest = padded.reshape(*lines.shape[:-1], pairs, 2, GROUP).max(axis=-1)
    exponents = np.where(largest > 0, _exponents(largest) - ELEMENTS[dst_type].top_exponent, LEAST_SCALE_EXPONENT)
    scales = np.ldexp(1.0, np.maximum(exponents, LEAST_SCALE_EXPONENT))
    return np.moveaxis(np.where(np.isfinite(largest), scales, np.nan), -2, axis)


def spread(scales: Any, axis: int, length: int) -> Any:
    """Each element's scale, for `length` elements along `axis`."""
    pairs = np.moveaxis(scales, axis, -2)
    groups = pairs.reshape(*pairs.shape[:-2], 2 * pairs.shape[-2])
    return np.moveaxis(np.repeat(groups, GROUP, axis=-1)[..., :length], -1, axis)


def rounded(values: Any, dst_type: str, round_mode: str) -> Any:
    """Values of an element format, as float64. They saturate, and NaN gives 0."""
    form = ELEMENTS[dst_type]
    values = np.clip(np.nan_to_num(values.astype(np.float64)), -form.largest, form.largest)
    step = np.ldexp(1.0, np.maximum(_exponents(values), form.least_exponent) - form.fraction_bits)
    steps = values / step
    if round_mode == "round":
        return np.copysign(np.floor(np.abs(steps) + 0.5), steps) * step
    return (np.rint(steps) if round_mode == "rint" else np.floor(steps)) * step


def _elements_of(x: Any, axis: int, dst_type: str, round_mode: str) -> Any:
    return rounded(x / spread(scales_of(x, axis, dst_type), axis, x.shape[axis]), dst_type, round_mode)


def dequantised(x: Any, scales: Any, axis: int) -> Any:
    """An array of elements times their scales."""
    return x * spread(scales, axis % x.ndim, x.shape[axis])


def scale_shape(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], ceil_div(shape[axis], PAIR), *shape[axis + 1 :], 2)


MX_SCALES = Primitive(
    "mx_scales",
    Family.OTHER,
    scales_of,
    QuantAttrs,
    dtype=lambda operands, attrs: SCALE_DTYPE,
    shape=lambda operands, attrs: scale_shape(operands[0].shape, attrs.axis),
)
MX_ELEMENTS = Primitive(
    "mx_elements", Family.OTHER, _elements_of, QuantAttrs, dtype=lambda operands, attrs: attrs.dst_type
)
MX_SCALED = Primitive(
    "mx_scaled", Family.OTHER, dequantised, ScaledAttrs, arity=2, dtype=lambda operands, attrs: "float32"
)


def _checked_axis(x: Value, axis: int, dtype: str) -> int:
    """`axis`, counted from the front, of a tensor like `x` whose elements are `dtype`."""
    rank = len(x.shape)
    if dtype not in ELEMENTS:
        raise InputError(f"{dtype} is no element of an MX format; use {', '.join(ELEMENTS)}")
    if not -rank <= axis < rank:
        raise InputError(f"axis {axis} is out of range for a tensor of {rank} axes")
    if dtypes.is_packed(dtype) and not x.agree(x.shape[-1] % 2, 0):
        raise InputError(f"a byte holds two of {dtype}, so the last extent must be even, not {x.shape[-1]}")
    return axis % rank


def quantise(x: Value, axis: int, dst_type: str, round_mode: str = "rint") -> tuple[Value, Value]:
    """The elements and the scales of `x` in an MX format."""
    attrs = QuantAttrs(_checked_axis(x, axis, dst_type), dst_type, round_mode)
    modes = ROUND_MODES if dtypes.is_packed(dst_type) else ("rint",)
    if round_mode not in modes:
        raise InputError(f"the chip cannot round to {dst_type} by {round_mode!r}; use {' or '.join(modes)}")
    return x.apply(MX_ELEMENTS, attrs=attrs), x.apply(MX_SCALES, attrs=attrs)


def _scaled_factor(x: Value, scales: Value | None, axis: int, name: str) -> Value:
    """The values that elements and their scales stand for. `name` is that of the scales."""
    axis = _checked_axis(x, axis, x.dtype)
    shape = scale_shape(x.shape, axis)
    wanted = f"{name} must be {SCALE_DTYPE}:{shape_text(shape)}, two scales for each {PAIR} elements of k"
    if scales is None:
        raise InputError(f"{wanted}, and are missing")
    if scales.dtype != SCALE_DTYPE or not scales.has_shape(shape):
        raise InputError(f"{wanted}, not {scales.dtype}:{shape_text(scales.shape)}")
    return x.apply(MX_SCALED, scales, attrs=ScaledAttrs(axis))


def is_mx(*inputs: Value | None) -> bool:
    """Whether one of a product's inputs has a dtype that only the MX formats use."""
    return any(each is not None and (each.dtype == SCALE_DTYPE or "float4" in each.dtype) for each in inputs)


def scaled_factors(
    a: Value,
    b: Value,
    a_scales: Value | None,
    b_scales: Value | None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    b_format: str = ND,
) -> tuple[Value, Value]:
    """The float32 values of two MX matrices whose groups lie along k, as the factors of a product."""
    if dtypes.BITS[a.dtype] != dtypes.BITS[b.dtype]:
        raise InputError(f"both matrices must be float8 or both float4, not {a.dtype} and {b.dtype}")
    if dtypes.is_packed(b.dtype) and b_format != ND:
        raise InputError(f"{b.dtype} weights in {b_format} are not supported; use {ND}")
    left = _scaled_factor(a, a_scales, -2 if transpose_a else -1, "the first matrix's scales")
    right = _scaled_factor(stored_as(b, b_format), b_scales, -1 if transpose_b else -2, "the second matrix's scales")
    return left, right
