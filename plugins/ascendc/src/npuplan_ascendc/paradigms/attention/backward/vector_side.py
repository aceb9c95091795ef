"""The vector cores' program: what all tasks need first, each task's softmax and its gradient, and the rounding."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan.builder import Builder
from npuplan.expr import Num, align_down, ceil_div, minimum
from npuplan.program import BLOCK_IDX, SUB_BLOCK_IDX, View
from npuplan_ascendc.isa.cube.row_functions import HIDDEN, LANES
from npuplan_ascendc.paradigms.attention.backward.tensors import QueryHead
from npuplan_ascendc.paradigms.attention.backward.work import Crossing, Task, Work
from npuplan_ascendc.paradigms.attention.masks import Masks, edge_share
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, along, locate, tasks
from npuplan_ascendc.tiles.copies import block, copy_in, copy_out
from npuplan_ascendc.tiles.cube_vector_channels import VECTOR_CORES, my_rows
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, REPEAT_BLOCKS, RowCalls, fill_padding, pitch_of

BAND = 8192  # elements in UB at a time; our choice, a sixth of UB on 2201
# For a query that sees no key. Our choices: far above any hidden score, and the least normal float32.
_LEAST_MAXIMUM = -(2.0**78)
_LEAST_SUM = 2.0**-126


@contextlib.contextmanager
def _shared_out(k: Builder, blocks: Num, axes: list[Axis]) -> Iterator[list[Piece]]:
    """Every combination of the axes' pieces, dealt to all vector cores in turn."""
    count = tasks(axes)
    cores = VECTOR_CORES * blocks
    place = VECTOR_CORES * BLOCK_IDX + SUB_BLOCK_IDX
    with k.loop("i", ceil_div(count - place, cores), ceil_div(count, cores), count / cores) as turn:
        yield locate(k, axes, k.let("piece", turn * cores + place))


class VectorSide:
    def __init__(self, work: Work) -> None:
        k = self.k = work.k
        self.work = work
        self.tensors = work.tensors
        self._calls = RowCalls(k, LANES)
        self._loads = InStream(k, "tile", "float32", BAND, buffers=2)
        self._stores = OutStream(k, "result", self.tensors.shape_class.dtype, BAND, buffers=2)
        self._term_loads = InStream(k, "terms_in", "float32", 2 * LANES, buffers=2)
        self._term_stores = OutStream(k, "terms_out", "float32", 2 * LANES, buffers=2)
        self._masks = Masks(self._calls, self.tensors, work.block_n, BAND, caps_late=True)
        self._weights = k.buf("exact_weights", "float32", BAND)
        self._scratch = k.buf("scratch", "float32", LANES)
        k.name_constant("hidden_score", HIDDEN)
        k.name_constant("least_maximum", _LEAST_MAXIMUM)
        k.name_constant("least_sum", _LEAST_SUM)

    def clear_totals(self) -> None:
        k = self.k
        size = BAND // 2  # float32 in a tile of 16-bit results
        with self._stores.producing() as tile:
            k.Duplicate(tile.reinterpret("float32"), 0.0, size)
        with self._stores.consuming() as tile:
            for totals in self.work.workspaces.totals:
                with _shared_out(k, self.work.blocks, [Axis("zeros", totals.view.buffer.elements, size)]) as (piece,):
                    copy_out(k, totals.view[piece.start], tile.reinterpret("float32"), piece.count)

    def compute_row_terms(self) -> None:
        k, tensors = self.k, self.tensors
        pitch = k.let("value_pitch", pitch_of(tensors.value_depth))
        band_rows = k.let("term_rows", minimum(align_down(BAND // pitch, BLOCK_LANES), LANES))
        axes = [
            Axis("batch", tensors.outer_batch),
            Axis("key_head", tensors.heads),
            Axis("member", tensors.group),
            Axis("token", tensors.query_room, band_rows),
        ]
        with _shared_out(k, self.work.blocks, axes) as (batch, key_head, member, tokens):
            head = QueryHead(batch.start, key_head.start, member.start)
            with self._term_stores.writing(self.work.workspaces.row_terms(head, tokens), LANES) as terms:
                with k.stage("ComputeLogSums"):
                    self._log_sums(terms, head, tokens)
                with k.stage("DotWithOutput"):
                    self._dot_with_output(terms[LANES], head, tokens, pitch)

    def _log_sums(self, result: View, head: QueryHead, tokens: Piece) -> None:
        k, rows = self.k, tokens.count
        k.comment("maximum + ln(sum), so that a weight is exp(score - this), with no division.")
        for tensor, first_copies in ((self.tensors.maxima, result), (self.tensors.sums, self._scratch)):
            with self._loads.reading(head.of_queries(tensor, tokens)) as copies:
                k.WholeReduceSum(first_copies, copies, 1, rows, src_rep=1)
        k.Maxs(result, result, _LEAST_MAXIMUM, rows)
        k.Maxs(self._scratch, self._scratch, _LEAST_SUM, rows)
        k.Ln(self._scratch, self._scratch, rows)
        k.Add(result, result, self._scratch, rows)

    def _dot_with_output(self, result: View, head: QueryHead, tokens: Piece, pitch: Num) -> None:
        k, tensors, rows = self.k, self.tensors, tokens.count
        dtype = tensors.shape_class.dtype
        sums = self._masks.strip
        wide = (self._weights, self._weights[LANES * LANES])
        with self._loads.producing() as tile:
            narrow = tile.reinterpret(dtype)
            for tensor, target in ((tensors.dy, narrow), (tensors.attention_out, narrow[BAND])):
                source = head.of_queries(tensor, tokens)
                copy_in(k, target, source.start, source.columns, rows, source.pitch, pitch)
        k.Duplicate(sums, 0.0, rows * LANES)
        with self._loads.consuming() as tile, along(k, Axis("lane", tensors.value_depth, LANES), "strip") as lanes:
            narrow = tile.reinterpret(dtype)[lanes.start]
            for target, strip in zip(wide, (narrow, narrow[BAND]), strict=True):
                k.Cast(target, strip, "NONE", lanes.count, repeats=rows, rep=(REPEAT_BLOCKS, pitch // block(dtype)))
            k.MulAddDst(sums, *wide, lanes.count, repeats=rows)
        k.WholeReduceSum(result, sums, LANES, rows)

    def write_tasks(self) -> None:
        k, work = self.k, self.work
        self._masks.prepare()
        with work.each_deal() as deal, work.each_turn(deal) as turn, work.task(deal, turn) as task:
            mine = my_rows(k, task.queries.count)
            with (
                work.to_vector.reading(task.slot),
                work.to_cube.writing(task.slot),
                self._calls.bands(mine.count, pitch_of(task.keys.count), BAND) as band,
            ):
                rows = Piece(mine.start + band.start, band.count)
                tokens = Piece(task.query_tokens.start + rows.start, rows.count)
                with self._term_loads.reading(work.workspaces.row_terms(task.head, tokens), LANES, 0) as terms:
                    with k.stage("ComputeWeights"):
                        self._weigh(task, rows, terms)
                    with k.stage("ComputeScoreGrads"):
                        self._differentiate(task, rows, terms[LANES])
        work.to_cube.close()

    def _weigh(self, task: Task, rows: Piece, log_sums: View) -> None:
        k, keys = self.k, task.keys
        pitch = k.let("score_pitch", pitch_of(keys.count))
        count = rows.count * pitch
        with self._loads.reading(self.work.scores.exact(task, rows), pitch, HIDDEN) as scores:
            fill_padding(k, scores, HIDDEN, rows.count, keys.count)
            k.Muls(self._weights, scores, self.tensors.scale, count)
        self._hide(task, rows)
        self._calls.by_row("Sub", self._weights, self._weights, log_sums, rows.count, pitch)
        k.Exp(self._weights, self._weights, count)
        self._send(self.work.scores, task, rows)

    def _hide(self, task: Task, rows: Piece) -> None:
        work, masks = self.work, self._masks
        band = task.rows.part(rows)
        queries = masks.queries(band)
        masks.set_limits(self._scratch, queries)
        edges = masks.edges(task.keys, queries, edge_share(rows.count, work.block_n, work.mean_steps))
        masks.hide_early(edges.early, self._weights, self._scratch, Piece(0, rows.count), task.keys)
        masks.hide_late(edges.late, self._weights, self._scratch, Piece(0, rows.count), task.keys)
        masks.hide_given(self._weights, band, task.keys)

    def _differentiate(self, task: Task, rows: Piece, dots: View) -> None:
        k = self.k
        k.comment("A score's gradient is its weight times (the weight's gradient - dy . attention_out).")
        pitch = k.let("grad_pitch", pitch_of(task.keys.count))
        with self._loads.reading(self.work.grads.exact(task, rows), pitch, 0) as grads:
            fill_padding(k, grads, 0, rows.count, task.keys.count)
            self._calls.by_row("Sub", grads, grads, dots, rows.count, pitch)
            k.Mul(self._weights, self._weights, grads, rows.count * pitch)
        self._send(self.work.grads, task, rows)

    def _send(self, crossing: Crossing, task: Task, rows: Piece) -> None:
        pitch = pitch_of(task.keys.count)
        with self._stores.writing(crossing.rounded(task, rows), pitch) as rounded:
            self.k.Cast(rounded, self._weights, "RINT", rows.count * pitch)

    def round_totals(self) -> None:
        """The gradients of query and key still lack the scale of the scores."""
        k, tensors = self.k, self.tensors
        scales = (tensors.scale, tensors.scale, None)
        for gradient, totals, scale in zip(tensors.gradients, self.work.workspaces.totals, scales, strict=True):
            with (
                _shared_out(k, self.work.blocks, [Axis("total", totals.view.buffer.elements, BAND)]) as (piece,),
                self._loads.reading(Strided(totals.view[piece.start], piece.count)) as exact,
                self._stores.writing(Strided(gradient.view[piece.start], piece.count)) as rounded,
            ):
                if scale is not None:
                    k.Muls(exact, exact, scale, piece.count)
                k.Cast(rounded, exact, "RINT", piece.count)
