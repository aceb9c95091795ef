"""Calls that scale their input: AscendQuant with one scale, AscendDequant, and RmsNorm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from npuplan import Target, dtypes
from npuplan.expr import align_up
from npuplan.instruction import Instruction, Machine, Operand, Printer, Scratch
from npuplan.pricing import Price, Pricing
from npuplan.program import BLOCK_BYTES, Call, View
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.high_level import scratch, steps
from npuplan_ascendc.isa.high_level.scratch import FLOAT_BYTES, FLOATS
from npuplan_ascendc.isa.overlap import Span
from npuplan_ascendc.isa.rules import REPEAT

_HALF_BYTES = 2
_BLOCK_FLOATS = BLOCK_BYTES // FLOAT_BYTES


def _check_rows(core: Machine, src: Operand, rows: int, columns: int, pitch: int) -> None:
    if rows < 1 or not 1 <= columns <= pitch or pitch * dtypes.size(src.dtype) % BLOCK_BYTES:
        shape = f"there are {rows} rows of {pitch} elements, of which {columns} count"
        core.fault("operand", f"{shape}; a row must be whole blocks, and hold those that count", stop=True)


# AscendQuant


def _quant_scratch(target: Target, count: int) -> Scratch:
    least = _HALF_BYTES * REPEAT
    return Scratch(least, max(least, align_up(count * _HALF_BYTES, BLOCK_BYTES)))


def _quant(
    core: Machine, call: Call, dst: Operand, src: Operand, scale: float, offset: float, count: int, tmp: Operand | None
) -> None:
    """The vendor's source computes in float16, whatever the source's dtype."""
    scratch.check_operands(core, call, ("int8",), dst)
    scratch.check_operands(core, call, FLOATS, src)
    rules.within(core, "the count", count, 0, rules.MAX_COUNT)
    scratch.begin(core)
    scaled = core.read(src, (count,)).astype(np.float16) * np.float16(scale) + np.float16(offset)
    if not core.target.arch.facts.register_vector:
        scratch.use(core, call, tmp, _quant_scratch(core.target, count), Span(dst, count), Span(src, count))
    core.write(dst, numerics.convert(core, scaled, dst.dtype, "RINT"))
    scratch.end(core)


def _quant_price(call: Call, pricing: Pricing) -> Price:
    """Its Casts are priced as simple calls."""
    src = call.args["src"]
    casts = 1 if src.dtype == "float16" else 2
    return steps.lanewise(pricing, src, pricing.mean(call.args["count"]), {"Muls": 1, "Adds": 1 + casts})


def _quant_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    scalars = (rules.cast(cpp, "float32", args[name]) for name in ("scale", "offset"))
    tensors = cpp(args["dst"]), cpp(args["src"]), *scratch.tmp_argument(cpp, args["tmp"])
    return rules.statement(call.name, *tensors, *scalars, rules.cast(cpp, "uint32", args["count"]))


# AscendDequant


def _dequant_scratch(target: Target, rows: int, pitch: int) -> Scratch:
    """The scales and the rows, in float32."""
    fixed = REPEAT + BLOCK_BYTES + pitch * FLOAT_BYTES
    return Scratch(fixed + pitch * FLOAT_BYTES, fixed + rows * pitch * FLOAT_BYTES)


def _dequant(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    scales: Any,
    rows: int,
    columns: int,
    pitch: int,
    tmp: Operand | None,
) -> None:
    """`scales` is a scalar, or a tensor with a scale for each column. The rows of `dst` are padded to whole blocks."""
    scratch.check_operands(core, call, (*FLOATS, "bfloat16"), dst)
    scratch.check_operands(core, call, ("int32",), src)
    _check_rows(core, src, rows, columns, pitch)
    dst_pitch = align_up(pitch, rules.block_elements(dst.dtype))
    spans = Span(dst, (rows - 1) * dst_pitch + columns), Span(src, rows * pitch)
    scratch.check_apart(core, call, *spans, in_place=dst.dtype == "float32")

    scratch.begin(core)
    if scratch.is_tensor(scales):
        scratch.check_operands(core, call, ("float32", "bfloat16"), scales)
        scales = core.read(scales, (columns,))
    values = core.read(src, (rows, columns), (pitch, 1)).astype(np.float32) * np.asarray(scales, np.float32)
    if not core.target.arch.facts.register_vector:
        scratch.use(core, call, tmp, _dequant_scratch(core.target, rows, pitch), *spans)
    core.write(dst, numerics.narrow(core, values, dst.dtype, (values,)), (dst_pitch, 1))
    scratch.end(core)


def _dequant_price(call: Call, pricing: Pricing) -> Price:
    """Its Cast from int32 is priced as a simple call."""
    count = pricing.mean(call.args["rows"] * call.args["pitch"])
    return steps.lanewise(pricing, call.args["dst"], count, {"Adds": 1, "Mul": 1}, widens=True)


def _dequant_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    scales = args["scales"]
    is_tensor = isinstance(scales, View)
    types = f"{dtypes.CPP[args['dst'].dtype]}, {dtypes.CPP[scales.dtype] if is_tensor else 'float'}"
    name = f"AscendDequant<{types}, AscendC::DeQuantMode::DEQUANT_WITH_MULTI_ROW>"
    params = rules.braces(cpp, "DequantParams", *(("uint32", args[size]) for size in ("rows", "pitch", "columns")))
    scale = cpp(scales) if is_tensor else rules.cast(cpp, "float32", scales)
    tmp = scratch.tmp_argument(cpp, args["tmp"])
    return rules.statement(name, cpp(args["dst"]), cpp(args["src"]), scale, *tmp, params)


# RmsNorm


def _norm_scratch(target: Target, rows: int, pitch: int, width: int) -> Scratch:
    """The squares, the rows in float32 if they are converted, and a sum for each row."""
    row = pitch * (1 if width == FLOAT_BYTES else 2)
    most = rows * row + align_up(rows, BLOCK_BYTES // width)
    return Scratch((row + _BLOCK_FLOATS) * FLOAT_BYTES, most * FLOAT_BYTES)


def _norm(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    gamma: Operand,
    epsilon: float,
    rows: int,
    columns: int,
    pitch: int,
    tmp: Operand | None,
) -> None:
    scratch.check_operands(core, call, FLOATS, dst, src, gamma)
    _check_rows(core, src, rows, columns, pitch)
    spans = Span(dst, rows * pitch), Span(src, rows * pitch), Span(gamma, pitch)
    scratch.check_apart(core, call, spans[0], spans[1], in_place=True)
    scratch.check_apart(core, call, spans[0], spans[2])

    scratch.begin(core)
    values = core.read(src, (rows, pitch)).astype(np.float32)
    mean_square = np.square(values[:, :columns]).mean(axis=1, keepdims=True)
    result = values / np.sqrt(mean_square + np.float32(epsilon)) * numerics.wide(core.read(gamma, (pitch,)))
    if not core.target.arch.facts.register_vector:
        scratch.use(core, call, tmp, _norm_scratch(core.target, rows, pitch, dtypes.size(src.dtype)), *spans)
    core.write(dst, result)
    scratch.end(core)


def _norm_price(call: Call, pricing: Pricing) -> Price:
    src = call.args["src"]
    wide = src.reinterpret("float32")
    rows = pricing.mean(call.args["rows"])
    pitch = pricing.mean(call.args["pitch"])
    parts = [
        steps.lanewise(pricing, src, rows * pitch, {"Mul": 3}, widens=True),
        steps.across_rows(pricing, "Sum", wide, rows, pitch),
        steps.lanewise(pricing, wide, rows, {"Muls": 1, "Adds": 1, "Sqrt": 1, "Div": 1}),
    ]
    return steps.together(parts)


def _norm_cpp(call: Call, cpp: Printer) -> str:
    """One row at a time, which the least scratch space allows."""
    args = call.args
    rows, columns, pitch = (rules.cast(cpp, "uint32", args[name]) for name in ("rows", "columns", "pitch"))
    fields = {
        "bLength": "1",
        "sLength": rows,
        "hLength": pitch,
        "originalHLength": columns,
        "reciprocalOfHLength": f"1.0f / static_cast<int32_t>({columns})",
        "mainBshLength": pitch,
        "mainBsLength": "1",
        "mainBsLengthAlign": str(_BLOCK_FLOATS),
        "loopRound": rows,
        "inputTailPos": f"{rows} * {pitch}",
    }
    tensors = *(cpp(args[name]) for name in ("dst", "src", "gamma")), *scratch.tmp_argument(cpp, args["tmp"])
    statement = rules.statement(call.name, *tensors, rules.cast(cpp, args["src"].dtype, args["epsilon"]), "normTiling")
    settings = (f"normTiling.{name} = {value};" for name, value in fields.items())
    return " ".join(["{", "RmsNormTiling normTiling{};", *settings, statement, "}"])


def _record(name: str, params: tuple[str, ...], **parts: Any) -> Instruction:
    return Instruction(
        name=name,
        params=("dst", "src", *params, "tmp"),
        writes=("dst", "tmp"),
        pipe=rules.on("V"),
        defaults={"tmp": None},
        **parts,
    )


def records() -> Iterator[Instruction]:
    shape = ("rows", "columns", "pitch")
    yield _record(
        "AscendQuant",
        ("scale", "offset", "count"),
        price=_quant_price,
        execute=_quant,
        cpp=_quant_cpp,
        scratch=_quant_scratch,
    )
    yield _record(
        "AscendDequant",
        ("scales", *shape),
        price=_dequant_price,
        execute=_dequant,
        cpp=_dequant_cpp,
        scratch=_dequant_scratch,
    )
    yield _record(
        "RmsNorm", ("gamma", "epsilon", *shape), price=_norm_price, execute=_norm, cpp=_norm_cpp, scratch=_norm_scratch
    )
