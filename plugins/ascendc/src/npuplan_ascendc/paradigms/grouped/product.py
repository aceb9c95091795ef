"""The tiles of all groups: their tiling, their order, and the sums of one."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, maximum, minimum
from npuplan.microscaling import PAIR
from npuplan.program import BLOCK_IDX, View
from npuplan_ascendc.paradigms.grouped.groups import TILE_HEIGHTS, Dealer, Group, Groups
from npuplan_ascendc.paradigms.grouped.tensors import Tensors
from npuplan_ascendc.stock import grouped as stock
from npuplan_ascendc.stock.matmul import Product as StockProduct
from npuplan_ascendc.tiles import Piece, product_tiling, waves
from npuplan_ascendc.tiles.cube import Cube
from npuplan_ascendc.tiles.factors import StoredFactor
from npuplan_ascendc.tiles.matrices import Area
from npuplan_ascendc.tiles.products import Accumulator, swizzled
from npuplan_ascendc.tiles.scaled_factors import MxMatrices, mx_accumulator, scale_l1_bytes


@dataclass(frozen=True)
class _Extents(product_tiling.Extents):
    """`m` is the longest group's."""

    groups: Groups = field(kw_only=True)

    def row_tiles(self, base_m: Num) -> Num:
        return self.groups.row_tiles(base_m)


def _choose_tiling(k: Builder, tensors: Tensors, reserved_l1_bytes: Num) -> product_tiling.Tiling:
    shape_class, groups = tensors.shape_class, tensors.groups
    longest = StockProduct(
        dtype=shape_class.dtype,
        transpose_a=False,
        transpose_b=shape_class.transpose_weight,
        has_bias=any(step.kind == "add" for step in shape_class.steps),
        batch=groups.busy,
        m=groups.longest,
        n=tensors.n,
        k=tensors.depth,
        column_unit=tensors.column_unit,
    )
    extents = _Extents(
        longest.dtype, longest.batch, longest.m, longest.n, longest.k, longest.column_unit, groups=groups
    )
    extents = replace(extents, tallest=TILE_HEIGHTS[-1])
    if shape_class.mx_scales:
        extents = replace(extents, depth_unit=PAIR, mmad_unit=PAIR)
        reserved_l1_bytes += scale_l1_bytes(k.target)
    return product_tiling.choose(k, extents, stock.tiling(longest, k.target), False, reserved_l1_bytes)


def _accumulator(k: Builder, tensors: Tensors, tiling: product_tiling.Tiling) -> Accumulator:
    shape_class = tensors.shape_class
    rows_along_k = not shape_class.transpose_weight
    if tensors.mx_scales:
        x_scales, weight_scales = tensors.mx_scales
        left = MxMatrices(tensors.x, x_scales, transposed=False)
        return mx_accumulator(k, tiling, left, MxMatrices(tensors.weight, weight_scales, rows_along_k))
    sizes = tiling.block_sizes(shape_class.dtype)
    cube = Cube(k, shape_class.dtype, shape_class.sum_dtype, *sizes, tensors.weight.view.dtype)
    x = StoredFactor(cube, tiling.a_panels, tensors.x, transposed=False)
    weight = StoredFactor(cube, tiling.b_panels, tensors.weight, rows_along_k)
    return Accumulator(cube, x, weight, tiling)


class Product:
    def __init__(self, k: Builder, tensors: Tensors, reserved_l1_bytes: Num = 0) -> None:
        self.k = k
        self.tensors = tensors
        self.tiling = tiling = _choose_tiling(k, tensors, reserved_l1_bytes)
        self._planned_row_tiles = tensors.groups.row_tiles(tiling.base_m)
        across = ceil_div(tensors.n, tiling.base_n)
        self._across = k.let("tiles_across", across)
        self.blocks = k.let("blocks", k.block_dim)
        self._dealer = Dealer(tensors.groups, "tile", BLOCK_IDX, self.blocks, self._planned_row_tiles * across)

        self._accumulator = _accumulator(k, tensors, tiling)
        self.cube = self._accumulator.cube
        self._declare_reuse(across)

    def _declare_reuse(self, across: Num) -> None:
        """A band of x is read again by each wave that crosses it, and a group's weight by each of its bands."""
        k, tensors, tiling = self.k, self.tensors, self.tiling
        groups = tensors.groups
        line_bytes = dtypes.nbytes(tensors.shape_class.dtype, tensors.depth)
        band_rows = minimum(tiling.swizzle * tiling.base_m, groups.longest)
        wave_across = maximum(k.block_dim / tiling.swizzle, 1)
        wave_bytes = (band_rows + minimum(wave_across * tiling.base_n, tensors.n)) * line_bytes
        k.sweeps(tensors.x.view, maximum(across / wave_across, 1), wave_bytes)
        later_bands = maximum(self._planned_row_tiles / tiling.swizzle - groups.busy, 0)
        k.sweeps(tensors.weight.view, 1 + later_bands / groups.count, (band_rows + tensors.n) * line_bytes)

    @contextlib.contextmanager
    def each_tile(self) -> Iterator[tuple[Num, Area]]:
        """Each of this block's waves, and its tile. An empty group has no tiles, so its weight is not read."""
        k, groups, tiling = self.k, self.tensors.groups, self.tiling
        with groups.each() as group:
            most_down = ceil_div(groups.longest, tiling.base_m)
            down = k.let("tiles_down", ceil_div(group.rows.count, tiling.base_m), most_down, most_down)
            with self._dealer.tasks(self._dealer.share(down * self._across)) as task:
                place = swizzled(k, task.number, down, self._across, tiling.swizzle)
                rows = self._rows(group, place.row)
                columns = waves.piece(k, "n", place.column, self.tensors.n, tiling.base_n, self._dealer.waves)
                yield task.wave, Area(group.number, rows.start, rows.count, columns.start, columns.count)

    def _rows(self, group: Group, index: Num) -> Piece:
        """One piece of a group's rows. As in `waves.piece`, the slowest core has a full one in one of its waves."""
        k, groups, height = self.k, self.tensors.groups, self.tiling.base_m
        full = minimum(height, groups.longest)
        mean = groups.rows / self._planned_row_tiles
        start = k.let("m_start", group.rows.start + index * height, mean=0, most=0)
        count = minimum(height, group.rows.count - index * height)
        return Piece(start, k.let("m_count", count, mean + (full - mean) / self._dealer.waves, full))

    def accumulate(self, area: Area, bias: View | None = None) -> None:
        """A tile's sums, into L0C."""
        self._accumulator.accumulate(area, Piece(0, self.tensors.depth), bias)
