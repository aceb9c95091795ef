"""DataCopy and DataCopyPad. Counts and pitches are in elements; the C++ gets blocks, bytes and gaps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from npuplan import dtypes
from npuplan.expr import align_up
from npuplan.instruction import Dims, Instruction, Machine, Operand, Printer
from npuplan.program import BLOCK, Call
from npuplan_ascendc.costs import prices
from npuplan_ascendc.instructions import numerics, rules

MAX_ROWS = 4095
MAX_BLOCKS = 65535
MAX_ROW_BYTES = 2**21 - 1
_PARAMS = ("dst", "src", "count", "rows", "src_pitch", "dst_pitch")
_DEFAULTS = {"rows": 1, "src_pitch": None, "dst_pitch": None}


def _pipe(call: Call) -> str:
    start, end = call.args["src"].buffer.memory, call.args["dst"].buffer.memory
    return "MTE2" if start == "GM" else "V" if start == end else "MTE3" if start == "UB" or end == "GM" else "MTE1"


def _looped(core: Machine, dst: Operand, src: Operand, shape: Dims, out_of: Dims, into: Dims) -> tuple[Dims, ...]:
    """The shape and both strides, inside the two loops of loop mode if that is on."""
    loops = core.state["loop_mode"].get((src.buffer.memory, dst.buffer.memory))
    if not loops:
        return shape, out_of, into
    width = dtypes.size(src.dtype)
    sizes, *steps = zip(*loops, strict=True)
    before, after = (tuple(step // width for step in each) for each in steps)
    return sizes + shape, before + out_of, after + into


def _check(core: Machine, call: Call, dst: Operand, src: Operand) -> None:
    rules.same_dtype(core, dst, src)
    memories = {dst.buffer.memory, src.buffer.memory}
    if memories != {"UB"}:
        rules.path(core, src, dst)
    if call.name == "DataCopyPad":
        if not core.target.arch.facts["copy_pad"]:
            core.fault("path", f"{core.target.arch.npu_arch} has no DataCopyPad; move whole blocks with DataCopy")
        if memories != {"GM", "UB"}:
            core.fault("path", "DataCopyPad moves between GM and UB; use DataCopy", stop=True)


def _copy(core: Machine, call: Call, dst: Operand, src: Operand, count: int, rows: int, *pitches: Any) -> None:
    if core.first(call):
        _check(core, call, dst, src)
    width = dtypes.size(src.dtype)
    unit = BLOCK // width
    rules.within(core, "the number of rows", rows, 0, MAX_ROWS)
    rules.within(core, "a row's length in blocks", count // unit, 0, MAX_BLOCKS)
    if count % unit:
        lost = f"{count} elements are {count * width} bytes, so DataCopy drops the last {count % unit}"
        core.fault("rounded", f"{lost}; copy whole 32-byte blocks or use DataCopyPad")
        count -= count % unit
    out_of, into = (count if pitch is None or rows == 1 else pitch for pitch in pitches)
    for pitch in (out_of, into) if rows > 1 else ():
        if pitch % unit:
            core.fault("misaligned", f"a pitch of {pitch * width} bytes is not whole 32-byte blocks")
        rules.within(core, "the gap between rows in blocks", (pitch - count) // unit, 0, MAX_BLOCKS)
    shape, before, after = _looped(core, dst, src, (rows, count), (out_of, 1), (into, 1))
    core.write(dst, core.read(src, shape, before), after)


def _copy_pad(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    count: int,
    rows: int,
    src_pitch: Any,
    dst_pitch: Any,
    pad: Any,
) -> None:
    if core.first(call):
        _check(core, call, dst, src)
    width, loads = dtypes.size(src.dtype), src.buffer.memory == "GM"
    padded = count + -count % (BLOCK // width)
    if not 0 <= count * width <= MAX_ROW_BYTES:
        rules.within(core, "a row's length in bytes", count * width, 0, MAX_ROW_BYTES)
    if rows == 1 and not core.state["loop_mode"]:
        values, after = core.read(src, (count,)), None
    else:
        rules.within(core, "the number of rows", rows, 0, MAX_ROWS)
        gm_pitch, ub_pitch = (src_pitch, dst_pitch) if loads else (dst_pitch, src_pitch)
        gm_pitch, ub_pitch = count if gm_pitch is None else gm_pitch, padded if ub_pitch is None else ub_pitch
        if rows > 1:
            _check_pitches(core, loads, count * width, gm_pitch * width, ub_pitch * width)
        strides = ((gm_pitch, 1), (ub_pitch, 1)) if loads else ((ub_pitch, 1), (gm_pitch, 1))
        shape, before, after = _looped(core, dst, src, (rows, count), *strides)
        values = core.read(src, shape, before)
    if loads and padded > count:
        if pad and width == 8:
            core.fault("operand", "8-byte types can be padded only with 0")
        rounded = np.empty((*values.shape[:-1], padded), values.dtype)
        rounded[..., :count] = values
        # With no padding asked for, the hardware fills the block with the row's first element.
        rounded[..., count:] = values[..., :1] if pad is None else numerics.scalar(pad, dst.dtype)
        values = rounded
    core.write(dst, values, after)


def _check_pitches(core: Machine, loads: bool, length: int, gm_pitch: int, ub_pitch: int) -> None:
    """All in bytes."""
    if ub_pitch % BLOCK:
        core.fault("misaligned", f"rows are {ub_pitch} bytes apart in UB, which is not whole 32-byte blocks")
    rules.within(core, "the gap between rows in UB, in blocks", (ub_pitch - length) // BLOCK, 0, MAX_BLOCKS)
    wide = core.target.arch.facts["register_vector"]  # these chips' gaps are int64, and a load may step back
    low, high = -length if wide and loads else 0, 2**40 - 1 if wide else 2**32 - 1
    if not low <= gm_pitch - length <= high:
        rules.within(core, "the gap between rows in GM, in bytes", gm_pitch - length, low, high)


def _copy_cpp(call: Call, cpp: Printer) -> str:
    dst, src, count, rows, *pitches = (call.args[name] for name in _PARAMS)
    if rows == 1:
        return rules.statement("DataCopy", cpp(dst), cpp(src), rules.cast(cpp, "uint32", count))
    unit = BLOCK // dtypes.size(src.dtype)
    gaps = (0 if pitch is None else (pitch - count) // unit for pitch in pitches)
    fields = (("uint16", value) for value in (rows, count // unit, *gaps))
    return rules.statement("DataCopy", cpp(dst), cpp(src), rules.braces(cpp, "DataCopyParams", *fields))


def _copy_pad_cpp(call: Call, cpp: Printer) -> str:
    dst, src, count, rows, *pitches = (call.args[name] for name in _PARAMS)
    width, pad = dtypes.size(src.dtype), call.args["pad"]
    unit, gaps = BLOCK // width, []
    for view, pitch in zip((src, dst), pitches, strict=True):
        spare = 0 if pitch is None or rows == 1 else pitch - count
        gap = spare * width if view.buffer.memory == "GM" else spare // unit
        gaps.append(("int64" if cpp.target.arch.facts["register_vector"] else "uint32", gap))
    sizes = rules.braces(cpp, "DataCopyExtParams", ("uint16", rows), ("uint32", count * width), *gaps, ("uint32", 0))
    if src.buffer.memory != "GM":
        return rules.statement("DataCopyPad", cpp(dst), cpp(src), sizes)
    fill = ""
    if pad is not None:
        fill = f"true, 0, {rules.cast(cpp, 'uint8', align_up(count, unit) - count)}, {rules.cast(cpp, dst.dtype, pad)}"
    padding = f"AscendC::DataCopyPadExtParams<{dtypes.CPP[dst.dtype]}>{{{fill}}}"
    return rules.statement("DataCopyPad", cpp(dst), cpp(src), sizes, padding)


def records() -> Iterator[Instruction]:
    yield Instruction("DataCopy", _PARAMS, _pipe, prices.copy, _copy, _copy_cpp, _DEFAULTS, batches=True)
    yield Instruction(
        "DataCopyPad",
        (*_PARAMS, "pad"),
        _pipe,
        prices.copy,
        _copy_pad,
        _copy_pad_cpp,
        {**_DEFAULTS, "pad": None},
        batches=True,
    )
