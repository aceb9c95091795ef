"""Arithmetic as the vector unit does it: rounding modes, saturation and the overflow flag."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuplan import dtypes
from npuplan.instruction import Array, Machine

# Bits of the CTRL register.
KEEP_INF = 1 << 48
SATURATE_INTEGERS = 1 << 53
WRAP_CASTS = 1 << 59

_HALF_EXPONENT = 0x7C00  # the exponent bits of a float16, all set in Inf and NaN
_TO_WHOLE = {"FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}
numpy_dtype = functools.cache(dtypes.numpy_dtype)


def wide(values: Array) -> Array:
    """Narrow floats as float32, in which one operation on them rounds the same way."""
    return values if values.dtype.kind in "iubc" or values.itemsize >= 4 else values.astype(np.float32)


def scalar(value: Any, dtype: str) -> Array:
    """A scalar argument, converted as C++ would."""
    return np.asarray(value).astype(numpy_dtype(dtype))


@functools.cache
def largest(dtype: str) -> float:
    if dtype in np.sctypeDict and dtype.startswith("float") and "_" not in dtype:
        return float(np.finfo(dtype).max)
    import ml_dtypes

    return float(ml_dtypes.finfo(numpy_dtype(dtype)).max)  # type: ignore[no-untyped-call]


def _finite(values: Array) -> Array:
    if values.dtype == np.float16:  # numpy tests halves one at a time
        return (values.view(np.uint16) & _HALF_EXPONENT) != _HALF_EXPONENT  # type: ignore[no-any-return]
    return np.isfinite(values)


def _in_active_lanes(core: Machine, lanes: Array) -> Array:
    """A TileFunction is simulated on whole rows, but the chip masks their padding."""
    if "masked_rows" not in core.state:
        return lanes
    rows, columns, pitch = core.state["masked_rows"]
    return lanes.reshape(rows, pitch)[:, :columns] if lanes.size == rows * pitch else lanes


def narrow(core: Machine, values: Array, dtype: str, sources: Sequence[Array] = ()) -> Array:
    """Results rounded to `dtype`. An Inf or NaN that none of `sources` held raises the overflow flag."""
    result = values.astype(numpy_dtype(dtype), copy=False)
    if "float" not in dtype:
        return result
    finite = _finite(result)
    if finite.all():
        return result
    state = core.state
    narrow_float = result.itemsize < 4
    saturates = not state["ctrl"] & KEEP_INF if narrow_float else state["overflow_mode"] == "saturation"
    fresh = ~finite
    if not saturates:
        for source in sources:
            fresh = fresh & _finite(source)
    if _in_active_lanes(core, fresh).any():
        state["overflow"] = state["overflowed"] = True
    if saturates:
        top = largest(dtype)
        return np.where(finite, result, np.nan_to_num(np.clip(wide(values), -top, top)).astype(result.dtype))
    return result


def saturate(values: Array, dtype: str) -> Array:
    """Whole numbers, held in any type, clamped into the integer `dtype`. NaN becomes 0."""
    limits = np.iinfo(dtype)
    if values.dtype.kind in "iu":
        own = np.iinfo(values.dtype)
        return np.clip(values, max(limits.min, own.min), min(limits.max, own.max)).astype(dtype)
    result = np.fmax(values, limits.min).astype(dtype)
    result[values >= limits.max] = limits.max
    result[np.isnan(values)] = 0
    return result


def _whole(values: Array, mode: str) -> Array:
    if mode != "ROUND":
        return _TO_WHOLE.get(mode, np.rint)(values)
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _directed(values: Array, dtype: str, mode: str) -> Array:
    """Round to a narrower float by picking between its two neighbours, whose bit patterns differ by one."""
    kind = numpy_dtype(dtype)
    bits = f"u{kind.itemsize}"
    exact: Array = values.astype(np.longdouble if values.itemsize == 8 else np.float64)
    nearest = values.astype(kind)
    rounded_outward = np.abs(nearest.astype(np.float64)) > np.abs(exact)
    inner_bits = np.where(rounded_outward, nearest.view(bits) - 1, nearest.view(bits))
    inner = inner_bits.view(kind)  # the neighbour nearer to zero
    outer = (inner_bits + 1).view(kind)
    inexact = (inner.astype(np.float64) != exact) & np.isfinite(exact)
    if mode == "ROUND":
        tie = np.abs(exact - inner.astype(np.float64)) == np.abs(outer.astype(np.float64) - exact)
        return np.where(inexact & tie, outer, nearest)
    outward = {"FLOOR": exact < 0, "CEIL": exact > 0, "ODD": inner_bits % 2 == 0}.get(mode, False)
    return np.where(inexact & outward, outer, inner)


def convert(core: Machine, values: Array, dtype: str, mode: str) -> Array:
    """What Cast gives."""
    from_integer = values.dtype.kind in "iub"
    if "float" not in dtype:
        whole = values if from_integer else _whole(wide(values), mode)
        if core.state["ctrl"] & WRAP_CASTS:
            return whole.astype(np.int64).astype(dtype)
        return saturate(whole, dtype)
    if values.dtype == numpy_dtype(dtype):
        return _whole(values, mode)
    if values.dtype == np.int32 and dtype == "float16":
        return narrow(core, values * float(core.state["deq_scale"]), dtype)
    rounded = wide(values) if mode in ("NONE", "RINT") else _directed(wide(values), dtype, mode)
    return narrow(core, rounded, dtype, (values,))
