from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from npuplan import Operator, attention
from npuplan.attention_golden import attend, key_lengths, packed, packed_sequences, paged_sequences, unpacked
from npuplan.graph import Value

ROLES = ("query", "key", "value", "query_rope", "key_rope", "block_table", "key_lengths", "query_lengths")


def build(*inputs: Value | None, **attrs: Any) -> Value:
    return attention.attention(dict(zip(ROLES, inputs, strict=False)), **attrs)


def sample(rng: np.random.Generator, tensors: Any, attrs: Any) -> list[Any]:
    return attention.sample(rng, dict(zip(ROLES, tensors, strict=False)), attrs)


def _tokens_first(x: Any, layout: str) -> Any:
    return x.swapaxes(1, 2) if layout == "BNSD" and x.ndim == 4 else x


def golden(*inputs: Any, **attrs: Any) -> Any:
    given = dict(zip(ROLES, inputs, strict=False))
    layout = attrs["layout"]
    table, lengths, query_ends = map(given.get, ROLES[-3:])
    query, key, query_rope, key_rope = (_tokens_first(given[role], layout) for role in (*ROLES[:2], *ROLES[3:5]))
    value = key if given["value"] is None else _tokens_first(given["value"], layout)
    if table is not None and key.ndim == 3:
        heads = key.shape[2] // query.shape[-1]
        key, value, key_rope = (x.reshape(*x.shape[:2], heads, x.shape[2] // heads) for x in (key, value, key_rope))
    query = np.concatenate([query, query_rope], axis=-1)
    key = np.concatenate([key, key_rope], axis=-1)
    sequences: Iterable[tuple[Any, Any, Any]]
    if table is not None:
        queries = unpacked(query, query_ends, attrs["q_len"], len(table)) if layout == attention.PACKED else query
        keys, values = (paged_sequences(cache, table, lengths, attrs["kv_len"]) for cache in (key, value))
        sequences = zip(queries, keys, values, strict=True)
    elif layout == attention.PACKED:
        sequences = packed_sequences(query, key, value, (query_ends, lengths), attrs)
    else:
        lengths = key_lengths(lengths, attrs["kv_len"], *key.shape[:2])
        keys, values = ((rows[:length] for rows, length in zip(x, lengths, strict=True)) for x in (key, value))
        sequences = zip(query, keys, values, strict=True)
    results = [attend(*each, attrs) for each in sequences]
    if layout == attention.PACKED:
        return packed(results, query, value)
    return _tokens_first(np.reshape(results, (*query.shape[:-1], value.shape[-1])), layout)


npuplan_register_ops = Operator.hook(__file__, build, golden, sample=sample)
