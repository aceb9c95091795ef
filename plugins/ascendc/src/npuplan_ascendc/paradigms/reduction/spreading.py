"""Broadcasting in UB: one value for each row, or for each column, is spread over a whole tile."""

from __future__ import annotations

from npuplan.expr import ceil_div, minimum, negate
from npuplan.program import View
from npuplan_ascendc.isa.reducers import LANES, WIDE
from npuplan_ascendc.paradigms.reduction.tile import BLOCK_ELEMENTS, Tile, ValueShape
from npuplan_ascendc.paradigms.reduction.vector_calls import copy, doublings, mean_rows_a_doubling, strips

_SAME_SOURCE_BLOCK = (1, 0)  # the block strides of the destination and the source


def spread(tile: Tile, vector: View, shape: ValueShape) -> View:
    """A full tile of `vector`, in scratch."""
    k = tile.k
    dst = tile.scratch[ValueShape.FULL].take(WIDE)
    if shape == ValueShape.PER_COLUMN:
        with k.stage("RepeatRow"):
            _repeat_row(tile, dst, vector)
    elif tile.in_repeats and k.target.arch.supports("Brcb", WIDE):
        with k.stage("FillRows"):
            _fill_rows(tile, dst, vector)
    else:
        with k.loop("row", tile.rows) as row:
            k.Duplicate(dst[row * tile.pitch], k.GetValue(vector[row]), tile.computed_columns)
    return dst


def _repeat_row(tile: Tile, dst: View, row: View) -> None:
    k = tile.k
    k.comment("Repeat one row down the tile, doubling each time.")
    copy(k, dst, row, tile.computed_columns)
    with doublings(k, tile.rows) as done:
        more = k.let("more_rows", minimum(done, tile.rows - done), mean_rows_a_doubling(tile.rows))
        copy(k, dst[done * tile.pitch], dst, more * tile.pitch)


def _fill_rows(tile: Tile, dst: View, values: View) -> None:
    k = tile.k
    k.comment("Fill each row with its value, by way of one block per row.")
    blocks = tile.row_blocks.take(WIDE)
    if k.target.arch.facts.operands.brcb_uses_reserve:
        tile.scratch[ValueShape.FULL].reserve_for_select()
    k.Brcb(blocks, values, ceil_div(tile.rows, BLOCK_ELEMENTS))
    with k.when(tile.call_per_row), k.loop("row", tile.rows) as row:
        repeats = ceil_div(tile.computed_columns, LANES)
        along_the_row = (LANES // BLOCK_ELEMENTS, 0)  # the repeat strides, in blocks
        source = blocks[row * BLOCK_ELEMENTS]
        k.Muls(dst[row * tile.pitch], source, 1.0, LANES, repeats=repeats, blk=_SAME_SOURCE_BLOCK, rep=along_the_row)
    with k.when(negate(tile.call_per_row)), strips(k, tile.computed_columns) as strip:
        down_the_rows = (tile.pitch // BLOCK_ELEMENTS, 1)
        k.Muls(dst[strip.start], blocks, 1.0, strip.count, repeats=tile.rows, blk=_SAME_SOURCE_BLOCK, rep=down_the_rows)
    tile.row_blocks.give(blocks)
