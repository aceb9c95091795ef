"""Factors in an MX format, whose scales go with them through L1 to the tables beside L0A and L0B.

Panels and blocks are declared as bytes. A panel's scales follow its elements in one tile of L1.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan import Target, UnsupportedError, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, where
from npuplan.microscaling import GROUP, PAIR
from npuplan.program import BLOCK_BYTES, View
from npuplan_ascendc.isa.cube.fractals import FRACTAL_BYTES, SIDE
from npuplan_ascendc.tiles.cube import BlockSizes, Cube, Load, Panel
from npuplan_ascendc.tiles.factors import POSITIONS, Factor, Panels, copy_panel
from npuplan_ascendc.tiles.grids import Piece
from npuplan_ascendc.tiles.matrices import Area, FractalMatrices, Matrices
from npuplan_ascendc.tiles.product_tiling import Tiling
from npuplan_ascendc.tiles.products import Accumulator
from npuplan_ascendc.tiles.streams import Stream

_BYTE = "uint8"
_HALF_WORD = "uint16"  # a pair of scales is copied as one of these, and Fill takes no narrower type


def require_mx(target: Target, dtype: str) -> None:
    if not target.arch.facts.register_vector or not target.arch.supports("LoadData", dtype):
        raise UnsupportedError(f"the cube of {target.arch.npu_arch} has no MX formats, so no {dtype}; use int8")


def scale_l1_bytes(target: Target) -> int:
    """The most of L1 that scales can take."""
    return target.soc.memories["L1"] // GROUP


def _strip_width(dtype: str) -> int:
    """Elements in one block."""
    return BLOCK_BYTES * 8 // dtypes.BITS[dtype]


class MxCube(Cube):
    """It multiplies by the scales that a `ScaledFactor` has loaded."""

    least_rows = 1

    def __init__(self, k: Builder, a_dtype: str, b_dtype: str, sizes: BlockSizes) -> None:
        super().__init__(k, _BYTE, "float32", *sizes)
        self._a_dtype = a_dtype
        self._b_dtype = b_dtype

    def mmad(self, a: View, b: View, m: Num, n: Num, depth: Num, starts: Num, bias: View | None, flag: Num) -> None:
        left = a.reinterpret(self._a_dtype)
        right = b.reinterpret(self._b_dtype)
        self.k.MmadMx(self.sums, left, right, m, n, align_up(depth, PAIR), starts, bias, flag, gemv=False)


class PanelScales(NamedTuple):
    view: View
    pairs: Num  # from one fractal of rows to the next


@dataclass(frozen=True, kw_only=True)
class _ScaledPanel(Panel):
    dtype: str
    scales: PanelScales

    def loader(self, k: Builder, rows: Num, depth: Piece) -> Load:
        width = _strip_width(self.dtype)
        tall = ceil_div(rows, SIDE)
        pairs = ceil_div(depth.count, PAIR)
        deep = pairs * (PAIR // width)  # strips of the block
        source = self.view.reinterpret(self.dtype)
        strides = {"src_stride": self.pitch // SIDE, "dst_stride": tall}
        scales = {
            "scales": self.scales.view,
            "scale_rows": tall,
            "scale_columns": pairs,
            "scale_src_stride": self.scales.pairs,
            "scale_dst_stride": pairs,
            "first_scale_column": depth.start // PAIR,
        }

        def load(block: View) -> None:
            first_strip = depth.start // width
            k.LoadDataMx(
                block.reinterpret(self.dtype), source, tall, deep, first_strip=first_strip, **strides, **scales
            )

        def load_transposed(block: View) -> None:
            """Fractals turn in squares. If the rows end inside one, each strip overwrites the spare ones before it."""
            square = width // SIDE
            across = ceil_div(rows, width)
            at_once = where(eq(tall % square, 0), deep, 1)
            first_row = depth.start // SIDE
            turned = {"transpose": True, **strides}
            whole = block.reinterpret(self.dtype)
            k.LoadDataMx(whole, source, at_once * square, across, first_row=first_row, **turned, **scales)
            with k.loop("strip", deep - at_once) as index:
                strip = index + 1
                k.PipeBarrier("MTE1")
                rest = block[strip * tall * FRACTAL_BYTES].reinterpret(self.dtype)
                k.LoadData2DV2(rest, source, square, across, first_row=first_row + strip * square, **turned)

        return load_transposed if self.transposed else load


class MxMatrices(NamedTuple):
    """A factor in GM. It is `transposed` if its rows run along k, and then so do those of its scales."""

    elements: Matrices | FractalMatrices
    scales: Matrices
    transposed: bool


class ScaledFactor(Factor):
    def __init__(self, cube: MxCube, panels: Panels, stored: MxMatrices) -> None:
        matrices, scales, transposed = stored
        self._cube = cube
        self._dtype = matrices.view.dtype
        self._transposed = transposed
        columns = dtypes.nbytes(self._dtype, matrices.columns)
        self._bytes = replace(matrices, view=matrices.view.reinterpret(_BYTE), columns=columns)
        self._scales = scales
        self._pitch = panels.depth if transposed else panels.side
        self._pairs = panels.depth // PAIR
        self._element_bytes = align_up(panels.side, _strip_width(self._dtype)) * dtypes.nbytes(
            self._dtype, panels.depth
        )
        size = self._element_bytes + panels.side * panels.depth // GROUP
        self._stream = Stream(cube.k, f"{panels.name}1", POSITIONS[panels.name], _BYTE, size, panels.buffers)

    def load(self, area: Area) -> None:
        stored = area.transposed() if self._transposed else area
        in_bytes = stored._replace(
            left=dtypes.nbytes(self._dtype, stored.left), columns=dtypes.nbytes(self._dtype, stored.columns)
        )
        with self._stream.producing() as panel:
            copy_panel(self._cube, panel, self._bytes, in_bytes, self._pitch)
            self._pad(panel, area)
            self._copy_scales(panel[self._element_bytes].reinterpret(_HALF_WORD), area)

    def _pad(self, panel: View, area: Area) -> None:
        """Zeros up to a whole pair of groups along k. The copy has filled the last strip that it wrote."""
        k = self._cube.k
        width = _strip_width(self._dtype)
        depth = area.columns
        spare = align_up(depth, PAIR) - depth
        if self._transposed:
            with k.when(spare > 0):
                rest = panel[depth * BLOCK_BYTES].reinterpret(_HALF_WORD)
                k.Fill(rest, 0, ceil_div(area.rows, width), spare, self._pitch - spare)
        elif width < PAIR:
            with k.when(spare >= width):
                rest = panel[ceil_div(depth, width) * self._pitch * BLOCK_BYTES].reinterpret(_HALF_WORD)
                k.Fill(rest, 0, 1, area.rows)

    def _copy_scales(self, dst: View, area: Area) -> None:
        """In L1 they are the Nz form of a matrix of pairs, whose rows run along k."""
        scales = self._scales
        pairs = Area(area.batch, area.left // PAIR, ceil_div(area.columns, PAIR), area.top, area.rows)
        stored = pairs if self._transposed else pairs.transposed()
        pitch = scales.columns // 2
        first = (scales.batches.index(area.batch) * scales.rows + stored.top) * pitch + stored.left
        source = scales.view.reinterpret(_HALF_WORD)[first]
        column_major = not self._transposed
        self._cube.k.DataCopyToNz(dst, source, pairs.rows, pairs.columns, pitch, self._pairs, column_major=column_major)

    @contextlib.contextmanager
    def consuming(self) -> Iterator[Panel]:
        with self._stream.consuming() as panel:
            scales = PanelScales(panel[self._element_bytes].reinterpret("float8_e8m0"), self._pairs)
            yield _ScaledPanel(panel, self._pitch, self._transposed, dtype=self._dtype, scales=scales)


def mx_accumulator(k: Builder, tiling: Tiling, a: MxMatrices, b: MxMatrices) -> Accumulator:
    a_dtype = a.elements.view.dtype
    cube = MxCube(k, a_dtype, b.elements.view.dtype, tiling.block_sizes(a_dtype))
    return Accumulator(cube, ScaledFactor(cube, tiling.a_panels, a), ScaledFactor(cube, tiling.b_panels, b), tiling)
