"""A transpose in rectangular tiles: the grid and the copies that all of its schedules share."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, every, maximum, minimum, negate, where
from npuplan.program import Kernel, View
from npuplan_ascendc.paradigms.layout.axes import Offsets, StridedAxis, offsets
from npuplan_ascendc.paradigms.layout.shape_class import ShapeClass
from npuplan_ascendc.paradigms.layout.tile_sides import tile_sides
from npuplan_ascendc.paradigms.layout.whole_blocks import needs_whole_blocks, padded
from npuplan_ascendc.stock.layout import Rules
from npuplan_ascendc.tiles import Axis, Piece, dense, finish, knobs
from npuplan_ascendc.tiles.copies import MAX_ROWS, block, copy_once, copy_rows, when


@dataclass(frozen=True)
class Tile:
    """`x` and `y` start at the tile's matrix."""

    x: View
    y: View
    rows: Piece
    cols: Piece


@dataclass(frozen=True)
class Group:
    """`count` rows or columns of a tile, from its `first`, that are evenly spaced in GM."""

    first: Num
    count: Num
    offsets: Offsets


class TiledTranspose(ABC):
    """A subclass says what a tile takes in UB, declares its streams and moves one tile."""

    name: str
    multiple: int  # of both sides of a tile
    reserved_bytes = 0  # of UB, whatever the tile
    row_by_row = False  # one copy for each row and each column
    one_store: Num = 0  # whether a tile's columns are contiguous, in UB as in the output

    def __init__(self, shape_class: ShapeClass, target: Target) -> None:
        self.k = Builder(self.name, target)
        self.shape_class = shape_class
        self.matrix = shape_class.matrix
        self.width = shape_class.width
        self.dtype = shape_class.dtype
        self.element_bytes = dtypes.size(self.dtype)
        self.block_elements = block(self.dtype)

    @abstractmethod
    def column_bytes(self, rows: Num, buffers: Num) -> Num:
        """About how much UB each column of a tile takes, never less."""

    @abstractmethod
    def prepare(self, rows: Num, cols: Num, buffers: Num) -> None:
        """Declare the streams of a full tile, and do what is done once.

        `self.height` and `self.length` are `rows` and `cols` as variables of the kernel.
        """

    @abstractmethod
    def move(self, tile: Tile) -> None: ...

    def limit_rows(self, fitting: Num) -> Num:
        """Of the rows that fit UB, as many as the instructions can take."""
        return minimum(fitting, MAX_ROWS)

    def limit_cols(self, fitting: Num) -> Num:
        return minimum(fitting, MAX_ROWS)

    def kernel(self, rules: Rules) -> Kernel:
        k, matrix, rule = self.k, self.matrix, rules[self.name]
        (x,), y = self.shape_class.declare_tensors(k)
        room = k.target.soc.memories["UB"] - self.reserved_bytes

        def most_rows(buffers: int) -> Num:
            fewest_cols = minimum(matrix.cols, self.multiple)
            return self.limit_rows(room * MAX_ROWS / (fewest_cols * self.column_bytes(MAX_ROWS, buffers)))

        def most_cols(rows: Num, buffers: int) -> Num:
            return self.limit_cols(room / self.column_bytes(rows, buffers))

        rows, cols = tile_sides(k, self.shape_class, matrix, self.multiple, most_rows, most_cols, rule)
        buffers = knobs.double_buffers(k, rule.buffers)
        tiles = matrix.batches * ceil_div(matrix.rows, rows) * ceil_div(matrix.cols, cols)
        stock_cores = k.target.soc.available_vector_cores if rule.cores is None else minimum(rule.cores, tiles)
        k.block_dim = knobs.cores_for_tiles(k, tiles, stock_cores)

        self.height = k.let("tile_height", rows)
        self.length = k.let("tile_length", cols)
        self.prepare(rows, cols, buffers)
        grid = [
            Axis("batch", matrix.batches),
            Axis("row", matrix.rows, self.height, overlapping=needs_whole_blocks(k)),
            Axis("col", matrix.cols, self.length, overlapping=needs_whole_blocks(k)),
        ]
        with dense(k, grid) as (batch, tile_rows, tile_cols):
            start = offsets(batch.start, matrix.batch_axes)
            self.move(Tile(x[k.let("source", start.src)], y[k.let("target", start.dst)], tile_rows, tile_cols))
        return finish(k, stock=rule.guard)

    def rows_contiguous(self, cols: Num) -> Num:
        """Whether a tile of so many columns is one burst of the source."""
        axes = self.matrix.row_axes
        return every(eq(cols * self.width, axes[0].src_stride), _is_one_axis(axes, self.matrix.rows))

    def cols_contiguous(self, rows: Num) -> Num:
        """Whether a tile of so many rows is one burst of the output."""
        axes = self.matrix.col_axes
        return every(eq(rows * self.width, axes[0].dst_stride), _is_one_axis(axes, self.matrix.cols))

    def pitch_of(self, runs: Num, contiguous: Num) -> Num:
        """In UB, of rows or columns of so many runs. Each burst starts on a block."""
        return where(contiguous, runs * self.width, padded(runs * self.width, self.dtype))

    def require_bursts(self, count: Num) -> None:
        self.k.require(count <= MAX_ROWS, f"at most {MAX_ROWS} rows or columns in one copy")

    @contextlib.contextmanager
    def groups(self, name: str, piece: Piece, axes: Sequence[StridedAxis], extent: Num) -> Iterator[Group]:
        """Cut `piece`, of a side of `extent`, wherever the innermost of the side's `axes` starts again."""
        if len(axes) == 1:
            yield Group(0, piece.count, offsets(piece.start, axes))
            return
        k, inner = self.k, axes[0].extent
        end = piece.start + piece.count
        mean_groups = where(eq(inner, extent), 1, 1 + (piece.count - 1) / inner)
        first_group = k.let(f"first_{name}_group", piece.start // inner)
        with k.loop(f"{name}_group", ceil_div(end, inner) - first_group, mean_groups) as i:
            start = k.let(f"{name}_from", maximum(piece.start, (first_group + i) * inner))
            count = minimum(end, (first_group + i + 1) * inner) - start
            count = k.let(f"{name}s_here", count, mean=piece.count / mean_groups, most=minimum(piece.count, inner))
            yield Group(start - piece.start, count, offsets(start, axes))

    def load_rows(self, local: View, tile: Tile, pitch: Num) -> None:
        axes = self.matrix.row_axes
        with self.groups("row", tile.rows, axes, self.matrix.rows) as group:
            src = tile.x[tile.cols.start * self.width + group.offsets.src]
            dst = local[group.first * pitch]
            burst = tile.cols.count * self.width
            copy_rows(self.k, dst, src, burst, group.count, axes[0].src_stride, pitch, singly=self.row_by_row)

    def store_cols(self, local: View, tile: Tile, pitch: Num) -> None:
        k, axes = self.k, self.matrix.col_axes
        if self.one_store != 0:
            with k.when(self.one_store):
                k.comment("Whole columns are contiguous: one burst.")
                copy_once(k, tile.y[tile.cols.start * pitch], local, tile.cols.count * pitch)
        with when(k, negate(self.one_store)), self.groups("col", tile.cols, axes, self.matrix.cols) as group:
            src = local[group.first * pitch]
            dst = tile.y[tile.rows.start * self.width + group.offsets.dst]
            burst = tile.rows.count * self.width
            copy_rows(k, dst, src, burst, group.count, pitch, axes[0].dst_stride, singly=self.row_by_row)


def _is_one_axis(axes: Sequence[StridedAxis], extent: Num) -> Num:
    """Whether a side of `extent` has taken in only the first of its `axes`."""
    return len(axes) == 1 or eq(axes[0].extent, extent)
