from typing import Any

from npuplan import InputError, Operator, indexed, sampling
from npuplan.graph import Value, with_shape
from npuplan.indexed import write_slots
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slots, slot


def build(key: Value, value: Value | None, key_cache: Value, value_cache: Value | None, slots: Value) -> list[Value]:
    if (value is None) != (value_cache is None):
        raise InputError("ScatterPaKvCache: give both value and value_cache, or neither")
    pairs = [(key, key_cache)] if value is None or value_cache is None else [(key, key_cache), (value, value_cache)]
    for rows, cache in pairs:
        with_shape(cache, (*key_cache.shape[:2], *rows.shape[1:]), "blocks x block size x a token's row")
    return [indexed.scatter_rows(cache, slots, rows) for rows, cache in pairs]


def golden(key: Any, value: Any, key_cache: Any, value_cache: Any, slots: Any) -> Any:
    keys = write_slots("slots", key_cache, slots, key)
    return keys if value is None else (keys, write_slots("slots", value_cache, slots, value))


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """ReshapeAndCache has our order. ScatterPaKvCache has the slots third."""
    third = slot(inputs, 2)
    order = (0, 3, 1, 4, 2) if third and third.dtype in ("int32", "int64") else range(5)
    return optional_slots(inputs, order), {}


sample = sampling.cache_sampler(slots=4, cache=2)
npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
