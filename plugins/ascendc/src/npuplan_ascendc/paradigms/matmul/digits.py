"""The schedule "digits": a few rows of floats times int8 weights, with no conversion of the weights.

Each row of x is written as `step * (high + low / 254)` with two rows of int8 digits. The cube multiplies the digits by
the weights exactly, and the vector cores put the scale and the offset on the sums. The vendor calls the method MSD.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, every
from npuplan.formats import FRACTAL_NZ
from npuplan.graph import Step
from npuplan.primitives import CastAttrs, InputAttrs
from npuplan.program import BLOCK_IDX, SUB_BLOCK_IDX, Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.matmul.product import Product
from npuplan_ascendc.paradigms.matmul.shape_class import ShapeClass
from npuplan_ascendc.paradigms.matmul.tensors import Tensors
from npuplan_ascendc.stock import weight_quant as stock
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, product_tiling, waves
from npuplan_ascendc.tiles.cube_vector_channels import VECTOR_CORES, has_direct_paths
from npuplan_ascendc.tiles.dequantised import Scales
from npuplan_ascendc.tiles.epilogue import MAX_SIDE, Epilogue, EpilogueTensors, Source, band_elements
from npuplan_ascendc.tiles.epilogue_graph import EpilogueGraph, Operand, Varies
from npuplan_ascendc.tiles.matrices import Area, Batches, Matrices
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES
from npuplan_ascendc.tiles.sums import PartialSums, StoredSums, ZeroSums

DIGITS = 2
_LARGEST_DIGIT = 127
_RADIX = 2 * _LARGEST_DIGIT  # what rounding leaves is within a half, so this many times it is a digit again
_LEAST_STEP = 2.0**-126  # float32's least normal number: the step of a row of zeros
_DEEPEST = (2**31 - 1) // (_LARGEST_DIGIT * 128)  # elements of k whose products surely fit in int32
_PIECE = 2048  # elements of a row in UB; our choice, which leaves most of UB to the epilogue
_NO_BATCHES = Batches((), ())
_WHY_INEXACT = "a row of x with a large value loses its small ones, and Inf becomes NaN"


def can_serve(shape_class: ShapeClass, target: Target) -> bool:
    """Where UB has a path to L1, converted weights reach the cube quickly enough."""
    quantised = shape_class.quantised
    if quantised is None or has_direct_paths(target):
        return False
    is_int8 = shape_class.epilogue.steps[shape_class.b.input].dtype == "int8"
    return is_int8 and not quantised.attrs.group_size and not shape_class.a.transposed and not shape_class.a.batches


class _Rows(NamedTuple):
    """What the first phase leaves in GM."""

    digits: View  # the high and then the low row, for each row of x
    steps: View
    totals: View  # of each row of x; the offset is multiplied by them


class _Splitter:
    """Writes rows of x as digits."""

    def __init__(self, k: Builder, x: Matrices, rows: _Rows) -> None:
        self.k = k
        self._x = x
        self._rows = rows
        self._pieces = InStream(k, "piece", x.view.dtype, _PIECE, 2)
        self._values = k.buf("values", "float32", _PIECE)
        self._spare = k.buf("spare", "float32", _PIECE)
        self._halves = k.buf("halves", "float16", _PIECE)
        self._largest = k.buf("largest", "float32", _PIECE)
        self._total = k.buf("row_total", "float32", _PIECE)
        self._digits = OutStream(k, "digit", "int8", DIGITS * _PIECE, 2)
        self._facts = OutStream(k, "row_facts", "float32", BLOCK_LANES, 2)

    @contextlib.contextmanager
    def _each_piece(self, row: Num) -> Iterator[Piece]:
        """Each piece of a row, which is then in `_values`."""
        x = self._x
        with tiles.along(self.k, Axis("piece", x.columns, _PIECE)) as piece:
            with self._pieces.reading(Strided(x.view[row * x.columns + piece.start], piece.count)) as narrow:
                self.k.Cast(self._values, narrow, "NONE", piece.count)
            yield piece

    def measure(self, row: Num) -> Num:
        """Store a row's step and total, and return the step."""
        k = self.k
        k.Duplicate(self._largest, 0, _PIECE)
        k.Duplicate(self._total, 0, _PIECE)
        with self._each_piece(row) as piece:
            k.Add(self._total, self._total, self._values, piece.count)
            k.Abs(self._values, self._values, piece.count)
            k.Max(self._largest, self._largest, self._values, piece.count)
        with self._facts.writing(Strided(self._rows.totals[row], 1)) as total:
            k.ReduceSum(total, self._total, self._spare, _PIECE)
        with self._facts.writing(Strided(self._rows.steps[row], 1)) as step:
            k.ReduceMax(step, self._largest, self._spare, _PIECE)
            k.Muls(step, step, 1 / _LARGEST_DIGIT, 1)
            k.Maxs(step, step, _LEAST_STEP, 1)
            value: Num = k.GetValue(step)
        return value

    def split(self, row: Num, step: Num) -> None:
        k = self.k
        depth = self._x.columns
        values, halves = self._values, self._halves
        with self._each_piece(row) as piece:
            count = piece.count
            stored = Strided(self._rows.digits[DIGITS * row * depth + piece.start], count, DIGITS, depth)
            with self._digits.writing(stored, _PIECE) as digits:
                k.Muls(values, values, 1 / step, count)
                k.Cast(self._spare, values, "RINT", count)
                k.Cast(halves, self._spare, "RINT", count)
                k.Cast(digits, halves, "RINT", count)
                k.Sub(values, values, self._spare, count)
                k.Muls(values, values, _RADIX, count)
                k.Cast(halves, values, "RINT", count)
                k.Cast(digits[_PIECE], halves, "RINT", count)


class _DigitSums:
    """`high + low / 254` in float32, added up over the parts of k in one order."""

    TILES = PartialSums.TILES

    def __init__(self, k: Builder, elements: Num) -> None:
        self.k = k
        self._zeros = ZeroSums(k, "float32", elements)
        self._parts = StoredSums(k, "int32", elements)

    def tile(self, sums: Matrices, area: Area, parts: Num) -> Source:
        k = self.k
        first = sums.view[DIGITS * area.top * sums.columns + area.left]

        @contextlib.contextmanager
        def source(rows: Piece, pitch: Num) -> Iterator[View]:
            count = rows.count * pitch
            with self._zeros.tile()(rows, pitch) as total:
                with k.loop("part", parts) as part:
                    for digit in range(DIGITS):
                        start = first[(part * sums.rows + digit) * sums.columns]
                        with self._parts.tile(start, area.columns, DIGITS * sums.columns)(rows, pitch) as whole:
                            floats = whole.reinterpret("float32")
                            k.Cast(floats, whole, "RINT", count)
                            k.Axpy(total, floats, _RADIX**-digit, count)
                yield total

        return source


def _rescaling(tensors: Tensors, scales: Scales, rows: _Rows) -> EpilogueTensors:
    """The product's epilogue, after steps that compute `(sums * step + total * offset) * scale`."""
    graph = tensors.epilogue.graph
    steps = list(graph.steps[: graph.product + 1])
    operands: list[Operand] = []
    matrices: list[Matrices] = []

    def float_step(kind: str, *inputs: int) -> int:
        steps.append(Step(kind, inputs, "float32", CastAttrs() if kind == "cast" else ()))
        return len(steps) - 1

    def operand(view: View, varies: Varies) -> int:
        index = len(steps)
        steps.append(Step("input", (), view.dtype, InputAttrs(view.name)))
        operands.append(Operand(index, index, varies, ()))
        height = tensors.m if Varies.BY_ROW in varies else 1
        width = tensors.n if Varies.BY_COLUMN in varies else 1
        matrices.append(Matrices(view, _NO_BATCHES, height, width))
        return index if view.dtype == "float32" else float_step("cast", index)

    by_channel = Varies.NEVER if scales.per_tensor else Varies.BY_COLUMN
    sums = float_step("mul", graph.product, operand(rows.steps, Varies.BY_ROW))
    if scales.offset is not None:
        shift = float_step("mul", operand(rows.totals, Varies.BY_ROW), operand(scales.offset, by_channel))
        sums = float_step("add", sums, shift)
    scaled = float_step("mul", sums, operand(scales.scale, by_channel))

    def moved(index: int) -> int:
        return index if index < graph.product else index - graph.product + scaled

    steps += [step._replace(inputs=tuple(map(moved, step.inputs))) for step in graph.steps[graph.product + 1 :]]
    operands += [each._replace(step=moved(each.step)) for each in graph.operands]
    rescaling = EpilogueGraph(tuple(steps), graph.product, moved(graph.output), tuple(operands))
    return EpilogueTensors(rescaling, [*matrices, *tensors.epilogue.operands], tensors.output)


def _tiled_product(k: Builder, tensors: Tensors, digits: Matrices) -> Product:
    """The digits times the weights."""
    stored = tensors.factors
    factors = replace(stored, a=digits, extents=replace(stored.extents, dtype="int8", m=digits.rows), sum_dtype="int32")
    is_fractal = tensors.shape_class.b.format == FRACTAL_NZ
    product = tensors.as_stock()._replace(dtype="int8", m=digits.rows, has_bias=False)
    vendor = stock.digits_tiling(product, k.target, is_fractal)
    return Product(k, factors, product_tiling.choose(k, factors.extents, vendor, split=True, least_splits=1))


def kernel(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("digits", target, "mix")
    tensors = Tensors(k, shape_class)
    assert tensors.scales is not None
    m, n, depth = tensors.m, tensors.n, tensors.depth
    rows = _Rows(
        k.workspace("digits", "int8", DIGITS * m * depth),
        k.workspace("row_steps", "float32", m),
        k.workspace("row_totals", "float32", m),
    )
    product = _tiled_product(k, tensors, Matrices(rows.digits, _NO_BATCHES, DIGITS * m, depth))
    meaning = f"parts of k of at most {_DEEPEST:,} elements, so that their sums fit in int32"
    k.require(product.tiling.split_depth <= _DEEPEST, meaning)
    workspace = k.workspace("digit_sums", "int32", product.tiling.splits * DIGITS * m * n)
    sums = Matrices(workspace, _NO_BATCHES, DIGITS * m, n)
    splitter = _Splitter(k, tensors.a, rows)
    rescaling = _rescaling(tensors, tensors.scales, rows)
    elements = band_elements(k, rescaling.graph, _DigitSums.TILES, k.declared_bytes("UB"))
    epilogue = Epilogue(k, rescaling, elements)
    digit_sums = _DigitSums(k, elements)

    with k.section("vector"):
        cores = VECTOR_CORES * product.blocks
        first = k.let("first_row", SUB_BLOCK_IDX * product.blocks + BLOCK_IDX)
        with k.loop("turn", ceil_div(m - first, cores), ceil_div(m, cores), m / cores) as turn:
            row = k.let("row", first + turn * cores)
            with k.stage("SplitRow"):
                splitter.split(row, splitter.measure(row))
    k.SyncAll(mix=True)
    parts = product.sum_parts(sums)
    k.SyncAll(mix=True)
    axes = [Axis("result_rows", m, MAX_SIDE), Axis("result_columns", n, product.tiling.base_n)]
    with k.section("vector"), waves.deal(k, "result_tile", tiles.tasks(axes), product.blocks) as (_, tile):
        down, across = tiles.locate(k, axes, tile)
        area = Area(0, down.start, down.count, across.start, across.count)
        epilogue.run(area, digit_sums.tile(sums, area, parts))
    fits = every(m <= stock.MOST_DIGIT_ROWS, depth <= _DEEPEST)
    is_stock = stock.uses_digits(tensors.as_stock(), tensors.scales.per_tensor)
    return replace(tiles.finish(k, fits, is_stock), why_inexact=_WHY_INEXACT)
