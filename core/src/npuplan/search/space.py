"""The search within one schedule: every candidate tiling, priced at once."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npuplan.ir.evaluate import Function, compile_exprs
from npuplan.ir.expr import Num, eq, every, substitute, var, variables, where
from npuplan.ir.kernel import Kernel, Knob
from npuplan.search.conventions import handicap
from npuplan.search.pricing import Estimate

if TYPE_CHECKING:
    from npuplan.hardware.chips import Soc

IS_STOCK = var("is_stock")  # 1 for the candidates that follow the vendor's rules, and 0 for our own
Values = Mapping[str, Any]
Grid = Mapping[str, int]  # how many steps to try, by the name of the step's variable


class Candidate(NamedTuple):
    """A legal tiling: its predicted cycles, and the values of its free knobs."""

    cycles: float
    knobs: dict[str, int]


def step_name(knob: Knob) -> str:
    """The variable that counts the knob's candidates."""
    return str(knob.step.args[0])


def in_range(knob: Knob, pinned: bool = False) -> Num:
    """Whether the knob has a value that it allows. A candidate is a multiple by construction, but a pin may not be."""
    value = var(knob.name, multiple=knob.multiple)
    is_multiple = eq(var(knob.name) % knob.multiple, 0) if pinned else 1
    return every(knob.low <= value, value <= knob.high, is_multiple)


def conditions(kernel: Kernel, soc: Soc) -> list[tuple[Num, str]]:
    """What a tiling must meet beside its knobs' own ranges, each with its meaning or the memory that it must fit."""
    fits = [(used <= soc.memories.get(memory, 0), memory) for memory, used in kernel.used().items()]
    return [*kernel.requires, *fits]


def has_one_stock_tiling(kernel: Kernel) -> bool:
    """Whether the vendor's rules leave nothing to search."""
    return all(knob.stock is not None or knob.steps == 1 for knob in kernel.knobs)


class Space:
    """The candidates of one kernel: a grid over the knobs' steps, and the stock tiling beside it.

    `tiling`, `legal`, `cycles` and `handicap` are expressions of the sizes, the pinned knobs, the steps and `IS_STOCK`.
    `grids` has the grid for each value of `IS_STOCK` that is searched. With `stock`, that is only 1.
    """

    def __init__(self, kernel: Kernel, soc: Soc, cycles: Num, pinned: Collection[str] = (), stock: bool = False):
        free = kernel.free_knobs(pinned)
        self._flags = [step_name(knob) for knob in free if knob.flag]

        is_stock = 1 if stock else IS_STOCK
        self.tiling: dict[str, Num] = {}
        for knob in free:
            chosen = knob.candidate if knob.stock is None else where(is_stock, knob.stock, knob.candidate)
            self.tiling[knob.name] = substitute(chosen, self.tiling)

        required = [in_range(knob, knob.name in pinned) for knob in kernel.knobs]
        required += [met for met, _ in conditions(kernel, soc)]
        substituted: dict[Any, Num] = {}  # the conditions and the cycles have much in common
        self.legal = substitute(every(*required), self.tiling, substituted)
        self.cycles = substitute(cycles, self.tiling, substituted)
        self.handicap = substitute(handicap(kernel), self.tiling, substituted)

        # A free knob's candidates may be counted by the steps of a pinned one.
        used_steps = variables(*self.tiling.values())
        by_name = {knob.name: knob for knob in (*kernel.knobs, *free)}
        stepped = [knob for knob in by_name.values() if knob in free or step_name(knob) in used_steps]
        has_stock_tiling = kernel.stock != 0 and any(knob.stock is not None for knob in free)
        self.grids: dict[int, Grid] = {}
        if not stock:
            self.grids[0] = {step_name(knob): knob.steps for knob in stepped}
        if stock or has_stock_tiling:
            self.grids[1] = {step_name(knob): knob.steps if knob.stock is None else 1 for knob in stepped}

    @functools.cached_property
    def _steps(self) -> dict[str, Any]:
        """Each step's value in every candidate: an array, or a number if there is only one candidate.

        Flags change little of the cost, so they get an axis of their own and the rest is computed once for all.
        """
        first_grid = next(iter(self.grids.values()))
        names = [name for name in first_grid if name not in self._flags]
        points = [_points(grid, names) for grid in self.grids.values()]
        columns = {"is_stock": np.repeat(np.array([*self.grids], float), [each.shape[1] for each in points])}
        columns.update(zip(names, np.hstack(points), strict=True))
        count = len(columns["is_stock"])

        steps: dict[str, Any] = {name: column if count > 1 else int(column[0]) for name, column in columns.items()}
        for name, values in zip(self._flags, _points(first_grid, self._flags), strict=True):
            steps[name] = np.repeat(values[:, None], count, axis=1) if len(values) > 1 else 0
        return steps

    @functools.cached_property
    def _price(self) -> Function:
        arrays = [name for name, steps in self._steps.items() if isinstance(steps, np.ndarray)]
        figures = [self.handicap, where(self.legal, self.cycles, math.inf), *self.tiling.values()]
        return compile_exprs(figures, arrays, self._steps)

    def price(self, values: Values) -> tuple[Any, ...]:
        """Cycles of every candidate (infinite where illegal), then each free knob's values."""
        return self._with_handicaps(values)[1:]

    def _with_handicaps(self, values: Values) -> tuple[Any, ...]:
        try:
            with np.errstate(all="ignore"):
                return self._price(values)
        except (ZeroDivisionError, ValueError):  # only a choice below its range divides by zero, or takes its log
            return 1, math.inf

    def best(self, values: Values, count: int = 1) -> list[Candidate]:
        """Up to `count` legal candidates, the lowest score first."""
        handicaps, cycles, *knobs = self._with_handicaps(values)
        scores = np.ravel(cycles * handicaps)
        cycles = np.ravel(cycles)
        lowest = [int(scores.argmin())] if count == 1 else scores.argsort(kind="stable")[:count].tolist()
        return [
            Candidate(cycles.item(i), {name: _at(knob, i) for name, knob in zip(self.tiling, knobs, strict=True)})
            for i in lowest
            if cycles[i] < math.inf
        ]


def _points(grid: Grid, names: Sequence[str]) -> Any:
    """Every combination of the named steps: a row for each name, and a column for each combination."""
    shape = [grid[name] for name in names]
    return np.indices(shape, float).reshape(len(names), math.prod(shape))


def _at(values: Any, candidate: int) -> int:
    """A knob's value in one candidate. Values that do not depend on the flags are the same along the flags' axis."""
    return int(values.item(candidate % values.size) if isinstance(values, np.ndarray) else values)


def report(kernel: Kernel, estimate: Estimate, own_cycles: Num) -> tuple[list[tuple[str, Any]], Function]:
    """Everything that a plan says of one tiling: (group, name) of each figure, and a function that gives them.

    `own_cycles` are the estimate's cycles without a stock kernel's overheads.
    """
    on_chip = [buffer for buffer in kernel.buffers if buffer.memory not in ("GM", "REG")]
    groups: Mapping[str, Mapping[Any, Num]] = {
        "whole": {
            "cycles": estimate.cycles,
            "own_cycles": own_cycles,
            "block_dim": kernel.block_dim,
            "workspace": kernel.workspace,
        },
        "pipes": {pipe: cycles for pipe, cycles in estimate.pipes.items() if cycles != 0},
        "parts": estimate.parts,
        "traffic": estimate.traffic,
        "used": kernel.used(),
        "bytes": {buffer: buffer.bytes for buffer in on_chip},
        "copies": {buffer: buffer.copies for buffer in on_chip},
    }
    names = [(group, name) for group, figures in groups.items() for name in figures]
    return names, compile_exprs([groups[group][name] for group, name in names])
