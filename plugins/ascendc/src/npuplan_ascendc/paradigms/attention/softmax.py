"""One step of the running softmax on a vector core."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, minimum, negate, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.row_functions import HIDDEN, LANES
from npuplan_ascendc.tiles import Piece
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, REPEAT_BLOCKS, RowCalls, fill_padding, pitch_of

# Both are our own choices, between the largest score and the largest float32.
_MASK_SLOPE = 2.0**80  # a mask falls this much from one column to the next
_NO_SCORE = -(2.0**78)  # the maximum of no score, and far above any hidden one: a row that sees nothing sums to zero


@dataclass(frozen=True)
class State:
    """A repeat each of maxima, sums and scratch, with one lane for each row."""

    maxima: View

    STATISTICS = 2 * LANES  # elements of the maxima and sums
    ELEMENTS = STATISTICS + LANES

    @property
    def sums(self) -> View:
        return self.maxima[LANES]

    @property
    def scratch(self) -> View:
        return self.maxima[self.STATISTICS]

    def from_row(self, row: Num) -> State:
        return State(self.maxima[row])

    def reset(self, k: Builder) -> None:
        k.Duplicate(self.maxima, _NO_SCORE, LANES)
        k.Duplicate(self.sums, 0.0, LANES)

    def raise_maxima(self, k: Builder, others: View, factors: View, rows: Num) -> None:
        """Take in `others`, and give the `factors` by which earlier results shrink; the sums shrink here."""
        k.Max(factors, self.maxima, others, rows)
        k.Sub(factors, self.maxima, factors, rows)
        k.Exp(factors, factors, rows)
        k.Max(self.maxima, self.maxima, others, rows)
        k.Mul(self.sums, self.sums, factors, rows)


class Mask(NamedTuple):
    hides_keys: Num  # in this step
    share: Num  # of the steps in which it does


class Softmax:
    def __init__(self, calls: RowCalls, scale: Num, block_n: Num, causal: bool) -> None:
        k = self.k = calls.k
        self._calls = calls
        self._scale = scale
        self._causal = causal
        k.name_constant("hidden_score", HIDDEN)
        k.name_constant("no_score", _NO_SCORE)
        k.name_constant("mask_slope", _MASK_SLOPE)
        if causal:
            self._limits = k.buf("last_keys", "float32", LANES)
        if not calls.in_registers:
            self._folded = k.buf("folded", "float32", calls.most_rows * LANES)
            self._blocks = k.buf("block_results", "float32", calls.most_rows * BLOCK_LANES)
            if causal:
                self._slope = k.buf("slope", "float32", pitch_of(block_n))

    def prepare(self) -> None:
        k = self.k
        if self._calls.in_registers:
            return
        k.Duplicate(self._blocks, 0.0, self._blocks.buffer.elements)
        if self._causal:
            k.CreateVecIndex(self._slope, 0.0, self._slope.buffer.elements)
            k.Muls(self._slope, self._slope, _MASK_SLOPE, self._slope.buffer.elements)

    def set_limits(self, scratch: View, first_query: Num, rows: Num, queries: Num, keys: Num) -> None:
        """Half a key past the last that each row sees. Rows run on from one head into the next."""
        k = self.k
        k.CreateVecIndex(self._limits, first_query + keys - queries + 0.5, LANES)
        with k.when(first_query + rows > queries, minimum(rows / queries, 1)):
            k.Adds(scratch, self._limits, queries - keys, LANES)
            k.Muls(scratch, scratch, 1 / queries, LANES)
            k.Cast(scratch, scratch, "FLOOR", LANES)
            k.Axpy(self._limits, scratch, -queries, LANES)

    def step(
        self, weights: View, scores: View, state: State, factors: View, rows: Piece, keys: Piece, mask: Mask | None
    ) -> None:
        """Turn the scores of some of this core's rows into weights, and give the `factors` of those rows."""
        k = self.k
        pitch = k.let("score_pitch", pitch_of(keys.count))
        state = state.from_row(rows.start)
        factors = factors[rows.start]
        if self._calls.in_registers:
            operands = (weights, scores, state.maxima, factors, rows.count, keys.count, pitch, self._scale)
            if mask is None:
                k.OnlineSoftmax(*operands)
                return
            with k.when(mask.hides_keys, mask.share):
                k.OnlineSoftmax(*operands, self._limits, keys.start)
            with k.when(negate(mask.hides_keys), 1 - mask.share):
                k.OnlineSoftmax(*operands)
            return
        count = rows.count * pitch
        fill_padding(k, scores, HIDDEN, rows.count, keys.count)
        k.Muls(scores, scores, self._scale, count)
        if mask is not None:
            with k.when(mask.hides_keys, mask.share), k.stage("MaskScores"):
                self._hide(scores, state.scratch, rows, keys.start, pitch)
        with k.stage("FindRowMaxima"):
            self._reduce("Max", "BlockReduceMax", state.scratch, scores, rows.count, pitch)
        with k.stage("RaiseMaxima"):
            state.raise_maxima(k, state.scratch, factors, rows.count)
        self._calls.by_row("Sub", scores, scores, state.maxima, rows.count, pitch)
        k.Exp(scores, scores, count)
        k.Cast(weights, scores, "RINT", count)
        with k.stage("SumRows"):
            self._reduce("Add", "BlockReduceSum", state.scratch, scores, rows.count, pitch)
        k.Add(state.sums, state.sums, state.scratch, rows.count)

    def _hide(self, scores: View, scratch: View, rows: Piece, first_key: Num, pitch: Num) -> None:
        k = self.k
        step = pitch // BLOCK_LANES
        k.comment("Cap the scores with a line that falls steeply just past each row's last key.")
        k.Adds(scratch, self._limits[rows.start], -first_key, rows.count)
        k.Muls(scratch, scratch, _MASK_SLOPE, rows.count)
        limits = self._calls.as_blocks(scratch, rows.count)
        with k.loop("strip", pitch // LANES) as strip:
            part, slope = scores[strip * LANES], self._slope[strip * LANES]
            k.Sub(self._folded, limits, slope, LANES, repeats=rows.count, blk=(1, 0, 1), rep=(REPEAT_BLOCKS, 1, 0))
            k.Min(part, part, self._folded, LANES, repeats=rows.count, rep=(step, step, REPEAT_BLOCKS))

    def _reduce(self, fold: str, by_block: str, dst: View, tile: View, rows: Num, pitch: Num) -> None:
        """Fold the strips of each row into one, then reduce by blocks twice, which is quicker than by repeats once."""
        k = self.k
        step = pitch // BLOCK_LANES
        folded = self._folded
        with k.when(pitch > LANES, where(pitch > LANES, 1, 0)):
            k.call(fold, folded, tile, tile[LANES], LANES, repeats=rows, rep=(REPEAT_BLOCKS, step, step))
            with k.loop("strip", pitch // LANES - 2) as strip:
                part = tile[(strip + 2) * LANES]
                k.call(fold, folded, part, folded, LANES, repeats=rows, rep=(REPEAT_BLOCKS, step, REPEAT_BLOCKS))
            k.call(by_block, self._blocks, folded, LANES, rows)
        with k.when(eq(pitch, LANES), where(eq(pitch, LANES), 1, 0)):
            k.call(by_block, self._blocks, tile, LANES, rows)
        k.call(by_block, dst, self._blocks, LANES, ceil_div(rows, BLOCK_LANES))
