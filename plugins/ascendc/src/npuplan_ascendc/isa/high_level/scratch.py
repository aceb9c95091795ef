"""The checks that every high-level call makes of its operands and its scratch space."""

from __future__ import annotations

from collections.abc import Sequence

from npuplan import dtypes
from npuplan.instruction import Machine, Operand, Printer, Scratch
from npuplan.program import Call, View
from npuplan_ascendc.isa import rules
from npuplan_ascendc.isa.overlap import Span

NONE = Scratch(0, 0)
FLOATS = ("float16", "float32")
FLOAT_BYTES = 4


def is_tensor(argument: object) -> bool:
    """For an argument that may also be a scalar."""
    return hasattr(argument, "buffer")


def exactly(size: int) -> Scratch:
    return Scratch(size, size)


def check_operands(core: Machine, call: Call, legal: Sequence[str], *operands: Operand) -> None:
    rules.in_ub(core, *operands)
    rules.same_dtype(core, *operands)
    dtype = operands[0].dtype
    if dtype not in legal:
        arch = core.target.arch.npu_arch
        core.fault("dtype", f"{call.name} does not take {dtype} on {arch}; it takes {', '.join(legal)}", stop=True)


def check_apart(core: Machine, call: Call, dst: Span, src: Span, in_place: bool = False) -> None:
    """`in_place` allows the two to start at the same byte."""
    if dst.overlaps(src) and not (in_place and dst.operand.address == src.operand.address):
        shared = f"{call.name} writes bytes of {dst.operand.buffer.name} that it also reads"
        core.fault("overlap", f"{shared}; use another destination")


def use(core: Machine, call: Call, tmp: Operand | None, need: Scratch, *operands: Span) -> None:
    """Check the scratch space, and leave garbage in the bytes that the call may use. By default it is the free UB."""
    if not need.most:
        return
    if tmp is None:
        name, size = "the free UB", core.state["free_ub"] if core.has_tpipe else 0
    else:
        name, size = tmp.buffer.name, tmp.length * dtypes.size(tmp.dtype)
    if size < need.least:
        fix = "give it a sharedTmpBuffer of that size"
        core.fault("overflow", f"{call.name} needs {need.least} bytes of scratch space, and {name} has {size}; {fix}")
    if tmp is None:
        return
    rules.in_ub(core, tmp)
    used = Span(tmp.reinterpret("uint8"), min(size, need.most))
    if any(map(used.overlaps, operands)):
        shared = f"{call.name}'s scratch space shares bytes of {tmp.buffer.name} with an operand"
        core.fault("overlap", f"{shared}; give it a buffer of its own")
    core.undefine(used.operand, (used.elements,))


def begin(core: Machine) -> None:
    """The vendor's calls have barriers between their steps, which also order the vector calls around them."""
    core.barrier("V")


def end(core: Machine) -> None:
    rules.reset_mask(core)
    core.barrier("V")


def tmp_argument(cpp: Printer, tmp: View | None) -> list[str]:
    """The sharedTmpBuffer, if the call has one."""
    return [] if tmp is None else [cpp(tmp.reinterpret("uint8"))]
