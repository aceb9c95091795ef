"""The ways to transpose one tile: TransDataTo5HD, Gather, NDDMA, and the strides of plain copies."""

from __future__ import annotations

import itertools
from abc import abstractmethod

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up, ceil_div, maximum, minimum, negate, where
from npuplan.program import View
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.isa.transposing import STRIP_ROWS
from npuplan_ascendc.paradigms.layout import offset_table
from npuplan_ascendc.paradigms.layout.axes import StridedAxis, offsets
from npuplan_ascendc.paradigms.layout.shape_class import ShapeClass
from npuplan_ascendc.paradigms.layout.tiled import Tile, TiledTranspose
from npuplan_ascendc.paradigms.layout.whole_blocks import (
    needs_whole_blocks,
    order_overlapping_stores,
    padded,
    require_whole_blocks,
)
from npuplan_ascendc.tiles import CopyStream, InStream, OutStream
from npuplan_ascendc.tiles.copies import MAX_ROWS, copy_once

# The least that a side of a gathered tile grows by. Our choices, which keep the candidates few.
_GATHER_STEP_RUNS = 4
_GATHER_STEP_ELEMENTS = 16


class _StoresOneBurst(TiledTranspose):
    """A tile whose columns are contiguous in the output leaves in one burst, so a copy's count of rows is no limit."""

    def limit_cols(self, fitting: Num) -> Num:
        return where(self.cols_contiguous(self.matrix.rows), fitting, minimum(fitting, MAX_ROWS))


class _OnVectorUnit(TiledTranspose):
    """Rows come into one buffer, and the vector unit writes columns into another."""

    in_pitch: Num
    out_pitch: Num

    def declare_streams(self, source: Num, result: Num, buffers: Num) -> None:
        self.loads = InStream(self.k, "in", self.dtype, source, buffers)
        self.stores = OutStream(self.k, "out", self.dtype, result, buffers)

    @abstractmethod
    def transpose(self, dst: View, src: View, tile: Tile) -> None: ...

    def move(self, tile: Tile) -> None:
        with self.loads.producing() as local:
            self.load_rows(local, tile, self.in_pitch)
        with self.loads.consuming() as src, self.stores.producing() as dst:
            self.transpose(dst, src, tile)
        with self.stores.consuming() as local:
            order_overlapping_stores(self.k)
            self.store_cols(local, tile, self.out_pitch)


class ByBlocks(_OnVectorUnit):
    """TransDataTo5HD transposes a strip of 16 rows at a time, for elements of up to 4 bytes."""

    name = "blocks"

    def __init__(self, shape_class: ShapeClass, target: Target) -> None:
        super().__init__(shape_class, target)
        self.strip_rows = max(self.block_elements, STRIP_ROWS)  # a column of a strip fills whole blocks
        self.multiple = self.strip_rows

    def _odd_pitch(self, count: Num) -> Num:
        """An odd number of blocks, so that the 16 rows of a strip lie in different banks."""
        blocks = ceil_div(count, self.block_elements)
        return (blocks // 2 * 2 + 1) * self.block_elements

    def column_bytes(self, rows: Num, buffers: Num) -> Num:
        return 2 * buffers * self.element_bytes * (rows + self.strip_rows)

    def limit_cols(self, fitting: Num) -> Num:
        return minimum(fitting - self.block_elements, MAX_REPEATS * self.block_elements, MAX_ROWS)

    def prepare(self, rows: Num, cols: Num, buffers: Num) -> None:
        k, unit = self.k, self.block_elements
        self.require_bursts(maximum(rows, cols))
        k.require(cols <= MAX_REPEATS * unit, f"at most {MAX_REPEATS} blocks in a row of the tile")
        require_whole_blocks(k, self.dtype, minimum(self.matrix.rows, self.matrix.cols, unit))
        padded_rows = align_up(rows, self.strip_rows)
        source = padded_rows * self._odd_pitch(cols)
        result = align_up(cols, unit) * self._odd_pitch(padded_rows)
        self.declare_streams(source, result, buffers)
        k.comment("Rows are an odd number of blocks apart, which spreads them over UB's banks.")
        self.in_pitch = k.let("in_pitch", self._odd_pitch(self.length))
        self.out_pitch = k.let("out_pitch", self._odd_pitch(align_up(self.height, self.strip_rows)))

    def transpose(self, dst: View, src: View, tile: Tile) -> None:
        k = self.k
        word = f"uint{8 * dtypes.size(self.dtype)}"
        # A call takes half of each block of bytes, so 32 x 32 bytes need four calls.
        halves = range(0, self.strip_rows, STRIP_ROWS)
        repeats = k.let("repeats", ceil_div(tile.cols.count, self.block_elements))
        with k.loop("strip", ceil_div(tile.rows.count, self.strip_rows)) as strip:
            first_row = strip * self.strip_rows
            for row, col in itertools.product(halves, halves):
                columns = dst.reinterpret(word)[first_row + col * self.out_pitch]
                rows = src.reinterpret(word)[(first_row + row) * self.in_pitch]
                k.TransDataTo5HD(
                    columns, rows, self.out_pitch, self.in_pitch, repeats, dst_high=row > 0, src_high=col > 0
                )


class ByBlocksRowByRow(ByBlocks):
    """As the vendor's kernels do it with copies that step in whole blocks: a call for each row and each column."""

    name = "blocks_by_row"
    row_by_row = True

    def __init__(self, shape_class: ShapeClass, target: Target) -> None:
        super().__init__(shape_class, target)
        self.matrix = shape_class.stock_matrix
        self.multiple = self.strip_rows if needs_whole_blocks(self.k) else 1


class ByGather(_StoresOneBurst, _OnVectorUnit):
    """Gather transposes anything. A side too short for a burst of its own moves with its neighbours, unpadded."""

    name = "gather"
    reserved_bytes = offset_table.RESERVED_BYTES

    def __init__(self, shape_class: ShapeClass, target: Target) -> None:
        super().__init__(shape_class, target)
        self.multiple = _GATHER_STEP_RUNS if shape_class.keeps_last_axis else _GATHER_STEP_ELEMENTS
        if needs_whole_blocks(self.k) or not shape_class.keeps_last_axis:
            self.multiple = max(self.multiple, self.block_elements)

    def column_bytes(self, rows: Num, buffers: Num) -> Num:
        queue_bytes = 2 * buffers * self.element_bytes
        table_bytes = offset_table.bytes_per_element(self.k.target.arch, self.dtype)
        return (queue_bytes + table_bytes) * self.pitch_of(rows, self.cols_contiguous(rows))

    def limit_rows(self, fitting: Num) -> Num:
        return where(self.rows_contiguous(self.matrix.cols), fitting, minimum(fitting, MAX_ROWS))

    def prepare(self, rows: Num, cols: Num, buffers: Num) -> None:
        k, width = self.k, self.width
        self.one_load = self.rows_contiguous(cols)
        self.one_store = self.cols_contiguous(rows)
        self.require_bursts(maximum(where(self.one_load, 1, rows), where(self.one_store, 1, cols)))
        require_whole_blocks(k, self.dtype, where(self.one_load, rows, 1) * cols * width)
        require_whole_blocks(k, self.dtype, where(self.one_store, cols, 1) * rows * width)
        in_pitch = self.pitch_of(cols, self.one_load)
        out_pitch = self.pitch_of(rows, self.one_store)
        source = rows * in_pitch
        result = cols * out_pitch
        self.declare_streams(source, result, buffers)
        self.in_pitch = k.let("in_pitch", in_pitch)
        self.out_pitch = k.let("out_pitch", out_pitch)
        axes = [StridedAxis(cols, width, self.out_pitch), StridedAxis(rows, self.in_pitch, width)]
        self.table = offset_table.OffsetTable(k, self.dtype, source, result, axes)

    def transpose(self, dst: View, src: View, tile: Tile) -> None:
        self.table.gather(dst, src, tile.rows.count * self.in_pitch, tile.cols.count * self.out_pitch)

    def load_rows(self, local: View, tile: Tile, pitch: Num) -> None:
        with self.k.when(self.one_load):
            self.k.comment("Whole rows are contiguous: one burst.")
            copy_once(self.k, local, tile.x[tile.rows.start * pitch], tile.rows.count * pitch)
        with self.k.when(negate(self.one_load)):
            super().load_rows(local, tile, pitch)


class ByNddma(_StoresOneBurst):
    """The multi-dimensional DMA transposes the tile as it loads it, so the vector unit is idle and one queue serves."""

    name = "nddma"

    def __init__(self, shape_class: ShapeClass, target: Target) -> None:
        super().__init__(shape_class, target)
        self.multiple = 1 if shape_class.keeps_last_axis else self.block_elements

    def column_bytes(self, rows: Num, buffers: Num) -> Num:
        return buffers * self.element_bytes * self.pitch_of(rows, self.cols_contiguous(rows))

    def prepare(self, rows: Num, cols: Num, buffers: Num) -> None:
        self.one_store = self.cols_contiguous(rows)
        pitch = self.pitch_of(rows, self.one_store)
        self.require_bursts(where(self.one_store, 1, cols))
        self.stream = CopyStream(self.k, "tile", self.dtype, cols * pitch, buffers)
        self.pitch = self.k.let("pitch", pitch)
        self.k.NdDmaDci()

    def move(self, tile: Tile) -> None:
        width, row_axes = self.width, self.matrix.row_axes
        with self.stream.producing() as local, self.groups("row", tile.rows, row_axes, self.matrix.rows) as group:
            axes = [
                StridedAxis(tile.cols.count, width, self.pitch),
                StridedAxis(group.count, row_axes[0].src_stride, width),
            ]
            if self.shape_class.keeps_last_axis:
                axes.insert(0, StridedAxis(width, 1, 1))
            extents, src_strides, dst_strides = zip(*axes, strict=True)
            src = tile.x[group.offsets.src + tile.cols.start * width]
            self.k.DataCopyNd(local[group.first * width], src, extents, src_strides, dst_strides)
        with self.stream.consuming() as local:
            self.store_cols(local, tile, self.pitch)


class ByCopyStrides(TiledTranspose):
    """Runs of many elements are transposed by the copies' strides in UB, so both tensors are walked in order."""

    name = "turned_runs"  # users pin this name, and stored plans hold it
    multiple = 1

    def column_bytes(self, rows: Num, buffers: Num) -> Num:
        return buffers * self.element_bytes * rows * padded(self.width, self.dtype)

    def prepare(self, rows: Num, cols: Num, buffers: Num) -> None:
        run_pitch = padded(self.width, self.dtype)
        self.require_bursts(maximum(rows, cols))
        require_whole_blocks(self.k, self.dtype, self.width)
        self.stream = CopyStream(self.k, "tile", self.dtype, rows * cols * run_pitch, buffers)
        self.run_pitch = self.k.let("run", run_pitch)
        self.col_pitch = self.k.let("pitch", rows * run_pitch)

    def move(self, tile: Tile) -> None:
        k, width, matrix = self.k, self.width, self.matrix
        with self.stream.producing() as local:
            k.comment("Each row is spread over the columns that it belongs to.")
            with k.loop("row", tile.rows.count) as row:
                src = tile.x[offsets(tile.rows.start + row, matrix.row_axes).src + tile.cols.start * width]
                copy_once(k, local[row * self.run_pitch], src, width, tile.cols.count, width, self.col_pitch)
        with self.stream.consuming() as local:
            order_overlapping_stores(k)
            with k.loop("col", tile.cols.count) as col:
                dst = tile.y[offsets(tile.cols.start + col, matrix.col_axes).dst + tile.rows.start * width]
                copy_once(k, dst, local[col * self.col_pitch], width, tile.rows.count, self.run_pitch, width)
