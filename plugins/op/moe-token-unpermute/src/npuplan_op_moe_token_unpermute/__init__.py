import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import Operator, Tensor, hookimpl, indexed
from npuplan.graph import Value
from npuplan.indexed import check_range
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot


def build(tokens: Value, sorted_indices: Value, probs: Value | None = None) -> Value:
    shape = indexed.tokens_and_terms(sorted_indices, probs)
    rows = indexed.pick_rows(tokens, indexed.one_for_each(sorted_indices, shape, "element of probs"))
    return indexed.sum_picked(indexed.weighted(rows.astype("float32"), probs), rows).astype(tokens.dtype)


def golden(tokens: Any, sorted_indices: Any, probs: Any = None) -> Any:
    rows = tokens.reshape(math.prod(tokens.shape[:-1]), tokens.shape[-1])
    check_range("sorted_indices", sorted_indices, 0, max(sorted_indices.size, len(rows)) - 1)
    weights = np.ones((sorted_indices.size, 1)) if probs is None else probs
    places = sorted_indices.reshape(weights.shape)
    kept = places < len(rows)
    terms = np.zeros((*places.shape, rows.shape[1]))
    terms[kept] = rows[places[kept]] * weights[kept][:, None]
    return terms.sum(1)


def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    tokens, sorted_indices, *probs = tensors
    places = indexed.random_slots(rng, sorted_indices, sorted_indices.elements, padded=False)
    return [*indexed.random_values(rng, [tokens]), places, *indexed.random_values(rng, probs)]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return [*inputs[:2], optional_slot(inputs, 2)], {}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row, sample=sample)]
