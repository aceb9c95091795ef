"""Small matrices and short rows, many to a tile: one burst in, a Gather, and one burst out."""

from __future__ import annotations

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, every, minimum, total, var
from npuplan.program import Kernel
from npuplan.target import Target
from npuplan_ascendc import knobs, transfer
from npuplan_ascendc.layout import moves, reorder
from npuplan_ascendc.layout.shapes import Key

SHORT_BYTES = 64  # shorter bursts cost more than gathering their bytes
_SMALL_BYTES = 8192  # of one pack in the source


def kernel(key: Key, target: Target, stock: Num) -> Kernel:
    """A pack is one step of the outermost axis if that axis stays outermost, or else the whole tensor."""
    k, dtype, size = Builder("packed", target), key.dtype, dtypes.size(key.dtype)
    (x,), y = moves.tensors(k, key)
    inner, offset = key.axes, var("offset") if key.kind == "slice" else 0
    packs, src_pitch, dst_pitch = inner.pop(0) if key.order[:1] == (0,) else (1, 1, var("elements"))
    # Without DataCopyPad, tiles start on a block of both tensors, and only a tensor's last block is ever partial.
    multiple = 1 if moves.exact(k) else transfer.block(dtype)
    skipped = offset % multiple
    span = skipped + key.width + total((axis.extent - 1) * axis.src for axis in inner)

    buffers = knobs.buffers(k, stock=1)
    room = target.soc.memories["UB"] - reorder.SCRATCH_BYTES - 4096
    each = buffers * size * (src_pitch + dst_pitch) + reorder.bytes_per_element(target.arch, dtype) * dst_pitch
    fitting = ceil_div(packs, minimum(room // (each * multiple), packs) * multiple + 1)
    cores = target.soc.vector_cores

    def candidate(step: Num) -> Num:
        rounds = ceil_div(fitting, cores) + step // 32
        return align_up(ceil_div(packs, rounds * knobs.ladder(step % 32, 32, 1, cores)), multiple)

    tile = k.knob(
        "tile_packs", multiple, align_up(packs, multiple), (32 * 6, candidate), multiple=multiple,
        stock=candidate(31), help="small matrices, or short rows, in one tile",
    )  # fmt: skip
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
    return k.finish(applies(key), stock)


def applies(key: Key) -> Num:
    size = dtypes.size(key.dtype)
    pack = key.axes[0].src if key.order[:1] == (0,) else var(f"{key.inputs[0]}_elements")
    burst = key.width if key.wide else minimum(key.matrix.rows, key.matrix.cols)
    return every(pack * size <= _SMALL_BYTES, burst * size < (SHORT_BYTES if key.wide else 2 * SHORT_BYTES))
