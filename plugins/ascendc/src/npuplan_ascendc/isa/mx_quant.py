"""Vector functions that quantise a tile to an MX format. Rows start on multiples of 64 elements, in src and in dst.

MxQuantRows(dst, scales, src, scratch, rows, columns, dst_type, round_mode)
    Groups lie along the rows. The rows' scales lie end to end. It writes zeros into the padding of src, and works on
    whole multiples of PASS elements. `scratch` has a uint32 for each group.
MxQuantColumns(dst, scales, src, rows, columns, dst_type, round_mode)
    Groups lie down the columns of at most 64 rows. The two scales of a column lie together.

dst and scales are bytes.
"""

from __future__ import annotations

import functools

import numpy as np

from npuplan import Target, dtypes, hookimpl, microscaling
from npuplan.calls import Node, node_cost
from npuplan.expr import Num, align_up, ceil_div
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer
from npuplan.microscaling import GROUP, PAIR
from npuplan.pricing import Price, Pricing
from npuplan.program import Call
from npuplan_ascendc.isa import rules
from npuplan_ascendc.isa.cube.cpp_printer import helper
from npuplan_ascendc.isa.reducers import LANES

QUAD = 4 * LANES  # elements that MxQuantRows converts at a time
PASS = LANES * GROUP  # elements whose scales fill one register
_NAN_CODE = 255  # of e8m0
_FLOAT4_SIGN = 8
_ROWS = ("dst", "scales", "src", "scratch", "rows", "columns")
_COLUMNS = ("dst", "scales", "src", "rows", "columns")
_FORMAT = ("dst_type", "round_mode")

# The instructions of the functions in mx_quant.h. A shift is priced as an And.
_SCALES = "And Ne Maximum Sub Sub And Maximum Select Select "
_ROUND_TO_ODD = "And Add Or And "


def available(target: Target, dst_type: str) -> bool:
    """Whether the chip has vector registers, and its cube takes `dst_type`."""
    return target.arch.facts.register_vector and target.arch.supports("LoadData", dst_type)


def _check(core: Machine, call: Call, dst_type: str, *operands: Operand) -> None:
    if core.first(call):
        if not available(core.target, dst_type):
            core.fault("unsupported", f"{core.target.arch.npu_arch} has no {dst_type}", stop=True)
        for operand in operands:
            rules.in_ub(core, operand)


def _element_bytes(values: Array, dst_type: str) -> Array:
    """Rows of values that `dst_type` holds exactly."""
    if not dtypes.is_packed(dst_type):
        return values.astype(dtypes.numpy_dtype(dst_type)).view(np.uint8)
    form = microscaling.ELEMENTS[dst_type]
    sizes = np.abs(values)
    exponents = np.maximum(np.frexp(sizes)[1] - 1, 0)
    codes = (exponents << form.fraction_bits) + np.ldexp(sizes, form.fraction_bits - exponents).astype(int)
    codes = np.where(np.signbit(values), codes + _FLOAT4_SIGN, codes)
    return dtypes.pack(codes.astype(np.uint8), dst_type).reshape(len(values), -1)


def _quantise(
    core: Machine, dst: Operand, scales: Operand, x: Array, axis: int, dst_type: str, round_mode: str
) -> None:
    x = x.astype(np.float64)
    powers = microscaling.scales_of(x, axis, dst_type)
    y = microscaling.rounded(x / microscaling.spread(powers, axis, x.shape[axis]), dst_type, round_mode)
    codes = np.where(np.isnan(powers), _NAN_CODE, np.log2(powers) - microscaling.LEAST_SCALE_EXPONENT)
    pitch_bytes = dtypes.nbytes(dst_type, align_up(x.shape[1], PAIR))
    core.write(dst, _element_bytes(y, dst_type), (pitch_bytes, 1))
    core.write(scales, codes.astype(np.uint8).reshape(-1))


def _rows(
    core: Machine,
    call: Call,
    dst: Operand,
    scales: Operand,
    src: Operand,
    scratch: Operand,
    rows: int,
    columns: int,
    dst_type: str,
    round_mode: str,
) -> None:
    _check(core, call, dst_type, dst, scales, src, scratch)
    rules.within(core, "the number of rows", rows, 1, rules.MAX_UINT16)
    pitch = align_up(columns, PAIR)
    x = core.read(src, (rows, columns), (pitch, 1))
    groups = align_up(rows * pitch, PASS) // GROUP
    core.undefine(scratch, (groups,))
    core.undefine(scales, (groups,))
    core.undefine(dst, (dtypes.nbytes(dst_type, align_up(rows * pitch, QUAD)),))
    _quantise(core, dst, scales, x, 1, dst_type, round_mode)


def _columns(
    core: Machine,
    call: Call,
    dst: Operand,
    scales: Operand,
    src: Operand,
    rows: int,
    columns: int,
    dst_type: str,
    round_mode: str,
) -> None:
    _check(core, call, dst_type, dst, scales, src)
    rules.within(core, "the number of rows", rows, 1, PAIR)
    pitch = align_up(columns, PAIR)
    x = core.read(src, (rows, columns), (pitch, 1))
    core.undefine(scales, (2 * pitch,))
    core.undefine(dst, (dtypes.nbytes(dst_type, rows * pitch),))
    _quantise(core, dst, scales, x, 0, dst_type, round_mode)


def _price(pricing: Pricing, trips_by_body: dict[str, Num]) -> Price:
    chip = pricing.target.params.chip
    busy = pricing.overheads.get("vector_call_cycles", 0) + chip["vector_call_cycles"]
    for body, trips in trips_by_body.items():
        members = tuple((name, "float32tofloat16" if name == "Cast" else "float32") for name in body.split())
        busy += node_cost(pricing.target, Node("VectorFunc", "float32", (trips * LANES,), members=members))["VEC"]
    return Price(busy, issue=chip["issue_cycles"])


def _rows_price(call: Call, pricing: Pricing) -> Price:
    args = call.args
    elements = pricing.mean(args["rows"]) * align_up(pricing.mean(args["columns"]), PAIR)
    if args["src"].dtype == "float32":
        load = "DeInterleave " * 2
        maxima = load + "And " * 4 + "Maximum " * 3 + "ReduceMax Store"
    else:
        load = "Cast " * 4
        maxima = "And And Maximum ReduceMax UnPack Store"
    if dtypes.is_packed(args["dst_type"]):
        narrow = _ROUND_TO_ODD * 4 + "And Or Cast " * 2 + "Or Store"
    else:
        narrow = "Cast " * 4 + "Or " * 3 + "Store"
    quads = ceil_div(elements, QUAD)
    scales = "Cast " + _SCALES + "Store Store"
    return _price(pricing, {maxima: quads, scales: ceil_div(elements, PASS), load + "Mul " * 4 + narrow: quads})


def _columns_price(call: Call, pricing: Pricing) -> Price:
    args = call.args
    passes = ceil_div(pricing.mean(args["columns"]), LANES)
    registers = passes * pricing.mean(args["rows"])
    load = "" if args["src"].dtype == "float32" else "Cast "
    narrow = _ROUND_TO_ODD + "Pack Cast Store" if dtypes.is_packed(args["dst_type"]) else "Cast Store"
    return _price(pricing, {load + "And Maximum": registers, _SCALES: 2 * passes, load + "Mul " + narrow: registers})


def _cpp(function: str, params: tuple[str, ...], call: Call, cpp: Printer) -> str:
    dst_type = call.args["dst_type"]
    top_exponent = microscaling.ELEMENTS[dst_type].top_exponent
    template = f"<{dtypes.CPP[dst_type]}, {top_exponent}, AscendC::RoundMode::CAST_{call.args['round_mode'].upper()}>"
    return helper(cpp, "mx_quant", f"Mx::{function}{template}", *(call.args[name] for name in params))


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    return [
        Instruction(
            name="MxQuantRows",
            params=(*_ROWS, *_FORMAT),
            writes=("dst", "scales", "scratch"),
            pipe=rules.on("V"),
            price=_rows_price,
            execute=_rows,
            cpp=functools.partial(_cpp, "QuantRows", _ROWS),
        ),
        Instruction(
            name="MxQuantColumns",
            params=(*_COLUMNS, *_FORMAT),
            writes=("dst", "scales"),
            pipe=rules.on("V"),
            price=_columns_price,
            execute=_columns,
            cpp=functools.partial(_cpp, "QuantColumns", _COLUMNS),
        ),
    ]
