"""Vector functions over the rows of a float32 tile, for chips that compute in registers. Pitches are whole registers.

OnlineSoftmax(dst, scores, state, factors, rows, columns, pitch, scale, limits=None, first_column=0)
    One step of a running softmax over at most 64 rows. `state` holds 64 running maxima, 64 running sums and 64
    elements of scratch. dst gets exp(scale * scores - maximum) in Nz, with strips of `rows` rows, and `factors` what
    earlier results must be multiplied by. A row sees the columns up to its limit, counted from `first_column`.
ScaleRows(dst, src, factors, rows, pitch, addend=None)      dst = src * factors[row] + addend
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from npuplan.calls import Node, node_cost
from npuplan.expr import Num
from npuplan.instruction import Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import Call
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.cube import fractals
from npuplan_ascendc.isa.cube.cpp_printer import boolean, helper
from npuplan_ascendc.isa.overlap import Span

LANES = 64  # float32 elements in a register
_MAX_ROWS = 65535  # a vector function's loops count in 16 bits
_MAX_COLUMN = 2**24  # float32, in which the mask is computed, holds no larger number exactly
HIDDEN = -(2.0**100)  # stands for the score of a column that a row must not see

_SOFTMAX = ("dst", "scores", "state", "factors", "rows", "columns", "pitch", "scale", "limits", "first_column")
_SCALE = ("dst", "src", "factors", "rows", "pitch", "addend")


def _check(core: Machine, call: Call, pitch: int, *operands: Operand | None) -> None:
    if core.first(call):
        if not core.target.arch.facts.register_vector:
            core.fault("unsupported", f"{core.target.arch.npu_arch} has no vector registers, which {call.name} needs")
        for operand in filter(None, operands):
            rules.in_ub(core, operand)
            if operand.dtype != "float32":
                core.fault("dtype", f"{call.name} computes in float32, not {operand.dtype}", stop=True)
    if pitch < 0 or pitch % LANES:
        core.fault("operand", f"the pitch is {pitch}, and must be a multiple of {LANES}", stop=True)


def _all_apart(core: Machine, written: Mapping[str, Span], read: Mapping[str, Span]) -> None:
    """Loads and stores within a vector function are in no fixed order."""
    named = [*written.items(), *read.items()]
    for place, (name, span) in enumerate(written.items()):
        for other_name, other in named[place + 1 :]:
            if span.overlaps(other):
                cause = f"{name} overlaps {other_name}"
                core.fault("overlap", f"{cause}, and the call may write one before it has read the other")


class _Loop(NamedTuple):
    """One loop of a vector function."""

    nodes: str  # the node types of its body, with spaces between them
    trips: Num


def _price(pricing: Pricing, *loops: _Loop) -> Price:
    chip = pricing.target.params.chip
    busy = pricing.overheads.get("vector_call_cycles", 0)
    for loop in loops:
        members = tuple((name, "float32tofloat16" if name == "Cast" else "float32") for name in loop.nodes.split())
        node = Node("VectorFunc", "float32", (loop.trips * LANES,), members=members)
        busy += node_cost(pricing.target, node)["VEC"]
    return Price(busy + chip["vector_call_cycles"], issue=chip["issue_cycles"])


def _softmax(
    core: Machine,
    call: Call,
    dst: Operand,
    scores: Operand,
    state: Operand,
    factors: Operand,
    rows: int,
    columns: int,
    pitch: int,
    scale: float,
    limits: Operand | None,
    first_column: int,
) -> None:
    _check(core, call, pitch, scores, state, factors, limits)
    rules.within(core, "the number of rows", rows, 1, LANES)
    rules.within(core, "the number of columns", columns, 1, pitch)
    rules.in_ub(core, dst)
    if dst.dtype not in ("float16", "bfloat16"):
        core.fault("dtype", f"OnlineSoftmax writes float16 or bfloat16, not {dst.dtype}", stop=True)
    weight_count = rows * fractals.padded(columns, LANES)
    read = {"scores": Span(scores, rows * pitch)}
    if limits is not None:
        rules.within(core, "first_column", first_column, 0, _MAX_COLUMN - columns)
        read["limits"] = Span(limits, rows)
    written = {
        "dst": Span(dst, weight_count),
        "state": Span(state, 2 * LANES + rows),
        "factors": Span(factors, rows),
    }
    _all_apart(core, written, read)
    values = core.read(scores, (rows, columns), (pitch, 1))
    factor = np.float32(scale)
    if limits is not None:
        values = np.where(first_column + np.arange(columns) <= core.read(limits, (rows, 1)), values, np.float32(HIDDEN))
    old_max, sums = core.read(state, (2, rows), (LANES, 1))
    new_max = np.maximum(old_max, values.max(axis=1) * factor)
    weights = np.exp(values * factor - new_max[:, None])
    rescale = np.exp(old_max - new_max)
    updated = np.stack([new_max, sums * rescale + weights.sum(axis=1)])
    core.undefine(state[2 * LANES], (LANES,))
    core.write(state, updated, (LANES, 1))
    core.write(factors, rescale)
    core.undefine(dst, (weight_count,))
    fractals.write_nz(core, dst, numerics.narrow(core, weights, dst.dtype), rows, fractals.SIDE)


def _softmax_price(call: Call, pricing: Pricing) -> Price:
    rows = pricing.mean(call.args["rows"])
    registers = rows * pricing.mean(call.args["pitch"]) / LANES
    mask = "" if call.args["limits"] is None else "Adds Le "
    # ExpSub is one instruction, priced as its Exp.
    each_register = f"{mask}Maximum {mask}Muls Exp Add Cast Pack Store"
    once = "Muls Maximum Exp Store Store MulAddDst Store"
    each_row = "ReduceMax Store vcadd Store"
    return _price(pricing, _Loop(each_register, registers), _Loop(each_row, rows), _Loop(once, 1))


def _softmax_cpp(call: Call, cpp: Printer) -> str:
    masked = call.args["limits"] is not None
    arguments = {**call.args, "limits": call.args["limits"] or call.args["state"]}
    return helper(cpp, "online_softmax", f"OnlineSoftmax<{boolean(masked)}>", *(arguments[name] for name in _SOFTMAX))


def _scale(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    factors: Operand,
    rows: int,
    pitch: int,
    addend: Operand | None,
) -> None:
    _check(core, call, pitch, dst, src, factors, addend)
    rules.within(core, "the number of rows", rows, 0, _MAX_ROWS)
    read = {"factors": Span(factors, rows)}
    for name, tile in (("src", src), ("addend", addend)):
        if tile is not None and tile.address != dst.address:  # in place, each store depends on its own load
            read[name] = Span(tile, rows * pitch)
    _all_apart(core, {"dst": Span(dst, rows * pitch)}, read)
    values = core.read(src, (rows, pitch)) * core.read(factors, (rows, 1))
    core.write(dst, values if addend is None else values + core.read(addend, (rows, pitch)))


def _scale_price(call: Call, pricing: Pricing) -> Price:
    registers = pricing.mean(call.args["rows"] * call.args["pitch"]) / LANES
    return _price(pricing, _Loop("Mul Store" if call.args["addend"] is None else "MulAddDst Store", registers))


def _scale_cpp(call: Call, cpp: Printer) -> str:
    adds = call.args["addend"] is not None
    arguments = {**call.args, "addend": call.args["addend"] or call.args["src"]}
    return helper(cpp, "scale_rows", f"ScaleRows<{boolean(adds)}>", *(arguments[name] for name in _SCALE))


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="OnlineSoftmax",
        params=_SOFTMAX,
        writes=("dst", "state", "factors"),
        pipe=rules.on("V"),
        price=_softmax_price,
        execute=_softmax,
        cpp=_softmax_cpp,
        defaults={"limits": None, "first_column": 0},
    )
    yield Instruction(
        name="ScaleRows",
        params=_SCALE,
        writes=("dst",),
        pipe=rules.on("V"),
        price=_scale_price,
        execute=_scale,
        cpp=_scale_cpp,
        defaults={"addend": None},
    )
