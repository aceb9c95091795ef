"""One band of quantised weights in UB, from whole numbers in rows to floats in the cube's strips.

A strip has one spare row, which keeps neighbouring strips in different banks.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div
from npuplan.program import View
from npuplan_ascendc.isa.cube import dequantise_rows
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, RowCalls

MOST_ROWS = 128  # of a band
LINE = MOST_ROWS * SIDE  # elements: the scales of a band, at most one block for each row


class Lines(NamedTuple):
    """The scales and offsets of a band, in UB."""

    scales: View
    offsets: View | None
    row_step: int | None  # elements from one row's value to the next; None if there is one for each column

    @classmethod
    def of(cls, views: Sequence[View], row_step: int | None) -> Lines:
        scales, *offsets = views
        return cls(scales, offsets[0] if offsets else None, row_step)


class Band(NamedTuple):
    rows: Num
    columns: Num
    pitch: Num  # of the whole numbers, in elements


class InRegisters:
    """One pass over int8, in the result's dtype."""

    elements = 16384  # of a band; our choice, which takes under half of UB
    pitch_unit = dequantise_rows.LANES

    def __init__(self, k: Builder) -> None:
        self.k = k

    def prepare(self, lines: Lines, count: Num) -> Lines:
        return lines

    def convert(self, strips: View, whole_numbers: View, lines: Lines, band: Band) -> None:
        columns = align_up(band.columns, SIDE)
        scales, offsets, row_step = lines
        self.k.DequantiseRows(strips, whole_numbers, scales, offsets, band.rows, columns, band.pitch, row_step)


class InUb:
    """A call for each step, in float32."""

    elements = 8192  # of a band; our choice, which takes about half of UB
    pitch_unit = LANES

    def __init__(self, k: Builder, weight_dtype: str, has_offsets: bool) -> None:
        self.k = k
        self._is_packed = dtypes.is_packed(weight_dtype)
        self._calls = RowCalls(k, MOST_ROWS)
        self._floats = k.buf("floats", "float32", self.elements)
        self._scales = k.buf("wide_scales", "float32", LINE)
        self._offsets = k.buf("wide_offsets", "float32", LINE) if has_offsets else None

    def prepare(self, lines: Lines, count: Num) -> Lines:
        """The lines as `convert` takes them. Each has `count` elements."""
        self.k.Cast(self._scales, lines.scales, "NONE", count)
        if self._offsets is not None:
            self.k.Cast(self._offsets, lines.offsets, "NONE", count)
        return Lines(self._scales, self._offsets, lines.row_step)

    def convert(self, strips: View, whole_numbers: View, lines: Lines, band: Band) -> None:
        k = self.k
        count = band.rows * band.pitch
        halves = strips.reinterpret("float16")  # no Cast takes these whole numbers straight to float32
        if self._is_packed:
            k.CastPacked(halves, whole_numbers.reinterpret("uint8"), "NONE", count, "float16", "int4")
        else:
            k.Cast(halves, whole_numbers, "NONE", count)
        k.Cast(self._floats, halves, "NONE", count)
        if lines.offsets is not None:
            self._apply("Add", lines.offsets, lines.row_step, band)
        self._apply("Mul", lines.scales, lines.row_step, band)
        strip_rows = band.rows + 1
        strides = {"blk": (strip_rows, 1), "rep": (1, band.pitch // BLOCK_LANES)}
        with k.loop("lane", ceil_div(band.columns, LANES)) as lane:
            first, width = k.chunk("lane", lane, align_up(band.columns, SIDE), LANES)
            k.Cast(strips[first * strip_rows], self._floats[first], "RINT", width, repeats=band.rows, **strides)

    def _apply(self, call: str, values: View, row_step: int | None, band: Band) -> None:
        k = self.k
        floats = self._floats
        if row_step is None:
            self._calls.by_column(call, floats, floats, values, band.rows, band.columns)
        elif row_step == 0:
            k.call(f"{call}s", floats, floats, k.GetValue(values), band.rows * band.pitch)
        elif row_step == 1:
            self._calls.by_row(call, floats, floats, values, band.rows, band.pitch)
        else:  # each row's value fills whole blocks already
            step = band.pitch // BLOCK_LANES
            strides = {"blk": (1, 1, 0), "rep": (step, step, row_step // BLOCK_LANES)}
            with k.loop("lane", band.pitch // LANES) as lane:
                part = floats[lane * LANES]
                k.call(call, part, part, values, LANES, repeats=band.rows, **strides)


def choose(k: Builder, weight_dtype: str, has_offsets: bool) -> InRegisters | InUb:
    if k.target.arch.facts.register_vector and weight_dtype == "int8":
        return InRegisters(k)
    return InUb(k, weight_dtype, has_offsets)
