"""The shape class of a grouped product: its factors, and the steps after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from npuplan.errors import UnsupportedError
from npuplan.expr import Num, ceil_div, maximum, minimum
from npuplan.graph import Graph, Step, before_reshapes, needed
from npuplan.grouped import BY_GROUP, GROUPED_MATMUL
from npuplan.paradigm import Problem
from npuplan_ascendc import lowering
from npuplan_ascendc.paradigms.grouped.gate_class import Gate, find_gate
from npuplan_ascendc.paradigms.grouped.groups import TILE_HEIGHTS, row_tiles_name
from npuplan_ascendc.tiles.epilogue_graph import EpilogueGraph, Operand, Stored, Varies, stored_input, unscaled


class ShapeClass(NamedTuple):
    x: int  # the input
    weight: Stored
    group_list: int
    transpose_weight: bool
    counts: bool  # group_list holds each group's rows, not running totals
    uneven: bool  # the plan is priced for given group sizes
    epilogue: EpilogueGraph  # the pointwise steps up to the output, or up to the gate
    gate: Gate | None
    output_names: tuple[str, ...]
    empty: bool  # there is nothing to write
    mx_scales: tuple[int, ...] = ()  # the inputs that have those of x and of the weight, in an MX format

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.epilogue.steps

    @property
    def dtype(self) -> str:
        return self.steps[self.x].dtype

    @property
    def sum_dtype(self) -> str:
        return self.steps[self.epilogue.product].dtype


def _operand(graph: Graph, index: int, group_list: int) -> Operand | None:
    """A table with a row for each group, or a tensor that broadcasts against the sums."""
    step = graph.steps[index]
    is_by_group = step.primitive is BY_GROUP
    source = before_reshapes(graph.steps, step.inputs[0] if is_by_group else index)
    if graph.steps[source].kind != "input" or (is_by_group and step.inputs[1] != group_list):
        return None
    if is_by_group:
        return Operand(index, source, Varies.BY_COLUMN, batches=(True,))
    *_, rows, columns = (1, 1, *graph.shapes[index])
    varies = Varies.NEVER if rows == 1 else Varies.BY_ROW
    return Operand(index, source, varies if columns == 1 else varies | Varies.BY_COLUMN, batches=(False,))


def _operands(graph: Graph, product: int, output: int) -> tuple[Operand, ...] | None:
    """The tensors that enter between the product and `output`, or None if that way is not pointwise."""
    steps = graph.steps
    tensors = {index for index, step in enumerate(steps) if step.kind in ("input", "reshape", BY_GROUP.name)}
    way = needed(steps, [output], {product, *tensors})
    if product not in way or graph.shapes[output] != graph.shapes[product]:
        return None
    operands = []
    for index in way:
        if index in tensors:
            operand = _operand(graph, index, group_list=steps[product].inputs[-1])
            if operand is None:
                return None
            operands.append(operand)
        elif index != product and steps[index].kind not in lowering.POINTWISE:
            return None
    return tuple(operands)


def _planned_sizes(planned: Sequence[int], groups: Num, rows: Num) -> dict[str, Num]:
    """What the price and the candidates need to know of the groups. The kernel reads none of these."""
    if not planned:
        return {"busy_groups": minimum(groups, rows), "longest_group": ceil_div(rows, maximum(groups, 1))}
    busy = Counter(size for size in planned if size)
    sizes: dict[str, Num] = {"busy_groups": busy.total(), "longest_group": max(busy)}
    for height in TILE_HEIGHTS:
        sizes[row_tiles_name(height)] = sum(count * len(range(0, size, height)) for size, count in busy.items())
    return sizes


def normalise(graph: Graph) -> Problem | None:
    products = [index for index, step in enumerate(graph.steps) if step.primitive is GROUPED_MATMUL]
    if len(products) != 1:
        return None
    (product,) = products
    step = graph.steps[product]
    x, weight, group_list = step.inputs
    x, x_scales = unscaled(graph, x, depth_is_last=True)
    weight, weight_scales = unscaled(graph, weight, depth_is_last=step.attrs.transpose_weight)
    mx_scales = tuple(each for each in (x_scales, weight_scales) if each is not None)
    if len(mx_scales) == 1:
        return None
    stored_weight = stored_input(graph.steps, weight)
    if stored_weight is None or x not in graph.inputs or group_list not in graph.inputs:
        return None
    gate = find_gate(graph)
    if gate is None and len(graph.outputs) != 1:
        return None
    output = gate.whole if gate else graph.outputs[0]
    operands = _operands(graph, product, output)
    if operands is None or (gate and any(each.varies == Varies.BY_ELEMENT for each in operands)):
        return None

    rows, columns = graph.shapes[product]
    depth = graph.shapes[x][-1]
    (groups,) = graph.shapes[group_list]
    empty = rows == 0 or (columns == 0 and gate is None)
    if not empty and 0 in (depth, columns):
        raise UnsupportedError("the matrices of weight are empty; give them at least one row and one column")
    # The group sizes reach only the sizes, so that all of them share one kernel.
    steps = list(graph.steps)
    steps[product] = step._replace(attrs=step.attrs._replace(planned=()))
    shape_class = ShapeClass(
        x=x,
        weight=stored_weight,
        group_list=group_list,
        transpose_weight=step.attrs.transpose_weight,
        counts=step.attrs.counts,
        uneven=bool(step.attrs.planned),
        epilogue=EpilogueGraph(tuple(steps), product, output, operands),
        gate=gate,
        output_names=graph.output_names,
        empty=empty,
        mx_scales=mx_scales,
    )
    sizes = {"m": rows, "n": columns, "k": depth, "groups": groups}
    return Problem(shape_class, sizes | _planned_sizes(step.attrs.planned, groups, rows))
