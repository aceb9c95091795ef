"""What a plan says of schedules whose results can be wrong. No search takes one, unless it is pinned by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from npuplan.errors import TilingError, UnsupportedError
from npuplan.ir.expr import substitute
from npuplan.ir.kernel import Kernel
from npuplan.search.timing_text import time_text

if TYPE_CHECKING:
    from npuplan.search.result import Plan


def inexact_notes(plan: Plan) -> list[str]:
    """That the plan's own schedule is inexact, or else which inexact ones would be faster."""
    if plan.kernel.why_inexact:
        note = _warning(plan.kernel)
        return [f"{note}; the best plan is exact, and may be slower than this one" if plan.stock else note]
    if plan.stock:
        return []
    notes = []
    for kernel in plan.job.kernels:
        rival = _pinned_plan(plan, kernel) if kernel.why_inexact else None
        if rival and rival.cycles < plan.cycles:
            notes.append(f"{_warning(kernel)}; it would take {time_text(rival.cycles, plan.clock_mhz)}")
    return notes


def _warning(kernel: Kernel) -> str:
    name = kernel.name
    return f"the {name} schedule is inexact ({kernel.why_inexact}), so only --tiling schedule={name} chooses it"


def _pinned_plan(plan: Plan, kernel: Kernel) -> Plan | None:
    """None if the schedule cannot serve the plan's sizes."""
    if not substitute(kernel.applies, plan.job.problem.sizes):
        return None
    try:
        return plan.job.plans({"schedule": kernel.name}, plan.cache)[0]
    except (TilingError, UnsupportedError):
        return None
