"""A transpose in rectangular tiles: the loop that every means of turning a tile shares."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, either, eq, every, maximum, minimum, where
from npuplan.program import Kernel, View
from npuplan.target import Target
from npuplan_ascendc import knobs
from npuplan_ascendc.layout import moves
from npuplan_ascendc.layout.shapes import Axis, Key
from npuplan_ascendc.layout.stock import Rule
from npuplan_ascendc.transfer import MAX_ROWS, block

_STEPS = 14  # candidates for each side of the tile


class Span(NamedTuple):
    start: Num
    length: Num


class Tile(NamedTuple):
    """`x` and `y` start at the tile's matrix."""

    x: View
    y: View
    rows: Span
    cols: Span


class Tiled(ABC):
    """A subclass says what a tile takes in UB, declares its buffers and moves one tile."""

    name: str
    multiple: int  # of both sides of a tile
    fixed_bytes = 0
    singly = False  # one call for each row and each column

    def __init__(self, key: Key, target: Target) -> None:
        self.key, self.matrix, self.width, self.dtype = key, key.matrix, key.width, key.dtype
        self.size, self.unit = dtypes.size(key.dtype), block(key.dtype)
        self.k = Builder(self.name, target)

    @abstractmethod
    def column_bytes(self, rows: Num, buffers: Num) -> Num:
        """About how much UB each column of a tile takes, never less."""

    @abstractmethod
    def prepare(self, rows: Num, cols: Num, buffers: Num) -> None:
        """Declare the buffers of a full tile, and do what is done once, where its sides are `height` and `length`."""

    @abstractmethod
    def move(self, tile: Tile) -> None: ...

    def _side(
        self, name: str, extent: Num, fitting: Sequence[Num], stock: Num | None, buffers: int, others: Num = 0
    ) -> Num:
        """One side of a full tile, given the longest `fitting` with one buffer and with two.

        Its candidates cut `extent` into equal pieces. All but the last leave room for two buffers. Given the number
        of `others` that each piece makes tiles with, a long side takes as many pieces as fill the cores' last round.
        """
        k, multiple, units = self.k, self.multiple, ceil_div(extent, self.multiple)
        most = [maximum(minimum(each // multiple, units), 1) for each in fitting]
        stock = None if stock is None else minimum(ceil_div(stock, multiple), most[buffers - 1]) * multiple

        def candidate(step: Expr) -> Num:
            size = where(step < _STEPS, knobs.ladder(step, _STEPS, 1, most[1]), most[0])
            pieces, cores = ceil_div(units, size), k.target.soc.vector_cores
            if others != 0:
                tiles = pieces * others
                fills = every(units > _STEPS, 4 * tiles > 3 * cores)
                pieces = where(fills, align_up(tiles, cores) // others, pieces)
            return ceil_div(units, pieces) * multiple

        knob = k.knob(
            f"tile_{name}", multiple, units * multiple, (_STEPS + 1, candidate), multiple=multiple, stock=stock,
            help=f"{name} of the source matrix in one tile",
        )  # fmt: skip
        whole = either(moves.exact(k), extent < self.unit, eq(extent * self.width % self.unit, 0))
        return minimum(knob, where(whole, extent, align_down(extent, self.unit)))

    def kernel(self, rule: Rule, applies: Num) -> Kernel:
        k, matrix = self.k, self.matrix
        (x,), y = moves.tensors(k, self.key)
        room = k.target.soc.memories["UB"] - self.fixed_bytes
        narrowest = minimum(matrix.cols, self.multiple)
        fitting = [self.most_rows(room * MAX_ROWS / (narrowest * self.column_bytes(MAX_ROWS, n))) for n in (1, 2)]
        rows = self._side("rows", matrix.rows, fitting, rule.rows, rule.buffers)
        fitting = [self.most_cols(room / self.column_bytes(rows, n)) for n in (1, 2)]
        cols = self._side(
            "cols", matrix.cols, fitting, rule.cols, rule.buffers, matrix.batches * ceil_div(matrix.rows, rows)
        )
        buffers = moves.buffers(k, rule.buffers)
        down, across = ceil_div(matrix.rows, rows), ceil_div(matrix.cols, cols)
        moves.cores(k, matrix.batches * down * across, 2, rule.cores)
        if moves.exact(k):
            near = moves.reaches(k, self.dtype, matrix.row_axes[0].src, matrix.col_axes[0].dst)
            k.require(near, "rows and columns that are closer than a copy's longest step; transpose it in parts")
        self.height, self.length = k.let("tile_height", rows), k.let("tile_length", cols)
        self.prepare(rows, cols, buffers)
        down = k.let("row_tiles", ceil_div(matrix.rows, self.height))
        across = k.let("col_tiles", ceil_div(matrix.cols, self.length))
        with k.spread("tile", k.let("tiles", matrix.batches * down * across)) as index:
            col = Span(*moves.cut(k, "col", index % across, matrix.cols, self.length))
            row = Span(*moves.cut(k, "row", index // across % down, matrix.rows, self.height))
            src, dst = moves.offsets(index // (across * down), matrix.batch_axes)
            self.move(Tile(x[k.let("source", src)], y[k.let("target", dst)], row, col))
        return moves.finish(k, applies, rule.guard)

    def most_rows(self, fitting: Num) -> Num:
        return minimum(fitting, MAX_ROWS)

    def most_cols(self, fitting: Num) -> Num:
        return minimum(fitting, MAX_ROWS)

    def require_bursts(self, count: Num) -> None:
        self.k.require(count <= MAX_ROWS, f"at most {MAX_ROWS} rows or columns in one copy")

    @contextlib.contextmanager
    def evenly_spaced(self, name: str, span: Span, axes: Sequence[Axis]) -> Iterator[tuple[Num, Num, Num, Num]]:
        """Each stretch of `span` along the innermost of `axes`: its place in the tile, length, and both offsets."""
        if len(axes) == 1:
            yield 0, span.length, *moves.offsets(span.start, axes)
            return
        k, inner = self.k, axes[0].extent
        whole = self.matrix.rows if name == "row" else self.matrix.cols
        usual = where(eq(inner, whole), 1, 1 + (span.length - 1) / inner)
        first = k.let(f"first_{name}_group", span.start // inner)
        with k.loop(f"{name}_group", ceil_div(span.start + span.length, inner) - first, usual) as group:
            start = k.let(f"{name}_from", maximum(span.start, (first + group) * inner))
            end = minimum(span.start + span.length, (first + group + 1) * inner)
            length = k.let(f"{name}s_here", end - start, span.length / usual, minimum(span.length, inner))
            yield start - span.start, length, *moves.offsets(start, axes)

    def load_rows(self, local: View, tile: Tile, pitch: Num) -> None:
        axes, x = self.matrix.row_axes, tile.x[tile.cols.start * self.width]
        with self.evenly_spaced("row", tile.rows, axes) as (place, rows, offset, _):
            count = tile.cols.length * self.width
            moves.copy(self.k, local[place * pitch], x[offset], count, rows, pitch, axes[0].src, self.singly)

    def store_cols(self, local: View, tile: Tile, pitch: Num) -> None:
        axes, y = self.matrix.col_axes, tile.y[tile.rows.start * self.width]
        with self.evenly_spaced("col", tile.cols, axes) as (place, cols, _, offset):
            count = tile.rows.length * self.width
            moves.copy(self.k, y[offset], local[place * pitch], count, cols, axes[0].dst, pitch, self.singly)
