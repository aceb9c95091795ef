"""The shape class of a product: its factors, its merged batch axes, and its epilogue."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan.expr import Num
from npuplan.formats import ND
from npuplan.graph import Graph, Shape, Step, before_reshapes
from npuplan.paradigm import Problem
from npuplan.primitives import DequantiseAttrs
from npuplan_ascendc.tiles.epilogue_graph import EpilogueGraph, Operand, Varies, operand_steps, stored_input, unscaled


class Factor(NamedTuple):
    input: int
    format: str
    transposed: bool
    batches: tuple[bool, ...]  # whether it has each merged batch axis
    interleaved: bool = False  # it is stored rows by batches by columns
    scales: int | None = None  # the input that has them, in an MX format


class Quantised(NamedTuple):
    """How B's whole numbers become floats."""

    scale: int  # an input
    offset: int | None
    attrs: DequantiseAttrs


class ShapeClass(NamedTuple):
    a: Factor
    b: Factor
    epilogue: EpilogueGraph
    output_name: str
    empty: str  # "output" if there is nothing to write, "sums" if k is 0
    quantised: Quantised | None = None
    interleaved_output: bool = False

    @property
    def dtype(self) -> str:
        return self.epilogue.steps[self.a.input].dtype

    @property
    def sum_dtype(self) -> str:
        return self.epilogue.steps[self.epilogue.product].dtype

    @property
    def is_mx(self) -> bool:
        return self.a.scales is not None

    @property
    def hf32(self) -> bool:
        return bool(self.epilogue.steps[self.epilogue.product].attrs.hf32)


class _Axis(NamedTuple):
    """An axis of the result."""

    extent: Num
    present: dict[int | str, bool]  # whether each tensor has it: "a", "b", and the operands by step


def _has_axis(shape: Shape, axis: int) -> bool:
    """`axis` counts from the end, as broadcasting does."""
    return len(shape) >= -axis and shape[axis] != 1


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    """Neighbours that the same tensors have are one axis."""
    merged: list[_Axis] = []
    for axis in axes:
        if merged and merged[-1].present == axis.present:
            merged[-1] = _Axis(merged[-1].extent * axis.extent, axis.present)
        elif axis.extent != 1:
            merged.append(axis)
    return merged


def _varies(by_row: bool, by_column: bool) -> Varies:
    varies = Varies.BY_ROW if by_row else Varies.NEVER
    return varies | Varies.BY_COLUMN if by_column else varies


def _interleaves(step: Step) -> bool:
    """Whether a step exchanges the batches and the rows of a tensor of matrices."""
    return step.kind == "transpose" and step.attrs.perm == (1, 0, 2)


def _quantised(steps: Sequence[Step], step: Step) -> Quantised | None:
    if step.kind != "dequantise" or any(steps[each].kind != "input" for each in step.inputs[1:]):
        return None
    _, scale, *offset = step.inputs
    return Quantised(scale, offset[0] if offset else None, step.attrs)


def normalise(graph: Graph) -> Problem | None:
    steps, shapes = graph.steps, graph.shapes
    products = [index for index, step in enumerate(steps) if step.kind == "matmul"]
    if len(products) != 1 or len(graph.outputs) != 1:
        return None
    (product,) = products
    output = before_reshapes(steps, graph.outputs[0])
    interleaved_output = _interleaves(steps[output])
    if interleaved_output:
        (output,) = steps[output].inputs
    a, b = steps[product].inputs
    quantised = _quantised(steps, steps[b])
    interleaved_a = _interleaves(steps[a])
    transpose_a = steps[product].attrs.transpose_a
    transpose_b = steps[product].attrs.transpose_b
    a, a_scales = unscaled(graph, a, not transpose_a)
    b, b_scales = unscaled(graph, b, transpose_b)
    if (a_scales is None) != (b_scales is None):
        return None
    operands = operand_steps(graph, product, output)
    stored_a = stored_input(steps, steps[a].inputs[0] if interleaved_a else a)
    stored_b = stored_input(steps, steps[b].inputs[0] if quantised else b)
    if operands is None or stored_a is None or stored_b is None or stored_a.format != ND:
        return None
    result = shapes[output]
    if any(_has_axis(result, axis) != _has_axis(shapes[product], axis) for axis in (-2, -1)):
        return None  # the sums themselves would be broadcast

    tensors: dict[int | str, Shape] = {"a": shapes[a], "b": shapes[b], **{step: shapes[step] for step in operands}}
    axes = [
        _Axis(result[axis], {tensor: _has_axis(shape, axis) for tensor, shape in tensors.items()})
        for axis in range(-len(result), -1)
    ]
    batches = _merged(axes[:-1])
    rows = _Axis(shapes[product][-2], axes[-1].present | {"a": True, "b": False})
    if batches and not (transpose_a or interleaved_a or interleaved_output):
        # Batches of A against one B are just more rows, if each operand has both axes or neither.
        inner = batches[-1].present
        if inner == rows.present or (rows.extent == 1 and inner["a"] and not inner["b"]):
            rows = _Axis(rows.extent * batches.pop().extent, inner)

    def batches_of(tensor: int | str) -> tuple[bool, ...]:
        return tuple(axis.present[tensor] for axis in batches)

    def operand(step: int) -> Operand:
        varies = _varies(rows.present[step], _has_axis(shapes[step], -1))
        return Operand(step, before_reshapes(steps, step), varies, batches_of(step))

    depth = shapes[a][-2] if transpose_a else shapes[a][-1]
    empty = ""
    if 0 in result:
        empty = "output"
    elif depth == 0:
        empty = "sums"
    shape_class = ShapeClass(
        Factor(*stored_a, transpose_a, batches_of("a"), interleaved_a, a_scales),
        Factor(*stored_b, transpose_b, batches_of("b"), scales=b_scales),
        EpilogueGraph(steps, product, output, tuple(map(operand, operands))),
        graph.output_names[0],
        empty,
        quantised,
        interleaved_output,
    )
    sizes = {"m": rows.extent, "n": shapes[product][-1], "k": depth}
    return Problem(shape_class, sizes | {f"batch{i}": axis.extent for i, axis in enumerate(batches)})
