"""Which variant of attention a graph is, and its sizes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from npuplan.attention import PACKED, Attention
from npuplan.errors import UnsupportedError
from npuplan.expr import Expr, Num, ceil_div, maximum
from npuplan.graph import Graph
from npuplan.paradigm import Problem
from npuplan_ascendc.paradigms.attention.formula import Found, find

# Outside these scales, hidden scores would not stay below all others.
LEAST_SCALE = 2.0**-20
LARGEST_SCALE = 2.0**20
MAX_LISTED = 256  # unequal lengths that a kernel takes as sizes; our choice, as each is a field of its tiling data


class Input(NamedTuple):
    name: str
    role: str  # see `npuplan.attention`
    dtype: str


class ShapeClass(NamedTuple):
    inputs: tuple[Input, ...]
    output_name: str
    dtype: str
    layout: str
    key_layout: str
    causal: bool
    window: bool
    one_query: bool  # then the heads that share a key head serve as the queries
    ragged: bool  # the sequences may have different numbers of keys
    has_spare_keys: bool  # the sequences need not fill the tensor of keys
    listed_queries: int  # sequences whose queries are given by a size each, as no tensor has their lengths
    listed_keys: int  # likewise
    empty: str  # "output" if there is nothing to write, "keys" if it is all zeros

    def has(self, role: str) -> bool:
        return any(each.role == role for each in self.inputs)

    @property
    def packed(self) -> bool:
        return self.layout == PACKED

    @property
    def tasks_may_lack_keys(self) -> bool:
        return self.ragged or self.window

    @property
    def rows_may_lack_keys(self) -> bool:
        return self.tasks_may_lack_keys or self.causal or self.has("mask")


def scale_conditions(sizes: Mapping[str, Num]) -> tuple[Num, ...]:
    """For a scale that is given at run time. `normalise` checks a constant one."""
    return sizes["scale"] >= LEAST_SCALE, sizes["scale"] <= LARGEST_SCALE


def _listed(call: Attention, role: str, lengths: tuple[int, ...], packed: bool) -> dict[str, Num]:
    """As sizes, what the tensor with this role would hold, if there is none and the lengths differ."""
    if role in call.roles or len(lengths) < 2:
        return {}
    if len(lengths) > MAX_LISTED:
        raise UnsupportedError(f"a list has up to {MAX_LISTED} unequal lengths; for more, add the input of lengths")
    return {f"{role}_{i}": each for i, each in enumerate(itertools.accumulate(lengths) if packed else lengths)}


def _planned_lengths(call: Attention) -> dict[str, Num]:
    """Each length counts by the work that it causes: a sequence with more queries has more tasks."""
    queries = ceil_div(call.queries, maximum(call.batch, 1)) if call.layout == PACKED else call.queries
    keys = ceil_div(call.keys, maximum(call.batch, 1)) if call.key_layout == PACKED else call.keys
    keys = max(call.kv_len, default=keys)
    busy_queries = queries
    mean_keys = keys
    if len(call.q_len) > 1:
        busy_queries = sum(each * each for each in call.q_len) // sum(call.q_len)
    if len(call.kv_len) > 1:
        weights = call.q_len if len(call.q_len) > 1 else (1,) * len(call.kv_len)
        mean_keys = sum(weight * each for weight, each in zip(weights, call.kv_len, strict=True)) // sum(weights)
    return {"queries": queries, "busy_queries": busy_queries, "keys": keys, "mean_keys": mean_keys}


def _cohort(name: str, lengths: list[tuple[int, Num]]) -> dict[str, Num]:
    """The sizes of a `Cohort`, from the queries and keys of each of its sequences."""
    all_queries = sum(queries for queries, _ in lengths)
    return {
        f"{name}_batch": len(lengths),
        f"{name}_queries": ceil_div(all_queries, max(len(lengths), 1)),
        f"{name}_busy_queries": sum(queries * queries for queries, _ in lengths) // max(all_queries, 1),
        f"{name}_keys": sum(queries * keys for queries, keys in lengths) // max(all_queries, 1),
    }


def _cohorts(call: Attention, planned: Mapping[str, Num]) -> dict[str, Num]:
    """Packed sequences are priced as two kinds: the long ones have at least the mean number of queries."""
    if len(call.q_len) < 2:
        queries = planned["queries"]
        every_one = {"long_batch": call.batch, "long_queries": queries, "long_busy_queries": queries}
        return {**every_one, "long_keys": planned["mean_keys"], **_cohort("short", [])}
    keys = call.kv_len if len(call.kv_len) > 1 else (planned["keys"],) * len(call.q_len)
    mean = sum(call.q_len) / len(call.q_len)
    lengths = list(zip(call.q_len, keys, strict=True))
    long = [(queries, keys) for queries, keys in lengths if queries >= mean]
    short = [(queries, keys) for queries, keys in lengths if 0 < queries < mean]
    return _cohort("long", long) | _cohort("short", short)


def _sizes(call: Attention, shape_class: ShapeClass) -> dict[str, Num]:
    planned = _planned_lengths(call)
    sizes = {name: getattr(call, name) for name in ("batch", "key_heads", "group", "depth", "value_depth")}
    sizes |= {"queries": planned["queries"], "keys": planned["keys"]}
    if shape_class.packed:
        sizes |= {"query_room": call.queries, "busy_queries": planned["busy_queries"], **_cohorts(call, planned)}
    if shape_class.ragged:  # with a tensor of lengths, even a plan for no keys must serve any
        sizes |= {name: maximum(planned[name], 1) for name in ("keys", "mean_keys")}
    if shape_class.has_spare_keys:
        sizes["key_room"] = call.keys
    if shape_class.has("block_table"):
        sizes |= {"pages": call.pages, "page_size": call.page_size}
    if shape_class.has("key_rope"):
        sizes["rope_depth"] = call.rope_depth
    if shape_class.window:
        sizes["window"] = call.window
    return sizes


def _empty(call: Attention) -> str:
    if 0 in (call.batch, call.key_heads, call.group, call.queries, call.value_depth):
        return "output"
    if call.keys == 0 or (call.kv_len == (0,) and "key_lengths" not in call.roles):
        return "keys"
    return ""


def _checked_scale(scale: Num) -> Num:
    if isinstance(scale, Expr):
        return scale
    if not LEAST_SCALE <= scale <= LARGEST_SCALE:
        raise UnsupportedError(f"the scale of the scores is {scale:g}, and must be from 2^-20 to 2^20")
    return float(scale)


def normalise(graph: Graph) -> Problem | None:
    found = find(graph)
    return None if found is None else classify(graph, found)


def classify(graph: Graph, found: Found, stacks_heads: bool = True) -> Problem:
    """With `stacks_heads`, the heads of a lone query become the rows of one tile."""
    call, inputs, scale = found
    scale = _checked_scale(scale)

    steps = graph.steps
    roles = dict(zip(inputs, call.roles, strict=True))
    packed = call.layout == PACKED
    one_query = stacks_heads and call.queries == 1 and not packed
    listed_queries = _listed(call, "query_lengths", call.q_len, packed)
    listed_keys = _listed(call, "key_lengths", call.kv_len, call.key_layout == PACKED)
    ragged = packed or "key_lengths" in call.roles or bool(listed_keys)
    shape_class = ShapeClass(
        inputs=tuple(Input(steps[i].attrs.name, roles[i], steps[i].dtype) for i in graph.inputs),
        output_name=graph.output_names[0],
        dtype=steps[graph.outputs[0]].dtype,
        layout=call.layout,
        key_layout=call.key_layout,
        causal=call.causal and not one_query,
        window=call.window is not None,
        one_query=one_query,
        ragged=ragged,
        has_spare_keys=ragged or "block_table" in call.roles or bool(call.kv_len),
        listed_queries=len(listed_queries),
        listed_keys=len(listed_keys),
        empty=_empty(call),
    )
    sizes = {**_sizes(call, shape_class), **listed_queries, **listed_keys, "scale": scale}
    if "mask" in call.roles:
        mask = graph.shapes[inputs[call.roles.index("mask")]]
        sizes["mask_batch"], sizes["mask_heads"] = mask[:-2] or (1, 1)
    return Problem(shape_class, sizes)
