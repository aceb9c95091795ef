"""The two halves of a tiled product: which tile a task is, and the sums of one tile."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, minimum
from npuplan.program import View
from npuplan_ascendc.tiles.cube import Cube
from npuplan_ascendc.tiles.factors import DeepFactor, Factor, Panels, StoredFactor
from npuplan_ascendc.tiles.grids import Piece
from npuplan_ascendc.tiles.matrices import Area, FractalMatrices, Matrices
from npuplan_ascendc.tiles.product_tiling import Tiling


class Place(NamedTuple):
    """Of a tile in its matrix, counted in tiles."""

    row: Num
    column: Num


def swizzled(k: Builder, tile: Num, down: Num, across: Num, swizzle: Num) -> Place:
    """The place of one of a matrix's `down` by `across` tiles."""
    k.comment("Tiles go down a band of rows, then across, so that a wave shares its panels in L2.")
    top = k.let("band_top", tile // (swizzle * across) * swizzle)
    height = k.let("band_height", minimum(swizzle, down - top))
    place = k.let("in_band", tile - top * across)
    return Place(top + place % height, place // height)


class PanelPair(NamedTuple):
    """What one step along k takes from each factor."""

    a: Area
    b: Area
    is_first: Num
    is_last: Num


@contextlib.contextmanager
def each_panel(k: Builder, area: Area, depth: Piece, l1_k: Num) -> Iterator[PanelPair]:
    """The steps of a tile through one piece of k."""
    panels = k.let("panels", ceil_div(depth.count, l1_k))
    with k.loop("panel", panels) as panel:
        start, count = k.chunk("k1", panel, depth.count, l1_k)
        a = Area(area.batch, area.top, area.rows, depth.start + start, count)
        b = Area(area.batch, area.left, area.columns, depth.start + start, count)
        yield PanelPair(a, b, eq(panel, 0), eq(panel, panels - 1))


def stored_factor(
    cube: Cube, tiling: Tiling, panels: Panels, matrices: Matrices | FractalMatrices, transposed: bool
) -> Factor:
    """A factor that is copied from GM as it is stored."""
    if panels.depth == tiling.l1_k:
        return StoredFactor(cube, panels, matrices, transposed)
    return DeepFactor(
        cube, panels, matrices, transposed, tiling.l1_k, matrices.rows if transposed else matrices.columns
    )


class Accumulator(NamedTuple):
    """Two factors, and the cube that multiplies them."""

    cube: Cube
    a: Factor
    b: Factor
    tiling: Tiling

    def accumulate(self, area: Area, depth: Piece, bias: View | None = None) -> None:
        """A tile's sums over one piece of k, into L0C."""
        k = self.cube.k
        with each_panel(k, area, depth, self.tiling.l1_k) as pair:
            with k.stage("LoadL1"):
                self.a.load(pair.a)
                self.b.load(pair.b)
            with self.a.consuming() as a, self.b.consuming() as b:
                self.cube.multiply(
                    a,
                    b,
                    area.rows,
                    area.columns,
                    pair.a.columns,
                    self.tiling.base_k,
                    first=pair.is_first,
                    last=pair.is_last,
                    bias=bias,
                )
