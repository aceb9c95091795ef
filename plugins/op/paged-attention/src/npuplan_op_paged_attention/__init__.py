from __future__ import annotations

from typing import Any

import numpy as np

from npuplan import InputError, Operator, attention
from npuplan.attention_golden import attend, packed, paged_sequences, unpacked
from npuplan.graph import Value
from npuplan.operator import Reading, Slots

ROLES = ("query", "key", "value", "block_table", "key_lengths", "query_lengths")
FIXED: dict[str, Any] = {"layout": attention.PACKED, "causal": True}


def build(*inputs: Value | None, **attrs: Any) -> Value:
    if inputs[0] is not None and len(inputs[0].shape) != 3:
        raise InputError(f"query is tokens x heads x depth, with 3 axes, not {len(inputs[0].shape)}")
    return attention.attention(dict(zip(ROLES, inputs, strict=False)), **FIXED, **attrs)


def sample(rng: np.random.Generator, tensors: Any, attrs: Any) -> list[Any]:
    return attention.sample(rng, dict(zip(ROLES, tensors, strict=False)), {**FIXED, **attrs})


def golden(query: Any, key: Any, value: Any, table: Any, lengths: Any = None, q_ends: Any = None, **attrs: Any) -> Any:
    heads = key.shape[2] if key.ndim == 4 else key.shape[2] // query.shape[2]
    key, value = (x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads) for x in (key, value))
    keys, values = (paged_sequences(cache, table, lengths, attrs["kv_len"]) for cache in (key, value))
    sequences = zip(unpacked(query, q_ends, attrs["q_len"], len(table)), keys, values, strict=True)
    return packed([attend(*each, {**FIXED, **attrs}) for each in sequences], query, value)


def read_row(inputs: Slots, outputs: Slots) -> Reading:
    """The block table is the first matrix of int32 after the caches."""
    table = next((each for each in inputs[3:] if each and each.dtype == "int32" and len(each.shape) == 2), None)
    if table is None:
        raise InputError("the row does not record a block table")
    return Reading([*inputs[:3], table], {}, unknown=("kv_len",))


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
