"""Copies between GM and UB, by whichever call the chip has."""

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, eq
from npuplan.program import BLOCK, View

MAX_ROWS = 4095  # of one copy


def block(dtype: str) -> int:
    """Elements in one 32-byte block."""
    return BLOCK // dtypes.size(dtype)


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
    if k.target.arch.facts["copy_pad"]:
        k.DataCopyPad(dst, src, count, rows, src_pitch, dst_pitch, pad)
        return
    # Tensors are allocated in whole blocks, so a lone run may round up; rows must be whole blocks already.
    unit, gm_pitch = block(dst.dtype), src_pitch if src.buffer.memory == "GM" else dst_pitch
    if gm_pitch is not None and rows != 1:
        k.require(eq(gm_pitch % unit, 0), f"rows of whole {BLOCK}-byte blocks, since the chip has no DataCopyPad")
    k.DataCopy(dst, src, align_up(count, unit), rows, src_pitch, dst_pitch)
