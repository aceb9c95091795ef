"""A product's sizes, and its tensors in GM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num
from npuplan.formats import FRACTAL_NZ, ND, strip_width
from npuplan.graph import Step
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.matmul.shape_class import Factor, ShapeClass
from npuplan_ascendc.stock import matmul as stock
from npuplan_ascendc.tiles.epilogue import EpilogueTensors
from npuplan_ascendc.tiles.epilogue_graph import Varies
from npuplan_ascendc.tiles.matrices import Batches, FractalMatrices, Matrices
from npuplan_ascendc.tiles.product_tiling import Extents


class _Use(NamedTuple):
    """An input, read as a batch of matrices."""

    input: int
    batches: tuple[bool, ...]
    rows: Num
    columns: Num
    format: str = ND


def _factor_use(factor: Factor, rows: Num, columns: Num) -> _Use:
    if factor.transposed:
        rows, columns = columns, rows
    return _Use(factor.input, factor.batches, rows, columns, factor.format)


def _declare_inputs(k: Builder, steps: Sequence[Step], uses: Sequence[_Use], extents: tuple[Num, ...]) -> list[View]:
    by_input = {use.input: use for use in uses}
    views = []
    for index, step in enumerate(steps):
        if step.kind != "input":
            break
        use = by_input.get(index, _Use(index, (False,) * len(extents), 0, 0))
        size = use.rows * use.columns
        if use.format == FRACTAL_NZ:
            size = FractalMatrices.elements(step.dtype, use.rows, use.columns)
        elements = Batches(extents, use.batches).count * size
        views.append(k.declare(step.attrs.name, "input", "GM", step.dtype, elements, format=use.format))
    return views


class Tensors:
    def __init__(self, k: Builder, shape_class: ShapeClass) -> None:
        self.shape_class = shape_class
        self.m, self.n, self.depth = map(k.size, "mnk")
        extents = tuple(k.size(f"batch{axis}") for axis in range(len(shape_class.a.batches)))
        self.batch: Num = math.prod(extents)
        graph = shape_class.epilogue

        # Each use of an input, with the rows and columns of its matrices.
        uses = [_factor_use(shape_class.a, self.m, self.depth), _factor_use(shape_class.b, self.depth, self.n)]
        for operand in graph.operands:
            height = self.m if Varies.BY_ROW in operand.varies else 1
            width = self.n if Varies.BY_COLUMN in operand.varies else 1
            uses.append(_Use(operand.input, operand.batches, height, width))
        inputs = _declare_inputs(k, graph.steps, uses, extents)

        def matrices(use: _Use) -> Matrices:
            return Matrices(inputs[use.input], Batches(extents, use.batches), use.rows, use.columns)

        a, b, *others = uses
        self.a = matrices(a)
        self.b: Matrices | FractalMatrices = matrices(b)
        if b.format == FRACTAL_NZ:
            self.b = FractalMatrices(inputs[b.input], Batches(extents, b.batches), b.rows, b.columns)
        operands = [matrices(use) for use in others]
        output = k.output(shape_class.output_name, graph.steps[graph.output].dtype, self.batch * self.m * self.n)
        self.output = Matrices(output, Batches(extents, (True,) * len(extents)), self.m, self.n)
        self.epilogue = EpilogueTensors(graph, operands, self.output)

    @property
    def extents(self) -> Extents:
        b = self.shape_class.b
        columns_in_strips = b.format == FRACTAL_NZ and not b.transposed
        column_unit = strip_width(self.b.view.dtype) if columns_in_strips else SIDE
        return Extents(self.shape_class.dtype, self.batch, self.m, self.n, self.depth, column_unit)

    def as_stock(self) -> stock.Product:
        """The product as the vendor's tiling rules see it."""
        shape_class = self.shape_class
        return stock.Product(
            dtype=shape_class.dtype,
            transpose_a=shape_class.a.transposed,
            transpose_b=shape_class.b.transposed,
            has_bias=any(step.kind == "add" for step in shape_class.epilogue.steps),
            batch=self.batch,
            m=self.m,
            n=self.n,
            k=self.depth,
            column_unit=self.extents.column_unit,
        )
