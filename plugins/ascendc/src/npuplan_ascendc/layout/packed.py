"""Small matrices and short rows, many to a tile: one burst in, a Gather, and one burst out."""

from __future__ import annotations

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_down, align_up, ceil_div, every, maximum, minimum, total, var, where
from npuplan.program import Kernel
from npuplan.target import Target
from npuplan_ascendc import knobs, transfer
from npuplan_ascendc.layout import moves, reorder
from npuplan_ascendc.layout.shapes import Key

SHORT_BYTES = 64  # shorter bursts cost more than gathering their bytes
_SMALL_BYTES = 8192  # of one pack in the source
_SLACK_BYTES = 256  # for rounding each buffer up to a block
_ROUNDS = 20


def kernel(key: Key, target: Target, applies: Num) -> Kernel:
    """A pack is one step of the outermost axis if that axis stays outermost, or else the whole tensor."""
    k, dtype, size = Builder("packed", target), key.dtype, dtypes.size(key.dtype)
    (x,), y = moves.tensors(k, key)
    inner, offset = key.axes, var("offset") if key.kind == "slice" else 0
    packs, src_pitch, dst_pitch = inner.pop(0) if key.order[:1] == (0,) else (1, 1, var("elements"))
    # Without DataCopyPad, tiles start on a block of both tensors, and only a tensor's last block is ever partial.
    multiple = 1 if moves.exact(k) else transfer.block(dtype)
    skipped = offset % multiple
    span = skipped + key.width + total((axis.extent - 1) * axis.src for axis in inner)

    room, cores = target.soc.memories["UB"] - reorder.SCRATCH_BYTES - _SLACK_BYTES, target.soc.vector_cores
    table = reorder.bytes_per_element(target.arch, dtype) * dst_pitch + 2 * src_pitch * (
        reorder.word(target.arch, dtype) == "float16"
    )
    fitting = maximum(align_down(room // (2 * size * (src_pitch + dst_pitch) + table), multiple), multiple)

    def candidate(step: Num) -> Num:
        """An even split over some cores in one round, then over all of them in more and more rounds."""
        fewest = ceil_div(packs, fitting * cores)
        rounds = knobs.ladder(maximum(step - cores, 0), _ROUNDS, fewest, 32 * fewest)
        return align_up(ceil_div(packs, where(step < cores, step + 1, rounds * cores)), multiple)

    tile = k.knob(
        "tile_packs", multiple, align_up(packs, multiple), (cores + _ROUNDS, candidate), multiple=multiple,
        help="small matrices, or short rows, in one tile",
    )  # fmt: skip
    buffers = moves.buffers(k, 2)
    tiles, most = ceil_div(packs, tile), minimum(tile, packs)
    moves.cores(k, tiles, 2, cores)
    source, result = moves.padded((most - 1) * src_pitch + span, dtype), moves.padded(most * dst_pitch, dtype)
    in_queue, out_queue = (
        k.queue("in_queue", "VECIN", dtype, source, buffers),
        k.queue("out_queue", "VECOUT", dtype, result, buffers),
    )
    outer = [key.axes[0]] if packs != 1 else []
    gather = reorder.Reorder(k, dtype, source, result, outer + inner, skipped)
    with k.spread("tile", tiles) as index:
        start, count = k.chunk("pack", index, packs, tile)
        loaded, stored = k.let("loaded", (count - 1) * src_pitch + span), k.let("stored", count * dst_pitch)
        local = k.alloc(in_queue)
        transfer.copy_in(k, local, x[offset - skipped + start * src_pitch], loaded)
        k.enque(local)
        local, out = k.deque(in_queue), k.alloc(out_queue)
        gather(out, local, loaded, stored if moves.exact(k) else moves.padded(stored, dtype))
        k.enque(out)
        k.free(local)
        out = k.deque(out_queue)
        transfer.copy_out(k, y[start * dst_pitch], out, stored)
        k.free(out)
    return moves.finish(k, applies, 0)


def suits(key: Key) -> Num:
    size = dtypes.size(key.dtype)
    pack = key.axes[0].src if key.order[:1] == (0,) else var(f"{key.inputs[0]}_elements")
    if key.kind == "slice":
        return every(bool(key.order), pack * size <= 8 * _SMALL_BYTES)
    burst = key.width if key.wide else minimum(key.matrix.rows, key.matrix.cols)
    return every(pack * size <= _SMALL_BYTES, burst * size < (SHORT_BYTES if key.wide else 2 * SHORT_BYTES))
