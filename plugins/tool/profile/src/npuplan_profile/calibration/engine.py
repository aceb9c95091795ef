"""The fit. Each measured plan is traced once with the parameters as variables; then only numbers are evaluated.

It minimises the absolute log error of the rows plus each parameter's distance from its start, in units of its prior
spread. Both are absolute values, so outliers pull little and a parameter that the rows do not need stays where it was.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, sparse

from npuplan import Plan
from npuplan.expr import Num, compile_exprs, variables
from npuplan.hardware import Params
from npuplan_profile.calibration.parameters import Parameter, behind, overrides, symbolic, symbolic_overheads

Array = NDArray[np.float64]

NOISE = 0.1  # the Laplace scale of a row's log error
_REPEATS = 0.03  # how far one kernel's time varies between runs; smaller errors count as squares
_TAIL = 3.0  # prior spreads beyond which a move gets cheaper: a parameter that is wrong at all is often far out
_SOC_SPREAD = 0.7  # of a SoC's distance from its architecture, relative to the architecture's from the prior
# The reach of each round, in prior spreads. Long ones come first, to see past the kinks where the bottleneck changes.
_REACHES = (2, 2, 2, 2, 1, 1, 1, 0.5)
_POLISH = (0.5, 0.3, 0.1)
_LEAPS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 4, 8, 16, 32, 64, 128)
_SMOOTH = 0.3  # prior spreads; smaller moves count as squares
_SLIGHT = 0.1  # prior spreads; smaller moves are dropped


@dataclass(frozen=True)
class Sample:
    """A plan, whose tiling stays as it is, and the time measured for it, or for the one `part` or pipe named.

    Samples of one `hardware` share every parameter. It is a name that stands for all SoCs with the same figures.
    """

    plan: Plan
    measured_us: float
    weight: float = 1
    part: str | None = None
    hardware: str | None = None


def folds(samples: Iterable[Sample], count: int, seed: int = 0) -> NDArray[np.int64]:
    """The fold of each sample. Samples of the same shapes share one, whatever their operator, dtype or SoC."""
    keys = [repr((seed, [tensor.shape for tensor in sample.plan.job.inputs])) for sample in samples]
    order = sorted(set(keys), key=lambda key: zlib.crc32(key.encode()))
    place = {key: i % count for i, key in enumerate(order)}
    return np.array([place[key] for key in keys])


def timed(samples: Iterable[Sample]) -> dict[str, list[str]]:
    """The `timed` entry of a perf config: by paradigm, the operators of which a whole kernel was timed."""
    kinds = {(sample.plan.paradigm, sample.plan.op) for sample in samples if sample.part is None}
    operators: dict[str, list[str]] = {}
    for paradigm, op in sorted(kinds):
        operators.setdefault(paradigm, []).append(op)
    return operators


def _misfit(times: Array, measured: Array) -> Array:
    return np.hypot(np.log(times / measured), _REPEATS)


def _distinct_scopes(plans: Sequence[Plan], general: bool) -> set[str]:
    """One scope for each set of stock rows that can be told apart: the most general of them, or else the operator."""
    rows: dict[str, list[int]] = {}
    rank: dict[str, int] = {}
    for i, plan in enumerate(plans):
        for place, scope in enumerate(("default", *plan.job.scopes(plan.kernel)) if plan.stock else ()):
            if ":" not in scope or plan.kernel.core == "vector":  # on a cube, the 16-bit dtypes share one kernel
                rows.setdefault(scope, []).append(i)
                rank[scope] = -1 if scope == plan.op and not general else place
    return set({tuple(rows[scope]): scope for scope in sorted(rows, key=rank.__getitem__, reverse=True)}.values())


class _Batch:
    """The rows that share a traced time, evaluated at once. What depends only on their sizes is computed here."""

    def __init__(self, time: Num, names: list[str], samples: Sequence[Sample], members: list[tuple[int, int]]) -> None:
        self.rows, firsts = np.array(members).T
        self.slots = np.arange(len(names))[:, None] + firsts
        self._names = names
        self._nudged = np.eye(len(names), len(names) + 1, 1)[:, :, None]
        values = [samples[row].plan.values for row in self.rows]
        sizes = {name: np.array([[each[name] for each in values]] * (len(names) + 1), float) for name in values[0]}
        self._function = compile_exprs([time], [*names, *sizes], sizes)

    def times(self, at: Array, steps: Array) -> Array:
        """Each row's time at `at`, and then with each of its variables in turn moved by its step."""
        grid = at[self.slots][:, None] + steps[self.slots][:, None] * self._nudged
        return np.asarray(self._function(dict(zip(self._names, grid, strict=True)))[0])


class Model:
    """The predicted times of `samples` as a function of a vector of moves away from `start`.

    With `by_soc`, the parameters that belong to a chip get a second move for each `hardware` of the samples.
    `tables` frees the vector costs.
    """

    def __init__(self, samples: Sequence[Sample], start: Params, *, by_soc: bool = False, tables: bool = False) -> None:
        self.samples, self.start, self._tables = samples, start, tables
        self.measured = np.array([sample.measured_us for sample in samples])
        params = symbolic(start, tables)
        traces = {}
        members: dict[Any, list[tuple[int, int]]] = {}  # of each trace: (a row, its first variable)
        counts = []
        entries: dict[tuple[Parameter, str | None], int] = {}  # a parameter as one SoC, or all of them, has it
        links: list[tuple[int, int]] = []  # (a variable of one row, an entry that adds to it)
        slots = 0
        scopes = _distinct_scopes([sample.plan for sample in samples], general=by_soc)
        for row, (plan, part) in enumerate((sample.plan, sample.part) for sample in samples):
            key = (plan.kernel, plan.cache, plan.stock, part)
            if key not in traces:
                stock = symbolic_overheads(start) if plan.stock else {}
                cost = plan.job.target.chip_model.estimate(
                    plan.kernel, replace(plan.job.target, params=params), plan.cache == "warm", stock
                )
                cycles = {**cost.parts, **cost.pipes}[part] if part else cost.cycles
                names = [name for name in variables(cycles) if "." in name]
                traces[key] = cycles / (plan.clock_mhz or 1), names
            names = traces[key][1]
            members.setdefault(key, []).append((row, slots))
            counts.append(len(names))
            for name in names:
                for parameter in behind(name, plan.job.scopes(plan.kernel), plan.op, start):
                    if parameter.additive and not parameter.start and parameter.scope not in scopes:
                        continue
                    entries.setdefault((parameter, None), len(entries))
                    entry = (parameter, samples[row].hardware if by_soc and parameter.per_soc else None)
                    links.append((slots, entries.setdefault(entry, len(entries))))
                slots += 1
        self._entries = list(entries)
        self._batches = [_Batch(*traces[key], samples, members[key]) for key in traces]
        linked = np.array(links)
        self._sums: Any = sparse.csr_array((np.ones(len(links)), (linked[:, 0], linked[:, 1])), (slots, len(entries)))
        self._row_of = np.repeat(np.arange(len(samples)), counts)
        self._own = np.array([soc is not None for _, soc in entries])
        self._parent = np.array([entries[parameter, None] for parameter, _ in entries])
        self._start, self._spread, self._most, self._additive = (
            np.array([getattr(parameter, field) for parameter, _ in entries])
            for field in ("start", "spread", "most", "additive")
        )
        # A row's variable takes its kind and spread from the first parameter behind it.
        first = self._sums.indices[self._sums.indptr[:-1]]
        self._slot_spread = self._spread[first]
        self._slot_additive = self._additive[first]

    def _values(self, moves: Array) -> tuple[Array, Array]:
        """Each entry's value, and its slope in the move."""
        amount = self._spread * (moves[self._parent] + self._own * moves)
        values = np.where(self._additive, self._start + amount, self._start * np.exp(amount * ~self._additive))
        slopes = self._spread * np.where(self._additive, 1, values) * ((values >= 0) & (values <= self._most))
        return np.clip(values, 0, self._most), slopes

    def _evaluate(self, moves: Array, reach: float) -> tuple[Array, Array, Array]:
        """The times, the variables, and each time's secant slope in each of its variables over half the reach."""
        return self._secants(moves, 0.5 * reach * self._slot_spread)

    def _secants(self, moves: Array, steps: Array | float) -> tuple[Array, Array, Array]:
        """The same over `steps`, which are amounts for overheads and shares of their value for the rest."""
        at = self._sums @ self._values(moves)[0]
        steps = steps * np.where(self._slot_additive, 1, at)
        times = self.measured.copy()
        slopes = np.zeros(len(at))
        for batch in self._batches:
            result = batch.times(at, steps)
            times[batch.rows] = result[0]
            slopes[batch.slots] = (result[1:] - result[0]) / steps[batch.slots]
        return times, at, slopes

    def predict(self, moves: Array | None = None) -> Array:
        """Microseconds of every sample."""
        return self._evaluate(np.zeros(len(self._entries)) if moves is None else moves, 1)[0]

    def _loss(self, moves: Array, times: Array, weights: Array) -> tuple[float, Array, Array]:
        """The objective, and its slopes in the moves and in the times."""
        errors = np.log(times / self.measured)
        misfit = _misfit(times, self.measured)
        distance = np.hypot(moves, _SMOOTH)
        pull = np.where(self._own, 1 / _SOC_SPREAD, 1)
        loss = weights @ misfit / NOISE + _TAIL * pull @ np.log1p(distance / _TAIL)
        return (
            float(loss),
            pull * moves / (distance * (1 + distance / _TAIL)),
            weights * errors / (misfit * times * NOISE),
        )

    def fit(self, use: NDArray[np.bool_] | None = None) -> Array:
        """The moves that best explain the samples in `use`."""
        weights = np.array([sample.weight for sample in self.samples]) * (1 if use is None else use)
        moves = np.zeros(len(self._entries))
        least = np.where(self._additive & ~self._own, -self._start / self._spread, -np.inf)
        if self._tables:  # an overhead could stand in for a slower unit, so the hardware gets the first word
            free = np.where(self._additive, 0, np.inf)
            leapt = self._leap(self._leap(self._leap(moves, weights), weights), weights)
            starts = (moves, leapt) if leapt.any() else (moves,)
            moves = self._best((self._descend(start, -free, free, _REACHES[:4], weights) for start in starts), weights)
        moves = self._descend(moves, least, np.inf, _REACHES, weights)
        # Slight moves are dropped, which keeps the config sparse, and the others make up for them.
        kept = np.abs(moves) >= _SLIGHT
        moves = self._descend(moves * kept, np.where(kept, least, 0), np.where(kept, np.inf, 0), _POLISH, weights)
        return np.where(np.abs(moves) < _SLIGHT, 0, moves)

    def _leap(self, moves: Array, weights: Array) -> Array:
        """Scale the one unit's cost that gains most. No slope shows a slow unit that is not yet the bottleneck."""
        trials = [moves]
        rows = self._row_of
        units = np.array([not each.name.startswith(("chip.", "stock.")) for each, _ in self._entries])
        for factor in _LEAPS:
            times, at, slopes = self._secants(moves, np.where(self._slot_additive, 1, factor - 1))
            after = times[rows] + slopes * at * (factor - 1) * ~self._slot_additive
            gains = weights[rows] * (_misfit(times[rows], self.measured[rows]) - _misfit(after, self.measured[rows]))
            by_entry = np.bincount(self._parent, gains @ self._sums, len(moves))
            best = np.argmax(by_entry * units)
            trial = moves.copy()
            if units[best]:
                trial[best] += np.log(factor) / self._spread[best]
            trials.append(trial)
        return self._best(trials, weights)

    def _best(self, trials: Iterable[Array], weights: Array) -> Array:
        return min(trials, key=lambda trial: self._loss(trial, self.predict(trial), weights)[0])

    def _descend(
        self, moves: Array, least: Array, most: Array | float, reaches: Sequence[float], weights: Array
    ) -> Array:
        """In each round, minimise a linear model of the times within reach, and go as far as the real times agree."""
        now = self._evaluate(moves, reaches[0])
        for reach, following in zip(reaches, (*reaches[1:], reaches[-1]), strict=True):
            bounds = optimize.Bounds(
                np.maximum(moves - reach, least), np.minimum(moves + reach * np.where(self._additive, 4, 1), most)
            )
            found = optimize.minimize(
                self._linearised, moves, (weights, *now), "L-BFGS-B", True, bounds=bounds, options={"maxiter": 120}
            )
            for share in (1, 0.4, 0.1, 0):
                trial = moves + share * (found.x - moves)
                there = self._evaluate(trial, following)
                if self._loss(trial, there[0], weights)[0] <= self._loss(moves, now[0], weights)[0]:
                    break
            moves, now = trial, there
        return moves

    def _linearised(self, moves: Array, weights: Array, times: Array, at: Array, slopes: Array) -> tuple[float, Array]:
        values, value_slopes = self._values(moves)
        change = np.bincount(self._row_of, slopes * (self._sums @ values - at), len(times)) / times
        # Time falls as a ratio and rises as a sum, which keeps it positive and is exact for overheads.
        ratio = np.exp(np.minimum(change, 0))
        loss, by_move, by_time = self._loss(moves, times * (ratio + np.maximum(change, 0)), weights)
        by_entry = ((by_time * ratio)[self._row_of] * slopes) @ self._sums * value_slopes
        return loss, by_move + np.bincount(self._parent, by_entry, len(moves)) + self._own * by_entry

    def cross_validate(self, groups: NDArray[Any]) -> Array:
        """Each sample's time as predicted by a fit, from the start, of the samples in every other group."""
        times = np.empty(len(self.samples))
        for group in np.unique(groups):
            times[groups == group] = self.predict(self.fit(groups != group))[groups == group]
        return times

    def changes(self, moves: Array, hardware: str | None = None) -> dict[Parameter, float]:
        """What moved for every SoC; or, for one `hardware`, what differs from that."""
        values = self._values(moves)[0].round(12)
        before = self._start.round(12) if hardware is None else values[self._parent]
        return {
            parameter: float(values[i])
            for i, (parameter, owner) in enumerate(self._entries)
            if owner == hardware and values[i] != before[i]
        }

    def overrides(self, moves: Array, hardware: str | None = None) -> dict[str, Any]:
        return overrides(self.changes(moves, hardware), self.start)


def errors(predicted: Array, measured: Array) -> Array:
    return np.abs(predicted / measured - 1)


def band(predicted: Array, measured: Array) -> list[float]:
    """The ratios of measured to predicted time between which 80% of the rows fall. It always holds the prediction."""
    low, high = np.quantile(measured / predicted, (0.1, 0.9), method="weibull")  # unbiased for a new row
    return [round(min(float(low), 1.0), 3), round(max(float(high), 1.0), 3)]
