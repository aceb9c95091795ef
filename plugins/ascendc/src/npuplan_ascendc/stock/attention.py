"""The tilings of the vendor's attention kernels, and the work that they do beyond ours.

The rules follow the host code of FusedInferAttentionScore in hicann/ops-transformer: PromptFlashAttentionTiling and
IFATiling for 2201. Chips that compute in registers have a general tiler (fused_infer_attention_score_tiling_impl.cpp
in arch35), and newer ones for the usual heads (fia_tiling_nonquant_gqa.cpp and fia_tiling_nonquant_mla.cpp).
Where the vendor's tile is more than our kernel can hold, it is reduced.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from npuplan import Target
from npuplan.expr import Num, align_down, align_up, ceil_div, either, eq, every, maximum, minimum, where
from npuplan_ascendc.isa.cube.fractals import SIDE

_FEW_ROWS = 16  # query rows, up to which heads are stacked and a step takes more keys
_BLOCK_M = 128  # query rows
_BLOCK_N = 256  # keys
_BLOCK_N_ON_REGISTERS = 128  # keys (AdjustSinnerAndSouter)
_LOW_BLOCK_M = 64  # query rows: on registers, a tile of no more takes twice the keys, and fewer are stacked
_BLOCK_N_FOR_FEW_ROWS = 512  # keys
_USUAL_DEPTH = 128  # elements of a head; deeper heads take smaller blocks, so that the same buffers serve
_LEAST_SPLIT_KEYS = 512  # in one part
_LEAST_SPLIT_KEYS_ON_REGISTERS = 256  # in all, and in one part (CheckFlashDecode)
_SPLIT_CORE_SHARE_ON_REGISTERS = 0.4  # keys are split if the tiles fill fewer of the cores
_TOLERATED_STEPS = 9  # of the busiest core: the newer tilers split keys only to save more (fdTolerance)
_LATENT_DEPTH = 512  # elements of a head, for which the vendor has its latent kernels (ROPE_SPLIT_D512)
_LEAST_GROUPED_KEYS = 2048  # to split those that several query heads share (IFATiling::CheckCoreOkFlag)
_LATENT_BLOCK_N = 256  # keys; the vendor takes 512 (IFATiling::CalcInnerSize), which our kernel's L1 cannot hold
# Elements of a task's running sums, which our kernel keeps in UB, and the vendor's in GM.
_LATENT_SUMS = 128 * 512  # the vendor's cube takes 128 rows at a time (M_L1_SPLIT_SIZE)
_LATENT_SUMS_ON_REGISTERS = 64 * 512  # the product arrives in UB too
_DEEPEST = 512  # elements of a head: in UB, our kernel has small bands only up to this depth
_DEEPER_SUMS = 40 * 512  # elements of the running sums that it can keep beside the large bands
_MASKED_STEP = 512  # keys: on 2201, an edge has all of its step masked (AdjustCVTilingCVDiff, and useMask)
_MASK_UNIT = 128 * 256  # scores, for which `mask_cycles` is stated


class Attention(NamedTuple):
    one_query: bool
    heads: Num  # key heads, of all batches
    rows: Num  # queries of all the query heads that share a key head
    queries: Num  # of one query head; with `one_query`, the same as `rows`
    keys: Num
    depth: Num  # the larger of the keys' and the values'
    has_rope: bool = False  # the scores have a rope part
    most_held_keys: Num | None = None  # in a step, if our kernel keeps them whole in L1, as they are the values too

    @property
    def is_latent(self) -> Num:
        """Heads of the usual depth with a rope part, as in DeepSeek's prefill, are tiled like those without."""
        return every(self.has_rope, self.depth > _USUAL_DEPTH)


class _Block(NamedTuple):
    rows: Num
    most_keys: Num


def _usual_block(attention: Attention) -> _Block:
    shrink = ceil_div(attention.depth, _USUAL_DEPTH)
    rows = attention.rows
    if not attention.one_query:
        rows = where(attention.queries <= _FEW_ROWS, attention.rows, attention.queries)
    rows = minimum(rows, _BLOCK_M, align_down(2 * _BLOCK_M // shrink, SIDE))
    usual_keys = _BLOCK_N * maximum(shrink // 2, 1)
    return _Block(rows, where(rows <= _FEW_ROWS, _BLOCK_N_FOR_FEW_ROWS, usual_keys) // shrink)


def _block_on_registers(attention: Attention) -> _Block:
    shrink = ceil_div(attention.depth, _USUAL_DEPTH)
    if attention.one_query:
        rows = minimum(attention.rows, _LOW_BLOCK_M)
    else:
        rows = where(attention.rows < _LOW_BLOCK_M, attention.rows, attention.queries)
    rows = minimum(rows, align_down(_BLOCK_M // shrink, SIDE))
    is_low = every(rows <= _LOW_BLOCK_M, attention.depth <= _USUAL_DEPTH)
    very_deep_keys = 2 * _BLOCK_N_ON_REGISTERS // maximum(shrink, 2)  # the usual number up to twice the usual depth
    return _Block(rows, where(is_low, 2 * _BLOCK_N_ON_REGISTERS, very_deep_keys))


def _latent_block(attention: Attention, target: Target, split: bool) -> _Block:
    """Heads are always stacked, and a step has its full number of keys however deep they are."""
    sums = _LATENT_SUMS
    most_rows = _BLOCK_M
    keys: Num = _LATENT_BLOCK_N
    if target.arch.facts.register_vector:
        sums = _LATENT_SUMS_ON_REGISTERS
        keys = _BLOCK_N_ON_REGISTERS
        most_rows = _LOW_BLOCK_M
    if split:  # our kernel also holds the parts that it merges in UB
        sums //= 2
    rows = minimum(attention.rows, most_rows, align_down(sums // attention.depth, SIDE))
    return _Block(rows, keys)


def _block(attention: Attention, target: Target, split: bool) -> _Block:
    block = _block_on_registers(attention) if target.arch.facts.register_vector else _usual_block(attention)
    if attention.has_rope:
        latent = _latent_block(attention, target, split)
        block = _Block(
            rows=where(attention.is_latent, latent.rows, block.rows),
            most_keys=where(attention.is_latent, latent.most_keys, block.most_keys),
        )
    most_keys = block.most_keys
    if attention.has_rope and attention.most_held_keys is not None:
        most_keys = minimum(most_keys, maximum(attention.most_held_keys, SIDE))
    deeper_rows = align_down(_DEEPER_SUMS // attention.depth, SIDE)
    return _Block(where(attention.depth > _DEEPEST, minimum(block.rows, deeper_rows), block.rows), most_keys)


def _tiles(attention: Attention, block: _Block) -> Num:
    return attention.heads * ceil_div(attention.rows, block.rows)


def _streams_keys(attention: Attention, target: Target) -> Num:
    """The newer tilers deal steps to the cores, not tiles (SplitCore in split_core_v2.cpp).

    Our kernel cuts every tile into the same number of parts, so it follows them only if each tile has two cores.
    """
    block = _block(attention, target, split=True)
    parts = maximum(target.soc.available_cube_cores // _tiles(attention, block), 1)
    steps = ceil_div(attention.keys, block.most_keys)
    served_depth = _LATENT_DEPTH if attention.has_rope else _USUAL_DEPTH
    return every(eq(attention.depth, served_depth), steps - ceil_div(steps, parts) > _TOLERATED_STEPS)


def splits_keys(attention: Attention, target: Target) -> Num:
    """Flash decoding, when the tiles would leave most cores idle."""
    cores = target.soc.available_cube_cores
    is_grouped = attention.rows > 1
    if not target.arch.facts.register_vector:
        long_enough = attention.keys >= where(is_grouped, _LEAST_GROUPED_KEYS, 2 * _LEAST_SPLIT_KEYS)
        return every(attention.one_query, attention.heads * 2 <= cores, long_enough)
    tiles = attention.heads * ceil_div(attention.rows, _LOW_BLOCK_M // 2)  # the vendor counts by the vector core
    long_enough = attention.keys >= where(is_grouped, _LEAST_GROUPED_KEYS, _LEAST_SPLIT_KEYS_ON_REGISTERS)
    mostly_idle = tiles < _SPLIT_CORE_SHARE_ON_REGISTERS * cores
    by_general_tiler = every(attention.one_query, not attention.has_rope, mostly_idle, long_enough)
    return either(by_general_tiler, _streams_keys(attention, target))


def tiling(attention: Attention, target: Target, split: bool) -> Mapping[str, Num]:
    block = _block(attention, target, split)
    cores = target.soc.available_cube_cores
    most_parts = minimum(cores // attention.heads, attention.keys // _LEAST_SPLIT_KEYS)
    if target.arch.facts.register_vector:
        most_parts = minimum(cores // _tiles(attention, block), attention.keys // _LEAST_SPLIT_KEYS_ON_REGISTERS)
    splits = maximum(most_parts, 2)
    part_keys = align_up(ceil_div(attention.keys, splits) if split else attention.keys, SIDE)
    block_n = minimum(align_down(block.most_keys, SIDE), part_keys)
    return {"block_m": block.rows, "block_n": block_n, "splits": splits}


class Tasks(NamedTuple):
    """One core's."""

    number: Num
    rows: Num  # their mean
    keys: Num  # likewise
    edges: int  # of the mask: the causal one, and a window's


def work(tasks: Tasks, target: Target) -> tuple[tuple[str, Num], ...]:
    """See `Kernel.stock_work`. The vendor's kernel loads the mask that ours computes."""
    step = _BLOCK_N_ON_REGISTERS if target.arch.facts.register_vector else _MASKED_STEP
    # An edge is as wide as the tile is high, and it starts halfway through the rest of a step on average.
    masked_keys = minimum(tasks.keys, tasks.edges * (step + tasks.rows) / 2)
    return ("task_cycles", tasks.number), ("mask_cycles", tasks.number * tasks.rows * masked_keys / _MASK_UNIT)
