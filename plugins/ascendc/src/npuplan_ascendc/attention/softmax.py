"""One step of the running softmax on a vector core. Its state is a maximum and a sum for each row."""

from __future__ import annotations

from npuplan.builder import Builder
from npuplan.expr import Num, minimum
from npuplan.program import View
from npuplan_ascendc.contraction.rows import PER_BLOCK, Rows
from npuplan_ascendc.cube_instructions.row_functions import HIDDEN, LANES

STATE = 3 * LANES  # maxima, sums and scratch
_STEEP = 2.0**80  # a mask falls this much from one column to the next
_FLOOR = -(2.0**78)  # the maximum of no score, and far above any hidden one: a row that sees nothing sums to zero


def reset(k: Builder, state: View) -> None:
    k.Duplicate(state, _FLOOR, LANES)
    k.Duplicate(state[LANES], 0.0, LANES)


def raise_maxima(k: Builder, state: View, others: View, factors: View, rows: Num) -> None:
    """Take in `others`, and give the `factors` by which earlier results shrink; the sums shrink here."""
    k.Max(factors, state, others, rows)
    k.Sub(factors, state, factors, rows)
    k.Exp(factors, factors, rows)
    k.Max(state, state, others, rows)
    k.Mul(state[LANES], state[LANES], factors, rows)


class Softmax:
    def __init__(self, rows: Rows, scale: Num, block_n: Num, causal: bool) -> None:
        k = self.k = rows.k
        self.rows, self.scale, self.block_n = rows, scale, block_n
        if causal:
            self.limits = k.buf("last_keys", "float32", LANES)
        if not rows.in_registers:
            self.folded = k.buf("folded", "float32", rows.most * LANES)
        self.slope = k.buf("slope", "float32", block_n) if causal and not rows.in_registers else None

    def prepare(self) -> None:
        if self.slope:
            self.k.CreateVecIndex(self.slope, 0.0, self.block_n)
            self.k.Muls(self.slope, self.slope, _STEEP, self.block_n)

    def set_limits(self, scratch: View, first_query: Num, queries: Num, keys: Num) -> None:
        """The last key that each row sees. Rows run on from one head into the next."""
        k, limits = self.k, self.limits
        k.CreateVecIndex(limits, first_query + 0.5, LANES)
        k.Muls(scratch, limits, 1 / queries, LANES)
        k.Cast(scratch, scratch, "FLOOR", LANES)
        k.Axpy(limits, scratch, -queries, LANES)
        k.Adds(limits, limits, keys - queries, LANES)

    def step(
        self, weights: View, scores: View, state: View, factors: View,
        rows: Num, columns: Num, first_key: Num, mask: tuple[Num, Num] | None,
    ) -> None:  # fmt: skip
        """`mask` says whether this step hides any key from any row, and what share of the steps do."""
        k, pitch = self.k, self.k.let("score_pitch", self.rows.pitch(columns))
        if self.rows.in_registers:
            operands = (weights, scores, state, factors, rows, columns, pitch, self.scale)
            if mask is None:
                k.OnlineSoftmax(*operands)
                return
            with k.when(*mask):
                k.OnlineSoftmax(*operands, self.limits, first_key)
            with k.when(1 - mask[0], 1 - mask[1]):
                k.OnlineSoftmax(*operands)
            return
        count, scratch, step = rows * pitch, state[2 * LANES], pitch // PER_BLOCK
        self.rows.pad(scores, HIDDEN, rows, columns)
        k.Muls(scores, scores, self.scale, count)
        if mask and self.slope:
            with k.when(*mask):
                k.comment("Cap the scores with a line that plunges just past each row's last key.")
                k.Adds(scratch, self.limits, -first_key, rows)
                k.Muls(scratch, scratch, _STEEP, rows)
                blocks = self.rows.spread(scratch, rows)
                with self.rows.strips(pitch) as (first, width):
                    k.Sub(self.folded, blocks, self.slope[first], width, repeats=rows, blk=(1, 0, 1), rep=(8, 1, 0))
                    k.Min(scores[first], scores[first], self.folded, width, repeats=rows, rep=(step, step, 8))
        self._reduce("Max", "WholeReduceMax", scratch, scores, rows, pitch)
        raise_maxima(k, state, scratch, factors, rows)
        self.rows.by_row("Sub", scores, state, rows, pitch)
        k.Exp(scores, scores, count)
        k.Cast(weights, scores, "RINT", count)
        self._reduce("Add", "WholeReduceSum", scratch, scores, rows, pitch)
        k.Add(state[LANES], state[LANES], scratch, rows)

    def _reduce(self, fold: str, whole: str, dst: View, tile: View, rows: Num, pitch: Num) -> None:
        """Fold the strips of each row into one, and reduce that."""
        k, step, width = self.k, pitch // PER_BLOCK, minimum(pitch, LANES)
        k.Adds(self.folded, tile, 0.0, width, repeats=rows, rep=(8, step))
        with k.loop("strip", (pitch - 1) // LANES) as strip:
            first = k.let("lane_start", (strip + 1) * LANES)
            count = minimum(LANES, pitch - first)
            k.call(fold, self.folded, tile[first], self.folded, count, repeats=rows, rep=(8, step, 8))
        k.call(whole, dst, self.folded, width, rows)
