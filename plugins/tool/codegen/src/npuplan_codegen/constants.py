"""Names for the numbers that mean nothing by themselves: ids of flags and events, unit flags, and named floats."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from npuplan.expr import Expr, Num, var, where
from npuplan.program import Call, ConstantName, FlagName, Kernel, walk
from npuplan_codegen.lines import Line
from npuplan_codegen.names import Names, snake

_CROSS_CORE_CALLS = ("CrossCoreSetFlag", "CrossCoreWaitFlag")
_EVENT_CALLS = ("SetFlag", "WaitFlag")
_VENDOR_EVENT_IDS = range(8)  # event_t has EVENT_ID0 to EVENT_ID7
_UNIT_FLAGS = {0: "UNIT_FLAG_OFF", 2: "UNIT_FLAG_KEEP", 3: "UNIT_FLAG_RELEASE"}  # the vendor's page for Mmad
_PREFIX = "constant "  # of a variable that stands for a constant; no variable of a kernel has a space in its name


class Constants:
    """In an expression, a constant is a variable, which `spelling` knows."""

    def __init__(self, kernel: Kernel, names: Names) -> None:
        labels = list(walk(kernel.body))
        self._flags = {each.id: each.text for each in labels if isinstance(each, FlagName)}
        self._floats = {each.value: each.text for each in labels if isinstance(each, ConstantName)}
        self._names = names
        self._spellings: dict[str, str] = {}
        self._members: dict[str, Line] = {}

    @property
    def members(self) -> list[Line]:
        return [self._members[name] for name in sorted(self._members)]

    def spelling(self, variable: str) -> str | None:
        return self._spellings.get(variable)

    def of_float(self, value: float, literal: str) -> str:
        """The name of `value` if it has one, and else its `literal`."""
        return self._member(self._floats[value], "float", literal) if value in self._floats else literal

    def in_call(self, call: Call) -> Call:
        """The call, with constants in place of its ids."""
        if call.name in _CROSS_CORE_CALLS:
            named = {"id": _with_names(call.args["id"], self._flag)}
        elif call.name in _EVENT_CALLS and not isinstance(call.args["id"], str):
            named = {"id": _with_names(call.args["id"], self._event)}
        elif call.name in ("Mmad", "Fixpipe"):
            named = {"unit_flag": _with_names(call.args["unit_flag"], self._unit_flag)}
        else:
            return call
        return replace(call, args={**call.args, **named})

    def _flag(self, number: int) -> Num:
        title = self._flags.get(number, f"cross_core_flag_{number}")
        return self._variable(self._member(title, "uint16_t", str(number)))

    def _event(self, number: int) -> Num:
        return self._variable(f"EVENT_ID{number}") if number in _VENDOR_EVENT_IDS else number

    def _unit_flag(self, number: int) -> Num:
        if number not in _UNIT_FLAGS:
            return number
        return self._variable(self._member(_UNIT_FLAGS[number], "uint8_t", str(number)))

    def _member(self, title: str, cpp_type: str, literal: str) -> str:
        wanted = snake(title).upper()
        name = self._names((_PREFIX, title, literal), wanted if wanted[:1].isalpha() else f"CONSTANT_{wanted}")
        self._members[name] = Line(f"static constexpr {cpp_type} {name} = {literal};", serves=name)
        return name

    def _variable(self, name: str) -> Expr:
        self._spellings[_PREFIX + name] = name
        return var(_PREFIX + name)


def _with_names(value: Num, name: Callable[[int], Num]) -> Num:
    """Names a number, the arms of a choice, or the number that an index is added to."""
    if not isinstance(value, Expr):
        return name(int(value))
    if value.op == "where":
        condition, then, otherwise = value.args
        return where(condition, _with_names(then, name), _with_names(otherwise, name))
    first = value.args[0] if value.op == "sum" else 0
    return name(first) + (value - first) if isinstance(first, int) and first > 0 else value
