"""Vector calls between a tile of 32-bit values and one value for each of its rows or columns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan.builder import Builder
from npuplan.expr import Num, align_down, align_up, ceil_div, maximum, minimum
from npuplan.program import BLOCK_BYTES, View
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.tiles.grids import Piece

BLOCK_LANES = BLOCK_BYTES // 4  # 32-bit values in a block
REPEAT_BLOCKS = LANES // BLOCK_LANES  # blocks in a repeat


def pitch_of(columns: Num) -> Num:
    """The elements from one row to the next in UB, which are whole repeats."""
    return align_up(columns, LANES)


def fill_padding(k: Builder, tile: View, value: Num, rows: Num, columns: Num) -> None:
    """Fill each row past its last block: arithmetic on arbitrary bytes could raise the overflow flag."""
    pitch = pitch_of(columns)
    filled = align_up(columns, BLOCK_LANES)
    with k.when(filled < pitch, 0):
        k.Duplicate(tile[filled], value, pitch - filled, repeats=rows, rep=(pitch // BLOCK_LANES,))


class RowCalls:
    """For tiles of up to `most_rows`. A repeat covers 64 columns of one row, so wider tiles go strip by strip.

    `by_row` and `by_column` compute `dst = call(tile, values)`, or `call(values, tile)` if `swapped`.
    """

    def __init__(self, k: Builder, most_rows: Num) -> None:
        self.k = k
        self.most_rows = most_rows
        self.in_registers = k.target.arch.facts.register_vector
        self._blocks: View | None = None

    @contextlib.contextmanager
    def bands(self, rows: Num, pitch: Num, elements: Num | None) -> Iterator[Piece]:
        """The rows, in bands that fit in so many `elements`. With None they are all one band."""
        k = self.k
        if elements is None:
            with k.when(rows > 0, 1):
                yield Piece(0, rows)
            return
        # Bands start on a whole block of the values for each row.
        band_rows = k.let("band_rows", minimum(align_down(elements // pitch, BLOCK_LANES), self.most_rows))
        with k.loop("band", ceil_div(rows, band_rows)) as band:
            yield Piece(*k.chunk("band", band, maximum(rows, 1), band_rows))

    def as_blocks(self, values: View, rows: Num) -> View:
        """Each row's value, repeated to fill a block."""
        k = self.k
        arch = k.target.arch
        if self._blocks is None:
            self._blocks = k.buf("row_blocks", "float32", self.most_rows * BLOCK_LANES)
            if arch.facts.operands.brcb_uses_reserve:
                k.declare("brcb_reserve", "reserved", "VECCALC", "uint8", arch.facts.select_reserve)
        blocks = self._blocks.reinterpret(values.dtype)
        if arch.supports("Brcb", "float32", True):
            k.Brcb(self._blocks, values.reinterpret("float32"), ceil_div(rows, BLOCK_LANES))
        else:
            with k.loop("row", rows) as row:
                k.Duplicate(blocks[row * BLOCK_LANES], k.GetValue(values[row]), BLOCK_LANES)
        return blocks

    def by_row(
        self, call: str, dst: View, tile: View, values: View, rows: Num, pitch: Num, swapped: bool = False
    ) -> None:
        k = self.k
        if self.in_registers and call == "Mul" and tile.dtype == "float32":
            k.ScaleRows(dst, tile, values, rows, pitch)
            return
        blocks = self.as_blocks(values, rows)
        step = pitch // BLOCK_LANES
        with k.loop("strip", pitch // LANES) as strip:
            result, part = dst[strip * LANES], tile[strip * LANES]
            if swapped:
                k.call(call, result, blocks, part, LANES, repeats=rows, blk=(1, 0, 1), rep=(step, 1, step))
            else:
                k.call(call, result, part, blocks, LANES, repeats=rows, blk=(1, 1, 0), rep=(step, step, 1))

    def by_column(
        self, call: str, dst: View, tile: View, values: View, rows: Num, columns: Num, swapped: bool = False
    ) -> None:
        k = self.k
        step = pitch_of(columns) // BLOCK_LANES
        with k.loop("strip", ceil_div(columns, LANES)) as strip:
            first, width = k.chunk("lane", strip, columns, LANES)
            if swapped:
                k.call(call, dst[first], values[first], tile[first], width, repeats=rows, rep=(step, 0, step))
            else:
                k.call(call, dst[first], tile[first], values[first], width, repeats=rows, rep=(step, step, 0))

    def scale(self, tile: View, factors: View, rows: Num, pitch: Num, addend: View | None = None) -> None:
        """Multiply each row by its factor, then add `addend`."""
        if self.in_registers:
            self.k.ScaleRows(tile, tile, factors, rows, pitch, addend)
            return
        self.by_row("Mul", tile, tile, factors, rows, pitch)
        if addend is not None:
            self.k.Add(tile, tile, addend, rows * pitch)
