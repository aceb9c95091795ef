"""Runs copied through UB as they are: slices, concatenations, and transposes that keep the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, every, maximum, minimum, total, where
from npuplan.program import Kernel, View
from npuplan_ascendc.paradigms.layout.axes import StridedAxis, offsets
from npuplan_ascendc.paradigms.layout.shape_class import ShapeClass
from npuplan_ascendc.paradigms.layout.whole_blocks import (
    needs_whole_blocks,
    order_overlapping_stores,
    require_whole_blocks,
)
from npuplan_ascendc.stock.layout import Rule, Rules
from npuplan_ascendc.tiles import Axis, CopyStream, dense, finish, knobs
from npuplan_ascendc.tiles.copies import MAX_ROWS, block, copy_once, copy_rows

_RUNS_PER_COPY = 32  # our choice: enough runs to repay the fixed cost of a copy
# How finely the knobs are searched; our choices. Each input shape is priced for each candidate, so many get fewer.
_FEW_SHAPES = 4
_CORE_STEPS = 64
_TILE_STEPS = 10
_COARSE_CORE_STEPS = 20
_COARSE_TILE_STEPS = 5


@dataclass(frozen=True)
class _Part:
    """One input's share of the output: runs of `width` elements. A tile takes several along the axis `rows`."""

    src: View
    dst: View
    width: Num
    rows: StridedAxis
    batch_axes: Sequence[StridedAxis] = ()
    backwards: Sequence[StridedAxis] = ()  # among `batch_axes`, since the strides of a copy cannot be negative

    @property
    def batches(self) -> Num:
        return math.prod(axis.extent for axis in self.batch_axes)

    @property
    def blocks(self) -> Num:
        return self.rows.extent * self.batches * ceil_div(self.width, block(self.src.dtype))

    def rows_per_core(self, cores: Num) -> Num:
        """With `cols_per_core`, the largest tile that still gives every core one."""
        return ceil_div(self.rows.extent, ceil_div(cores, self.batches))

    def cols_per_core(self, cores: Num) -> Num:
        cores_per_row = maximum(ceil_div(cores, self.batches) // self.rows.extent, 1)
        return align_up(ceil_div(self.width, cores_per_row), block(self.src.dtype))


def _long_axis_first(axes: Sequence[StridedAxis]) -> list[StridedAxis]:
    """A copy should take many runs, so a short innermost axis changes places with a longer one."""

    def choose(condition: Num, then: StridedAxis, otherwise: StridedAxis) -> StridedAxis:
        return StridedAxis(*(where(condition, *sizes) for sizes in zip(then, otherwise, strict=True)))

    first = axes[0]
    others = []
    for axis in axes[1:]:
        swap = every(first.extent < _RUNS_PER_COPY, first.extent < axis.extent)
        others.append(choose(swap, first, axis))
        first = choose(swap, axis, first)
    return [first, *others]


def _parts(k: Builder, shape_class: ShapeClass, along_source: bool) -> list[_Part]:
    inputs, y = shape_class.declare_tensors(k)
    if shape_class.kind == "concat":
        rows, widths = shape_class.joined_rows, shape_class.joined_widths
        return [
            _Part(inputs[i], y[total(widths[:place])], widths[place], StridedAxis(rows, widths[place], total(widths)))
            for place, i in enumerate(shape_class.joined)
        ]
    backwards = [shape_class.axes[i] for i in shape_class.backwards]
    axes = [axis for axis in shape_class.innermost_first(along_source) if axis not in backwards]
    axes = axes or [StridedAxis(1, 0, 0)]
    if shape_class.kind == "slice":
        axes = _long_axis_first(axes)
    return [_Part(inputs[0][shape_class.offset], y, shape_class.width, axes[0], [*axes[1:], *backwards], backwards)]


def _tile_knob(k: Builder, dtype: str, parts: Sequence[_Part], steps: int, rule: Rule) -> Num:
    unit, cores = block(dtype), k.block_dim
    room = align_down(k.target.soc.memories["UB"] // dtypes.size(dtype), 2 * unit)
    share = maximum(*(part.cols_per_core(cores) * part.rows_per_core(cores) for part in parts))
    longest_run = maximum(*(part.cols_per_core(cores) for part in parts))

    def candidate(step: Expr) -> Num:
        """Smaller and smaller tiles for two buffers, of whole runs if one fits; at last, the largest for one buffer."""
        tile = ceil_div(minimum(share, room // 2), knobs.ladder(step, steps, 1, 2 * steps))
        tile = where(tile < longest_run, tile, minimum(align_up(tile, longest_run), room // 2))
        return align_up(where(step < steps, tile, minimum(share, room)), unit)

    return k.knob(
        "tile",
        unit,
        room,
        (steps + 1, candidate),
        multiple=unit,
        stock=minimum(align_up(rule.tile, unit), room // rule.buffers),
        help="the most elements in UB at once, with each run padded to whole blocks",
    )


def _copy_part(k: Builder, part: _Part, stream: CopyStream, tile_elements: Num) -> None:
    dtype = part.src.dtype
    unit = block(dtype)
    length = minimum(tile_elements, part.cols_per_core(k.block_dim))
    if needs_whole_blocks(k):
        length = minimum(length, maximum(align_down(part.width, unit), unit))
        require_whole_blocks(k, dtype, minimum(part.width, unit))
    height = minimum(tile_elements // length, part.rows_per_core(k.block_dim), MAX_ROWS)
    length = k.let("tile_length", length)
    one_run = part.rows.extent == 1
    grid = [
        Axis("batch", part.batches),
        Axis("row", part.rows.extent, 1 if one_run else k.let("tile_runs", height)),
        Axis("col", part.width, length, overlapping=needs_whole_blocks(k)),
    ]
    with dense(k, grid, "item") as (batch, rows, cols):

        def copy(dst: View, src: View, src_pitch: Num, dst_pitch: Num) -> None:
            if one_run:
                copy_once(k, dst, src, cols.count)
            else:
                copy_rows(k, dst, src, cols.count, rows.count, src_pitch, dst_pitch)

        start = offsets(batch.start, part.batch_axes, part.backwards)
        source = k.let("source", start.src + rows.start * part.rows.src_stride + cols.start)
        target = k.let("target", start.dst + rows.start * part.rows.dst_stride + cols.start)
        with stream.producing() as tile:
            copy(tile, part.src[source], part.rows.src_stride, length)
        with stream.consuming() as tile:
            order_overlapping_stores(k)
            copy(part.dst[target], tile, length, part.rows.dst_stride)


def kernel(shape_class: ShapeClass, target: Target, rules: Rules, along_source: bool = False) -> Kernel:
    """A tile's runs are neighbours in the output or, `along_source`, in the source."""
    k = Builder("scattered_runs" if along_source else "runs", target)
    rule = rules[k.name]
    parts = _parts(k, shape_class, along_source)
    if len(set(shape_class.joined_widths)) <= _FEW_SHAPES:
        core_steps, tile_steps = _CORE_STEPS, _TILE_STEPS
    else:
        core_steps, tile_steps = _COARSE_CORE_STEPS, _COARSE_TILE_STEPS
    stock_cores = target.soc.available_vector_cores if rule.cores is None else rule.cores
    k.block_dim = knobs.cores(k, core_steps, maximum(*(part.blocks for part in parts)), stock_cores)
    tile_elements = _tile_knob(k, shape_class.dtype, parts, tile_steps, rule)
    stream = CopyStream(k, "tile", shape_class.dtype, tile_elements, knobs.double_buffers(k, rule.buffers))
    for part in parts:
        if len(parts) > 1:
            k.comment(f"{part.src.name} into its columns of {part.dst.name}.")
        _copy_part(k, part, stream, tile_elements)
    return replace(finish(k, stock=rule.guard), stock_reads_tiling=rule.reads_tiling)
