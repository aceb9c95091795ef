"""The TileFunction region: a vector function over rows, which spreads vectors as it loads and reduces as it stores.

Its body is count-form calls on `rows * pitch` elements, and the two calls LoadSpread and StoreReduced.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NoReturn

import numpy as np

from npuplan import Target, dtypes, hookimpl
from npuplan.calls import Node, node_cost
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, total
from npuplan.instruction import Field, Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import Call, View
from npuplan_ascendc.cost import prices
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.fused import check_memory_order
from npuplan_ascendc.isa.fused_cpp import REG, Body, braced
from npuplan_ascendc.isa.reducers import COMBINE, IDENTITY, LANES, WIDE

_SHAPE = ("rows", "columns", "pitch")
_MAX_ROWS = 65535  # a loop in a vector function counts in a uint16
_FOLD = {"sum": np.add, "max": np.maximum, "min": np.minimum}


def _calls(call: Call) -> list[Call]:
    return [each for each in call.body if isinstance(each, Call)]


def _fields(target: Target, rows: Num, columns: Num, pitch: Num) -> list[Field]:
    return [Field("the number of rows", rows, 1, _MAX_ROWS, "uint16", on_chip=True)]


def _elements_in_ub(call: Call) -> Num:
    """How many elements of UB one call of the body reads or writes, through each of its operands."""
    extent = "count"
    if call.name in ("LoadSpread", "StoreReduced"):
        extent = "rows" if call.args["per_row"] else "columns"
    elements: Num = call.args[extent]
    return elements


def _execute(core: Machine, call: Call, rows: int, columns: int, pitch: int) -> None:
    if not core.target.arch.facts.register_vector:
        core.fault("unsupported", f"{core.target.arch.npu_arch} has no vector registers; make the calls on UB")
    rules.check_fields(core, _fields(core.target, rows, columns, pitch))
    check_memory_order(core, call, _elements_in_ub)
    core.state["masked_rows"] = (rows, columns, pitch)  # the padding of a row raises no overflow flag
    try:
        core.run_body()
    finally:
        del core.state["masked_rows"]


def _load_spread(
    core: Machine, call: Call, dst: Operand, src: Operand, per_row: bool, rows: int, columns: int, pitch: int
) -> None:
    strides = (1, 0) if per_row else (0, 1)
    values = core.read(src, (rows, columns), strides)
    core.undefine(dst, (rows * pitch,))
    core.write(dst, values, (pitch, 1))


def _store_reduced(
    core: Machine, call: Call, dst: Operand, src: Operand, how: str, per_row: bool, rows: int, columns: int, pitch: int
) -> None:
    values = core.read(src, (rows, columns), (pitch, 1))
    fold = _FOLD[how]
    if per_row:  # register after register into one, and then across its lanes
        lanes = np.full((rows, math.ceil(columns / LANES) * LANES), IDENTITY[how], values.dtype)
        lanes[:, :columns] = values
        result = fold.reduce(fold.reduce(lanes.reshape(rows, -1, LANES), axis=1), axis=1)
    else:
        result = fold.reduce(values, axis=0)
    if how == "sum" and not np.isfinite(result).all():
        largest_terms = np.abs(values).max(axis=1 if per_row else 0)
        result = numerics.narrow(core, result, WIDE, (largest_terms,))
    core.write(dst, result)


def _price(call: Call, pricing: Pricing) -> Price:
    """A vector function over every row's whole registers, plus a reduction across lanes for each row."""
    rows = pricing.mean(call.args["rows"])
    count = rows * align_up(pricing.mean(call.args["columns"]), LANES)
    body: list[Call] = []
    across_lanes: Num = 0
    for each in _calls(call):
        if each.name == "StoreReduced":
            dst = each.args["dst"]
            register = replace(dst, buffer=replace(dst.buffer, memory="REG"))
            body.append(Call(COMBINE[each.args["how"]], {"dst": register, "a": each.args["src"]}, each.source))
            if each.args["per_row"]:
                node = Node(each.args["how"].title(), WIDE, (rows, LANES), layout="AR")
                across_lanes += total(node_cost(pricing.target, node).values())
        elif each.name != "LoadSpread":
            body.append(each)
    price = prices.fused(Call(call.name, {"count": count}, call.source, body=tuple(body)), pricing)
    return replace(price, busy=price.busy + across_lanes)


class _Rows(Body):
    """The two loops: over a row's registers inside, or, when columns are reduced, down the rows inside."""

    def __init__(self, cpp: Printer) -> None:
        super().__init__(cpp, lane=dtypes.size(WIDE))
        self.before: list[str] = []
        self.after: list[str] = []

    def move(self, view: View, store: bool) -> tuple[str, str]:
        template, address = super().move(view, store)
        return template, f"{address} + row * rowPitch"

    def vector(self, view: View, per_row: bool) -> str:
        address = super().move(view, store=False)[1]
        return f"{address.partition(' + ')[0]} + row" if per_row else address

    def add(self, call: Call) -> None:
        args = call.args
        if call.name == "LoadSpread":
            how = f"<float, {REG}LoadDist::DIST_BRC_B32>" if args["per_row"] else ""
            register = self.register(args["dst"], load=False)
            self.emit(f"LoadAlign{how}", register, self.vector(args["src"], args["per_row"]))
        elif call.name == "StoreReduced":
            self._reduce(self.register(args["src"], load=True), self.vector(args["dst"], args["per_row"]), call)
        else:
            super().add(call)

    def _reduce(self, value: str, address: str, call: Call) -> None:
        how = call.args["how"]
        folded = self.temporary(WIDE, "folded")
        partial = self.temporary(WIDE, "partial")
        self.before.append(f"{REG}Duplicate({folded}, {self.scalar(WIDE, IDENTITY[how])});")
        if not call.args["per_row"]:
            self.emit(COMBINE[how], folded, folded, value, "mask")
            self.after.append(f"{REG}StoreAlign({address}, {folded}, mask);")
            return
        self.emit(COMBINE[how], partial, folded, value, "mask")
        self.emit(f"Move<float, {REG}MaskMergeMode::MERGING>", folded, partial, "mask")
        self.after += [
            f"{REG}MaskReg all = {REG}CreateMask<float, {REG}MaskPattern::ALL>();",
            f"{REG}Reduce<{REG}ReduceType::{how.upper()}>({partial}, {folded}, all);",
            f"{REG}StoreAlign<float, {REG}StoreDist::DIST_FIRST_ELEMENT_B32>({address}, {partial}, all);",
        ]


def _cpp(call: Call, cpp: Printer) -> str:
    body = _Rows(cpp)
    for each in _calls(call):
        body.add(each)
    rows = "for (uint16_t row = 0; row < rowCount; ++row) "
    passes = "for (uint16_t pass = 0; pass < passes; ++pass) "
    start = "uint32_t remaining = rowLength;"
    mask = f"{REG}MaskReg mask = {REG}UpdateMask<uint32_t>(remaining);"
    if any(each.name == "StoreReduced" and not each.args["per_row"] for each in _calls(call)):
        loops = [start, *braced(passes, [mask, *body.before, *braced(rows, body.lines), *body.after])]
    else:
        loops = braced(rows, [start, *body.before, *braced(passes, [mask, *body.lines]), *body.after])
    lines = [
        f"const uint16_t rowCount = {rules.cast(cpp, 'uint16', call.args['rows'])};",
        f"const uint32_t rowLength = {rules.cast(cpp, 'uint32', call.args['columns'])};",
        f"const uint32_t rowPitch = {rules.cast(cpp, 'uint32', call.args['pitch'])};",
        f"const uint16_t passes = static_cast<uint16_t>((rowLength + {LANES - 1}) / {LANES});",
        *body.outside.values(),
        *braced("__VEC_SCOPE__ ", [*(f"{kind} {name};" for name, kind in body.registers.items()), *loops]),
    ]
    return "\n".join(braced("", lines))


def _only_inside(call: Call, _: object) -> NoReturn:
    raise UnsupportedError(f"{call.source}: {call.name} works on registers; put it in a TileFunction")


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    pipe = rules.on("V")
    return [
        Instruction(
            name="TileFunction",
            params=_SHAPE,
            writes=(),
            pipe=pipe,
            price=_price,
            execute=_execute,
            cpp=_cpp,
            fields=_fields,
        ),
        Instruction(
            name="LoadSpread",
            params=("dst", "src", "per_row", *_SHAPE),
            writes=("dst",),
            pipe=pipe,
            price=_only_inside,
            execute=_load_spread,
            cpp=_only_inside,
        ),
        Instruction(
            name="StoreReduced",
            params=("dst", "src", "how", "per_row", *_SHAPE),
            writes=("dst",),
            pipe=pipe,
            price=_only_inside,
            execute=_store_reduced,
            cpp=_only_inside,
        ),
    ]
