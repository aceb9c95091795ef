"""The pointwise steps that follow a product, and how each value among them is broadcast."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.formats import FRACTAL_NZ, ND
from npuplan.graph import UNROUNDED, Graph, Step, before_reshapes, needed
from npuplan_ascendc import lowering


class Varies(enum.Flag):
    """The axes of a matrix along which a value changes."""

    NEVER = 0
    BY_ROW = 1
    BY_COLUMN = 2
    BY_ELEMENT = BY_ROW | BY_COLUMN


class Operand(NamedTuple):
    """A tensor that an epilogue reads."""

    step: int  # that gives it: an input, or a reshape of one
    input: int
    varies: Varies
    batches: tuple[bool, ...]  # whether it has each batch axis of the result


class EpilogueGraph(NamedTuple):
    """The way from step `product` to step `output`. It has no extents, so it can be part of a shape class."""

    steps: tuple[Step, ...]
    product: int
    output: int
    operands: tuple[Operand, ...]

    def varies(self) -> dict[int, Varies]:
        """By step, in order. Steps that are computed from constants alone are left out."""
        found = {self.product: Varies.BY_ELEMENT, **{operand.step: operand.varies for operand in self.operands}}
        for index in needed(self.steps, [self.output], found):
            step = self.steps[index]
            operands = [found[each] for each in step.inputs if each in found]
            if index not in found and operands and step.primitive.reads_operands:
                found[index] = Varies.NEVER
                for each in operands:
                    found[index] |= each
        return dict(sorted(found.items()))

    def before_exact_casts(self, index: int) -> int:
        """The step whose value a step has, if only casts between floats that round nothing lie between them."""
        step = self.steps[index]
        is_exact_cast = step.kind == "cast" and (step.dtype == "float32" or step.attrs == UNROUNDED)
        if is_exact_cast and dtypes.is_float(self.steps[step.inputs[0]].dtype):
            return self.before_exact_casts(step.inputs[0])
        return index


def operand_steps(graph: Graph, product: int, output: int) -> list[int] | None:
    """The steps at which tensors enter an epilogue, or None if the way to the output is not pointwise."""
    steps = graph.steps
    tensors = {index for index, step in enumerate(steps) if step.kind in ("input", "reshape")}
    way = needed(steps, [output], {product, *tensors})
    if product not in way:
        return None
    operands = []
    for index in way:
        if steps[before_reshapes(steps, index)].kind == "input":
            operands.append(index)
        elif index != product and steps[index].kind not in lowering.POINTWISE:
            return None
    return operands


class Stored(NamedTuple):
    """An input, and its format in GM."""

    input: int
    format: str


def stored_input(steps: Sequence[Step], index: int) -> Stored | None:
    """The input whose elements a step has, or None if the step computes them."""
    source = before_reshapes(steps, index)
    if steps[source].kind == "input":
        return Stored(source, ND)
    if steps[index].kind == "from_nz" and steps[steps[index].inputs[0]].kind == "input":
        return Stored(steps[index].inputs[0], FRACTAL_NZ)
    return None


class Unscaled(NamedTuple):
    step: int  # that gives a factor's elements
    scales: int | None


def unscaled(graph: Graph, factor: int, depth_is_last: bool) -> Unscaled:
    """A factor without the MX scales that it has along k, if it has such."""
    step = graph.steps[factor]
    depth_axis = len(graph.shapes[factor]) - (1 if depth_is_last else 2)
    if step.kind == "mx_scaled" and step.attrs.axis == depth_axis and graph.steps[step.inputs[1]].kind == "input":
        return Unscaled(*step.inputs)
    return Unscaled(factor, None)
