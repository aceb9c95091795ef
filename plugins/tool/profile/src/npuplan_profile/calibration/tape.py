"""Many traced times as one program over arrays, which gives every time and its slope in every variable.

A fit evaluates a few hundred expressions, each of a thousand nodes and each for a few rows. One numpy call a node
would be slow, so the nodes of all rows are sorted by depth, and those of one depth and operation share a call.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npuplan.expr import Expr, Num, compile_exprs, nodes, terms_of

Array = NDArray[np.float64]
Places = NDArray[np.intp]

_TINY = 1e-12  # keeps a divisor above zero

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    "add": np.add,
    "mul": np.multiply,
    "div": np.divide,
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
    "pow": np.power,
    "log2": np.log2,
    "mod": np.mod,
    "floordiv": np.floor_divide,
    "ceildiv": lambda a, b: np.ceil(a / b),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
}
_OPERATIONS = tuple(_FUNCTIONS)
_MOST_OPERANDS = 3


class Trace(NamedTuple):
    """A time, the `variables` in it that a fit moves, and for each of its rows the values of all the others."""

    time: Num
    variables: Sequence[str]
    rows: Sequence[Mapping[str, Any]]


def _share_of_larger(a: Array, b: Array, softness: float) -> Array:
    """How much of the slope of max(a, b) goes to `a`. Within `softness` of a tie, both get some."""
    lead = (a - b) / (softness * (np.abs(a) + np.abs(b)) + _TINY)
    return np.asarray(0.5 + 0.5 * np.clip(lead, -1, 1))


def _slopes(op: str, operands: Sequence[Array], result: Array, softness: float) -> Sequence[Any]:
    """The slope of a result in each operand, or None for one that it has none in."""
    match op, operands:
        case "add", _:
            return 1, 1
        case "mul", (a, b):
            return b, a
        case "div", (_, b):
            return 1 / b, -result / b
        case "max", (a, b):
            share = _share_of_larger(a, b, softness)
            return share, 1 - share
        case "min", (a, b):
            share = _share_of_larger(a, b, softness)
            return 1 - share, share
        case "where", (condition, _, _):
            return None, condition != 0, condition == 0
        case "pow", (a, b):
            return b * result / (a + _TINY), result * np.log(np.abs(a) + _TINY)
        case "log2", (a,):
            return (1 / (a * np.log(2)),)
    return [None] * len(operands)  # rounding and comparisons


class _Program:
    """One trace as numbered steps. What depends only on a row's sizes is a constant of that row."""

    def __init__(self, trace: Trace) -> None:
        self.steps: list[tuple[int, ...]] = []  # of each: its depth, its operation, and the steps that it reads
        self._constants: dict[Num, int] = {}
        self._varying: dict[Expr, int] = {}
        self.variables = {name: self._add_input() for name in trace.variables}
        for node in nodes([trace.time]):
            if node.op == "var":
                if node.args[0] in self.variables:
                    self._varying[node] = self.variables[node.args[0]]
            elif any(isinstance(arg, Expr) and arg in self._varying for arg in node.args):
                self._varying[node] = self._translate(node)
        self.result = self._step_of(trace.time)
        self.constants = list(self._constants.values())
        constants_of = compile_exprs(list(self._constants))
        self.constant_values = np.array([constants_of(row) for row in trace.rows], float).T

    def _add_input(self) -> int:
        self.steps.append((0,) * (2 + _MOST_OPERANDS))
        return len(self.steps) - 1

    def _add(self, op: str, *operands: int) -> int:
        depth = 1 + max(self.steps[operand][0] for operand in operands)
        unused = (0,) * (_MOST_OPERANDS - len(operands))
        self.steps.append((depth, _OPERATIONS.index(op), *operands, *unused))
        return len(self.steps) - 1

    def _step_of(self, value: Num) -> int:
        if isinstance(value, Expr) and value in self._varying:
            return self._varying[value]
        if value not in self._constants:
            self._constants[value] = self._add_input()
        return self._constants[value]

    def _translate(self, node: Expr) -> int:
        if node.op != "sum":
            return self._add(node.op, *map(self._step_of, node.args))
        constant = node.args[0]
        terms = []
        for weight, term in terms_of(node):
            if term not in self._varying:
                constant += weight * term
            elif weight == 1:
                terms.append(self._varying[term])
            else:
                terms.append(self._add("mul", self._step_of(weight), self._varying[term]))
        if isinstance(constant, Expr) or constant:
            terms.append(self._step_of(constant))
        while len(terms) > 1:  # the shallowest first, which keeps the program shallow
            first, second, *rest = sorted(terms, key=self.steps.__getitem__)
            terms = [self._add("add", first, second), *rest]
        return terms[0]


@dataclass(frozen=True)
class _Call:
    """The steps of one depth and operation, whose results lie side by side."""

    op: str
    results: slice
    operands: tuple[Places, ...]


def _arity(op: str) -> int:
    return {"log2": 1, "where": 3}.get(op, 2)


class Tape:
    """Times come in the order of the traces and their rows. Each row has its own variables, in the same order."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        kinds, operands, values, variables, results = [], [], [], [], []
        size = 0
        for trace in traces:
            program = _Program(trace)
            steps = np.array(program.steps)
            firsts = size + len(steps) * np.arange(len(trace.rows))
            kinds.append(np.tile(steps[:, 0] * len(_OPERATIONS) + steps[:, 1], len(firsts)))
            operands.append((firsts[:, None, None] + steps[:, 2:]).reshape(-1, _MOST_OPERANDS))
            known = np.zeros((len(steps), len(firsts)))
            known[program.constants] = program.constant_values
            values.append(known.T.ravel())
            variables.append(np.add.outer(firsts, np.array(list(program.variables.values()), np.intp)).ravel())
            results.append(firsts + program.result)
            size += len(steps) * len(firsts)

        kind = np.concatenate(kinds)
        order = np.argsort(kind, kind="stable")
        place = np.empty_like(order)
        place[order] = np.arange(size)
        self._values: Array = np.concatenate(values)[order]
        self._variables = place[np.concatenate(variables)]
        self._results = place[np.concatenate(results)]
        self._calls = _calls(kind[order], place[np.concatenate(operands)[order]])

    def times(self, variables: Array) -> Array:
        values = self._values
        values[self._variables] = variables
        for call in self._calls:
            values[call.results] = _FUNCTIONS[call.op](*(values[operand] for operand in call.operands))
        return values[self._results]

    def slopes(self, softness: float) -> Array:
        """Of each row's time in each of its variables, where `times` was last called.

        A pipe that is nearly the bottleneck has no slope, although a small move would give it one. So the two sides of
        a maximum share the slope while they differ by less than `softness` of their sum.
        """
        values = self._values
        sensitivity = np.zeros(len(values))
        sensitivity[self._results] = 1
        for call in reversed(self._calls):
            # Most steps lie on the losing side of a maximum.
            live = np.flatnonzero(sensitivity[call.results])
            places = [operand[live] for operand in call.operands]
            operands = [] if call.op == "add" else [values[place] for place in places]
            above = sensitivity[call.results][live]
            slopes = _slopes(call.op, operands, values[call.results][live], softness)
            for place, slope in zip(places, slopes, strict=True):
                if slope is not None:
                    np.add.at(sensitivity, place, above * slope)
        return np.asarray(sensitivity[self._variables])


def _calls(kinds: Places, operands: Places) -> list[_Call]:
    """One call for each run of equal `kinds`, after the first run, which holds the inputs."""
    starts = np.flatnonzero(np.diff(kinds)) + 1
    calls = []
    for start, end in zip(starts, [*starts[1:], len(kinds)], strict=False):
        op = _OPERATIONS[kinds[start] % len(_OPERATIONS)]
        columns = tuple(operands[start:end, i].copy() for i in range(_arity(op)))
        calls.append(_Call(op, slice(start, end), columns))
    return calls
