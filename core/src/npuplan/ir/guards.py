"""Conditions on the sizes and the tiling under which no field of any call overflows.

A field's value may change with the iteration and the core, so a guard holds its largest value to the field's range.
Loop indices and named scalars are taken never to be negative.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from npuplan.ir.expr import Expr, Num, either, every, maximum, minimum, negate, nodes, substitute, total, variables
from npuplan.ir.kernel import Block, Call, Kernel, Let, Loop, Section, When

if TYPE_CHECKING:
    from npuplan.ir.instruction import Field
    from npuplan.target.resolve import Target

UNBOUNDED = math.inf
Guard = tuple[Num, str]  # a condition and what it means, as in `Kernel.requires`


class Extremes:
    """Bounds of expressions. `ceilings` has the largest value of each variable that varies; the others are fixed.

    Answers are kept, so a variable's ceiling must be added before the first question about that variable.
    """

    def __init__(self, ceilings: Mapping[str, Num]) -> None:
        self.ceilings = dict(ceilings)
        self._is_fixed: dict[Expr, bool] = {}
        self._most: dict[Expr, Num] = {}

    def is_fixed(self, value: Num) -> bool:
        if not isinstance(value, Expr):
            return True
        if value not in self._is_fixed:
            if value.op == "var":
                self._is_fixed[value] = value.args[0] not in self.ceilings
            else:
                self._is_fixed[value] = all(map(self.is_fixed, value.args))
        return self._is_fixed[value]

    def most(self, value: Num) -> Num:
        if not isinstance(value, Expr) or self.is_fixed(value):
            return value
        if value not in self._most:
            self._most[value] = self._most_of_varying(value)
        return self._most[value]

    def _most_of_varying(self, value: Expr) -> Num:
        if value.op == "var":
            return self.ceilings[value.args[0]]
        if value.op == "sum":
            constant = value.args[0]
            weighted_terms = zip(value.args[1::2], value.args[2::2], strict=True)
            parts = [weight * (self.most(term) if weight > 0 else self._least(term)) for weight, term in weighted_terms]
            return UNBOUNDED if UNBOUNDED in parts else total([constant, *parts])
        return self._most_of_pair(value)

    def _most_of_pair(self, value: Expr) -> Num:
        left, right = value.args[-2:] if len(value.args) > 1 else (value.args[0], 0)
        first = self.most(left)
        second = self.most(right)
        if value.op in ("min", "mod"):
            bounds = (first, second - 1 if value.op == "mod" else second)
            finite = [bound for bound in bounds if bound != UNBOUNDED]
            return minimum(*finite) if finite else UNBOUNDED
        if value.op in ("floordiv", "ceildiv") and not self.is_fixed(right):
            return first
        if value.op in ("lt", "le", "eq", "and", "or"):
            return 1
        if UNBOUNDED in (first, second):
            return UNBOUNDED
        if value.op in ("max", "where"):
            return maximum(first, second)
        if value.op == "div" and not self.is_fixed(right):
            return UNBOUNDED
        # What is left grows with each operand that varies.
        return substitute(value, {}, {arg: self.most(arg) for arg in value.args if isinstance(arg, Expr)})

    def _least(self, value: Num) -> Num:
        return value if self.is_fixed(value) else 0

    def may_hold(self, condition: Num) -> Num:
        """A fixed condition that is true if `condition` is true in any iteration."""
        if not isinstance(condition, Expr) or self.is_fixed(condition):
            return condition
        if condition.op == "and":
            return every(*map(self.may_hold, condition.args))
        if condition.op == "lt" and self.is_fixed(condition.args[0]):
            most = self.most(condition.args[1])
            return 1 if most == UNBOUNDED else condition.args[0] < most
        return 1


def _cannot_be_below(value: Num, low: int) -> bool:
    if not isinstance(value, Expr):
        return value >= low
    subtracts = any(node.op == "sum" and min(node.args[0], *node.args[1::2]) < 0 for node in nodes([value]))
    return low <= 0 and not subtracts


class _Walk:
    def __init__(self, kernel: Kernel, target: Target, worst_case: bool) -> None:
        self.target = target
        self.worst_case = worst_case
        self.records = target.registry.instructions()
        self.extremes = Extremes({"block_idx": kernel.block_dim - 1, "sub_block_idx": 1})
        self.named: dict[str, Num] = {}  # what each named scalar is in a full tile, where that is fixed
        self.fixed: dict[str, Num] = {}  # the named scalars that never vary
        any_size = Extremes(dict.fromkeys(variables(*(knob.high for knob in kernel.knobs)), UNBOUNDED))
        self.in_any_tiling = Extremes({knob.name: any_size.most(knob.high) for knob in kernel.knobs})
        # Calls have most of their operands in common, so what is substituted once is kept.
        self._with_fixed = functools.partial(substitute, values=self.fixed, done={})
        self._with_named = functools.partial(substitute, values=self.named, done={})

    def block(self, block: Block, reached: Num) -> Iterator[Guard]:
        """`reached` is a fixed condition that is true if the block ever runs."""
        for statement in block:
            if isinstance(statement, Let):
                self._name(statement)
            elif isinstance(statement, Loop):
                self.extremes.ceilings[statement.var.args[0]] = self._most(statement.count) - 1
                yield from self.block(statement.body, reached)
            elif isinstance(statement, When):
                condition = self._with_fixed(statement.condition)
                if self.worst_case or self.extremes.is_fixed(condition):
                    yield from self.block(statement.body, every(reached, self.extremes.may_hold(condition)))
            elif isinstance(statement, Section):
                yield from self.block(statement.body, reached)
            elif isinstance(statement, Call):
                yield from self._call(statement, reached)

    def _most(self, value: Num) -> Num:
        return self.extremes.most(self._with_fixed(value))

    def _name(self, let: Let) -> None:
        name = let.var.args[0]
        value = self._with_fixed(let.value)
        if self.extremes.is_fixed(value):
            self.fixed[name] = self.named[name] = value
            return
        self.extremes.ceilings[name] = self._most(let.most)
        self.named[name] = self._with_named(let.most)

    def _call(self, call: Call, reached: Num) -> Iterator[Guard]:
        record = self.records[call.name]
        if call.result is not None:
            self.extremes.ceilings[call.result.args[0]] = UNBOUNDED
        if record.fields is not None:
            for field in record.fields(self.target, *(call.args[name] for name in record.params)):
                for met, bound in self._bounds(field):
                    read = every(reached, self.extremes.may_hold(self._with_fixed(field.read)))
                    yield either(negate(read), met), f"{field.name} in {call.name} to be {bound}"
        yield from self.block(call.body, reached)

    def _bounds(self, field: Field) -> Iterator[Guard]:
        fits = self._fits(field)
        if fits != 1:
            yield fits, f"at most {field.high:,}"
        # A paradigm's schedule never steps backwards, so only a kernel written by hand pays for this one.
        if not self.worst_case and isinstance(field.low, int):
            value = self._with_fixed(field.value)
            if self.extremes.is_fixed(value) and not _cannot_be_below(value, field.low):
                yield value >= field.low, f"at least {field.low:,}"

    def _fits(self, field: Field) -> Num:
        if field.on_chip:
            return 1
        if not self.worst_case and not self.extremes.is_fixed(self._with_named(field.value)):
            return 1
        most = self._most(field.value)
        if most == UNBOUNDED or self._within_by_knob_ranges(most, field.high):
            return 1  # a value that is loaded from a tensor is left to the simulator
        return most <= field.high

    def _within_by_knob_ranges(self, value: Num, high: int) -> bool:
        """Whether no size and no legal knob can take `value` past `high`. Each guard saved makes the search faster."""
        for name in variables(value):
            self.in_any_tiling.ceilings.setdefault(name, UNBOUNDED)
        ceiling = self.in_any_tiling.most(value)
        return not isinstance(ceiling, Expr) and ceiling <= high


def field_conditions(kernel: Kernel, target: Target, worst_case: bool) -> dict[Num, str]:
    """Every guard with its meaning, those that are already known to fail (0) or to hold (1) included."""
    return dict(_Walk(kernel, target, worst_case).block(kernel.body, 1))


def field_guards(kernel: Kernel, target: Target, worst_case: bool) -> tuple[Guard, ...]:
    """The guards that `kernel.requires` lacks. A call that no size or tiling can mend is the simulator's to report.

    Without `worst_case`, a field gets a guard only if its value in a full tile is known, so no legal kernel is refused.
    """
    stated = {condition for condition, _ in kernel.requires}
    found = field_conditions(kernel, target, worst_case)
    return tuple(
        (condition, meaning)
        for condition, meaning in found.items()
        if isinstance(condition, Expr) and condition not in stated
    )
