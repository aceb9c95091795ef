from __future__ import annotations

from typing import Any

import numpy as np

from npuplan import Operator, attention
from npuplan.attention_golden import attend, from_bsnd, key_heads, key_lengths, packed, packed_sequences, to_bsnd
from npuplan.graph import Value
from npuplan_op_flash_attention.profile import read_row

ROLES = ("query", "key", "value", "mask", "query_lengths", "key_lengths")


def build(*inputs: Value | None, **attrs: Any) -> Value:
    return attention.attention(dict(zip(ROLES, inputs, strict=False)), **attrs)


def sample(rng: np.random.Generator, tensors: Any, attrs: Any) -> list[Any]:
    return attention.sample(rng, dict(zip(ROLES, tensors, strict=False)), attrs)


def golden(
    query: Any, key: Any, value: Any, mask: Any = None, q_ends: Any = None, kv_lengths: Any = None, **attrs: Any
) -> Any:
    layout = attrs["layout"]
    if layout == attention.PACKED:
        sequences = packed_sequences(query, key, value, (q_ends, kv_lengths), attrs)
        return packed([attend(*each, attrs) for each in sequences], query, value)
    shared_heads = key_heads(query, key, attrs)
    key, value = (to_bsnd(x, layout, shared_heads) for x in (key, value))
    query = to_bsnd(query, layout, attrs["num_heads"])
    batch, queries, heads, _ = query.shape
    keys = key.shape[1]
    hidden = np.broadcast_to(False if mask is None else mask, (batch, heads, queries, keys))
    out = np.zeros((batch, queries, heads, value.shape[-1]))
    for i, length in enumerate(key_lengths(kv_lengths, attrs["kv_len"], batch, keys)):
        out[i] = attend(query[i], key[i, :length], value[i, :length], attrs, hidden[i, ..., :length])
    return from_bsnd(out, layout)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
