"""The order of a search's loops: one for each counter of steps, opened when a choice first needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan.expr import Expr, Num, nodes, substitute, var, variables
from npuplan.planning import step_name
from npuplan.program import Knob
from npuplan_codegen.digits import Counter, counters


class StepLoop(NamedTuple):
    """A loop over the values of `counter`, which sets `variable`.

    Where an earlier choice changes only at the steps `starts`, an `outer` loop takes each run of steps by its first,
    and a later one takes the steps of that run. What lies between them is then computed once for the run.
    """

    variable: str
    counter: Counter
    starts: tuple[int, ...] = ()
    outer: bool = False

    @property
    def knob(self) -> Knob:
        return self.counter.knob


def nest(knobs: Sequence[Knob], choices: Mapping[str, Num]) -> tuple[list[StepLoop], dict[str, Num]]:
    """The loops, outermost first, and the choices in terms of their variables."""
    counter_of, choices = counters(knobs, choices)
    loops: dict[str, StepLoop] = {}

    def open_loop(step: str) -> None:
        """A digit's loop is inside those of the lower digits, since its length depends on them."""
        for lower in variables(counter_of[step].count):
            if lower in counter_of and lower not in loops:
                open_loop(lower)
        loops[step] = StepLoop(step, counter_of[step])

    # A flag changes little of the cost, so its loop is innermost.
    order = [knob.name for knob in sorted(knobs, key=lambda knob: knob.flag) if knob.name in choices]
    for place, name in enumerate(order):
        used_later = variables(*(choices[later] for later in order[place + 1 :]))
        for step in variables(choices[name]):
            if step not in counter_of or step in loops:
                continue
            counter = counter_of[step]
            first = f"first_{step}"
            if first in loops:
                loops[step] = StepLoop(step, counter, loops[first].starts)
                continue
            is_whole_step = step == step_name(counter.knob)
            starts = _starts(choices[name], counter.knob) if is_whole_step and step in used_later else ()
            if 0 < len(starts) < counter.knob.steps:
                loops[first] = StepLoop(first, counter, starts, outer=True)
                choices[name] = substitute(choices[name], {step: var(first)})
            else:
                open_loop(step)
    return [*loops.values()], choices


def _starts(choice: Num, knob: Knob) -> tuple[int, ...]:
    """The steps at which any part of `choice` that depends on the step alone takes a new value."""
    name = step_name(knob)
    of_step_alone = {node: variables(node) == [name] for node in nodes([choice])}
    operands = [each for node, alone in of_step_alone.items() if not alone for each in node.args]
    parts = [each for each in (choice, *operands) if isinstance(each, Expr) and of_step_alone[each]]
    values = [[substitute(part, {name: step}) for part in parts] for step in range(knob.steps)]
    return tuple(step for step in range(knob.steps) if step == 0 or values[step] != values[step - 1])
