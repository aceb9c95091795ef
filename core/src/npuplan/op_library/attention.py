"""What the attention operators share: the checks of their shapes and lengths, their graph, and valid random inputs.

Tensors are given by role. Only the first two are needed.

    query, key, value       without `value`, the keys are the values too
    query_rope, key_rope    their product is added to the scores
    mask                    it broadcasts to batch x heads x queries x keys, and hides a score where it is not zero
    block_table             the pages of each sequence; the keys and values are then caches of pages
    query_lengths           of packed queries, the running total of the sequences' lengths
    key_lengths             of packed keys, the same; of others, each sequence's length
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.ir import matrices
from npuplan.ir.expr import Num, minimum, power
from npuplan.ir.graph import Value
from npuplan.ir.primitives.attention import ATTENTION, PACKED, Attention
from npuplan.ir.primitives.record import Shape
from npuplan.ir.primitives.rules import shape_text
from npuplan.ir.tensor import Tensor

Agree = Callable[[Num, Num], bool]
Axes = dict[str, Any]  # a tensor's extents B, N, S and D

_FLOAT_ROLES = ("query", "key", "value", "query_rope", "key_rope")
_QUERY_ROLES = ("query", "query_rope")
_HIDDEN_SHARE = 0.3  # of the scores, under a random mask; our choice


def _quotient(agree: Agree, whole: Any, part: Any, problem: str) -> Any:
    if part == 0 or not agree(whole % part, 0):
        raise InputError(problem)
    return whole // part


def _cache_layout(layout: str, shape: Shape) -> str:
    if len(shape) not in (3, 4):
        raise InputError(f"a cache is blocks x block size x (heads x depth), with 3 or 4 axes, not {shape_text(shape)}")
    if len(shape) == 3:
        return "BSH"
    return "BNSD" if layout == "BNSD" else "BSND"


def _named(role: str, shape: Shape, layout: str) -> Axes:
    if len(shape) != len(layout):
        other = "TND, SBH or BSH" if len(layout) == 4 else "BSND or BNSD"
        raise InputError(f"layout {layout} has {len(layout)} axes, and {role} {len(shape)}; check it, or use {other}")
    return {"B": 1, **dict(zip(layout.replace("T", "S"), shape, strict=True))}


def _axes(
    shapes: Mapping[str, Shape], agree: Agree, layout: str, key_layout: str, num_heads: int | None
) -> dict[str, Axes]:
    """Of each tensor of floats, with any H divided into heads."""
    axes = {
        role: _named(role, shapes[role], layout if role in _QUERY_ROLES else key_layout)
        for role in _FLOAT_ROLES
        if role in shapes
    }
    query, key = axes["query"], axes["key"]
    if "H" in layout:
        if num_heads is None or num_heads < 1:
            raise InputError(f"layout {layout} does not show the heads; give --attr num_heads=N")
        query["N"] = num_heads
    elif num_heads is not None and not agree(query["N"], num_heads):
        raise InputError(f"num_heads is {num_heads}, but in layout {layout} query has {query['N']}; check the layout")
    for role, each in axes.items():
        if "H" not in each:
            continue
        problem = f"{role}'s last axis, {each['H']}, is not"
        if role == "key":
            each["D"] = query["D"]
            each["N"] = _quotient(agree, each["H"], each["D"], f"{problem} whole heads of depth {each['D']}")
        else:
            each["N"] = query["N"] if role in _QUERY_ROLES else key["N"]
            each["D"] = _quotient(agree, each["H"], each["N"], f"{problem} {each['N']} equal heads")
    return axes


def _check_axes(axes: Mapping[str, Axes], agree: Agree, layout: str, paged: bool) -> None:
    shared = (
        ("query", "key", "D" if paged else "BD"),
        ("value", "key", "BNS"),
        ("query_rope", "query", "BNS"),
        ("key_rope", "key", "BNS"),
        ("query_rope", "key_rope", "D"),
    )
    for role, other, names in shared:
        for axis in names if role in axes else ():
            if not agree(axes[role][axis], axes[other][axis]):
                found = f"{role} has {axis}={axes[role][axis]} and {other} {axis}={axes[other][axis]}"
                raise InputError(f"in layout {layout}, {found}, which must be equal; check the shapes and the layout")
    for role in _QUERY_ROLES:
        if role in axes and axes[role]["D"] == 0:
            raise InputError(f"the depth of {role} must be at least 1")


def _sequences(shapes: Mapping[str, Shape], agree: Agree, counts: dict[str, Num]) -> Num | None:
    """Their number, on which the tensors and `counts` must agree. None if nothing shows it."""
    for role, rank in (("block_table", 2), ("query_lengths", 1), ("key_lengths", 1)):
        if role in shapes:
            if len(shapes[role]) != rank:
                raise InputError(f"the {role.replace('_', ' ')} must have rank {rank}, not {len(shapes[role])}")
            counts[f"the {role.replace('_', ' ')}"] = shapes[role][0]
    first = next(iter(counts), None)
    if first is None:
        return None
    for name, count in counts.items():
        if not agree(count, counts[first]):
            raise InputError(f"there are {counts[first]} sequences in {first}, but {count} in {name}; make them agree")
    return counts[first]


def _checked(name: str, given: Sequence[int], batch: Num, extent: Num, packed: bool, agree: Agree) -> tuple[int, ...]:
    """Lengths that fit their tensor. Equal ones become one."""
    if not given:
        return ()
    if min(given) < 0:
        raise InputError(f"{name} has the length {min(given)}; lengths are 0 or more")
    total = sum(given) if len(given) > 1 else given[0] * batch
    if packed and not agree(extent, total):
        raise InputError(f"{name} adds up to {total}, but there are {extent} tokens; give each sequence's own length")
    if not packed and not agree(minimum(max(given), extent), max(given)):
        raise InputError(f"{name} has the length {max(given)}, but a sequence has room for {extent} keys; lower it")
    return tuple(given) if len(set(given)) > 1 else (given[0],)


def _check_mask(shape: Shape, call: Attention, agree: Agree) -> None:
    if PACKED in (call.layout, call.key_layout) or "block_table" in call.roles:
        raise InputError("a given mask needs dense tensors; with packed sequences or pages, use causal and window")
    scores = (call.batch, call.key_heads * call.group, call.queries, call.keys)
    leading = zip(shape[:-2], scores, strict=False)
    fits = len(shape) in (2, 4) and all(extent == 1 or agree(extent, whole) for extent, whole in leading)
    if not (fits and all(map(agree, shape[-2:], scores[-2:]))):
        wanted = f"{shape_text(scores[-2:])}, or {shape_text(scores)} with 1 for a shared batch or heads"
        raise InputError(f"the mask is {shape_text(shape)}, and must be {wanted}")


def describe(
    shapes: Mapping[str, Shape],
    agree: Agree,
    layout: str,
    causal: bool = False,
    num_heads: int | None = None,
    window: int | None = None,
    q_len: Sequence[int] | None = None,
    kv_len: Sequence[int] | None = None,
) -> Attention:
    """The call on tensors of these shapes, by role. It raises InputError if they do not fit."""
    paged = "block_table" in shapes
    key_layout = _cache_layout(layout, shapes["key"]) if paged else layout
    axes = _axes(shapes, agree, layout, key_layout, num_heads)
    _check_axes(axes, agree, layout, paged)
    query, key = axes["query"], axes["key"]
    problem = f"in layout {layout}, {query['N']} query heads cannot share {key['N']} key heads evenly; check the layout"
    group = _quotient(agree, query["N"], key["N"], problem)
    if window is not None and (window < 1 or not causal):
        raise InputError("window counts a query's own key and those before it; give 1 or more, with causal=true")
    if () in (q_len, kv_len):
        raise InputError("a list of lengths is empty; give one length, or one for each sequence")

    has_query_lengths = q_len is not None or "query_lengths" in shapes
    if layout != PACKED and has_query_lengths:
        raise InputError(f"only packed queries have lengths; use layout {PACKED}, or leave the lengths out")
    if layout == PACKED and paged and not has_query_lengths:
        layout = "BSND"
        query = {**query, "B": query["S"], "S": 1}
    counts = {} if layout == PACKED else {"query": query["B"]}
    counts |= {name: len(given) for name, given in (("q_len", q_len), ("kv_len", kv_len)) if given and len(given) > 1}
    batch = _sequences(shapes, agree, counts)
    if batch is None and q_len:
        batch = _quotient(agree, query["S"], q_len[0], f"{query['S']} tokens are not sequences of q_len={q_len[0]}")
    elif batch is None:
        batch = 1
    if layout == PACKED and batch == 0 and query["S"] != 0:
        raise InputError(f"there are {query['S']} tokens and no sequence; give their lengths")
    keys = shapes["block_table"][1] * key["S"] if paged else key["S"]
    if key_layout == PACKED:
        if ("query_lengths" in shapes) != ("key_lengths" in shapes):
            raise InputError("packed sequences take tensors of lengths for both queries and keys, or for neither")
        if kv_len and not has_query_lengths:
            raise InputError("packed sequences with kv_len need the lengths of their queries too; give q_len")
        kv_len = kv_len or q_len

    call = Attention(
        roles=tuple(shapes),
        layout=layout.replace("H", "ND"),
        key_layout=key_layout.replace("H", "ND"),
        batch=batch,
        key_heads=key["N"],
        group=group,
        queries=query["S"],
        keys=keys,
        depth=query["D"],
        value_depth=axes.get("value", key)["D"],
        rope_depth=axes["key_rope"]["D"] if "key_rope" in axes else 0,
        pages=key["B"] if paged else 0,
        page_size=key["S"] if paged else 0,
        causal=causal,
        window=window,
        q_len=_checked("q_len", q_len or (), batch, query["S"], True, agree),
        kv_len=_checked("kv_len", kv_len or (), batch, keys, key_layout == PACKED, agree),
    )
    if "mask" in shapes:
        _check_mask(shapes["mask"], call, agree)
    if paged and key["B"] == 0 and 0 not in (batch, keys) and call.kv_len != (0,):
        raise InputError("the cache has no blocks; give one with the keys, or kv_len=0")
    return call


def attention(tensors: Mapping[str, Value | None], layout: str, scale: float | None = None, **attrs: Any) -> Value:
    """softmax(scale * scores) @ value for each head. A query that sees no key gives zeros.

    `attrs` are `causal`, `num_heads`, `window`, `q_len` and `kv_len`. Where a tensor holds the lengths, the last two
    only say what to plan for. Paged keys with packed queries of no stated length have one query in each sequence.
    """
    given = {role: value for role, value in tensors.items() if value is not None}
    query = given["query"]
    for role in _FLOAT_ROLES:
        if role in given and given[role].dtype != query.dtype:
            raise InputError(f"query is {query.dtype} and {role} is {given[role].dtype}; give both the same dtype")
    call = describe({role: value.shape for role, value in given.items()}, query.agree, layout, **attrs)
    factor = power(call.depth + call.rope_depth, -0.5) if scale is None else scale
    first, *others = (matrices.scale(x, factor) if role in _QUERY_ROLES else x for role, x in given.items())
    last = call.key_heads * call.group * call.value_depth if "H" in layout else call.value_depth
    return first.apply(ATTENTION, *others, attrs=call, shape=(*query.shape[:-1], last))


def sample(rng: np.random.Generator, tensors: Mapping[str, Tensor | None], attrs: Mapping[str, Any]) -> list[Any]:
    """An array for each role, with the plan's lengths and shuffled pages. Give the roles in the order of the inputs."""
    shapes = {role: tensor.shape for role, tensor in tensors.items() if tensor}
    call = describe(shapes, operator.eq, **{name: value for name, value in attrs.items() if name != "scale"})

    def made(role: str) -> Any:
        shape = shapes[role]
        if role == "block_table":
            return np.resize(rng.permutation(shapes["key"][0]), shape)
        if role == "query_lengths":
            return np.cumsum(call.query_lengths)
        if role == "key_lengths":
            return np.cumsum(call.key_lengths) if call.key_layout == PACKED else np.array(call.key_lengths)
        if role == "mask":
            return rng.random(shape) < _HIDDEN_SHARE
        limit = 1 if role == "value" else 2
        return rng.uniform(-limit, limit, shape)

    return [made(role) if role in shapes else None for role in tensors]
