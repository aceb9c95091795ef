"""The fit: from samples to the values of the parameters that explain them, and its error on samples it has not seen."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npuplan.hardware import Params
from npuplan_profile.calibration import descent, selection
from npuplan_profile.calibration.objective import Objective, Prior
from npuplan_profile.calibration.parameters import Parameter, overrides
from npuplan_profile.calibration.samples import Sample, folds, timed
from npuplan_profile.calibration.selection import Mask, Thrift
from npuplan_profile.calibration.tape import Array
from npuplan_profile.calibration.times import Times

__all__ = ["Array", "Model", "Sample", "Thrift", "errors", "folds", "timed"]

_LEAPS = 3  # how many units of a core may be far slower or faster than their tables say


class Model:
    """The predicted times of `samples` as a function of a vector of moves away from `start`.

    `tables` frees the vector costs. `general` gives an overhead to the widest scope that has the same samples, so that
    it reaches operators without any. A parameter that is `held` stays at its start, and `spread_factor` scales a
    parameter's prior spread.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        start: Params,
        *,
        tables: bool = False,
        general: bool = False,
        held: Callable[[Parameter], bool] | None = None,
        spread_factor: Callable[[Parameter], float] | None = None,
        thrift: Thrift | None = None,
    ) -> None:
        self.samples = samples
        self.start = start
        self.thrift = thrift or Thrift()
        self.measured = np.array([sample.measured_us for sample in samples])
        self.weights = np.array([sample.weight for sample in samples], float)
        self._sources = np.unique([sample.source for sample in samples], return_inverse=True)[1]
        self._times = Times(samples, start, tables, general)
        self.parameters = self._times.parameters
        self._prior = Prior(self.parameters, [spread_factor(each) if spread_factor else 1 for each in self.parameters])
        self._free = np.array([not (held and held(parameter)) for parameter in self.parameters])
        self._tables = tables

    def predict(self, moves: Array | None = None, *, as_measured: bool = False) -> Array:
        """Microseconds of every sample: as a plan gives them, or with what the sample's method adds."""
        values = self._prior.start if moves is None else self._prior.values(moves)
        return self._times.as_measured(values) if as_measured else self._times.of_kernels(values)

    def fit(self, use: Mask | None = None) -> Array:
        """The moves that best explain the samples in `use`. The others have no say, even in which parameters move."""
        weights = self.weights if use is None else np.where(use, self.weights, 0)
        objective = Objective(self._prior, self.measured, weights)
        moves = self._fit_hardware(objective) if self._tables else np.zeros(len(self.parameters))
        moves = descent.descend(self._times, objective, moves, self._free, descent.EXPLORE)

        linear = self._times.linearised(self._prior.values(moves), 0)
        barred = selection.fails_to_transfer(self.parameters, objective, moves, linear, self._sources)
        if barred.any():
            moves = np.where(barred, 0, moves)
            moves = descent.descend(self._times, objective, moves, self._free & ~barred, descent.POLISH[:1])
            linear = self._times.linearised(self._prior.values(moves), 0)

        moves = selection.pruned(self.parameters, objective, moves, linear, self.thrift)
        return descent.descend(self._times, objective, moves, moves != 0, descent.POLISH)

    def _fit_hardware(self, objective: Objective) -> Array:
        """An overhead could stand in for a slower unit, so the hardware gets the first word."""
        units = self._free & np.array([parameter.is_table for parameter in self.parameters])
        still = np.zeros(len(self.parameters))
        leapt = still
        for _ in range(_LEAPS):
            before, leapt = leapt, descent.leap(self._times, objective, leapt, units)
            if leapt is before:
                break
        hardware = self._free & ~self._prior.additive
        starts = [still, leapt] if leapt.any() else [still]
        fits = [descent.descend(self._times, objective, start, hardware, descent.EXPLORE) for start in starts]
        return descent.best(self._times, objective, fits)

    def cross_validate(self, groups: NDArray[Any]) -> Array:
        """Each sample's time as predicted by a fit, from the start, of the samples in every other group."""
        times = np.empty(len(self.samples))
        for group in np.unique(groups):
            left_out = groups == group
            times[left_out] = self.predict(self.fit(~left_out))[left_out]
        return times

    def changes(self, moves: Array) -> dict[Parameter, float]:
        """The value of each parameter that moved."""
        values = self._prior.values(moves).round(12)
        return {self.parameters[i]: float(values[i]) for i in np.flatnonzero(values != self._prior.start.round(12))}

    def overrides(self, moves: Array) -> dict[str, Any]:
        """The maps of a perf config with these moves. It holds no method's terms and no SoC's factors."""
        shared = {each: value for each, value in self.changes(moves).items() if not (each.is_method or each.scales)}
        return overrides(shared, self.start)


def errors(predicted: Array, measured: Array) -> Array:
    return np.abs(predicted / measured - 1)
