"""The samples' times as a function of the parameters. Each kernel is traced once; then only numbers are evaluated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from npuplan import Plan
from npuplan.expr import Expr, Num, variables
from npuplan.hardware import Params
from npuplan_profile.calibration.parameters import Parameter, behind, symbolic, symbolic_overheads
from npuplan_profile.calibration.samples import Sample
from npuplan_profile.calibration.tape import Array, Tape, Trace

_Link = tuple[int, int, float]


class Linear(NamedTuple):
    """The samples' times at some `values` of the parameters, and the slope of each time in each parameter."""

    values: Array
    times: Array
    slopes: sparse.csr_array


def _distinct_scopes(plans: Sequence[Plan], general: bool) -> set[str]:
    """One scope for each set of stock rows that can be told apart: the most general of them, or else the operator."""
    rows: dict[str, list[int]] = {}
    generality: dict[str, int] = {}
    for row, plan in enumerate(plans):
        if not plan.stock:
            continue
        paradigm, op, schedule, typed = plan.job.scopes(plan.kernel)
        scopes = ["default", paradigm, schedule, op] if general else [op, "default", paradigm, schedule]
        if plan.kernel.core == "vector" or ":" not in typed:  # on a cube, the 16-bit dtypes share one kernel
            scopes.append(typed)
        for place, scope in enumerate(scopes):
            rows.setdefault(scope, []).append(row)
            generality[scope] = place
    chosen: dict[tuple[int, ...], str] = {}
    for scope in sorted(rows, key=generality.__getitem__):
        chosen.setdefault(tuple(rows[scope]), scope)
    return set(chosen.values())


def _without_floor(cycles: Num) -> Num:
    """A stock kernel's time is floored at its time without overheads. That seldom binds, and hides their slopes."""
    if not isinstance(cycles, Expr) or cycles.op != "max":
        return cycles
    sides: list[Num] = [side for side in cycles.args if any(name.startswith("stock.") for name in variables(side))]
    return sides[0] if len(sides) == 1 else cycles


def _trace(samples: Sequence[Sample], params: Params) -> Trace:
    """Of samples that time the same part of the same kernel. `params` are symbolic."""
    plan, part = samples[0].plan, samples[0].part
    target = replace(plan.job.target, params=params)
    overheads = symbolic_overheads(params) if plan.stock else {}
    cost = target.chip_model.estimate(plan.kernel, target, plan.cache == "warm", overheads)
    cycles = {**cost.parts, **cost.pipes}[part] if part else _without_floor(cost.cycles)
    names = [name for name in variables(cycles) if "." in name]
    return Trace(cycles / (plan.clock_mhz or 1), names, [sample.plan.values for sample in samples])


class _Links:
    """How the parameters reach the tape's variables and the samples' times, as (row, column, weight) of matrices."""

    def __init__(self, start: Params, scopes: set[str]) -> None:
        self._start = start
        self._scopes = scopes
        self._addends: dict[tuple[str, tuple[str, ...]], list[int]] = {}
        self.columns: dict[Parameter, int] = {}
        self.owners: list[int] = []  # of each variable, its sample
        self.sums: list[_Link] = []
        self.factors: list[_Link] = []
        self.added: list[_Link] = []
        self.scaled: list[_Link] = []

    def _column(self, parameter: Parameter) -> int:
        return self.columns.setdefault(parameter, len(self.columns))

    def add_variables(self, row: int, sample: Sample, names: Sequence[str]) -> None:
        """A variable is a sum of parameters, since an overhead has one for each scope, times the sample's factors."""
        plan = sample.plan
        scopes = plan.job.scopes(plan.kernel)
        factors = [(f"chip.{factor.scales}", factor) for factor in sample.factors]
        for name in names:
            if (name, scopes) not in self._addends:
                addends = behind(name, scopes, plan.op, self._start)
                wanted = [each for each in addends if each.start or each.scope in self._scopes]
                self._addends[name, scopes] = [self._column(each) for each in wanted]
            variable = len(self.owners)
            self.owners.append(row)
            self.sums += [(variable, column, 1) for column in self._addends[name, scopes]]
            self.factors += [(variable, self._column(factor), 1) for scaled, factor in factors if scaled == name]

    def add_method(self, row: int, sample: Sample) -> None:
        for term in sample.method:
            self.added.append((row, self._column(term.parameter), term.microseconds))
            self.scaled.append((row, self._column(term.parameter), term.share))

    def matrix(self, links: Sequence[_Link], height: int) -> sparse.csr_array:
        rows, columns, weights = np.array(links, float).reshape(-1, 3).T
        return sparse.csr_array((weights, (rows.astype(int), columns.astype(int))), (height, len(self.columns)))


class Times:
    """`tables` frees the vector costs. `general` names an overhead by its widest scope, not by its operator."""

    def __init__(self, samples: Sequence[Sample], start: Params, tables: bool, general: bool) -> None:
        alike: dict[object, list[int]] = {}
        for row, sample in enumerate(samples):
            plan = sample.plan
            alike.setdefault((plan.kernel, plan.cache, plan.stock, sample.part), []).append(row)
        params = symbolic(start, tables)
        traces = [_trace([samples[row] for row in rows], params) for rows in alike.values()]
        self._tape = Tape(traces)
        self._places = np.argsort(np.concatenate(list(alike.values())))  # of each sample among the tape's rows

        links = _Links(start, _distinct_scopes([sample.plan for sample in samples], general))
        for trace, rows in zip(traces, alike.values(), strict=True):
            for row in rows:
                links.add_variables(row, samples[row], trace.variables)
                links.add_method(row, samples[row])
        self.parameters = tuple(links.columns)
        self._owners = np.array(links.owners, int)
        self._sums = links.matrix(links.sums, len(links.owners))
        self._factors = links.matrix(links.factors, len(links.owners))
        self._added = links.matrix(links.added, len(samples))
        self._scaled = links.matrix(links.scaled, len(samples))
        self._is_factor = np.array([bool(parameter.scales) for parameter in self.parameters])
        self._is_method = np.array([parameter.is_method for parameter in self.parameters])

    def of_kernels(self, values: Array) -> Array:
        """Microseconds, as a plan gives them."""
        no_effect = np.where(self._is_factor, 1, 0)
        return self.as_measured(np.where(self._is_method, no_effect, values))

    def as_measured(self, values: Array) -> Array:
        """Microseconds, with the effects of each sample's method."""
        return self._with_terms(self._kernels(self._sums @ values * self._scales(values)), values)

    def linearised(self, values: Array, softness: float) -> Linear:
        """`as_measured` and its slopes. See `Tape.slopes` for `softness`."""
        scales = self._scales(values)
        at = self._sums @ values * scales
        kernels = self._kernels(at)
        by_variable = self._tape.slopes(softness) * (1 + self._scaled @ values)[self._owners]
        by_sum = self._by_row(by_variable * scales) @ self._sums
        by_factor = (self._by_row(by_variable * at) @ self._factors).multiply(1 / self._factor_values(values))
        by_term = self._added + self._scaled.multiply(kernels[:, None])
        return Linear(values, self._with_terms(kernels, values), sparse.csr_array(by_sum + by_factor + by_term))

    def _kernels(self, at: Array) -> Array:
        return self._tape.times(at)[self._places]

    def _factor_values(self, values: Array) -> Array:
        return np.where(self._is_factor, values, 1)

    def _scales(self, values: Array) -> Array:
        """Of each variable: the product of its factors."""
        return np.asarray(np.exp(self._factors @ np.log(self._factor_values(values))))

    def _with_terms(self, kernels: Array, values: Array) -> Array:
        return np.asarray(kernels * (1 + self._scaled @ values) + self._added @ values)

    def _by_row(self, by_variable: Array) -> sparse.csr_array:
        """A matrix with each variable's figure in the row that owns the variable."""
        live = np.flatnonzero(by_variable)
        return sparse.csr_array((by_variable[live], (self._owners[live], live)), (len(self._places), len(by_variable)))
