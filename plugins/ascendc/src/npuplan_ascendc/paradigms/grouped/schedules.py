"""Two schedules. In "tiles" the steps after the product follow each tile; in "gated" they are a second phase."""

from __future__ import annotations

from npuplan import Target, UnsupportedError
from npuplan.builder import Builder
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.cube.loads import transposes
from npuplan_ascendc.paradigms.grouped.gate import GatedRows, declare_outputs
from npuplan_ascendc.paradigms.grouped.gate_class import Gate
from npuplan_ascendc.paradigms.grouped.product import Product
from npuplan_ascendc.paradigms.grouped.shape_class import ShapeClass
from npuplan_ascendc.paradigms.grouped.tensors import Tensors
from npuplan_ascendc.tiles import drains
from npuplan_ascendc.tiles.cube import require_cube
from npuplan_ascendc.tiles.epilogue import EpilogueTensors
from npuplan_ascendc.tiles.scaled_factors import require_mx


def _declare_output(k: Builder, tensors: Tensors) -> View:
    shape_class = tensors.shape_class
    dtype = shape_class.steps[shape_class.epilogue.output].dtype
    return k.output(shape_class.output_names[0], dtype, tensors.m * tensors.n)


def _tiles(shape_class: ShapeClass, target: Target) -> Kernel:
    graph = shape_class.epilogue
    drain_type = drains.choose(target, graph)
    k = Builder("tiles", target, drain_type.core)
    tensors = Tensors(k, shape_class)
    epilogue = EpilogueTensors(graph, tensors.operands, tensors.like_sums(_declare_output(k, tensors)))
    product = Product(k, tensors, drains.l1_bytes(drain_type, graph))
    drain = drain_type(product.cube, epilogue, product.tiling.base_m, product.tiling.base_n)
    with drain.running(), product.each_tile() as (wave, area), drain.tile(wave, area) as bias:
        product.accumulate(area, bias)
    return tiles.finish(k)


def _gated(shape_class: ShapeClass, gate: Gate, target: Target) -> Kernel:
    k = Builder("gated", target, "mix")
    tensors = Tensors(k, shape_class)
    rows = GatedRows(k, tensors, gate)
    product = Product(k, tensors)
    sums = tensors.like_sums(k.workspace("all_sums", shape_class.sum_dtype, tensors.m * tensors.n))
    with k.section("cube"), product.each_tile() as (_, area):
        product.accumulate(area)
        product.cube.drain(sums.part(area))
    k.SyncAll(mix=True)
    with k.section("vector"):
        rows.run(sums.view, product.blocks)
    return tiles.finish(k)


def _empty(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("empty", target)
    tensors = Tensors(k, shape_class)
    if shape_class.gate:
        declare_outputs(k, tensors, shape_class.gate)
    else:
        _declare_output(k, tensors)
    return tiles.finish(k)


def _check(shape_class: ShapeClass, target: Target) -> None:
    arch = target.arch
    if shape_class.mx_scales:
        require_mx(target, shape_class.dtype)
    else:
        require_cube(target, shape_class.dtype, shape_class.sum_dtype)
    if shape_class.gate and not arch.facts.split_cores:
        raise UnsupportedError(
            f"a gate after a grouped product needs separate cube and vector cores, which {arch.npu_arch} lacks; "
            "plan the product and the gate as two operators"
        )
    if not shape_class.transpose_weight and not transposes(target, shape_class.dtype):
        raise UnsupportedError(
            f"{arch.npu_arch} cannot transpose {shape_class.dtype} on the way to the cube; "
            "give weight as groups x n x k, with transpose_weight"
        )


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    _check(shape_class, target)
    if shape_class.empty:
        return [_empty(shape_class, target)]
    if shape_class.gate:
        return [_gated(shape_class, shape_class.gate, target)]
    return [_tiles(shape_class, target)]
