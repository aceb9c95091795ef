"""The record of a SIMT launch. Many plans load this module, so each function imports its SIMT code when called."""

from collections.abc import Iterable
from typing import Any

from npuplan import Target, hookimpl
from npuplan.instruction import Field, Instruction, Machine, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import Call
from npuplan_ascendc.isa import rules
from npuplan_ascendc.simt.names import ARGUMENTS, LAUNCH


def _price(call: Call, pricing: Pricing) -> Price:
    from npuplan_ascendc.simt.price import price

    return price(call, pricing)


def _execute(core: Machine, call: Call, *arguments: Any) -> None:
    from npuplan_ascendc.simt.execute import execute

    execute(core, call, *arguments)


def _cpp(call: Call, printer: Printer) -> str:
    from npuplan_ascendc.simt.cpp import cpp

    return cpp(call, printer)


def _fields(target: Target, *arguments: Any) -> Iterable[Field]:
    from npuplan_ascendc.simt.fields import fields

    return fields(target, *arguments)


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    launch = Instruction(
        name=LAUNCH,
        params=("launch", *ARGUMENTS),
        writes=ARGUMENTS,  # the function may store through any of its pointers
        pipe=rules.on("V"),
        price=_price,
        execute=_execute,
        cpp=_cpp,
        defaults=dict.fromkeys(ARGUMENTS),
        strict=True,
        fields=_fields,
    )
    return [launch]
