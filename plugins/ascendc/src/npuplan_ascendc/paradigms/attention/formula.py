"""Finds attention in a graph: as one step, or written out as scores, a softmax along their rows, and a weighted sum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan.attention import ATTENTION, Attention
from npuplan.expr import Num
from npuplan.graph import Graph, Step
from npuplan.primitives import CONSTANTS


class Found(NamedTuple):
    call: Attention
    inputs: list[int]  # the step that has each of the call's roles
    scale: Num


class _Match(NamedTuple):
    operands: list[int]  # the steps of query, key and value
    causal: bool
    scale: Num


class _NoMatchError(Exception):
    pass


def _expect(condition: bool) -> None:
    if not condition:
        raise _NoMatchError


def _operands(steps: Sequence[Step], index: int, kind: str) -> tuple[int, ...]:
    _expect(steps[index].kind == kind)
    return steps[index].inputs


def _under(steps: Sequence[Step], index: int, kind: str) -> int:
    """The operand of an optional step."""
    return steps[index].inputs[0] if steps[index].kind == kind else index


def _factors(steps: Sequence[Step], index: int, transpose_b: bool) -> tuple[int, ...]:
    factors = _operands(steps, index, "matmul")
    _expect(not steps[index].attrs.transpose_a and steps[index].attrs.transpose_b == transpose_b)
    return factors


def _quotient(steps: Sequence[Step], index: int) -> tuple[int, ...]:
    """x and y, of x / y or x * (1 / y)."""
    if steps[index].kind != "mul":
        return _operands(steps, index, "div")
    dividend, inverse = steps[index].inputs
    one, divisor = _operands(steps, inverse, "div")
    _expect(steps[one].kind == "const" and steps[one].attrs.value == 1)
    return dividend, divisor


def _expect_row_reduction(graph: Graph, index: int, kind: str, values: int) -> None:
    _expect(_operands(graph.steps, index, kind) == (values,))
    _expect(graph.steps[index].attrs.axes == (len(graph.shapes[values]) - 1,))


def unscaled(steps: Sequence[Step], index: int) -> tuple[int, Num]:
    """The step that a step multiplies by a constant, and that constant."""
    step = steps[index]
    if step.kind == "scale":
        return step.inputs[0], step.attrs.factor
    if step.kind not in ("mul", "div") or steps[step.inputs[1]].kind not in CONSTANTS:
        return index, 1.0
    constant = steps[step.inputs[1]].attrs.value
    _expect(constant != 0)
    return step.inputs[0], constant if step.kind == "mul" else 1 / constant


def _match(graph: Graph) -> _Match:
    steps = graph.steps
    weighted = _under(steps, _under(steps, graph.outputs[0], "merge_heads"), "cast")
    weights, value = _factors(steps, weighted, transpose_b=False)
    exponentials, sums = _quotient(steps, _under(steps, weights, "cast"))
    _expect_row_reduction(graph, sums, "reduce_sum", exponentials)
    (shifted,) = _operands(steps, exponentials, "exp")
    masked, maxima = _operands(steps, shifted, "sub")
    _expect_row_reduction(graph, maxima, "reduce_max", masked)
    scaled = _under(steps, masked, "causal_mask")
    scores, scale = unscaled(steps, scaled)
    query, key = _factors(steps, scores, transpose_b=True)
    return _Match([query, key, value], masked != scaled, scale)


def _written_out(graph: Graph) -> Found:
    """Tensors are split into heads by one layout, or are already batch x heads x sequence x depth."""
    steps = graph.steps
    last = steps[graph.outputs[0]]
    operands, causal, scale = _match(graph)
    inputs = [_under(steps, index, "split_heads") for index in operands]
    _expect(all(steps[index].dtype == last.dtype for index in inputs))
    query, key, value = (graph.shapes[index] for index in operands)
    if last.kind == "merge_heads":
        _expect(all(steps[index].attrs == last.attrs for index in operands))
        layout = last.attrs.layout.replace("H", "ND")
    else:
        _expect(inputs == operands and len(query) == 4 and query[:-2] == key[:-2] == value[:-2])
        layout = "BNSD"
        query = (*query[:2], 1, *query[2:])  # each key head has one query head
    batch, key_heads, group, queries, depth = query
    _expect(depth != 0)  # every score is then zero, and the cube cannot multiply over nothing
    roles = ("query", "key", "value")
    call = Attention(roles, layout, layout, batch, key_heads, group, queries, key[-2], depth, value[-1], causal=causal)
    return Found(call, inputs, scale)


def _as_one_step(graph: Graph) -> Found:
    """The queries carry the scale."""
    last = graph.steps[graph.outputs[0]]
    call = ATTENTION.attrs_of(last)
    inputs = []
    scales = []
    for role, operand in zip(call.roles, last.inputs, strict=True):
        if role in ("query", "query_rope"):
            operand, scale = unscaled(graph.steps, operand)
            scales.append(scale)
        inputs.append(operand)
    _expect(len(set(scales)) == 1)
    return Found(call, inputs, scales[0])


def find(graph: Graph) -> Found | None:
    is_one_step = graph.steps[graph.outputs[0]].primitive is ATTENTION
    try:
        found = _as_one_step(graph) if is_one_step else _written_out(graph)
    except _NoMatchError:
        return None
    return found if sorted(found.inputs) == list(graph.inputs) and len(graph.outputs) == 1 else None
