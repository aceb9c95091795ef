"""Reductions of a matrix along one axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import numpy as np

from npuplan import Target, dtypes
from npuplan.expr import align_up
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer, Scratch
from npuplan.pricing import Price, Pricing
from npuplan.program import BLOCK_BYTES, Call
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.high_level import scratch, steps
from npuplan_ascendc.isa.high_level.scratch import FLOAT_BYTES, FLOATS
from npuplan_ascendc.isa.overlap import Span
from npuplan_ascendc.isa.reductions import pairwise_sum
from npuplan_ascendc.isa.rules import REPEAT

_WIDE_INTEGERS = ("int32", "uint32", "int64", "uint64")
_ORDERED = (*FLOATS, "bfloat16", "int8", "uint8", "int16", "uint16", *_WIDE_INTEGERS)
# For each operation along an axis: its dtypes on cores that compute in UB, and on those that compute in registers.
_DTYPES = {
    "Sum": (("float32",), ("float32", *_WIDE_INTEGERS)),
    "Mean": (("float32",), ("float32",)),
    "Max": (FLOATS, _ORDERED),
    "Min": (FLOATS, _ORDERED),
}


def _reduce_rows(core: Machine, how: str, values: Array, dtype: str) -> Array:
    if how in ("Max", "Min"):
        extremes: Array = (np.max if how == "Max" else np.min)(numerics.wide(values), axis=1)
        return extremes
    result = pairwise_sum(values)
    if how == "Mean":
        result = numerics.wide(result) / values.shape[1]
    return numerics.narrow(core, result, dtype, (np.abs(values).max(axis=1),))


def _check_shape(core: Machine, rows: int, columns: int) -> None:
    if min(rows, columns) < 1:
        core.fault("operand", f"the shape is {rows} x {columns}, and both must be at least 1", stop=True)


# Sum and Mean


def _rows_scratch(how: str, target: Target, columns: int, width: int, widens: bool = False) -> Scratch:
    """A partial sum for each repeat of a row, and the row in float32 if it is converted."""
    repeats = math.ceil(columns * (FLOAT_BYTES if widens else width) / REPEAT)
    partial_sums = align_up(repeats * width if how == "Sum" else repeats, BLOCK_BYTES)
    converted = align_up(columns * width, BLOCK_BYTES) // width * FLOAT_BYTES if widens else 0
    return scratch.exactly(partial_sums + converted)


def _execute_rows(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    rows: int,
    columns: int,
    pitch: int,
    tmp: Operand | None,
    widens: bool = False,
) -> None:
    scratch.check_operands(core, call, FLOATS, dst, src)
    _check_shape(core, rows, columns)
    width = dtypes.size(src.dtype)
    if pitch < columns or pitch * width % BLOCK_BYTES:
        wanted = align_up(columns * width, BLOCK_BYTES) // width
        core.fault("operand", f"inner is {pitch}, and must be n rounded up to whole blocks, which is {wanted}")
    spans = Span(dst, rows), Span(src, rows * pitch)
    scratch.check_apart(core, call, *spans)

    scratch.begin(core)
    values = core.read(src, (rows, columns), (pitch, 1))
    result = _reduce_rows(core, call.name, numerics.wide(values) if widens else values, dst.dtype)
    if widens or columns * width > REPEAT:
        scratch.use(core, call, tmp, _rows_scratch(call.name, core.target, columns, width, widens), *spans)
    core.write(dst, result)
    scratch.end(core)


def _rows_price(call: Call, pricing: Pricing) -> Price:
    """The vendor's source reduces one row after another."""
    columns = pricing.mean(call.args["columns"])
    one_row = steps.across_rows(pricing, "Sum", call.args["src"], 1, columns)
    return steps.together([one_row], pricing.mean(call.args["rows"]))


def _rows_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    params = rules.braces(cpp, f"{call.name}Params", *(("uint32", args[name]) for name in ("rows", "pitch", "columns")))
    name = f"Mean<{dtypes.CPP[args['src'].dtype]}, float>" if args.get("widens") else call.name
    return rules.statement(name, cpp(args["dst"]), cpp(args["src"]), *scratch.tmp_argument(cpp, args["tmp"]), params)


# ReduceSum and its like, with Pattern::Reduce::AR (`per_row`) or RA


def _operation(call: Call) -> str:
    return call.name.removeprefix("Reduce").removesuffix("Axis")


def _folded(length: int, halves_a_power: bool) -> int:
    """The power of two onto which `length` values are first folded."""
    power: int = 1 << (length.bit_length() - 1)
    return power // 2 if power == length and halves_a_power else power


def _axis_scratch(
    how: str, target: Target, rows: int, columns: int, width: int, per_row: bool, reuses_source: bool
) -> Scratch:
    is_sum = how in ("Sum", "Mean")
    if is_sum:
        width = FLOAT_BYTES
    row_bytes = columns * width
    if reuses_source:
        return scratch.NONE
    if not per_row:
        return scratch.exactly(_folded(rows, rows > 1) * align_up(row_bytes, BLOCK_BYTES))
    if is_sum:
        return scratch.exactly(0 if row_bytes <= REPEAT else rows * _folded(columns, rows > 1) * width)
    if row_bytes <= BLOCK_BYTES:
        return scratch.NONE
    return scratch.exactly(rows * (BLOCK_BYTES if row_bytes < REPEAT else REPEAT))


def _execute_axis(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    rows: int,
    columns: int,
    per_row: bool,
    tmp: Operand | None,
    padded: bool,
    reuses_source: bool,
) -> None:
    how = _operation(call)
    in_registers = core.target.arch.facts.register_vector
    in_ub_dtypes, register_dtypes = _DTYPES[how]
    scratch.check_operands(core, call, register_dtypes if in_registers else in_ub_dtypes, dst, src)
    _check_shape(core, rows, columns)
    width = dtypes.size(src.dtype)
    pitch = align_up(columns * width, BLOCK_BYTES) // width if padded else columns
    if pitch * width % BLOCK_BYTES and not in_registers:
        cause = f"{core.target.arch.npu_arch} takes only rows that are padded to whole blocks"
        core.fault("operand", f"{cause}; pad them, and give srcInnerPad = true")
    spans = Span(dst, rows if per_row else columns), Span(src, (rows - 1) * pitch + columns)
    scratch.check_apart(core, call, *spans, in_place=reuses_source)

    scratch.begin(core)
    values = core.read(src, (rows, columns), (pitch, 1)).copy()
    result = _reduce_rows(core, how, values if per_row else values.T, dst.dtype)
    need = _axis_scratch(how, core.target, rows, columns, width, per_row, reuses_source=False)
    if not reuses_source:
        scratch.use(core, call, tmp, need, *spans)
    elif need.most and (per_row or rows > 1):
        core.undefine(src, (rows, columns), (pitch, 1))
    core.write(dst, result)
    scratch.end(core)


def _axis_price(call: Call, pricing: Pricing) -> Price:
    how = _operation(call).replace("Mean", "Sum")
    rows = pricing.mean(call.args["rows"])
    columns = pricing.mean(call.args["columns"])
    if call.args["per_row"]:
        return steps.across_rows(pricing, how, call.args["src"], rows, columns)
    return steps.lanewise(pricing, call.args["src"], rows * columns, {"Add" if how == "Sum" else how: 1})


def _axis_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    pattern = f"AscendC::Pattern::Reduce::{'AR' if args['per_row'] else 'RA'}"
    reuses = str(bool(args["reuses_source"])).lower()
    name = f"Reduce{_operation(call)}<{dtypes.CPP[args['src'].dtype]}, {pattern}, {reuses}>"
    shape = ", ".join(rules.cast(cpp, "uint32", args[size]) for size in ("rows", "columns"))
    tensors = cpp(args["dst"]), cpp(args["src"]), *scratch.tmp_argument(cpp, args["tmp"])
    statement = rules.statement(name, *tensors, "reducedShape", str(bool(args["padded"])).lower())
    return f"{{ const uint32_t reducedShape[] = {{{shape}}}; {statement} }}"


def records() -> Iterator[Instruction]:
    for how, options in (("Sum", {}), ("Mean", {"widens": False})):
        yield Instruction(
            name=how,
            params=("dst", "src", "rows", "columns", "pitch", "tmp", *options),
            writes=("dst", "tmp"),
            pipe=rules.on("V"),
            price=_rows_price,
            execute=_execute_rows,
            cpp=_rows_cpp,
            defaults={"tmp": None, **options},
            scratch=functools.partial(_rows_scratch, how),
        )
    for how in _DTYPES:
        yield Instruction(
            name=f"Reduce{how}Axis",
            params=("dst", "src", "rows", "columns", "per_row", "tmp", "padded", "reuses_source"),
            writes=("dst", "src", "tmp"),
            pipe=rules.on("V"),
            price=_axis_price,
            execute=_execute_axis,
            cpp=_axis_cpp,
            defaults={"tmp": None, "padded": True, "reuses_source": False},
            scratch=functools.partial(_axis_scratch, how),
        )
