from typing import Any

import numpy as np

from npuplan.attention_golden import attend_backward, from_bsnd, key_heads, key_lengths, packed_sequences, to_bsnd
from npuplan.operator import optional_inputs


def golden(
    query: Any, key: Any, value: Any, dy: Any, maxima: Any, sums: Any, out: Any, *more: Any, **attrs: Any
) -> Any:
    mask, q_ends, kv_lengths = optional_inputs(more, 3)
    layout = attrs["layout"]
    if layout == "TND":
        of_queries = (query, dy, maxima, sums, out)
        tokens = packed_sequences(np.arange(len(query)), key, value, (q_ends, kv_lengths), attrs)
        each = [attend_backward([x[rows] for x in of_queries], keys, values, attrs) for rows, keys, values in tokens]
        return tuple(np.concatenate([x[:0], *(parts[i] for parts in each)]) for i, x in enumerate((query, key, value)))
    shared_heads = key_heads(query, key, attrs)
    key, value = (to_bsnd(x, layout, shared_heads) for x in (key, value))
    query, dy, out = (to_bsnd(x, layout, attrs["num_heads"]) for x in (query, dy, out))
    of_queries = (query, dy, maxima.swapaxes(1, 2), sums.swapaxes(1, 2), out)
    batch, queries, heads, _ = query.shape
    hidden = np.broadcast_to(False if mask is None else mask, (batch, heads, queries, key.shape[1]))
    dq, dk, dv = (np.zeros(x.shape) for x in (query, key, value))
    for i, length in enumerate(key_lengths(kv_lengths, attrs["kv_len"], batch, key.shape[1])):
        dq[i], dk[i, :length], dv[i, :length] = attend_backward(
            [x[i] for x in of_queries], key[i, :length], value[i, :length], attrs, hidden[i, ..., :length]
        )
    return tuple(from_bsnd(x, layout) for x in (dq, dk, dv))
