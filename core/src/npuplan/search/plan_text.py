"""A plan as text that a person can act on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from npuplan.configs import pairs_text
from npuplan.ir.tensor import tensor_text
from npuplan.search import error_bands
from npuplan.search.timing_text import advice_lines, busy_lines, explain_bound, time_text

if TYPE_CHECKING:
    from npuplan.search.result import Plan
    from npuplan.search.split_plan import SplitPlan

_CALIBRATIONS = {
    "measured": "fitted on timings of this kind of kernel on this SoC",
    "architecture": "fitted on related kernels or SoCs, not on this operator on this SoC",
    "none": "not fitted on any timing of this kind of kernel; use it to compare tilings, not as a time",
}
_BAND_CASES = {
    error_bands.MEASURED: "from tests on operators that were timed on the same SoC",
    error_bands.NEW_CHIP: "from tests on operators that were timed on other SoCs only",
    error_bands.NEW_OPERATOR: "from tests on operators that were never timed",
}


def _time(plan: Plan, cycles: float) -> str:
    return time_text(cycles, plan.clock_mhz)


def _tiling(plan: Plan) -> str:
    return pairs_text({"schedule": plan.schedule, **plan.tiling})


def _call(plan: Plan) -> str:
    return " ".join([plan.op, *map(tensor_text, plan.inputs), "->", *map(str, plan.outputs or ["nothing"])])


def _target_row(plan: Plan) -> tuple[str, str]:
    return "Target", f"{plan.soc or 'no SoC name'}, architecture {plan.npu_arch}, {plan.cache} L2"


def _time_row(plan: Plan) -> tuple[str, str]:
    if plan.why_untimed:
        return "Time", f"unknown: {plan.why_untimed}"
    band = f" (80% band {plan.band_us[0]:,.2f} to {plan.band_us[1]:,.2f})" if plan.band_us else ""
    whose = " for the stock kernel" if plan.stock else ""
    return "Time", f"{_time(plan, plan.cycles)} predicted{whose}{band}"


def _calibration_row(plan: Plan) -> tuple[str, str]:
    return "Calibration", f"{plan.calibration}: {_CALIBRATIONS[plan.calibration]}"


def _band_rows(plan: Plan) -> list[tuple[str, str]]:
    band = plan.job.evidence.band
    if not (band and plan.band_case and plan.time_us):
        return []
    text = _BAND_CASES[plan.band_case]
    if band.timed_us and band.outside_widening and error_bands.doublings_outside(plan.time_us, band.timed_us):
        shortest, longest = band.timed_us
        nearest = shortest if plan.time_us < shortest else longest
        text += f"; widened, as the nearest timing is {nearest:,.1f} us"
    return [("Band", text)]


def gain_text(plan: Plan) -> str | None:
    """What the best tiling saves of a stock kernel's time. None if the error of the prediction is unknown."""
    if plan.gain_cycles is None:
        return None
    if not plan.gain_cycles:
        return "none that exceeds the error of the prediction"
    return f"the best tiling saves {_time(plan, plan.gain_cycles)} ({plan.gain_cycles / plan.cycles:.0%})"


def _aligned(rows: Sequence[tuple[str, str]]) -> list[str]:
    return [f"  {name:<12}{value}" for name, value in rows]


def plan_text(plan: Plan, ranked: Sequence[Plan] = ()) -> str:
    """The report of `plan`, and a line for each of the `ranked` plans."""
    return "\n".join([_call(plan), *_kernel_lines(plan), *_ranking_lines(plan, ranked)])


def split_plan_text(plan: SplitPlan, ranked: Sequence[Plan] = ()) -> str:
    """The total, and then the report of each kernel."""
    calls = plan.sequence.calls
    times = " + ".join(_time(each, each.cycles) for each in plan.kernels)
    rows = [
        _target_row(plan),
        _time_row(plan),
        ("Kernels", f"{len(calls)}: {times}"),
        ("Results", ", ".join(each.name for each in plan.sequence.outputs)),
        ("Workspace", f"{plan.workspace_bytes:,} bytes, with the tensors between the kernels"),
        _calibration_row(plan),
    ]
    lines = [_call(plan), *_aligned(rows)]
    for number, (call, kernel) in enumerate(zip(calls, plan.kernels, strict=True), 1):
        lines += ["", f"Kernel {number} of {len(calls)}: {call.formula_text}", *_kernel_lines(kernel)]
    return "\n".join([*lines, *_ranking_lines(plan, ranked)])


def _kernel_lines(plan: Plan) -> list[str]:
    if plan.why_untimed:
        return _aligned([("Tiling", _tiling(plan)), _time_row(plan)])
    launch = f"block dim {plan.block_dim}, tiling key {plan.tiling_key}, workspace {plan.workspace_bytes:,} bytes"
    rows = [
        _target_row(plan),
        _time_row(plan),
        ("Bound", f"{plan.bound}: {explain_bound(plan.bound)}"),
        ("Tiling", _tiling(plan)),
        ("Launch", launch),
        _calibration_row(plan),
        *_band_rows(plan),
    ]
    if plan.attrs:
        rows.insert(0, ("Attributes", pairs_text(plan.attrs)))
    if plan.stock:
        rows.append(
            ("Overhead", f"{_time(plan, plan.overhead_cycles)} of it is fitted overhead, which no tiling saves")
        )
    if gain := gain_text(plan):
        rows.append(("Gain", gain))
    if plan.fusion:
        apart, saved = (_time(plan, plan.fusion[name]) for name in ("separate_cycles", "saved_cycles"))
        kernels = plan.fusion["kernels"]
        unfused = "a built-in operator takes" if kernels == 1 else f"{kernels} separate kernels take"
        rows.append(("Fusion", f"saves {saved} of the {apart} that {unfused}"))
    rows += [("Note", note) for note in plan.notes]
    lines = _aligned(rows)
    lines += busy_lines(plan.pipes, plan.parts, plan.cycles, plan.clock_mhz)
    if plan.scheduled:
        lines += advice_lines(plan.scheduled)
    for memory, use in plan.buffers.items():
        lines += ["", f"{memory}: {use['used']:,} of {use['capacity']:,} bytes"]
        width = max(len(each["name"]) for each in use["buffers"])
        lines += [f"  {each['name']:<{width}}  {each['copies']} x {each['bytes']:,}" for each in use["buffers"]]
    return lines


def _ranking_lines(plan: Plan, ranked: Sequence[Plan]) -> list[str]:
    if plan.candidates:
        return _candidate_lines(plan)
    lines = [f"  {i:>2} {_time(each, each.cycles):>14}  {_tiling(each)}" for i, each in enumerate(ranked, 1)]
    return ["", "Distinct good tilings", *lines] if ranked else []


def _candidate_lines(plan: Plan) -> list[str]:
    """Each combination, with the choices that the search made for it, or the reason why it is illegal."""
    width = max(len(pairs_text(each["pins"])) for each in plan.candidates)
    lines = ["", "Your candidates"]
    for place, each in enumerate(plan.candidates, 1):
        pins = pairs_text(each["pins"]).ljust(width)
        if each["why_illegal"]:
            lines.append(f"  {'-':>2} {'illegal':>14}  {pins}  {each['why_illegal']}")
        else:
            others = {name: value for name, value in each["tiling"].items() if name not in each["pins"]}
            lines.append(f"  {place:>2} {_time(plan, each['cycles']):>14}  {pins}  with {pairs_text(others)}")
    return lines
