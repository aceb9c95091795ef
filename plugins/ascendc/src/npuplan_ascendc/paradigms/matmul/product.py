"""A tiled product: the order of its tiles, and the sums of one tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, maximum, minimum
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import square
from npuplan_ascendc.paradigms.matmul.tensors import Tensors
from npuplan_ascendc.paradigms.matmul.tiling import Tiling
from npuplan_ascendc.tiles import Piece, Stream, consuming, waves
from npuplan_ascendc.tiles.cube import Cube, Panel
from npuplan_ascendc.tiles.matrices import Area


class Product:
    def __init__(self, k: Builder, tensors: Tensors, tiling: Tiling) -> None:
        self.k = k
        self.tensors = tensors
        self.tiling = tiling
        down = ceil_div(tensors.m, tiling.base_m)
        across = ceil_div(tensors.n, tiling.base_n)
        self._down = k.let("tiles_down", down)
        self._across = k.let("tiles_across", across)
        self.tiles = k.let("tiles", tensors.batch * self._down * self._across)
        self.blocks = k.let("blocks", k.block_dim)
        self._waves = ceil_div(self.tiles * tiling.splits, self.blocks)

        dtype, sum_dtype = tensors.shape_class.dtype, tensors.shape_class.sum_dtype
        rows = align_up(tiling.base_m, square(dtype))
        columns = align_up(tiling.base_n, square(dtype))
        self._a_panels = Stream(k, "a1", "A1", dtype, rows * tiling.l1_k, tiling.buffers)
        self._b_panels = Stream(k, "b1", "B1", dtype, columns * tiling.l1_k, tiling.buffers)
        sums = tiling.base_m * tiling.base_n
        self.cube = Cube(k, dtype, sum_dtype, rows * tiling.base_k, columns * tiling.base_k, sums)
        self._declare_reuse(down, across)

    def _declare_reuse(self, down: Num, across: Num) -> None:
        """A band of A is read again by each wave that crosses it, and B by each band."""
        k, tensors, tiling = self.k, self.tensors, self.tiling
        line_bytes = tensors.depth * dtypes.size(tensors.shape_class.dtype)
        band_rows = minimum(tiling.swizzle * tiling.base_m, tensors.m)
        wave_across = maximum(k.block_dim / tiling.swizzle, 1)
        wave_bytes = (band_rows + minimum(wave_across * tiling.base_n, tensors.n)) * line_bytes
        k.sweeps(tensors.a.view, maximum(across / wave_across, 1), wave_bytes)
        written_bytes = band_rows * tensors.n * dtypes.size(tensors.output.view.dtype)
        band_bytes = (band_rows + tensors.n) * line_bytes + written_bytes
        bands = ceil_div(down, tiling.swizzle) * (tensors.batch // tensors.b.batches.count)
        k.sweeps(tensors.b.view, bands, band_bytes)

    def locate(self, tile: Num) -> Area:
        k, tensors, tiling = self.k, self.tensors, self.tiling
        batch: Num = 0
        if tensors.batch != 1:
            batch = k.let("batch", tile // (self._down * self._across))
            tile = k.let("in_batch", tile % (self._down * self._across))
        k.comment("Tiles go down a band of rows, then across, so that a wave shares its panels in L2.")
        top = k.let("band_top", tile // (tiling.swizzle * self._across) * tiling.swizzle)
        height = k.let("band_height", minimum(tiling.swizzle, self._down - top))
        place = k.let("in_band", tile - top * self._across)
        rows = waves.piece(k, "m", top + place % height, tensors.m, tiling.base_m, self._waves)
        columns = waves.piece(k, "n", place // height, tensors.n, tiling.base_n, self._waves)
        return Area(batch, rows.start, rows.count, columns.start, columns.count)

    @contextlib.contextmanager
    def each_tile(self) -> Iterator[tuple[Num, Area]]:
        """Each of this block's waves, and its tile."""
        with waves.deal(self.k, "tile", self.tiles, self.blocks) as (wave, tile):
            yield wave, self.locate(tile)

    def accumulate(self, area: Area, depth: Piece, bias: View | None = None) -> None:
        """The tile's sums over one piece of k, into L0C."""
        k, tensors, tiling = self.k, self.tensors, self.tiling
        # A panel is transposed if its rows in GM run along k.
        a_transposed = tensors.shape_class.a.transposed
        b_transposed = not tensors.shape_class.b.transposed
        a_pitch = tiling.l1_k if a_transposed else tiling.base_m
        b_pitch = tiling.l1_k if b_transposed else tiling.base_n
        panels = k.let("panels", ceil_div(depth.count, tiling.l1_k))
        with k.loop("panel", panels) as panel:
            start, count = k.chunk("k1", panel, depth.count, tiling.l1_k)
            a_area = Area(area.batch, area.top, area.rows, depth.start + start, count)
            b_area = Area(area.batch, area.left, area.columns, depth.start + start, count)
            with k.stage("LoadL1"):
                with self._a_panels.producing() as a:
                    self.cube.fetch(a, tensors.a.part(a_area.transposed() if a_transposed else a_area), a_pitch)
                with self._b_panels.producing() as b:
                    self.cube.fetch(b, tensors.b.part(b_area.transposed() if b_transposed else b_area), b_pitch)
            with consuming([self._a_panels, self._b_panels]) as (a, b):
                self.cube.multiply(
                    Panel(a, a_pitch, a_transposed),
                    Panel(b, b_pitch, b_transposed),
                    area.rows,
                    area.columns,
                    count,
                    tiling.base_k,
                    first=eq(panel, 0),
                    last=eq(panel, panels - 1),
                    bias=bias,
                )
