"""Judges an output against its golden: by the vendor's standard, and against the output's own scale."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from npuplan import InputError, dtypes
from npuplan.errors import unknown
from npuplan.instruction import Array
from npuplan_sim.inputs import as_array
from npuplan_sim.standards import CAP_ULPS, EXACT, MIXED, QUANTISED, SHARE_WITHIN, TOLERANCES

CHUNK = 1 << 15  # elements judged at a time, so that the temporaries stay in cache
SCALE_SAMPLE = 32  # the fewest elements whose mean size is a steady measure of scale
RUN = 16  # rounding strikes here and there; this many bad elements in a row are a wrong row or tail
SHORTEST_RUN = 4  # a shorter row can be all bad by chance
QUANTISED_GROSS = 2**-3  # the share of a quantised value, or of a row of them, that ties cannot explain
TELLING_ERROR = 0.25  # a value this near to the right one, as a share, is far from zero and from twice the value
HUGE = 2.0**64  # past the square root of float32's largest value, even a right kernel's products overflow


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
    conclusive: bool = True  # false if it matches, but so would zeros or twice the values

    def __str__(self) -> str:
        if not self.ok:
            figures = f"{self.standard}, largest finite error {self.max_error:.3g}"
            count = f"{self.outside:,} of {self.elements:,} elements"
            return f"{self.name}: MISMATCH in {count} ({figures}); {self.example}"
        if not self.elements:
            return f"{self.name}: empty, so nothing was compared"
        if not self.conclusive:
            return f"{self.name}: inconclusive, as every right value is 0, Inf, NaN or below the rounding error"
        return f"{self.name}: matches the golden ({self.standard}, largest error {self.max_error:.3g})"


@dataclass(frozen=True)
class Rules:
    """How to judge one output. The callables take flat places, and are asked only about doubtful elements."""

    standard: str = ""
    saturated: bool = False
    gross_only: bool = False  # look for what an overflow leaves, not for lost precision
    cancellation: float | None = None  # replaces the dtype's, where the kernel is known to round less
    operand_size: Callable[[Array], Array] | None = None  # the size of the inputs that give those elements
    # Errors that right kernels may have, given the golden's values and whether other elements are right.
    noise: Callable[[Array, Array, bool], Iterable[Array]] | None = None
    allowance: Array | None = None  # for each element, an error that belongs to the operator's definition


class _Differences(NamedTuple):
    """Elements that are not plainly right, with their values as float64."""

    places: Array
    got: Array
    wanted: Array
    error: Array


class _Marks(NamedTuple):
    """For each difference, whether it is outside the tolerance, and whether it fails the output alone."""

    outside: Array
    wrong: Array


def _in_runs(places: Array, marked: Array, length: int) -> Array:
    """Which of the marked places are among `length` or more neighbours that are all marked."""
    chosen = np.flatnonzero(marked)
    _, run_of, lengths = np.unique(places[chosen] - np.arange(chosen.size), return_inverse=True, return_counts=True)
    found = np.zeros_like(marked)
    found[chosen] = lengths[run_of] >= length
    return found


class _Scale:
    """The mean size of the right values: of the whole output, and along the axes through each doubtful element."""

    def __init__(self, actual: Array, doubtful: _Differences) -> None:
        # Elsewhere the output is as good as the golden, which need not be kept.
        sizes = np.abs(np.atleast_1d(actual).astype(np.float32, order="C"))
        sizes.reshape(-1)[doubtful.places] = np.abs(doubtful.wanted)
        sizes[~np.isfinite(sizes)] = 0
        # Zeros, such as masked rows, say nothing of how large the other values are.
        counted = sizes != 0
        self.whole = float(sizes.sum(dtype=np.float64)) / max(int(np.count_nonzero(counted)), 1)
        means = []
        for axis, extent in enumerate(sizes.shape):
            if extent >= SCALE_SAMPLE:
                along = sizes.sum(axis, dtype=np.float64, keepdims=True)
                along /= np.maximum(counted.sum(axis, keepdims=True), 1)
                means.append(np.broadcast_to(along, sizes.shape).flat[doubtful.places])
        self.local: Array = np.min(means, axis=0) if means else np.full(doubtful.places.size, self.whole)


class _Judge:
    def __init__(self, name: str, actual: Array, rules: Rules) -> None:
        self.name = name
        self.actual = actual
        self.rules = rules
        self.dtype = dtypes.canonical(actual.dtype)
        self.standard = EXACT
        if rules.standard == QUANTISED and actual.dtype.kind in "iu":
            self.standard = QUANTISED
        elif rules.standard != EXACT and self.dtype in TOLERANCES:
            self.standard = MIXED
        self.row_length = actual.shape[-1] if actual.ndim else 1
        self.max_error = 0.0
        self.conclusive = False

    @cached_property
    def allowed_outside(self) -> float:
        share = (1 - SHARE_WITHIN) * self.actual.size
        return math.ceil(share) if self.standard == QUANTISED else share

    def verdict(self, goldens: Iterable[Array]) -> Comparison:
        """The vendor's standard goes piece by piece. What it lets through is then held against the output's scale."""
        flat = self.actual.reshape(-1)
        start = outside = wrong = 0
        example = ""
        doubtful = []
        for golden in goldens:
            if golden.dtype.kind in "OSUMm" or (golden.dtype.kind == "c" and flat.dtype.kind != "c"):
                raise InputError(f"the golden of {self.name} must give numbers like {self.dtype}, not {golden.dtype}")
            part = flat[start : start + golden.size]
            found = self._differences(part, golden)
            self.conclusive = self.conclusive or self._tells(part, golden, found)
            if found.places.size:
                if self.rules.allowance is not None:
                    allowed = self.rules.allowance[found.places + start]
                    found = found._replace(error=np.maximum(found.error - allowed, 0))
                marks = self._by_vendor(found)
                if (marks.wrong.any() and not wrong) or (marks.outside.any() and not example):
                    at = found.places[_first(marks)]
                    example = self._example(start + at, golden[at])
                outside += int(marks.outside.sum())
                wrong += int(marks.wrong.sum())
                if self._passes(outside, wrong):
                    doubtful.append(found._replace(places=found.places + start))
            start += golden.size
        if doubtful and self._passes(outside, wrong):
            found = _Differences(*map(np.concatenate, zip(*doubtful, strict=True)))
            marks = self._by_scale(found)
            outside = int(marks.outside.sum())
            wrong = int(marks.wrong.sum())
            if outside:
                example = self._example(found.places[_first(marks)], found.wanted[_first(marks)])
        ok = self._passes(outside, wrong)
        return Comparison(
            self.name, self.standard, ok, flat.size, outside, wrong, self.max_error, example, self.conclusive or not ok
        )

    def _passes(self, outside: int, wrong: int) -> bool:
        return not wrong and outside <= self.allowed_outside

    def _example(self, place: int, wanted: Any) -> str:
        index = [*map(int, np.unravel_index(place, self.actual.shape))]
        return f"{self.name}{index} is {self.actual[tuple(index)]}, not {wanted}"

    def _differences(self, part: Array, golden: Array) -> _Differences:
        """Leaves out what equals the rounded golden, and what is within the relative tolerance alone."""
        if self.standard == MIXED:
            places = self._beyond_rtol(part, golden)
        else:
            places = np.flatnonzero(part != golden.astype(part.dtype))
        if not places.size:
            return _Differences(places, places, places, places)
        got = part[places]
        wanted = golden[places]
        rounded = wanted.astype(part.dtype)
        both_nan = (got != got) & (rounded != rounded)
        differs = (got != rounded) & ~both_nan
        if self.rules.saturated and self.dtype in TOLERANCES:
            largest = TOLERANCES[self.dtype].largest
            differs &= got != np.nan_to_num(np.clip(wanted.astype(np.float64), -largest, largest)).astype(part.dtype)
        if self.rules.gross_only:
            differs &= self._in_range(wanted)
        wide = np.complex128 if part.dtype.kind == "c" else np.float64
        if self.standard != MIXED:
            wanted = rounded
        got = got[differs].astype(wide)
        wanted = wanted[differs].astype(wide)
        error = np.abs(got - wanted)
        self.max_error = max(self.max_error, float(error[np.isfinite(error)].max(initial=0)))
        return _Differences(places[differs], got, wanted, error)

    def _beyond_rtol(self, part: Array, golden: Array) -> Array:
        tolerance = TOLERANCES[self.dtype]
        error = part.astype(np.float64)
        np.abs(np.subtract(error, golden, out=error), out=error)
        worst = float(error.max())
        if worst == 0:
            return np.empty(0, np.intp)
        limit = np.abs(golden, dtype=np.float64)
        limit *= tolerance.rtol
        if part.itemsize < np.dtype(np.float32).itemsize:
            # Narrow outputs are often subnormal, and rounding those again to compare them is slow.
            np.maximum(limit, tolerance.least / 2, out=limit)
        if worst <= tolerance.cap:
            self.max_error = max(self.max_error, worst)
            return np.flatnonzero(error > limit)
        within = error <= np.minimum(limit, tolerance.cap)
        counted = np.isfinite(error) & (limit <= tolerance.largest * tolerance.rtol)
        self.max_error = max(self.max_error, float(error.max(where=counted, initial=0)))
        return np.flatnonzero(~within)

    def _in_range(self, wanted: Array) -> Array:
        """Where the right value itself overflows, an overflow is no fault."""
        if self.actual.dtype.kind in "iu":
            limits = np.iinfo(self.actual.dtype)
            return (wanted >= limits.min) & (wanted <= limits.max)
        largest = TOLERANCES[self.dtype].largest if self.dtype in TOLERANCES else HUGE
        inside: Array = np.abs(wanted.astype(np.complex128)) <= min(largest, HUGE)
        return inside

    def _tells(self, part: Array, golden: Array, found: _Differences) -> bool:
        """Whether some element agrees with a right value that zero, or twice the value, would not."""
        rounded = golden.astype(part.dtype).astype(np.complex128)
        telling = np.isfinite(rounded) & (rounded != 0)
        if self.rules.gross_only:
            telling &= self._in_range(golden)
        telling[found.places] &= found.error <= TELLING_ERROR * np.abs(found.wanted)
        return bool(telling.any())

    def _by_vendor(self, found: _Differences) -> _Marks:
        everywhere = np.ones(found.places.size, bool)
        if self.standard == EXACT:
            return _Marks(everywhere, everywhere)
        if self.rules.gross_only:
            return _Marks(~everywhere, ~everywhere)
        if self.standard == QUANTISED:
            # float64 cannot tell neighbours apart past 2^53, so a difference of 0 is of unknown size.
            return _Marks(everywhere, found.error != 1)
        tolerance = TOLERANCES[self.dtype]
        size = np.abs(found.wanted)
        ulp = np.ldexp(1.0, np.frexp(size)[1] - 1 - tolerance.fraction_bits)
        wrong = ~(found.error <= np.maximum(tolerance.cap, CAP_ULPS * ulp))
        return _Marks(wrong | (found.error > tolerance.atol + tolerance.rtol * size), wrong)

    def _by_scale(self, found: _Differences) -> _Marks:
        """Estimates of the noise cost a golden each, so they are taken only while the output fails."""
        scale = _Scale(self.actual, found)
        vendor = self._by_vendor(found)
        estimates = iter(self.rules.noise(found.places, found.wanted, self.conclusive) if self.rules.noise else ())
        noise = np.zeros(found.places.size)
        while True:
            own = self._quantised(found, noise) if self.standard == QUANTISED else self._mixed(found, scale, noise)
            unexplained = (vendor.outside | own.outside) & ~(found.error <= noise)
            wrong = own.wrong | _in_runs(found.places, unexplained, RUN)
            marks = _Marks(vendor.outside | own.outside | wrong, wrong)
            if self._passes(int(marks.outside.sum()), int(wrong.sum())):
                return marks
            estimate = next(estimates, None)
            if estimate is None:
                return marks
            noise = np.fmax(noise, np.where(np.isfinite(estimate), estimate, 0))

    def _quantised(self, found: _Differences, noise: Array) -> _Marks:
        if self.rules.gross_only:
            wrong = found.error > 1 + noise + QUANTISED_GROSS * np.abs(found.wanted)
            return _Marks(wrong, wrong)
        # Each is off by one, which matters where the right values are mostly 0 and 1.
        unexplained = found.error > noise
        length = self.row_length if self.row_length >= SCALE_SAMPLE else self.actual.size
        rows = found.places // length
        mean_error = np.bincount(rows, weights=unexplained)[rows] / length
        mean_size = np.abs(self.actual.reshape(-1, length).astype(np.float32)).mean(1)[rows]
        wrong = unexplained & (mean_error > QUANTISED_GROSS * mean_size)
        return _Marks(wrong, wrong)

    def _mixed(self, found: _Differences, scale: _Scale, noise: Array) -> _Marks:
        rules = self.rules
        tolerance = TOLERANCES[self.dtype]
        size = np.abs(found.wanted)
        cancellation = tolerance.cancellation if rules.cancellation is None else rules.cancellation
        # The last rounding of a subnormal is a large share of it, which excuses nothing if no element is right.
        floor = noise + np.where(self.conclusive | (size < tolerance.least / 2), tolerance.least / 2, 0)
        if rules.operand_size:
            # A small result of ordinary inputs, as in the tail of x * (1 + tanh(x)), is what cancellation leaves.
            floor += cancellation * np.fmin(rules.operand_size(found.places), scale.whole)
        gross = tolerance.gross * size + floor
        if rules.gross_only:
            # An Inf is as near to the golden as the largest value is, so that a sum may round over the edge.
            got = np.clip(found.got, -tolerance.largest, tolerance.largest)
            wrong = ~(np.abs(got - found.wanted) <= gross + tolerance.atol + cancellation * scale.local)
            return _Marks(wrong, wrong)
        atol = np.minimum(tolerance.atol, tolerance.scaled_atol * np.maximum(scale.local, size))
        outside = found.error > tolerance.rtol * size + atol + floor
        run = self.row_length if SHORTEST_RUN <= self.row_length < RUN else RUN
        lost = _in_runs(found.places, found.error > gross, run)
        return _Marks(outside, lost | (found.error > gross + cancellation * scale.local))


def _first(marks: _Marks) -> int:
    return int(np.argmax(marks.wrong if marks.wrong.any() else marks.outside))


def compare_chunks(name: str, actual: Array, goldens: Iterable[Array], rules: Rules) -> Comparison:
    """Judge `actual` against a golden that is given flat, piece by piece."""
    with np.errstate(all="ignore"):
        return _Judge(name, actual, rules).verdict(goldens)


def compare_whole(name: str, actual: Array, golden: Any, rules: Rules) -> Comparison:
    """Judge `actual` against a whole golden. A flat output, as a kernel gives it, has the golden's rows."""
    golden = np.asarray(golden)
    if golden.size != actual.size:
        raise InputError(f"the golden gives {golden.size} elements for {name}, which has {actual.size}")
    if actual.ndim == 1 and golden.ndim > 1:
        actual = actual.reshape(golden.shape)
    return compare_chunks(name, actual, _pieces(golden.reshape(-1)), rules)


def _pieces(flat: Array) -> Iterator[Array]:
    return (flat[start : start + CHUNK] for start in range(0, flat.size, CHUNK))


def compare(
    actual: Array, golden: Any, name: str = "output", standard: str = "", saturated: bool = False
) -> Comparison:
    """Judge `actual` by the standard for its dtype: mixed tolerance for floats, exact for the rest.

    `standard` may ask for "exact" floats, or for "quantised" integers, 1% of which may be off by one.
    On a `saturated` device the largest finite value stands for Inf, and 0 for NaN.
    """
    if standard not in ("", MIXED, EXACT, QUANTISED):
        raise InputError(unknown("standard", standard, (MIXED, EXACT, QUANTISED)))
    return compare_whole(name, as_array(actual), golden, Rules(standard, saturated))
