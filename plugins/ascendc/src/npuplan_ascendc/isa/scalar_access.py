"""GetValue and SetValue: the scalar unit's access to one element of a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from npuplan.instruction import Instruction, Machine, Operand, Printer
from npuplan.program import Call, View
from npuplan_ascendc.cost import prices
from npuplan_ascendc.isa import numerics, rules


def _check_scalar_access(core: Machine, call: Call, operand: Operand) -> None:
    """The scalar unit reaches GM, and the UB of its own core."""
    memory = operand.buffer.memory
    if memory in ("GM", "REG"):
        return
    has_ub = core.kind == "vector" or not core.target.arch.facts.split_cores
    if memory != "UB" or not has_ub:
        reached = "GM and UB" if has_ub else "GM on a cube core"
        cause = f"{operand.buffer.name} is in {memory}, and {call.name} reaches only {reached}"
        core.fault("path", f"{cause}; copy it there first", stop=True)


def _get(core: Machine, call: Call, src: Operand) -> Any:
    _check_scalar_access(core, call, src)
    return numerics.wide(core.read(src, (1,), align=1)).item()


def _set(core: Machine, call: Call, dst: Operand, scalar: Any) -> None:
    _check_scalar_access(core, call, dst)
    core.write(dst, numerics.scalar([scalar], dst.dtype), align=1)


def _start(view: View) -> View:
    return View(view.buffer, view.name, view.dtype)


def _get_cpp(call: Call, cpp: Printer) -> str:
    if call.args["src"].buffer.kind == "variable":
        return cpp(call.args["src"])
    return f"{cpp(_start(call.args['src']))}.GetValue({cpp(call.args['src'].offset)})"


def _set_cpp(call: Call, cpp: Printer) -> str:
    dst = call.args["dst"]
    if dst.buffer.kind == "variable":
        return f"{cpp(dst)} = {cpp(call.args['scalar'])};"
    return f"{cpp(_start(dst))}.SetValue({cpp(dst.offset)}, {rules.cast(cpp, dst.dtype, call.args['scalar'])});"


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="GetValue",
        params=("src",),
        writes=(),
        pipe=rules.on("S"),
        price=prices.scalar_access,
        execute=_get,
        cpp=_get_cpp,
        returns=True,
    )
    yield Instruction(
        name="SetValue",
        params=("dst", "scalar"),
        writes=("dst",),
        pipe=rules.on("S"),
        price=prices.scalar_access,
        execute=_set,
        cpp=_set_cpp,
    )
