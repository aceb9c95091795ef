"""Small matrices and short rows, many to a tile: one burst in from each input, a Gather, and one burst out.

A pack is one such matrix or row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, maximum, minimum, total, where
from npuplan.program import Kernel, View
from npuplan_ascendc.paradigms.layout import offset_table
from npuplan_ascendc.paradigms.layout.axes import StridedAxis
from npuplan_ascendc.paradigms.layout.offset_table import OffsetTable, Seam
from npuplan_ascendc.paradigms.layout.shape_class import ShapeClass
from npuplan_ascendc.paradigms.layout.whole_blocks import needs_whole_blocks, padded
from npuplan_ascendc.stock.layout import Rules
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Strided, dense, finish, knobs
from npuplan_ascendc.tiles.copies import block, copy_in

# How finely the tile is searched. These are our choices, which the tests compare with brute force.
_WAVE_STEPS = 20  # numbers of waves tried
_MOST_WAVES_RATIO = 32  # to the fewest waves that UB allows
_CORE_STEPS = 4  # numbers of cores tried with each
_CORE_STEP_DIVISOR = 16  # each step leaves this part of the cores idle


@dataclass(frozen=True)
class _Source:
    """Packs start `pitch` elements apart, and only the first `span` elements of the last one are needed."""

    tensor: View
    pitch: Num
    span: Num

    def elements(self, packs: Num) -> Num:
        return (packs - 1) * self.pitch + self.span


@dataclass(frozen=True)
class _Packing:
    packs: StridedAxis
    sources: Sequence[_Source]
    axes: Sequence[StridedAxis]  # of the first source, for the offset table
    skipped: Num = 0  # elements that are loaded only so that a copy starts on a block


def _packing(shape_class: ShapeClass, inputs: Sequence[View], multiple: int) -> _Packing:
    if shape_class.kind == "concat":
        rows, widths = shape_class.joined_rows, shape_class.joined_widths
        sources = [_Source(inputs[i], width, width) for i, width in zip(shape_class.joined, widths, strict=True)]
        row = total(widths)
        return _Packing(StridedAxis(rows, row, row), sources, [StridedAxis(rows, widths[0], row)])
    axes = shape_class.axes
    if axes and shape_class.order[0] == 0:  # the outermost axis stays outermost, and each step of it is a pack
        packs, *within_pack = axes
    else:  # the whole tensor is one pack
        packs = StridedAxis(1, shape_class.input_size(0, "elements"), shape_class.elements)
        within_pack = axes
    skipped = shape_class.offset % multiple
    span = skipped + shape_class.width + total((axis.extent - 1) * axis.src_stride for axis in within_pack)
    source = _Source(inputs[0][shape_class.offset - skipped], packs.src_stride, span)
    return _Packing(packs, [source], axes, skipped)


def _tile_knob(k: Builder, dtype: str, packs: StridedAxis, multiple: int) -> Num:
    cores = k.target.soc.available_vector_cores
    room = k.target.soc.memories["UB"] - offset_table.RESERVED_BYTES
    queue_bytes = 2 * dtypes.size(dtype) * (packs.src_stride + packs.dst_stride)
    table_bytes = offset_table.bytes_per_element(k.target.arch, dtype) * maximum(packs.src_stride, packs.dst_stride)
    fitting = maximum(align_down(room // (queue_bytes + table_bytes), multiple), multiple)
    fewest_waves = ceil_div(packs.extent, cores * fitting)
    few_tiles = 2 * k.target.soc.vector_cores  # a number of steps, so it cannot wait for run time

    def candidate(step: Expr) -> Num:
        """First every number of tiles up to two waves; then more and more waves, on all or nearly all of the cores."""
        later_step = maximum(step - few_tiles, 0)
        waves = knobs.ladder(later_step % _WAVE_STEPS, _WAVE_STEPS, fewest_waves, _MOST_WAVES_RATIO * fewest_waves)
        busy_cores = ceil_div(cores * (_CORE_STEP_DIVISOR - later_step // _WAVE_STEPS), _CORE_STEP_DIVISOR)
        tiles = where(step < few_tiles, step + 1, waves * busy_cores)
        return align_up(ceil_div(packs.extent, tiles), multiple)

    return k.knob(
        "tile_packs",
        multiple,
        align_up(packs.extent, multiple),
        (few_tiles + _CORE_STEPS * _WAVE_STEPS, candidate),
        multiple=multiple,
        help="small matrices, or short rows, in one tile",
    )


def _seams(sources: Sequence[_Source], places: Sequence[Num]) -> list[Seam]:
    """Where each input of a concatenation follows the one before it. `places` are their starts in the tile."""
    return [
        Seam(
            column=total(source.pitch for source in sources[:i]),
            shift=places[i] - places[i - 1] - sources[i - 1].pitch,
            skew=sources[i].pitch - sources[i - 1].pitch,
        )
        for i in range(1, len(sources))
    ]


def kernel(shape_class: ShapeClass, target: Target, rules: Rules) -> Kernel:
    k = Builder("packed", target)
    dtype = shape_class.dtype
    inputs, y = shape_class.declare_tensors(k)
    # Without DataCopyPad, tiles start on a block of every tensor, and only a tensor's last block is ever partial.
    multiple = block(dtype) if needs_whole_blocks(k) else 1
    packing = _packing(shape_class, inputs, multiple)
    packs, sources = packing.packs, packing.sources

    grid = Axis("pack", packs.extent, _tile_knob(k, dtype, packs, multiple))
    buffers = knobs.double_buffers(k, stock=2)
    k.block_dim = knobs.cores_for_tiles(k, grid.pieces, stock=grid.pieces)
    k.require(k.block_dim <= grid.pieces, "no more cores than tiles")

    most_packs = minimum(grid.size, packs.extent)
    lengths = [padded(source.elements(most_packs), dtype) for source in sources]
    places = [total(lengths[:i]) for i in range(len(sources))]
    loaded = total(lengths)
    result = padded(most_packs * packs.dst_stride, dtype)
    loads = InStream(k, "in", dtype, loaded, buffers)
    stores = OutStream(k, "out", dtype, result, buffers)
    table = OffsetTable(k, dtype, loaded, result, packing.axes, packing.skipped, _seams(sources, places))
    with dense(k, [grid]) as (piece,):
        with loads.producing() as tile:
            for place, source in zip(places, sources, strict=True):
                copy_in(k, tile[place], source.tensor[piece.start * source.pitch], source.elements(piece.count))
        stored = k.let("stored", piece.count * packs.dst_stride)
        with loads.consuming() as src, stores.producing() as dst:
            table.gather(dst, src, loaded, padded(stored, dtype) if needs_whole_blocks(k) else stored)
        stores.store(Strided(y[piece.start * packs.dst_stride], stored))
    return finish(k, stock=rules[k.name].guard)
