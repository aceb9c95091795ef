"""What can be said of a schedule before its tilings are priced: whether any is legal, and how fast the best can be.

The planner and the emitted host search prune with these expressions, which never rule out a winner.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from npuplan.ir.expr import Expr, Num, every, maximum, minimum, var, variables, where
from npuplan.ir.kernel import Kernel, Knob
from npuplan.search.bounds import Bounds
from npuplan.search.pricing import Estimate
from npuplan.search.space import conditions, in_range

if TYPE_CHECKING:
    from npuplan.hardware.chips import Soc

_LEAST_BYTES_PER_UNIT = 2.0**-53  # keeps a divisor above 0, and still allows every whole number that a double holds


def depends_on_free_knobs(kernel: Kernel, pinned: Collection[str] = ()) -> Callable[[Expr], bool]:
    """The test of what is open before any knob is chosen."""
    free = {knob.name for knob in kernel.knobs if knob.name not in pinned}

    @functools.cache
    def is_open(value: Expr) -> bool:
        if value.op == "var":
            return value.args[0] in free
        return any(is_open(operand) for operand in value.args if isinstance(operand, Expr))

    return is_open


def may_be_legal(kernel: Kernel, soc: Soc, pinned: Collection[str] = ()) -> Num:
    """A condition on the sizes and the pinned knobs. Where it is false, no tiling is legal."""
    bounds = Bounds(kernel.knobs, depends_on_free_knobs(kernel, pinned))
    required = [in_range(knob, knob.name in pinned) for knob in kernel.knobs]
    required += [met for met, _ in conditions(kernel, soc)]
    may_hold = every(*map(bounds.may_hold, required))
    return where(bounds.premise, may_hold, 1)


def floors(estimate: Estimate) -> tuple[Num, ...]:
    """What the chip model states that the cycles are never below."""
    return estimate.floors.get(estimate.cycles, ())


def least_cycles(kernel: Kernel, soc: Soc, estimate: Estimate, is_open: Callable[[Expr], bool]) -> tuple[Num, ...]:
    """Cycles that no legal open choice can beat: one bound for each floor of which something can be proved."""
    knobs = [_within_memory(knob, kernel, soc, is_open) for knob in kernel.knobs]
    found = []
    for floor in floors(estimate):
        bounds = Bounds(knobs, is_open)  # one each, so that a false premise spoils no other floor
        least = bounds.least(floor)
        if least != -math.inf:
            found.append(where(bounds.premise, least, 0))
    return tuple(found)


def _within_memory(knob: Knob, kernel: Kernel, soc: Soc, is_open: Callable[[Expr], bool]) -> Knob:
    """The knob, with a range that ends where a memory is full. That bounds the number of calls from below."""
    value = var(knob.name, multiple=knob.multiple)
    if not is_open(value) or isinstance(knob.low, Expr) or knob.low < 1:
        return knob
    high = knob.high
    for memory, used in kernel.used().items():
        if knob.name not in variables(used):
            continue
        bounds = Bounds(kernel.knobs, is_open)
        bytes_per_unit = bounds.least(used / value)
        if bytes_per_unit not in (0, -math.inf) and bounds.premise == 1:
            high = minimum(high, soc.memories.get(memory, 0) / maximum(bytes_per_unit, _LEAST_BYTES_PER_UNIT))
    return replace(knob, high=high)
