"""A grouped product's tensors in GM. An `Area` of them has the group as its batch, and counts rows in all of x."""

from __future__ import annotations

from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, maximum
from npuplan.formats import FRACTAL_NZ, strip_width
from npuplan.microscaling import PAIR
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.grouped.groups import Groups
from npuplan_ascendc.paradigms.grouped.shape_class import ShapeClass
from npuplan_ascendc.tiles.epilogue_graph import Operand, Varies
from npuplan_ascendc.tiles.matrices import Batches, FractalMatrices, Matrices


class _Layout(NamedTuple):
    by_group: bool
    rows: Num
    columns: Num


class Tensors:
    """It declares the inputs; a schedule declares its outputs."""

    def __init__(self, k: Builder, shape_class: ShapeClass) -> None:
        self.shape_class = shape_class
        self.m, self.n, self.depth = map(k.size, "mnk")
        self._group_count = k.size("groups")
        weight = shape_class.weight
        stored = (self.n, self.depth) if shape_class.transpose_weight else (self.depth, self.n)
        is_nz = weight.format == FRACTAL_NZ
        inputs = self._declare_inputs(k, FractalMatrices.elements(shape_class.dtype, *stored) if is_nz else None)

        self.groups = Groups(k, inputs[shape_class.group_list], shape_class.counts, shape_class.uneven)
        self.x = Matrices(inputs[shape_class.x], self._batches(by_group=False), self.m, self.depth)
        weight_type = FractalMatrices if is_nz else Matrices
        self.weight = weight_type(inputs[weight.input], self._batches(by_group=True), *stored)
        self.mx_scales = [
            Matrices(inputs[index], self._batches(by_group), rows, columns)
            for index, (by_group, rows, columns) in self._mx_layouts().items()
        ]
        self.operands = [
            Matrices(inputs[each.input], self._batches(*each.batches), *self._extents(each))
            for each in shape_class.epilogue.operands
        ]
        columns_in_strips = is_nz and not shape_class.transpose_weight
        self.column_unit = strip_width(shape_class.dtype) if columns_in_strips else SIDE

    def like_sums(self, view: View) -> Matrices:
        """A tensor of m by n."""
        return Matrices(view, self._batches(by_group=False), self.m, self.n)

    def _batches(self, by_group: bool) -> Batches:
        return Batches((self._group_count,), (by_group,))

    def _mx_layouts(self) -> dict[int, _Layout]:
        """By input. The two scales of a pair lie side by side."""
        if not self.shape_class.mx_scales:
            return {}
        x_scales, weight_scales = self.shape_class.mx_scales
        pairs = ceil_div(self.depth, PAIR)
        rows, columns = (self.n, pairs) if self.shape_class.transpose_weight else (pairs, self.n)
        return {x_scales: _Layout(False, self.m, 2 * pairs), weight_scales: _Layout(True, rows, 2 * columns)}

    def _extents(self, operand: Operand) -> tuple[Num, Num]:
        rows = self.m if Varies.BY_ROW in operand.varies else 1
        columns = self.n if Varies.BY_COLUMN in operand.varies else 1
        return rows, columns

    def _declare_inputs(self, k: Builder, padded_matrix: Num | None) -> list[View]:
        """`padded_matrix` is the elements of one group's weight, if they are more than k by n."""
        shape_class = self.shape_class
        weight = shape_class.weight
        matrix = self.depth * self.n if padded_matrix is None else padded_matrix
        elements = {
            shape_class.x: self.m * self.depth,
            weight.input: self._group_count * matrix,
            shape_class.group_list: self._group_count,
        }
        for operand in shape_class.epilogue.operands:
            rows, columns = self._extents(operand)
            elements[operand.input] = self._batches(*operand.batches).count * rows * columns
        for index, (by_group, rows, columns) in self._mx_layouts().items():
            elements[index] = self._batches(by_group).count * rows * columns
        views = []
        for index, step in enumerate(shape_class.steps):
            if index == weight.input:
                busy_share = k.size("busy_groups") / maximum(self._group_count, 1)
                stored = {"format": weight.format, "read_share": busy_share, "is_persistent": True}
                views.append(k.declare(step.attrs.name, "input", "GM", step.dtype, elements[index], **stored))
            elif step.kind == "input":
                views.append(k.input(step.attrs.name, step.dtype, elements.get(index, 0)))
        return views
