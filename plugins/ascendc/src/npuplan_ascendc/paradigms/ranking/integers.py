"""The schedule `sort_digits`: ranks int32 and int64, which a float32 key cannot hold.

The sort is stable, so sorting by each 16-bit digit in turn, from the lowest, orders the whole numbers. A tile has part
of one line. Its best entries stay at the front, and the line's next values take the place of the others.
"""

import math
from dataclasses import replace

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, either, eq, maximum, minimum, where
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.sorting import RUN
from npuplan_ascendc.paradigms.ranking.lines import Lines
from npuplan_ascendc.paradigms.ranking.shape_class import Role, ShapeClass
from npuplan_ascendc.stock import ranking as stock
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Strided, knobs
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES
from npuplan_ascendc.tiles.sorting import ODD_LANES, WORD_BYTES, Sorter, divide_lanes, pitch_of, split_entries

_DIGIT_BITS = 16
_WORD_DIGITS = 2
_TILES = (512, 1024, 2048, 3072, 4096)  # entries that are sorted together; our own choice
_WRITTEN = 64  # results of one store; our own choice


def _words(dtype: str) -> int:
    return dtypes.size(dtype) // WORD_BYTES


def _stride(lines: Lines, dtype: str) -> int:
    """Words from one element of a line to the next in a queue. A copy with gaps gives each element a block."""
    return BLOCK_LANES if lines.shape_class.strided else _words(dtype)


def _part(lines: Lines, start: View, count: Num) -> Strided:
    return Strided(start, 1, count, lines.inner) if lines.shape_class.strided else Strided(start, count)


class _Table:
    """The entries of a tile, as rows of 32-bit words: the values' words, the indices, and zeros that widen those."""

    def __init__(self, k: Builder, lines: Lines, size: Num) -> None:
        self.k = k
        self.lines = lines
        self.size = size
        dtype = lines.x.dtype
        self.index_row = _words(dtype)
        zero_row = self.index_row + 1
        self.rows = k.buf("table", "int32", (zero_row + 1) * size)
        self.sorter = Sorter(k, "sort", size)
        self.offsets = k.buf("offsets", "int32", size)
        self.gathered = self.sorter.entries.reinterpret("int32")  # free between two sorts
        self.element_pitch = _stride(lines, dtype) // _words(dtype)
        self.stream = InStream(k, "x", dtype, size * self.element_pitch)
        k.Duplicate(self.rows[zero_row * size], 0, size)

    def append(self, line: Num, first: Num, count: Num, held: Num) -> None:
        """Puts `count` values of the line, from position `first`, after the `held` entries."""
        k = self.k
        lines = self.lines
        part = _part(lines, lines.x[lines.start(line, first, lines.length)], count)
        with k.stage("ReadLine"), self.stream.reading(part, self.element_pitch) as tile:
            k.CreateVecIndex(self.offsets, 0, count)
            k.Muls(self.offsets, self.offsets, _stride(lines, tile.dtype) * WORD_BYTES, count)
            for row in range(self.index_row):
                self._gather(self.rows[row * self.size + held], tile.reinterpret("int32"), row, count)
            k.CreateVecIndex(self.rows[self.index_row * self.size + held], first, count)

    def sort(self, count: Num) -> None:
        """Orders the first `count` entries."""
        k = self.k
        sorter = self.sorter
        digits = self.index_row * _WORD_DIGITS
        k.CreateVecIndex(sorter.positions, 0, self.size)
        with k.loop("digit", digits) as digit:
            self._make_keys(digit, digits, count)
            entries = sorter.sort(1, self.size, self.size, longest=_TILES[-1])
            split_entries(k, sorter.positions, entries, ODD_LANES, 1, self.size, self.size)
        with k.stage("ReorderTable"):
            k.Muls(self.offsets, sorter.positions, WORD_BYTES, count)
            for row in range(self.index_row + 1):
                self._gather(self.gathered, self.rows, row * self.size, count)
                k.Adds(self.rows[row * self.size], self.gathered, 0, count)

    def _make_keys(self, digit: Num, digits: int, count: Num) -> None:
        """Only the highest digit has a sign. The entries past `count` sort last."""
        k = self.k
        keys = self.sorter.keys
        signed = self.gathered
        unsigned = signed.reinterpret("uint32")
        with k.stage("MakeKeys"):
            k.Muls(self.offsets, self.sorter.positions, WORD_BYTES, count)
            self._gather(signed, self.rows, digit // _WORD_DIGITS * self.size, count)
            with k.when(eq(digit % _WORD_DIGITS, 0)):
                k.ShiftLeft(unsigned, unsigned, _DIGIT_BITS, count)
            with k.when(digit < digits - 1):
                k.ShiftRight(unsigned, unsigned, _DIGIT_BITS, count)
            with k.when(eq(digit, digits - 1)):
                k.ShiftRight(signed, signed, _DIGIT_BITS, count)
            k.Duplicate(keys, -math.inf, self.size)
            k.Cast(keys, signed, "RINT", count)
            if not self.lines.shape_class.descending:
                k.Muls(keys, keys, -1.0, count)

    def _gather(self, dst: View, src: View, first_word: Num, count: Num) -> None:
        self.k.Gather(dst, src, self.offsets.reinterpret("uint32"), first_word * WORD_BYTES, count)


class _Writer:
    """Stores one output, whose words are in neighbouring rows of the table."""

    def __init__(self, k: Builder, table: _Table, role: Role) -> None:
        self.k = k
        self.table = table
        self.output = table.lines.outputs[role]
        self.first_row = 0 if role is Role.VALUES else table.index_row
        dtype = self.output.dtype
        self.stride = _stride(table.lines, dtype)
        self.element_pitch = self.stride // _words(dtype)
        self.stream = OutStream(k, self.output.name, dtype, _WRITTEN * self.element_pitch, buffers=2)
        size = _WRITTEN * self.stride
        self.offsets = k.buf("result_offsets", "int32", size)
        rows = k.buf("result_rows", "int32", size)
        spare = k.buf("result_spare", "int32", size)
        with k.stage("LocateResults"):
            divide_lanes(k, self.offsets, rows, spare, self.stride, size)
            k.Mins(rows, rows, _words(dtype) - 1, size)
            k.Muls(rows, rows, table.size, size)
            k.Add(self.offsets, self.offsets, rows, size)
            k.Muls(self.offsets, self.offsets, WORD_BYTES, size)

    def write(self, line: Num) -> None:
        k = self.k
        table = self.table
        lines = table.lines
        with k.stage("WriteResults"), tiles.along(k, Axis("result", lines.kept, _WRITTEN)) as piece:
            part = _part(lines, self.output[lines.start(line, piece.start, lines.kept)], piece.count)
            base = (self.first_row * table.size + piece.start) * WORD_BYTES
            offsets = self.offsets.reinterpret("uint32")
            with self.stream.writing(part, self.element_pitch) as tile:
                k.Gather(tile.reinterpret("int32"), table.rows, offsets, base, piece.count * self.stride)


def kernel(shape_class: ShapeClass, target: Target, stock_from: int = 0) -> Kernel:
    """`stock_from` is the shortest line that no other schedule gives a stock time for."""
    k = Builder("sort_digits", target)
    lines = Lines.declare(k, shape_class)
    k.block_dim = knobs.cores_for_tiles(k, lines.count, stock=lines.count)
    tile = k.knob("tile", RUN, _TILES[-1], _TILES, multiple=RUN, help="entries that are sorted together")
    size = minimum(tile, pitch_of(lines.length))
    carried = pitch_of(lines.kept)
    has_room = either(lines.length <= tile, carried < tile)
    k.require(has_room, f"a tile (at most {_TILES[-1]:,}) that holds the axis or more than k, as x is an integer")
    table = _Table(k, lines, size)
    writers = [_Writer(k, table, role) for role in lines.outputs]
    fresh = maximum(size - carried, 1)
    rounds = 1 + ceil_div(maximum(lines.length - size, 0), fresh)
    with k.spread("line", lines.count) as line:
        with k.loop("turn", rounds) as turn:
            held = k.let("held", where(turn > 0, carried, 0), 0, carried)
            first = k.let("first", turn * fresh + held)
            count = k.let("count", minimum(size - held, lines.length - first), lines.length / rounds, size)
            table.append(line, first, count, held)
            table.sort(held + count)
        for writer in writers:
            writer.write(line)
    return replace(tiles.finish(k, stock=lines.length >= stock_from), why_no_stock=stock.WHY_NOT_DIGIT_SORT)
