"""A plan as text that a person can act on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from npuplan.configs import pairs_text
from npuplan.ir.tensor import tensor_text
from npuplan.search.timing_text import advice_lines, busy_lines, explain_bound, time_text

if TYPE_CHECKING:
    from npuplan.search.result import Plan

_CALIBRATIONS = {
    "measured": "fitted on timings of this kind of kernel on this SoC",
    "architecture": "fitted on related kernels or SoCs, not on this operator on this SoC",
    "none": "not fitted on any timing of this kind of kernel; use it to compare tilings, not as a time",
}


def _time(plan: Plan, cycles: float) -> str:
    return time_text(cycles, plan.clock_mhz)


def _tiling(plan: Plan) -> str:
    return pairs_text({"schedule": plan.schedule, **plan.tiling})


def plan_text(plan: Plan, ranked: Sequence[Plan] = ()) -> str:
    """The report of `plan`, and a line for each of the `ranked` plans."""
    call = " ".join([plan.op, *map(tensor_text, plan.inputs), "->", *map(str, plan.outputs or ["nothing"])])
    if plan.why_untimed:
        return f"{call}\n  {'Tiling':<12}{_tiling(plan)}\n  {'Time':<12}unknown: {plan.why_untimed}"
    band = f" (80% band {plan.band_us[0]:,.2f} to {plan.band_us[1]:,.2f})" if plan.band_us else ""
    whose = " for the stock kernel" if plan.stock else ""
    rows = [
        ("Target", f"{plan.soc or 'no SoC name'}, architecture {plan.npu_arch}, {plan.cache} L2"),
        ("Time", f"{_time(plan, plan.cycles)} predicted{whose}{band}"),
        ("Bound", f"{plan.bound}: {explain_bound(plan.bound)}"),
        ("Tiling", _tiling(plan)),
        (
            "Launch",
            f"block dim {plan.block_dim}, tiling key {plan.tiling_key}, workspace {plan.workspace_bytes:,} bytes",
        ),
        ("Calibration", f"{plan.calibration}: {_CALIBRATIONS[plan.calibration]}"),
    ]
    if plan.attrs:
        rows.insert(0, ("Attributes", pairs_text(plan.attrs)))
    if plan.stock:
        rows.append(
            ("Overhead", f"{_time(plan, plan.overhead_cycles)} of it is fitted overhead, which no tiling saves")
        )
    if plan.fusion:
        apart, saved = (_time(plan, plan.fusion[name]) for name in ("separate_cycles", "saved_cycles"))
        kernels = plan.fusion["kernels"]
        unfused = "a built-in operator takes" if kernels == 1 else f"{kernels} separate kernels take"
        rows.append(("Fusion", f"saves {saved} of the {apart} that {unfused}"))
    rows += [("Note", note) for note in plan.notes]
    lines = [call, *(f"  {name:<12}{value}" for name, value in rows)]
    lines += busy_lines(plan.pipes, plan.parts, plan.cycles, plan.clock_mhz)
    if plan.scheduled:
        lines += advice_lines(plan.scheduled)
    for memory, use in plan.buffers.items():
        lines += ["", f"{memory}: {use['used']:,} of {use['capacity']:,} bytes"]
        width = max(len(each["name"]) for each in use["buffers"])
        lines += [f"  {each['name']:<{width}}  {each['copies']} x {each['bytes']:,}" for each in use["buffers"]]
    if ranked:
        lines += ["", "Distinct good tilings"]
        lines += [f"  {i:>2} {_time(each, each.cycles):>14}  {_tiling(each)}" for i, each in enumerate(ranked, 1)]
    return "\n".join(lines)
