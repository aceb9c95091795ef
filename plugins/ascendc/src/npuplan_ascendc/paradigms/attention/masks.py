"""What hides scores: the causal edge after a row's last key, a window's edge before its first, and a given mask."""

from __future__ import annotations

import functools
from typing import NamedTuple

from npuplan.expr import Num, ceil_div, maximum, minimum, where
from npuplan.program import BLOCK_BYTES, View
from npuplan_ascendc.isa.cube.row_functions import HIDDEN, LANES
from npuplan_ascendc.paradigms.attention.shape_class import LEAST_SCALE
from npuplan_ascendc.paradigms.attention.tensors import Rows, Tensors
from npuplan_ascendc.tiles import InStream, Piece
from npuplan_ascendc.tiles.copies import block, copy_in
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, REPEAT_BLOCKS, RowCalls, pitch_of

# An edge falls this much from one column to the next. Our choice, between the largest score and the largest float32.
_SLOPE = 2.0**80
_UNSCALED_SLOPE = _SLOPE / LEAST_SCALE  # for scores that are scaled after they are capped


class Edge(NamedTuple):
    hides_keys: Num  # in this step
    share: Num  # of the steps in which it does


class Edges(NamedTuple):
    early: Edge | None
    late: Edge | None


class Queries(NamedTuple):
    """Consecutive rows, which run on from one head into the next."""

    first: Num  # the first row's place in its sequence
    rows: Num
    length: Num  # of the sequence
    offset: Num  # from a query's place to that of its last key

    @property
    def wrap(self) -> Num:
        return self.first + self.rows > self.length


def edge_share(rows: Num, block_n: Num, mean_steps: Num) -> Num:
    """Of the steps of a tile of so many rows of one head, the share that an edge crosses."""
    return minimum(maximum(rows / block_n, 1) / mean_steps, 1)


class Masks:
    """For tiles of scores with up to `elements`. Each method does nothing where there is no such mask.

    With `caps_late` false, the caller applies the causal edge itself, from `limits`, as it scales the scores.
    """

    def __init__(self, calls: RowCalls, tensors: Tensors, block_n: Num, elements: Num, caps_late: bool) -> None:
        k = self.k = calls.k
        self._calls = calls
        self._tensors = tensors
        self._causal = tensors.shape_class.causal
        self._window = self._causal and tensors.shape_class.window
        self._has_slope = self._window or (self._causal and caps_late)
        self._steepness = _SLOPE if caps_late else _UNSCALED_SLOPE
        k.name_constant("mask_slope", self._steepness)
        if self._causal:
            self.limits = k.buf("last_keys", "float32", LANES)
        if self._has_slope:
            self._slope = k.buf("slope", "float32", pitch_of(block_n))
        if tensors.mask:
            self._given = InStream(k, "mask", "uint8", elements, buffers=2)
            self._halves = k.buf("mask_halves", "float16", calls.most_rows * LANES)

    @functools.cached_property
    def strip(self) -> View:
        """Scratch: a repeat for each row."""
        return self.k.buf("strip", "float32", self._calls.most_rows * LANES)

    def prepare(self) -> None:
        if self._has_slope:
            self.k.CreateVecIndex(self._slope, 0.0, self._slope.buffer.elements)
            self.k.Muls(self._slope, self._slope, self._steepness, self._slope.buffer.elements)

    def queries(self, rows: Rows) -> Queries:
        length = rows.sequence.queries.count
        first = self.k.let("first_query", rows.first % length) if self._causal else 0
        return Queries(first, rows.count, length, rows.sequence.keys.count - length)

    def set_limits(self, scratch: View, queries: Queries) -> None:
        """Half a key past the last that each row sees."""
        if not self._causal:
            return
        k = self.k
        k.CreateVecIndex(self.limits, queries.first + queries.offset + 0.5, LANES)
        with k.when(queries.wrap, minimum(queries.rows / queries.length, 1)):
            k.Adds(scratch, self.limits, -queries.offset, LANES)
            k.Muls(scratch, scratch, 1 / queries.length, LANES)
            k.Cast(scratch, scratch, "FLOOR", LANES)
            k.Axpy(self.limits, scratch, -queries.length, LANES)

    def edges(self, keys: Piece, queries: Queries, share: Num) -> Edges:
        """`share` is that of the steps in which an edge hides keys."""
        if not self._causal:
            return Edges(None, None)
        k = self.k
        seen_by_all = where(queries.wrap, 0, queries.first) + queries.offset + 1
        late = Edge(k.let("hides_keys", keys.start + keys.count > seen_by_all), share)
        if not self._window:
            return Edges(None, late)
        end_query = minimum(queries.first + queries.rows, queries.length)
        first_seen_by_all = end_query + queries.offset - self._tensors.window
        return Edges(Edge(k.let("hides_early_keys", keys.start < first_seen_by_all), share), late)

    def hide_late(self, edge: Edge | None, scores: View, scratch: View, rows: Piece, keys: Piece) -> None:
        if edge is None:
            return
        with self.k.when(edge.hides_keys, edge.share), self.k.stage("MaskScores"):
            self.k.comment("Cap the scores with a line that falls steeply just past each row's last key.")
            self._cap(scores, scratch, rows, keys, rises=False)

    def hide_early(self, edge: Edge | None, scores: View, scratch: View, rows: Piece, keys: Piece) -> None:
        if edge is None:
            return
        with self.k.when(edge.hides_keys, edge.share), self.k.stage("MaskBeforeWindow"):
            self.k.comment("Cap the scores with a line that rises steeply just before each row's first key.")
            self._cap(scores, scratch, rows, keys, rises=True)

    def _cap(self, scores: View, scratch: View, rows: Piece, keys: Piece, rises: bool) -> None:
        k = self.k
        step = pitch_of(keys.count) // BLOCK_LANES
        k.Adds(scratch, self.limits[rows.start], -keys.start - (self._tensors.window if rises else 0), rows.count)
        k.Muls(scratch, scratch, self._steepness, rows.count)
        limits = self._calls.as_blocks(scratch, rows.count)
        with k.loop("strip", ceil_div(keys.count, LANES)) as strip:
            first, width = k.chunk("lane", strip, keys.count, LANES)
            part, slope = scores[first], self._slope[first]
            if rises:
                k.Sub(self.strip, slope, limits, LANES, repeats=rows.count, blk=(1, 1, 0), rep=(REPEAT_BLOCKS, 0, 1))
            else:
                k.Sub(self.strip, limits, slope, LANES, repeats=rows.count, blk=(1, 0, 1), rep=(REPEAT_BLOCKS, 1, 0))
            k.Min(part, part, self.strip, width, repeats=rows.count, rep=(step, step, REPEAT_BLOCKS))

    def hide_given(self, scores: View, rows: Rows, keys: Piece) -> None:
        mask = self._tensors.mask
        if mask is None:
            return
        k = self.k
        pitch = pitch_of(keys.count)
        half_blocks = LANES // block("float16")
        with k.stage("ApplyMask"):
            with self._given.producing() as tile, self._tensors.runs(mask.columns(keys), rows) as (run, rows_before):
                copy_in(k, tile[rows_before * pitch], run.start, run.columns, run.rows, run.pitch, pitch)
            with self._given.consuming() as tile, k.loop("strip", ceil_div(keys.count, LANES)) as strip:
                first, width = k.chunk("lane", strip, keys.count, LANES)
                k.Cast(
                    self._halves,
                    tile[first],
                    "NONE",
                    width,
                    repeats=rows.count,
                    rep=(half_blocks, pitch // BLOCK_BYTES),
                )
                k.Cast(self.strip, self._halves, "NONE", width, repeats=rows.count, rep=(REPEAT_BLOCKS, half_blocks))
                k.Axpy(
                    scores[first],
                    self.strip,
                    HIDDEN,
                    width,
                    repeats=rows.count,
                    rep=(pitch // BLOCK_LANES, REPEAT_BLOCKS),
                )
