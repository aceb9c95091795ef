"""Finds the three gradients of one call of attention in a graph."""

from __future__ import annotations

from typing import NamedTuple

from npuplan.attention_grad import GRADIENTS
from npuplan.graph import Graph
from npuplan.paradigm import Problem
from npuplan_ascendc.paradigms.attention.formula import Found, unscaled
from npuplan_ascendc.paradigms.attention.shape_class import ShapeClass, classify


class GradShapeClass(NamedTuple):
    forward: ShapeClass  # with the inputs of the backward pass
    output_names: tuple[str, ...]  # of the gradients of query, key and value
    has_elements: tuple[bool, ...]  # likewise


def _find(graph: Graph) -> Found | None:
    """The queries carry the scale, and so their gradient does too."""
    of_scaled_query, result_scale = unscaled(graph.steps, graph.outputs[0])
    steps = [graph.steps[index] for index in (of_scaled_query, *graph.outputs[1:])]
    if [step.primitive for step in steps] != list(GRADIENTS.values()):
        return None
    if len({(step.inputs, step.attrs) for step in steps}) != 1:
        return None
    scaled_query, *others = steps[0].inputs
    query, scale = unscaled(graph.steps, scaled_query)
    inputs = [query, *others]
    if len({scale, result_scale}) != 1 or sorted(inputs) != list(graph.inputs):
        return None
    return Found(steps[0].attrs, inputs, scale)


def normalise(graph: Graph) -> Problem | None:
    found = _find(graph)
    if found is None:
        return None
    forward, sizes = classify(graph, found, stacks_heads=False)
    assert isinstance(forward, ShapeClass)
    has_elements = tuple(0 not in graph.shapes[index] for index in graph.outputs)
    return Problem(GradShapeClass(forward, graph.output_names, has_elements), sizes)
