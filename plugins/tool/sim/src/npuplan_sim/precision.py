"""The vendor's mixed-tolerance precision standard (CANN opbase, ops_precision_standard)."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuplan import InputError, dtypes
from npuplan.instruction import Array

CHUNK = 1 << 15  # elements judged at a time, so that the temporaries stay in cache
SHARE_WITHIN = 0.99
CAP_ULPS = 32
# dtype: (rtol, atol, cap on the absolute error, bits after the point, largest value)
_STANDARD = {
    "float16": (2**-9, 2**-9, 0.1, 10, 65504.0),
    "bfloat16": (2**-6, 2**-6, 1.0, 7, (2 - 2**-7) * 2.0**127),
    "float32": (2**-10, 2**-16, 0.01, 23, (2 - 2**-23) * 2.0**127),
    "float8_e4m3fn": (2**-2, 2**-4, 1.0, 3, 448.0),
    "float8_e5m2": (2**-1, 2**-3, 0.1, 2, 57344.0),
}


@dataclass(frozen=True)
class Comparison:
    """One output against its golden. `outside` counts elements beyond the tolerance; `wrong`, those that fail alone."""

    name: str
    standard: str  # mixed tolerance, exact or quantised
    ok: bool
    elements: int
    outside: int
    wrong: int
    max_error: float  # absolute, over finite elements
    example: str  # the first wrong element, or else the first one outside the tolerance

    def __str__(self) -> str:
        figures = f"{self.standard}, largest {'error' if self.ok else 'finite error'} {self.max_error:.3g}"
        if self.ok:
            return f"{self.name}: matches the golden ({figures})"
        return f"{self.name}: MISMATCH in {self.outside:,} of {self.elements:,} elements ({figures}); {self.example}"


def _judge(actual: Array, golden: Array, dtype: str, standard: str, saturated: bool) -> tuple[Array, Array, float]:
    """The places outside the tolerance, those of them that are wrong, and the largest error."""
    if standard == "mixed tolerance":
        rtol, atol, cap, fraction, _ = _STANDARD[dtype]
        error = actual.astype(np.float64)
        np.abs(np.subtract(error, golden, out=error), out=error)
        if (worst := float(error.max())) <= atol:
            return np.empty(0, np.intp), np.empty(0, np.intp), worst
        size = np.abs(golden.astype(np.float64))
        places = np.flatnonzero(~(error <= np.minimum(atol + rtol * size, cap)))
    else:
        places = np.flatnonzero(actual != golden.astype(actual.dtype))
    got, wanted = actual[places], golden[places]
    rounded = wanted.astype(actual.dtype)
    differs = (got != rounded) & ((got == got) | (rounded == rounded))
    if saturated and dtype in _STANDARD:
        top = _STANDARD[dtype][-1]
        differs &= got != np.nan_to_num(np.clip(wanted.astype(np.float64), -top, top)).astype(actual.dtype)
    if standard != "mixed tolerance":
        places, error = places[differs], np.abs(got.astype(complex) - rounded.astype(complex))[differs]
        wrong = places[error > 1] if standard == "quantised" else places
        return places, wrong, float(error[np.isfinite(error)].max(initial=0))
    worst = float(error[np.isfinite(error) & (size <= _STANDARD[dtype][-1])].max(initial=0))
    places = places[differs]
    error, size = error[places], size[places]
    ulp = np.ldexp(1.0, np.frexp(size)[1] - 1 - fraction)
    wrong = ~(error <= np.maximum(cap, CAP_ULPS * ulp))
    return places[wrong | (error > atol + rtol * size)], places[wrong], worst


def expected_of(golden: Callable[..., Any], arrays: Sequence[Array], attrs: Mapping[str, Any]) -> Sequence[Any]:
    """The golden's outputs, computed from floats widened to float64."""
    try:
        inspect.signature(golden).bind(*arrays, **attrs)
    except TypeError as error:
        raise InputError(f"the golden must take the kernel's {len(arrays)} inputs, in order: {error}") from None
    except ValueError:  # a ufunc has no signature
        pass
    with np.errstate(all="ignore"):
        values = golden(*(each if each.dtype.kind in "iubc" else each.astype(np.float64) for each in arrays), **attrs)
    return () if values is None else values if isinstance(values, tuple) else (values,)


def compare_chunks(
    name: str, actual: Array, goldens: Iterable[Array], standard: str = "", saturated: bool = False
) -> Comparison:
    """Like `compare`, with the golden given flat, piece by piece."""
    dtype, flat = dtypes.canonical(actual.dtype), actual.reshape(-1)
    if not standard or (standard == "quantised") != (actual.dtype.kind in "iu"):
        standard = "mixed tolerance" if dtype in _STANDARD and standard != "exact" else "exact"
    start, outside, wrong, worst, example = 0, 0, 0, 0.0, ""
    with np.errstate(all="ignore"):
        for golden in goldens:
            part = flat[start : start + golden.size]
            beyond, failed, error = _judge(part, golden, dtype, standard, saturated)
            if (failed.size and not wrong) or (beyond.size and not example):
                at = (failed if failed.size else beyond)[0]
                place = [*map(int, np.unravel_index(start + at, actual.shape))]
                example = f"{name}{place} is {part[at]}, not {golden[at]}"
            start, outside, wrong = start + golden.size, outside + beyond.size, wrong + failed.size
            worst = max(worst, error)
    allowed = (1 - SHARE_WITHIN) * flat.size
    ok = not wrong and outside <= (math.ceil(allowed) if standard == "quantised" else allowed)
    return Comparison(name, standard, ok, flat.size, outside, wrong, worst, example)


def compare(
    actual: Array, golden: Any, name: str = "output", standard: str = "", saturated: bool = False
) -> Comparison:
    """Judge `actual` by the standard for its dtype: mixed tolerance for floats, exact for the rest.

    `standard` may ask for "exact" floats, or for "quantised" integers, 1% of which may be off by one.
    On a `saturated` device the largest finite value stands for Inf, and 0 for NaN.
    """
    flat = np.asarray(golden).reshape(-1)
    if flat.size != actual.size:
        raise InputError(f"the golden gives {flat.size} elements for {name}, which has {actual.size}")
    return compare_chunks(name, actual, (flat[i : i + CHUNK] for i in range(0, flat.size, CHUNK)), standard, saturated)
