"""Error bands from cross-validated predictions, and how many rows they hold.

`npuplan.planning.error_bands` says how a band widens. Here its few numbers are fitted.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from npuplan import Plan
from npuplan.planning import error_bands
from npuplan_profile.calibration.samples import Sample
from npuplan_profile.calibration.tape import Array

_TAIL = 0.1  # the share of rows on each side of the band
_MIN_ROWS = 20  # our choice: a case with fewer has under two rows in each tail, and takes the band of all cases
_SHORT_WIDENINGS = np.arange(0, 2.01, 0.1)
_OUTSIDE_WIDENINGS = np.arange(0, 0.51, 0.05)


@dataclass(frozen=True)
class Trial:
    """One measured time, and its prediction by a fit that did not see it."""

    test: str
    source: str
    paradigm: str
    case: str  # as a plan would have judged it from the rows of that fit
    timed_us: tuple[float, float]  # of those rows, the ones that are most like this one
    predicted_us: float
    measured_us: float


class Coverage(NamedTuple):
    rows: int
    share: float  # inside their band


def timed_us(samples: Iterable[Sample]) -> dict[str, list[float]]:
    """The `timed_us` entry of a perf config."""
    times: dict[str, list[float]] = {}
    for sample in samples:
        if sample.part is None:
            times.setdefault(sample.plan.op, []).append(sample.measured_us)
    return {op: [round(min(each), 2), round(max(each), 2)] for op, each in sorted(times.items())}


def fixed_band(predicted: Array, measured: Array) -> list[float]:
    """The ratios of measured to predicted time between which 80% of the rows fall. It always holds the prediction."""
    low, high = np.quantile(measured / predicted, (_TAIL, 1 - _TAIL), method="weibull")  # unbiased for a new row
    return [round(min(float(low), 1.0), 3), round(max(float(high), 1.0), 3)]


def trials(
    test: str,
    plans: Sequence[Plan],
    measured: Iterable[float],
    predicted: Iterable[float],
    groups: Iterable[Hashable],
    sources: Iterable[str],
) -> list[Trial]:
    """The rows of a test in which each group was predicted from the others.

    A row is left out if it has no prediction, or if its fit had no row of its paradigm: such a plan has no band.
    """
    rows = list(zip(plans, measured, predicted, groups, sources, strict=True))
    seen: dict[Hashable, list[tuple[Hashable, float]]] = {}
    for plan, measured_us, _, group, _ in rows:
        for kind in _kinds(plan).values():
            seen.setdefault(kind, []).append((group, measured_us))
    found = []
    for plan, measured_us, predicted_us, group, source in rows:
        for case, kind in _kinds(plan).items():
            times = [time for other, time in seen[kind] if other != group]
            if times and not np.isnan(predicted_us):
                span = (min(times), max(times))
                found.append(Trial(test, source, plan.paradigm, case, span, predicted_us, measured_us))
                break
    return found


def _kinds(plan: Plan) -> dict[str, Hashable]:
    """For each case, the best first, what a fitted row must have in common with this plan."""
    return {
        error_bands.MEASURED: (plan.npu_arch, plan.paradigm, plan.op, plan.soc),
        error_bands.NEW_CHIP: (plan.npu_arch, plan.paradigm, plan.op),
        error_bands.NEW_OPERATOR: (plan.npu_arch, plan.paradigm),
    }


class _Errors:
    """The trials as columns."""

    def __init__(self, tried: Sequence[Trial]) -> None:
        self.logs = np.log([each.measured_us / each.predicted_us for each in tried])
        self.cases = np.array([each.case for each in tried])
        self.shortness = np.array([error_bands.shortness(each.predicted_us) for each in tried])
        self.outside = np.array([error_bands.doublings_outside(each.predicted_us, each.timed_us) for each in tried])
        self.weights = _weights(tried)

    def powers(self, short_widening: float, outside_widening: float) -> Array:
        return np.asarray((1 + short_widening * self.shortness) * (1 + outside_widening * self.outside))

    def limits(self, powers: Array) -> dict[str, tuple[float, float]]:
        """For each case, the logarithms of the ratios before they widen."""
        limits = {}
        for case in error_bands.CASES:
            rows = self.cases == case
            if rows.sum() < _MIN_ROWS:
                rows = np.full(len(rows), True)
            low, high = _tails(self.logs[rows] / powers[rows], self.weights[rows])
            limits[case] = (min(low, 0), max(high, 0))
        return limits

    def score(self, widenings: tuple[float, float]) -> float:
        """The interval score (Gneiting and Raftery, 2007), which is least for bands at the true percentiles."""
        powers = self.powers(*widenings)
        total = 0.0
        for case, (low, high) in self.limits(powers).items():
            beyond = np.maximum(low * powers - self.logs, 0) + np.maximum(self.logs - high * powers, 0)
            scores = (high - low) * powers + beyond / _TAIL
            total += (self.weights * scores)[self.cases == case].sum()
        return total


def _weights(tried: Sequence[Trial]) -> Array:
    """Within a case, each test counts the same, however many rows it has there."""
    in_case = Counter(each.case for each in tried)
    in_test = Counter((each.case, each.test) for each in tried)
    return np.array([in_case[each.case] / max(in_test[each.case, each.test], _MIN_ROWS) for each in tried])


def _tails(values: Array, weights: Array) -> tuple[float, float]:
    order = np.argsort(values)
    below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
    low, high = np.interp((_TAIL, 1 - _TAIL), below, values[order])
    return float(low), float(high)


def _is_like_use(trial: Trial) -> bool:
    """A user's workload is a new source. Only where its operator and SoC were timed may it also be like a known one."""
    return trial.test == "source" or (trial.test == "shape" and trial.case == error_bands.MEASURED)


def fit(tried: Sequence[Trial]) -> dict[str, Any]:
    """The `bands` entry of a perf config, from the tests named "source" and "shape". Other tests only check it."""
    errors = _Errors([each for each in tried if _is_like_use(each)])
    short, outside = min(itertools.product(_SHORT_WIDENINGS, _OUTSIDE_WIDENINGS), key=errors.score)
    limits = errors.limits(errors.powers(short, outside))
    return {
        "ratios": {case: {"default": np.exp(pair).round(3).tolist()} for case, pair in limits.items()},
        "short_widening": round(float(short), 2),
        "outside_widening": round(float(outside), 2),
    }


def holds(bands: dict[str, Any], trial: Trial) -> bool:
    """Whether the band that a plan would print holds the measured time."""
    band = error_bands.ErrorBand.of(bands, trial.case, trial.paradigm, trial.timed_us)
    low, high = band.around(trial.predicted_us)
    return low <= trial.measured_us <= high


def coverage(tried: Sequence[Trial]) -> dict[tuple[str, str], Coverage]:
    """By test, and by case or "all". The rows of each source are checked with bands made from the other sources."""
    verdicts: dict[tuple[str, str], list[bool]] = {}
    for source in sorted({each.source for each in tried}):
        bands = fit([each for each in tried if each.source != source])
        for trial in tried:
            if trial.source == source:
                for case in ("all", trial.case):
                    verdicts.setdefault((trial.test, case), []).append(holds(bands, trial))
    return {key: Coverage(len(each), float(np.mean(each))) for key, each in sorted(verdicts.items())}
