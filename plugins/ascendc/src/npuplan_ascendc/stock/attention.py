"""The tilings of the vendor's attention kernels.

The rules and their constants are inferred from measured times and from its host code (hicann/ops-transformer).
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from npuplan import Target
from npuplan.expr import Num, align_down, align_up, ceil_div, every, maximum, minimum, where
from npuplan_ascendc.isa.cube.fractals import SIDE

_FEW_ROWS = 16  # query rows, up to which heads are stacked and a step takes more keys
_BLOCK_M = 128  # query rows
_BLOCK_N = 256  # keys
_BLOCK_N_ON_REGISTERS = 128  # keys
_BLOCK_N_FOR_FEW_ROWS = 512  # keys
_USUAL_DEPTH = 128  # elements of a head; deeper heads take smaller blocks, so that the same buffers serve
_LEAST_SPLIT_KEYS = 512  # in one part
_LEAST_GROUPED_KEYS = 2048  # to split those that several query heads share (IFATiling::CheckCoreOkFlag)
_LATENT_BLOCK_N = 512  # keys (IFATiling::CalcInnerSize)
_LATENT_SUMS = 64 * 512  # elements of a task's running sums, which our kernel keeps in UB, and the vendor's in GM
_LATENT_SCORES = 64 * 256  # elements of a step's scores; more would leave our kernel too little L1 for the keys
_HELD_KEYS = 96 * 512  # elements of the keys that our kernel can keep in each buffer of L1


class Attention(NamedTuple):
    one_query: bool
    heads: Num  # key heads, of all batches
    rows: Num  # queries of all the query heads that share a key head
    queries: Num  # of one query head; with `one_query`, the same as `rows`
    keys: Num
    depth: Num  # the larger of the keys' and the values'
    latent: bool = False  # the scores have a rope part
    holds_keys: bool = False  # our kernel keeps a step's keys whole in L1, as they are the values too


def splits_keys(attention: Attention, target: Target) -> Num:
    """Flash decoding, for one query when the heads would leave most cores idle."""
    half_idle = attention.heads * 2 <= target.soc.available_cube_cores
    long_enough = attention.keys >= where(attention.rows > 1, _LEAST_GROUPED_KEYS, 2 * _LEAST_SPLIT_KEYS)
    return every(attention.one_query, half_idle, long_enough)


class _Block(NamedTuple):
    rows: Num
    most_keys: Num


def _usual_block(attention: Attention, target: Target) -> _Block:
    shrink = ceil_div(attention.depth, _USUAL_DEPTH)
    usual_keys: Num
    if target.arch.facts.register_vector:
        stacks_heads = attention.rows <= 2 * _FEW_ROWS
        most_rows = _BLOCK_M // shrink
        usual_keys = _BLOCK_N_ON_REGISTERS * minimum(shrink, 2)
    else:
        stacks_heads = attention.queries <= _FEW_ROWS
        most_rows = minimum(_BLOCK_M, 2 * _BLOCK_M // shrink)
        usual_keys = _BLOCK_N * maximum(shrink // 2, 1)
    rows = attention.rows if attention.one_query else where(stacks_heads, attention.rows, attention.queries)
    rows = minimum(rows, align_down(most_rows, SIDE))
    return _Block(rows, where(rows <= _FEW_ROWS, _BLOCK_N_FOR_FEW_ROWS, usual_keys) // shrink)


def _latent_block(attention: Attention, target: Target, split: bool) -> _Block:
    """Heads are always stacked, and a step has its full number of keys however deep they are."""
    sums = _LATENT_SUMS
    keys: Num = _LATENT_BLOCK_N
    if target.arch.facts.register_vector:
        keys = _BLOCK_N_ON_REGISTERS
        if split:  # our kernel also holds the parts that it merges in UB
            sums //= 2
    if attention.holds_keys:
        keys = minimum(keys, _HELD_KEYS // attention.depth)
    rows = minimum(attention.rows, _BLOCK_M, align_down(sums // attention.depth, SIDE))
    return _Block(rows, minimum(keys, _LATENT_SCORES // align_up(rows, SIDE)))


def tiling(attention: Attention, target: Target, split: bool) -> Mapping[str, Num]:
    block = _latent_block(attention, target, split) if attention.latent else _usual_block(attention, target)
    splits = maximum(
        minimum(target.soc.available_cube_cores // attention.heads, attention.keys // _LEAST_SPLIT_KEYS), 2
    )
    part_keys = align_up(ceil_div(attention.keys, splits) if split else attention.keys, SIDE)
    return {"block_m": block.rows, "block_n": minimum(align_down(block.most_keys, SIDE), part_keys), "splits": splits}
