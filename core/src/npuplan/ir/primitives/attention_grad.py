"""The gradients of attention, one step for each. All three take the same operands, in the order of the call's roles."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from npuplan.ir.primitives.attention import ATTENTION, PACKED, Attention, by_head, hide, spans
from npuplan.ir.primitives.record import Family, Primitive, Shape

STATISTIC_COPIES = 8  # of each maximum and sum, which fill a block of 32 bytes (the vendor's FlashAttentionScore)


class Tokens(NamedTuple):
    """One sequence of a call. Its methods give views of heads x tokens x depth."""

    call: Attention
    place: int  # along B
    queries: slice
    keys: slice

    def of_queries(self, tensor: Any, depth: Any) -> Any:
        call = self.call
        heads = call.key_heads * call.group
        return by_head(tensor, call.layout, heads, call.queries, depth)[self.place, :, self.queries]

    def of_keys(self, tensor: Any, depth: Any) -> Any:
        call = self.call
        return by_head(tensor, call.key_layout, call.key_heads, call.keys, depth)[self.place, :, self.keys]

    def for_each_query_head(self, tensor: Any, depth: Any) -> Any:
        """A copy of `of_keys`."""
        return np.repeat(self.of_keys(tensor, depth), cast(int, self.call.group), axis=0)

    def of_statistics(self, tensor: Any) -> Any:
        if self.call.layout == PACKED:
            return tensor[self.queries].swapaxes(0, 1)
        return tensor[self.place]

    def scores(self, tensors: Mapping[str, Any]) -> Any:
        """Those that are hidden are minus infinity."""
        call = self.call
        keys = self.for_each_query_head(tensors["key"], call.depth)
        scores = self.of_queries(tensors["query"], call.depth) @ keys.swapaxes(1, 2)
        hide(call, scores, tensors.get("mask"), self.place)
        return scores


def sequences(call: Attention, tensors: Mapping[str, Any]) -> Iterator[Tokens]:
    if not all(tensors[role].size for role in ("query", "key", "value")):
        return
    queries = spans(call.query_lengths, tensors.get("query_lengths"), call.layout)
    keys = spans(call.key_lengths, tensors.get("key_lengths"), call.key_layout)
    for (place, rows), (_, columns) in zip(queries, keys, strict=True):
        yield Tokens(call, place, rows, columns)


def _reference(role: str, *arguments: Any, shape: Shape) -> Any:
    call = Attention(*arguments[-len(Attention._fields) :])
    tensors = dict(zip(call.roles, arguments, strict=False))
    result = np.zeros(shape)
    for tokens in sequences(call, tensors):
        scores = tokens.scores(tensors)
        maxima, sums = (tokens.of_statistics(tensors[name])[..., :1] for name in ("softmax_max", "softmax_sum"))
        with np.errstate(invalid="ignore", divide="ignore"):
            weights = np.where(np.isneginf(scores), 0, np.exp(scores - maxima) / sums)
        dy, output = (tokens.of_queries(tensors[name], call.value_depth) for name in ("dy", "attention_out"))
        weight_grads = dy @ tokens.for_each_query_head(tensors["value"], call.value_depth).swapaxes(1, 2)
        score_grads = weights * (weight_grads - (dy * output).sum(axis=-1, keepdims=True))
        if role == "query":
            keys = tokens.for_each_query_head(tensors["key"], call.depth)
            tokens.of_queries(result, call.depth)[...] = score_grads @ keys
            continue
        if role == "key":
            each_head = score_grads.swapaxes(1, 2) @ tokens.of_queries(tensors["query"], call.depth)
        else:
            each_head = weights.swapaxes(1, 2) @ dy
        grouped = each_head.reshape(call.key_heads, call.group, *each_head.shape[1:])
        tokens.of_keys(result, each_head.shape[-1])[...] = grouped.sum(axis=1)
    return result


def _operations(operands: Sequence[Shape], result: Shape, call: Attention, role: str) -> int:
    """The five products are shared out: dP and dQ, S and dK, and dV alone."""
    depths = {"query": call, "key": call._replace(value_depth=call.depth), "value": call._replace(depth=0)}
    return ATTENTION.operations(operands, result, depths[role])


def _gradient(role: str) -> Primitive[Attention]:
    return Primitive(
        f"attention_{role}_grad",
        Family.OTHER,
        partial(_reference, role),
        Attention,
        arity=None,
        shape=None,
        operations=partial(_operations, role=role),
    )


GRADIENTS = {role: _gradient(role) for role in ("query", "key", "value")}
