"""Tiles of rows by columns over the last two axes, each row padded to whole blocks. It suits long rows."""

import math

from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, eq, maximum, minimum
from npuplan.program import Kernel, View
from npuplan.target import Target
from npuplan_ascendc import knobs, lowering
from npuplan_ascendc.pointwise import spread
from npuplan_ascendc.pointwise.form import Form, Source
from npuplan_ascendc.pointwise.tile import Frame
from npuplan_ascendc.transfer import MAX_ROWS, copy_in, copy_out

_COLUMN_STEPS, _ROW_STEPS = 5, 4
SHORT_ROW = 512  # elements


def even_share(step: Num, steps: int, extent: Num, largest: Num, others: Num, cores: Num) -> Num:
    """How much of `extent` a tile takes so that the tiles, `others` times over, fill whole rounds of the cores."""
    fewest = ceil_div(ceil_div(extent, largest) * others, cores)
    rounds = knobs.ladder(step, steps, fewest, fewest * 2 + steps)
    return minimum(ceil_div(extent, maximum(rounds * cores // others, 1)), largest)


def launch(k: Builder, tiles: Num, cores: Num) -> None:
    """No more cores than shorten the longest share."""
    k.block_dim = ceil_div(tiles, ceil_div(tiles, cores))


def rows(form: Form, target: Target) -> Kernel:
    frame = Frame("rows", form, target)
    k, granule, padded = frame.k, frame.granule, target.arch.facts["copy_pad"]
    height, width = frame.extents[-2:]
    outer = math.prod(frame.extents[:-2])
    cores, buffers = knobs.cores_and_buffers(k, 24, outer * height * ceil_div(width, granule), frame.stock_cores)
    whole = align_up(width, granule) if padded else maximum(align_down(width, granule), granule)
    widest = minimum(knobs.largest("columns"), whole)

    def some_columns(step: Expr) -> Num:
        share = even_share(maximum(step - 1, 0), _COLUMN_STEPS - 1, width, widest, outer * height, cores)
        return align_up(maximum(share, eq(step, 0) * ceil_div(width, ceil_div(width, widest))), granule)

    columns = k.knob(
        "columns",
        granule,
        whole,
        (_COLUMN_STEPS, some_columns),
        multiple=granule,
        stock=widest,
        help="elements of a row per tile",
    )
    pieces = ceil_div(width, columns)
    tallest = minimum(knobs.largest("rows"), MAX_ROWS)
    tile_rows = k.knob(
        "rows",
        1,
        minimum(height, MAX_ROWS),
        (_ROW_STEPS, lambda step: even_share(step, _ROW_STEPS, height, tallest, outer * pieces, cores)),
        stock=minimum(tallest, ceil_div(height, ceil_div(cores, outer * pieces))),
        help="rows per tile",
    )
    frame.declare(knobs.l2_bypass(k))
    bands, capacity = ceil_div(height, tile_rows), tile_rows * columns
    launch(k, outer * bands * pieces, cores)
    held = [capacity if source.varies[-1] else tile_rows if source.varies[-2] else 1 for source in form.sources]
    queues = [frame.queue(source, size, buffers) for source, size in zip(form.sources, held, strict=True)]
    frame.output_queues(capacity, buffers)
    scratch = lowering.Scratch(k, capacity)

    with k.spread("tile", outer * bands * pieces) as tile:
        leading = frame.indices(tile // (bands * pieces), form.rank - 2)
        row, row_count = k.chunk("row", tile // pieces % bands, height, tile_rows)
        column, length = k.chunk("column", tile % pieces, width, columns)
        pitch = k.let("pitch", align_up(length, granule), length + (align_up(width, granule) - width) / pieces)
        if not padded:
            k.require(width >= granule, f"rows of at least {granule} elements, since the chip has no DataCopyPad")
            k.comment("Only whole blocks move, so a row's last piece backs up over its neighbour.")
            column, length = k.let("column", minimum(column, width - pitch)), pitch
        position = [*leading, row, column]

        def move(dst: View, src: View, gm_pitch: Num) -> None:
            copy = copy_out if dst.buffer.memory == "GM" else copy_in
            if padded:
                copy(k, dst, src, length, row_count, gm_pitch, pitch)
                return
            dst_pitch, src_pitch = (gm_pitch, pitch) if copy is copy_out else (pitch, gm_pitch)
            with k.loop("r", row_count) as r:
                copy(k, dst[r * dst_pitch], src[r * src_pitch], length)
            if copy is copy_out:
                k.PipeBarrier("MTE3")

        for source, queue in zip(form.sources, queues, strict=True):
            ub, gm = k.alloc(queue), frame.inputs[source.input][frame.offset(source, position)]
            if all(source.varies[-2:]):
                move(ub, gm, width * source.parts)
            else:
                copy_in(k, ub, gm, length if source.varies[-1] else row_count if source.varies[-2] else 1)
            k.enque(ub)
        loaded = [k.deque(queue) for queue in queues]
        values = {
            source.step: _spread(frame, source, view, row_count, pitch, capacity)
            for source, view in zip(form.sources, loaded, strict=True)
        }
        at = frame.offset(None, position)
        frame.compute(scratch, values, loaded, row_count * pitch, lambda gm, ub: move(gm[at], ub, width))
    # The V35 vendor kernel broadcasts short rows during the copy, which the packed schedule is nearer to.
    by_copy = target.arch.facts["register_vector"] and all(source.parts == 1 for source in form.sources)
    return knobs.finish(k, stock=width > SHORT_ROW if by_copy else 1)


def _spread(frame: Frame, source: Source, loaded: View, row_count: Num, pitch: Num, capacity: Num) -> View:
    k, (by_row, by_column) = frame.k, source.varies[-2:]
    if by_column:
        if not by_row:
            with k.loop("r", row_count - 1) as r:
                k.DataCopy(loaded[(r + 1) * pitch], loaded, pitch)
        return loaded
    tile = k.buf(f"{frame.name(source)}_tile", spread.held_as(k.target.arch, "Duplicate", loaded.dtype), capacity)
    values = spread.movable(k, "Duplicate", loaded, row_count if by_row else 1, loaded.buffer.elements)
    if by_row:
        with k.loop("r", row_count) as r:
            spread.fill(k, tile[r * pitch], values[r], pitch)
    else:
        spread.fill(k, tile, values, row_count * pitch)
    return tile
