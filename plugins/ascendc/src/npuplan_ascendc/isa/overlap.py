"""Which operands of a call may share bytes.

The general rule: within a repeat a source is the destination exactly or apart from it, and no repeat reads what an
earlier one wrote. Some calls allow no sharing at all.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from npuplan import dtypes
from npuplan.instruction import Array, Machine, Operand
from npuplan.program import BLOCK_BYTES
from npuplan_ascendc.isa.rules import REPEAT


class Span(NamedTuple):
    """The first `elements` of an operand."""

    operand: Operand
    elements: int

    @property
    def end(self) -> int:
        return self.operand.address + self.elements * dtypes.size(self.operand.dtype)

    def overlaps(self, other: Span) -> bool:
        return max(self.operand.address, other.operand.address) < min(self.end, other.end)


def possible(dst: Operand, src: Operand) -> bool:
    """A quick test. Only static tensors can share bytes with another buffer."""
    if dst.buffer.memory != "UB" or src.buffer.memory != "UB":
        return False
    return src.buffer is dst.buffer or "static" in (src.buffer.kind, dst.buffer.kind)


def report(core: Machine, dst: Operand) -> None:
    core.fault("overlap", f"the call reads bytes of {dst.buffer.name} that it has overwritten; use another destination")


def check_count_form(core: Machine, dst: Operand, src: Operand, count: int) -> None:
    """In count form the source may be the destination itself, or lie a repeat or more ahead of it."""
    if not possible(dst, src):
        return
    ahead = src.address - dst.address
    dst_width, src_width = dtypes.size(dst.dtype), dtypes.size(src.dtype)
    if not -count * src_width < ahead < count * dst_width:
        return
    gain = count * (dst_width - src_width)  # a wider destination gains on its source with every element
    safe = ahead >= gain if dst_width > src_width else (ahead == 0 or ahead >= REPEAT)
    if not safe:
        report(core, dst)


def blocks(operand: Operand, index: Array) -> Array:
    """The block of UB that each element lies in."""
    found: Array = (operand.address + index * dtypes.size(operand.dtype)) // BLOCK_BYTES
    return found


def check_apart(core: Machine, name: str, dst: Operand, written: Array, src: Operand, read: Array) -> None:
    """For a call that allows no sharing. `written` and `read` index the elements that it touches."""
    if np.isin(blocks(src, read), blocks(dst, written)).any():
        shared = f"{name} writes bytes of {dst.buffer.name} that it also reads"
        core.fault("overlap", f"{shared}, and cannot work in place; use another destination")


def reads_earlier_results(written: Iterable[Iterable[int]], read: Iterable[Iterable[int]]) -> bool:
    """Whether a repeat reads a block that an earlier repeat wrote. Each argument has the blocks of each repeat."""
    earlier: set[int] = set()
    for dst_blocks, src_blocks in zip(written, read, strict=True):
        if not earlier.isdisjoint(src_blocks):
            return True
        earlier.update(dst_blocks)
    return False
