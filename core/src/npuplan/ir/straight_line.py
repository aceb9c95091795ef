"""Runs lines of Python that each assign one name: one at a time at first, and as a compiled function after that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from npuplan.ir.operations import PYTHON_SCOPE

Function = Callable[[Mapping[str, Any]], tuple[Any, ...]]

VALUES = "values"  # the operand that stands for the function's argument
# Compiling takes as long as many calls do, and most kernels of a process are planned for only one or two shapes.
CALLS_BEFORE_COMPILING = 2
_IN_PLACE = ("add", "subtract", "multiply", "divide", "floor", "ceil", "minimum", "maximum")  # these take `out`
_NUMPY = (*_IN_PLACE, "array", "logical_and", "logical_or", "where", "log2", "power")
_SCOPE = {**{name: getattr(np, name) for name in _NUMPY}, **PYTHON_SCOPE}


class Line(NamedTuple):
    name: str
    template: str  # an expression, in which {0} stands for the first operand
    operands: tuple[str, ...]  # each is a name, or the text of a literal


class Routine(NamedTuple):
    lines: Sequence[Line]
    results: Sequence[str]
    constants: Mapping[str, Any]  # the value of each operand that no line assigns
    arrays: frozenset[str]  # the lines that give arrays
    can_overwrite: Callable[[str, str], bool]  # whether an operand's array can hold the result of a line


@cache
def function_of(template: str) -> Callable[..., Any]:
    """The template as a function of its operands, of which there are at most three."""
    return eval(f"lambda a, b=None, c=None: {template.format('a', 'b', 'c')}", _SCOPE)  # type: ignore[no-any-return]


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


def _finished_arrays(routine: Routine) -> Mapping[str, Sequence[str]]:
    """The arrays that each line is the last to use. Once they are dropped, the next ones take memory that is cached."""
    finished: dict[str, list[str]] = {}
    live = set(routine.results)
    lines: Iterable[Line] = reversed(routine.lines) if routine.arrays else ()
    for name, _, operands in lines:
        for each in operands:
            if each in routine.arrays and each not in live:
                live.add(each)
                finished.setdefault(name, []).append(each)
    return finished


def _interpret(routine: Routine, values: Mapping[str, Any]) -> tuple[Any, ...]:
    finished = _finished_arrays(routine)
    held = {**routine.constants, VALUES: values}
    value_of = held.__getitem__
    for name, template, operands in routine.lines:
        held[name] = function_of(template)(*map(value_of, operands))
        for each in finished.get(name, ()):
            del held[each]
    return tuple(map(value_of, routine.results))


def _compile(routine: Routine) -> Function:
    finished = _finished_arrays(routine)
    source = [f"def run({VALUES}):"]
    for name, template, operands in routine.lines:
        text = template.format(*operands)
        dead = finished.get(name, ())
        spare = [each for each in dead if routine.can_overwrite(each, name)]
        if spare and text.startswith(_IN_PLACE):
            text = f"{text.removesuffix(')')}, out={spare[0]})"
        source.append(f"{name} = {text}" + "".join(f"; del {each}" for each in dead))
    source.append(f"return ({''.join(result + ',' for result in routine.results)})")
    scope = {**_SCOPE, **routine.constants}
    exec("\n    ".join(source), scope)
    # Left in its own globals, the function would be in a cycle, and its arrays would wait for a full collection.
    return scope.pop("run")  # type: ignore[no-any-return]
