"""The choices of a product's tiling, and the candidates for each."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import (
    Num,
    align_down,
    align_up,
    ceil,
    ceil_div,
    either,
    eq,
    every,
    floor,
    maximum,
    minimum,
    power,
    var,
    where,
)
from npuplan_ascendc.isa.cube.fractals import SIDE, square
from npuplan_ascendc.tiles import waves
from npuplan_ascendc.tiles.cube import BlockSizes, largest_base_k
from npuplan_ascendc.tiles.epilogue import MAX_SIDE
from npuplan_ascendc.tiles.factors import Panels

# All of these are our own choices. Tests compare the candidates with a search of every tiling.
MAX_L1_K = 4096  # elements
LONG_SIDE = 512  # elements: the longest side of a candidate tile, whose other side is then short
LONGEST_SIDE = 1024  # elements: two blocks of so many rows and the least depth fill L0A or L0B
_LONG_ROWS = 2  # more candidates for base_n: LONG_SIDE and LONGEST_SIDE, which write the result in long rows
_TILE_STEPS = (MAX_SIDE // SIDE) * (MAX_SIDE // SIDE + _LONG_ROWS)  # one for each size of tile
_SPLIT_SIDES = 8  # candidates for each side of the tile when k is split
_SHARE_RATIO = 3  # a candidate tile is within this factor of one core's share of the result
_LARGE_TILE = 128 * 128  # elements: a tile of so many is never too small for that rule
_SMALL_TILE = 64 * 64  # and one of so many is never too large
_MOST_CUT_WAVES = 32  # with more, cutting the last one gains too little to be chosen
_L1_K_STEPS = 4
_MMAD_STEPS = 2
_LEAST_PANEL_BYTES = 256  # of k in each row of a candidate panel; shorter rows copy slowly
_LEAST_SPLIT_DEPTH = 64  # elements of k in each candidate part
_L2_SHARE = 0.4  # of L2, for the factor that is to stay there


@dataclass(frozen=True)
class Extents:
    """What a tiling depends on: `batch` products of m by `depth` and `depth` by n."""

    dtype: str  # of the factors in L1
    batch: Num
    m: Num
    n: Num
    depth: Num
    column_unit: int = SIDE  # a tile's columns start on a multiple of this
    depth_unit: int = SIDE  # and its panels on a multiple of this
    mmad_unit: int = SIDE  # and its Mmads, and the parts of a split k, on a multiple of this
    tallest: int = LONGEST_SIDE  # the most rows of a tile
    widest: int = LONGEST_SIDE  # and the most columns
    has_spans: bool = False  # whether one factor's panels may be deeper than the other's
    cuts_last_wave: bool = False  # whether the tiles of the last wave may be cut into parts

    def row_tiles(self, base_m: Num) -> Num:
        """The rows of tiles in all the products."""
        return self.batch * ceil_div(self.m, base_m)


@dataclass(frozen=True)
class Tiling:
    base_m: Num
    base_n: Num
    splits: Num
    split_depth: Num  # of k, in one split
    l1_k: Num
    base_k: Num
    buffers: Num
    swizzle: Num
    a_span: Num = 1  # steps of `l1_k` in one panel
    b_span: Num = 1
    tail_parts: Num = 1  # of each tile in the last wave

    @property
    def a_panels(self) -> Panels:
        return Panels("a", self.base_m, self.l1_k * self.a_span, self.buffers)

    @property
    def b_panels(self) -> Panels:
        return Panels("b", self.base_n, self.l1_k * self.b_span, self.buffers)

    def block_sizes(self, dtype: str) -> BlockSizes:
        rows = align_up(self.base_m, square(dtype))
        columns = align_up(self.base_n, square(dtype))
        return BlockSizes(rows * self.base_k, columns * self.base_k, self.base_m * self.base_n)


class _Steps:
    """One knob's steps, shared by several knobs as the digits of a number. Few tile sizes leave more for the rest."""

    def __init__(self, step: Num, count: Num) -> None:
        self.step = step
        self.count = count

    def take(self, choices: Num) -> Num:
        """The lowest digit, which has so many `choices`."""
        digit = self.step % choices
        self.step = self.step // choices
        self.count = self.count // choices
        return digit


def _few_sides(high: Num, unit: int, steps: _Steps) -> Num:
    """A candidate side when k is split: a few multiples of `unit`, in about equal ratios."""
    longest = minimum(high, MAX_SIDE)
    choices = minimum(longest // unit, _SPLIT_SIDES)
    units = steps.take(choices) + 1
    return maximum(units, floor(power(longest / unit, units / choices) + 0.5)) * unit


def _any_side(high: Num, other: Num, unit: int, steps: _Steps, long_choices: int = 0) -> Num:
    """A candidate side: any multiple of `unit`, and then so many long ones.

    The multiples pass MAX_SIDE where the result's `other` extent is short, which leaves both L0C and steps for them.
    """
    room = maximum(MAX_SIDE**2 // align_up(other, SIDE), MAX_SIDE)
    multiples = minimum(high, room, LONG_SIDE) // unit
    if not long_choices:
        return (steps.take(multiples) + 1) * unit
    choice = steps.take(minimum(multiples + long_choices, high // unit)) + 1
    return where(choice <= multiples, choice * unit, minimum((choice - multiples) * LONG_SIDE, high))


def _worth_trying(k: Builder, extents: Extents, base_m: Num, columns: Num) -> Num:
    """`columns`, or the nearest width of a tile that could win.

    A small tile loads more for each sum, so it wins only by giving more cores work. A large one leaves cores idle.
    """
    elements = extents.batch * align_up(extents.m, SIDE) * align_up(extents.n, SIDE)
    core_share = elements // k.target.soc.available_cube_cores
    least = minimum(minimum(core_share // _SHARE_RATIO, _LARGE_TILE) // base_m, MAX_SIDE)
    most = maximum(core_share * _SHARE_RATIO, _SMALL_TILE) // base_m
    unit = extents.column_unit
    return maximum(minimum(columns, align_down(most, unit)), align_down(least, unit), unit)


def _splits(k: Builder, tiles: Num, depth: Num, steps: _Steps, vendor: Mapping[str, Num], least: int) -> Num:
    """The knob `splits`, tried downwards from as many parts as fill the cores."""
    cores = k.target.soc.available_cube_cores
    most = maximum(minimum(cores // tiles, depth // _LEAST_SPLIT_DEPTH), least)
    choices = minimum(steps.count, cores)
    fewer = ceil(steps.take(choices) * maximum((most - least) / choices, 1))
    candidates = [maximum(most - fewer, least)]
    return k.knob(
        "splits", least, maximum(cores, least), candidates, stock=vendor.get("splits"), help="parts that k is cut into"
    )


def l1_k_knob(k: Builder, extents: Extents, depth: Num, fitting: Num, vendor: Mapping[str, Num]) -> Num:
    """The knob `l1_k`, whose candidates are powers of two, and the deepest of whole rows that is at most `fitting`."""
    dtype = extents.dtype
    unit = max(square(dtype), extents.depth_unit)
    high = minimum(depth, MAX_L1_K)
    row = math.lcm(_LEAST_PANEL_BYTES // dtypes.size(dtype), unit)
    in_rows = where(fitting >= row, align_down(fitting, row), align_down(fitting, unit))
    deepest = where(high <= fitting, high, maximum(in_rows, unit))
    depths = [*(minimum(row * 2**step, deepest) for step in range(_L1_K_STEPS - 1)), deepest]
    return k.knob("l1_k", unit, high, depths, multiple=unit, stock=vendor.get("l1_k"), help="depth of a panel in L1")


def _swizzle(k: Builder, extents: Extents, base_m: Num) -> Num:
    """If B stays in L2, a wave should be about square. If not, as many rows of A as can stay there share each pass."""
    soc = k.target.soc
    held_bytes = soc.memories.get("L2", 0) * _L2_SHARE
    line_bytes = extents.depth * dtypes.size(extents.dtype)
    square_wave = math.isqrt(soc.cube_cores)
    held_tiles = maximum(held_bytes // (base_m * line_bytes), square_wave)
    band = where(extents.n * line_bytes <= held_bytes, square_wave, held_tiles)
    down = ceil_div(extents.m, base_m)
    return k.knob("swizzle", 1, down, [waves.even_size(down, band)], help="rows of tiles that are walked together")


def prefer_usual(k: Builder, extents: Extents, tiling: Tiling) -> None:
    """The conventions of hand-tuned kernels. Most measured tilings keep them, so the model is surest there."""
    for side, whole, name in ((tiling.base_m, extents.m, "rows"), (tiling.base_n, extents.n, "columns")):
        k.prefer(
            either(eq(MAX_SIDE % side, 0), side >= whole), f"{name} of a tile: all, or a power of two to {MAX_SIDE}"
        )
    row = _LEAST_PANEL_BYTES // dtypes.size(extents.dtype)
    is_in_rows = either(eq(tiling.l1_k % row, 0), tiling.l1_k >= tiling.split_depth)
    k.prefer(is_in_rows, f"panels of all k, or of a multiple of {_LEAST_PANEL_BYTES} bytes of it")
    k.prefer(eq(tiling.tail_parts, 1), "whole tiles in the last wave")


def _spans(
    k: Builder, depth: Num, l1_k: Num, steps_bytes: tuple[Num, Num], l1_bytes: Num, vendor: Mapping[str, Num]
) -> tuple[Num, Num]:
    """The knobs `a_span` and `b_span`. `steps_bytes` is the room that one step of `l1_k` takes for each factor.

    Where L1 cannot hold both panels twice as deep, the smaller one grows towards the size of the other.
    """
    a_bytes, b_bytes = steps_bytes
    most = minimum(ceil_div(depth, l1_k), MAX_L1_K // l1_k)
    is_full = 2 * (a_bytes + b_bytes) > l1_bytes

    def span(name: str, own: Num, other: Num) -> Num:
        deepest = maximum(minimum(minimum(other, l1_bytes - other) // own, most), 1)
        meaning = f"steps of l1_k in one panel of {name.upper()}"
        knob = f"{name}_span"
        return k.knob(knob, 1, most, [where(is_full, deepest, 1)], stock=vendor.get(knob), help=meaning)

    a_span = span("a", a_bytes, b_bytes)
    b_span = span("b", b_bytes, a_bytes)
    k.require(either(eq(a_span, 1), eq(b_span, 1)), "a_span or b_span to be 1, so that l1_k is the shallower depth")
    return a_span, b_span


def _tail_parts(k: Builder, tiles: Num, cores: Num, base_m: Num, base_n: Num, vendor: Mapping[str, Num]) -> Num:
    """The knob `tail_parts`: 1, or as many as give the idle cores of the last wave a part each."""
    last_wave = (tiles - 1) % cores + 1
    has_few_waves = every(tiles > cores, tiles < _MOST_CUT_WAVES * cores)
    is_large = base_m * base_n >= _LARGE_TILE  # smaller tiles can fill the last wave by their size
    filling = where(every(has_few_waves, is_large), minimum(cores // last_wave, base_m // SIDE), 1)
    return k.knob(
        "tail_parts",
        1,
        base_m // SIDE,
        [1, filling],
        stock=vendor.get("tail_parts", 1 if vendor else None),
        help="parts that each tile of the last wave is cut into",
        refines="base_m",
    )


def choose(
    k: Builder,
    extents: Extents,
    vendor: Mapping[str, Num],
    split: bool,
    reserved_l1_bytes: Num = 0,
    least_splits: int = 2,
) -> Tiling:
    """Declare the knobs, and set the block dim. `vendor` has the stock values."""
    target = k.target
    dtype = extents.dtype
    unit = square(dtype)
    k_unit = max(unit, extents.mmad_unit)

    def knob(name: str, low: int, high: Num, candidate: Num, meaning: str, steps: int = 1) -> Num:
        candidates = (steps, lambda _: candidate)
        return k.knob(name, low, high, candidates, multiple=low, stock=vendor.get(name), help=meaning)

    steps = _Steps(var("base_m_step"), _TILE_STEPS)
    tallest = minimum(align_up(extents.m, SIDE), extents.tallest)
    rows = _few_sides(tallest, SIDE, steps) if split else _any_side(tallest, extents.n, SIDE, steps)
    base_m = knob("base_m", SIDE, tallest, rows, "rows of a tile in L0C", _TILE_STEPS)
    column_unit = extents.column_unit
    widest = minimum(align_up(extents.n, column_unit), extents.widest)
    if split:
        columns = _few_sides(widest, column_unit, steps)
    else:
        columns = _any_side(widest, extents.m, column_unit, steps, _LONG_ROWS)
        columns = minimum(_worth_trying(k, extents, base_m, columns), widest)
    base_n = knob("base_n", column_unit, widest, columns, "columns of a tile in L0C")
    tiles = extents.row_tiles(base_m) * ceil_div(extents.n, base_n)

    splits: Num = 1
    split_depth = align_up(extents.depth, max(unit, extents.depth_unit))
    if split:
        wanted = _splits(k, tiles, extents.depth, steps, vendor, least_splits)
        split_depth = align_up(ceil_div(extents.depth, wanted), k_unit)
        splits = ceil_div(extents.depth, split_depth)

    # The waves come before the depths, so that the emitted search can bound a tile's time without them.
    cores = waves.launch(k, tiles * splits)
    tail_parts: Num = 1
    if extents.cuts_last_wave:
        tail_parts = _tail_parts(k, tiles, cores, base_m, base_n, vendor)
        k.block_dim = where(tail_parts > 1, minimum(cores, tiles * tail_parts), k.block_dim)

    buffers = knob("buffers", 1, 2, 2, "copies of each panel in L1")
    l1_bytes = target.soc.memories["L1"] - reserved_l1_bytes
    a_bytes, b_bytes = (align_up(side, unit) * dtypes.size(dtype) * buffers for side in (base_m, base_n))  # for each k
    l1_k = l1_k_knob(k, extents, split_depth, l1_bytes // (a_bytes + b_bytes), vendor)
    spans: tuple[Num, Num] = (1, 1)
    if extents.has_spans:
        spans = _spans(k, split_depth, l1_k, (a_bytes * l1_k, b_bytes * l1_k), l1_bytes, vendor)

    # Steps that are left try more Mmads to a panel than the fewest.
    mmads = ceil_div(l1_k, largest_base_k(target, dtype, base_m, base_n, k_unit))
    mmads += minimum(steps.step, minimum(steps.count, _MMAD_STEPS) - 1)
    base_k = knob("base_k", k_unit, l1_k, align_up(ceil_div(l1_k, mmads), k_unit), "depth of one Mmad")

    swizzle = _swizzle(k, extents, base_m)
    tiling = Tiling(base_m, base_n, splits, split_depth, l1_k, base_k, buffers, swizzle, *spans, tail_parts)
    prefer_usual(k, extents, tiling)
    return tiling
