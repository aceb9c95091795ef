"""Tiles that are dense runs of the output: some slices along one axis, with every axis inside it whole.

Copies are single bursts however short or unaligned the rows, and a Gather spreads each broadcast input.
"""

import math

from npuplan.expr import Num, align_up, ceil_div, either, eq, every, minimum
from npuplan.program import Buffer, Kernel, View
from npuplan.target import Target
from npuplan_ascendc import knobs, lowering
from npuplan_ascendc.pointwise import spread
from npuplan_ascendc.pointwise.form import Form, Source
from npuplan_ascendc.pointwise.rows import SHORT_ROW, even_share, launch
from npuplan_ascendc.pointwise.tile import Frame
from npuplan_ascendc.transfer import copy_in, copy_out

_SLICE_STEPS = 8
_SMALL = 16384  # elements; up to here, setting up the offsets of a large tile can cost more than it saves
_LONGEST_SLICE = 8192  # elements; a longer one leaves no room for two buffers


def packed(form: Form, target: Target, axis: int, rows_too: bool) -> Kernel:
    frame = Frame(f"packed{axis}", form, target)
    k, granule = frame.k, frame.granule
    extent, outer, inner = frame.extents[axis], math.prod(frame.extents[:axis]), math.prod(frame.extents[axis + 1 :])
    cores, buffers = knobs.cores_and_buffers(k, 24, outer * extent, frame.stock_cores)
    unit = 1 if target.arch.facts["copy_pad"] else granule
    if unit > 1:
        aligned = either(eq(outer, 1), eq(extent * inner % unit, 0))
        k.require(aligned, "rows of whole 32-byte blocks, since the chip has no DataCopyPad")
    largest = knobs.largest("slices")
    slices = k.knob(
        "slices",
        unit,
        align_up(extent, unit),
        (_SLICE_STEPS, lambda step: align_up(even_share(step, _SLICE_STEPS, extent, largest, outer, cores), unit)),
        multiple=unit,
        stock=minimum(largest, align_up(ceil_div(extent, ceil_div(cores, outer)), unit)),
        help=f"slices of merged axis {axis} per tile",
    )
    frame.declare(knobs.l2_bypass(k))
    pieces, capacity = ceil_div(extent, slices), slices * inner + granule
    launch(k, outer * pieces, cores)
    frame.output_queues(capacity, buffers)
    scratch = lowering.Scratch(k, capacity)

    def block(source: Source, count: Num) -> Num:
        own = zip([count, *frame.extents[axis + 1 :]], source.varies[axis:], strict=True)
        return math.prod(each for each, varies in own if varies)

    def load(source: Source, queue: Buffer, position: list[Num], count: Num) -> None:
        gm = frame.inputs[source.input][frame.offset(source, position)]
        frame.load(queue, lambda ub: copy_in(k, ub, gm, block(source, count)))

    def widen(source: Source, loaded: View, count: Num) -> View:
        if source not in tables:
            return loaded
        tile = k.buf(f"{frame.name(source)}_tile", spread.held_as(target.arch, "Gather", loaded.dtype), capacity)
        values = spread.movable(k, "Gather", loaded, block(source, count), block(source, slices))
        tables[source].spread(tile, values, count * inner)
        return tile

    tables = {
        source: spread.Table(
            k,
            scratch,
            frame.name(source),
            frame.dtype(source),
            frame.extents[axis:],
            source.varies[axis:],
            slices * inner,
        )
        for source in form.sources
        if not all(source.varies[axis:])
    }
    values: dict[int, View | Num] = {}
    queues = {}
    for source in form.sources:
        if any(source.varies[: axis + 1]):
            queues[source] = frame.queue(source, block(source, slices) if source in tables else capacity, buffers)
        else:
            k.comment(f"Every tile sees the same {frame.name(source)}.")
            load(source, queue := frame.queue(source, block(source, slices), 1), [], slices)
            values[source.step] = widen(source, once := k.deque(queue), slices)
            k.free(once)

    with k.spread("tile", outer * pieces) as tile:
        leading = frame.indices(tile // pieces, axis)
        start, count = k.chunk("slice", tile % pieces, extent, slices)
        for source, queue in queues.items():
            load(source, queue, [*leading, start], count)
        loaded = [k.deque(queue) for queue in queues.values()]
        values |= {source.step: widen(source, view, count) for source, view in zip(queues, loaded, strict=True)}
        at = frame.offset(None, [*leading, start])
        frame.compute(scratch, values, loaded, count * inner, lambda gm, ub: copy_out(k, gm[at], ub, count * inner))
    # Of the axes whose slices fit, only the two outermost can win on a large tensor.
    outermost = math.prod(frame.extents[axis - 1 :]) > _LONGEST_SLICE if axis > 1 else 1
    coarse_enough = 1 if axis == 0 else either(every(extent * inner > SHORT_ROW, outermost), frame.total <= _SMALL)
    vendors = target.arch.facts["register_vector"] or not rows_too
    splits_here = every(inner <= _LONGEST_SLICE // 4, 1 if axis == 0 else extent * inner > _LONGEST_SLICE // 4)
    return knobs.finish(k, every(inner <= _LONGEST_SLICE, coarse_enough), splits_here if vendors else 0)
