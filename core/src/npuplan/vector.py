"""Parts of graphs that several vector operators share: broadcasting, rotary embedding and quantisation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError, unknown
from npuplan.ir import dtypes, graph
from npuplan.ir.graph import Value
from npuplan.ir.layout import concat, reshape, split
from npuplan.ir.primitives.record import Family, NoAttrs, Primitive
from npuplan.ir.primitives.rules import no_operations
from npuplan.ir.shape_checks import check_broadcasts
from npuplan.ir.tensor import Tensor

__all__ = [
    "BROADCAST_TO",
    "ROTARY_MODES",
    "broadcast_to",
    "deinterleave",
    "interleave",
    "quantise",
    "rotary",
    "rotary_gradient",
    "sample_with_ties",
]

# The modes, in the order of the vendor's numbers for them. A row's length must be a multiple of the mode's value.
ROTARY_MODES = {"half": 2, "interleave": 2, "quarter": 4, "interleave_half": 2}
_ROUND_MODES = ("round", "floor", "ceil", "trunc")
_DISTINCT_VALUES = 4  # our own choice: a quarter of the pairs are then equal


def _broadcast(x: Any, *, shape: Any) -> Any:
    return np.broadcast_to(x, shape)


BROADCAST_TO: Primitive[NoAttrs] = Primitive(
    "broadcast_to", Family.POINTWISE, _broadcast, shape=None, operations=no_operations
)


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """As numpy's."""
    if any(extent < 0 for extent in shape):
        raise InputError(f"the shape {list(shape)} has a negative extent; give every extent")
    check_broadcasts(x, "x", shape)
    return x.apply(BROADCAST_TO, shape=tuple(shape))


def deinterleave(x: Value) -> list[Value]:
    """The even and the odd elements of the last axis. Unlike `x[..., ::2]`, it needs no known extent."""
    halved = (*x.shape[:-1], x.shape[-1] // 2)
    return [reshape(each, halved) for each in split(reshape(x, (*halved, 2)), 2, axis=-1)]


def interleave(even: Value, odd: Value) -> Value:
    """The reverse of `deinterleave`."""
    pairs = concat([reshape(each, (*each.shape, 1)) for each in (even, odd)], axis=-1)
    return reshape(pairs, (*even.shape[:-1], even.shape[-1] * 2))


def rotary(x: Value, cos: Value, sin: Value, mode: str = "half") -> Value:
    """Rotary position embedding on the last axis. `cos` and `sin` have rows as long as x's, and broadcast to it.

    The mode says which elements are a pair. "interleave_half" reads neighbours and writes halves.
    """
    _check_rotary(x, cos, sin, mode)
    read_as, written_as = _pairings(mode)
    xs = _parts(x, read_as)
    cosines = _parts(cos, written_as)
    sines = _parts(sin, written_as)
    results = []
    for i in range(0, len(xs), 2):
        results.append(xs[i] * cosines[i] - xs[i + 1] * sines[i])
        results.append(xs[i + 1] * cosines[i + 1] + xs[i] * sines[i + 1])
    return _joined(results, written_as).astype(x.dtype)


def rotary_gradient(dy: Value, cos: Value, sin: Value, mode: str = "half") -> Value:
    """The gradient of `rotary` with respect to x."""
    _check_rotary(dy, cos, sin, mode)
    read_as, written_as = _pairings(mode)
    dys = _parts(dy, written_as)
    cosines = _parts(cos, written_as)
    sines = _parts(sin, written_as)
    results = []
    for i in range(0, len(dys), 2):
        results.append(dys[i] * cosines[i] + dys[i + 1] * sines[i + 1])
        results.append(dys[i + 1] * cosines[i + 1] - dys[i] * sines[i])
    return _joined(results, read_as).astype(dy.dtype)


def _check_rotary(x: Value, cos: Value, sin: Value, mode: str) -> None:
    if mode not in ROTARY_MODES:
        raise InputError(unknown("rotary mode", mode, ROTARY_MODES))
    if not x.shape or not x.agree(x.shape[-1] % ROTARY_MODES[mode], 0):
        raise InputError(f"in the mode {mode}, the last extent must be a multiple of {ROTARY_MODES[mode]}")
    for name, table in (("cos", cos), ("sin", sin)):
        if not table.shape or not x.agree(table.shape[-1], x.shape[-1]):
            raise InputError(f"the last extent of {name} must be {x.shape[-1]}: give each angle twice, once an element")
        check_broadcasts(table, name, x.shape)


def _pairings(mode: str) -> tuple[str, str]:
    """How the pairs lie in the input, and how in the result."""
    return ("interleave", "half") if mode == "interleave_half" else (mode, mode)


def _parts(x: Value, pairing: str) -> list[Value]:
    return deinterleave(x) if pairing == "interleave" else split(x, ROTARY_MODES[pairing], axis=-1)


def _joined(parts: Sequence[Value], pairing: str) -> Value:
    return interleave(*parts) if pairing == "interleave" else concat(parts, axis=-1)


def quantise(x: Value, round_mode: str = "round") -> Value:
    """Scaled values as int8, saturated. "round" takes a tie to the even neighbour."""
    if round_mode not in _ROUND_MODES:
        raise InputError(unknown("round mode", round_mode, _ROUND_MODES))
    if round_mode == "trunc":
        return x.astype("int8")
    nearest = graph.rint(x)
    if round_mode == "floor":
        nearest = graph.where(nearest > x, nearest - 1.0, nearest)
    elif round_mode == "ceil":
        nearest = graph.where(nearest < x, nearest + 1.0, nearest)
    return nearest.astype("int8")


def sample_with_ties(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    """The `sample` of a comparison. Its inputs share a few values, since only equal pairs tell `<` from `<=`."""
    dtype = dtypes.numpy_dtype(tensors[0].dtype)
    if dtype.kind == "b":
        values: Any = np.array([False, True])
    elif dtype.kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, _DISTINCT_VALUES, dtype, endpoint=True)
    else:
        values = rng.standard_normal(_DISTINCT_VALUES).astype(dtype)
    return [rng.choice(values, tensor.shape) for tensor in tensors]
