"""Reductions across the tiles, such as a weight's gradient or a mean loss.

Each core accumulates its own tiles in UB. At the end, the cores combine their partial totals through the workspace.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from npuplan.expr import Num, align_up, ceil_div, minimum
from npuplan.program import BLOCK_IDX, View
from npuplan_ascendc import lowering
from npuplan_ascendc.isa.reducers import COMBINE, IDENTITY, LANES, WIDE
from npuplan_ascendc.paradigms.reduction.folding import fold_rows
from npuplan_ascendc.paradigms.reduction.queues import Queues
from npuplan_ascendc.paradigms.reduction.tile import BLOCK_ELEMENTS, ValueShape
from npuplan_ascendc.paradigms.reduction.values import Values
from npuplan_ascendc.paradigms.reduction.vector_calls import copy
from npuplan_ascendc.paradigms.reduction.windows import Window
from npuplan_ascendc.tiles import InStream, OutStream, OutStreams, Slot, Strided


class Totals:
    """A total is one value for each column of a row, or a single value. A core's totals lie side by side."""

    def __init__(self, queues: Queues, cores: Num) -> None:
        self.k = queues.k
        self.queues = queues
        self.shape_class = queues.shape_class
        self.cores = cores
        self._starts: dict[int, Num] = {}
        self._width: Num = 0
        for step in self.shape_class.totals:
            self._starts[step] = self._width
            self._width += align_up(self._length(step), LANES)
        self._accumulators: dict[int, View] = {}

    def _length(self, step: int) -> Num:
        return self.shape_class.elements(self.shape_class.spans[step])

    def _lanes(self, step: int) -> Num:
        """A single value is accumulated in one lane for each value that a tile has of its operand."""
        tile = self.queues.tile
        return tile.count(tile.shape(self.shape_class.operand(step)))

    @contextlib.contextmanager
    def accumulating(self) -> Iterator[None]:
        """Around the loop over the tiles. Afterwards it writes the outputs that depend on totals."""
        shape_class = self.shape_class
        if not shape_class.totals:
            yield
            return
        k = self.k
        mine = OutStream(k, "my_totals", WIDE, self._width)
        with mine.producing() as totals:
            with k.stage("ClearTotals"):
                for step, start in self._starts.items():
                    self._clear(step, totals[start])
            yield
            for step, start in self._starts.items():
                if not shape_class.has_reduced_axes(step):
                    self._fold_lanes(step, totals[start])
        workspace = k.workspace("core_totals", WIDE, k.block_dim * self._width)
        mine.store(Strided(workspace[BLOCK_IDX * self._width], self._width))
        k.SyncAll()
        with k.stage("CombineTotals"):
            self._combine(workspace)

    def _clear(self, step: int, slot: View) -> None:
        k = self.k
        identity = IDENTITY[self.shape_class.how(step)]
        k.Duplicate(slot, identity, align_up(self._length(step), LANES))
        self._accumulators[step] = slot
        if not self.shape_class.has_reduced_axes(step):
            self._accumulators[step] = k.buf("total_lanes", WIDE, self._lanes(step) + LANES)
            k.Duplicate(self._accumulators[step], identity, align_up(self._lanes(step), LANES))

    def _fold_lanes(self, step: int, slot: View) -> None:
        k = self.k
        how = self.shape_class.how(step)
        lanes = self._accumulators[step]
        with k.stage(f"{how}_of_lanes"):
            fold_rows(k, how, lanes, ceil_div(self._lanes(step), LANES), LANES)
            k.call(f"WholeReduce{how.title()}", slot, lanes, LANES, 1, src_rep=LANES // BLOCK_ELEMENTS)

    def add(self, values: Values, steps: Sequence[int], window: Window) -> None:
        """Add one tile to these totals, which are among the goals of `values`."""
        shape_class = self.shape_class
        tile = values.tile
        for step in steps:
            combine = COMBINE[shape_class.how(step)]
            operand = values.operand(step)
            accumulator = self._accumulators[step]
            if shape_class.has_reduced_axes(step):
                accumulator = accumulator[window.starts.get(shape_class.reduced_group, 0)]
            if shape_class.has_reduced_axes(step) and not tile.is_one_row:
                partial = values.reduce(step)
                self.k.call(combine, accumulator, accumulator, partial, tile.columns)
                tile.scratch[tile.shape(step)].give(partial)
            else:
                count = tile.columns if operand.shape == ValueShape.PER_COLUMN else tile.count(operand.shape)
                self.k.call(combine, accumulator, accumulator, values.make(operand), count)
            values.set_goals(goal for goal in values.goals if goal.step != step)

    def _combine(self, workspace: View) -> None:
        """The cores take strips of LANES columns. Each reads its strip of every core's totals, and folds those."""
        k = self.k
        shape_class = self.shape_class
        tensors = self.queues.tensors
        elements = max(LANES, lowering.granule(shape_class.steps))
        scratch = lowering.Scratch(k, elements, "strip")
        partials = InStream(k, "core_totals", WIDE, self.cores * LANES)
        results = shape_class.results_of_totals
        slots = [Slot(tensors[step].name, tensors[step].dtype, elements) for step in results]
        outputs = OutStreams(k, slots, shared=True)
        for span in dict.fromkeys(shape_class.spans[step] for step in results):
            length = shape_class.elements(span)
            with k.spread("strip", ceil_div(length, LANES)) as strip:
                first = k.let("strip_start", strip * LANES)
                count = k.let("strip_count", minimum(length - first, LANES), minimum(length, LANES), LANES)
                totals = {step: scratch.take(WIDE) for step in shape_class.totals if shape_class.spans[step] == span}
                for step, total in totals.items():
                    source = Strided(workspace[self._starts[step] + first], LANES, k.block_dim, self._width)
                    with partials.reading(source) as rows:
                        fold_rows(k, shape_class.how(step), rows, k.block_dim, LANES)
                        copy(k, total, rows, LANES)
                alike = [step for step in results if shape_class.spans[step] == span]
                stores = [Strided(tensors[step][first], count) if step in alike else _skip for step in results]
                with outputs.writing(stores) as views:
                    wanted = {step: views[results.index(step)] for step in alike}
                    lowering.compute(k, scratch, shape_class.steps, {**totals, **shape_class.shares}, wanted, count)
                for total in totals.values():
                    scratch.give(total)


def _skip(tile: View) -> None:
    """An output of another shape shares the queue, and is stored at another time."""
