"""The tilings of the vendor's attention kernels, inferred from measured times and its host code (ops-transformer)."""

from __future__ import annotations

from collections.abc import Mapping

from npuplan.expr import Num, every, maximum, minimum, where
from npuplan_ascendc.attention.tensors import Tensors

_FEW_QUERIES = 16
_SPLIT_KEYS = 512  # the least for one part


def splits_keys(t: Tensors) -> Num:
    """Flash decoding, for one query when the heads would leave most cores idle."""
    return every(t.form.one_query, t.batch * t.heads * 2 <= t.k.target.soc.cube_cores, t.keys >= 2 * _SPLIT_KEYS)


def tiling(t: Tensors, split: bool) -> Mapping[str, Num | None]:
    target = t.k.target
    # Query heads share a task only when each has few queries, and on the register-based chips only without a mask.
    shares = every(t.run <= _FEW_QUERIES, not (t.form.causal and target.arch.facts["register_vector"]))
    tallest = where(maximum(t.depth, t.value_depth) <= 128, 128, where(t.value_depth <= 256, 64, 32))
    rows = minimum(t.rows if t.form.one_query else where(shares, t.rows, t.run), tallest)
    splits = maximum(minimum(target.soc.cube_cores // (t.batch * t.heads), t.keys // _SPLIT_KEYS), 2)
    return {"block_m": rows, "block_n": None, "splits": splits}
