"""Whether a fit to a user's runs is worth keeping, and for which kernels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from types import EllipsisType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npuplan import Plan
from npuplan.hardware import KernelSize
from npuplan_profile.calibration.engine import Array, errors
from npuplan_profile.calibration.selection import Mask

# Our own choices.
_SLACK = 0.005  # a change of the time-weighted error that is too small to decide anything
_CLEARLY_LOWER = 0.9  # of the mean error, to decide when the time-weighted error does not
_MARGIN = 2  # the factor by which a covered kernel may be larger or smaller than those of the runs


@dataclass(frozen=True)
class Score:
    """The absolute error of predicted against measured time, as a fraction."""

    median: float
    mean: float
    time_weighted: float  # each run counts by its share of the measured time, over all its calls

    @classmethod
    def of(cls, predicted: Array, measured: Array, calls: Array) -> Score:
        wrong = errors(predicted, measured)
        time_weighted = np.average(wrong, weights=calls * measured)
        return cls(float(np.median(wrong)), float(wrong.mean()), float(time_weighted))

    def beats(self, other: Score) -> bool:
        """Time decides. Where it is a tie, a fit may still mend the short kernels."""
        change = self.time_weighted - other.time_weighted
        if abs(change) > _SLACK:
            return change < 0
        return self.mean < _CLEARLY_LOWER * other.mean


def fit_weights(current: Array, measured: Array, calls: Array) -> Array:
    """The weights of the runs in the fit, with a mean of 1.

    Half follows the time, which the fit is judged by; its root, so that one run cannot outvote the rest. Half is
    even, as only short kernels show the launch cost.
    """
    by_time = np.sqrt(calls * np.minimum(current, measured))  # a run that was held up must not gain weight by it
    return np.asarray((1 + by_time / by_time.mean()) / 2)


class Outcome(NamedTuple):
    is_covered: Mask  # for each run, whether the config is for its paradigm
    score: Score


@dataclass(frozen=True)
class Comparison:
    """For each run: its paradigm, its time, how often it ran, and its predictions without and with the fit."""

    paradigms: NDArray[np.str_]
    measured: Array
    calls: Array
    current: Array
    unseen: Array  # by a fit without the run's fold

    def score(self, predicted: Array, rows: Mask | EllipsisType = ...) -> Score:
        return Score.of(predicted[rows], self.measured[rows], self.calls[rows])

    def _improved(self, judges: Mask) -> Mask:
        """Whether each run is of a paradigm that the fit predicts better, as far as the runs in `judges` show."""
        kept = []
        for paradigm in np.unique(self.paradigms[judges]):
            rows = (self.paradigms == paradigm) & judges
            if self.score(self.unseen, rows).beats(self.score(self.current, rows)):
                kept.append(paradigm)
        return np.isin(self.paradigms, kept)

    def outcome(self, folds: NDArray[np.int64]) -> Outcome:
        """The fit for all the paradigms or, if that is worse, for the improved ones alone."""
        everything = np.full(len(folds), True)
        for_all = Outcome(everything, self.score(self.unseen))
        # No run has a say in whether its own paradigm is kept, or the score would count lucky runs as gains.
        predicted = self.current.copy()
        for fold in np.unique(folds):
            takes_fit = (folds == fold) & self._improved(judges=folds != fold)
            predicted[takes_fit] = self.unseen[takes_fit]
        for_improved = Outcome(self._improved(judges=everything), self.score(predicted))
        return for_improved if for_improved.score.beats(for_all.score) else for_all


def covers(plans: Iterable[Plan]) -> dict[str, dict[str, list[float]]]:
    """The `covers` entry of a perf config that was fitted on these kernels."""
    sizes: dict[str, list[KernelSize]] = {}
    for plan in plans:
        if size := plan.job.size:
            sizes.setdefault(plan.paradigm, []).append(size)
    return {
        paradigm: {name: _with_margin([getattr(size, name) for size in each]) for name in KernelSize._fields}
        for paradigm, each in sorted(sizes.items())
    }


def _with_margin(values: list[float]) -> list[float]:
    return [min(values) / _MARGIN, max(values) * _MARGIN]
