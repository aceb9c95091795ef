"""A vector function that turns int8 weights into 16-bit floats for the cube, for chips that compute in registers.

DequantiseRows(dst, src, scales, offsets, rows, columns, pitch, row_step=None)
    dst = (src + offsets) * scales, with each step rounded to dst's dtype. `offsets` may be None. dst is in Nz, with
    strips of `rows + 1` rows. Each column has its own scale and offset; with `row_step`, each row has, and they lie
    that many elements apart. `columns` is whole strips, and `pitch` whole registers.
"""

from __future__ import annotations

from collections.abc import Iterator

from npuplan.calls import Node, node_cost
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import Call
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.cube import fractals
from npuplan_ascendc.isa.cube.cpp_printer import boolean, helper
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.isa.cube.loads import padded_mean

LANES = 128  # 16-bit elements in a register
_MAX_ROWS = 65534  # a vector function's loops count in 16 bits, and so does the stride of its store
_PARAMS = ("dst", "src", "scales", "offsets", "rows", "columns", "pitch", "row_step")


def _check(core: Machine, dst: Operand, src: Operand, *lines: Operand) -> None:
    if not core.target.arch.facts.register_vector:
        core.fault("unsupported", f"{core.target.arch.npu_arch} has no vector registers, which DequantiseRows needs")
    rules.in_ub(core, dst, src, *lines)
    rules.same_dtype(core, dst, *lines)
    if src.dtype != "int8" or dst.dtype not in ("float16", "bfloat16"):
        core.fault(
            "dtype", f"DequantiseRows turns int8 into 16-bit floats, not {src.dtype} into {dst.dtype}", stop=True
        )


def _execute(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    scales: Operand,
    offsets: Operand | None,
    rows: int,
    columns: int,
    pitch: int,
    row_step: int | None,
) -> None:
    if core.first(call):
        _check(core, dst, src, *filter(None, (scales, offsets)))
    rules.within(core, "the number of rows", rows, 0, _MAX_ROWS)
    if not 0 <= columns <= pitch or columns % SIDE or pitch % LANES:
        wanted = f"must be multiples of {SIDE} and of {LANES}, in rising order"
        core.fault("operand", f"the columns and the pitch are {columns} and {pitch}, and {wanted}", stop=True)
    if not rows or not columns:
        return

    def line(values: Operand) -> Array:
        if row_step is None:
            return numerics.wide(core.read(values, (columns,)))
        return numerics.wide(core.read(values, (rows, 1), (row_step, 1)))

    values = core.read(src, (rows, columns), (pitch, 1)).astype("float32")
    if offsets is not None:
        values = numerics.wide(numerics.narrow(core, values + line(offsets), dst.dtype))
    fractals.write_nz(core, dst, numerics.narrow(core, values * line(scales), dst.dtype), rows + 1, SIDE)


def _price(call: Call, pricing: Pricing) -> Price:
    args = call.args
    dtype = args["dst"].dtype
    members = [("Load", "int8"), ("Cast", "int8tofloat16")]
    if dtype != "float16":
        members.append(("Cast", f"float16to{dtype}"))
    for name in ("Mul",) if args["offsets"] is None else ("Add", "Mul"):
        if args["row_step"] is not None:
            members.append(("Load", dtype))
        members.append((name, dtype))
    elements = pricing.mean(args["rows"]) * padded_mean(pricing, args["columns"], LANES)
    node = Node("VectorFunc", dtype, (elements,), members=(*members, ("Store", dtype)))
    chip = pricing.target.params.chip
    busy = node_cost(pricing.target, node)["VEC"] + pricing.overheads.get("vector_call_cycles", 0)
    return Price(busy + chip["vector_call_cycles"], issue=chip["issue_cycles"])


def _cpp(call: Call, cpp: Printer) -> str:
    by_row = call.args["row_step"] is not None
    shifts = call.args["offsets"] is not None
    arguments = {
        **call.args,
        "offsets": call.args["offsets"] or call.args["scales"],
        "row_step": call.args["row_step"] if by_row else 0,
    }
    function = f"DequantiseRows<{boolean(by_row)}, {boolean(shifts)}>"
    return helper(cpp, "dequantise_rows", function, *(arguments[name] for name in _PARAMS))


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="DequantiseRows",
        params=_PARAMS,
        writes=("dst",),
        pipe=rules.on("V"),
        price=_price,
        execute=_execute,
        cpp=_cpp,
        defaults={"row_step": None},
    )
