"""Steps that several knobs share as the digits of one number, taken apart so that each digit can have its own loop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npuplan.expr import Expr, Num, ceil_div, is_real, minimum, nodes, substitute, var, variables
from npuplan.planning import step_name
from npuplan.program import Knob


@dataclass(frozen=True)
class Counter:
    """A variable that takes `count` values from 0. It is `knob`'s step, or one digit of it.

    `count` may depend on lower digits. `left` is how many values the higher digits then have together.
    """

    knob: Knob
    count: Num
    left: Num = 1


def counters(knobs: Sequence[Knob], choices: Mapping[str, Num]) -> tuple[dict[str, Counter], dict[str, Num]]:
    """The counters by their variables, and the choices in terms of them. They give the same candidates as the steps."""
    chosen = {name for knob in knobs for name in (knob.name, step_name(knob))}
    found = {}
    choices = dict(choices)
    for knob in knobs:
        number = knob.step
        count: Num = knob.steps
        place = 0
        while True:
            radix = _radix(number, choices)
            if radix is None or chosen.intersection(variables(radix)):
                break
            digit = var(f"{knob.name}_digit{place}")
            higher = var(f"{knob.name}_digits_from{place + 1}")
            by_operation = {"mod": digit, "floordiv": higher}
            parts: dict[Expr, Num] = {node: by_operation[node.op] for node in _readers(number, choices)}
            choices = {name: substitute(choice, {}, dict(parts)) for name, choice in choices.items()}
            left = ceil_div(count - digit, radix)
            found[digit.args[0]] = Counter(knob, minimum(radix, count), left)
            chosen.update(variables(digit, higher))
            number, count = higher, left
            place += 1
        found[number.args[0]] = Counter(knob, count)
    return found, choices


def _readers(number: Expr, choices: Mapping[str, Num]) -> list[Expr]:
    return [node for node in nodes(choices.values()) if any(operand is number for operand in node.args)]


def _radix(number: Expr, choices: Mapping[str, Num]) -> Num | None:
    """The whole `radix`, if `number` is read only as `number % radix` and `number // radix`.

    One choice must read the digit alone, or there would be nothing to work out between the two loops.
    """
    readers = _readers(number, choices)
    if sorted(node.op for node in readers) != ["floordiv", "mod"] or any(each is number for each in choices.values()):
        return None
    radix: Num = readers[0].args[1]
    if is_real(radix) or set(readers) != {number % radix, number // radix}:
        return None
    parts_read = [set(readers).intersection(nodes([choice])) for choice in choices.values()]
    return radix if {number % radix} in parts_read else None
