"""Reads the attention kernels' rows of a profile, which record no layout, no heads and no lengths.

One kernel of the vendor's may be FlashAttention, PagedAttention or MlaAttention, by the inputs that it was given.
"""

import math
from typing import Any, NamedTuple

from npuplan import InputError, Tensor
from npuplan.operator import Reading, Slots
from npuplan.profile_rows import optional_slot

# Elements of one head. Both are our own choice, from common models: the likeliest first, and latent attention's.
_USUAL_DEPTHS = (128, 64, 80, 96)
_MAX_DEPTH = 576

# From the prototypes in hicann/ops-transformer: the slots of the inference kernels, then those of FlashAttentionScore.
_QUERY_ROPE_SLOTS = (24, 15)  # key_rope follows
_LENGTH_SLOTS = (5, 6, 8, 9)  # of queries and of keys; IncreFlashAttention has only the keys', in slot 5


class _Extras(NamedTuple):
    """What a row has beside query, key and value. Other optional inputs are dropped."""

    masked: bool
    block_table: Tensor | None
    lengths: list[Tensor]
    rope: list[Tensor]  # of query and key, or neither


def _extras(inputs: Slots, query: Tensor) -> _Extras:
    given = [each for each in inputs[3:] if each]
    tables = (each for each in given if each.dtype == "int32" and len(each.shape) == 2)
    lengths = (optional_slot(inputs, place) for place in _LENGTH_SLOTS)
    rope = []
    for place in _QUERY_ROPE_SLOTS:
        query_rope, key_rope = optional_slot(inputs, place), optional_slot(inputs, place + 1)
        if query_rope and key_rope and query_rope.shape[:-1] == query.shape[:-1]:
            rope = [query_rope, key_rope]
    return _Extras(
        masked=any(each.dtype in ("bool", "int8", "uint8") and len(each.shape) > 1 for each in given),
        block_table=next(tables, None),
        lengths=[each for each in lengths if each and each.dtype == "int64" and len(each.shape) == 1],
        rope=rope,
    )


def _readings(query: Tensor, key: Tensor, statistics: Tensor | None) -> list[dict[str, Any]]:
    """Attributes that fit the shapes, the likeliest first. Training kernels also give B x N x S x 8 `statistics`."""
    found = []
    for layout in ("BSND", "BNSD") if len(query.shape) == 4 else ("BSH", "SBH"):
        q, k = (dict(zip(layout, each.shape, strict=True)) for each in (query, key))
        attrs: dict[str, Any] = {"layout": layout}
        if "H" in layout:
            usual = (q["H"] // depth for depth in _USUAL_DEPTHS if q["H"] % depth == k["H"] % depth == 0)
            q["N"] = statistics.shape[1] if statistics else next(usual, 0)
            attrs["num_heads"] = q["N"]
            k["N"] = k["H"] * q["N"] // max(q["H"], 1)
        fits = q["B"] == k["B"] and k["N"] and q["N"] % k["N"] == 0
        if fits and (statistics is None or statistics.shape[:3] == (q["B"], q["N"], q["S"])):
            found.append((k["S"], attrs))
    return [attrs for _, attrs in sorted(found, key=lambda each: -each[0])]


def _as_tokens(query: Tensor, key: Tensor) -> Tensor:
    """Queries of paged keys, as tokens x heads x depth."""
    if len(query.shape) == 4:
        batch, second, third, depth = query.shape
        heads_first = third == 1 or (second != 1 and len(key.shape) > 3)
        queries, heads = (third, second) if heads_first else (second, third)
        return Tensor(query.dtype, (batch * queries, heads, depth))
    first, second, last = query.shape
    key_width = _as_rows(key).shape[-1]
    if last <= _MAX_DEPTH and key_width % last == 0:
        return query
    depths = key.shape[-1:] if len(key.shape) == 4 else _USUAL_DEPTHS
    depth = next((each for each in depths if last % each == key_width % each == 0), last)
    return Tensor(query.dtype, (first * second, last // depth, depth))


def _as_rows(cache: Tensor) -> Tensor:
    """As blocks x block size x (heads x depth). With more axes, the vendor has the block size last but one."""
    if len(cache.shape) == 3:
        return cache
    blocks, *heads, block_size, depth = cache.shape
    return Tensor(cache.dtype, (blocks, block_size, math.prod(heads) * depth))


def _paged(query: Tensor, key: Tensor, value: Tensor, table: Tensor, extras: _Extras) -> Reading:
    tokens = _as_tokens(query, key)
    sequences = table.shape[0]
    lengths = Tensor("int64", (sequences,))
    paging = [table, lengths]
    attrs: dict[str, Any] = {}
    unknown: tuple[str, ...] = ("kv_len",)
    if tokens.shape[0] != sequences and tokens is query:
        paging.append(lengths)
        unknown += ("q_len",)
    elif tokens.shape[0] != sequences:
        attrs["q_len"] = tokens.shape[0] // sequences
    if not extras.rope:
        return Reading([tokens, _as_rows(key), _as_rows(value), *paging], attrs, "PagedAttention", unknown)
    query_rope, key_rope = extras.rope
    rope_depth = query_rope.elements // math.prod(tokens.shape[:2])
    rope = [Tensor(query_rope.dtype, (*tokens.shape[:2], rope_depth)), _as_rows(key_rope)]
    # A server keeps one latent cache, and passes it as both key and value.
    values = None if value == key else _as_rows(value)
    attrs |= {"layout": "TND", "causal": extras.masked}
    return Reading([tokens, _as_rows(key), values, *rope, *paging], attrs, "MlaAttention", unknown)


def _unpaged(query: Tensor, key: Tensor, value: Tensor, extras: _Extras, outputs: Slots) -> Reading:
    given = (each for each in outputs if each and each.dtype == "float32" and len(each.shape) == 4)
    statistics = next((each for each in given if each.shape[-1] in (1, 8)), None)
    query_lengths = key_lengths = None
    unknown: tuple[str, ...] = ()
    if len(query.shape) == 3 and statistics is None and query.shape[2] == key.shape[2] <= _MAX_DEPTH:
        if len(extras.lengths) != 2:
            raise InputError(f"{query} and {key} look like packed sequences (TND), but the row has no lengths for them")
        attrs = {"layout": "TND"}
        query_lengths, key_lengths = extras.lengths
        unknown = ("q_len", "kv_len")
    else:
        readings = _readings(query, key, statistics)
        if not readings:
            raise InputError(f"{query} and {key} fit no layout, and the row has no block table")
        attrs = readings[0]
        if extras.lengths:
            key_lengths = Tensor("int64", (query.shape[attrs["layout"].index("B")],))
            unknown = ("kv_len",)

    inputs = [query, key, value, None, query_lengths, key_lengths]
    if extras.rope:
        inputs = [query, key, value, *extras.rope, None, key_lengths, query_lengths]
    while inputs[-1] is None:
        inputs.pop()
    return Reading(inputs, {**attrs, "causal": extras.masked}, "MlaAttention" if extras.rope else None, unknown)


def read_row(inputs: Slots, outputs: Slots) -> Reading:
    """A mask is taken to be causal."""
    tensors = [each for each in inputs[:3] if each and len(each.shape) >= 3]
    if len(tensors) < 3 or len(tensors[0].shape) > 4:
        raise InputError("the row does not record query, key and value with three or four axes each")
    query, key, value = tensors
    extras = _extras(inputs, query)
    if extras.block_table:
        return _paged(query, key, value, extras.block_table, extras)
    if len(key.shape) != len(query.shape):
        raise InputError(f"{query} and {key} differ in rank, and the row has no block table")
    return _unpaged(query, key, value, extras, outputs)
