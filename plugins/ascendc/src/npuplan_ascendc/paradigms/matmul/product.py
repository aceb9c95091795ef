"""A tiled product: the order of its tiles, and the sums of one tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, maximum, minimum, where
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.matmul.tensors import Factors
from npuplan_ascendc.tiles import Piece, waves
from npuplan_ascendc.tiles.cube import Cube, Hf32Cube
from npuplan_ascendc.tiles.factors import Factor
from npuplan_ascendc.tiles.matrices import Area, Matrices
from npuplan_ascendc.tiles.product_tiling import Tiling
from npuplan_ascendc.tiles.products import Accumulator, stored_factor, swizzled
from npuplan_ascendc.tiles.scaled_factors import MxMatrices, mx_accumulator


def plain_cube(k: Builder, factors: Factors, tiling: Tiling, converts_b: bool = False) -> Cube:
    """For factors that have no MX scales."""
    dtype = factors.extents.dtype
    b_dtype = dtype if converts_b else factors.b.view.dtype
    cube_type = Hf32Cube if factors.hf32 else Cube
    return cube_type(k, dtype, factors.sum_dtype, *tiling.block_sizes(dtype), b_dtype)


def _plain(k: Builder, factors: Factors, tiling: Tiling, b: Factor | None) -> Accumulator:
    cube = plain_cube(k, factors, tiling, converts_b=b is not None)
    a = stored_factor(cube, tiling, tiling.a_panels, factors.a, factors.transpose_a)
    b = b or stored_factor(cube, tiling, tiling.b_panels, factors.b, not factors.transpose_b)
    return Accumulator(cube, a, b, tiling)


class Product:
    """`b` is B's way into L1, if the cube core does not copy it as it is stored."""

    def __init__(self, k: Builder, factors: Factors, tiling: Tiling, b: Factor | None = None) -> None:
        self.k = k
        self.factors = factors
        self.tiling = tiling
        extents = factors.extents
        down = ceil_div(extents.m, tiling.base_m)
        across = ceil_div(extents.n, tiling.base_n)
        self._down = k.let("tiles_down", down)
        self._across = k.let("tiles_across", across)
        self.tiles = k.let("tiles", extents.batch * self._down * self._across)
        self.blocks = k.let("blocks", k.block_dim)
        self._waves = ceil_div(self.tiles * tiling.splits, self.blocks)

        if factors.mx_scales:
            a_scales, b_scales = factors.mx_scales
            left = MxMatrices(factors.a, a_scales, factors.transpose_a)
            right = MxMatrices(factors.b, b_scales, not factors.transpose_b)
            accumulator = mx_accumulator(k, tiling, left, right)
        else:
            accumulator = _plain(k, factors, tiling, b)
        self.cube = accumulator.cube
        self.accumulate = accumulator.accumulate
        self._declare_reuse(down, across)

    def _declare_reuse(self, down: Num, across: Num) -> None:
        """A band of A is read again by each wave that crosses it, and B by each band."""
        k, factors, tiling = self.k, self.factors, self.tiling
        extents = factors.extents
        line_bytes = dtypes.nbytes(extents.dtype, extents.depth)
        band_rows = minimum(tiling.swizzle * tiling.base_m, extents.m)
        wave_across = maximum(k.block_dim / tiling.swizzle, 1)
        wave_bytes = (band_rows + minimum(wave_across * tiling.base_n, extents.n)) * line_bytes
        k.sweeps(factors.a.view, maximum(across / wave_across, 1), wave_bytes)
        written_bytes = band_rows * extents.n * dtypes.size(factors.output_dtype)
        band_bytes = (band_rows + extents.n) * line_bytes + written_bytes
        bands = ceil_div(down, tiling.swizzle) * (extents.batch // factors.b.batches.count)
        k.sweeps(factors.b.view, bands, band_bytes)

    def locate(self, tile: Num) -> Area:
        k, extents, tiling = self.k, self.factors.extents, self.tiling
        batch: Num = 0
        if extents.batch != 1:
            batch = k.let("batch", tile // (self._down * self._across))
            tile = k.let("in_batch", tile % (self._down * self._across))
        place = swizzled(k, tile, self._down, self._across, tiling.swizzle)
        rows = waves.piece(k, "m", place.row, extents.m, tiling.base_m, self._waves)
        columns = waves.piece(k, "n", place.column, extents.n, tiling.base_n, self._waves)
        return Area(batch, rows.start, rows.count, columns.start, columns.count)

    @contextlib.contextmanager
    def each_tile(self) -> Iterator[tuple[Num, Area]]:
        """Each of this block's waves, and its tile or, in the last wave, its part of one."""
        k, tail_parts = self.k, self.tiling.tail_parts
        if tail_parts == 1:
            with waves.deal(k, "tile", self.tiles, self.blocks) as (wave, tile):
                yield wave, self.locate(tile)
            return
        whole_waves = (self.tiles - 1) // self.blocks
        whole_tiles = k.let("whole_tiles", whole_waves * self.blocks)
        tasks = k.let("tasks", whole_tiles + (self.tiles - whole_tiles) * tail_parts)
        with waves.deal(k, "task", tasks, self.blocks) as (wave, task):
            in_tail = k.let("in_tail", maximum(task - whole_tiles, 0))
            area = self.locate(k.let("tile", minimum(task, whole_tiles) + in_tail // tail_parts))
            parts = k.let("parts", where(task < whole_tiles, 1, tail_parts))
            height = k.let("part_height", align_up(ceil_div(area.rows, parts), SIDE))
            skipped = k.let("part_start", in_tail % tail_parts * height, mean=0, most=0)
            # The slowest core has a part in each wave after the whole ones, and all cores together have every row.
            all_waves = ceil_div(tasks, self.blocks)
            part_share = align_up(ceil_div(self.tiling.base_m, tail_parts), SIDE) / self.tiling.base_m
            slowest_share = (whole_waves + part_share * (all_waves - whole_waves)) / all_waves
            mean_rows = area.rows * maximum(slowest_share, self.tiles / tasks)
            rows = k.let("part_rows", minimum(height, area.rows - skipped), mean_rows, area.rows)
            with k.when(rows > 0, 1):
                yield wave, area._replace(top=area.top + skipped, rows=rows)

    def sum_parts(self, first_part: Matrices) -> Num:
        """The cube cores' phase when k is split: each part's sums to GM, one part after another. Gives their number."""
        k, extents = self.k, self.factors.extents
        part_size = extents.batch * extents.m * extents.n
        split_depth = k.let("split_depth", self.tiling.split_depth)
        parts = k.let("parts", self.tiling.splits)
        with k.section("cube"), waves.deal(k, "task", self.tiles * parts, self.blocks) as (_, task):
            part = k.let("split", task // self.tiles)
            area = self.locate(k.let("tile", task % self.tiles))
            self.accumulate(area, Piece(*k.chunk("k", part, extents.depth, split_depth)))
            self.cube.drain(replace(first_part, view=first_part.view[part * part_size]).part(area))
        return parts
