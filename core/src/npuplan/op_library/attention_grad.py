"""The backward pass of attention: its checks, its graph, and random inputs that a forward pass could have left.

Beside the roles of `npuplan.attention`, it takes these:

    dy, attention_out           the gradient of the forward pass's output, and that output
    softmax_max, softmax_sum    of each query's scaled scores: the largest, and the sum of exp(score - largest)
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.ir import dtypes, matrices
from npuplan.ir.expr import power
from npuplan.ir.graph import Value
from npuplan.ir.primitives.attention import PACKED, Attention
from npuplan.ir.primitives.attention_grad import GRADIENTS, STATISTIC_COPIES, sequences
from npuplan.ir.shape_checks import check_shape
from npuplan.ir.tensor import Tensor
from npuplan.op_library import attention


def _check(given: Mapping[str, Value], call: Attention, layout: str) -> None:
    query = given["query"]
    for role in ("key", "value", "dy", "attention_out"):
        if given[role].dtype != query.dtype:
            raise InputError(f"query is {query.dtype} and {role} is {given[role].dtype}; give both the same dtype")
    heads = call.key_heads * call.group
    last = heads * call.value_depth if "H" in layout else call.value_depth
    for role in ("dy", "attention_out"):
        check_shape(given[role], role, (*query.shape[:-1], last), "like the output of the forward pass")
    rows = (call.queries, heads) if layout == PACKED else (call.batch, heads, call.queries)
    axes = "tokens x heads" if layout == PACKED else "batch x heads x queries"
    for role in ("softmax_max", "softmax_sum"):
        check_shape(given[role], role, (*rows, STATISTIC_COPIES), f"which is {axes} x {STATISTIC_COPIES}")


def gradients(
    tensors: Mapping[str, Value | None], layout: str, scale: float | None = None, **attrs: Any
) -> tuple[Value, Value, Value]:
    """Those of query, key and value. The attributes are the same as for `npuplan.attention.attention`."""
    given = {role: value for role, value in tensors.items() if value is not None}
    call = attention.describe({role: x.shape for role, x in given.items()}, given["query"].agree, layout, **attrs)
    _check(given, call, layout)
    factor = power(call.depth, -0.5) if scale is None else scale
    first, *others = (matrices.scale(x, factor) if role == "query" else x for role, x in given.items())
    of_scaled_query, of_key, of_value = (
        first.apply(gradient, *others, attrs=call, shape=given[role].shape) for role, gradient in GRADIENTS.items()
    )
    return matrices.scale(of_scaled_query, factor), of_key, of_value


def sample(rng: np.random.Generator, tensors: Mapping[str, Tensor | None], attrs: Mapping[str, Any]) -> list[Any]:
    """An array for each role. The statistics and the output are those of the rounded query, key and value."""
    given = {role: tensor for role, tensor in tensors.items() if tensor}
    arrays = dict(zip(given, attention.sample(rng, given, attrs), strict=True))
    for role in ("query", "key", "value"):
        arrays[role] = arrays[role].astype(dtypes.numpy_dtype(given[role].dtype)).astype(np.float64)
    for role in ("softmax_max", "softmax_sum", "attention_out"):
        arrays[role] = np.zeros(given[role].shape)
    shapes = {role: tensor.shape for role, tensor in given.items()}
    call = attention.describe(shapes, operator.eq, **{name: value for name, value in attrs.items() if name != "scale"})
    for tokens in sequences(call, arrays):
        scores = tokens.scores(arrays) * (attrs["scale"] or power(call.depth, -0.5))
        maxima = scores.max(axis=-1, keepdims=True, initial=-np.inf)
        maxima[np.isneginf(maxima)] = 0  # of a query that sees no key
        weights = np.exp(scores - maxima)
        sums = weights.sum(axis=-1, keepdims=True)
        values = tokens.for_each_query_head(arrays["value"], call.value_depth)
        tokens.of_statistics(arrays["softmax_max"])[...] = maxima
        tokens.of_statistics(arrays["softmax_sum"])[...] = sums
        tokens.of_queries(arrays["attention_out"], call.value_depth)[...] = weights @ values / np.maximum(sums, 1)
    return [arrays.get(role) for role in tensors]
