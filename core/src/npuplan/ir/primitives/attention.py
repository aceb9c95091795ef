"""Attention as one step, for what a graph of dense tensors cannot say: pages, packed sequences and their lengths."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from npuplan.ir.expr import Num
from npuplan.ir.primitives.record import Family, Primitive, Shape

PACKED = "TND"  # the layout in which the tokens of all sequences follow one another


class Attention(NamedTuple):
    """One call. A tuple of lengths has one for each sequence, one for all, or none if they fill their tensor."""

    roles: tuple[str, ...]  # of the operands; see `npuplan.attention.attention`
    layout: str  # of queries and output: the order of B, N, S and D, or PACKED
    key_layout: str  # likewise; of paged keys, B counts pages and S the keys of a page
    batch: Num
    key_heads: Num
    group: Num  # query heads to a key head
    queries: Num  # the extent of their axis S or T
    keys: Num  # likewise; if they are paged, those that a row of the block table can name
    depth: Num
    value_depth: Num
    rope_depth: Num = 0
    pages: Num = 0  # in the cache
    page_size: Num = 0
    causal: bool = False
    window: int | None = None
    q_len: tuple[int, ...] = ()
    kv_len: tuple[int, ...] = ()

    @property
    def query_lengths(self) -> list[int]:
        return _lengths(self.q_len, self.batch, self.queries, self.layout)

    @property
    def key_lengths(self) -> list[int]:
        return _lengths(self.kv_len, self.batch, self.keys, self.key_layout)


def _lengths(given: tuple[int, ...], batch: Any, extent: Any, layout: str) -> list[int]:
    if len(given) > 1:
        return list(given)
    if given:
        return [given[0]] * int(batch)
    if layout != PACKED:
        return [extent] * int(batch)
    return [(extent + index) // batch for index in range(batch)]  # as even as can be


def spans(lengths: Sequence[int], totals: Any, layout: str) -> Iterator[tuple[int, slice]]:
    """Of each sequence, its place along B and its tokens. `totals` is the tensor of lengths, if there is one."""
    if layout != PACKED:
        return enumerate(slice(0, length) for length in (lengths if totals is None else totals))
    ends = itertools.accumulate(lengths) if totals is None else totals
    return ((0, slice(start, end)) for start, end in itertools.pairwise([0, *ends]))


def by_head(x: Any, layout: str, heads: Num, length: Num, depth: Num) -> Any:
    """A view of batch x heads x sequence x depth."""
    axes = "BSND" if layout == PACKED else layout
    extents = {"B": -1, "N": heads, "S": length, "D": depth}
    return np.einsum(f"{axes}->BNSD", x.reshape([extents[axis] for axis in axes]))


def _keys(call: Attention, tensors: Mapping[str, Any], role: str, depth: Num, place: int, tokens: slice) -> Any:
    """One sequence's, as query heads x keys x depth."""
    if "block_table" in tensors:
        pages = by_head(tensors[role], call.key_layout, call.key_heads, call.page_size, depth)
        page, row = np.divmod(np.arange(tokens.stop), pages.shape[2])
        found = pages[tensors["block_table"][place, page], :, row].swapaxes(0, 1)
    else:
        found = by_head(tensors[role], call.key_layout, call.key_heads, call.keys, depth)[place, :, tokens]
    return np.repeat(found, cast(int, call.group), axis=0)


def hide(call: Attention, scores: Any, mask: Any, place: int) -> None:
    """Set the hidden scores of one sequence, which are heads x queries x keys, to minus infinity."""
    height, width = scores.shape[1:]
    distance = np.arange(height)[:, None] + (width - height) - np.arange(width)
    if call.causal:
        scores[:, distance < 0] = -np.inf
    if call.window:
        scores[:, distance >= call.window] = -np.inf
    if mask is not None:
        own = mask[place % len(mask)] if mask.ndim == 4 else mask
        np.copyto(scores, -np.inf, where=own[..., :width] != 0)


def _reference(*arguments: Any, shape: Shape) -> Any:
    call = Attention(*arguments[-len(Attention._fields) :])
    tensors = dict(zip(call.roles, arguments, strict=False))
    tensors.setdefault("value", tensors["key"])
    result = np.zeros(shape)
    if not (result.size and tensors["key"].size):
        return result
    heads = call.key_heads * call.group
    factors = [("query", "key", call.depth)]
    if call.rope_depth:
        factors.append(("query_rope", "key_rope", call.rope_depth))
    queries = spans(call.query_lengths, tensors.get("query_lengths"), call.layout)
    keys = spans(call.key_lengths, tensors.get("key_lengths"), call.key_layout)
    for (place, rows), columns in zip(queries, keys, strict=True):
        scores: Any = sum(
            by_head(tensors[query], call.layout, heads, call.queries, depth)[place, :, rows]
            @ _keys(call, tensors, key, depth, *columns).swapaxes(1, 2)
            for query, key, depth in factors
        )
        hide(call, scores, tensors.get("mask"), place)
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True, initial=np.finfo(float).min))
        weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1)
        output = by_head(result, call.layout, heads, call.queries, call.value_depth)
        output[place, :, rows] = weights @ _keys(call, tensors, "value", call.value_depth, *columns)
    return result


def _operations(operands: Sequence[Shape], result: Shape, call: Attention) -> int:
    """Those of the two products. Only a window is taken to save any."""
    lengths = zip(call.query_lengths, call.key_lengths, strict=True)
    scores = sum(queries * min(keys, call.window or keys) for queries, keys in lengths)
    each_score: Any = 2 * call.key_heads * call.group * (call.depth + call.rope_depth + call.value_depth)
    return int(scores * each_score)


ATTENTION = Primitive("attention", Family.OTHER, _reference, Attention, arity=None, shape=None, operations=_operations)
