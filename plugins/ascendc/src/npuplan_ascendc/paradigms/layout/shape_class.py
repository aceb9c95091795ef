"""Transposes, slices and concatenations as strided copies: what the schedules need to know of their shapes.

Unit axes are dropped, and neighbours that move together are merged. What is left is a run of `width` elements that
are contiguous in both tensors, and the axes that step over runs.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, total, var
from npuplan.graph import Graph, Shape, Step
from npuplan.paradigm import Problem
from npuplan.program import View
from npuplan_ascendc.cost.records import dense_strides
from npuplan_ascendc.paradigms.layout.axes import StridedAxis, axis_sizes, symbolic_axes
from npuplan_ascendc.paradigms.layout.matrix import Matrix, as_matrix
from npuplan_ascendc.stock.layout import STOCK_SIDE_ELEMENTS

_SIDE_ELEMENTS = 256  # our choice: a side this long makes efficient bursts, so it takes in no more axes
_STOCK_PREFIX = "small_"  # of the sizes of `stock_matrix`


class ShapeClass(NamedTuple):
    """All that the kernels' code depends on. Its properties give the sizes, as variables."""

    kind: str  # transpose, slice (a plain copy too), concat or empty
    dtype: str
    inputs: tuple[str, ...]
    output: str
    first_of_shape: tuple[int, ...]  # for each input. Inputs of one shape share their sizes, so are priced once
    order: tuple[int, ...] = ()  # each axis's place in the source, in the output's order
    keeps_last_axis: bool = False  # if not, a run is one element
    joined: tuple[int, ...] = ()  # the inputs of a concatenation that are not empty, in its order
    backwards: tuple[int, ...] = ()  # the axes of a slice that the output has in reverse order

    def declare_tensors(self, k: Builder) -> tuple[list[View], View]:
        """The kernel's inputs, and its output."""
        inputs = [k.input(name, self.dtype, self.input_size(i, "elements")) for i, name in enumerate(self.inputs)]
        return inputs, k.output(self.output, self.dtype, self.elements)

    @property
    def distinct_inputs(self) -> list[int]:
        """One input of each shape."""
        return sorted(set(self.first_of_shape))

    def input_size(self, index: int, what: str) -> Num:
        return var(f"{self.inputs[self.first_of_shape[index]]}_{what}")

    @property
    def elements(self) -> Num:
        """Of the output."""
        return var("elements")

    @property
    def width(self) -> Num:
        return var("width") if self.keeps_last_axis else 1

    @property
    def offset(self) -> Num:
        """Of the first element that is read."""
        return var("offset") if self.kind == "slice" else 0

    @property
    def joined_rows(self) -> Num:
        """A concatenation joins this many rows of each input, side by side."""
        return var("rows")

    @property
    def joined_widths(self) -> list[Num]:
        return [self.input_size(i, "width") for i in self.joined]

    @property
    def axes(self) -> list[StridedAxis]:
        """Outermost first, in the output's order."""
        axes = symbolic_axes("axis", len(self.order))
        if axes:
            axes[-1] = axes[-1]._replace(dst_stride=self.width)
        return axes

    def innermost_first(self, in_source: bool) -> list[StridedAxis]:
        places = self.order if in_source else range(len(self.order))
        by_place = dict(zip(places, self.axes, strict=True))
        return [by_place[place] for place in sorted(places, reverse=True)]

    @property
    def matrix(self) -> Matrix:
        return Matrix.symbolic(self.order)

    @property
    def has_stock_matrix(self) -> bool:
        return len(self.order) > 2 and not self.keeps_last_axis

    @property
    def stock_matrix(self) -> Matrix:
        """With sides only as long as the vendor makes them."""
        return Matrix.symbolic(self.order, _STOCK_PREFIX) if self.has_stock_matrix else self.matrix


class _Merged(NamedTuple):
    axes: list[StridedAxis]
    order: tuple[int, ...]
    width: Num
    backwards: tuple[int, ...]

    def sizes(self) -> dict[str, Num]:
        return {"width": self.width, **axis_sizes("axis", self.axes)}


def _merge_axes(source: Shape, result: Shape, permutation: Sequence[int], steps: Sequence[int] = ()) -> _Merged:
    """Axis i of `result` walks axis `permutation[i]` of `source`, or a part of it, by `steps[i]` if there are any."""
    src_strides = dense_strides(source or (1,))
    dst_strides = dense_strides(result or (1,))
    not_unit = [axis for axis, extent in enumerate(source) if extent != 1]
    axes: list[StridedAxis] = []
    places: list[int] = []  # in `not_unit`, of the innermost source axis that each of `axes` walks
    backwards = []
    is_dense = False  # whether the last of `axes` takes neighbours, in their order
    for i, (extent, source_axis) in enumerate(zip(result, permutation, strict=True)):
        if extent == 1:
            continue
        step = steps[i] if steps else 1
        place = not_unit.index(source_axis)
        if is_dense and step == 1 and places[-1] == place - 1 and extent == source[source_axis]:
            places.pop()
            extent = axes.pop().extent * extent
        if step < 0:
            backwards.append(len(axes))
        is_dense = step == 1
        places.append(place)
        axes.append(StridedAxis(extent, src_strides[source_axis] * abs(step), dst_strides[i]))
    width: Num = 1
    if is_dense and places[-1] == len(not_unit) - 1:
        places.pop()
        width = axes.pop().extent
    ranked = sorted(places)
    return _Merged(axes, tuple(ranked.index(place) for place in places), width, tuple(backwards))


def _concat(base: ShapeClass, sizes: dict[str, Num], shapes: Sequence[Shape], step: Step) -> Problem:
    axis = step.attrs.axis
    joined = tuple(i for i in step.inputs if shapes[i][axis] != 0)
    widths = {f"{base.inputs[i]}_width": math.prod(shapes[i][axis:]) for i in base.distinct_inputs}
    rows = math.prod(shapes[0][:axis])
    return Problem(base._replace(kind="concat", joined=joined), {**sizes, **widths, "rows": rows})


def _slice(base: ShapeClass, sizes: dict[str, Num], merged: _Merged, offset: Num) -> Problem:
    shape_class = base._replace(kind="slice", order=merged.order, keeps_last_axis=True, backwards=merged.backwards)
    return Problem(shape_class, {**sizes, **merged.sizes(), "offset": offset})


def _transpose(base: ShapeClass, sizes: dict[str, Num], merged: _Merged) -> Problem:
    axes, order, width, _ = merged
    if not axes:  # nothing moves
        return _slice(base, sizes, merged, offset=0)
    shape_class = base._replace(kind="transpose", order=order, keeps_last_axis=width != 1)
    sizes = sizes | merged.sizes() | as_matrix(axes, order, width, _SIDE_ELEMENTS).sizes()
    if shape_class.has_stock_matrix:
        sizes |= as_matrix(axes, order, width, STOCK_SIDE_ELEMENTS).sizes(_STOCK_PREFIX)
    return Problem(shape_class, sizes)


def _least_indices(step: Step, result: Shape) -> Sequence[Num]:
    """Along each axis, the least index that a slice or a split reads."""
    attrs = step.attrs
    if step.kind == "split":
        return [attrs.part * extent if axis == attrs.axis else 0 for axis, extent in enumerate(result)]
    if step.kind == "slice":
        return list(attrs.starts)
    cuts = zip(attrs.starts, attrs.steps, result, strict=True)
    return [start + (length - 1) * stride if stride < 0 else start for start, stride, length in cuts]


def normalise(graph: Graph) -> Problem | None:
    step, inputs = graph.steps[-1], graph.inputs
    alone = graph.outputs == (len(inputs),) and len(graph.steps) == len(inputs) + 1 and {*step.inputs} == {*inputs}
    if not alone or step.kind not in ("transpose", "slice", "strided_slice", "split", "concat"):
        return None
    *shapes, result = graph.shapes
    names = tuple(graph.steps[i].attrs.name for i in inputs)
    first_of_shape = tuple(shapes.index(shape) for shape in shapes)
    base = ShapeClass("empty", step.dtype, names, graph.output_names[0], first_of_shape)
    sizes: dict[str, Num] = {f"{names[i]}_elements": math.prod(shapes[i]) for i in base.distinct_inputs}
    sizes["elements"] = math.prod(result)
    if 0 in result:
        return Problem(base, sizes)
    if step.kind == "concat":
        return _concat(base, sizes, shapes, step)
    (source,) = shapes
    if step.kind == "transpose":
        return _transpose(base, sizes, _merge_axes(source, result, step.attrs.perm))
    strides = dense_strides(source or (1,))
    offset = total(least * stride for least, stride in zip(_least_indices(step, result), strides, strict=False))
    steps = step.attrs.steps if step.kind == "strided_slice" else ()
    return _slice(base, sizes, _merge_axes(source, result, range(len(source)), steps), offset)
