"""Turns expressions into one straight-line Python function, over numbers or over numpy arrays of candidates."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, cast

from npuplan.ir.expr import Expr, Num, nodes, terms_of
from npuplan.ir.operations import CONDITIONS, OPERATIONS
from npuplan.ir.straight_line import VALUES, Line, Routine, Slot, function_of, reusing_arrays, runner
from npuplan.ir.straight_line import Function as Function

_PADDING = {1: (VALUES, VALUES), 2: (VALUES,), 3: ()}  # by the number of operands, as every line has three
_ON_NUMBERS = {op: operation.python_on_names or operation.python for op, operation in OPERATIONS.items()}


class _Source:
    """Lines of source, each written once. An operand is the slot of a constant or of a line."""

    def __init__(self, known: Mapping[str, Any]) -> None:
        self.slots: list[Any] = [None]  # the first is VALUES
        self.lines: list[Line] = []  # those that run in each call; the others are computed now
        self.by_content: dict[tuple[Any, ...], Slot] = {}
        self.varying = {VALUES}  # the slots that those lines fill, and their source
        self.arrays: set[Slot] = set()
        self.floats: set[Slot] = set()  # arrays that are not among these may hold booleans
        self.ranks: dict[Slot, float] = {}  # of each array; infinite where the caller's arrays decide
        self.known = known
        self.one = self.literal(1)

    def _new_slot(self, content: tuple[Any, ...], value: Any) -> Slot:
        slot = self.by_content[content] = len(self.slots)
        self.slots.append(value)
        return slot

    def _constant(self, content: tuple[Any, ...], value: Any) -> Slot:
        return self.by_content[content] if content in self.by_content else self._new_slot(content, value)

    def literal(self, value: float | str) -> Slot:
        plain = value if isinstance(value, (int, str)) else float(value)
        return self._constant(("literal", type(plain), plain), plain)

    def variable(self, name: str, is_array: bool) -> Slot:
        if name in self.known:
            slot = self._constant(("known", name), self.known[name])
            rank = getattr(self.known[name], "ndim", 0)
        else:
            slot = self._assign("{0}[{1}]", (VALUES, self.literal(name)))
            rank = math.inf
        if is_array:
            self.arrays.add(slot)
            self.ranks[slot] = rank
        self.floats.add(slot)
        return slot

    def _assign(self, template: str, operands: tuple[Slot, ...]) -> Slot:
        content = (template, operands)
        if content in self.by_content:
            return self.by_content[content]
        function = function_of(template)
        first, second, third = operands + _PADDING[len(operands)]
        if self.varying.isdisjoint(operands):
            return self._new_slot(content, function(self.slots[first], self.slots[second], self.slots[third]))
        slot = self._new_slot(content, None)
        self.varying.add(slot)
        self.lines.append((slot, function, first, second, third))
        return slot

    def emit(self, op: str, *operands: Slot) -> Slot:
        if OPERATIONS[op].commutative:
            operands = tuple(sorted(operands))
        if self.arrays.isdisjoint(operands):
            return self._assign(_ON_NUMBERS[op], operands)
        return self._emit_on_arrays(op, operands)

    def _emit_on_arrays(self, op: str, operands: tuple[Slot, ...]) -> Slot:
        template = OPERATIONS[op].numpy
        if operands[-1] == self.one:
            template = template.replace(" / {1})", ")")  # floor(x / 1) is floor(x)
        slot = self._assign(template, tuple(map(self._numpy_operand, operands)))
        self.arrays.add(slot)
        self.ranks[slot] = max([self.ranks.get(operand, 0) for operand in operands])
        if op not in CONDITIONS:
            data = operands[1:] if op == "where" else operands
            if not (self.floats.isdisjoint(data) and self.arrays.issuperset(data)):
                self.floats.add(slot)
        return slot

    def _numpy_operand(self, operand: Slot) -> Slot:
        """numpy takes a number faster as an array of no axes than as it is."""
        return operand if operand in self.arrays else self._assign("array({0}, float)", (operand,))

    def total(self, node: Expr, slots: Mapping[Expr, Slot]) -> Slot:
        """Numbers are summed before arrays, and what is added before what is subtracted."""

        def order(weighted: tuple[float, Expr]) -> tuple[bool, bool]:
            weight, term = weighted
            return slots[term] in self.arrays, weight < 0

        constant = node.args[0]
        result = self.literal(constant) if constant else None
        for weight, term in sorted(terms_of(node), key=order):
            slot = slots[term]
            # numpy adds booleans as `or`, so a condition is always multiplied out.
            is_number = term.op not in CONDITIONS
            if is_number and weight == -1 and result is not None:
                result = self.emit("sub", result, slot)
                continue
            if not is_number or weight != 1:
                slot = self.emit("mul", self.literal(weight), slot)
            result = slot if result is None else self.emit("add", result, slot)
        return cast(Slot, result)  # a sum has a term

    def routine(self, results: Sequence[Slot]) -> Routine:
        def can_overwrite(operand: Slot, result: Slot) -> bool:
            return operand in self.floats and self.ranks[operand] == self.ranks[result] < math.inf

        routine = Routine(self.slots, self.lines, results)
        return reusing_arrays(routine, self.arrays & self.varying, can_overwrite) if self.arrays else routine


def compile_exprs(
    outputs: Sequence[Num], arrays: Collection[str] = (), known: Mapping[str, Any] | None = None
) -> Function:
    """A function from variables' values to `outputs`.

    The variables in `arrays` are float64 arrays; whatever does not depend on them is computed in plain Python, and
    what depends only on `known` variables is computed now. Both arms of a `where` run, so neither may divide by zero.
    Known arrays with equally many axes must have one shape, since a result overwrites an operand that is finished with.
    """
    source = _Source(known or {})
    slots: dict[Expr, Slot] = {}

    def slot_of(value: Num) -> Slot:
        return slots[value] if isinstance(value, Expr) else source.literal(value)

    for node in nodes(outputs):
        if node.op == "var":
            variable = node.args[0]
            slots[node] = source.variable(variable, is_array=variable in arrays)
        elif node.op == "sum":
            slots[node] = source.total(node, slots)
        else:
            slots[node] = source.emit(node.op, *map(slot_of, node.args))
    return runner(source.routine([slot_of(value) for value in outputs]))
