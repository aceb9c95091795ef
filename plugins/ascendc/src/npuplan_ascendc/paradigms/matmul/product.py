"""A tiled product: the order of its tiles, and the sums of one tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, maximum, minimum
from npuplan_ascendc.paradigms.matmul.tensors import Tensors
from npuplan_ascendc.tiles import waves
from npuplan_ascendc.tiles.cube import Cube
from npuplan_ascendc.tiles.factors import StoredFactor
from npuplan_ascendc.tiles.matrices import Area
from npuplan_ascendc.tiles.product_tiling import Tiling
from npuplan_ascendc.tiles.products import Accumulator, swizzled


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

        shape_class = tensors.shape_class
        self.cube = Cube(k, shape_class.dtype, shape_class.sum_dtype, *tiling.block_sizes(shape_class.dtype))
        a = StoredFactor(self.cube, tiling.a_panels, tensors.a, shape_class.a.transposed)
        b = StoredFactor(self.cube, tiling.b_panels, tensors.b, not shape_class.b.transposed)
        self.accumulate = Accumulator(self.cube, a, b, tiling).accumulate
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
        place = swizzled(k, tile, self._down, self._across, tiling.swizzle)
        rows = waves.piece(k, "m", place.row, tensors.m, tiling.base_m, self._waves)
        columns = waves.piece(k, "n", place.column, tensors.n, tiling.base_n, self._waves)
        return Area(batch, rows.start, rows.count, columns.start, columns.count)

    @contextlib.contextmanager
    def each_tile(self) -> Iterator[tuple[Num, Area]]:
        """Each of this block's waves, and its tile."""
        with waves.deal(self.k, "tile", self.tiles, self.blocks) as (wave, tile):
            yield wave, self.locate(tile)
