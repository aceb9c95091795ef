"""Runs copied through UB as they are: slices, concatenations, and transposes that keep a long last axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, maximum, minimum, total, var
from npuplan.program import Buffer, Kernel, View
from npuplan.target import Target
from npuplan_ascendc import knobs
from npuplan_ascendc.costs.records import product
from npuplan_ascendc.layout import moves
from npuplan_ascendc.layout.shapes import Axis, Key
from npuplan_ascendc.layout.stock import Rule
from npuplan_ascendc.transfer import MAX_ROWS, block

_MAX_GAP_BYTES = 2**32 - 1  # of DataCopyPad


class Part(NamedTuple):
    """One input's share of the output. A tile takes runs along the first of `axes`."""

    src: View
    dst: View
    width: Num
    axes: Sequence[Axis]


def _parts(key: Key, inputs: list[View], y: View, along_source: bool) -> list[Part]:
    if key.kind == "concat":
        widths = [var(f"{key.inputs[i]}_width") for i in key.order]
        return [
            Part(inputs[i], y[total(widths[:n])], width, [Axis(var("rows"), width, total(widths))])
            for n, (i, width) in enumerate(zip(key.order, widths, strict=True))
        ]
    x = inputs[0][var("offset")] if key.kind == "slice" else inputs[0]
    return [Part(x, y, key.width, key.innermost_first(along_source) or [Axis(1, 0, 0)])]


def kernel(key: Key, target: Target, rule: Rule, applies: Num = 1, along_source: bool = False) -> Kernel:
    """A tile's runs are neighbours in the output or, `along_source`, in the source."""
    k, unit = Builder("scattered_runs" if along_source else "runs", target), block(key.dtype)
    parts = _parts(key, *moves.tensors(k, key), along_source)
    cores = k.block_dim = knobs.cores(
        k, 24, ceil_div(var("elements"), unit), target.soc.vector_cores if rule.cores is None else rule.cores
    )
    buffers = knobs.buffers(k, rule.buffers)
    room = align_down(target.soc.memories["UB"] // dtypes.size(key.dtype) // buffers, unit)
    longest = maximum(*(moves.padded(part.width, key.dtype) * part.axes[0].extent for part in parts))

    def candidate(step: Expr) -> Num:
        share = minimum(ceil_div(var("elements") * longest, cores * parts[0].width * parts[0].axes[0].extent), longest)
        top = minimum(room, share + moves.padded(parts[0].width, key.dtype))
        return align_up(ceil_div(top, knobs.ladder(step, 10, 1, 24)), unit)

    tile = k.knob(
        "tile", unit, room, (10, candidate), multiple=unit, stock=minimum(align_up(rule.tile, unit), room),
        help="the most elements in UB at once, with each run padded to whole blocks",
    )  # fmt: skip
    queue = k.queue("tile_queue", moves.BOUND, key.dtype, tile, buffers)
    for part in parts:
        if len(parts) > 1:
            k.comment(f"{part.src.name} into its columns of {part.dst.name}.")
        _copy(k, part, queue, tile)
    return k.finish(applies, rule.guard)


def _copy(k: Builder, part: Part, queue: Buffer, tile: Num) -> None:
    (along, *outer), dtype, unit = part.axes, queue.dtype, block(queue.dtype)
    batches = product(axis.extent for axis in outer)
    # Tiles are cut smaller than UB allows if that gives every core one.
    pieces = ceil_div(k.block_dim, batches)
    length = minimum(tile, align_up(ceil_div(part.width, maximum(pieces // along.extent, 1)), unit))
    if not moves.exact(k):
        length = minimum(length, maximum(align_down(part.width, unit), unit))
        moves.require_blocks(k, dtype, minimum(part.width, unit))
    reach = maximum(along.src, along.dst) * dtypes.size(dtype) <= _MAX_GAP_BYTES
    height = minimum(tile // length, ceil_div(along.extent, pieces), 1 + (MAX_ROWS - 1) * reach)
    length, height = k.let("tile_length", length), 1 if along.extent == 1 else k.let("tile_runs", height)
    across, down = k.let("col_tiles", ceil_div(part.width, length)), k.let("row_tiles", ceil_div(along.extent, height))
    with k.spread("tile", batches * down * across) as index:
        col, count = moves.cut(k, "col", index % across, part.width, length)
        row, rows = k.chunk("row", index // across % down, along.extent, height) if height != 1 else (0, 1)
        src, dst = moves.offsets(index // (across * down), outer)
        src, dst = k.let("source", src + row * along.src + col), k.let("target", dst + row * along.dst + col)
        local = k.alloc(queue)
        moves.copy(k, local, part.src[src], count, rows, length, along.src)
        k.enque(local)
        local = k.deque(queue)
        moves.before_store(k)
        moves.copy(k, part.dst[dst], local, count, rows, along.dst, length)
        k.free(local)
