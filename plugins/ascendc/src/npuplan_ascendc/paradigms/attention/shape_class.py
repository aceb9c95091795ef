"""Recognises attention in a graph: scores, rows normalised by softmax, and a weighted sum of values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan.errors import UnsupportedError
from npuplan.expr import Expr, Num
from npuplan.graph import Graph, Step
from npuplan.paradigm import Problem
from npuplan.primitives import CONSTANTS

# Outside these scales, hidden scores would not stay below all others.
LEAST_SCALE = 2.0**-20
LARGEST_SCALE = 2.0**20


class ShapeClass(NamedTuple):
    input_names: tuple[str, ...]
    roles: tuple[str, ...]  # of the inputs, in their order: "query", "key" and "value"
    output_name: str
    dtype: str
    layout: str
    causal: bool
    one_query: bool  # then the heads that share a key head serve as the queries
    empty: str  # "output" if there is nothing to write, "keys" if it is all zeros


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


def _unscaled(steps: Sequence[Step], index: int) -> tuple[int, Num]:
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
    scores, scale = _unscaled(steps, scaled)
    query, key = _factors(steps, scores, transpose_b=True)
    return _Match([query, key, value], masked != scaled, scale)


def scale_conditions(sizes: Mapping[str, Num]) -> tuple[Num, ...]:
    """For a scale that is given at run time. `normalise` checks a constant one."""
    return sizes["scale"] >= LEAST_SCALE, sizes["scale"] <= LARGEST_SCALE


def normalise(graph: Graph) -> Problem | None:
    """Tensors are split into heads by one layout, or are already batch x heads x sequence x depth."""
    steps = graph.steps
    last = steps[graph.outputs[0]]
    try:
        operands, causal, scale = _match(graph)
    except _NoMatchError:
        return None
    inputs = [_under(steps, index, "split_heads") for index in operands]
    if sorted(inputs) != list(graph.inputs) or len(graph.outputs) > 1:
        return None
    if any(steps[index].dtype != last.dtype for index in inputs):
        return None
    query, key, value = (graph.shapes[index] for index in operands)
    if last.kind == "merge_heads" and all(steps[index].attrs == last.attrs for index in operands):
        layout = last.attrs.layout.replace("H", "ND")
    elif inputs == operands and last.kind != "merge_heads" and len(query) == 4 and query[:-2] == key[:-2] == value[:-2]:
        layout = "BNSD"
        query = (*query[:2], 1, *query[2:])  # each key head has one query head
    else:
        return None
    if not isinstance(scale, Expr):
        if not LEAST_SCALE <= scale <= LARGEST_SCALE:
            raise UnsupportedError(f"the scale of the scores is {scale:g}, and must be from 2^-20 to 2^20")
        scale = float(scale)

    sizes = dict(zip(("batch", "key_heads", "group", "queries", "depth"), query, strict=True))
    sizes |= {"keys": key[-2], "value_depth": value[-1], "scale": scale}
    empty = ""
    if 0 in query or sizes["value_depth"] == 0:
        empty = "output"
    elif sizes["keys"] == 0:
        empty = "keys"
    one_query = sizes["queries"] == 1
    roles = dict(zip(inputs, ("query", "key", "value"), strict=True))
    shape_class = ShapeClass(
        input_names=tuple(steps[index].attrs.name for index in graph.inputs),
        roles=tuple(roles[index] for index in graph.inputs),
        output_name=graph.output_names[0],
        dtype=last.dtype,
        layout=layout,
        causal=causal and not one_query,
        one_query=one_query,
        empty=empty,
    )
    return Problem(shape_class, sizes)
