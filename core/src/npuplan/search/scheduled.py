"""The time of a hand-written kernel's plan, from the event scheduler."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from npuplan.ir.tensor import is_array
from npuplan.plugins.tools import SIMULATOR
from npuplan.search.first_block import overheads_of
from npuplan.search.loads import InputLoads, SimulatedLoads
from npuplan.search.planner import with_time, without_time
from npuplan.search.result import Plan
from npuplan.search.timing import Timing, time_calls, times_calls
from npuplan.search.unroll import MAX_CALLS, Unroller


def _unroller(plan: Plan, inputs: Sequence[Any]) -> Unroller:
    """It reads loaded values straight from the arrays where it can, as a run of the simulator takes longer."""
    kernel = plan.kernel
    target = plan.job.target
    unroller = Unroller(kernel, target, plan.values, InputLoads(kernel, target, inputs))
    has_values = len(inputs) == len(plan.inputs) and all(map(is_array, inputs))
    if unroller.needs_data and has_values and SIMULATOR.is_installed(target.registry):
        returned = SIMULATOR.load(target.registry).returned_scalars(kernel, target, inputs, plan.values)
        return Unroller(kernel, target, plan.values, SimulatedLoads(returned))
    return unroller


def with_scheduled_time(plan: Plan, inputs: Sequence[Any]) -> Plan:
    """The plan with the scheduler's time. Where its calls cannot be listed, it keeps the closed form's."""
    target = plan.job.target
    if not times_calls(target.chip_model):
        return plan
    unroller = _unroller(plan, inputs)
    if unroller.needs_data and plan.why_untimed:
        return plan
    launch = unroller.launch()
    if launch.is_cut:
        too_long = f"{plan.op} issues more than {MAX_CALLS:,} calls, which is too many to time one by one"
        if plan.why_untimed:
            return without_time(replace(plan, scheduled=Timing.untimed(plan.op, plan.block_dim, target, too_long)))
        return replace(plan, time_note=f"{too_long}; this time is the closed form's, which does not follow flags")
    warm = plan.cache == "warm"
    timing = time_calls(launch, target, warm, overheads_of(plan))
    if timing.why_untimed:
        return plan if plan.why_untimed else without_time(replace(plan, scheduled=timing))
    own_cycles = time_calls(launch, target, warm).cycles if plan.stock else timing.cycles
    return with_time(plan, timing, max(timing.cycles - own_cycles, 0))
