"""How the vendor tiles its kernels that read or write rows by index. The files named are in hicann/ops-transformer.

Every one of them gives each core a run of whole tokens.
"""

from typing import NamedTuple

from npuplan import Target
from npuplan.expr import Num, ceil_div, minimum

_UNPERMUTE_BUFFERS = 4  # the most; moe_token_unpermute_tiling.cpp
_KV_NORM_ROWS = 16  # tokens per tile; the tiling class KvRmsNormRopeCacheTilingDs


class SumTiling(NamedTuple):
    """The most of each. UB may hold fewer."""

    terms: Num  # rows that are loaded together
    buffers: int


class WriteTiling(NamedTuple):
    """The most of each. UB may hold fewer."""

    rows: Num
    buffers: int


def cores(operator: str, target: Target, tokens: Num) -> Num:
    """All that can have a token, or else the fewest that leave the busiest core no more tokens."""
    available = target.soc.available_vector_cores
    if operator in ("MoeTokenPermute", "MoeTokenUnpermute"):
        return minimum(tokens, available)
    return ceil_div(tokens, ceil_div(tokens, available))


def row_sum(operator: str, target: Target, terms: Num) -> SumTiling:
    """One token at a time. Only moe_finalize_routing_v2_tiling_arch35.cpp loads all its rows before it adds any."""
    if operator == "MoeTokenUnpermute":
        return SumTiling(terms=1, buffers=_UNPERMUTE_BUFFERS)
    return SumTiling(terms=terms if target.arch.facts.register_vector else 1, buffers=2)


def row_write(operator: str, tokens_per_core: Num) -> WriteTiling:
    if operator == "KvRmsNormRopeCache":
        return WriteTiling(rows=_KV_NORM_ROWS, buffers=2)
    if operator == "MoeTokenPermute":  # moe_token_permute_tiling.cpp fills UB
        return WriteTiling(rows=tokens_per_core, buffers=2)
    # From 3510's scatter_pa_kv_cache_normal_fully_load.h. We found no source for the other chips, and assume the same.
    return WriteTiling(rows=tokens_per_core, buffers=1)
