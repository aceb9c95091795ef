"""The schedule `sort_merge`, for lines of any length.

The cores sort pieces of the lines into runs in the workspace. Then each round joins four runs into one, and the last
round writes the outputs. A run holds only the entries that may be kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, negate, total, where
from npuplan.hardware import FETCH
from npuplan.program import BLOCK_IDX, Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.sorting import ENTRY_WORDS, MAX_LISTS, RUN
from npuplan_ascendc.paradigms.ranking.keys import Keys
from npuplan_ascendc.paradigms.ranking.lines import EntryWriter, Lines, Reader, pruned_length, written_size
from npuplan_ascendc.paradigms.ranking.shape_class import ShapeClass
from npuplan_ascendc.stock import ranking as stock
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, knobs
from npuplan_ascendc.tiles.sorting import Sorter, pitch_of, room, whole_power

# All our own choices.
_TILES = (512, 1024, 2048)  # values of a piece; these fill the levels of the sort in UB, or half of the last
_WINDOWS = (32, 128, 256, 512)  # entries of each run in one step of a merge
_CORE_STEPS = 3
_MAX_ROUNDS = 8  # before the last; with the largest tile, enough for 2^29 values
_MAX_PIECES = MAX_LISTS ** (_MAX_ROUNDS + 1)
_SHORTEST_LINE = 64  # values; `sort_rows` takes any shorter line

Sink = Callable[[View, Piece], None]  # takes merged entries, and their place in the merged run


class _Runs:
    """The workspace. It has two halves, and each round merges one into the other."""

    def __init__(self, k: Builder, lines: Lines, tile: Num) -> None:
        self.lines = lines
        self.tile = tile
        self.pieces = k.let("pieces", ceil_div(lines.length, tile))
        self.slot = minimum(tile, lines.kept)  # the entries that each piece adds to the room of its run
        self.half = lines.count * ceil_div(lines.length, tile) * self.slot * ENTRY_WORDS
        self.workspace = k.workspace("runs", "float32", 2 * self.half)

    def at(self, rounds: Num, line: Num, piece: Num) -> View:
        """The run that starts with this piece, after so many rounds."""
        return self.workspace[rounds % 2 * self.half + (line * self.pieces + piece) * self.slot * ENTRY_WORDS]

    def entries(self, piece: Num, span: Num) -> Num:
        """The length of the run of `span` pieces from `piece`. Past the end of the line it is 0."""
        left = maximum(self.lines.length - piece * self.tile, 0)
        return minimum(minimum(left, span * self.tile), self.lines.kept)


class _Merger:
    """Merges four runs through UB. Each step loads a window of each, and merges until one window is used up."""

    def __init__(self, k: Builder, runs: _Runs, window: Num) -> None:
        self.k = k
        self.runs = runs
        self.window = window
        self.size = MAX_LISTS * window
        self.windows = InStream(k, "windows", "float32", self.size * ENTRY_WORDS)
        self.cursors = k.buf("cursors", "int32", MAX_LISTS)  # the entries of each run that are merged

    def mean_steps(self, span: Num) -> Num:
        """For the price, the runs are taken to be equally long and evenly interleaved."""
        return ceil_div(self.runs.entries(0, MAX_LISTS * span), self.size)

    def merge(self, merged: View, rounds: Num, line: Num, piece: Num, span: Num, steps: Num, sink: Sink) -> None:
        k = self.k
        runs = self.runs
        sources = [runs.at(rounds, line, piece + i * span) for i in range(MAX_LISTS)]
        lengths = [k.let("run_length", runs.entries(piece + i * span, span)) for i in range(MAX_LISTS)]
        wanted = k.let("wanted", runs.entries(piece, MAX_LISTS * span))
        for i in range(MAX_LISTS):
            k.SetValue(self.cursors[i], 0)
        # A step merges a whole window, or the end of a run.
        with k.loop("step", wanted // self.window + MAX_LISTS, steps):
            cursors = [k.let("cursor", k.GetValue(self.cursors[i]), 0) for i in range(MAX_LISTS)]
            done = k.let("done", total(cursors))
            with k.when(done < wanted, share=1):
                heads = [source[cursor * ENTRY_WORDS] for source, cursor in zip(sources, cursors, strict=True)]
                left = [length - cursor for length, cursor in zip(lengths, cursors, strict=True)]
                taken = self._step(merged, heads, left)
                for i in range(MAX_LISTS):
                    k.SetValue(self.cursors[i], cursors[i] + taken[i])
                mean = minimum(self.size, runs.lines.kept)
                sink(merged, Piece(done, k.let("merged", minimum(total(taken), wanted - done), mean, self.size)))

    def _step(self, merged: View, heads: Sequence[View], left: Sequence[Num]) -> list[Num]:
        """How many entries it takes of each run. An empty list would stop MrgSort, so the others close ranks."""
        k = self.k
        mean = minimum(self.window, self.runs.lines.kept)
        counts = [k.let("loaded", minimum(each, self.window), mean, self.window) for each in left]
        is_live = [where(count > 0, 1, 0) for count in counts]
        slots = [k.let("slot", total(is_live[:i])) for i in range(MAX_LISTS)]
        live = k.let("live_runs", total(is_live))
        with k.stage("LoadWindows"), self.windows.producing() as windows:
            for head, count, slot in zip(heads, counts, slots, strict=True):
                with k.when(count > 0, share=1):
                    k.DataCopyPad(windows[slot * self.window * ENTRY_WORDS], head, count * ENTRY_WORDS)
        with k.stage("MergeWindows"), self.windows.consuming() as windows:
            lists = tuple(windows[i * self.window * ENTRY_WORDS] for i in range(MAX_LISTS))
            in_slots = (
                total(where(eq(slot, i), count, 0) for count, slot in zip(counts, slots, strict=True))
                for i in range(MAX_LISTS)
            )
            lengths = tuple(k.let("listed", length, mean, self.window) for length in in_slots)
            with k.when(eq(live, 1), share=0):
                k.MrgSort(merged, lists[:2], lengths[:2])
            for count in range(2, MAX_LISTS + 1):
                with k.when(eq(live, count), share=1 if count == MAX_LISTS else 0):
                    k.MrgSort(merged, lists[:count], lengths[:count], suspend=True)
        k.SetFlag("V_S", FETCH)
        k.WaitFlag("V_S", FETCH)
        taken = []
        for count, slot in zip(counts, slots, strict=True):
            reported = k.GetMrgSortResult(slot)
            taken.append(k.let("taken", where(every(count > 0, live > 1), reported, count), mean, self.window))
        return taken


class _Schedule:
    def __init__(self, k: Builder, lines: Lines) -> None:
        self.k = k
        self.lines = lines
        strided = lines.shape_class.strided
        pieces = lines.count * ceil_div(lines.length, _TILES[0])
        k.block_dim = knobs.cores(k, _CORE_STEPS, pieces, stock=lines.count * ceil_div(lines.length, stock.SORT_TILE))
        self.tile = k.knob(
            "tile", RUN, _TILES[-1], _TILES, multiple=RUN, stock=stock.sort_tile(strided), help="values of a piece"
        )
        window = k.knob(
            "window",
            RUN,
            _WINDOWS[-1],
            _WINDOWS,
            multiple=RUN,
            stock=stock.merge_window(strided),
            help="entries of each run in UB",
        )
        self.ordered = pruned_length(k, lines.kept, self.tile, stock=0)
        self.runs = _Runs(k, lines, self.tile)
        self.merger = _Merger(k, self.runs, window)
        size = self.merger.size
        self.keys = Keys(k, maximum(self.tile, written_size(lines, 1, size)), lines.shape_class.descending)
        self.merged = k.buf("merged", "float32", size * ENTRY_WORDS)
        self.stores = OutStream(k, "run", "float32", maximum(size, self.tile) * ENTRY_WORDS)

    def _store(self, run: View, entries: View, part: Piece) -> None:
        words = part.count * ENTRY_WORDS
        with self.stores.writing(Strided(run[part.start * ENTRY_WORDS], words)) as tile:
            self.k.DataCopy(tile, entries, align_up(words, tiles.block("float32")))

    def sort_pieces(self) -> None:
        k = self.k
        lines = self.lines
        sorter = Sorter(k, "sort", self.tile)
        values = k.buf("values", "float32", room(self.tile))
        reader = Reader(k, lines, self.keys, 1, self.tile, buffers=1)
        axes = [Axis("line", lines.count), Axis("piece", lines.length, self.tile)]
        with k.stage("SortPieces"), tiles.dense(k, axes) as (line, piece):
            reader.read(values, line, piece)
            with k.when(piece.count < self.tile, share=1 / self.runs.pieces):
                sorter.number(self.tile, piece.count)
                sorter.pad(values, self.tile, self.keys.last_value)
            k.CreateVecIndex(sorter.positions, piece.start, self.tile)
            self.keys.encode(sorter.keys, values, self.tile)
            entries = sorter.sort(1, self.tile, self.ordered, longest=_TILES[-1])
            run = self.runs.at(0, line.start, piece.start // self.tile)
            self._store(run, entries, Piece(0, minimum(piece.count, lines.kept)))
        k.SyncAll()

    def merge_rounds(self) -> Num:
        """Merges until each line has at most four runs. Gives the number of rounds."""
        k = self.k
        pieces = self.runs.pieces
        k.require(self.lines.length <= _MAX_PIECES * self.tile, f"at most {_MAX_PIECES:,} pieces in a line")
        spans = [MAX_LISTS**each for each in range(_MAX_ROUNDS)]
        rounds = k.let("rounds", total(where(pieces > MAX_LISTS * span, 1, 0) for span in spans))
        # The rounds differ, so the price takes each merge as one step, and counts the steps of the mean round here.
        busiest: Num = 0
        mean: Num = 0
        for span in spans:
            merges = self.lines.count * ceil_div(pieces, MAX_LISTS * span)
            steps = where(pieces > MAX_LISTS * span, self.merger.mean_steps(span), 0) / maximum(rounds, 1)
            busiest += ceil_div(merges, k.block_dim) * steps
            mean += merges / k.block_dim * steps
        with k.stage("MergeRuns"), k.loop("round", rounds) as done:
            span = k.let("span", whole_power(MAX_LISTS, done, _MAX_ROUNDS))
            groups = k.let("groups", ceil_div(pieces, MAX_LISTS * span))
            with k.loop("i", ceil_div(self.lines.count * groups - BLOCK_IDX, k.block_dim), busiest, mean) as i:
                task = k.let("task", BLOCK_IDX + i * k.block_dim)
                line = k.let("line", task // groups)
                piece = k.let("first_piece", task % groups * MAX_LISTS * span)
                run = self.runs.at(done + 1, line, piece)
                self.merger.merge(self.merged, done, line, piece, span, 1, lambda *found: self._store(run, *found))
            k.SyncAll()
        return rounds

    def write_outputs(self, rounds: Num) -> None:
        k = self.k
        size = self.merger.size
        writer = EntryWriter(k, self.lines, self.keys, 1, size, size)
        span = k.let("last_span", whole_power(MAX_LISTS, rounds, _MAX_ROUNDS))
        with k.stage("MergeToOutputs"), k.spread("line", self.lines.count) as line:

            def write(entries: View, part: Piece) -> None:
                writer.write(entries, Piece(line, 1), part)

            self.merger.merge(self.merged, rounds, line, 0, span, self.merger.mean_steps(span), write)


def kernel(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("sort_merge", target)
    lines = Lines.declare(k, shape_class)
    schedule = _Schedule(k, lines)
    schedule.sort_pieces()
    schedule.write_outputs(schedule.merge_rounds())
    is_stock = negate(stock.sorts_in_ub(lines.length, lines.kept, shape_class.strided))
    return tiles.finish(k, applies=pitch_of(lines.length) >= _SHORTEST_LINE, stock=is_stock)
