"""The schedule "converted": the vector cores first rewrite in FRACTAL_NZ each factor whose rows are unaligned.

Such a row is several requests each time that a cube core copies it, and a factor is copied once for each tile.
"""

from __future__ import annotations

from dataclasses import replace

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_down, align_up, ceil_div, either, every, minimum, where
from npuplan.formats import FRACTAL_ROWS, ND, strip_width
from npuplan.program import BLOCK_IDX, SUB_BLOCK_IDX, Kernel
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.matmul.product import Product
from npuplan_ascendc.paradigms.matmul.shape_class import ShapeClass
from npuplan_ascendc.paradigms.matmul.tensors import Tensors
from npuplan_ascendc.stock import matmul as stock
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, drains, product_tiling
from npuplan_ascendc.tiles.cube_vector_channels import VECTOR_CORES
from npuplan_ascendc.tiles.matrices import Area, ConvertedMatrices, FractalMatrices, Matrices, rows_to_strips

_TILE_BYTES = 32768  # of UB, which holds four such tiles; our choice
_ROW_BYTES = 1024  # the most of a row in a tile; our choice, so that a tile is at least as high as it has strips


def can_serve(shape_class: ShapeClass, target: Target) -> bool:
    """The register-based chips copy unaligned rows quickly enough. With an epilogue, the vector cores are busy."""
    facts = target.arch.facts
    if not facts.split_cores or facts.register_vector or shape_class.quantised:
        return False
    is_plain = dtypes.is_float(shape_class.dtype) and shape_class.b.format == ND and not shape_class.a.interleaved
    return is_plain and drains.choose(target, shape_class.epilogue) is drains.CubeOnly


def applies(tensors: Tensors) -> Num:
    """Whether either factor is to be converted."""
    dtype, hf32 = tensors.shape_class.dtype, tensors.shape_class.hf32
    return either(*(stock.converts(dtype, each.rows, each.columns, hf32) for each in (tensors.a, tensors.b)))


def _with_workspace(k: Builder, name: str, matrices: Matrices, hf32: bool) -> ConvertedMatrices:
    dtype = matrices.view.dtype
    rows, columns, batches = matrices.rows, matrices.columns, matrices.batches
    is_converted = stock.converts(dtype, rows, columns, hf32)
    elements = batches.count * FractalMatrices.elements(dtype, rows, columns)
    workspace = k.workspace(f"{name}_fractals", dtype, where(is_converted, elements, 0))
    fractals = FractalMatrices(workspace, batches, rows, columns)
    return ConvertedMatrices(matrices.view, batches, rows, columns, fractals=fractals, is_converted=is_converted)


class _Converter:
    """Copies matrices from ND to FRACTAL_NZ, on all the vector cores."""

    def __init__(self, k: Builder, dtype: str, blocks: Num) -> None:
        self.k = k
        self._cores = VECTOR_CORES * blocks
        self._strip = strip_width(dtype)
        self._elements = _TILE_BYTES // dtypes.size(dtype)
        self._widest = _ROW_BYTES // dtypes.size(dtype)
        self._rows = InStream(k, "rows", dtype, self._elements, 2)
        self._strips = OutStream(k, "strips", dtype, self._elements, 2)

    def convert(self, name: str, matrices: ConvertedMatrices) -> None:
        k = self.k
        each_its_own = replace(matrices.batches, present=(True,) * len(matrices.batches.present))
        source = Matrices(matrices.view, each_its_own, matrices.rows, matrices.columns)
        fractals = replace(matrices.fractals, batches=each_its_own)
        with k.when(matrices.is_converted), k.stage(f"Convert{name.upper()}"):
            width = k.let("width", minimum(align_up(source.columns, self._strip), self._widest))
            share = align_up(ceil_div(source.rows, self._cores), FRACTAL_ROWS)
            height = k.let("height", minimum(align_down(self._elements // width, FRACTAL_ROWS), share))
            axes = [
                Axis("matrix", matrices.batches.count),
                Axis("rows", source.rows, height),
                Axis("columns", source.columns, width),
            ]
            tasks = k.let("tasks", tiles.tasks(axes))
            first = k.let("first_task", BLOCK_IDX * VECTOR_CORES + SUB_BLOCK_IDX)
            turns = ceil_div(tasks - first, self._cores)
            with k.loop("turn", turns, ceil_div(tasks, self._cores), tasks / self._cores) as turn:
                matrix, rows, columns = tiles.locate(k, axes, k.let("task", first + turn * self._cores))
                area = Area(matrix.start, rows.start, rows.count, columns.start, columns.count)
                self._convert_tile(source, fractals, area, width)

    def _convert_tile(self, source: Matrices, fractals: FractalMatrices, area: Area, pitch: Num) -> None:
        with (
            self._rows.reading(source.part(area), pitch, pad=0) as rows,
            self._strips.writing(fractals.strips(area)) as strips,
        ):
            rows_to_strips(self.k, strips, rows, area, pitch, height=area.rows)


def kernel(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("converted", target, "mix")
    tensors = Tensors(k, shape_class)
    assert isinstance(tensors.b, Matrices)
    a = _with_workspace(k, "a", tensors.a, shape_class.hf32)
    b = _with_workspace(k, "b", tensors.b, shape_class.hf32)
    vendor = stock.tiling(tensors.as_stock(), target, split=False)
    reserved = drains.l1_bytes(drains.CubeOnly, shape_class.epilogue)
    extents = replace(tensors.extents, has_spans=True)
    chosen = product_tiling.choose(k, extents, vendor, split=False, reserved_l1_bytes=reserved)
    product = Product(k, replace(tensors.factors, a=a, b=b), chosen)
    drain = drains.CubeOnly(product.cube, tensors.epilogue, chosen.base_m, chosen.base_n)
    converter = _Converter(k, shape_class.dtype, product.blocks)

    with k.section("vector"):
        converter.convert("a", a)
        converter.convert("b", b)
    k.SyncAll(mix=True)
    with k.section("cube"), product.each_tile() as (wave, area), drain.tile(wave, area) as bias:
        product.accumulate(area, Piece(0, tensors.depth), bias)
    converts = applies(tensors)
    return tiles.finish(k, converts, every(converts, stock.sums_whole_k(tensors.as_stock(), target)))
