"""The schedules of each operator. A kernel's place in its list is its tiling key."""

from __future__ import annotations

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.program import Kernel
from npuplan_ascendc.paradigms.layout import packed, runs, transpose
from npuplan_ascendc.paradigms.layout.matrix import Matrix
from npuplan_ascendc.paradigms.layout.offset_table import gather_dtype
from npuplan_ascendc.paradigms.layout.shape_class import ShapeClass
from npuplan_ascendc.paradigms.layout.tiled import TiledTranspose
from npuplan_ascendc.stock import layout as stock


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    if shape_class.kind == "empty":
        k = Builder("empty", target)
        shape_class.declare_tensors(k)
        return [k.finish()]
    rules = _stock_rules(shape_class, target)
    has_gather = gather_dtype(target.arch, shape_class.dtype) is not None
    found = [packed.kernel(shape_class, target, rules)] if has_gather and not shape_class.backwards else []
    if shape_class.kind != "transpose":
        return [*found, runs.kernel(shape_class, target, rules)]

    found += [each(shape_class, target).kernel(rules) for each in _tiled_transposes(shape_class, target, has_gather)]
    if target.arch.facts.simt:
        from npuplan_ascendc.paradigms.layout import threads  # other chips need not load the SIMT layer

        found.append(threads.kernel(shape_class, target, rules))
        found.append(threads.kernel(shape_class, target, rules, along_source=True))
    if shape_class.keeps_last_axis:
        found.append(runs.kernel(shape_class, target, rules))
        found.append(runs.kernel(shape_class, target, rules, along_source=True))
        found.append(transpose.ByCopyStrides(shape_class, target).kernel(rules))
    return found or [_element_by_element(shape_class, target, rules)]


def _tiled_transposes(shape_class: ShapeClass, target: Target, has_gather: bool) -> list[type[TiledTranspose]]:
    """Those that this chip has the instructions for."""
    word = f"uint{8 * dtypes.size(shape_class.dtype)}"
    has_nddma = target.arch.facts.register_vector
    found: list[type[TiledTranspose]] = []
    if has_gather:
        found.append(transpose.ByGather)
    if not shape_class.keeps_last_axis and target.arch.supports("TransDataTo5HD", word):
        found.append(transpose.ByBlocks)
        if not has_nddma:
            found.append(transpose.ByBlocksRowByRow)
    if has_nddma:
        found.append(transpose.ByNddma)
    return found


def _element_by_element(shape_class: ShapeClass, target: Target, rules: stock.Rules) -> Kernel:
    """The last resort: copy runs of one element."""
    if not target.arch.facts.copy_pad:
        raise UnsupportedError(
            f"architecture {target.arch.npu_arch} cannot move the last axis of {shape_class.dtype}: it has no"
            f" DataCopyPad, and neither TransDataTo5HD nor Gather for {dtypes.size(shape_class.dtype)}-byte elements;"
            " keep the last axis, or use a narrower dtype"
        )
    return runs.kernel(shape_class, target, rules)


def _stock_rules(shape_class: ShapeClass, target: Target) -> stock.Rules:
    if shape_class.kind == "slice":
        return stock.slice_rules(shape_class.dtype, shape_class.elements, shape_class.width)
    if shape_class.kind == "concat":
        return stock.concat_rules(shape_class.dtype, shape_class.elements, shape_class.joined_widths)
    problem = stock.Transpose(
        dtype=shape_class.dtype,
        elements=shape_class.elements,
        order=shape_class.order,
        keeps_last_axis=shape_class.keeps_last_axis,
        width=shape_class.width,
        outermost_stride=shape_class.axes[0].src_stride,
        matrix=_extents(shape_class.matrix),
        stock_matrix=_extents(shape_class.stock_matrix),
    )
    return stock.transpose_rules(problem, target)


def _extents(matrix: Matrix) -> stock.Matrices:
    row_extents = [axis.extent for axis in matrix.row_axes]
    col_extents = [axis.extent for axis in matrix.col_axes]
    return stock.Matrices(matrix.batches, matrix.rows, matrix.cols, row_extents, col_extents)
