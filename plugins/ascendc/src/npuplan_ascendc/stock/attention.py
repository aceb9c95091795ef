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


class Attention(NamedTuple):
    one_query: bool
    heads: Num  # key heads, of all batches
    rows: Num  # queries of all the query heads that share a key head
    queries: Num  # of one query head; with `one_query`, the same as `rows`
    keys: Num
    depth: Num  # the larger of the keys' and the values'


def splits_keys(attention: Attention, target: Target) -> Num:
    """Flash decoding, for one query when the heads would leave most cores idle."""
    half_idle = attention.heads * 2 <= target.soc.available_cube_cores
    return every(attention.one_query, half_idle, attention.keys >= 2 * _LEAST_SPLIT_KEYS)


def tiling(attention: Attention, target: Target, split: bool) -> Mapping[str, Num]:
    shrink = ceil_div(attention.depth, _USUAL_DEPTH)
    usual_keys: Num
    if target.arch.facts.register_vector:
        stacks_heads = attention.rows <= 2 * _FEW_ROWS
        most_rows = _BLOCK_M // shrink
        usual_keys = _BLOCK_N_ON_REGISTERS * minimum(shrink, 2)
    else:
        stacks_heads = attention.queries <= _FEW_ROWS
        most_rows = minimum(_BLOCK_M, 2 * _BLOCK_M // shrink)
        usual_keys = _BLOCK_N
    rows = attention.rows if attention.one_query else where(stacks_heads, attention.rows, attention.queries)
    block_m = minimum(rows, align_down(most_rows, SIDE))
    most_keys = where(block_m <= _FEW_ROWS, _BLOCK_N_FOR_FEW_ROWS, usual_keys) // shrink
    splits = maximum(
        minimum(target.soc.available_cube_cores // attention.heads, attention.keys // _LEAST_SPLIT_KEYS), 2
    )
    part_keys = align_up(ceil_div(attention.keys, splits) if split else attention.keys, SIDE)
    return {"block_m": block_m, "block_n": minimum(align_down(most_keys, SIDE), part_keys), "splits": splits}
