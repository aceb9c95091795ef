"""Test inputs, and the rule by which outputs are judged. The stand-alone program does the same, in its tensors.h."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

# The constants of SplitMix64 (Steele, Lea and Flood, 2014), which turns a counter into random bits.
_GAMMA = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))  # a shift, and a factor
_LAST_SHIFT = 31
_COUNTER_BITS = 48  # each input has its own counters, above these bits
_FRACTION_BITS = 53  # of a float64


class Input(NamedTuple):
    """A tensor of uniform values from `low` to `high`, unless its `values` are listed."""

    dtype: str
    shape: tuple[int, ...]
    low: float
    high: float
    values: tuple[int, ...] = ()


class Tolerance(NamedTuple):
    """An element may be off by the sum of these three. If all are 0, it must be equal."""

    relative: float = 0  # a share of the right value
    of_scale: float = 0  # a share of the mean size of the right values that are finite and not 0
    absolute: float = 0


def _uniform(index: int, count: int) -> Any:
    """`count` numbers in [0, 1), for the input with this index."""
    bits = (np.arange(count, dtype=np.uint64) + np.uint64((index + 1) << _COUNTER_BITS)) * np.uint64(_GAMMA)
    for shift, factor in _ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(_LAST_SHIFT)
    return (bits >> np.uint64(64 - _FRACTION_BITS)) * 2.0**-_FRACTION_BITS


def draw(index: int, tensor: Input) -> Any:
    """The values of the input with this index. They are the same on every machine."""
    dtype = np.dtype("float8_e8m0fnu" if tensor.dtype == "float8_e8m0" else tensor.dtype)
    if tensor.values:
        return np.array(tensor.values, dtype).reshape(tensor.shape)
    uniform = _uniform(index, math.prod(tensor.shape))
    if dtype.kind in "iub":
        values = np.floor(tensor.low + (tensor.high - tensor.low + 1) * uniform)
    else:
        values = (tensor.low + (tensor.high - tensor.low) * uniform).astype(np.float32)
    return values.astype(dtype).reshape(tensor.shape)


def wrong_elements(actual: Any, golden: Any, tolerance: Tolerance) -> Any:
    """The flat places where `actual` is too far from `golden`. A NaN matches a NaN."""
    actual = actual.reshape(-1)
    golden = golden.reshape(-1)
    with np.errstate(invalid="ignore"):
        right = (actual == golden) | (np.isnan(actual) & np.isnan(golden))
        if any(tolerance):
            wanted = golden.astype(np.float64)
            finite = np.isfinite(wanted)
            sizes = np.abs(wanted[finite & (wanted != 0)])
            scale = sizes.mean() if sizes.size else 0
            allowed = tolerance.relative * np.abs(wanted) + tolerance.of_scale * scale + tolerance.absolute
            right |= finite & (np.abs(actual.astype(np.float64) - wanted) <= allowed)
    return np.flatnonzero(~right)
