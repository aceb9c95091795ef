"""The order of a search's loops: one for each knob's steps, opened when a choice first needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan.expr import Expr, Num, nodes, substitute, var, variables
from npuplan.program import Knob


class Walk(NamedTuple):
    """A loop over `knob`'s steps, which sets `variable`.

    Where an earlier choice changes only at the steps `starts`, an `outer` loop takes each run of steps by its first,
    and a later one takes the steps of that run. What lies between them is then computed once for the run.
    """

    variable: str
    knob: Knob
    starts: tuple[int, ...] = ()
    outer: bool = False


def nest(knobs: Sequence[Knob], choices: Mapping[str, Num]) -> tuple[list[Walk], dict[str, Num]]:
    """The loops, outermost first, and the choices in terms of their variables."""
    owners, choices = {knob.step.args[0]: knob for knob in knobs}, dict(choices)
    walks: dict[str, Walk] = {}
    # A flag changes little of the cost, so its loop is innermost.
    order = [knob.name for knob in sorted(knobs, key=lambda knob: knob.flag) if knob.name in choices]
    for place, name in enumerate(order):
        for step in (each for each in variables(choices[name]) if each in owners and each not in walks):
            first, owner = f"first_{step}", owners[step]
            shared = first not in walks and step in variables(*(choices[later] for later in order[place + 1 :]))
            if shared and len(starts := _starts(choices[name], owner)) < owner.steps:
                walks[first] = Walk(first, owner, starts, outer=True)
                choices[name] = substitute(choices[name], {step: var(first)})
            else:
                walks[step] = Walk(step, owner, walks[first].starts if first in walks else ())
    return [*walks.values()], choices


def _starts(choice: Num, knob: Knob) -> tuple[int, ...]:
    """The steps at which any part of `choice` that depends on the step alone takes a new value."""
    name = knob.step.args[0]
    alone = {node: variables(node) == [name] for node in nodes([choice])}
    operands = (each for node, own in alone.items() if not own for each in node.args)
    parts = [each for each in (choice, *operands) if isinstance(each, Expr) and alone[each]]
    values = [[substitute(part, {name: step}) for part in parts] for step in range(knob.steps)]
    return tuple(step for step in range(knob.steps) if not step or values[step] != values[step - 1])
