"""Steps that a kernel reads from GM although they are not inputs: parts of an input's rows, and picked elements.

Each becomes a step of the kind "input", whose attributes say where its elements lie.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, maximum, minimum, var
from npuplan.graph import Graph, Step, before_reshapes
from npuplan.program import View

INDIRECT_KINDS = frozenset({"slice", "split", "pick"})


class Part(NamedTuple):
    """A slice of an input along its last axis."""

    name: str
    tensor: int  # the input's step
    start: int  # in elements, for a slice
    number: int  # of the equal parts before this one, for a split
    pitch_size: str  # the name of the length of the input's rows

    @property
    def sizes(self) -> tuple[str, ...]:
        return (self.pitch_size,)

    def first_column(self, length: Num) -> Num:
        return self.start + self.number * length


class Pick(NamedTuple):
    """One element of the input `tensor` for each element of the input `indices`."""

    name: str
    tensor: int
    indices: int
    is_vector: bool  # every index chooses among the same elements
    choices_size: str  # the name of the length of the indexed axis
    inner_size: str  # and of the number of elements after it; "" if it is the last axis

    @property
    def sizes(self) -> tuple[str, ...]:
        return (self.choices_size, self.inner_size) if self.inner_size else (self.choices_size,)

    def copy(self, k: Builder, dst: View, tensors: Mapping[int, View], position: Num) -> None:
        """Copy the element for the index at `position`. An index is clamped, so that no read leaves the tensor."""
        choices = var(self.choices_size)
        index = k.let("index", minimum(maximum(k.GetValue(tensors[self.indices][position]), 0), choices - 1), 0)
        if not self.is_vector:
            inner = var(self.inner_size) if self.inner_size else 1
            index = (position // inner * choices + index) * inner + position % inner
        word = f"int{dtypes.BITS[dst.dtype]}"  # the scalar unit has no bfloat16
        k.SetValue(dst.reinterpret(word), k.GetValue(tensors[self.tensor].reinterpret(word)[index]))


class Resolved(NamedTuple):
    """A graph's steps with its parts and picks as inputs, and the sizes that those name."""

    steps: tuple[Step, ...]
    sizes: Mapping[str, Num]


def resolve(graph: Graph) -> Resolved | None:
    """None if a slice or a pick is not of a form that a kernel can read directly.

    A pick keeps its indices as an operand, since it has their axes.
    """
    steps = list(graph.steps)
    sizes: dict[str, Num] = {}
    for index, step in enumerate(graph.steps):
        if step.kind not in INDIRECT_KINDS:
            continue
        tensor = step.inputs[0]
        if graph.steps[tensor].kind != "input":
            return None
        shape = graph.shapes[tensor]
        name = graph.steps[tensor].attrs.name
        if step.kind == "pick":
            indices = before_reshapes(graph.steps, step.inputs[1])
            if graph.steps[indices].kind != "input":
                return None
            axis = step.attrs.axis
            inner_size = f"{name}_after{axis}" if shape[axis + 1 :] else ""
            pick = Pick(f"picked_{name}", tensor, indices, len(shape) == 1, f"{name}_along{axis}", inner_size)
            steps[index] = Step("input", step.inputs[1:], step.dtype, pick)
            sizes.update(zip(pick.sizes, (shape[axis], math.prod(shape[axis + 1 :])), strict=False))
        elif _cuts_last_axis(step, shape, graph.shapes[index]):
            start, number = (step.attrs.starts[-1], 0) if step.kind == "slice" else (0, step.attrs.part)
            part = Part(f"{name}_part", tensor, start, number, f"{name}_pitch")
            steps[index] = Step("input", (), step.dtype, part)
            sizes[part.pitch_size] = shape[-1]
        else:
            return None
    return Resolved(tuple(steps), sizes)


def _cuts_last_axis(step: Step, before: Sequence[Num], after: Sequence[Num]) -> bool:
    if step.kind == "split":
        return bool(step.attrs.axis == len(before) - 1)
    return bool(before) and before[:-1] == after[:-1]
