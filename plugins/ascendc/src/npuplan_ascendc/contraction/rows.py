"""Vector calls between a tile of 32-bit values and a value for each of its rows or columns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, ceil_div
from npuplan.program import View
from npuplan_ascendc.cube_instructions.row_functions import LANES

PER_BLOCK = 8


def convert(k: Builder, dst: View, src: View, count: Num) -> None:
    """`src` rounded to the dtype of `dst`, or just copied."""
    if dst.dtype == src.dtype:
        k.Adds(dst, src, 0, count)
        return
    modes = k.target.arch.cast_modes(src.dtype, dst.dtype)
    if not modes or (dtypes.is_float(src.dtype) != dtypes.is_float(dst.dtype) and dst.dtype != "float32"):
        raise UnsupportedError(
            f"{k.target.arch.npu_arch} cannot finish a product by casting {src.dtype} to {dst.dtype}"
        )
    k.Cast(dst, src, "RINT" if "RINT" in modes else modes[0], count)


class Rows:
    """Tiles of at most `most` rows. A repeat covers 64 columns of one row, so wider tiles go strip by strip."""

    def __init__(self, k: Builder, most: Num) -> None:
        self.k, self.most, self.in_registers = k, most, bool(k.target.arch.facts["register_vector"])
        self._spread: View | None = None

    def pitch(self, columns: Num) -> Num:
        """Rows are whole registers, or whole blocks even as 16-bit values."""
        return align_up(columns, LANES if self.in_registers else 16)

    @contextlib.contextmanager
    def strips(self, columns: Num) -> Iterator[tuple[Num, Num]]:
        """The first column and the width of each strip."""
        with self.k.loop("strip", ceil_div(columns, LANES)) as strip:
            yield self.k.chunk("lane", strip, columns, LANES)

    def pad(self, tile: View, value: Num, rows: Num, columns: Num) -> None:
        """Fill each row past its last block: arithmetic on arbitrary bytes could raise the overflow flag."""
        k, pitch, filled = self.k, self.pitch(columns), align_up(columns, PER_BLOCK)
        with k.when(filled < pitch, 0):
            k.Duplicate(tile[filled], value, pitch - filled, repeats=rows, rep=(pitch // PER_BLOCK,))

    def spread(self, values: View, rows: Num) -> View:
        """Each row's value as a block."""
        if not self.k.target.arch.supports("Brcb", "float32", True):
            raise UnsupportedError(f"{self.k.target.arch.npu_arch} has no Brcb, which a scale for each row needs")
        self._spread = self._spread or self.k.buf("row_blocks", "float32", align_up(self.most, PER_BLOCK) * PER_BLOCK)
        self.k.Brcb(self._spread, values, ceil_div(rows, PER_BLOCK))
        return self._spread

    def by_row(self, call: str, tile: View, values: View, rows: Num, pitch: Num) -> None:
        blocks, step = self.spread(values, rows), pitch // PER_BLOCK
        with self.strips(pitch) as (first, width):
            self.k.call(call, tile[first], tile[first], blocks, width, repeats=rows, blk=(1, 1, 0), rep=(step, step, 1))

    def by_column(self, call: str, tile: View, values: View, rows: Num, columns: Num) -> None:
        step = self.pitch(columns) // PER_BLOCK
        with self.strips(columns) as (first, width):
            self.k.call(call, tile[first], tile[first], values[first], width, repeats=rows, rep=(step, step, 0))

    def scale(self, tile: View, factors: View, rows: Num, pitch: Num, addend: View | None = None) -> None:
        """tile = tile * factors[row] + addend"""
        if self.in_registers:
            self.k.ScaleRows(tile, tile, factors, rows, pitch, addend)
            return
        self.by_row("Mul", tile, factors, rows, pitch)
        if addend is not None:
            self.k.Add(tile, tile, addend, rows * pitch)
