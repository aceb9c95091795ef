"""The cube core's program: each step's scores, and then the weighted values of an earlier step.

Heads that are too deep for L1 or L0C are taken in slices of their depth, so that a step can still have many keys.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan import dtypes
from npuplan.expr import Num, align_down, align_up, eq, maximum, minimum, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.attention import l1_room
from npuplan_ascendc.paradigms.attention.tensors import Heads
from npuplan_ascendc.paradigms.attention.work import Step, Task, Work
from npuplan_ascendc.tiles import Axis, Piece, Stream, along
from npuplan_ascendc.tiles.cube import L0_BUFFERS, Cube, Panel, largest_base_k, order
from npuplan_ascendc.tiles.cube_vector_channels import SLOTS

_SLICE_UNIT = 128  # elements of depth; our choice, as shorter rows would waste most of each cache line


class CubeSide:
    """Keys and values pass through L1 one slice at a time."""

    def __init__(self, work: Work) -> None:
        k, tensors = work.k, work.tensors
        self.k = k
        self.work = work
        self.tensors = tensors
        dtype = tensors.shape_class.dtype
        memories = k.target.soc.memories
        block_n = self.block_n = work.tiling.block_n
        height = align_up(work.tiling.block_m, SIDE)
        self.score_depth = tensors.score_depth
        l1 = tensors.l1_elements
        query_buffers = l1_room.query_buffers(l1, height, self.score_depth)
        self.queries = Stream(k, "query", "A1", dtype, height * self.score_depth, query_buffers)

        l1_left = l1 - height * (query_buffers * self.score_depth + SLOTS * block_n)
        fitting_l0c = memories["L0C"] // dtypes.size("float32") // height
        fitting = minimum(l1_left // (l1_room.PANEL_BUFFERS * block_n), fitting_l0c)
        fitting = maximum(fitting, _SLICE_UNIT)
        deepest = align_up(maximum(tensors.depth, tensors.value_depth), SIDE)
        depth = where(deepest <= fitting, deepest, align_down(fitting, _SLICE_UNIT))
        value_width = minimum(depth, align_up(tensors.value_depth, SIDE))
        self.panels = Stream(k, "panel", "B1", dtype, block_n * self._panel_depth(depth), l1_room.PANEL_BUFFERS)
        l0a, l0b = (memories[memory] // (L0_BUFFERS * dtypes.size(dtype)) for memory in ("L0A", "L0B"))
        self.cube = Cube(k, dtype, "float32", l0a, l0b, height * maximum(block_n, value_width))
        self.score_base_k = k.let("score_base_k", largest_base_k(k.target, dtype, height, block_n))
        self.value_base_k = k.let("value_base_k", largest_base_k(k.target, dtype, height, value_width))
        self.query_rows = k.let("query_rows", height)
        self.slice_depth = k.let("slice_depth", depth)

    def write(self) -> None:
        k, work = self.k, self.work
        work.weights.channel.open()
        with work.each_task() as (task, is_real):
            with k.stage("LoadQueries"), self.queries.producing() as query, k.when(is_real, 1):
                self._load_queries(query, task)
            with self.queries.consuming() as query, work.each_step(task, is_real) as step:
                with k.when(is_real, 1), work.with_keys(step), k.stage("ComputeScores"):
                    k.comment("Scores: the queries times this step's keys.")
                    self._score(query, step)
                    work.scores.send(self.cube, step.slot, task.rows.count, step.keys.count)
                with work.lagging_step(step) as earlier, work.with_keys(earlier), k.stage("WeighValues"):
                    k.comment("An earlier step: its weights times its values.")
                    self._weigh_values(earlier)
        work.scores.channel.close()
        work.products.channel.close()

    def _panel_depth(self, slice_depth: Num) -> Num:
        return slice_depth

    def _factors(self) -> Iterator[tuple[Heads, Heads, Num]]:
        """Queries and keys, with the depth at which they start when all lie side by side."""
        start: Num = 0
        for query, key in self.tensors.factors:
            yield query, key, start
            start += align_up(query.depth, SIDE)

    def _load_queries(self, panel: View, task: Task) -> None:
        for query, _, start in self._factors():
            with self.tensors.runs(query, task.rows) as (run, rows_before):
                self.cube.fetch(panel[start * self.query_rows + rows_before * SIDE], run, self.query_rows)

    def _fetch(self, panel: View, tensor: Heads, step: Step) -> None:
        with self.tensors.key_runs(tensor, step.task.rows, step.keys, self.block_n) as (run, rows_before):
            self.cube.fetch(panel[rows_before * SIDE], run, self.block_n)

    def _multiply_by_keys(self, query: View, keys: View, step: Step, depth: Piece, is_last: Num) -> None:
        self.cube.multiply(
            Panel(query[depth.start * self.query_rows], self.query_rows),
            Panel(keys, self.block_n),
            step.task.rows.count,
            step.keys.count,
            depth.count,
            self.score_base_k,
            first=eq(depth.start, 0),
            last=is_last,
            stage="MultiplyByKeys",
        )

    def _multiply_by_values(self, weights: Panel, values: View, step: Step, columns: Piece) -> None:
        self.cube.multiply(
            weights,
            Panel(values, self.block_n, transposed=True),
            step.task.rows.count,
            columns.count,
            step.keys.count,
            self.value_base_k,
            stage="MultiplyByValues",
        )

    def _ends_scores(self, depth: Piece) -> Num:
        return depth.start + depth.count > self.score_depth - SIDE

    def _score(self, query: View, step: Step) -> None:
        for _, key, start in self._factors():
            with along(self.k, Axis("depth", key.depth, self.slice_depth), "slice") as piece:
                with self.panels.producing() as panel:
                    self._fetch(panel, key.columns(piece), step)
                depth = Piece(start + piece.start, piece.count)
                with self.panels.consuming() as panel:
                    self._multiply_by_keys(query, panel, step, depth, self._ends_scores(depth))

    @contextlib.contextmanager
    def _each_product(self, step: Step) -> Iterator[tuple[Panel, Piece]]:
        """The weights, and a slice of the values' depth. When the block ends, L0C must hold their product."""
        work, rows, depth = self.work, step.task.rows.count, self.tensors.value_depth
        with (
            work.weights.receive(step.slot, rows, step.keys.count) as weights,
            work.products.channel.writing(step.slot),
            along(self.k, Axis("column", depth, self.slice_depth), "slice") as columns,
        ):
            yield weights, columns
            work.products.put(self.cube, step.slot, rows, columns, depth)

    def _weigh_values(self, step: Step) -> None:
        k, value = self.k, self.tensors.value
        assert value is not None

        def load(first_column: Num) -> None:
            count = minimum(self.slice_depth, value.depth - first_column)
            with k.stage("LoadValues"), self.panels.producing() as panel:
                width = k.let(
                    "value_columns", count, value.depth / slices.pieces, minimum(self.slice_depth, value.depth)
                )
                self._fetch(panel, value.columns(Piece(first_column, width)), step)

        slices = Axis("column", value.depth, self.slice_depth)
        k.comment("The values load one slice ahead, so that the first does not wait for the weights.")
        load(0)
        with self._each_product(step) as (weights, columns):
            following = columns.start + columns.count
            with k.when(following < value.depth, 1 - 1 / slices.pieces):
                load(following)
            with self.panels.consuming() as panel:
                self._multiply_by_values(weights, panel, step, columns)


class LatentCubeSide(CubeSide):
    """The keys are the values too. A step's keys stay whole in L1 for both products, so they are read once."""

    def _panel_depth(self, slice_depth: Num) -> Num:
        return self.score_depth

    def _score(self, query: View, step: Step) -> None:
        with self.panels.producing() as panel:
            for _, key, start in self._factors():
                self._fetch(panel[start * self.block_n], key, step)
            order(self.k, "MTE2_MTE1")
            for _, key, start in self._factors():
                depth = Piece(start, key.depth)
                self._multiply_by_keys(query, panel[start * self.block_n], step, depth, self._ends_scores(depth))

    def _weigh_values(self, step: Step) -> None:
        with self.panels.consuming() as panel, self._each_product(step) as (weights, columns):
            self._multiply_by_values(weights, panel[columns.start * self.block_n], step, columns)


def write(work: Work) -> None:
    side = CubeSide if work.tensors.value else LatentCubeSide
    side(work).write()
