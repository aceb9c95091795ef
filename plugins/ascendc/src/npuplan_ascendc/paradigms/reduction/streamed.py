"""Kernel bodies that stream the reduced axes in chunks: one pass for each level of reductions, and one to write."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import Num, align_up, ceil_div, eq, minimum
from npuplan.program import BLOCK_IDX
from npuplan_ascendc.lowering import Scratch
from npuplan_ascendc.paradigms.reduction.partials import LEVELS, CacheTree, Exchange
from npuplan_ascendc.paradigms.reduction.queues import Queues
from npuplan_ascendc.paradigms.reduction.tile import BLOCK_ELEMENTS
from npuplan_ascendc.paradigms.reduction.totals import Totals
from npuplan_ascendc.paradigms.reduction.values import Node, Values
from npuplan_ascendc.paradigms.reduction.windows import Grid, Partition, Window, balanced_run
from npuplan_ascendc.tiles import Piece


class _Task(NamedTuple):
    """One core's work on one tile."""

    window: Window
    chunks: Piece
    most_chunks: Num  # of any core, for the price
    mean_chunks: Num
    exchange: Exchange | None = None  # with the other cores of the tile
    writes_kept_outputs: Num = 1
    totals: Totals | None = None


class _Chunk(NamedTuple):
    number: Num  # among this core's chunks
    window: Window
    values: Values


class Passes:
    """Tiles of `size` along the kept axis and `chunk` along the reduced one."""

    def __init__(self, queues: Queues, size: Num, chunk: Num) -> None:
        self.k = queues.k
        self.shape_class = shape_class = queues.shape_class
        self.queues = queues
        self.size = size
        self._width = align_up(size, BLOCK_ELEMENTS)  # of a vector of partial results
        self._chunks = Grid(shape_class, shape_class.reduced_group, chunk)
        self._trees = Scratch(self.k, LEVELS * self._width, "cache_tree")
        self._reads: collections.Counter[int] = collections.Counter()  # how many passes read each input
        queues.moved_per_chunk = list(filter(shape_class.has_reduced_axes, shape_class.tensors))

    def on_own_cores(self, partition: Partition) -> None:
        """Each tile is one core's."""
        chunks = self._chunks.tasks
        totals = Totals(self.queues, partition.cores)
        with totals.accumulating(), partition.windows(self.size) as window:
            self._compute(_Task(window, Piece(0, chunks), most_chunks=chunks, mean_chunks=chunks, totals=totals))
        self._declare_sweeps(self.k.block_dim)

    def on_shared_cores(self, groups: Num) -> None:
        """`groups` cores share each tile, each with a balanced run of its chunks."""
        k = self.k
        chunks = self._chunks.tasks
        exchange = Exchange(k, self.shape_class, groups, self._width)
        group = k.let("group", BLOCK_IDX % groups)
        mine = balanced_run(k, "chunk", group, chunks, groups)
        window = Grid(self.shape_class, self.shape_class.kept_group, self.size).window(k, BLOCK_IDX // groups)
        self._compute(_Task(window, mine, ceil_div(chunks, groups), chunks / groups, exchange, eq(group, 0)))
        self._declare_sweeps(k.block_dim / groups)

    def _declare_sweeps(self, tiles_at_once: Num) -> None:
        """Tell the price how many bytes are read between two reads of one element, which decides if L2 has it."""
        shape_class = self.shape_class
        inputs = [step for step in shape_class.tensors if shape_class.has_every_axis(step) and step in self._reads]
        element_bytes = sum(dtypes.size(shape_class.steps[step].dtype) for step in inputs)
        in_progress = minimum(tiles_at_once * self.size, shape_class.elements(shape_class.kept))
        distance = in_progress * shape_class.elements(shape_class.reduced) * element_bytes
        for step in inputs:
            if self._reads[step] > 1:
                self.k.sweeps(self.queues.tensors[step], self._reads[step], distance)

    def _compute(self, task: _Task) -> None:
        shape_class = self.shape_class
        queues = self.queues
        outer = Values(queues.tile.cut(task.window.counts))
        outer.goals = outer.nodes(shape_class.tile_goals)
        per_tile = [step for step in outer.missing_inputs() if not shape_class.has_reduced_axes(step)]
        queues.load(outer, per_tile, task.window)
        for depth in sorted({shape_class.depths[step] for step in shape_class.reductions}):
            hows = [shape_class.how(step) for step in shape_class.reductions if shape_class.depths[step] == depth]
            with self.k.stage(f"{'_and_'.join(dict.fromkeys(hows))}_pass"):
                self._reduce(task, outer, depth)
        kept_outputs = [step for step in shape_class.tile_results if step not in queues.moved_per_chunk]
        full_outputs = [step for step in shape_class.tile_results if step in queues.moved_per_chunk]
        column_totals = list(filter(shape_class.has_reduced_axes, shape_class.totals))
        if task.totals:
            task.totals.add(outer, [step for step in shape_class.totals if step not in column_totals], task.window)
        queues.store(outer, kept_outputs, task.window, task.writes_kept_outputs)
        if full_outputs or column_totals:
            with self.k.stage("OutputPass"):
                self.k.comment("Last pass: compute the outputs again from the inputs, and write them.")
                with self._pass(task, outer, outer.nodes(full_outputs + column_totals)) as chunk:
                    if task.totals:
                        task.totals.add(chunk.values, column_totals, chunk.window)
                    queues.store(chunk.values, full_outputs, chunk.window)
        outer.set_goals(())

    def _reduce(self, task: _Task, outer: Values, depth: int) -> None:
        """One pass, after which `outer` holds the reductions of this depth."""
        k = self.k
        shape_class = self.shape_class
        count = task.window.counts[shape_class.kept_group] if shape_class.along_rows else outer.tile.computed_columns
        hows = {step: shape_class.how(step) for step in shape_class.reductions if shape_class.depths[step] == depth}
        k.comment(f"Pass {depth}: the {' and the '.join(hows.values())}, chunk by chunk.")
        trees = {
            step: CacheTree(k, how, self._trees.take(shape_class.dtype), self._width) for step, how in hows.items()
        }
        with self._pass(task, outer, [outer.operand(step) for step in hows]) as chunk:
            values = chunk.values
            values.goals = values.nodes(hows)
            for node in values.nodes(hows):
                partial = values.reduce(node.step)
                trees[node.step].add(partial, count, done=chunk.number + 1)
                values.tile.scratch[node.shape].give(partial)
                values.set_goals(goal for goal in values.goals if goal != node)
        if task.exchange:
            k.comment("Every core of the tile reads all their partial results, and combines them alike.")
            for step, tree in trees.items():
                task.exchange.publish(step, tree)
            k.SyncAll()
        for step, tree in trees.items():
            total = outer.tile.scratch[outer.tile.shape(step)].take(shape_class.dtype)
            outer.hold_scratch(outer.node(step), total)
            if task.exchange:
                task.exchange.collect(step, hows[step], total, count)
            else:
                tree.total(total, count)
            self._trees.give(tree.slots)

    @contextlib.contextmanager
    def _pass(self, task: _Task, outer: Values, goals: list[Node]) -> Iterator[_Chunk]:
        """A loop over the chunks, with their inputs loaded. What does not change along them is made first."""
        outer_goals = outer.goals
        invariants = outer.invariants(goals, lambda step: not self.shape_class.has_reduced_axes(step))
        outer.goals = outer_goals + invariants
        for node in invariants:
            outer.make(node)
        with self.k.loop("chunk", task.chunks.count, task.most_chunks, task.mean_chunks) as index:
            window = task.window | self._chunks.window(self.k, task.chunks.start + index)
            values = Values(outer.tile.cut(window.counts), goals, outer)
            inputs = values.missing_inputs()
            self._reads.update(inputs)
            self.queues.load(values, inputs, window)
            yield _Chunk(index, window, values)
            values.set_goals(())
        outer.set_goals(outer_goals)
