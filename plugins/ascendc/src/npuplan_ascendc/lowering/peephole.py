"""Rewrites of a tape that do the work of several float32 calls in one.

No rewrite makes an infinity or a NaN of what was a number. Some save a rounding, and so may change the last bit.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from npuplan_ascendc.lowering.tape import Op, Temp

_FLOAT32 = np.finfo(np.float32)
_COMMUTATIVE = ("Add", "Mul")  # not Max and Min, where the order may decide between 0.0 and -0.0


def shortened(ops: Sequence[Op], results: Collection[Temp], keep_rounding: bool) -> list[Op]:
    """Fewer calls that write the same `results`. With `keep_rounding`, they write the same bits."""
    ops = _needed(ops, results)
    while True:
        fewer = _needed(_Peephole(ops, results, keep_rounding).run(), results)
        if len(fewer) == len(ops):
            return fewer
        ops = fewer


def _needed(ops: Sequence[Op], results: Collection[Temp]) -> list[Op]:
    """The calls that lead to a result."""
    live = set(results)
    kept = []
    for op in reversed(ops):
        if op.dst.storage in live:
            live.update(_operands(op))
            kept.append(op)
    return kept[::-1]


def _operands(op: Op) -> list[Temp]:
    return [arg.storage for arg in op.args if isinstance(arg, Temp)]


def _factor(op: Op | None) -> float | None:
    """The constant by which a call multiplies, if that is all it does."""
    if op is not None and op.name == "Muls" and isinstance(op.args[1], int | float):
        return op.args[1]
    return None


class _Peephole:
    """One pass over the calls. A call that a later one absorbs is left in place, with no reader."""

    def __init__(self, ops: Sequence[Op], results: Collection[Temp], keep_rounding: bool) -> None:
        self.ops = ops
        self.results = results
        self.keep_rounding = keep_rounding
        self.readers = Counter(temp for op in ops for temp in _operands(op))
        self.writers: dict[Temp, Op] = {}
        self.equals: dict[Temp, Temp] = {}  # for a value that needs no call, the earlier one that it equals

    def run(self) -> list[Op]:
        ops = []
        for given in self.ops:
            op = given._replace(args=tuple(map(self._renamed, given.args)))
            if op.dst.dtype == "float32" and op.dst.alias_of is None:
                op = self._divided(op) or self._scaled_once(op) or self._without_negation(op) or op
                self._record(op)
            ops.append(op)
        return ops

    def _renamed(self, arg: object) -> object:
        if isinstance(arg, Temp) and arg.storage in self.equals:
            return self.equals[arg.storage].seen_as(arg.dtype)
        return arg

    def _record(self, op: Op) -> None:
        equal = None if op.dst in self.results else self._equal_value(op)
        if equal is None:
            self.writers[op.dst] = op
        else:
            self.equals[op.dst] = equal
            self.readers[equal] += self.readers[op.dst]

    def _equal_value(self, op: Op) -> Temp | None:
        """x * 1 is x, and b * a is an a * b that was computed before."""
        if _factor(op) == 1 and op.args[0].alias_of is None:
            operand: Temp = op.args[0]
            return operand
        if op.name in _COMMUTATIVE:
            swapped = (op.name, op.args[::-1])
            return next((temp for temp, each in self.writers.items() if (each.name, each.args) == swapped), None)
        return None

    def _absorbable(self, temp: Temp) -> Op | None:
        """The call that writes a value which has only one reader."""
        return self.writers.get(temp) if self.readers[temp] == 1 and temp not in self.results else None

    def _divided(self, op: Op) -> Op | None:
        """x * (1 / d) is x / d, as in silu and in a product with rsqrt."""
        if op.name != "Mul" or self.keep_rounding:
            return None
        for dividend, reciprocal in (op.args, op.args[::-1]):
            division = self._absorbable(reciprocal)
            if division is not None and division.name == "Div" and self._is_one(division.args[0]):
                return Op("Div", op.dst, (dividend, division.args[1]))
        return None

    def _is_one(self, temp: Temp) -> bool:
        writer = self.writers.get(temp)
        return writer is not None and writer.name == "Duplicate" and writer.args == (1,)

    def _scaled_once(self, op: Op) -> Op | None:
        """(x * c) * d is x * (c * d)."""
        second = _factor(op)
        scaling = None if second is None else self._absorbable(op.args[0])
        first = _factor(scaling)
        if scaling is None or first is None or second is None or not self._may_combine(abs(first), abs(second)):
            return None
        return Op("Muls", op.dst, (scaling.args[0], first * second))

    def _may_combine(self, first: float, second: float) -> bool:
        """Both must scale the same way, since an overflow or underflow between them would else be lost."""
        if 1 in (first, second):
            return True
        same_way = min(first, second) > 1 or max(first, second) < 1
        is_normal = float(_FLOAT32.smallest_normal) <= first * second <= float(_FLOAT32.max)
        return same_way and is_normal and not self.keep_rounding

    def _without_negation(self, op: Op) -> Op | None:
        """a + -b and -b + a are a - b, and a - -b is a + b."""
        if op.name not in ("Add", "Sub"):
            return None
        orders = (op.args, op.args[::-1]) if op.name == "Add" else (op.args,)
        for kept, negated in orders:
            negation = self._absorbable(negated)
            if negation is not None and _factor(negation) == -1:
                return Op("Sub" if op.name == "Add" else "Add", op.dst, (kept, negation.args[0]))
        return None
