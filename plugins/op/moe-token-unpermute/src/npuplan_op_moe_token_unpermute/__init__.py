from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import Operator, Tensor, indexed, sampling
from npuplan.graph import Value
from npuplan.indexed import as_rows, check_range, sum_rows
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot


def build(tokens: Value, sorted_indices: Value, probs: Value | None = None) -> Value:
    shape = indexed.tokens_and_terms(sorted_indices, probs)
    rows = indexed.pick_rows(tokens, indexed.one_for_each(sorted_indices, shape, "element of probs"))
    return indexed.sum_picked(indexed.weighted(rows.astype("float32"), probs), rows).astype(tokens.dtype)


def golden(tokens: Any, sorted_indices: Any, probs: Any = None) -> Any:
    rows = as_rows(tokens)
    check_range("sorted_indices", sorted_indices, 0, max(sorted_indices.size, len(rows)) - 1)
    return sum_rows(rows, sorted_indices.reshape((-1, 1) if probs is None else probs.shape), probs)


def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    tokens, sorted_indices, *probs = tensors
    places = sampling.random_slots(rng, sorted_indices, sorted_indices.elements, padded=False)
    return [*sampling.random_values(rng, [tokens]), places, *sampling.random_values(rng, probs)]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return [*inputs[:2], optional_slot(inputs, 2)], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
