from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, indexed, sampling
from npuplan.expr import maximum, minimum
from npuplan.graph import Value, reshape
from npuplan.indexed import check_range
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot

LARGEST_INDEX = 2**24 - 1  # they are sorted as float32, as in the vendor's kernel
SAMPLED_EXPERTS = 16  # few, so that there are ties


def build(tokens: Value, indices: Value, num_out_tokens: int) -> tuple[Value, Value]:
    copies = math.prod(indices.shape)
    kept = minimum(num_out_tokens, copies) if num_out_tokens > 0 else copies
    kept = maximum(copies + num_out_tokens, 0) if num_out_tokens < 0 else kept
    places = indexed.sorted_places(indices)
    return indexed.place_rows(tokens, places, kept), reshape(places, (copies,))


def golden(tokens: Any, indices: Any, num_out_tokens: int) -> Any:
    check_range("indices", indices, -LARGEST_INDEX, LARGEST_INDEX)
    order = np.argsort(indices, axis=None, kind="stable")
    return tokens[order[: num_out_tokens or None] // math.prod(indices.shape[1:])], np.argsort(order).astype(np.int32)


def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    tokens, indices = tensors
    return [*sampling.random_values(rng, [tokens]), rng.integers(0, SAMPLED_EXPERTS, indices.shape, indices.dtype)]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """MoeInitRouting's later versions are the same, if they neither scale, quantise nor pad."""
    tokens = optional_slot(inputs, 0)
    permuted = optional_slot(outputs, 0)
    is_changed = tokens and permuted and (permuted.dtype != tokens.dtype or len(permuted.shape) != 2)
    if is_changed or optional_slot(inputs, 2):
        raise InputError("routing that scales, quantises or pads the tokens is not supported")
    return inputs[:2], {"num_out_tokens": permuted.shape[0] if permuted else 0}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
