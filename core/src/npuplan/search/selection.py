"""The choice among a problem's schedules: each one that may be legal is searched, and the lowest scores win.

A schedule that no tiling can make legal is skipped before its cost is traced. Bounds on the cycles are left to the
emitted search, which prices one candidate at a time: here, pricing all of a schedule's candidates at once takes about
a hundredth of the time that it takes to derive such a bound, and the bound rules out few schedules.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from npuplan.errors import Error, TilingError, UnsupportedError, unknown
from npuplan.ir.evaluate import compile_exprs
from npuplan.ir.expr import Expr, Num
from npuplan.ir.kernel import Kernel
from npuplan.search import pruning
from npuplan.search.refusal import refusal
from npuplan.search.space import has_one_stock_tiling

if TYPE_CHECKING:
    from npuplan.search.planner import Job

_MAX_PIN = 2**48  # the most elements in a tensor, so no knob needs more
_FLAG_WORDS = {"true": 1, "false": 0}
# Many candidates of a schedule cost the same, so this many are read for each distinct plan that is wanted.
_CANDIDATES_PER_PLAN = 64


@dataclass(frozen=True)
class Choice:
    """A schedule, a value for each of its knobs, and their score: see `conventions`. It is 0 if they have no rival."""

    kernel: Kernel
    knobs: Mapping[str, int]
    score: float


def select(job: Job, tiling: Mapping[str, Any], warm: bool, stock: bool, count: int) -> list[Choice]:
    """Up to `count` distinct choices that keep what `tiling` pins, the lowest score first."""
    schedules, pins = _pinned(job.kernels, tiling) if tiling else (job.schedules, {})
    if not stock and "schedule" not in tiling:  # a stock plan prices the vendor's method, even an inexact one
        schedules = _exact(tuple(schedules))
    search = _Search(job, pins, warm, candidates=1 if count == 1 else _CANDIDATES_PER_PLAN * count)
    found = search.stock_tilings(schedules) if stock else []
    found = found or search.own_tilings(tuple(schedules))
    return _distinct(found)[:count]


def misses_stock_tiling(job: Job, warm: bool) -> bool:
    """Whether the vendor's rules give a tiling that our kernel cannot hold. A stock plan then has our best."""
    search = _Search(job, {}, warm, candidates=1)
    return not search.stock_tilings(job.schedules) and any(map(search.is_stock, job.schedules))


def may_be_legal(job: Job, kernel: Kernel) -> bool:
    """False only if no tiling of the schedule is legal for the job's sizes."""
    test = job.traces.once(
        ("may be legal", kernel), lambda: compile_exprs([pruning.may_be_legal(kernel, job.target.soc)])
    )
    try:
        (verdict,) = test(job.problem.sizes)
    except ZeroDivisionError:  # a bound may divide by the extent of an empty axis, and then says nothing
        return True
    return bool(verdict)


@dataclass(frozen=True)
class _Search:
    """One call's search. It keeps the best `candidates` tilings of each schedule."""

    job: Job
    pins: Mapping[str, int]
    warm: bool
    candidates: int

    def stock_tilings(self, kernels: Iterable[Kernel]) -> list[Choice]:
        """By the vendor's rules, in the first schedule that its kernel follows and that they are legal for."""
        for kernel in kernels:
            if not self.is_stock(kernel):
                continue
            if kernel.why_no_stock:
                raise UnsupportedError(f"{self.job.operator.name} has no stock time here: {kernel.why_no_stock}")
            found = self._by_stock_rules(kernel)
            if found:
                return found
        return []

    def own_tilings(self, kernels: Sequence[Kernel]) -> list[Choice]:
        """A schedule that neither applies nor is the vendor's is only a last resort."""

        def possible(tried: Sequence[Kernel]) -> list[Kernel]:
            return [kernel for kernel in tried if len(kernels) == 1 or may_be_legal(self.job, kernel)]

        usual = [kernel for kernel in kernels if self._applies(kernel) or self.is_stock(kernel)]
        found = self._applicable_schedules(possible(usual)) or self._all_schedules(possible(kernels))
        if not found:
            raise self._refusal(kernels)
        return found

    def _applicable_schedules(self, kernels: Sequence[Kernel]) -> list[Choice]:
        """The vendor's tiling always competes, so that our own plan is never the slower."""
        found = []
        for kernel in kernels:
            if self._applies(kernel):
                found += self._tilings(kernel)
            elif self.is_stock(kernel):
                found += self._tilings(kernel, only_stock=True)
        return found

    def _all_schedules(self, kernels: Sequence[Kernel]) -> list[Choice]:
        return [choice for kernel in kernels for choice in self._tilings(kernel)]

    def _refusal(self, kernels: Sequence[Kernel]) -> Error:
        """Why nothing is legal, told of the first schedule that applies."""
        likeliest = next(filter(self._applies, kernels), kernels[0])
        return refusal(likeliest, self.job.target.soc, self.job.problem.sizes, self.pins)

    def _by_stock_rules(self, kernel: Kernel) -> list[Choice]:
        if not has_one_stock_tiling(kernel):
            return self._tilings(kernel, only_stock=True)
        space = self.job.unpriced_stock_space(kernel, frozenset(self.pins))
        legal = space.best({**self.job.problem.sizes, **self.pins})
        return [Choice(kernel, {**each.knobs, **self.pins}, score=0) for each in legal]

    def _tilings(self, kernel: Kernel, only_stock: bool = False) -> list[Choice]:
        space = self.job.space(kernel, self.warm, frozenset(self.pins), only_stock)
        best = space.best({**self.job.problem.sizes, **self.pins}, self.candidates)
        choices = []
        for cycles, free_knobs in best:
            knobs = {**free_knobs, **self.pins}
            choices.append(Choice(kernel, knobs, cycles * self.job.handicap(kernel, knobs)))
        return choices

    def _applies(self, kernel: Kernel) -> bool:
        return self._holds(kernel.applies)

    def is_stock(self, kernel: Kernel) -> bool:
        return self._holds(kernel.stock)

    def _holds(self, condition: Num) -> bool:
        if not isinstance(condition, Expr):
            return bool(condition)
        test = self.job.traces.once(("condition", condition), lambda: compile_exprs([condition]))
        (verdict,) = test(self.job.problem.sizes)
        return bool(verdict)


def _distinct(choices: Sequence[Choice]) -> list[Choice]:
    """The best first, with one choice for the tilings of a schedule that score the same to the cycle.

    Those differ only in name, such as a tile larger than the tensor. Of schedules that tie, the later one comes first,
    as in the emitted search.
    """
    places = {kernel: place for place, kernel in enumerate(dict.fromkeys(each.kernel for each in choices))}
    kept: dict[tuple[Kernel, int], Choice] = {}
    for choice in sorted(choices, key=lambda each: (each.score, -places[each.kernel])):
        kept.setdefault((choice.kernel, round(choice.score)), choice)
    return list(kept.values())


def _pinned(kernels: Sequence[Kernel], tiling: Mapping[str, Any]) -> tuple[Sequence[Kernel], dict[str, int]]:
    """The kernels that have every pinned choice, and the pinned knobs as whole numbers."""
    pins = {}
    for name, value in tiling.items():
        if name == "schedule":
            kept = [kernel for kernel in kernels if kernel.name == value]
            if not kept:
                raise TilingError(unknown("schedule", value, (kernel.name for kernel in kernels)))
        else:
            kept = [kernel for kernel in kernels if any(knob.name == name for knob in kernel.knobs)]
            if not kept:
                names = (knob.name for kernel in kernels for knob in kernel.knobs)
                raise TilingError(unknown("tiling choice", name, names))
            pins[name] = _whole_number(name, value)
        kernels = kept
    return kernels, pins


def _exact(kernels: Sequence[Kernel]) -> list[Kernel]:
    exact = [kernel for kernel in kernels if not kernel.why_inexact]
    if not exact:
        name, why = kernels[0].name, kernels[0].why_inexact
        raise TilingError(f"only the {name} schedule serves this, and it is inexact ({why}); pin schedule={name} too")
    return exact


def pinned_value(name: str, value: Any) -> Any:
    """One value of a list, checked: a schedule's name, a flag or a whole number."""
    if str(name).endswith("schedule"):
        return str(value)
    number = _whole_number(name, value)
    return bool(number) if str(value).lower() in _FLAG_WORDS else number


def _whole_number(name: str, value: Any) -> int:
    if isinstance(value, list | tuple):
        raise TilingError(f"{name} takes one value here; rank a list with `npuplan plan`, and give the best")
    number = _FLAG_WORDS.get(str(value).lower(), value)
    if not (hasattr(number, "__index__") and 0 <= number <= _MAX_PIN):
        raise TilingError(f"{name} must be a whole number from 0 to 2^48, not {value!r:.80}")
    return int(number)
