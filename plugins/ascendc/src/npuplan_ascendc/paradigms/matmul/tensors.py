"""A product's sizes, and its tensors in GM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div
from npuplan.formats import FRACTAL_NZ, ND, strip_width
from npuplan.graph import Step
from npuplan.microscaling import PAIR
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.matmul.shape_class import Factor, ShapeClass
from npuplan_ascendc.stock import matmul as stock
from npuplan_ascendc.tiles.dequantised import Scales
from npuplan_ascendc.tiles.epilogue import MAX_SIDE, EpilogueTensors
from npuplan_ascendc.tiles.epilogue_graph import Varies
from npuplan_ascendc.tiles.matrices import Batches, FractalMatrices, Matrices
from npuplan_ascendc.tiles.product_tiling import Extents


@dataclass(frozen=True)
class Factors:
    """What the cube multiplies."""

    extents: Extents
    a: Matrices
    b: Matrices | FractalMatrices
    transpose_a: bool
    transpose_b: bool
    sum_dtype: str
    output_dtype: str
    hf32: bool
    mx_scales: tuple[Matrices, ...] = ()  # of A and of B, in an MX format


class _Use(NamedTuple):
    """An input, read as a batch of matrices."""

    input: int
    batches: tuple[bool, ...]
    rows: Num
    columns: Num
    format: str = ND
    interleaved: bool = False
    is_weight: bool = False


def _factor_use(factor: Factor, rows: Num, columns: Num) -> _Use:
    if factor.transposed:
        rows, columns = columns, rows
    return _Use(factor.input, factor.batches, rows, columns, factor.format, factor.interleaved)


def _b_is_weight(shape_class: ShapeClass) -> bool:
    """Frameworks hold a layer's weight n by k, in FRACTAL_NZ or quantised. A plain k by n matrix is taken for data."""
    b = shape_class.b
    is_quantised = dtypes.BITS[shape_class.epilogue.steps[b.input].dtype] <= 8
    return b.transposed or b.format == FRACTAL_NZ or is_quantised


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
        stored = {"format": use.format, "is_persistent": use.is_weight}
        views.append(k.declare(step.attrs.name, "input", "GM", step.dtype, elements, **stored))
    return views


class Tensors:
    def __init__(self, k: Builder, shape_class: ShapeClass) -> None:
        self.shape_class = shape_class
        self.m, self.n, self.depth = map(k.size, "mnk")
        extents = tuple(k.size(f"batch{axis}") for axis in range(len(shape_class.a.batches)))
        self.batch: Num = math.prod(extents)
        graph = shape_class.epilogue

        # Each use of an input, with the rows and columns of its matrices.
        weight = _factor_use(shape_class.b, self.depth, self.n)._replace(is_weight=_b_is_weight(shape_class))
        uses = [_factor_use(shape_class.a, self.m, self.depth), weight]
        for operand in graph.operands:
            height = self.m if Varies.BY_ROW in operand.varies else 1
            width = self.n if Varies.BY_COLUMN in operand.varies else 1
            uses.append(_Use(operand.input, operand.batches, height, width))
        scale_uses = self._scale_uses()
        mx_uses = self._mx_uses()
        inputs = _declare_inputs(k, graph.steps, [*uses, *scale_uses, *mx_uses], extents)
        self.scales: Scales | None = None
        if shape_class.quantised:
            scale, offset, attrs = shape_class.quantised
            offsets = None if offset is None else inputs[offset]
            self.scales = Scales(inputs[scale], offsets, attrs.group_size, attrs.per_tensor)

        def matrices(use: _Use) -> Matrices:
            return Matrices(inputs[use.input], Batches(extents, use.batches), use.rows, use.columns, use.interleaved)

        self._mx_scales = tuple(map(matrices, mx_uses))
        a, b, *others = uses
        self.a = matrices(a)
        self.b: Matrices | FractalMatrices = matrices(b)
        if b.format == FRACTAL_NZ:
            self.b = FractalMatrices(inputs[b.input], Batches(extents, b.batches), b.rows, b.columns)
        operands = [matrices(use) for use in others]
        output = k.output(shape_class.output_name, graph.steps[graph.output].dtype, self.batch * self.m * self.n)
        self.output = Matrices(
            output, Batches(extents, (True,) * len(extents)), self.m, self.n, shape_class.interleaved_output
        )
        self.epilogue = EpilogueTensors(graph, operands, self.output)

    def _scale_uses(self) -> list[_Use]:
        if self.shape_class.quantised is None:
            return []
        scale, offset, attrs = self.shape_class.quantised
        groups = ceil_div(self.depth, attrs.group_size) if attrs.group_size else 1
        columns = 1 if attrs.per_tensor else self.n
        return [_Use(each, self.shape_class.b.batches, groups, columns) for each in (scale, offset) if each is not None]

    def _mx_uses(self) -> list[_Use]:
        """Scales are transposed as their factor is, and the two of a pair lie side by side."""
        a, b = self.shape_class.a, self.shape_class.b
        if a.scales is None or b.scales is None:
            return []
        pairs = ceil_div(self.depth, PAIR)
        uses = [
            _factor_use(Factor(a.scales, ND, a.transposed, a.batches), self.m, pairs),
            _factor_use(Factor(b.scales, ND, b.transposed, b.batches), pairs, self.n),
        ]
        return [use._replace(columns=2 * use.columns) for use in uses]

    @property
    def factors(self) -> Factors:
        shape_class = self.shape_class
        return Factors(
            self.extents,
            self.a,
            self.b,
            shape_class.a.transposed,
            shape_class.b.transposed,
            shape_class.sum_dtype,
            self.output.view.dtype,
            shape_class.hf32,
            self._mx_scales,
        )

    @property
    def extents(self) -> Extents:
        b = self.shape_class.b
        strip = strip_width(self.b.view.dtype) if b.format == FRACTAL_NZ else SIDE
        column_unit = SIDE if b.transposed else strip
        if self.shape_class.is_mx:
            return Extents(self.shape_class.dtype, self.batch, self.m, self.n, self.depth, column_unit, PAIR, PAIR)
        depth_unit = max(strip if b.transposed else SIDE, self.scales.depth_unit if self.scales else SIDE)
        extents = Extents(self.shape_class.dtype, self.batch, self.m, self.n, self.depth, column_unit, depth_unit)
        # The vector cores convert quantised weights in tiles as wide as an epilogue's.
        return replace(extents, widest=MAX_SIDE) if self.scales else extents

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
            depth_unit=self.extents.depth_unit,
            is_fractal=shape_class.b.format == FRACTAL_NZ,
        )
