"""A lower bound on a tiling's cycles from its outer choices alone, so that the host can skip the inner ones.

It rests on what holds of every estimate: no pipe outlasts its core, no count or cost is negative, and a loop that is
priced runs at least once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import TypeGuard

from npuplan.expr import Expr, Num, maximum, minimum, substitute, total, where
from npuplan.pricing import Estimate

Factors = tuple[Num, ...]
# Quotients are opened before they are rounded or replaced, so that a count of tiles cancels their mean length.
_ORDER = ("sum", "max", "min", "where", "ceildiv", "var")
_MAX_PARTS = 600  # products of sums multiply out without limit; parts past this many are bounded by 0


class Bounds:
    """`is_open` says whether a value depends on an inner choice, and `lows` are the knobs' least values."""

    def __init__(self, is_open: Callable[[Expr], bool], lows: Mapping[str, Num]) -> None:
        self.is_open, self.lows, self.budget = is_open, lows, _MAX_PARTS
        self.least, self.exact = functools.cache(self._least), functools.cache(self._exact)

    def cycles(self, estimate: Estimate, fixed: float) -> Num:
        """Beside `fixed` cycles of the launch."""
        busiest = _largest([self.least((cycles,)) for cycles in estimate.pipes.values()])
        launch, whole = (self.least((each - fixed,)) for each in (estimate.parts["launch"], estimate.cycles))
        return _largest([launch + busiest, whole])

    def _open(self, value: Num) -> TypeGuard[Expr]:
        return isinstance(value, Expr) and self.is_open(value)

    def _cancelled(self, factors: Factors, divisors: Factors) -> tuple[Factors, Factors]:
        """The same quotient, with open products and quotients taken apart and like factors struck out."""
        above, below = list[Num](), list[Num]()
        pending = [*((each, above, below) for each in factors), *((each, below, above) for each in divisors)]
        for value, side, other in pending:
            if not self._open(value) or not (value.op == "div" or _product(value)):
                other.remove(value) if value in other else side.append(value)
            elif value.op == "div":
                pending += [(value.args[0], side, other), (value.args[1], other, side)]
            else:
                pending += [(each, side, other) for each in _product(value)]
        return tuple(above), tuple(below)

    def _exact(self, value: Num) -> Num:
        """The value with nothing open in it, if all that cancels; else the value as it is."""
        if not self._open(value) or value.op == "var":
            return value
        if value.op == "div" or _product(value):
            above, below = ([*map(self.exact, side)] for side in self._cancelled((value,), ()))
            return value if any(map(self._open, above + below)) else _quotient(above, below)
        parts = {each: self.exact(each) for each in value.args if isinstance(each, Expr)}
        return value if any(map(self._open, parts.values())) else substitute(value, {}, parts)

    def _least(self, factors: Factors, divisors: Factors = ()) -> Num:
        """Of the product of `factors` over that of `divisors`."""
        above, below = ([*map(self.exact, side)] for side in self._cancelled(factors, divisors))
        unknown, under = ([each for each in side if self._open(each)] for side in (above, below))
        if len(unknown + under) < len(above + below):
            known = ([each for each in side if not self._open(each)] for side in (above, below))
            return self.least(tuple(unknown), tuple(under)) * _quotient(*known)
        self.budget -= 1
        if not unknown or self.budget < 0 or any(each.op not in _ORDER for each in unknown):
            return int(not above + below)
        node = min(unknown, key=lambda each: _ORDER.index(each.op))
        above.remove(node)

        def instead(factor: Num, *divisor: Num) -> Num:
            return self.least((*above, factor), (*below, *divisor))

        if node.op == "var":
            return instead(self.lows.get(node.args[0], 0))
        if node.op == "ceildiv":
            return instead(*node.args)
        if node.op == "sum":
            terms = _terms(node)
            if all(weight > 0 for weight in terms.values()):
                return total(weight * instead(term) for term, weight in terms.items())
            parts = [w * (self.least((term,)) if w > 0 else self._most(term)) for term, w in terms.items()]
            return 0 if -math.inf in parts else instead(maximum(total(parts), 0))
        arms = [instead(arm) for arm in node.args[-2:]]
        if node.op == "where" and not self._open(node.args[0]):
            return where(node.args[0], *arms)
        return _largest(arms) if node.op == "max" else 0 if 0 in arms else minimum(*arms)

    def _most(self, value: Num) -> Num:
        if not self._open(value := self.exact(value)):
            return value
        falls = value.op == "div" and not self._open(value.args[0])
        return value.args[0] / smallest if falls and (smallest := self.least(value.args[1:])) != 0 else math.inf


def _terms(node: Expr) -> dict[Num, float]:
    """A sum's weights by term, without any pair `trips * step - step`, which is never negative."""
    terms: dict[Num, float] = {1: node.args[0], **dict(zip(node.args[2::2], node.args[1::2], strict=True))}
    for term, weight in [*terms.items()]:
        repeated = isinstance(term, Expr) and term.op == "mul" and term.args[0].op == "ceildiv" and term.args[1]
        if repeated is not False and -weight <= terms.get(repeated, 0) < 0:
            terms[term] = terms[repeated] = 0
    return {term: weight for term, weight in terms.items() if weight}


def _quotient(above: list[Num], below: list[Num]) -> Num:
    return math.prod(above) / math.prod(below) if below else math.prod(above)


def _largest(values: list[Num]) -> Num:
    return maximum(*([each for each in values if each != 0] or [0]))


def _product(node: Expr) -> Factors:
    """Its factors, if it is a product."""
    scaled = node.op == "sum" and len(node.args) == 3 and not node.args[0] and node.args[1] > 0
    return node.args[1:] if scaled else node.args if node.op == "mul" else ()
