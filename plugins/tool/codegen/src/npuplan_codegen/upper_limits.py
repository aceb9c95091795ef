"""Upper limits of a kernel's integers, which show that some branches are always taken."""

from __future__ import annotations

import math

from npuplan.expr import Expr, Num, ceil_div, terms_of


class UpperLimits:
    """It follows only operations that never fall when an operand rises, so signs do not matter."""

    def __init__(self) -> None:
        self._of_variables: dict[Expr, float] = {}

    def note(self, variable: Expr, value: Num) -> None:
        self._of_variables[variable] = self._limit(value)

    def ensure(self, condition: Expr) -> bool:
        """Whether it is `value <= number`, and holds for every value."""
        if condition.op != "le" or isinstance(condition.args[1], Expr):
            return False
        value, number = condition.args
        return bool(self._limit(value) <= number)

    def _limit(self, value: Num) -> float:
        if not isinstance(value, Expr):
            return value
        if value.real:
            return math.inf
        if value.op in ("min", "max"):
            return (min if value.op == "min" else max)(map(self._limit, value.args))
        if value.op == "sum":
            terms = [weight * self._limit(term) if weight > 0 else math.inf for weight, term in terms_of(value)]
            return sum(terms, start=self._limit(value.args[0]))
        if value.op in ("ceildiv", "floordiv") and isinstance(value.args[1], int) and value.args[1] > 0:
            dividend = self._limit(value.args[0])
            return self._limit(ceil_div(dividend, value.args[1])) if math.isfinite(dividend) else dividend
        return self._of_variables.get(value, math.inf)
