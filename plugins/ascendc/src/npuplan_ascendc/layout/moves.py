"""Addressing and copying that the layout schedules share."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import (
    Expr,
    Num,
    align_up,
    ceil_div,
    eq,
    every,
    maximum,
    minimum,
    negate,
    substitute,
    total,
    var,
    where,
)
from npuplan.program import BLOCK, Kernel, View
from npuplan_ascendc.layout.shapes import Axis, Key
from npuplan_ascendc.transfer import block

BOUND = "VECIN_VECOUT"  # the queue of a tile that is stored from where it was loaded
_MAX_GAP_BLOCKS = 65535  # of DataCopy


def tensors(k: Builder, key: Key) -> tuple[list[View], View]:
    inputs = [k.input(name, key.dtype, key.size(i, "elements")) for i, name in enumerate(key.inputs)]
    return inputs, k.output(key.output, key.dtype, var("elements"))


def exact(k: Builder) -> bool:
    """Whether copies can end inside a block."""
    return bool(k.target.arch.facts["copy_pad"])


def reaches(k: Builder, dtype: str, *pitches: Num) -> Num:
    """Whether DataCopyPad can step this far from one burst to the next."""
    return maximum(*pitches) * dtypes.size(dtype) < 1 << (40 if k.target.arch.facts["register_vector"] else 32)


def require_blocks(k: Builder, dtype: str, count: Num) -> None:
    if not exact(k):
        meaning = f"at least {BLOCK} adjacent bytes to copy in both tensors, since the chip has no DataCopyPad"
        k.require(eq(count % block(dtype), 0), meaning)


def cores(k: Builder, tiles: Num, steps: int, stock: Num | None) -> None:
    """The knob `cores`: the fewest that finish in the fewest rounds, then in more rounds."""
    most = k.target.soc.vector_cores

    def candidate(step: Expr) -> Num:
        return ceil_div(tiles, ceil_div(tiles, most) + step)

    stock = most if stock is None else minimum(stock, tiles, most)
    k.block_dim = k.knob("cores", 1, most, (steps, candidate), stock=stock, help="vector cores to launch")


def buffers(k: Builder, stock: int) -> Expr:
    """The knob `buffers`. A second buffer costs only room, so it is not searched: `finish` takes it if it fits."""
    return k.knob("buffers", 1, 2, [2], stock=stock, help="copies of each queue buffer")


def finish(k: Builder, applies: Num, stock: Num) -> Kernel:
    kernel = k.finish(applies, stock)
    count = where(substitute(kernel.used()["UB"], {"buffers": 2}) <= k.target.soc.memories["UB"], 2, 1)
    knobs = (replace(knob, candidate=count) if knob.name == "buffers" else knob for knob in kernel.knobs)
    return replace(kernel, knobs=tuple(knobs))


def offsets(index: Num, axes: Sequence[Axis]) -> tuple[Num, Num]:
    """Where item `index` of `axes`, given innermost first, lies in the source and in the output."""
    src, dst = [], []
    for i, axis in enumerate(axes):
        digit = index if i == len(axes) - 1 else index % axis.extent
        src.append(digit * axis.src)
        dst.append(digit * axis.dst)
        index = index // axis.extent
    return total(src), total(dst)


def cut(k: Builder, name: str, index: Num, whole: Num, size: Num) -> tuple[Num, Num]:
    """Start and length of a piece. Where copies cannot be short, the last piece moves back over its neighbour."""
    if exact(k):
        return k.chunk(name, index, whole, size)
    return k.let(f"{name}_start", minimum(index * size, whole - size)), size


def before_store(k: Builder) -> None:
    if not exact(k):
        k.comment("A last piece overlaps its neighbour, so stores must not pass each other.")
        k.PipeBarrier("MTE3")


def when(k: Builder, condition: Num) -> contextlib.AbstractContextManager[None]:
    """A branch, unless the condition always holds."""
    return k.when(condition) if isinstance(condition, Expr) else contextlib.nullcontext()


def copy(
    k: Builder, dst: View, src: View, count: Num, rows: Num, dst_pitch: Num, src_pitch: Num, singly: bool = False
) -> None:
    """Copy `rows` bursts between GM and UB: by one call if the chip can step that far, or `singly`."""
    call, unit = k.DataCopyPad if exact(k) else k.DataCopy, block(dst.dtype)
    pitch = src_pitch if src.buffer.memory == "GM" else dst_pitch
    if rows == 1:
        call(dst, src, count)
        return
    steps = 0 if singly else 1 if exact(k) else every(eq(pitch % unit, 0), pitch - count <= _MAX_GAP_BLOCKS * unit)
    if steps != 0:
        with when(k, steps):
            call(dst, src, count, rows, src_pitch, dst_pitch)
    if steps != 1:
        with when(k, negate(steps)), k.loop("burst", rows) as burst:
            call(dst[burst * dst_pitch], src[burst * src_pitch], count)


def padded(count: Num, dtype: str) -> Num:
    return align_up(count, block(dtype))
