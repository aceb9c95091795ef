"""The schedules. In "tiles" a core sums all of k for a tile; in "split_k" cores share k, and a second phase adds.

Quantised weights have "dequantise" and "digits". Those that keep a factor in L1 are in `resident`.
Factors with unaligned rows have "converted".
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, ceil_div, eq, every, minimum, negate, where
from npuplan.formats import ND
from npuplan.program import Kernel
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.cube.loads import transposes
from npuplan_ascendc.paradigms.matmul import converted, digits, resident
from npuplan_ascendc.paradigms.matmul.parts import Parts
from npuplan_ascendc.paradigms.matmul.product import Product
from npuplan_ascendc.paradigms.matmul.shape_class import ShapeClass
from npuplan_ascendc.paradigms.matmul.tensors import Tensors
from npuplan_ascendc.stock import matmul as stock
from npuplan_ascendc.stock import weight_quant
from npuplan_ascendc.tiles import Axis, Piece, drains, product_tiling
from npuplan_ascendc.tiles.cube import has_fixpipe, require_cube
from npuplan_ascendc.tiles.dequantised import DequantisedFactor
from npuplan_ascendc.tiles.epilogue import MAX_SIDE, Epilogue, band_elements
from npuplan_ascendc.tiles.matrices import Area
from npuplan_ascendc.tiles.products import each_panel
from npuplan_ascendc.tiles.scaled_factors import require_mx, scale_l1_bytes
from npuplan_ascendc.tiles.sums import ZeroSums

_LEAST_SPLIT_K = 512  # elements; our choice: one core sums fewer in less time than the barrier takes
_LEAST_SPLIT_K_OF_MANY_TILES = 2048  # our choice: the second phase grows with the result


def _can_split_k(target: Target) -> bool:
    return target.arch.facts.split_cores and target.soc.cube_cores > 1


def _is_plain(shape_class: ShapeClass, target: Target) -> bool:
    """Whether one copy takes a panel of either factor from GM to L1."""
    return has_fixpipe(target) and not shape_class.quantised and not shape_class.is_mx


def _scale_bytes(shape_class: ShapeClass, target: Target) -> int:
    """Of L1, to be left for MX scales."""
    return scale_l1_bytes(target) if shape_class.is_mx else 0


def _whole_k_tiling(k: Builder, tensors: Tensors, drain_type: type[drains.Drain]) -> product_tiling.Tiling:
    reserved = _scale_bytes(tensors.shape_class, k.target) + drains.l1_bytes(drain_type, tensors.epilogue.graph)
    vendor = stock.tiling(tensors.as_stock(), k.target, split=False)
    extents = replace(
        tensors.extents,
        has_spans=_is_plain(tensors.shape_class, k.target),
        cuts_last_wave=k.target.arch.facts.split_cores,
    )
    return product_tiling.choose(k, extents, vendor, split=False, reserved_l1_bytes=reserved)


def _whole_k(shape_class: ShapeClass, target: Target) -> Kernel:
    drain_type = drains.choose(target, shape_class.epilogue)
    k = Builder("tiles", target, drain_type.core)
    tensors = Tensors(k, shape_class)
    chosen = _whole_k_tiling(k, tensors, drain_type)
    product = Product(k, tensors.factors, chosen)
    drain = drain_type(product.cube, tensors.epilogue, chosen.base_m, chosen.base_n)
    with drain.running(), product.each_tile() as (wave, area), drain.tile(wave, area) as bias:
        product.accumulate(area, Piece(0, tensors.depth), bias)
    vendor_sums_whole_k = stock.sums_whole_k(tensors.as_stock(), target) if _can_split_k(target) else 1
    vendor_converts = converted.applies(tensors) if converted.can_serve(shape_class, target) else 0
    return tiles.finish(k, stock=every(vendor_sums_whole_k, negate(vendor_converts)))


def _split_k(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("split_k", target, "mix")
    tensors = Tensors(k, shape_class)
    vendor = stock.tiling(tensors.as_stock(), target, split=True)
    chosen = product_tiling.choose(k, tensors.extents, vendor, True, _scale_bytes(shape_class, target))
    product = Product(k, tensors.factors, chosen)
    partial = Parts(k, tensors, chosen.splits)
    parts = product.sum_parts(partial.first)
    k.SyncAll(mix=True)
    with k.section("vector"):
        k.comment("The parts are added in one order, so the result does not depend on timing.")
        with product.each_tile() as (_, area):
            partial.finish(area, parts)
    return tiles.finish(k, _may_gain_by_splitting(tensors, target), stock.splits_k(tensors.as_stock(), target))


def _may_gain_by_splitting(tensors: Tensors, target: Target) -> Num:
    """Where the largest tiles fill the cores, a cut last wave does what a split would, with no second phase."""
    cores = target.soc.available_cube_cores

    def tiles_of(side: int) -> Num:
        return tensors.batch * ceil_div(tensors.m, side) * ceil_div(tensors.n, side)

    least_depth = where(tiles_of(MAX_SIDE // 2) <= cores, _LEAST_SPLIT_K, _LEAST_SPLIT_K_OF_MANY_TILES)
    return every(tiles_of(MAX_SIDE) < cores, tensors.depth >= least_depth)


def _dequantising(shape_class: ShapeClass, target: Target) -> Kernel:
    """As "tiles", while the vector cores convert the panels of B."""
    drain_type = drains.choose(target, shape_class.epilogue)
    k = Builder("dequantise", target, "mix")
    tensors = Tensors(k, shape_class)
    assert tensors.scales is not None
    chosen = _whole_k_tiling(k, tensors, drain_type)
    weights = DequantisedFactor(k, chosen.b_panels, tensors.b, tensors.scales, not shape_class.b.transposed, channel=1)
    product = Product(k, tensors.factors, chosen, weights)
    drain = drain_type(product.cube, tensors.epilogue, chosen.base_m, chosen.base_n)
    depth = Piece(0, tensors.depth)
    with weights.running(), drain.running(), product.each_tile() as (wave, area):
        with k.section("vector"), each_panel(k, area, depth, chosen.l1_k) as pair:
            weights.prepare(pair.b)
        on_cube = k.section("cube") if drain_type is drains.CubeOnly else contextlib.nullcontext()
        with on_cube, drain.tile(wave, area) as bias:
            product.accumulate(area, depth, bias)
    vendor_digits: Num = 0
    if digits.can_serve(shape_class, target):
        vendor_digits = weight_quant.uses_digits(tensors.as_stock(), tensors.scales.per_tensor)
    if shape_class.b.format == ND and dtypes.is_packed(tensors.b.view.dtype):
        k.require(eq(tensors.b.columns % 2, 0), "an even number of int4 weights in a row")
    return tiles.finish(k, stock=negate(vendor_digits))


def _empty(shape_class: ShapeClass, target: Target) -> Kernel:
    """With k = 0 every sum is zero, and the epilogue still applies."""
    k = Builder("empty", target, "mix" if shape_class.empty == "sums" else "vector")
    tensors = Tensors(k, shape_class)
    if shape_class.empty == "sums":
        axes = [Axis("batch", tensors.batch), Axis("m", tensors.m, MAX_SIDE), Axis("n", tensors.n, MAX_SIDE)]
        k.block_dim = minimum(tiles.tasks(axes), target.soc.available_cube_cores)
        elements = band_elements(k, shape_class.epilogue, ZeroSums.TILES)
        epilogue = Epilogue(k, tensors.epilogue, elements)
        zeros = ZeroSums(k, shape_class.sum_dtype, elements)
        with k.section("vector"), tiles.dense(k, axes) as (batch, rows, columns):
            epilogue.run(Area(batch.start, rows.start, rows.count, columns.start, columns.count), zeros.tile())
    return tiles.finish(k)


def _check(shape_class: ShapeClass, target: Target) -> None:
    if shape_class.is_mx:
        require_mx(target, shape_class.dtype)
        return
    require_cube(target, shape_class.dtype, shape_class.sum_dtype)
    if shape_class.quantised and not target.arch.facts.split_cores:
        raise UnsupportedError(
            f"quantised weights need separate cube and vector cores, which {target.arch.npu_arch} lacks; "
            "dequantise them first, and use MatMul"
        )
    if shape_class.hf32 and not has_fixpipe(target):
        raise UnsupportedError(f"{target.arch.npu_arch} has no HF32; set enable_hf32=false")
    needs_transpose = shape_class.a.transposed or not shape_class.b.transposed
    if needs_transpose and not transposes(target, shape_class.dtype):
        raise UnsupportedError(
            f"{target.arch.npu_arch} cannot transpose {shape_class.dtype} on the way to the cube; "
            "give A as m by k, and B as n by k with transpose_b"
        )


def kernels(shape_class: ShapeClass, target: Target) -> Iterator[Kernel]:
    _check(shape_class, target)
    if shape_class.empty:
        yield _empty(shape_class, target)
    elif digits.can_serve(shape_class, target):
        yield _dequantising(shape_class, target)
        yield digits.kernel(shape_class, target)
    elif shape_class.quantised:
        yield _dequantising(shape_class, target)
    elif not _can_split_k(target):
        yield _whole_k(shape_class, target)
    else:
        yield _whole_k(shape_class, target)
        yield _split_k(shape_class, target)
        if _is_plain(shape_class, target):
            yield from resident.kernels(shape_class, target)
        if converted.can_serve(shape_class, target):
            yield converted.kernel(shape_class, target)
