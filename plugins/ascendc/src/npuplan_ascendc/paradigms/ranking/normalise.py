"""Recognises a graph that ranks one tensor: directly, or by the scores that gate a mixture of experts."""

from __future__ import annotations

import functools
import math
from dataclasses import replace
from typing import Any

from npuplan import dtypes
from npuplan.graph import Graph
from npuplan.paradigm import Problem
from npuplan.ranking import BEST_GROUPS, COLUMN_MAJOR, PAST_END, TAKE_ALONG, TOP_INDICES
from npuplan_ascendc.paradigms.ranking.shape_class import Gating, Output, Role, ShapeClass
from npuplan_ascendc.tiles import Dataflow, input_sizes

_RANKED_INPUT = 0
_CACHED_GRAPHS = 256  # our own choice


class _NoMatchError(Exception):
    """The graph has a step that no schedule computes."""


def _expect(condition: bool) -> None:
    if not condition:
        raise _NoMatchError


class _Matcher:
    """Walks from the outputs to the inputs. Steps are given by their places in the graph."""

    def __init__(self, flow: Dataflow, ranking: int) -> None:
        self.flow = flow
        self.steps = flow.steps
        self.ranking = ranking
        self.attrs = TOP_INDICES.attrs_of(flow.steps[ranking])

    def shape_class(self) -> ShapeClass:
        (ranked,) = self.steps[self.ranking].inputs
        results = [self._without("reshape", output) for output in self.flow.outputs]
        if ranked == _RANKED_INPUT:
            gating = None
            roles = [self._plain_role(result) for result in results]
        else:
            gating, roles = self._gating(ranked, results)
        _expect(len(set(roles)) == len(roles))
        named = zip(self.flow.output_names, results, roles, strict=True)
        outputs = tuple(Output(name, self.steps[result].dtype, role) for name, result, role in named)
        inputs = Dataflow(tuple(step for step in self.steps if step.kind == "input"), (), ())
        return ShapeClass(inputs, outputs, self.attrs.descending, gating)

    def _without(self, kind: str, place: int) -> int:
        step = self.steps[place]
        return step.inputs[0] if step.kind == kind else place

    def _operands(self, kind: str, place: int) -> tuple[int, ...]:
        _expect(self.steps[place].kind == kind)
        return self.steps[place].inputs

    def _constant(self, place: int) -> float:
        _expect(self.steps[place].kind == "const")
        return float(self.steps[place].attrs.value)

    def _float_input(self, place: int) -> int:
        """The input of which this step is the float32 value."""
        source = self._without("cast", place)
        step = self.steps[source]
        _expect(self.steps[place].dtype == "float32" and step.kind == "input" and dtypes.is_float(step.dtype))
        return source

    def _reduced(self, kind: str, place: int) -> int:
        (operand,) = self._operands(kind, place)
        _expect(self.steps[place].attrs.axes == (self.attrs.axis,))
        return operand

    def _expect_taken(self, place: int, source: int) -> None:
        _expect(self._operands(TAKE_ALONG.name, place) == (source, self.ranking))
        _expect(self.steps[place].attrs.axis == self.attrs.axis)

    def _plain_role(self, result: int) -> Role:
        if result == self.ranking:
            return Role.INDICES
        self._expect_taken(result, _RANKED_INPUT)
        return Role.VALUES

    def _activation(self, scores: int) -> str:
        if self.steps[scores].kind == "sigmoid":
            _expect(self._float_input(*self.steps[scores].inputs) == _RANKED_INPUT)
            return "sigmoid"
        exponentials, sums = self._operands("div", scores)
        _expect(self._reduced("reduce_sum", sums) == exponentials)
        logits, largest = self._operands("sub", *self._operands("exp", exponentials))
        _expect(self._reduced("reduce_max", largest) == logits and self._float_input(logits) == _RANKED_INPUT)
        return "softmax"

    def _gating(self, ranked: int, results: list[int]) -> tuple[Gating, list[Role]]:
        _expect(self.attrs.descending and self.steps[self.ranking].dtype == "int32")
        groups = self.steps[ranked].attrs if self.steps[ranked].kind == BEST_GROUPS.name else None
        scores = self._without(BEST_GROUPS.name, ranked)
        bias = None
        if self.steps[scores].kind == "add":
            first, second = self.steps[scores].inputs
            bias_is_first = self.steps[first].kind in ("input", "cast")
            scores, addend = (second, first) if bias_is_first else (first, second)
            bias = self._float_input(addend)
        gating = Gating(self._activation(scores), bias, groups, finished=None, epsilon=None, scale=1.0)
        roles = []
        for result in results:
            step = self.steps[result]
            if result == self.ranking:
                roles.append(Role.INDICES)
            elif result == scores:
                roles.append(Role.SCORES)
            elif step.kind == COLUMN_MAJOR.name and step.inputs == (self.ranking,):
                roles.append(Role.SLOTS)
            elif step.kind == PAST_END.name:
                indices, finished, source = step.inputs
                flags = self.steps[finished]
                _expect((indices, source, flags.kind, flags.dtype) == (self.ranking, _RANKED_INPUT, "input", "bool"))
                gating = replace(gating, finished=finished)
                roles.append(Role.INDICES)
            else:
                gating = replace(gating, **self._weighting(result, scores))
                roles.append(Role.VALUES)
        return gating, roles

    def _weighting(self, result: int, scores: int) -> dict[str, Any]:
        """The fields of `Gating` that say how the chosen scores become weights."""
        _expect(dtypes.is_float(self.steps[result].dtype))
        fields = {}
        weights = self._without("cast", result)
        if self.steps[weights].kind == "mul":
            weights, scale = self.steps[weights].inputs
            fields["scale"] = self._constant(scale)
        if self.steps[weights].kind == "div":
            weights, sums = self.steps[weights].inputs
            fields["epsilon"] = 0.0
            if self.steps[sums].kind == "add":
                sums, epsilon = self.steps[sums].inputs
                fields["epsilon"] = self._constant(epsilon)
            _expect(self._reduced("reduce_sum", sums) == weights)
        self._expect_taken(weights, scores)
        return fields


@functools.lru_cache(maxsize=_CACHED_GRAPHS)
def _matched(flow: Dataflow, ranking: int) -> ShapeClass | None:
    try:
        return _Matcher(flow, ranking).shape_class()
    except _NoMatchError:
        return None


def normalise(graph: Graph) -> Problem | None:
    rankings = [place for place, step in enumerate(graph.steps) if step.kind == TOP_INDICES.name]
    if len(rankings) != 1:
        return None
    (ranking,) = rankings
    shape_class = _matched(Dataflow.of(graph), ranking)
    if shape_class is None:
        return None
    attrs = TOP_INDICES.attrs_of(graph.steps[ranking])
    shape = graph.shapes[_RANKED_INPUT]
    if gating := shape_class.gating:
        has_row_of_biases = gating.bias is None or len(graph.shapes[gating.bias]) == 1
        if attrs.axis != len(shape) - 1 or not has_row_of_biases:
            return None
    sizes = {
        "outer": math.prod(shape[: attrs.axis]),
        "length": shape[attrs.axis],
        "inner": math.prod(shape[attrs.axis + 1 :]),
        "kept": graph.shapes[ranking][attrs.axis],
    }
    shape_class = replace(
        shape_class,
        strided=sizes["inner"] != 1,
        is_maximum=attrs.kept == 1 and attrs.descending and not gating,
        empty=any(size == 0 for size in sizes.values()),
    )
    if shape_class.empty and shape_class.has(Role.SCORES) and math.prod(shape) != 0:
        return None
    return Problem(shape_class, {**sizes, **input_sizes(graph)})
