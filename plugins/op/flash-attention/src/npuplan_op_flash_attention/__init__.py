from typing import Any

import numpy as np

from npuplan import Operator, attention, hookimpl
from npuplan.attention_golden import attend, key_lengths, packed, packed_sequences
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
    if "H" in layout:
        key_heads = key.shape[-1] * attrs["num_heads"] // query.shape[-1]
        tensors = zip((query, key, value), (attrs["num_heads"], key_heads, key_heads), strict=True)
        query, key, value = (x.reshape(*x.shape[:2], heads, x.shape[2] // heads) for x, heads in tensors)
    axes = layout.replace("H", "ND")
    query, key, value = (np.einsum(f"{axes}->BSND", x) for x in (query, key, value))
    batch, queries, heads, _ = query.shape
    keys = key.shape[1]
    hidden = np.broadcast_to(False if mask is None else mask, (batch, heads, queries, keys))
    out = np.zeros((batch, queries, heads, value.shape[-1]))
    for i, length in enumerate(key_lengths(kv_lengths, attrs["kv_len"], batch, keys)):
        out[i] = attend(query[i], key[i, :length], value[i, :length], attrs, hidden[i, ..., :length])
    out = np.einsum(f"BSND->{axes}", out)
    return out.reshape(*out.shape[:2], heads * out.shape[3]) if "H" in layout else out


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row, sample=sample)]
