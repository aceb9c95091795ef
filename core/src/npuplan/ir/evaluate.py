"""Turns expressions into one straight-line Python function, over numbers or over numpy arrays of candidates."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from npuplan.ir.expr import Expr, Num, nodes, terms_of
from npuplan.ir.operations import CONDITIONS, OPERATIONS
from npuplan.ir.straight_line import VALUES, Line, Routine, function_of, runner
from npuplan.ir.straight_line import Function as Function

_ONE = "(1)"  # as `_Source.literal` writes it
_KNOWN = "known"  # the operand that stands for the known variables' values


class _Source:
    """Lines of source, each written once. An operand is a literal or the name of a line."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self.known = known
        self.constants: dict[str, Any] = {_KNOWN: known}  # the values of literals, and of the lines computed now
        self.names: dict[tuple[str, tuple[str, ...]], str] = {}  # by the line's template and operands
        self.lines: list[Line] = []  # those that run in each call
        self.varying = {VALUES}  # the names of those lines, and their source
        self.arrays: set[str] = set()
        self.floats: set[str] = set()  # arrays that are not among these may hold booleans
        self.ranks: dict[str, float] = {VALUES: math.inf}  # of each array; infinite where the caller's arrays decide

    def literal(self, value: float) -> str:
        number = value if isinstance(value, int) else float(value)
        text = f"({number!r})"
        self.constants[text] = number
        return text

    def variable(self, name: str, is_array: bool) -> str:
        key = repr(name)
        self.constants[key] = name
        self.ranks[key] = 0
        line = self._assign("{0}[{1}]", (_KNOWN if name in self.known else VALUES, key), is_array)
        self.floats.add(line)
        return line

    def _assign(self, template: str, operands: tuple[str, ...], is_array: bool) -> str:
        key = (template, operands)
        if key in self.names:
            return self.names[key]
        is_known = self.varying.isdisjoint(operands)
        name = self.names[key] = f"{'c' if is_known else 'v'}{len(self.names)}"
        if is_array:
            self.arrays.add(name)
        if is_known:
            self.constants[name] = function_of(template)(*map(self.constants.__getitem__, operands))
            self.ranks[name] = getattr(self.constants[name], "ndim", 0)
        else:
            self.ranks[name] = max(map(self.ranks.__getitem__, operands)) if is_array else 0
            self.varying.add(name)
            self.lines.append(Line(name, template, operands))
        return name

    def emit(self, op: str, *operands: str) -> str:
        operation = OPERATIONS[op]
        is_array = not self.arrays.isdisjoint(operands)
        if is_array:
            template = operation.numpy
            if operands[-1] == _ONE:
                template = template.replace(" / {1})", ")")  # floor(x / 1) is floor(x)
            operands = tuple(map(self._numpy_operand, operands))
        else:
            template = operation.python_on_names or operation.python
        name = self._assign(template, tuple(sorted(operands)) if operation.commutative else operands, is_array)
        if is_array and op not in CONDITIONS:
            data = operands[1:] if op == "where" else operands
            if not (self.floats.isdisjoint(data) and self.arrays.issuperset(data)):
                self.floats.add(name)
        return name

    def _numpy_operand(self, operand: str) -> str:
        """numpy takes a number faster as an array of no axes than as it is."""
        return operand if operand in self.arrays else self._assign("array({0}, float)", (operand,), is_array=False)

    def total(self, node: Expr, names: Mapping[Expr, str]) -> str:
        """Numbers are summed before arrays, and what is added before what is subtracted."""

        def order(weighted: tuple[float, Expr]) -> tuple[bool, bool]:
            weight, term = weighted
            return names[term] in self.arrays, weight < 0

        constant = node.args[0]
        result = self.literal(constant) if constant else ""
        for weight, term in sorted(terms_of(node), key=order):
            name = names[term]
            # numpy adds booleans as `or`, so a condition is always multiplied out.
            is_number = term.op not in CONDITIONS
            if is_number and weight == -1 and result:
                result = self.emit("sub", result, name)
                continue
            if not is_number or weight != 1:
                name = self.emit("mul", self.literal(weight), name)
            result = self.emit("add", result, name) if result else name
        return result

    def routine(self, results: Sequence[str]) -> Routine:
        floats = self.floats
        ranks = self.ranks

        def can_overwrite(operand: str, line: str) -> bool:
            return operand in floats and ranks[operand] == ranks[line] < math.inf

        return Routine(self.lines, results, self.constants, frozenset(self.arrays & self.varying), can_overwrite)


def compile_exprs(
    outputs: Sequence[Num], arrays: Collection[str] = (), known: Mapping[str, Any] | None = None
) -> Function:
    """A function from variables' values to `outputs`.

    The variables in `arrays` are float64 arrays; whatever does not depend on them is computed in plain Python, and
    what depends only on `known` variables is computed now. Both arms of a `where` run, so neither may divide by zero.
    Known arrays with equally many axes must have one shape, since a result overwrites an operand that is finished with.
    """
    source = _Source(known or {})
    names: dict[Expr, str] = {}

    def text_of(value: Num) -> str:
        return names[value] if isinstance(value, Expr) else source.literal(value)

    for node in nodes(outputs):
        if node.op == "var":
            variable = node.args[0]
            names[node] = source.variable(variable, is_array=variable in arrays)
        elif node.op == "sum":
            names[node] = source.total(node, names)
        else:
            names[node] = source.emit(node.op, *map(text_of, node.args))
    return runner(source.routine([text_of(value) for value in outputs]))
