"""Parts for the goldens of attention operators, in plain numpy. They share nothing with the graph's reference."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError


def to_bsnd(x: Any, layout: str, heads: int) -> Any:
    """A dense tensor as batch x sequence x heads x depth. Only a layout with H needs `heads`."""
    if "H" in layout:
        x = x.reshape(*x.shape[:2], heads, x.shape[2] // heads)
    return np.einsum(layout.replace("H", "ND") + "->BSND", x)


def from_bsnd(x: Any, layout: str) -> Any:
    x = np.einsum("BSND->" + layout.replace("H", "ND"), x)
    return x.reshape(*x.shape[:2], x.shape[2] * x.shape[3]) if "H" in layout else x


def key_heads(query: Any, key: Any, attrs: Mapping[str, Any]) -> int:
    """Of tensors in a layout with H; in any other, 0."""
    return int(key.shape[-1] * attrs["num_heads"] // query.shape[-1]) if "H" in attrs["layout"] else 0


def visible(queries: int, keys: int, attrs: Mapping[str, Any], hidden: Any) -> Any:
    """Whether each query sees each key."""
    seen = np.tri(queries, keys, keys - queries if attrs["causal"] else keys, dtype=bool)
    if attrs["window"]:
        seen &= ~np.tri(queries, keys, keys - queries - min(attrs["window"], keys), dtype=bool)
    return seen & np.logical_not(hidden)


def attend(query: Any, key: Any, value: Any, attrs: Mapping[str, Any], hidden: Any = False) -> Any:
    """One sequence. The tensors and the result are tokens x heads x depth. A query that sees no key gives zeros."""
    queries, heads, depth = query.shape
    keys, shared_heads, value_depth = value.shape
    rows = heads // shared_heads * queries  # of all the query heads that share a head of keys and values
    grouped = query.swapaxes(0, 1).reshape(shared_heads, rows, depth)
    scores = (grouped @ key.transpose(1, 2, 0)).reshape(heads, queries, keys) * (attrs["scale"] or depth**-0.5)
    seen = visible(queries, keys, attrs, hidden)
    top = scores.max(axis=-1, keepdims=True, where=seen, initial=-np.inf)
    weights = np.exp(scores - top, where=seen, out=np.zeros_like(scores))
    weighted = (weights.reshape(shared_heads, rows, keys) @ value.swapaxes(0, 1)).reshape(heads, queries, value_depth)
    return (weighted / np.maximum(weights.sum(axis=-1, keepdims=True), 1)).swapaxes(0, 1)


def attend_backward(
    of_queries: Sequence[Any], key: Any, value: Any, attrs: Mapping[str, Any], hidden: Any = False
) -> tuple[Any, Any, Any]:
    """The gradients of `attend`. `of_queries` are query, dy, softmax_max, softmax_sum and the forward output."""
    query, dy, maxima, sums, out = (x.swapaxes(0, 1) for x in of_queries)
    heads, queries, depth = query.shape
    keys, shared_heads, _ = key.shape
    group = heads // shared_heads
    key, value = (np.repeat(x.swapaxes(0, 1), group, axis=0) for x in (key, value))
    scale = attrs["scale"] or depth**-0.5
    scores = query @ key.swapaxes(1, 2) * scale
    seen = visible(queries, keys, attrs, hidden)
    weights = np.exp(scores - maxima[..., :1], where=seen, out=np.zeros_like(scores))
    np.divide(weights, sums[..., :1], where=seen, out=weights)
    score_grads = weights * (dy @ value.swapaxes(1, 2) - (dy * out).sum(axis=-1, keepdims=True)) * scale
    each_head = (score_grads.swapaxes(1, 2) @ query, weights.swapaxes(1, 2) @ dy)
    dk, dv = (x.reshape(shared_heads, group, *x.shape[1:]).sum(axis=1).swapaxes(0, 1) for x in each_head)
    return (score_grads @ key).swapaxes(0, 1), dk, dv


def unpacked(x: Any, ends: Any, lengths: Sequence[int] | None, sequences: int) -> list[Any]:
    """Packed tokens, cut at the running totals `ends`; without those by `lengths`; and without either, evenly."""
    if not sequences:
        return []
    if ends is None:
        ends = np.cumsum(np.broadcast_to(lengths or len(x) // sequences, sequences))
    if ends[-1] != len(x) or np.diff(ends, prepend=0).min() < 0:
        raise InputError(f"running totals of lengths must rise to the {len(x)} tokens, but are {ends.tolist()!s:.80}")
    return np.split(x, ends[:-1])


def packed(results: Sequence[Any], query: Any, value: Any) -> Any:
    """The results of any number of sequences, one after another."""
    return np.concatenate([np.zeros((0, query.shape[1], value.shape[-1])), *results])


def packed_sequences(
    query: Any, key: Any, value: Any, ends: Sequence[Any], attrs: Mapping[str, Any]
) -> Iterable[tuple[Any, Any, Any]]:
    """The query, key and value of each sequence. `ends` are the tensors of running totals, of queries and of keys."""
    query_ends, key_ends = ends
    q_len = attrs["q_len"]
    kv_len = attrs["kv_len"] or q_len
    listed = [len(each) for each in (q_len, kv_len) if each and len(each) > 1]
    if query_ends is not None:
        sequences = len(query_ends)
    elif listed:
        sequences = listed[0]
    else:
        sequences = len(query) // q_len[0] if q_len else 1
    keys, values = (unpacked(x, key_ends, kv_len, sequences) for x in (key, value))
    return zip(unpacked(query, query_ends, q_len, sequences), keys, values, strict=True)


def key_lengths(tensor: Any, kv_len: Sequence[int] | None, sequences: int, room: int) -> Any:
    """Those in the tensor; without it those in the attribute; and without either, all that there is `room` for."""
    lengths = np.broadcast_to(kv_len or room, sequences) if tensor is None else tensor
    outside = lengths[(lengths < 0) | (lengths > room)]
    if outside.size:
        raise InputError(f"a sequence has the length {outside[0]}, but there is room for 0 to {room} keys")
    return lengths


def paged_sequences(cache: Any, block_table: Any, lengths: Any, kv_len: Sequence[int] | None) -> Iterator[Any]:
    """The rows of each sequence in turn, from a cache of blocks x block size x anything.

    Sequences may share blocks, so all of them together can be far larger than the cache.
    """
    blocks, block_size = cache.shape[:2]
    sequences, width = block_table.shape
    for pages, length in zip(block_table, key_lengths(lengths, kv_len, sequences, width * block_size), strict=True):
        rows = np.arange(length)
        used = pages[rows // block_size]
        outside = used[(used < 0) | (used >= blocks)]
        if outside.size:
            raise InputError(f"block_table names block {outside[0]}, but the cache has blocks 0 to {blocks - 1}")
        yield cache[used, rows % block_size]
