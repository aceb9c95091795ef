"""The choices of the schedules that keep a factor in L1, and the candidates for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import (
    Expr,
    Num,
    align_down,
    align_up,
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
from npuplan_ascendc.tiles.cube import largest_base_k
from npuplan_ascendc.tiles.epilogue import MAX_SIDE
from npuplan_ascendc.tiles.product_tiling import LONGEST_SIDE, MAX_L1_K, Extents, Tiling, l1_k_knob, prefer_usual

# The vendor's MatMulV3 takes passes from this depth on, with these tiles and blocks (hicann/ops-nn).
_PASSES_FROM = 27392  # elements of k
_PASS_TILE_SIDE = 128  # elements
_PASS_BYTES = 1024  # of k, in one row of a block
_PASS_HELD_TILES = 2

_USUAL_SIDE = MAX_SIDE // 2  # elements, of a tile
_LEAST_BLOCK = 96  # rows of m or n, from which a block is searched; our choice
_STREAMED_SIDES = (64, 128, 192, 256)  # elements; our choice: multiples of every unit, whose rows copy quickly
_BLOCK_STEPS = 3  # candidates cut the resident factor into 1, 2 or 4 blocks; our choice
_STREAMED_BYTES = 131072  # of L1, that a candidate leaves to the other factor; our choice: two 128 by 256 half panels


class Side(NamedTuple):
    """One extent of the result, cut into the pieces that tasks take."""

    name: str  # of the factor that has it: "a" for m, and "b" for n
    whole: Num
    base: Num  # of a tile
    tiles: Num  # in a piece

    @property
    def length(self) -> Num:
        """Of a piece."""
        return minimum(self.base * self.tiles, align_up(self.whole, SIDE))

    @property
    def pieces(self) -> Num:
        return ceil_div(self.whole, self.base * self.tiles)


class ResidentTiling(NamedTuple):
    tiling: Tiling
    held: Side
    run: Side
    pass_k: Num  # the depth of the resident block
    applies: Num


def _extent(extents: Extents, name: str) -> Num:
    return extents.m if name == "a" else extents.n


def _unit(extents: Extents, name: str) -> int:
    return SIDE if name == "a" else extents.column_unit


def _base(k: Builder, extents: Extents, name: str, candidates: Sequence[Num]) -> Expr:
    """The knob for the side of a tile that factor `name` has."""
    unit = _unit(extents, name)
    high = minimum(align_up(_extent(extents, name), unit), LONGEST_SIDE)
    knob, meaning = ("base_m", "rows") if name == "a" else ("base_n", "columns")
    clipped = [minimum(each, high) for each in candidates]
    return k.knob(knob, unit, high, clipped, multiple=unit, help=f"{meaning} of a tile in L0C")


def _held(k: Builder, extents: Extents, name: str, base: Num, wanted: Num, steps: int = 1) -> Side:
    whole = _extent(extents, name)
    most = ceil_div(whole, base)
    candidates = (steps, lambda _: minimum(wanted, most))
    count = k.knob("held_tiles", 1, most, candidates, help="tiles that one resident block serves")
    unit = square(extents.dtype)
    k.require(either(eq(count, 1), eq(base % unit, 0)), f"the tiles of a block to start on multiples of {unit}")
    return Side(name, whole, base, count)


def _run(k: Builder, extents: Extents, name: str, base: Num, other_tasks: Num) -> Side:
    """The longest runs that give every core a task."""
    whole = _extent(extents, name)
    most = ceil_div(whole, base)
    runs = maximum(k.target.soc.available_cube_cores // other_tasks, 1)
    count = k.knob("run_tiles", 1, most, [ceil_div(most, runs)], help="tiles that stream past one resident block")
    return Side(name, whole, base, count)


def _streaming(k: Builder, extents: Extents, held: Side, base: Num, pass_k: Num, l1_bytes: Num) -> Tiling:
    """The knobs of the streamed factor, whose tiles have the side `base`. It does not split k."""
    dtype = extents.dtype
    unit = square(dtype)
    buffers = k.knob("buffers", 1, 2, [2], help="copies of each streamed panel in L1")
    spare = l1_bytes // dtypes.size(dtype) - align_up(held.length, unit) * pass_k
    l1_k = l1_k_knob(k, extents, pass_k, spare // (align_up(base, unit) * buffers), {})
    base_m, base_n = (held.base, base) if held.name == "a" else (base, held.base)
    mmads = ceil_div(l1_k, largest_base_k(k.target, dtype, base_m, base_n))
    base_k = k.knob(
        "base_k", unit, l1_k, [align_up(ceil_div(l1_k, mmads), unit)], multiple=unit, help="depth of one Mmad"
    )
    tiling = Tiling(base_m, base_n, 1, pass_k, l1_k, base_k, buffers, swizzle=1)
    prefer_usual(k, extents, tiling)
    k.prefer(0, "a schedule that streams both factors")
    return tiling


def whole_depth(k: Builder, extents: Extents, name: str, reserved_l1_bytes: Num) -> ResidentTiling:
    """Factor `name` is resident."""
    other = "b" if name == "a" else "a"
    whole = _extent(extents, name)
    unit = max(square(extents.dtype), extents.depth_unit)
    depth = align_up(extents.depth, unit)
    l1_bytes = k.target.soc.memories["L1"] - reserved_l1_bytes

    held_unit = max(square(extents.dtype), _unit(extents, name))
    room = align_down((l1_bytes - _STREAMED_BYTES) // (depth * dtypes.size(extents.dtype)), held_unit)
    fitting = maximum(room, held_unit)
    block = minimum(ceil_div(whole, floor(power(2, var("held_tiles_step")))), fitting)
    sides = [waves.even_size(block, side, held_unit) for side in (MAX_SIDE // 4, MAX_SIDE // 2, MAX_SIDE)]
    sides += [minimum(side, fitting) for side in (MAX_SIDE // 2, MAX_SIDE)]
    held_base = _base(k, extents, name, sides)
    in_block = where(block < fitting, ceil_div(block, held_base), maximum(fitting // held_base, 1))
    held = _held(k, extents, name, held_base, in_block, _BLOCK_STEPS)
    base = _base(k, extents, other, _STREAMED_SIDES)
    run = _run(k, extents, other, base, extents.batch * held.pieces)
    tiling = _streaming(k, extents, held, base, depth, l1_bytes)
    waves.launch(k, extents.batch * held.pieces * run.pieces)

    return ResidentTiling(tiling, held, run, depth, _may_gain(k, extents, whole, room))


def _may_gain(k: Builder, extents: Extents, whole: Num, room: Num) -> Num:
    """Whether a useful block fits. Unless a core has several tiles, nothing is loaded less often than in "tiles"."""
    tiles = extents.batch * ceil_div(extents.m, _USUAL_SIDE) * ceil_div(extents.n, _USUAL_SIDE)
    return every(minimum(whole, _LEAST_BLOCK) <= room, tiles > k.target.soc.available_cube_cores)


def in_passes(k: Builder, extents: Extents) -> ResidentTiling:
    """A block of A is resident for one pass. The candidates are the vendor's tile and block."""
    cores = k.target.soc.available_cube_cores
    unit = max(square(extents.dtype), extents.depth_unit)
    held = _held(k, extents, "a", _base(k, extents, "a", [_PASS_TILE_SIDE]), _PASS_HELD_TILES)
    base_n = _base(k, extents, "b", [_PASS_TILE_SIDE])
    blocks = extents.batch * held.pieces

    filling = maximum(cores // (blocks * ceil_div(extents.n, _PASS_HELD_TILES * base_n)), 1)
    wanted = k.knob("k_parts", 1, cores, [filling], help="parts of k, each on its own core")
    split_depth = align_up(ceil_div(extents.depth, wanted), unit)
    splits = ceil_div(extents.depth, split_depth)
    run = _run(k, extents, "b", base_n, blocks * splits)

    high = minimum(align_up(extents.depth, unit), MAX_L1_K)
    usual = minimum(align_down(_PASS_BYTES // dtypes.size(extents.dtype), unit), high)
    pass_k = k.knob("pass_k", unit, high, [usual], multiple=unit, help="depth of one pass")
    tiling = _streaming(k, extents, held, base_n, pass_k, k.target.soc.memories["L1"])
    waves.launch(k, blocks * splits * run.pieces)
    tiling = replace(tiling, splits=splits, split_depth=split_depth)
    return ResidentTiling(tiling, held, run, pass_k, extents.depth >= _PASSES_FROM)
