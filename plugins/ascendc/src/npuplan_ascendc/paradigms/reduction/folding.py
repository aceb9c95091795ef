"""Reducing in UB: a tile is folded to one value for each row, or for each column."""

from __future__ import annotations

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, every, maximum, minimum, negate
from npuplan.program import View
from npuplan_ascendc.isa.reducers import COMBINE, IDENTITY, LANES, WIDE
from npuplan_ascendc.lowering import Scratch
from npuplan_ascendc.paradigms.reduction.tile import BLOCK_ELEMENTS, MAX_STRIDE, Tile, ValueShape
from npuplan_ascendc.paradigms.reduction.vector_calls import (
    copy,
    doublings,
    mean_rows_a_doubling,
    one,
    required,
    strips,
)


def reduce(tile: Tile, reduction: int, src: View, may_overwrite: bool) -> View:
    """One value for each kept element of the tile, in scratch."""
    k = tile.k
    how = tile.shape_class.how(reduction)
    shape = tile.shape(reduction)
    required(k, COMBINE[how], src.dtype)
    one_call = tile.is_one_row and k.target.arch.facts.register_vector
    in_place = may_overwrite and not one_call
    work_scratch = tile.reduce_work if tile.is_one_row else tile.scratch[ValueShape.FULL]
    dst = tile.scratch[shape].take(src.dtype)
    work = src if in_place else work_scratch.take(src.dtype)
    if one_call:
        k.call(f"Reduce{how.title()}", dst, src, work, tile.columns)
    elif shape == ValueShape.PER_COLUMN:
        with k.stage(f"{how}_of_columns"):
            _reduce_columns(tile, how, dst, src, work)
    else:
        with k.stage(f"{how}_of_rows"):
            _fold_to_lanes(tile, how, work, src)
            _reduce_lanes(tile, how, dst, work, tile.scratch[shape])
    if not in_place:
        work_scratch.give(work)
    return dst


def fold_rows(k: Builder, how: str, data: View, rows: Num, pitch: Num) -> None:
    """Combine the rows pairwise, in place, into the first."""
    with doublings(k, rows) as width:
        live = k.let("live_rows", ceil_div(rows, width))
        pairs = k.let("pairs", live // 2, mean_rows_a_doubling(rows))
        k.call(COMBINE[how], data, data, data[(live - pairs) * pitch], pairs * pitch)


def _reduce_columns(tile: Tile, how: str, dst: View, src: View, work: View) -> None:
    k = tile.k
    k.comment(f"The {how} of each column: fold the tile in half until one row is left.")
    rows = tile.rows
    if work != src:  # the first fold also moves the tile into `work`
        rows = k.let("half_rows", ceil_div(tile.rows, 2))
        middle = (rows - 1) * tile.pitch
        copy(k, work[middle], src[middle], tile.computed_columns)
        with k.when(tile.rows > 1, share=1):
            k.call(COMBINE[how], work, src, src[rows * tile.pitch], (tile.rows - rows) * tile.pitch)
    fold_rows(k, how, work, rows, tile.pitch)
    copy(k, dst, work, tile.computed_columns)


def _fold_to_lanes(tile: Tile, how: str, work: View, src: View) -> None:
    """Fold each row of `src` into the first LANES elements of that row of `work`."""
    k = tile.k
    combine = required(k, COMBINE[how], src.dtype, repeat=True)
    k.comment(f"The {how} of a row: fold it into {LANES} lanes, then reduce those.")
    if tile.is_one_row:
        _fold_one_row(tile, combine, work, src)
        return
    with k.when(tile.call_per_row), k.loop("row", tile.rows) as row:
        _fold_one_row(tile, combine, work[row * tile.pitch], src[row * tile.pitch])
    with k.when(negate(tile.call_per_row)):
        stride = tile.pitch // BLOCK_ELEMENTS
        if work != src:
            k.Muls(work, src, one(src.dtype), minimum(tile.columns, LANES), repeats=tile.rows, rep=(stride, stride))
        with strips(k, tile.columns, first=1) as strip:
            k.call(combine, work, src[strip.start], work, strip.count, repeats=tile.rows, rep=(stride, stride, stride))


def _fold_one_row(tile: Tile, combine: str, work: View, src: View) -> None:
    k = tile.k
    columns = tile.columns
    if work != src:
        copy(k, work, src, minimum(columns, LANES))
    repeats = k.let("repeats", columns // LANES, maximum(columns / LANES, 1))
    with k.when(repeats > 1, share=1):
        only_source_moves = (0, LANES // BLOCK_ELEMENTS, 0)  # the repeat strides, in blocks
        k.call(combine, work, src[LANES], work, LANES, repeats=repeats - 1, rep=only_source_moves)
    axis_has_tail = tile.shape_class.extent(tile.column_group) % LANES > 0
    with k.when(every(columns > LANES, columns % LANES > 0), share=axis_has_tail):
        k.call(combine, work, src[repeats * LANES], work, k.let("tail", columns % LANES, LANES / 2))


def _reduce_lanes(tile: Tile, how: str, dst: View, work: View, vectors: Scratch) -> None:
    """Reduce the first LANES elements of each row to one. `vectors` is scratch of the shape of `dst`."""
    k = tile.k
    call = f"WholeReduce{how.title()}"
    lanes = minimum(tile.columns, LANES)
    if work.dtype == WIDE and how != "sum" and not k.target.arch.facts.operands.reduce_values_only:
        _reduce_by_blocks(tile, how, dst, work, lanes)
    elif work.dtype == WIDE or k.target.arch.supports(call, work.dtype):
        k.call(required(k, call, work.dtype), dst, work, lanes, tile.rows, src_rep=tile.pitch // BLOCK_ELEMENTS)
    else:  # no call reduces integers
        _halve_to_block(tile, how, work, lanes)
        _gather_lanes(tile, how, dst, work, lanes, vectors)


def _reduce_by_blocks(tile: Tile, how: str, dst: View, work: View, lanes: Num) -> None:
    """Where reducing a whole repeat writes an index too: reduce each row to one block, then each block."""
    k = tile.k
    blocks = tile.row_blocks.take(WIDE)
    call = required(k, f"BlockReduce{how.title()}", WIDE)
    repeats = ceil_div(tile.rows, BLOCK_ELEMENTS)
    k.Duplicate(blocks, IDENTITY[how], repeats * LANES)
    k.call(call, blocks, work, lanes, tile.rows, src_rep=tile.pitch // BLOCK_ELEMENTS)
    k.call(call, dst, blocks, LANES, repeats)
    tile.row_blocks.give(blocks)


def _halve_to_block(tile: Tile, how: str, work: View, lanes: Num) -> None:
    k = tile.k
    stride = tile.pitch // BLOCK_ELEMENTS
    for half in (LANES // 2, LANES // 4, BLOCK_ELEMENTS):
        count = minimum(lanes, 2 * half) - half
        with k.when(count > 0):
            with k.when(tile.pitch > MAX_STRIDE), k.loop("row", tile.rows) as row:
                start = work[row * tile.pitch]
                k.call(COMBINE[how], start, start, start[half], count)
            with k.when(tile.pitch <= MAX_STRIDE):
                k.call(COMBINE[how], work, work, work[half], count, repeats=tile.rows, rep=(stride, stride, stride))


def _gather_lanes(tile: Tile, how: str, dst: View, work: View, lanes: Num, vectors: Scratch) -> None:
    """Combine the lanes of each row's first block, taking one lane of every row at a time."""
    k = tile.k
    lane_bytes = dtypes.size(WIDE)
    row_starts = vectors.take("int32")
    lane_values = vectors.take(dst.dtype)
    k.call(required(k, "CreateVecIndex", "int32"), row_starts, 0, tile.rows)
    k.Muls(row_starts, row_starts, lane_bytes * tile.pitch, tile.rows)
    offsets = row_starts.reinterpret("uint32")
    k.call(required(k, "Gather", dst.dtype), dst, work, offsets, 0, tile.rows)
    with k.loop("lane", minimum(lanes, BLOCK_ELEMENTS) - 1) as lane:
        k.Gather(lane_values, work, offsets, lane_bytes * (lane + 1), tile.rows)
        k.call(COMBINE[how], dst, dst, lane_values, tile.rows)
    vectors.give(row_starts)
    vectors.give(lane_values)
