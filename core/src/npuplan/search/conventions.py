"""The choice among tilings that the model cannot tell apart: the one that keeps its schedule's conventions wins.

A tiling's score is its cycles times its handicap, and every search and ranking takes the lowest score first.
"""

from __future__ import annotations

from npuplan.ir.expr import Num, eq, every, minimum, total, var, where
from npuplan.ir.kernel import Kernel

# A kernel's time repeats within 2 to 4% between runs, so a smaller predicted gain could not even be measured.
SHARE_PER_CONVENTION = 0.02
MOST_SHARE = 0.04


def handicap(kernel: Kernel) -> Num:
    """From 1 to 1 + MOST_SHARE. The vendor's own tiling has none, so a best plan is never predicted to lose to it."""
    if not kernel.conventions:
        return 1
    shares = total(where(kept, 0, SHARE_PER_CONVENTION) for kept, _ in kernel.conventions)
    as_vendor = [eq(var(knob.name), knob.stock) for knob in kernel.knobs if knob.stock is not None]
    is_vendors = every(kernel.stock, *as_vendor) if as_vendor else 0
    return where(is_vendors, 1, 1 + minimum(shares, MOST_SHARE))
