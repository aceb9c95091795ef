"""The tilings of the vendor's ArgMax, Sort, TopK and gating kernels.

The gating rules follow ops-transformer's moe_gating_top_k and moe_gating_top_k_softmax. The vendor publishes no source
of the others for chips that compute from UB to UB, so their rules are our assumption.
"""

from collections.abc import Sequence

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up, ceil_div, either, eq, every, negate, total, where
from npuplan.program import StockCall
from npuplan_ascendc.isa.sorting import ENTRY_WORDS, RUN

MAXIMUM_TILE = 8192  # values of a line in UB at a time
SORT_TILE = 2048
_MERGE_WINDOW = 512  # entries of each run
_STRIDED_SORT_TILE = 512  # a value of such a line takes a whole block
_STRIDED_MERGE_WINDOW = 32
_RESIDENT_VALUES = 3072  # of a line that is sorted without the workspace
_STRIDED_RESIDENT_VALUES = 1024
_STRIDED_RESIDENT_KEPT = 128
_BLOCK_WORDS = 8  # 32-bit values in a block
_SORTED_RUNS = (32, 128, 512, 2048)  # entries, after Sort32 and after each merge of four runs
_PRUNED_EXPERTS = 1024  # MAX_COL in moe_gating_top_k_softmax_tiling_perf.cpp

# On the register-based chips: the arch35 kernels of ops-math's sort, top_k_v2 and arg_max_with_value.
WHY_NOT_DIGIT_SORT = "the vendor ranks these integers by a radix sort or a direct search, which is not modelled"


def why_unpriced(target: Target, dtype: str, is_maximum: bool) -> str | None:
    """Why no schedule of ours can stand for the vendor's kernel, if that is so.

    IsAiCoreSupport, in the op_api of ops-math's sort, topk and arg_max_v2, sends a dtype to the AI CPU or not.
    """
    if dtypes.is_float(dtype) or target.arch.facts.register_vector:
        return None
    if is_maximum:
        return f"on this chip the vendor ranks {dtype} on the AI CPU or by a kernel that is not public"
    return f"on this chip the vendor sorts {dtype} on the AI CPU, which is not modelled"


def even_cores(target: Target, lines: Num) -> Num:
    """The fewest cores that leave each no more lines than all the cores would."""
    return ceil_div(lines, ceil_div(lines, target.soc.available_vector_cores))


def maximum_cores(target: Target, lines: Num) -> Num:
    """The older kernel stores whole blocks of int32 indices, so a core takes its lines in eights."""
    if target.arch.facts.register_vector:
        return lines
    per_core = align_up(ceil_div(lines, target.soc.available_vector_cores), _BLOCK_WORDS)
    return ceil_div(lines, per_core)


def maximum_buffers(target: Target) -> int:
    return 2 if target.arch.facts.register_vector else 1


def shares_maximum(target: Target, lines: Num, length: Num) -> Num:
    """Whether several cores search one line, as the group reduction of ops-math's arg_max_with_value does."""
    if not target.arch.facts.register_vector:
        return 0
    return every(length > MAXIMUM_TILE, 2 * lines <= target.soc.available_vector_cores)


def streams_maximum(target: Target, lines: Num, length: Num) -> Num:
    return every(length > MAXIMUM_TILE, negate(shares_maximum(target, lines, length)))


def maximum_columns(target: Target, outer: Num, inner: Num, widths: Sequence[int]) -> Num:
    """The lines side by side in a tile: the first of the rising `widths` that leaves no core a second tile."""
    share = ceil_div(inner, ceil_div(target.soc.available_vector_cores, outer))
    chosen: Num = widths[-1]
    for width in reversed(widths[:-1]):
        chosen = where(share <= width, width, chosen)
    return chosen


def sorts_in_ub(length: Num, kept: Num, strided: bool) -> Num:
    if strided:
        return every(length <= _STRIDED_RESIDENT_VALUES, kept <= _STRIDED_RESIDENT_KEPT)
    return length <= _RESIDENT_VALUES


def sort_tile(strided: bool) -> int:
    return _STRIDED_SORT_TILE if strided else SORT_TILE


def merge_window(strided: bool) -> int:
    return _STRIDED_MERGE_WINDOW if strided else _MERGE_WINDOW


def gating_rows(batched: bool) -> int | None:
    """MoeGatingTopK takes one token at a time, and MoeGatingTopKSoftmax as many as fit."""
    return None if batched else 1


def gating_calls(target: Target, batched: bool, experts: Num, kept: Num, tokens: Num) -> tuple[StockCall, ...]:
    """What the general kernel of MoeGatingTopKSoftmax does beyond ours, for a core's `tokens`.

    It calls asc-devkit's TopK, which sorts one token at a time and copies all its entries after each step.
    """
    if not batched or target.arch.facts.register_vector:
        return ()
    times = where(gating_prunes(batched, experts, kept), 0, tokens)
    steps = total(where(experts > run - RUN, 1, 0) for run in _SORTED_RUNS)
    return (
        StockCall("Max", 0, times),  # it stands for the start-up of a Sort32 for each token
        StockCall("Ub2ub", ENTRY_WORDS * experts, times * steps),
        StockCall("GatherMask", ENTRY_WORDS * kept, 2 * times),  # the values, and the indices
        StockCall("Adds", kept, times),  # the numbers of its slots
    )


def gating_prunes(batched: bool, experts: Num, kept: Num) -> Num:
    """Only the "perf" kernel of MoeGatingTopKSoftmax merges less than whole runs."""
    if not batched:
        return 0
    is_small = every(experts <= _PRUNED_EXPERTS, eq(experts % _BLOCK_WORDS, 0), kept <= _BLOCK_WORDS)
    return where(either(is_small, experts < _BLOCK_WORDS), 1, 0)
