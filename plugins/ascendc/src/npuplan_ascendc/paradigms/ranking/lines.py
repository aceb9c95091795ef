"""The lines of the ranked tensor: how they come into UB, and how their results go out."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, maximum, minimum, where
from npuplan.program import View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.isa.sorting import ENTRY_WORDS
from npuplan_ascendc.paradigms.ranking.keys import Keys
from npuplan_ascendc.paradigms.ranking.shape_class import Role, ShapeClass
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, knobs, sorting
from npuplan_ascendc.tiles.gathering import require_reach
from npuplan_ascendc.tiles.sorting import WORD_BYTES, room

MAX_INT32 = 2**31 - 1
_TILE_STEPS = 5  # candidates for the lines of a tile; our own choice


@dataclass(frozen=True)
class Lines:
    """The kernel's tensors and sizes. Line number n is [n // inner, :, n % inner]."""

    shape_class: ShapeClass
    inputs: Mapping[int, View]
    outputs: Mapping[Role, View]
    outer: Num
    length: Num
    inner: Num
    kept: Num

    @classmethod
    def declare(cls, k: Builder, shape_class: ShapeClass) -> Lines:
        outer = k.size("outer")
        length = k.size("length")
        kept = k.size("kept")
        inner = k.size("inner") if shape_class.strided else 1
        k.require(kept <= length, "no more values kept than the axis has")
        k.require(length <= MAX_INT32, "an axis of under 2^31 values")
        inputs = shape_class.inputs.declare_inputs(k)
        outputs = {
            each.role: k.output(each.name, each.dtype, outer * inner * (length if each.role is Role.SCORES else kept))
            for each in shape_class.outputs
        }
        return cls(shape_class, inputs, outputs, outer, length, inner, kept)

    @property
    def x(self) -> View:
        return self.inputs[0]

    @property
    def count(self) -> Num:
        return self.outer * self.inner

    @property
    def width(self) -> int:
        """The most lines of a strided tile: side by side, they fill whole blocks of every tensor."""
        return max(tiles.block(tensor.dtype) for tensor in (self.x, *self.outputs.values()))

    def start(self, line: Num, position: Num, extent: Num) -> Num:
        """The offset of an element in a tensor whose axis has this extent."""
        return (line // self.inner * extent + position) * self.inner + line % self.inner

    def tile_knob(self, k: Builder, most: Num = MAX_REPEATS, stock: Num | None = None) -> Num:
        """The knob `rows`. The stock kernel takes as many as fit, unless told. Set `k.block_dim` first."""
        if self.shape_class.strided:
            most = minimum(self.width, self.inner)
        share = ceil_div(self.count, k.block_dim)
        fitting = minimum(minimum(knobs.largest("rows"), most), share)

        def evened(rows: Num) -> Num:
            return ceil_div(share, ceil_div(share, rows))

        def candidate(step: Num) -> Num:
            return evened(maximum(fitting * (step + 1) // _TILE_STEPS, 1))

        stock = evened(fitting) if stock is None else stock
        return k.knob("rows", 1, most, (_TILE_STEPS, candidate), stock=stock, help="lines in a tile")

    @contextlib.contextmanager
    def tiles_of(self, k: Builder, rows: Num) -> Iterator[Piece]:
        """This core's tiles of up to `rows` neighbouring lines."""
        if self.shape_class.strided:
            with tiles.dense(k, [Axis("outer", self.outer), Axis("line", self.inner, rows)]) as (outer, lines):
                yield Piece(k.let("first_line", outer.start * self.inner + lines.start), lines.count)
        else:
            with tiles.dense(k, [Axis("line", self.outer, rows)]) as (lines,):
                yield lines


def load_lines(stream: InStream, start: View, lines: Num, length: Num, pitch: Num) -> None:
    """Lines that lie end to end in GM. If they need no padding, they move as one run."""
    k = stream.k
    is_dense = eq(length, pitch)
    with stream.producing() as tile:
        with k.when(is_dense):
            k.DataCopyPad(tile, start, lines * length)
        with k.when(length < pitch):
            k.DataCopyPad(tile, start, length, lines, length, pitch)


class Reader:
    """Brings parts of up to `rows` lines into UB as float32, `pitch` apart."""

    def __init__(self, k: Builder, lines: Lines, keys: Keys, rows: Num, pitch: Num, buffers: Num) -> None:
        self.k = k
        self.lines = lines
        self.keys = keys
        self.pitch = pitch
        dtype = lines.x.dtype
        if lines.shape_class.strided:
            self.stream = InStream(k, "x", dtype, pitch * lines.width, buffers)
            require_reach(k, dtype, pitch * lines.width)
            self.transposed = k.buf("transposed", dtype, room(rows * pitch))
            self.offsets = k.buf("line_offsets", "int32", pitch)
            k.CreateVecIndex(self.offsets, 0, pitch)
            k.Muls(self.offsets, self.offsets, lines.width * dtypes.size(dtype), pitch)
        else:
            self.stream = InStream(k, "x", dtype, room(rows * pitch), buffers)

    @contextlib.contextmanager
    def _loaded(self, which: Piece, part: Piece) -> Iterator[View]:
        """In the input's dtype. Of several lines along the last axis, only the whole can be read."""
        lines = self.lines
        start = lines.x[lines.start(which.start, part.start, lines.length)]
        if lines.shape_class.strided:
            with self.stream.reading(Strided(start, which.count, part.count, lines.inner), lines.width) as tile:
                self._transpose(tile, which.count, part.count)
            yield self.transposed
            return
        if which.count == 1:
            self.stream.load(Strided(start, part.count))
        else:
            load_lines(self.stream, start, which.count, part.count, self.pitch)
        with self.stream.consuming() as tile:
            yield tile

    def read(self, values: View, which: Piece, part: Piece) -> None:
        with self.k.stage("ReadLines"), self._loaded(which, part) as tile:
            self.keys.convert(values, tile, which.count * self.pitch)

    @contextlib.contextmanager
    def reading(self, which: Piece, part: Piece) -> Iterator[View]:
        """For values that are only looked at, so that they need no copy if they are keys already."""
        with self._loaded(which, part) as tile:
            if tile.dtype == self.lines.shape_class.key_dtype:
                yield tile
                return
            values = self.keys.scratch.take("float32")
            self.keys.convert(values, tile, which.count * self.pitch)
            yield values
            self.keys.scratch.give(values)

    def _transpose(self, tile: View, line_count: Num, count: Num) -> None:
        offsets = self.offsets.reinterpret("uint32")
        with self.k.loop("line", line_count) as line:
            self.k.Gather(self.transposed[line * self.pitch], tile, offsets, line * dtypes.size(tile.dtype), count)


class Results:
    """The streams of the outputs that have `kept` elements for each line, for tiles of up to `size` of them."""

    def __init__(self, k: Builder, lines: Lines, keys: Keys, size: Num, buffers: Num = 1) -> None:
        self.lines = lines
        self.keys = keys
        self.streams = {
            role: OutStream(k, tensor.name, tensor.dtype, room(size), buffers)
            for role, tensor in lines.outputs.items()
            if role is not Role.SCORES
        }

    def write(self, role: Role, results: View, start: Num, count: Num) -> None:
        """A run of 32-bit results, if the operator has such an output."""
        if role in self.streams:
            with self.streams[role].writing(Strided(self.lines.outputs[role][start], count)) as tile:
                self.keys.convert(tile, results, count)

    def write_strided(self, role: Role, results: View, start: Num, line_count: Num, count: Num) -> None:
        """`count` results of each of some neighbouring lines, which lie side by side in rows of `Lines.width`."""
        lines = self.lines
        if role in self.streams:
            destination = Strided(lines.outputs[role][start], line_count, count, lines.inner)
            with self.streams[role].writing(destination, lines.width) as tile:
                self.keys.convert(tile, results, count * lines.width)


def written_size(lines: Lines, rows: Num, kept: Num) -> Num:
    """The elements of UB that `kept` results of each of `rows` lines take on their way out."""
    return kept * (lines.width if lines.shape_class.strided else rows)


class EntryWriter:
    """Turns up to `kept` sorted entries of each of up to `rows` lines into values and indices, and stores them."""

    def __init__(self, k: Builder, lines: Lines, keys: Keys, rows: Num, pitch: Num, kept: Num) -> None:
        self.k = k
        self.lines = lines
        self.keys = keys
        self.pitch = pitch
        size = written_size(lines, rows, kept)
        self.results = Results(k, lines, keys, size)
        self.words = k.buf("words", "float32", room(size))
        self.values = k.buf("kept_values", "float32", room(size))
        if lines.shape_class.strided:
            self.offsets = k.buf("entry_offsets", "int32", room(size))
            self._fill_offsets(rows, size)
        k.Duplicate(self.words, 0.0, room(size))  # since whole repeats of it are compared

    def _fill_offsets(self, rows: Num, size: Num) -> None:
        """Where each result's entry starts. Columns past the tile's lines repeat the last."""
        k = self.k
        columns = self.words.reinterpret("int32")
        with k.stage("LocateEntries"):
            sorting.divide_lanes(k, self.offsets, columns, self.values, self.lines.width, size)
            k.Mins(columns, columns, rows - 1, size)
            k.Muls(columns, columns, self.pitch, size)
            k.Add(self.offsets, self.offsets, columns, size)
            k.Muls(self.offsets, self.offsets, ENTRY_WORDS * WORD_BYTES, size)

    def write(self, entries: View, which: Piece, part: Piece) -> None:
        """In a strided tile, the entries of lines that it lacks are read too, and must have been written."""
        k = self.k
        lines = self.lines
        count = written_size(lines, which.count, part.count)
        start = lines.start(which.start, part.start, lines.kept)
        for role in self.results.streams:
            is_values = role is Role.VALUES
            words = self.words if is_values else self.words.reinterpret("int32")
            with k.stage("WriteValues" if is_values else "WriteIndices"):
                if lines.shape_class.strided:
                    base = 0 if is_values else WORD_BYTES
                    k.Gather(words, entries.reinterpret(words.dtype), self.offsets.reinterpret("uint32"), base, count)
                else:
                    lanes = sorting.EVEN_LANES if is_values else sorting.ODD_LANES
                    sorting.split_entries(k, words, entries, lanes, which.count, self.pitch, part.count)
                if is_values:
                    self.keys.decode(self.values, words, count)
                    words = self.values
                if lines.shape_class.strided:
                    self.results.write_strided(role, words, start, which.count, part.count)
                else:
                    self.results.write(role, words, start, count)


def pruned_length(k: Builder, kept: Num, pitch: Num, stock: Num) -> Num:
    """The entries of a line that a sort must put in order, by the flag `prune`."""
    prune = k.knob("prune", 0, 1, [1], stock=stock, help="merge only the entries that may be kept", flag=True)
    return where(prune > 0, kept, pitch)
