"""A gather's shape class, sizes and tensors."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num
from npuplan.graph import Graph
from npuplan.paradigm import Problem
from npuplan.program import View


class ShapeClass(NamedTuple):
    names: tuple[str, str, str]  # of x, the indices and y
    dtype: str
    index_dtype: str
    one_table: bool  # nothing before the axis
    single_elements: bool  # nothing after it
    empty: bool


def normalise(graph: Graph) -> Problem | None:
    if [step.kind for step in graph.steps] != ["input", "input", "gather"] or graph.outputs != (2,):
        return None
    x, indices, step = graph.steps
    if step.inputs != (0, 1):
        return None
    x_shape, indices_shape, y_shape = graph.shapes
    axis = step.attrs.axis
    outer = math.prod(x_shape[:axis])
    inner = math.prod(x_shape[axis + 1 :])
    shape_class = ShapeClass(
        names=(x.attrs.name, indices.attrs.name, graph.output_names[0]),
        dtype=x.dtype,
        index_dtype=indices.dtype,
        one_table=outer == 1,
        single_elements=inner == 1,
        empty=0 in y_shape,
    )
    sizes = {"outer": outer, "extent": x_shape[axis], "inner": inner, "count": math.prod(indices_shape)}
    return Problem(shape_class, sizes)


@dataclass(frozen=True)
class Gather:
    """One kernel's tensors and sizes."""

    x: View
    indices: View
    y: View
    outer: Num
    extent: Num
    inner: Num
    count: Num  # of indices

    @classmethod
    def declare(cls, k: Builder, shape_class: ShapeClass) -> Gather:
        outer = 1 if shape_class.one_table else k.size("outer")
        inner = 1 if shape_class.single_elements else k.size("inner")
        extent = k.size("extent")
        count = k.size("count")
        x_name, indices_name, y_name = shape_class.names
        x = k.declare(x_name, "input", "GM", shape_class.dtype, outer * extent * inner, is_persistent=True)
        indices = k.input(indices_name, shape_class.index_dtype, count)
        y = k.output(y_name, shape_class.dtype, outer * count * inner)
        return cls(x, indices, y, outer, extent, inner, count)

    @property
    def rows(self) -> Num:
        """Of the output, each of `inner` elements."""
        return self.outer * self.count

    @property
    def elements(self) -> Num:
        return self.rows * self.inner
