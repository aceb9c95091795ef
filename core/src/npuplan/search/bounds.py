"""Lower and upper bounds of an expression in which some knobs are still open.

A bound is itself an expression, of the sizes and of the knobs that are already chosen. It holds for every value that
an open knob may take in its range. Where no bound can be proved, the result is infinite.

A whole variable (a size, a step or a knob) is taken never to be negative. Nothing else is taken on trust: where a
bound needs the sign of a factor such as `n - 1`, that becomes a premise, to be checked when the bound is evaluated.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeGuard

from npuplan.ir.expr import (
    Expr,
    Num,
    ceil_div,
    either,
    every,
    is_real,
    maximum,
    minimum,
    nodes,
    substitute,
    terms_of,
    total,
    where,
)
from npuplan.ir.kernel import Knob
from npuplan.ir.operations import CONDITIONS

Factors = tuple[Num, ...]

# Which factor of a product is bounded first. Sums are multiplied out before a quotient loses its rounding or a knob
# is replaced, so that a count of tiles cancels their mean length. Of two alike, the larger is first, since the other
# may cancel against a part of it.
_EXPANSION_ORDER = ("sum", "max", "min", "where", "ceildiv", "var")
# These give no negative result unless an operand is negative.
_KEEPS_SIGN = ("sum", "mul", "div", "floordiv", "ceildiv", "mod", "min", "pow")
# Products of sums multiply out without limit. Past this many products, each gets only its sign for a bound.
# Our own choice: it limits the time to derive a bound, and can only make one weaker.
_MAX_PRODUCTS = 600
# The same for products within products, each of which takes about ten frames of Python's stack. Our own choice too.
_MAX_NESTING = 48
# Relative. A bound and its value are computed in different orders, each with errors near 1e-16 a step.
ROUNDING_ERROR = 1e-9


class Bounds:
    """`is_open` says whether an expression depends on a choice that is not made yet."""

    def __init__(self, knobs: Iterable[Knob], is_open: Callable[[Expr], bool]) -> None:
        self._knobs = {knob.name: knob for knob in knobs}
        self._is_open = is_open
        self._products_left = _MAX_PRODUCTS
        self._nesting = 0
        self._premises: list[Num] = []
        self._least_quotient = functools.cache(self._derive_least_quotient)
        self._most = functools.cache(self._derive_most)
        self._less = functools.cache(self._derive_less)
        self._simplified = functools.cache(self._simplify)
        self._never_negative = functools.cache(self._prove_never_negative)
        self._size = functools.cache(_size)

    @property
    def premise(self) -> Num:
        """The condition under which the bounds that were given so far hold."""
        return every(*self._premises)

    def is_open(self, value: Num) -> TypeGuard[Expr]:
        return isinstance(value, Expr) and self._is_open(value)

    def least(self, value: Num) -> Num:
        """What `value` is never below."""
        return self._least_quotient((value,), ()) if self.is_open(value) else value

    def most(self, value: Num) -> Num:
        """What `value` is never above."""
        return self._most(value) if self.is_open(value) else value

    def may_hold(self, condition: Num) -> Num:
        """A condition that is false only if `condition` is false for every open choice."""
        if not self.is_open(condition):
            return condition
        if condition.op == "and":
            return every(*map(self.may_hold, condition.args))
        if condition.op == "or":
            return either(*map(self.may_hold, condition.args))
        if condition.op not in ("lt", "le"):
            return 1
        left, right = self.least(condition.args[0]), self.most(condition.args[1])
        if left == -math.inf or right == math.inf:
            return 1
        if is_real(left) or is_real(right):  # a rounding error must not rule out a tiling that just fits
            right += ROUNDING_ERROR * maximum(right, -right)
        return left <= right

    def _ensure_not_negative(self, value: Num) -> bool:
        """Prove it, or make it a premise. False if neither can be done."""
        if self._never_negative(value):
            return True
        premise = self.least(value) >= 0
        if premise == 0:
            return False
        self._premises.append(premise)
        return True

    def _prove_never_negative(self, value: Num) -> bool:
        if not isinstance(value, Expr):
            return value >= 0
        if value.op in CONDITIONS:
            return True
        if value.op == "var":
            return not value.real
        if value.op == "max":
            return any(map(self._never_negative, value.args))
        if value.op == "where":
            return all(map(self._never_negative, _arms(value)))
        return value.op in _KEEPS_SIGN and all(map(self._never_negative, value.args))

    def _cancelled(self, factors: Factors, divisors: Factors) -> tuple[list[Num], list[Num]]:
        """The same quotient, with open products and quotients taken apart and like factors struck out."""
        above: list[Num] = []
        below: list[Num] = []

        def put(value: Num, side: list[Num], other_side: list[Num]) -> None:
            if self.is_open(value) and value.op == "div":
                put(value.args[0], side, other_side)
                put(value.args[1], other_side, side)
            elif self.is_open(value) and _factors(value):
                for factor in _factors(value):
                    put(factor, side, other_side)
            elif value in other_side:
                other_side.remove(value)
            else:
                side.append(value)

        for factor in factors:
            put(factor, above, below)
        for divisor in divisors:
            put(divisor, below, above)
        return [self._simplified(each) for each in above], [self._simplified(each) for each in below]

    def _simplify(self, value: Num) -> Num:
        """The value with nothing open in it, if all that is open cancels; else the value as it is."""
        if not self.is_open(value) or value.op == "var":
            return value
        if value.op == "div" or _factors(value):
            above, below = self._cancelled((value,), ())
            return value if any(map(self.is_open, above + below)) else _quotient(above, below)
        operands: dict[Expr, Num] = {}
        for operand in value.args:
            if isinstance(operand, Expr):
                operands[operand] = self._simplified(operand)
                if self.is_open(operands[operand]):
                    return value
        return substitute(value, {}, operands)

    def _derive_least_quotient(self, factors: Factors, divisors: Factors) -> Num:
        """A lower bound of the product of `factors` over the product of `divisors`."""
        above, below = self._cancelled(factors, divisors)
        open_above = [each for each in above if self.is_open(each)]
        open_below = [each for each in below if self.is_open(each)]
        if not open_above and not open_below:
            return _quotient(above, below)
        # A product grows with each factor only if the others are not negative. A lone factor may have any sign.
        is_lone = len(above) == 1 and not below
        if not is_lone and not all(map(self._ensure_not_negative, above + below)):
            return -math.inf
        by_sign = 0 if not is_lone or self._never_negative(above[0]) else -math.inf

        scale_above = [each for each in above if not self.is_open(each)]
        scale_below = [each for each in below if not self.is_open(each)]
        if scale_above or scale_below:
            unscaled = self._least_quotient(tuple(open_above), tuple(open_below))
            return by_sign if unscaled == -math.inf else unscaled * _quotient(scale_above, scale_below)
        if not open_above:
            highs = [self.most(each) for each in open_below]
            return 0 if math.inf in highs or 0 in highs else _quotient([], highs)

        self._products_left -= 1
        is_spent = self._products_left < 0 or self._nesting >= _MAX_NESTING
        if is_spent or any(each.op not in _EXPANSION_ORDER for each in open_above):
            return by_sign
        factor = min(open_above, key=lambda each: (_EXPANSION_ORDER.index(each.op), -self._size(each)))
        above.remove(factor)
        self._nesting += 1
        bound = self._least_with(factor, tuple(above), tuple(below))
        self._nesting -= 1
        return by_sign if bound == -math.inf else bound

    def _least_with(self, factor: Expr, others: Factors, divisors: Factors) -> Num:
        """A lower bound of `factor * others / divisors`, where only `factor` may be negative."""

        def in_its_place(smaller: Num) -> Num:
            return -math.inf if smaller == -math.inf else self._least_quotient((*others, smaller), divisors)

        if factor.op == "var":
            knob = self._knobs.get(factor.args[0])
            return in_its_place(knob.low) if knob else -math.inf
        if factor.op == "ceildiv":
            dividend, divisor = factor.args
            unrounded = self._least_quotient((*others, dividend), (*divisors, divisor))
            if others or divisors or unrounded == -math.inf:
                return unrounded
            return maximum(unrounded, where(unrounded > 0, 1, unrounded))  # anything positive rounds up to 1 or more
        if factor.op == "sum":
            terms = _terms(factor)
            if all(weight > 0 for weight, _ in terms):
                return _sum([(weight, in_its_place(term)) for weight, term in terms], unbounded=-math.inf)
            cancelled = self._without_subtractions(factor)
            if cancelled is not None:
                return in_its_place(cancelled)
            if any(weight < 0 and self.most(term) == math.inf for weight, term in terms):
                return -math.inf
            ends = [(weight, self.least(term) if weight > 0 else self.most(term)) for weight, term in terms]
            return in_its_place(_sum(ends, unbounded=-math.inf))
        arms = [in_its_place(arm) for arm in _arms(factor)]
        if factor.op == "max":
            return largest(arms)
        if -math.inf in arms:
            return -math.inf
        if factor.op == "where" and not self.is_open(factor.args[0]):
            return where(factor.args[0], *arms)
        return 0 if 0 in arms and all(map(self._never_negative, arms)) else minimum(*arms)

    def _without_subtractions(self, difference: Expr) -> Num | None:
        """What a sum is never below, with each open term that it subtracts taken out of another of its terms.

        A pipelined loop takes `trips * period + first_pass - period`. Apart, those terms have no useful bound.
        """
        weights = {term: weight for weight, term in _terms(difference) if weight < 0 and self.is_open(term)}
        if set(weights.values()) != {-1}:
            return None
        rest = total([difference, *weights])
        for term in sorted(weights, key=self._size, reverse=True):  # a larger term may hold a smaller one
            smaller = self._less(rest, term)
            if smaller is None:
                return None
            rest = smaller
        return rest

    def _derive_less(self, value: Num, part: Num) -> Num | None:
        """What `value - part` is never below, if `part` is a term or a factor somewhere in `value`."""
        if value is part:
            return 0
        if not isinstance(value, Expr):
            return None
        if value.op == "mul" and part in value.args:
            times: Num = value.args[0] if value.args[1] is part else value.args[1]
            return (times - 1) * part
        if value.op == "max":
            arms = [self._less(arm, part) for arm in value.args]
            found = [arm for arm in arms if arm is not None]
            return maximum(*found) if found else None
        if value.op == "sum":
            for weight, term in terms_of(value):
                smaller = self._less(term, part) if weight == 1 else None
                if smaller is not None:
                    return value - term + smaller
        return None

    def _derive_most(self, value: Expr) -> Num:
        simplified = self._simplified(value)
        if not self.is_open(simplified):
            return simplified
        if value.op in CONDITIONS:
            return 1
        if value.op == "var":
            knob = self._knobs.get(value.args[0])
            return self.most(knob.high) if knob else math.inf
        if value.op == "sum":
            ends = [(weight, self.most(term) if weight > 0 else self.least(term)) for weight, term in _terms(value)]
            return _sum(ends, unbounded=math.inf)
        if value.op == "min":
            finite = [end for end in map(self.most, value.args) if end != math.inf]
            return minimum(*finite) if finite else math.inf
        if value.op in ("max", "where"):
            arms = [self.most(arm) for arm in _arms(value)]
            return math.inf if math.inf in arms else maximum(*arms)
        if not all(map(self._never_negative, value.args)):
            return math.inf
        if value.op == "mul":
            factors = [self.most(factor) for factor in value.args]
            return math.inf if math.inf in factors else math.prod(factors)
        if value.op in ("div", "floordiv", "ceildiv"):
            dividend, divisor = self.most(value.args[0]), self.least(value.args[1])
            # A divisor's bound may be 0 where the divisor is not, so only a number, or the divisor itself, will do.
            is_positive = divisor is value.args[1] or (not isinstance(divisor, Expr) and divisor > 0)
            if dividend != math.inf and is_positive:
                return ceil_div(dividend, divisor) if value.op == "ceildiv" else dividend / divisor
        return math.inf


def largest(lower_bounds: Iterable[Num]) -> Num:
    """The best of several lower bounds of one value."""
    finite = [each for each in lower_bounds if each != -math.inf]
    return maximum(*finite) if finite else -math.inf


def _size(value: Num) -> int:
    return len(nodes([value]))


def _terms(node: Expr) -> list[tuple[float, Num]]:
    """The weights and terms of a sum. Its constant is the weight of the term 1."""
    terms: list[tuple[float, Num]] = [(node.args[0], 1), *terms_of(node)]
    return [(weight, term) for weight, term in terms if weight]


def _sum(terms: Sequence[tuple[float, Num]], unbounded: float) -> Num:
    if any(term in (-math.inf, math.inf) for _, term in terms):
        return unbounded
    return total(weight * term for weight, term in terms)


def _arms(node: Expr) -> Factors:
    """The values of which a `min`, a `max` or a `where` takes one."""
    return node.args[1:] if node.op == "where" else node.args


def _factors(node: Expr) -> Factors:
    """The factors of a product, or of one term with a positive weight; none for any other expression."""
    if node.op == "mul":
        return node.args
    if node.op == "sum":
        constant, weight, term, *more_terms = node.args
        if not constant and not more_terms and weight > 0:
            return weight, term
    return ()


def _quotient(above: Sequence[Num], below: Sequence[Num]) -> Num:
    return math.prod(above) / math.prod(below) if below else math.prod(above)
