"""Runs lines of Python that each fill one slot: one at a time at first, and as a compiled function after that."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from npuplan.ir.operations import PYTHON_SCOPE

Function = Callable[[Mapping[str, Any]], tuple[Any, ...]]
Slot = int  # the place of a value in a list
# The slot to fill, the function that gives its value, and the slots of that function's three operands.
# It is a plain tuple, as a named one takes twice as long to make and to run.
Line = tuple[Slot, Callable[..., Any], Slot, Slot, Slot]

VALUES: Slot = 0  # holds the function's argument. It also stands for an operand that a line does not have.
# Measured: compiling a line takes about as long as it then saves in this many calls.
CALLS_BEFORE_COMPILING = 50
_IN_PLACE = ("add", "subtract", "multiply", "divide", "floor", "ceil", "minimum", "maximum")  # these take `out`
_NUMPY = (*_IN_PLACE, "array", "logical_and", "logical_or", "where", "log2", "power")
_SCOPE = {**{name: getattr(np, name) for name in _NUMPY}, **PYTHON_SCOPE}
_TEMPLATES: dict[Callable[..., Any], str] = {}  # of what `function_of` gave


class Routine(NamedTuple):
    slots: Sequence[Any]  # the value of each at the start: a constant, or None where a line fills it
    lines: Sequence[Line]
    results: Sequence[Slot]


@cache
def function_of(template: str) -> Callable[..., Any]:
    """A function of up to three operands, from an expression in which {0} stands for the first."""
    function: Callable[..., Any] = eval(f"lambda a, b, c: {template.format('a', 'b', 'c')}", _SCOPE)
    _TEMPLATES[function] = template
    return function


@cache
def _overwriting(function: Callable[..., Any], operand: int) -> Callable[..., Any]:
    """The same function, with its result written over one operand if numpy can do that."""
    template = _TEMPLATES[function]
    if not template.startswith(_IN_PLACE):
        return function
    return function_of(f"{template.removesuffix(')')}, out={{{operand}}})")


def reusing_arrays(routine: Routine, arrays: Collection[Slot], can_overwrite: Callable[[Slot, Slot], bool]) -> Routine:
    """Each of `arrays` is overwritten or dropped at its last use, so that the next ones take memory that is cached.

    `can_overwrite(operand, result)` says whether the operand's array can hold the result.
    """
    last_user = {operand: result for result, _, *operands in routine.lines for operand in operands if operand in arrays}
    for result in routine.results:
        last_user.pop(result, None)
    home = list(range(len(routine.slots)))  # where each value is now kept
    lines: list[Line] = []
    for result, function, first, second, third in routine.lines:
        operands = (first, second, third)
        finished = [operand for operand in operands if last_user.get(operand) == result]
        for operand in finished:
            if can_overwrite(operand, result):
                function = _overwriting(function, operands.index(operand))
                break
        # The result takes the slot of one finished operand, which drops that one with no line of its own.
        if finished:
            home[result] = home[finished[0]]
        lines.append((home[result], function, home[first], home[second], home[third]))
        if len(finished) > 1:
            others = {home[operand] for operand in finished} - {home[result]}
            lines += [(slot, function_of("None"), VALUES, VALUES, VALUES) for slot in others]
    return Routine(routine.slots, lines, [home[result] for result in routine.results])


def runner(routine: Routine) -> Function:
    """The function from the variables' values to the routine's results."""
    calls = 0
    form: Routine | Function = routine

    def run(values: Mapping[str, Any]) -> tuple[Any, ...]:
        nonlocal calls, form
        current = form  # read once, since another thread may compile it meanwhile
        if isinstance(current, Routine):
            calls += 1
            if calls <= CALLS_BEFORE_COMPILING:
                return _interpret(current, values)
            current = form = _compile(current)
        return current(values)

    return run


def _interpret(routine: Routine, values: Mapping[str, Any]) -> tuple[Any, ...]:
    held = list(routine.slots)
    held[VALUES] = values
    for result, function, first, second, third in routine.lines:
        held[result] = function(held[first], held[second], held[third])
    return tuple([held[result] for result in routine.results])


def _compile(routine: Routine) -> Function:
    names = [f"v{slot}" for slot in range(len(routine.slots))]
    source = [f"def run({names[VALUES]}):"]
    for result, function, first, second, third in routine.lines:
        source.append(f"{names[result]} = {_TEMPLATES[function].format(names[first], names[second], names[third])}")
    source.append(f"return ({''.join(names[result] + ',' for result in routine.results)})")
    constants = {name: value for name, value in zip(names, routine.slots, strict=True) if value is not None}
    scope = {**_SCOPE, **constants}
    exec("\n    ".join(source), scope)
    # Left in its own globals, the function would be in a cycle, and its arrays would wait for a full collection.
    return scope.pop("run")  # type: ignore[no-any-return]
