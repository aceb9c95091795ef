"""The schedule `gate_rows`: scores, their top k and the weights, for a tile of tokens at a time.

In UB, each group of experts starts on a run of the sort. Without groups, all the experts are one group.
"""

from __future__ import annotations

import math
from dataclasses import replace

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, minimum, where
from npuplan.program import Kernel, View
from npuplan.ranking import GroupAttrs
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.isa.sorting import ENTRY_WORDS, RUN
from npuplan_ascendc.paradigms.ranking.keys import LARGEST, Keys
from npuplan_ascendc.paradigms.ranking.lines import MAX_INT32, Lines, Results, load_lines, pruned_length
from npuplan_ascendc.paradigms.ranking.resident import CORE_STEPS
from npuplan_ascendc.paradigms.ranking.shape_class import Gating, Role, ShapeClass
from npuplan_ascendc.stock import ranking as stock
from npuplan_ascendc.tiles import InStream, OutStream, Piece, Strided, knobs, sorting
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, REPEAT_BLOCKS
from npuplan_ascendc.tiles.sorting import WORD_BYTES, Sorter, pitch_of, room

_MAX_STRIDE = 255  # blocks from one repeat to the next
_MAX_EXPERTS = 2048  # with their padding; the limit on the vendor's page for MoeGatingTopK


class _RowCalls:
    """Calls on a tile of up to `rows` rows, `pitch` apart. A repeat covers one strip of one row."""

    def __init__(self, k: Builder, rows: Num) -> None:
        self.k = k
        self.rows = rows
        self.folded = k.buf("folded", "float32", rows * LANES)
        self.totals = k.buf("row_totals", "float32", rows + BLOCK_LANES)
        self.blocks = k.buf("row_blocks", "float32", (rows + BLOCK_LANES) * BLOCK_LANES)

    def _step(self, pitch: Num) -> Num:
        """A lone row needs no stride, so it may be longer than the field can say."""
        return where(self.rows > 1, pitch // BLOCK_LANES, 0)

    def reduce(self, how: str, tile: View, rows: Num, pitch: Num, columns: Num) -> View:
        """The "Max" or "Sum" of each row."""
        k = self.k
        step = self._step(pitch)
        with k.when(columns <= LANES):
            k.call(f"WholeReduce{how}", self.totals, tile, minimum(columns, LANES), rows, src_rep=step)
        with k.when(columns > LANES):
            k.Adds(self.folded, tile, 0.0, LANES, repeats=rows, rep=(REPEAT_BLOCKS, step))
            with k.loop("strip", ceil_div(columns, LANES) - 1) as strip:
                first, width = k.chunk("lane", strip + 1, columns, LANES)
                strides = (REPEAT_BLOCKS, step, REPEAT_BLOCKS)
                fold = "Add" if how == "Sum" else how
                k.call(fold, self.folded, tile[first], self.folded, width, repeats=rows, rep=strides)
            k.call(f"WholeReduce{how}", self.totals, self.folded, LANES, rows)
        return self.totals

    def by_row(self, call: str, tile: View, values: View, rows: Num, pitch: Num, columns: Num) -> None:
        """`tile = call(tile, its row's value)`."""
        k = self.k
        step = self._step(pitch)
        blocks = self.blocks.reinterpret(values.dtype)
        k.Brcb(blocks, values, ceil_div(rows, BLOCK_LANES))
        with k.loop("strip", ceil_div(columns, LANES)) as strip:
            first, width = k.chunk("lane", strip, columns, LANES)
            k.call(call, tile[first], tile[first], blocks, width, repeats=rows, blk=(1, 1, 0), rep=(step, step, 1))

    def add_row(self, dst: View, tile: View, row: View, rows: Num, pitch: Num) -> None:
        k = self.k
        step = self._step(pitch)
        with k.loop("strip", ceil_div(pitch, LANES)) as strip:
            first, width = k.chunk("lane", strip, pitch, LANES)
            k.Add(dst[first], tile[first], row[first], width, repeats=rows, rep=(step, step, 0))


class _Schedule:
    def __init__(self, k: Builder, lines: Lines, gating: Gating) -> None:
        self.k = k
        self.lines = lines
        self.gating = gating
        self.groups = gating.groups.groups if gating.groups else 1
        self.group_size = lines.length // self.groups
        self.group_pitch = pitch_of(self.group_size)
        self.pitch = self.groups * self.group_pitch
        self.kept_pitch = align_up(lines.kept, BLOCK_LANES)
        k.require(self.pitch <= _MAX_EXPERTS, f"at most {_MAX_EXPERTS:,} experts, with each group rounded up to {RUN}")
        if gating.groups:
            k.require(eq(lines.length % self.groups, 0), "groups of equal size")
            k.require(lines.kept <= gating.groups.kept * self.group_size, "at least k experts in the kept groups")
            k.require(self.group_size >= gating.groups.terms, "groups of at least as many experts as their score sums")
        stock_cores = stock.even_cores(k.target, lines.count)
        k.block_dim, buffers = knobs.cores_and_buffers(k, CORE_STEPS, lines.count, stock_cores)
        batched = lines.shape_class.has(Role.SLOTS)  # of the vendor's two operators, the one that numbers its slots
        is_wide = self.pitch > _MAX_STRIDE * BLOCK_LANES
        self.rows = lines.tile_knob(k, where(is_wide, 1, MAX_REPEATS), stock=stock.gating_rows(batched))
        prunes = stock.gating_prunes(batched, lines.length, lines.kept)
        tokens = ceil_div(lines.count, k.block_dim)
        self.stock_calls = stock.gating_calls(k.target, batched, lines.length, lines.kept, tokens)
        self.ordered = pruned_length(k, self.kept_pitch, self.pitch, prunes)
        self.size = self.rows * self.pitch
        self.kept_size = self.rows * self.kept_pitch
        self.keys = Keys(k, self.size, descending=True)
        self.sorter = Sorter(k, "expert", self.size)
        self.row_calls = _RowCalls(k, self.rows)
        self.logits = InStream(k, "x", lines.x.dtype, room(self.size), buffers)
        self.results = Results(k, lines, self.keys, self.kept_size)
        self.scores = k.buf("scores", "float32", room(self.size))
        self.tokens = k.buf("tokens", "int32", room(self.kept_size))  # of each choice, within the tile
        self.chosen = k.buf("chosen", "int32", room(self.kept_size))
        self.weights = k.buf("weights", "float32", room(self.kept_size))
        self.spare = k.buf("spare", "int32", room(self.kept_size))
        self.slots = k.buf("slots", "int32", room(self.kept_size))

    def prepare(self) -> None:
        """The tables that every tile uses."""
        k = self.k
        self.sorter.number(self.group_pitch, self.group_size)
        with k.stage("NumberChoices"):
            if self.gating.groups:  # a position counts from the start of the row, with the padding
                quotients = self.scores.reinterpret("int32")
                sorting.divide_lanes(k, quotients, self.sorter.positions, self.sorter.keys, self.pitch, self.size)
            sorting.divide_lanes(k, self.tokens, self.slots, self.spare, self.kept_pitch, self.kept_size)
            if self.lines.shape_class.has(Role.SLOTS):
                choices = self.lines.count * self.lines.kept
                k.require(choices <= MAX_INT32, "under 2^31 choices, since an int32 numbers them")
                k.Muls(self.slots, self.slots, self.lines.count, self.kept_size)
                k.Add(self.slots, self.slots, self.tokens, self.kept_size)

    def read_bias(self, place: int) -> View:
        k = self.k
        tensor = self.lines.inputs[place]
        bias = k.buf("bias_row", "float32", room(self.pitch))
        stream = InStream(k, "bias", tensor.dtype, room(self.pitch))
        with k.stage("ReadBias"):
            load_lines(stream, tensor, self.groups, self.group_size, self.group_pitch)
            with stream.consuming() as tile:
                self.keys.convert(bias, tile, self.pitch)
            self._pad(bias, self.pitch, 0.0)
        return bias

    def _pad(self, values: View, count: Num, value: float = -math.inf) -> None:
        with self.k.when(self.group_size < self.group_pitch):
            self.sorter.pad(values, count, value)

    def score(self, which: Piece) -> None:
        k = self.k
        scores = self.scores
        count = which.count * self.pitch
        start = self.lines.x[which.start * self.lines.length]
        with k.stage("ScoreExperts"):
            load_lines(self.logits, start, which.count * self.groups, self.group_size, self.group_pitch)
            with self.logits.consuming() as tile:
                self.keys.convert(scores, tile, count)
            self._pad(scores, count)
            if self.gating.activation == "sigmoid":
                k.Muls(scores, scores, -1.0, count)
                k.Exp(scores, scores, count)
                k.Adds(scores, scores, 1.0, count)
                k.Duplicate(self.sorter.keys, 1.0, count)
                k.Div(scores, self.sorter.keys, scores, count)
                return
            tile_shape = (which.count, self.pitch, self.pitch)
            self.row_calls.by_row("Sub", scores, self.row_calls.reduce("Max", scores, *tile_shape), *tile_shape)
            k.Exp(scores, scores, count)
            self.row_calls.by_row("Div", scores, self.row_calls.reduce("Sum", scores, *tile_shape), *tile_shape)

    def write_scores(self, which: Piece) -> None:
        stream = OutStream(self.k, "all_scores", "float32", room(self.size))
        start = self.lines.outputs[Role.SCORES][which.start * self.lines.length]
        destination = Strided(start, self.group_size, which.count * self.groups, self.group_size)
        with stream.writing(destination, self.group_pitch) as tile:
            self.keys.convert(tile, self.scores, which.count * self.pitch)

    def make_keys(self, rows: Num, bias: View | None) -> None:
        keys = self.sorter.keys
        biased = self.scores
        with self.k.stage("MakeKeys"):
            if bias is not None:
                self.row_calls.add_row(keys, self.scores, bias, rows, self.pitch)
                biased = keys
            self.keys.replace_nan(keys, biased, biased, rows * self.pitch)
            if self.gating.groups:  # padding lies between the groups, so it must not tie with any expert
                self.k.Maxs(keys, keys, -LARGEST, rows * self.pitch)
            self._pad(keys, rows * self.pitch)

    def drop_groups(self, rows: Num, groups: GroupAttrs, ranker: Sorter) -> None:
        """Gives the experts of all but the best groups the lowest key."""
        k = self.k
        pitch = pitch_of(groups.groups)
        seconds = k.buf("second_scores", "float32", self.rows * pitch)
        entries = self.sorter.sort(rows * groups.groups, self.group_pitch, groups.terms, _MAX_EXPERTS // 2)
        step = self.group_pitch * ENTRY_WORDS // BLOCK_LANES
        with k.stage("ScoreGroups"):
            k.Duplicate(ranker.keys, -math.inf, rows * pitch)
            with k.loop("row", rows) as row:
                scores = ranker.keys[row * pitch]
                best = entries[row * self.pitch * ENTRY_WORDS]
                k.GatherPattern(scores, best, sorting.EVEN_LANES, groups.groups, ENTRY_WORDS, src_rep=step)
                if groups.terms > 1:
                    k.GatherPattern(
                        seconds, best, sorting.THIRD_OF_FOUR_LANES, groups.groups, 2 * ENTRY_WORDS, src_rep=step
                    )
                    k.Add(scores, scores, seconds, groups.groups)
        ranked = ranker.sort(rows, pitch, pitch, longest=math.ceil(groups.groups / RUN) * RUN).reinterpret("int32")
        with k.stage("DropGroups"), k.loop("row", rows) as row, k.loop("place", groups.groups - groups.kept) as place:
            group = k.let("dropped", k.GetValue(ranked[(row * pitch + groups.kept + place) * ENTRY_WORDS + 1]), 0)
            k.Duplicate(self.sorter.keys[row * self.pitch + group * self.group_pitch], -LARGEST, self.group_size)

    def choose(self, rows: Num) -> None:
        entries = self.sorter.sort(rows, self.pitch, self.ordered, _MAX_EXPERTS)
        sorting.split_entries(self.k, self.chosen, entries, sorting.ODD_LANES, rows, self.pitch, self.kept_pitch)

    def _write(self, role: Role, results: View, which: Piece) -> None:
        """Closes the gaps between the rows, so that they leave as one run."""
        packed = self.sorter.keys.reinterpret(results.dtype)
        kept = self.lines.kept
        self.k.GatherPattern(
            packed, results, sorting.ALL_LANES, which.count, kept, src_rep=self.kept_pitch // BLOCK_LANES
        )
        self.results.write(role, packed, which.start * kept, which.count * kept)

    def write_weights(self, which: Piece) -> None:
        k = self.k
        count = which.count * self.kept_pitch
        with k.stage("WriteWeights"):
            k.Muls(self.spare, self.tokens, self.pitch, count)
            k.Add(self.spare, self.spare, self.chosen, count)
            k.Muls(self.spare, self.spare, WORD_BYTES, count)
            k.Gather(self.weights, self.scores, self.spare.reinterpret("uint32"), 0, count)
            if self.gating.epsilon is not None:
                tile_shape = (which.count, self.kept_pitch, self.lines.kept)
                sums = self.row_calls.reduce("Sum", self.weights, *tile_shape)
                k.Adds(sums, sums, self.gating.epsilon, which.count)
                self.row_calls.by_row("Div", self.weights, sums, *tile_shape)
            if self.gating.scale != 1:
                k.Muls(self.weights, self.weights, self.gating.scale, count)
            self._write(Role.VALUES, self.weights, which)

    def write_indices(self, which: Piece) -> None:
        k = self.k
        with k.stage("WriteIndices"):
            if self.gating.groups:
                with k.when(self.group_size < self.group_pitch):
                    self._skip_padding(which.count * self.kept_pitch)
            if self.gating.finished is not None:
                self._mark_finished(self.lines.inputs[self.gating.finished], which)
            self._write(Role.INDICES, self.chosen, which)

    def _skip_padding(self, count: Num) -> None:
        """From positions in UB to the numbers of experts."""
        k = self.k
        divisors = self.spare.reinterpret("float32")
        k.Cast(self.weights, self.chosen, "RINT", count)
        k.Adds(self.weights, self.weights, 0.5, count)
        k.Duplicate(divisors, self.group_pitch, count)
        k.Div(self.weights, self.weights, divisors, count)
        k.Cast(self.spare, self.weights, "FLOOR", count)
        k.Muls(self.spare, self.spare, self.group_pitch - self.group_size, count)
        k.Sub(self.chosen, self.chosen, self.spare, count)

    def _mark_finished(self, finished: View, which: Piece) -> None:
        """Raises the indices of each finished row to the number of experts."""
        k = self.k
        stream = InStream(k, "finished", "uint8", room(self.rows))
        halves = self.spare.reinterpret("float16")
        floors = self.row_calls.totals.reinterpret("int32")
        with stream.reading(Strided(finished.reinterpret("uint8")[which.start], which.count)) as flags:
            k.Cast(halves, flags, "NONE", which.count)
        k.Cast(floors, halves, "RINT", which.count)
        k.Muls(floors, floors, self.lines.length, which.count)
        self.row_calls.by_row("Max", self.chosen, floors, which.count, self.kept_pitch, self.lines.kept)

    def write_slots(self, which: Piece) -> None:
        with self.k.stage("WriteSlots"):
            self.k.Adds(self.spare, self.slots, which.start, which.count * self.kept_pitch)
            self._write(Role.SLOTS, self.spare, which)


def kernel(shape_class: ShapeClass, gating: Gating, target: Target) -> Kernel:
    k = Builder("gate_rows", target)
    lines = Lines.declare(k, shape_class)
    schedule = _Schedule(k, lines, gating)
    schedule.prepare()
    bias = None if gating.bias is None else schedule.read_bias(gating.bias)
    if gating.groups:
        ranker = Sorter(k, "group", schedule.rows * pitch_of(gating.groups.groups))
        ranker.number(pitch_of(gating.groups.groups), gating.groups.groups)
    with lines.tiles_of(k, schedule.rows) as which:
        schedule.score(which)
        if shape_class.has(Role.SCORES):
            schedule.write_scores(which)
        schedule.make_keys(which.count, bias)
        if gating.groups:
            schedule.drop_groups(which.count, gating.groups, ranker)
        schedule.choose(which.count)
        if shape_class.has(Role.VALUES):
            schedule.write_weights(which)
        if shape_class.has(Role.INDICES):
            schedule.write_indices(which)
        if shape_class.has(Role.SLOTS):
            schedule.write_slots(which)
    return replace(tiles.finish(k), stock_calls=schedule.stock_calls)
