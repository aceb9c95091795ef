"""The choices of attention's tiling, and the candidates for each."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, either, eq, maximum, minimum, total, where
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.paradigms.attention.tensors import MAX_BLOCK_M, Tensors
from npuplan_ascendc.stock import attention as stock
from npuplan_ascendc.tiles import waves
from npuplan_ascendc.tiles.knobs import ladder

# These are our own choices. Tests compare the candidates with a search of every tiling.
MAX_BLOCK_N = 512  # keys
_STEPS = 8  # candidates of one kind
_FINE_WIDTHS = 16  # candidates for block_n that are one fractal apart; wider ones are one repeat apart
_WIDTHS = _FINE_WIDTHS + (MAX_BLOCK_N - _FINE_WIDTHS * SIDE) // LANES
_WHOLE_REPEAT_WIDTHS = 2  # candidates for block_n, when keys are split, that are not made to cut a part evenly


@dataclass(frozen=True)
class Tiling:
    block_m: Num
    block_n: Num
    tiles_per_head: Num  # of a long sequence, if they differ
    tiles: Num
    splits: Num
    part_keys: Num  # in one split

    @property
    def tasks(self) -> Num:
        return self.tiles * self.splits


def _height(tensors: Tensors, cores: Num, step: Num) -> Num:
    """Three kinds of candidate: heights that cut the rows evenly, whole fractals, and heights that just fill waves."""
    kind = step // _STEPS
    index = step % _STEPS
    heads = tensors.cohorts[0].batch * tensors.heads
    highest = minimum(tensors.rows, MAX_BLOCK_M)
    fewest = ceil_div(tensors.rows, highest)
    filling = (ceil_div(heads * fewest, cores) + index) * cores // heads
    # Where a quarter of a wave is enough, a few tasks fewer than the cores may be as good.
    filling = where(fewest * heads * 4 < cores, cores // heads - index, filling)
    pieces = maximum(where(kind < 1, fewest + index, filling), fewest)
    return where(eq(kind, 1), minimum(SIDE * (index + 1), highest), ceil_div(tensors.rows, pieces))


def _width(widest: Num, step: Num) -> Num:
    fine = SIDE * (step + 1)
    coarse = _FINE_WIDTHS * SIDE + LANES * (step + 1 - _FINE_WIDTHS)
    return minimum(maximum(fine, coarse), widest)


def _split_width(part_keys: Num, widest: Num, step: Num) -> Num:
    """A part has few steps, so most candidates make them equal."""
    whole_repeats = minimum(LANES * (step + 1), widest)
    at_most = minimum(LANES * (step + 1 - _WHOLE_REPEAT_WIDTHS), widest)
    return where(step < _WHOLE_REPEAT_WIDTHS, whole_repeats, waves.even_size(part_keys, at_most, SIDE))


def choose(k: Builder, tensors: Tensors, split: bool) -> Tiling:
    """Declare the knobs, and set the block dim."""
    cores = k.target.soc.available_cube_cores
    vendor = stock.tiling(tensors.as_stock(), k.target, split)
    heights = (_STEPS if split else 3 * _STEPS, lambda step: _height(tensors, cores, step))
    highest = minimum(tensors.rows, MAX_BLOCK_M)
    block_m = k.knob("block_m", 1, highest, heights, stock=vendor["block_m"], help="query rows in a task")
    tiles_per_head = ceil_div(tensors.rows, block_m)
    tiles = total(tensors.tiles_of(cohort, block_m) for cohort in tensors.cohorts)

    splits: Num = 1
    part_keys = align_up(tensors.task_keys, SIDE)
    if split:
        most = maximum(cores, 2)
        filling = minimum(cores // tiles, tensors.task_keys // LANES)
        most_tried = minimum(maximum(filling, _STEPS + 1), most)
        parts = (_STEPS, lambda step: ladder(step, _STEPS, 2, most_tried))
        wanted = k.knob("splits", 2, most, parts, stock=vendor["splits"], help="parts that the keys are cut into")
        part_keys = align_up(ceil_div(tensors.task_keys, wanted), SIDE)
        splits = ceil_div(tensors.task_keys, part_keys)

    widest = minimum(part_keys, MAX_BLOCK_N)
    if split:
        widths = (_WHOLE_REPEAT_WIDTHS + MAX_BLOCK_N // LANES, lambda step: _split_width(part_keys, widest, step))
    else:
        widths = (_WIDTHS, lambda step: _width(widest, step))
    block_n = k.knob("block_n", SIDE, widest, widths, multiple=SIDE, stock=vendor["block_n"], help="keys in a step")
    k.prefer(either(eq(block_m % SIDE, 0), eq(block_m, highest)), "block_m is whole fractals")
    k.prefer(either(eq(block_n % LANES, 0), eq(block_n, widest)), "block_n is whole repeats")
    waves.launch(k, tiles * splits)
    return Tiling(block_m, block_n, tiles_per_head, tiles, splits, part_keys)
