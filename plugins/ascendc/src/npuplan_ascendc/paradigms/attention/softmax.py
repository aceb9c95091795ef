"""One step of the running softmax on a vector core."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, negate, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.row_functions import HIDDEN, LANES
from npuplan_ascendc.paradigms.attention.masks import Edges, Masks
from npuplan_ascendc.tiles import Piece
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, REPEAT_BLOCKS, RowCalls, fill_padding

# The maximum of no score. It is our own choice, far above any hidden score: a row that sees nothing sums to zero.
_NO_SCORE = -(2.0**78)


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


class Softmax:
    def __init__(self, calls: RowCalls, scale: Num, masks: Masks) -> None:
        k = self.k = calls.k
        self._calls = calls
        self._scale = scale
        self._masks = masks
        k.name_constant("hidden_score", HIDDEN)
        k.name_constant("no_score", _NO_SCORE)
        if not calls.in_registers:
            self._folded = masks.strip
            self._blocks = k.buf("block_results", "float32", calls.most_rows * BLOCK_LANES)

    def prepare(self) -> None:
        if not self._calls.in_registers:
            self.k.Duplicate(self._blocks, 0.0, self._blocks.buffer.elements)

    def step(
        self,
        weights: View,
        scores: View,
        state: State,
        factors: View,
        rows: Piece,
        keys: Piece,
        pitch: Num,
        edges: Edges,
    ) -> None:
        """Turn the scores of some of this core's rows into weights, and give the `factors` of those rows."""
        k = self.k
        state = state.from_row(rows.start)
        factors = factors[rows.start]
        if self._calls.in_registers:
            self._masks.hide_early(edges.early, scores, state.scratch, rows, keys)
            operands = (weights, scores, state.maxima, factors, rows.count, keys.count, pitch, self._scale)
            if edges.late is None:
                k.OnlineSoftmax(*operands)
                return
            with k.when(edges.late.hides_keys, edges.late.share):
                k.OnlineSoftmax(*operands, self._masks.limits, keys.start)
            with k.when(negate(edges.late.hides_keys), 1 - edges.late.share):
                k.OnlineSoftmax(*operands)
            return
        count = rows.count * pitch
        fill_padding(k, scores, HIDDEN, rows.count, keys.count)
        k.Muls(scores, scores, self._scale, count)
        self._masks.hide_early(edges.early, scores, state.scratch, rows, keys)
        self._masks.hide_late(edges.late, scores, state.scratch, rows, keys)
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
