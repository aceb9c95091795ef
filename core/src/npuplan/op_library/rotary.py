"""Rotary position embedding as graph steps."""

from __future__ import annotations

from collections.abc import Sequence

from npuplan.errors import InputError, unknown
from npuplan.ir.graph import Value
from npuplan.ir.layout import concat, reshape, split
from npuplan.ir.shape_checks import check_broadcasts

# The modes, in the order of the vendor's numbers for them. A row's length must be a multiple of the mode's value.
ROTARY_MODES = {"half": 2, "interleave": 2, "quarter": 4, "interleave_half": 2}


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
