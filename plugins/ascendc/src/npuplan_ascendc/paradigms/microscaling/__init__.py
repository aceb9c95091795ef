"""The Microscaling paradigm: a tensor to the elements and the scales of an MX format.

A tensor is seen as [outer, length, inner], with its groups along `length`.
It may import the core's public modules and the layers below the paradigms, but no other paradigm.
"""

from __future__ import annotations

import math

from npuplan import hookimpl
from npuplan.graph import Graph
from npuplan.microscaling import MX_ELEMENTS, MX_SCALES
from npuplan.paradigm import Paradigm, Problem
from npuplan_ascendc.paradigms.microscaling.schedules import ShapeClass, kernels
from npuplan_ascendc.tiles import Dataflow, input_sizes

_UNVERIFIED = ("cores may store neighbouring results, less than a block apart, with DataCopyPad",)
_SOURCES = ("float16", "bfloat16", "float32")


def normalise(graph: Graph) -> Problem | None:
    outputs = [graph.steps[index] for index in graph.outputs]
    if [step.kind for step in outputs] != [MX_ELEMENTS.name, MX_SCALES.name] or len(graph.inputs) != 1:
        return None
    elements, scales = outputs
    (source,) = graph.inputs
    if elements.attrs != scales.attrs or any(tuple(step.inputs) != (source,) for step in outputs):
        return None
    if graph.steps[source].dtype not in _SOURCES:
        return None
    attrs = MX_ELEMENTS.attrs_of(elements)
    shape = graph.shapes[source]
    inner = math.prod(shape[attrs.axis + 1 :])
    sizes = {"outer": math.prod(shape[: attrs.axis]), "length": shape[attrs.axis], "inner": inner}
    shape_class = ShapeClass(Dataflow.of(graph), attrs, strided=inner != 1, empty=0 in shape)
    return Problem(shape_class, sizes | input_sizes(graph))


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [Paradigm("Microscaling", normalise, kernels, unverified=_UNVERIFIED)]
