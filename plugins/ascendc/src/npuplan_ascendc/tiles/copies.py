"""Copies between GM and UB, by whichever call the chip has."""

import contextlib

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_up, eq, every, negate
from npuplan.program import BLOCK_BYTES, View
from npuplan_ascendc.isa.copies import MAX_BLOCKS, longest_gap
from npuplan_ascendc.isa.copies import MAX_ROWS as MAX_ROWS
from npuplan_ascendc.isa.rules import block_elements
from npuplan_ascendc.tiles.views import Strided

_PAST_ANY_MEMORY = 2**39  # bytes; more than any chip's GM

block = block_elements


def copy_in(
    k: Builder,
    ub: View,
    gm: View,
    count: Num,
    rows: Num = 1,
    gm_pitch: Num | None = None,
    ub_pitch: Num | None = None,
    pad: Num | None = None,
) -> None:
    """Load `rows` runs of `count` elements. By default they are dense in GM and padded to whole blocks in UB."""
    _copy(k, ub, gm, count, rows, gm_pitch, ub_pitch, pad)


def copy_out(
    k: Builder, gm: View, ub: View, count: Num, rows: Num = 1, gm_pitch: Num | None = None, ub_pitch: Num | None = None
) -> None:
    """Store `rows` runs of `count` elements; the reverse of `copy_in`."""
    _copy(k, gm, ub, count, rows, ub_pitch, gm_pitch, None)


def _copy(
    k: Builder,
    dst: View,
    src: View,
    count: Num,
    rows: Num,
    src_pitch: Num | None,
    dst_pitch: Num | None,
    pad: Num | None,
) -> None:
    if not k.target.arch.facts.copy_pad:
        # Tensors are allocated in whole blocks, so a lone run may round up; rows must be whole blocks already.
        unit = block(dst.dtype)
        gm_pitch = src_pitch if src.buffer.memory == "GM" else dst_pitch
        if gm_pitch is not None and rows != 1:
            k.require(
                eq(gm_pitch % unit, 0), f"rows of whole {BLOCK_BYTES}-byte blocks, since the chip has no DataCopyPad"
            )
        count = align_up(count, unit)
    copy_rows(k, dst, src, count, rows, src_pitch, dst_pitch, pad)


def copy_once(
    k: Builder,
    dst: View,
    src: View,
    count: Num,
    rows: Num = 1,
    src_pitch: Num | None = None,
    dst_pitch: Num | None = None,
    pad: Num | None = None,
) -> None:
    """One call. Without DataCopyPad, the count and the pitches must be whole blocks."""
    arch = k.target.arch
    if not arch.facts.copy_pad:
        k.DataCopy(dst, src, count, rows, src_pitch, dst_pitch)
    elif dtypes.size(src.dtype) <= arch.facts.operands.copy_pad_bytes:
        k.DataCopyPad(dst, src, count, rows, src_pitch, dst_pitch, pad)
    else:  # each element moves as two halves
        pitches = (None if pitch is None else 2 * pitch for pitch in (src_pitch, dst_pitch))
        k.DataCopyPad(dst.reinterpret("uint32"), src.reinterpret("uint32"), 2 * count, rows, *pitches, pad)


def can_step(k: Builder, dtype: str, gm_pitch: Num) -> Num:
    """Whether one copy can take rows that lie so far apart in GM."""
    gap = longest_gap(k.target)
    near = 1 if gap > _PAST_ANY_MEMORY else gm_pitch * dtypes.size(dtype) <= gap
    return near if k.target.arch.facts.copy_pad else every(near, eq(gm_pitch % block(dtype), 0))


def when(k: Builder, condition: Num, share: Num | None = None) -> contextlib.AbstractContextManager[None]:
    """A branch, unless the condition always holds."""
    return k.when(condition, share) if isinstance(condition, Expr) else contextlib.nullcontext()


def copy_rows(
    k: Builder,
    dst: View,
    src: View,
    count: Num,
    rows: Num,
    src_pitch: Num | None,
    dst_pitch: Num | None,
    pad: Num | None = None,
    singly: bool = False,
) -> None:
    """By one call if the chip can step from row to row, and else, or if asked to work `singly`, by a call a row."""
    loads = src.buffer.memory == "GM"
    gm_pitch, ub_pitch = (src_pitch, dst_pitch) if loads else (dst_pitch, src_pitch)
    if gm_pitch is None or rows == 1:
        copy_once(k, dst, src, count, rows, src_pitch, dst_pitch, pad)
        return
    steps = 0 if singly else can_step(k, src.dtype, gm_pitch)
    # Only a few rows can lie further apart than DataCopyPad steps, so they are priced as one call, which is quicker.
    one_call_share = 1 if k.target.arch.facts.copy_pad else None
    by_row_share = 0 if k.target.arch.facts.copy_pad else None
    if steps != 0:
        with when(k, steps, one_call_share):
            copy_once(k, dst, src, count, rows, src_pitch, dst_pitch, pad)
    if steps != 1:
        ub_pitch = align_up(count, block(src.dtype)) if ub_pitch is None else ub_pitch
        out_of, into = (gm_pitch, ub_pitch) if loads else (ub_pitch, gm_pitch)
        with when(k, negate(steps), by_row_share), k.loop("burst", rows) as burst:
            copy_once(k, dst[burst * into], src[burst * out_of], count, pad=pad)


def copy_blocks(k: Builder, dst: View, source: Strided, dst_pitch: Num) -> None:
    """Runs of whole blocks, by DataCopy. Few tensors have runs too far apart for one call, so one call is priced."""
    src_pitch = source.columns if source.pitch is None else source.pitch
    is_near = src_pitch <= MAX_BLOCKS * block(dst.dtype)
    with k.when(is_near, 1):
        k.DataCopy(dst, source.start, source.columns, source.rows, src_pitch, dst_pitch)
    with k.when(negate(is_near), 0), k.loop("run", source.rows) as run:
        k.DataCopy(dst[run * dst_pitch], source.start[run * src_pitch], source.columns)
