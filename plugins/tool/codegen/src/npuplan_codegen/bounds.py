"""A lower bound on a tiling's cycles from its outer choices alone, so that the host can skip the inner ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping

from npuplan.chip import Estimate
from npuplan.expr import Expr, Num, maximum, minimum, total

# Quotients are opened before they are rounded or replaced, so that a count of tiles cancels their mean length.
_ORDER = ("mul", "div", "sum", "max", "min", "where", "ceildiv", "var")


def least_cycles(estimate: Estimate, is_open: Callable[[Expr], bool], lows: Mapping[str, Num]) -> Num:
    """The launch and the busiest pipe, whatever the values that are still open. `lows` are the knobs' least.

    It rests on what holds of every estimate: no pipe outlasts its core, and no count or cost is negative.
    """

    @functools.cache
    def least(factors: tuple[Num, ...], divisors: tuple[Num, ...]) -> Num:
        """Of the product of `factors` over that of `divisors`."""
        for each in divisors:
            if each in factors:
                return least(_without(factors, each), _without(divisors, each))
            if isinstance(each, Expr) and is_open(each) and (parts := _product(each)):
                return least(factors, _without(divisors, each) + parts)
        unknown = [each for each in factors if isinstance(each, Expr) and is_open(each)]
        if not unknown:
            undecided = any(isinstance(each, Expr) and is_open(each) for each in divisors)
            return 0 if undecided else math.prod(factors) / math.prod(divisors)
        if any(each.op not in _ORDER for each in unknown):
            return 0
        node = min(unknown, key=lambda each: _ORDER.index(each.op))
        rest, args = _without(factors, node), node.args
        if node.op in ("div", "ceildiv"):
            return least((*rest, args[0]), (*divisors, args[1]))
        if parts := _product(node):
            return least(rest + parts, divisors)
        if node.op == "var":
            return least((*rest, lows.get(args[0], 0)), divisors)
        if node.op == "sum":
            terms = [(args[0], 1), *zip(args[1::2], args[2::2], strict=True)]
            if any(weight < 0 for weight, _ in terms):
                return 0
            return total(weight * least((*rest, term), divisors) for weight, term in terms if weight)
        arms = [least((*rest, arm), divisors) for arm in args[-2:]]
        return _largest(arms) if node.op == "max" else 0 if 0 in arms else minimum(*arms)

    busiest = _largest([least((cycles,), ()) for cycles in estimate.pipes.values()])
    return least((estimate.parts["launch"],), ()) + busiest if isinstance(busiest, Expr) else 0


def _largest(values: list[Num]) -> Num:
    return maximum(*([each for each in values if each != 0] or [0]))


def _without(values: tuple[Num, ...], one: Num) -> tuple[Num, ...]:
    at = values.index(one)
    return values[:at] + values[at + 1 :]


def _product(node: Expr) -> tuple[Num, ...]:
    """Its factors, if it is a product."""
    scaled = node.op == "sum" and len(node.args) == 3 and not node.args[0] and node.args[1] > 0
    return node.args[1:] if scaled else node.args if node.op == "mul" else ()
