"""DataCopy and DataCopyPad. Counts and pitches are in elements; the C++ gets blocks, bytes and gaps."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up
from npuplan.instruction import Array, Dims, Field, Instruction, Machine, Operand, Printer
from npuplan.program import BLOCK_BYTES, Call, View
from npuplan_ascendc.cost import prices
from npuplan_ascendc.isa import numerics, overlap, rules

# The ranges on the vendor's DataCopy and DataCopyPad pages.
MAX_ROWS = 4095  # blockCount
MAX_BLOCKS = 65535  # DataCopy's blockLen and gaps
MAX_ROW_BYTES = 2**21 - 1  # DataCopyPad's blockLen
_MAX_WIDE_GAP_BYTES = 2**40 - 1  # DataCopyPad's gap in GM, on chips with vector registers

_PARAMS = ("dst", "src", "count", "rows", "src_pitch", "dst_pitch")
_DEFAULTS = {"rows": 1, "src_pitch": None, "dst_pitch": None}
# `left` and `right` count elements. With no `right`, `pad` fills the last block. With no `pad`, SetPadValue gives it.
_PADDING = {"pad": None, "left": 0, "right": None, "compact": False}


def _pipe(call: Call) -> str:
    start, end = call.args["src"].buffer.memory, call.args["dst"].buffer.memory
    if start == "GM":
        return "MTE2"
    if start == end:
        return "V"
    if start == "UB" or end == "GM":
        return "MTE3"
    return "MTE1"


def longest_gap(target: Target) -> int:
    """Bytes of GM that one copy can skip between two rows."""
    facts = target.arch.facts
    if not facts.copy_pad:
        return MAX_BLOCKS * BLOCK_BYTES
    return _MAX_WIDE_GAP_BYTES if facts.register_vector else rules.MAX_UINT32


def _copy_fields(
    target: Target, dst: View | Operand, src: View | Operand, count: Num, rows: Num, *pitches: Num | None
) -> list[Field]:
    """The members of DataCopyParams."""
    per_block = BLOCK_BYTES // dtypes.size(src.dtype)
    fields = [
        Field("the number of rows", rows, 0, MAX_ROWS, "uint16"),
        Field("a row's length in blocks", count // per_block, 0, MAX_BLOCKS, "uint16", on_chip=True),
    ]
    for side, pitch in zip((src, dst), pitches, strict=True):
        gap = 0 if pitch is None else (pitch - count) // per_block
        on_chip = side.buffer.memory != "GM"
        fields.append(
            Field("the gap between rows in blocks", gap, 0, MAX_BLOCKS, "uint16", read=rows > 1, on_chip=on_chip)
        )
    return fields


def _copy_pad_fields(
    target: Target,
    dst: View | Operand,
    src: View | Operand,
    count: Num,
    rows: Num,
    src_pitch: Num | None,
    dst_pitch: Num | None,
    pad: Num | None,
    left: Num = 0,
    right: Num | None = None,
    compact: bool = False,
) -> list[Field]:
    """The members of DataCopyExtParams."""
    width = dtypes.size(src.dtype)
    signed = target.arch.facts.register_vector  # these chips' gaps are int64, and a load may step back
    gap_type = "int64" if signed else "uint32"
    fields = [
        Field("the number of rows", rows, 0, MAX_ROWS, "uint16"),
        Field("a row's length in bytes", count * width, 0, MAX_ROW_BYTES, "uint32", on_chip=True),
    ]
    for side, pitch, is_source in ((src, src_pitch, True), (dst, dst_pitch, False)):
        spare = 0 if pitch is None or rows == 1 else pitch - count
        if side.buffer.memory == "GM":
            low = -count * width if signed and is_source else 0
            name = "the gap between rows in GM, in bytes"
            fields.append(Field(name, spare * width, low, longest_gap(target), gap_type, read=rows > 1))
        else:
            if pitch is not None and rows != 1 and not compact:
                spare -= left if right is None else left + right
            name = "the gap between rows in UB, in blocks"
            fields.append(
                Field(name, spare // (BLOCK_BYTES // width), 0, MAX_BLOCKS, gap_type, read=rows > 1, on_chip=True)
            )
    return fields


class _Pattern(NamedTuple):
    """The elements that a copy moves. Strides count elements."""

    shape: Dims
    src_strides: Dims
    dst_strides: Dims


def _pattern(core: Machine, dst: Operand, src: Operand, shape: Dims, src_pitch: int, dst_pitch: int) -> _Pattern:
    """Rows at these pitches, inside the two loops of loop mode if that is on."""
    loops = core.state["loop_mode"].get((src.buffer.memory, dst.buffer.memory))
    if not loops:
        return _Pattern(shape, (src_pitch, 1), (dst_pitch, 1))
    width = dtypes.size(src.dtype)
    sizes, src_steps, dst_steps = zip(*loops, strict=True)
    src_strides = (*(step // width for step in src_steps), src_pitch, 1)
    dst_strides = (*(step // width for step in dst_steps), dst_pitch, 1)
    return _Pattern(sizes + shape, src_strides, dst_strides)


def _check(core: Machine, call: Call, dst: Operand, src: Operand) -> None:
    rules.same_dtype(core, dst, src)
    memories = {dst.buffer.memory, src.buffer.memory}
    if memories != {"UB"}:
        rules.path(core, src, dst)
    if call.name == "DataCopyPad":
        if not core.target.arch.facts.copy_pad:
            core.fault("path", f"{core.target.arch.npu_arch} has no DataCopyPad; move whole blocks with DataCopy")
        if dtypes.size(src.dtype) > core.target.arch.facts.operands.copy_pad_bytes:
            cause = f"DataCopyPad does not take {src.dtype} on {core.target.arch.npu_arch}"
            core.fault("dtype", f"{cause}; reinterpret both tensors as uint32")
        loads_l1 = (src.buffer.memory, dst.buffer.memory) == ("GM", "L1")
        if memories != {"GM", "UB"} and not (loads_l1 and core.target.arch.facts.register_vector):
            core.fault("path", "DataCopyPad moves between GM and UB; use DataCopy", stop=True)


def _copy(core: Machine, call: Call, dst: Operand, src: Operand, count: int, rows: int, *pitches: Any) -> None:
    if core.first(call):
        _check(core, call, dst, src)
    width = dtypes.size(src.dtype)
    per_block = BLOCK_BYTES // width
    rules.check_fields(core, _copy_fields(core.target, dst, src, count, rows, *pitches))
    if count % per_block:
        lost = f"{count} elements are {count * width} bytes, so DataCopy drops the last {count % per_block} elements"
        core.fault("rounded", f"{lost}; copy whole 32-byte blocks or use DataCopyPad")
        count -= count % per_block
    src_pitch, dst_pitch = (count if pitch is None or rows == 1 else pitch for pitch in pitches)
    for pitch in (src_pitch, dst_pitch):
        if rows > 1 and pitch % per_block:
            core.fault("misaligned", f"a pitch of {pitch * width} bytes is not whole 32-byte blocks")
    pattern = _pattern(core, dst, src, (rows, count), src_pitch, dst_pitch)
    values = core.read(src, pattern.shape, pattern.src_strides)
    if overlap.possible(dst, src) and (dst.address, dst_pitch) != (src.address, src_pitch):
        block_starts = np.arange(0, count, per_block)
        written = np.add.outer(np.arange(rows) * dst_pitch, block_starts)
        read = np.add.outer(np.arange(rows) * src_pitch, block_starts)
        overlap.check_apart(core, "DataCopy", dst, written, src, read)
    core.write(dst, values, pattern.dst_strides)


def _padded(core: Machine, dtype: str, values: Array, pad: Any, left: int, right: int | None) -> tuple[Array, bool]:
    """Rows with their padding, up to whole blocks, and whether the padding has a defined value."""
    width = dtypes.size(dtype)
    if pad is not None:
        if pad and width == 8:
            core.fault("operand", "8-byte types can be padded only with 0")
        core.state["copy_pad"] = numerics.scalar(pad, dtype).tobytes()
    for side, elements in (("left", left), ("right", right or 0)):
        rules.within(core, f"the {side} padding in bytes", elements * width, 0, BLOCK_BYTES)
    count = values.shape[-1]
    length = left + count + (right or 0)
    length += -length % rules.block_elements(dtype)
    if length == count:
        return values, True
    rows = np.zeros((*values.shape[:-1], length), values.dtype)
    # With no padding on either side, only chips with vector registers use the value (the vendor's loop-mode example).
    fills_block = pad is not None and (right is None or core.target.arch.facts.register_vector)
    asks_for_padding = left or right or fills_block
    register = core.state.get("copy_pad")
    if not asks_for_padding:
        rows[...] = values[..., :1]  # the hardware fills the block with the row's first element
    elif register is not None:
        rows[...] = np.frombuffer(register.ljust(width, b"\0"), values.dtype, count=1)
    rows[..., left : left + count] = values
    return rows, not asks_for_padding or register is not None


def _load_rows(core: Machine, dst: Operand, values: Array, strides: Dims | None, *padding: Any) -> None:
    rows, is_defined = _padded(core, dst.dtype, values, *padding)
    if is_defined:
        core.write(dst, rows, strides)
        return
    _, left, _ = padding
    core.undefine(dst, rows.shape, strides)
    core.write(dst[left], values, strides, align=1)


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
    left: int,
    right: int | None,
    compact: bool,
) -> None:
    if core.first(call):
        _check(core, call, dst, src)
        if compact and not core.target.arch.facts.register_vector:
            core.fault("unsupported", f"{core.target.arch.npu_arch} has no compact mode; start each row on a block")
    loads = src.buffer.memory == "GM"
    padding = (pad, left, right)
    fields = _copy_pad_fields(core.target, dst, src, count, rows, src_pitch, dst_pitch, *padding, compact)
    rules.check_fields(core, fields)
    if rows == 1 and not core.state["loop_mode"]:
        values = core.read(src, (count,))
        dst_strides = None
    else:
        # Unless a pitch is given, rows lie end to end in GM and start on a block in UB.
        padded = count if compact else align_up(left + count + (right or 0), rules.block_elements(src.dtype))
        if src_pitch is None:
            src_pitch = count if loads else padded
        if dst_pitch is None:
            dst_pitch = padded if loads else count
        ub_pitch_bytes = (dst_pitch if loads else src_pitch) * dtypes.size(src.dtype)
        if rows > 1 and ub_pitch_bytes % BLOCK_BYTES and not compact:
            core.fault("misaligned", f"rows are {ub_pitch_bytes} bytes apart in UB, which is not whole 32-byte blocks")
        pattern = _pattern(core, dst, src, (rows, count), src_pitch, dst_pitch)
        values = core.read(src, pattern.shape, pattern.src_strides)
        dst_strides = pattern.dst_strides
    if not loads:
        core.write(dst, values, dst_strides)
    elif compact and dst_strides is not None:
        # The rows are padded as one, on the right alone.
        joined = values.reshape(*values.shape[:-2], rows * count)
        _load_rows(core, dst, joined, (*dst_strides[:-2], 1), pad, 0, right and None)
    else:
        _load_rows(core, dst, values, dst_strides, *padding)


def _set_pad_value(core: Machine, call: Call, dtype: str, value: Any) -> None:
    core.state["copy_pad"] = numerics.scalar(value, dtypes.canonical(dtype)).tobytes()


def _copy_cpp(call: Call, cpp: Printer) -> str:
    dst, src, count, rows, *pitches = (call.args[name] for name in _PARAMS)
    if rows == 1:
        return rules.statement("DataCopy", cpp(dst), cpp(src), rules.cast(cpp, "uint32", count))
    fields = _copy_fields(cpp.target, dst, src, count, rows, *pitches)
    return rules.statement("DataCopy", cpp(dst), cpp(src), rules.struct(cpp, "DataCopyParams", fields))


def _copy_pad_cpp(call: Call, cpp: Printer) -> str:
    dst, src, count, rows, src_pitch, dst_pitch = (call.args[name] for name in _PARAMS)
    per_block = BLOCK_BYTES // dtypes.size(src.dtype)
    pad, left, right = (call.args[name] for name in ("pad", "left", "right"))
    fields = _copy_pad_fields(cpp.target, dst, src, count, rows, src_pitch, dst_pitch, pad, left, right)
    reserved = Field("the reserved member", 0, 0, 0, "uint32")
    sizes = rules.struct(cpp, "DataCopyExtParams", [*fields, reserved])
    name = "DataCopyPad"
    if call.args["compact"]:
        name += f"<{dtypes.CPP[dst.dtype]}, AscendC::PaddingMode::Compact>"
    if src.buffer.memory != "GM":
        return rules.statement(name, cpp(dst), cpp(src), sizes)
    if right is None and pad is not None:
        length = rows * count if call.args["compact"] else left + count
        right = align_up(length, per_block) - length
    members = []
    if right is not None or left != 0:
        given = "false" if pad is None else "true"
        left_padding = "0" if left == 0 else rules.cast(cpp, "uint8", left)
        right_padding = rules.cast(cpp, "uint8", 0 if right is None else right)
        members = [given, left_padding, right_padding, rules.cast(cpp, dst.dtype, 0 if pad is None else pad)]
    padding = f"AscendC::DataCopyPadExtParams<{dtypes.CPP[dst.dtype]}>{{{', '.join(members)}}}"
    return rules.statement(name, cpp(dst), cpp(src), sizes, padding)


def _set_pad_value_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement(call.name, rules.cast(cpp, dtypes.canonical(call.args["dtype"]), call.args["value"]))


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="DataCopy",
        params=_PARAMS,
        writes=("dst",),
        pipe=_pipe,
        price=prices.copy,
        execute=_copy,
        cpp=_copy_cpp,
        defaults=_DEFAULTS,
        batches=True,
        fields=_copy_fields,
    )
    yield Instruction(
        name="DataCopyPad",
        params=(*_PARAMS, *_PADDING),
        writes=("dst",),
        pipe=_pipe,
        price=prices.copy,
        execute=_copy_pad,
        cpp=_copy_pad_cpp,
        defaults={**_DEFAULTS, **_PADDING},
        batches=True,
        fields=_copy_pad_fields,
    )
    yield Instruction(
        name="SetPadValue",
        params=("dtype", "value"),
        writes=(),
        pipe=rules.on("S"),
        price=prices.setting,
        execute=_set_pad_value,
        cpp=_set_pad_value_cpp,
    )
