"""The knobs `tile_rows` and `tile_cols`, and the values that the search tries for them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_down, ceil_div, either, eq, every, maximum, minimum, var, where
from npuplan_ascendc.paradigms.layout.matrix import Matrix
from npuplan_ascendc.paradigms.layout.shape_class import ShapeClass
from npuplan_ascendc.paradigms.layout.whole_blocks import needs_whole_blocks
from npuplan_ascendc.stock.layout import Rule
from npuplan_ascendc.tiles.copies import block
from npuplan_ascendc.tiles.knobs import ladder

# How finely the tile is searched. These are our choices, which the tests compare with brute force.
_SIDE_STEPS = 15  # candidates for each side, where both are long
_STEPS = _SIDE_STEPS * _SIDE_STEPS
_FINEST_RATIO = 24  # the most pieces of a side, to the fewest that two buffers allow
_FINEST_WAVES = 6  # a side is also cut finely enough to make this many waves
_BUSY_BYTES = 8192  # for each core. A smaller tensor may do better on fewer cores, so need not fill whole waves


@dataclass(frozen=True)
class _Side:
    """A side of the matrix. A tile takes a whole number of units of it, each `multiple` long."""

    name: str
    extent: Num
    multiple: int
    longest: Callable[[int], Num]  # that fits UB, given the number of buffers

    @property
    def units(self) -> Num:
        return ceil_div(self.extent, self.multiple)

    def most_units(self, buffers: int) -> Num:
        return maximum(minimum(self.longest(buffers) // self.multiple, self.units), 1)

    def candidate(self, step: Num, steps: Num, other_tiles: Num, cores: Num, fill_waves: Num) -> Num:
        """A length that cuts the side into equal pieces, each of which makes at least `other_tiles` tiles."""
        fewest = ceil_div(self.units, self.most_units(buffers=1))
        fewest_double_buffered = ceil_div(self.units, self.most_units(buffers=2))
        finest = maximum(_FINEST_RATIO * fewest_double_buffered, ceil_div(_FINEST_WAVES * cores, other_tiles))
        pieces = ladder(step, steps, fewest, minimum(self.units, finest))
        tiles = pieces * other_tiles
        nearest_waves = (tiles + cores // 2) // cores
        in_whole_waves = maximum(nearest_waves * cores // other_tiles, fewest)
        pieces = where(every(fill_waves, self.units > steps, tiles > cores), in_whole_waves, pieces)
        return ceil_div(self.units, pieces) * self.multiple

    def knob(self, k: Builder, steps: int, candidate: Num, stock: Num | None, stock_buffers: int) -> Num:
        if stock is not None:
            stock = minimum(ceil_div(stock, self.multiple), self.most_units(stock_buffers)) * self.multiple
        return k.knob(
            f"tile_{self.name}",
            self.multiple,
            self.units * self.multiple,
            (steps, lambda _: candidate),
            multiple=self.multiple,
            stock=stock,
            help=f"{self.name} of the source matrix in one tile",
        )


def tile_sides(
    k: Builder,
    shape_class: ShapeClass,
    matrix: Matrix,
    multiple: int,
    most_rows: Callable[[int], Num],
    most_cols: Callable[[Num, int], Num],
    rule: Rule,
) -> tuple[Num, Num]:
    """The rows and columns of a full tile. `most_rows(buffers)` and `most_cols(rows, buffers)` say what fits UB."""
    cores, unit = k.target.soc.available_vector_cores, block(shape_class.dtype)
    busy = shape_class.elements * dtypes.size(shape_class.dtype) >= cores * _BUSY_BYTES

    def within(knob: Num, extent: Num) -> Num:
        """No longer than the matrix's side; and whole blocks of it, where copies need them."""
        can_take_all = either(not needs_whole_blocks(k), extent < unit, eq(extent * shape_class.width % unit, 0))
        return minimum(knob, where(can_take_all, extent, align_down(extent, unit)))

    # The two sides share the steps of the first knob, so that a short side leaves more of them to the other.
    step = var("tile_rows_step")
    col_units = ceil_div(matrix.cols, multiple)
    side = _Side("rows", matrix.rows, multiple, most_rows)
    row_steps = minimum(side.units, _STEPS // minimum(col_units, _SIDE_STEPS))
    fill_waves = every(busy, col_units <= _SIDE_STEPS)  # else the columns do
    candidate = side.candidate(step % row_steps, row_steps, matrix.batches, cores, fill_waves)
    rows = within(side.knob(k, _STEPS, candidate, rule.rows, rule.buffers), matrix.rows)

    side = _Side("cols", matrix.cols, multiple, lambda buffers: most_cols(rows, buffers))
    other_tiles = matrix.batches * ceil_div(matrix.rows, rows)
    candidate = side.candidate(step // row_steps, _STEPS // row_steps, other_tiles, cores, busy)
    cols = within(side.knob(k, 1, candidate, rule.cols, rule.buffers), matrix.cols)
    return rows, cols
