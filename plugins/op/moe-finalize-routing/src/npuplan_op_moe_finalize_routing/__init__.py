from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, indexed, sampling
from npuplan.graph import Value, transpose, with_shape
from npuplan.indexed import as_rows, check_range, sum_rows
from npuplan.operator import Row, Slots, optional_inputs
from npuplan.profile_rows import optional_slots, slot

TERM_MAJOR_MODES = (0, 1)
DROPPING_MODES = (1, 3)
OPTIONAL_INPUTS = 5


def build(expanded_x: Value, row_idx: Value, *optional: Value | None, drop_pad_mode: int) -> Value:
    skip1, skip2, bias, scales, expert_idx = optional_inputs(optional, OPTIONAL_INPUTS)
    tokens, top_k = indexed.tokens_and_terms(row_idx, scales)
    term_major = drop_pad_mode in TERM_MAJOR_MODES
    places = indexed.one_for_each(row_idx, (top_k, tokens) if term_major else (tokens, top_k), "element of scales")
    rows = indexed.pick_rows(expanded_x, transpose(places) if term_major else places)
    terms = rows.astype("float32")
    if bias is not None:
        if expert_idx is None:
            raise InputError("MoeFinalizeRouting: a bias needs expert_idx; give both")
        with_shape(bias, (*bias.shape[:1], rows.shape[-1]), "experts x hidden size")
        terms += indexed.pick_rows(bias, with_shape(expert_idx, (tokens, top_k), "tokens x top_k"))
    total = indexed.sum_picked(indexed.weighted(terms, scales), rows)
    for skip in (skip1, skip2):
        if skip is not None:
            total += with_shape(skip, total.shape, "tokens x hidden size")
    return total.astype(expanded_x.dtype)


def golden(expanded_x: Any, row_idx: Any, *optional: Any, drop_pad_mode: int) -> Any:
    skip1, skip2, bias, scales, expert_idx = optional_inputs(optional, OPTIONAL_INPUTS)
    rows = as_rows(expanded_x)
    check_range("row_idx", row_idx, -1 if drop_pad_mode in DROPPING_MODES else 0, len(rows) - 1)
    shape = (row_idx.size, 1) if scales is None else scales.shape
    places = row_idx.reshape(-1).reshape(shape, order="F" if drop_pad_mode in TERM_MAJOR_MODES else "C")
    if bias is not None:
        check_range("expert_idx", expert_idx, 0, len(bias) - 1)
    total = sum_rows(rows, places, scales, None if bias is None else bias[expert_idx])
    return total + sum(skip for skip in (skip1, skip2) if skip is not None)


def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    expanded_x, row_idx, *optional = tensors
    _, _, bias, _, expert_idx = optional_inputs(optional, OPTIONAL_INPUTS)
    arrays = sampling.random_values(rng, tensors)
    drops = attrs["drop_pad_mode"] in DROPPING_MODES
    places = sampling.random_slots(rng, row_idx, math.prod(expanded_x.shape[:-1]), padded=drops)
    arrays[1] = places if drops else np.maximum(places, 0)
    if bias and expert_idx:
        arrays[-1] = rng.integers(0, max(bias.shape[0], 1), expert_idx.shape)
    return arrays


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The first version has row_idx sixth, and the second has our order. Only a mode that drops has three axes."""
    second = slot(inputs, 1)
    order = range(7) if second and second.dtype == "int32" else (0, 5, 1, 2, 3, 4, 6)
    expanded_x, *others = optional_slots(inputs, order)
    return [expanded_x, *others], {"drop_pad_mode": 1 if expanded_x and len(expanded_x.shape) == 3 else 0}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
