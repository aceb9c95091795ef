import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, hookimpl, indexed
from npuplan.graph import Value
from npuplan.indexed import check_slots
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot, slot


def build(key: Value, value: Value | None, key_cache: Value, value_cache: Value | None, slots: Value) -> list[Value]:
    if (value is None) != (value_cache is None):
        raise InputError("ScatterPaKvCache: give both value and value_cache, or neither")
    pairs = [(key, key_cache)] if value is None or value_cache is None else [(key, key_cache), (value, value_cache)]
    for rows, cache in pairs:
        indexed.with_shape(cache, (*key_cache.shape[:2], *rows.shape[1:]), "blocks x block size x a token's row")
    return [indexed.scatter_rows(cache, slots, rows) for rows, cache in pairs]


def golden(key: Any, value: Any, key_cache: Any, value_cache: Any, slots: Any) -> Any:
    check_slots("slots", slots, math.prod(key_cache.shape[:2]))
    places = np.divmod(slots[slots >= 0], key_cache.shape[1])
    key_cache[places] = key[slots >= 0]
    if value is None:
        return key_cache
    value_cache[places] = value[slots >= 0]
    return key_cache, value_cache


def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    _, _, key_cache, _, slots = tensors
    return [*indexed.random_values(rng, tensors[:-1]), indexed.random_slots(rng, slots, math.prod(key_cache.shape[:2]))]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """ReshapeAndCache has our order. ScatterPaKvCache has the slots third."""
    third = slot(inputs, 2)
    order = (0, 3, 1, 4, 2) if third and third.dtype in ("int32", "int64") else range(5)
    return [optional_slot(inputs, place) for place in order], {}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row, sample=sample)]
