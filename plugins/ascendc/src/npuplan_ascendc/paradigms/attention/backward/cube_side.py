"""The cube core's program: two products that start each task, and then the three that end the task before."""

from __future__ import annotations

from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import Num, align_up, eq, maximum
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.attention.backward.work import Task, Work
from npuplan_ascendc.tiles import Axis, Piece, Stream, Strided, along
from npuplan_ascendc.tiles.cube import L0_BUFFERS, Cube, Panel, largest_base_k

# All are our own choices. A tile of sums of this size fills L0C on 2201.
_TILE_M = 128  # rows
_TILE_N = 256  # columns
_PANEL_K = 256  # elements of depth, of the left factor
_LEFT_BUFFERS = 3
_RIGHT_BUFFERS = 2


class _Factor(NamedTuple):
    matrix: Strided
    transposed: bool = False  # its rows run along the depth of the product

    @property
    def depth(self) -> Num:
        return self.matrix.rows if self.transposed else self.matrix.columns

    def part(self, outer: Piece, depth: Piece) -> Strided:
        return _part(self.matrix, depth, outer) if self.transposed else _part(self.matrix, outer, depth)


def _part(matrix: Strided, rows: Piece, columns: Piece) -> Strided:
    assert matrix.pitch is not None
    return Strided(matrix.start[rows.start * matrix.pitch + columns.start], columns.count, rows.count, matrix.pitch)


class CubeSide:
    """The right factor of each product is a block of tokens, and stays whole in L1. The left one passes through."""

    def __init__(self, work: Work) -> None:
        k, tensors = work.k, work.tensors
        self.k = k
        self.work = work
        self._dtype = dtype = tensors.shape_class.dtype
        tokens = maximum(work.block_m, work.block_n)
        depth = align_up(maximum(tensors.depth, tensors.value_depth), SIDE)
        self._lefts = Stream(k, "left", "A1", dtype, _TILE_M * _PANEL_K, _LEFT_BUFFERS)
        self._rights = Stream(k, "right", "B1", dtype, tokens * depth, _RIGHT_BUFFERS)
        memories = k.target.soc.memories
        l0a, l0b = (memories[memory] // (L0_BUFFERS * dtypes.size(dtype)) for memory in ("L0A", "L0B"))
        self._cube = Cube(k, dtype, "float32", l0a, l0b, _TILE_M * _TILE_N)
        self._right_rows = k.let("right_rows", tokens)

    def write(self) -> None:
        k, work = self.k, self.work
        work.to_cube.open()
        with work.each_deal() as deal, work.each_turn(deal, lag=1) as turn:
            with work.task(deal, turn, lag=1) as task, k.stage("StartTask"):
                self._start(task)
            with work.task(deal, turn - 1, lag=1) as task, k.stage("EndTask"):
                self._end(task)
        work.to_vector.close()

    def _start(self, task: Task) -> None:
        work, tensors = self.work, self.work.tensors
        query, dy = (task.head.of_queries(each, task.query_tokens) for each in (tensors.query, tensors.dy))
        key, value = (task.head.of_keys(each, task.key_tokens) for each in (tensors.key, tensors.values))
        with work.to_vector.writing(task.slot):
            self._multiply("Scores", work.scores.exact(task), _Factor(query), _Factor(key))
            self._multiply("WeightGrads", work.grads.exact(task), _Factor(dy), _Factor(value))

    def _end(self, task: Task) -> None:
        k, work, tensors = self.k, self.work, self.work.tensors
        query_totals, key_totals, value_totals = work.workspaces.totals
        of_queries = (tensors.query, tensors.dy, query_totals)
        query, dy, dq = (task.head.of_queries(each, task.query_tokens) for each in of_queries)
        key, dk, dv = (task.head.of_keys(each, task.key_tokens) for each in (tensors.key, key_totals, value_totals))
        weights, score_grads = work.scores.rounded(task), work.grads.rounded(task)
        k.comment("Other tasks add to the same rows of each gradient.")
        k.SetAtomicAdd("float32")
        with work.to_cube.reading(task.slot):
            self._multiply("QueryGrads", dq, _Factor(score_grads), _Factor(key, transposed=True))
            self._multiply("KeyGrads", dk, _Factor(score_grads, transposed=True), _Factor(query, transposed=True))
            self._multiply("ValueGrads", dv, _Factor(weights, transposed=True), _Factor(dy, transposed=True))
        k.DisableDmaAtomic()

    def _multiply(self, name: str, result: Strided, left: _Factor, right: _Factor) -> None:
        k = self.k
        with k.stage(f"Compute{name}"):
            with self._rights.producing() as whole:
                self._cube.fetch(whole, right.matrix, self._right_rows)
            with (
                self._rights.consuming() as whole,
                along(k, Axis("row", result.rows, _TILE_M), "tile_row") as rows,
                along(k, Axis("column", result.columns, _TILE_N), "tile_column") as columns,
            ):
                base_k = k.let("base_k", largest_base_k(k.target, self._dtype, _TILE_M, columns.count))
                with along(k, Axis("depth", left.depth, _PANEL_K), "panel") as depth:
                    left_rows = _PANEL_K if left.transposed else _TILE_M
                    with self._lefts.producing() as panel:
                        self._cube.fetch(panel, left.part(rows, depth), left_rows)
                    with self._lefts.consuming() as panel:
                        self._cube.multiply(
                            Panel(panel, left_rows, left.transposed),
                            self._right_panel(whole, right, columns, depth),
                            rows.count,
                            columns.count,
                            depth.count,
                            base_k,
                            first=eq(depth.start, 0),
                            last=eq(depth.start + depth.count, left.depth),
                            stage=f"MultiplyFor{name}",
                        )
                self._cube.drain(_part(result, rows, columns))

    def _right_panel(self, whole: View, right: _Factor, columns: Piece, depth: Piece) -> Panel:
        tokens, features = (depth, columns) if right.transposed else (columns, depth)
        start = whole[features.start * self._right_rows + tokens.start * SIDE]
        return Panel(start, self._right_rows, right.transposed)
