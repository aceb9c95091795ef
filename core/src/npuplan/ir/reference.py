"""The references of primitives and formulas that numpy lacks. Floats are held in float64.

Emitted goldens copy these functions, so they use nothing but numpy and math.
"""

import math
from typing import Any

import numpy as np


def convert(x: Any, dtype: str) -> Any:
    """As the chip's Cast: towards an integer, a value is truncated and saturates, and NaN becomes 0."""
    x = np.asarray(x)
    if np.dtype(dtype).kind not in "iu" or x.dtype.kind == "b":
        return x.astype(dtype)
    limits = np.iinfo(dtype)
    if x.dtype.kind in "iu":
        own = np.iinfo(x.dtype)
        return np.clip(x, max(limits.min, own.min), min(limits.max, own.max)).astype(dtype)
    x = x.astype(np.float64)
    # No float is the largest int64, so that limit is put in after the conversion.
    too_large = x >= limits.max
    inside = np.where(too_large | np.isnan(x), 0, np.maximum(x, limits.min)).astype(dtype)
    return np.where(too_large, np.asarray(limits.max, dtype), inside)


def rounded(x: Any, dtype: str) -> Any:
    """The nearest values of a float dtype, held in float64."""
    return np.asarray(x, np.float64).astype(dtype).astype(np.float64)


def whole(x: Any) -> Any:
    return np.rint(x) if x.dtype.kind == "f" else x


def relu(x: Any) -> Any:
    return np.maximum(x, np.zeros_like(x))


def rsqrt(x: Any) -> Any:
    return 1 / np.sqrt(x)


def sigmoid(x: Any) -> Any:
    return np.exp(-np.logaddexp(0, -x))


def silu(x: Any) -> Any:
    return x * sigmoid(x)


def erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[float])(x)


def gelu(x: Any) -> Any:
    return x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))


def total(x: Any, axis: Any) -> Any:
    """Integers sum in int64, but int32 and uint64 keep their own dtype."""
    widens = x.dtype.kind in "iub" and x.dtype.name not in ("int32", "uint64")
    return np.sum(x, axis, np.int64 if widens else x.dtype, keepdims=True)


def mean(x: Any, axis: Any) -> Any:
    return total(x, axis) / total(np.ones_like(x), axis)


def value_range(dtype: Any) -> tuple[Any, Any]:
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def largest(x: Any, axis: Any) -> Any:
    """Of no elements, it is the dtype's least value."""
    least, _greatest = value_range(x.dtype)
    return np.max(x, axis, keepdims=True, initial=least)


def smallest(x: Any, axis: Any) -> Any:
    """Of no elements, it is the dtype's greatest value."""
    _least, greatest = value_range(x.dtype)
    return np.min(x, axis, keepdims=True, initial=greatest)


def softmax(x: Any, axis: Any) -> Any:
    powers = np.exp(x - largest(x, axis))
    return powers / total(powers, axis)


def cast(x: Any, unrounded: bool = False, *, dtype: str) -> Any:
    if unrounded:
        return np.asarray(x, np.float64)
    return rounded(x, dtype) if "float" in dtype else convert(x, dtype)


def product(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, hf32: bool = False) -> Any:
    """Integers sum in int32, as on the cube unit. HF32's rounding depends on the chip, and is left out."""
    left = np.swapaxes(a, -1, -2) if transpose_a else a
    right = np.swapaxes(b, -1, -2) if transpose_b else b
    return np.matmul(left, right, dtype=None if a.dtype.kind == "f" else np.int32)


def reshape(x: Any, *, shape: Any) -> Any:
    return np.reshape(x, shape)


def box(x: Any, starts: Any, *, shape: Any) -> Any:
    return x[tuple(slice(start, start + length) for start, length in zip(starts, shape, strict=True))]


def strided_box(x: Any, starts: Any, steps: Any, *, shape: Any) -> Any:
    onwards = x[tuple(slice(start, None, step) for start, step in zip(starts, steps, strict=True))]
    return onwards[tuple(slice(length) for length in shape)]


def index(x: Any, *key: Any) -> Any:
    return x[key]


def split(x: Any, axis: int, parts: int, part: int) -> Any:
    return np.split(x, parts, axis)[part]


def concat(*arrays_then_axis: Any) -> Any:
    *arrays, axis = arrays_then_axis
    return np.concatenate(arrays, axis)


def split_heads(x: Any, layout: str, *, shape: Any) -> Any:
    batch, key_heads, group, sequence, depth = shape
    extents = {"B": batch, "N": key_heads * group, "S": sequence, "D": depth}
    axes = layout.replace("H", "ND")
    return np.einsum(f"{axes}->BNSD", x.reshape([extents[axis] for axis in axes])).reshape(shape)


def merge_heads(x: Any, layout: str, *, shape: Any) -> Any:
    batch, key_heads, group, sequence, depth = x.shape
    heads = x.reshape(batch, key_heads * group, sequence, depth)
    return np.einsum(f"BNSD->{layout.replace('H', 'ND')}", heads).reshape(shape)


def causal_mask(scores: Any) -> Any:
    """The last query sees every key, and each query before it sees one key fewer."""
    queries, keys = scores.shape[-2:]
    return np.where(np.tri(queries, keys, keys - queries, dtype=bool), scores, -np.inf)


def top_indices(x: Any, axis: int, kept: int | None, descending: bool, dtype: str = "int64") -> Any:
    if descending:  # the reverse of a stable sort of the reversed axis
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return order.take(np.arange(x.shape[axis])[:kept], axis).astype(dtype)
