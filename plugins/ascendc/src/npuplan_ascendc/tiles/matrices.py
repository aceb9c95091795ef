"""Batches of matrices in GM, and the areas of them that tiles cover."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div
from npuplan.formats import FRACTAL_ROWS, strip_width
from npuplan.program import View
from npuplan_ascendc.tiles.views import Strided


class Area(NamedTuple):
    """A rectangle of the matrix of one batch."""

    batch: Num
    top: Num
    rows: Num
    left: Num
    columns: Num

    def transposed(self) -> Area:
        return Area(self.batch, self.left, self.columns, self.top, self.rows)


@dataclass(frozen=True)
class Batches:
    """The batch axes of a result. `present` says which of them a tensor has; it is broadcast along the others."""

    extents: tuple[Num, ...]
    present: tuple[bool, ...]

    @property
    def count(self) -> Num:
        """The matrices in the tensor."""
        return math.prod(extent for extent, present in zip(self.extents, self.present, strict=True) if present)

    def index(self, batch: Num) -> Num:
        """Which of the tensor's matrices serves a batch of the result."""
        if all(self.present):
            return batch
        index: Num = 0
        for axis, extent in enumerate(self.extents):
            if self.present[axis]:
                position = batch // math.prod(self.extents[axis + 1 :]) % extent
                index = index * extent + position
        return index


@dataclass(frozen=True)
class Matrices:
    """A dense tensor of matrices. If `rows` or `columns` is the number 1, it is broadcast along that axis."""

    view: View
    batches: Batches
    rows: Num
    columns: Num
    interleaved: bool = False  # the tensor is rows by matrices by columns

    @property
    def pitch(self) -> Num:
        """Elements from one row of a matrix to the next."""
        return self.batches.count * self.columns if self.interleaved else self.columns

    def part(self, area: Area) -> Strided:
        """The elements that serve an area."""
        if self.interleaved:
            first = area.top * self.pitch + self.batches.index(area.batch) * self.columns + area.left
            return Strided(self.view[first], area.columns, area.rows, self.pitch)
        top, rows = (0, 1) if self.rows == 1 else (area.top, area.rows)
        left, columns = (0, 1) if self.columns == 1 else (area.left, area.columns)
        start = self.view[(self.batches.index(area.batch) * self.rows + top) * self.columns + left]
        if self.columns == 1:  # one value for each row, so they lie end to end
            return Strided(start, rows)
        return Strided(start, columns, rows, self.columns)


@dataclass(frozen=True)
class FractalMatrices:
    """A tensor of matrices in FRACTAL_NZ. `rows` and `columns` are the logical extents."""

    view: View
    batches: Batches
    rows: Num
    columns: Num

    @staticmethod
    def elements(dtype: str, rows: Num, columns: Num) -> Num:
        """Of one matrix, with its padding."""
        return align_up(rows, FRACTAL_ROWS) * align_up(columns, strip_width(dtype))

    def strips(self, area: Area) -> Strided:
        """One run for each strip that an area crosses. The area must start on a strip."""
        width = strip_width(self.view.dtype)
        height = align_up(self.rows, FRACTAL_ROWS)
        matrix = self.batches.index(area.batch) * self.elements(self.view.dtype, self.rows, self.columns)
        start = self.view[matrix + area.left * height + area.top * width]
        return Strided(start, area.rows * width, ceil_div(area.columns, width), height * width)


@dataclass(frozen=True, kw_only=True)
class ConvertedMatrices(Matrices):
    """Matrices of which the kernel makes a copy in FRACTAL_NZ, if their sizes call for one."""

    fractals: FractalMatrices
    is_converted: Num


def rows_to_strips(k: Builder, strips: View, tile: View, area: Area, pitch: Num, height: Num) -> None:
    """Rearranges an area in UB, from rows that are `pitch` apart to strips of FRACTAL_NZ that have `height` rows."""
    width = strip_width(tile.dtype)
    with k.loop("strip", ceil_div(area.columns, width)) as strip:
        k.DataCopy(strips[strip * height * width], tile[strip * width], width, area.rows, pitch, width)
