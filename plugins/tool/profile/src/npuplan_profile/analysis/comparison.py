"""One kernel's measurement beside its stock and best plans."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from npuplan import Plan, Target
from npuplan.errors import Error
from npuplan.planning import Carried, inexact_notes, tiling_gain
from npuplan.tensor import tensor_text
from npuplan_profile.analysis.findings import Finding
from npuplan_profile.analysis.projection import FAR
from npuplan_profile.analysis.scaling import observed_bound
from npuplan_profile.files.reader import Kernel
from npuplan_profile.pricing.demand import Demand
from npuplan_profile.pricing.lengths import GIVEN
from npuplan_profile.pricing.limits import memory_us, overflows_l2, streaming_us
from npuplan_profile.pricing.runs import Run, slots
from npuplan_profile.pricing.workload import Call, Priced


def measured(kernel: Kernel, moving_us: float = 0) -> Finding:
    """What the row alone shows. `moving_us` is the time of its tensors at the peak bandwidth, if that is known."""
    bound = observed_bound(kernel, moving_us) if kernel.kind == "compute" else None
    timed_calls = kernel.calls - kernel.untimed_calls
    return Finding(
        type=kernel.type,
        name=kernel.name,
        kind=kernel.kind,
        inputs=_inputs(kernel),
        calls=kernel.calls,
        measured_us=kernel.total_us / timed_calls if timed_calls else None,
        total_us=kernel.total_us,
        bound=bound,
        observed_bound=bound,
        untimed_calls=kernel.untimed_calls,
    )


def _inputs(kernel: Kernel) -> tuple[str, ...]:
    """A row's inputs, spelt as a plan's are if they can be read."""
    try:
        return tuple(str(each) for each in slots(kernel.input_shapes, kernel.input_dtypes, "", []) if each)
    except Error:
        pairs = zip(kernel.input_dtypes.lower().split(";"), kernel.input_shapes.split(";"), strict=False)
        return tuple(f"{dtype}:{shape.replace(',', 'x')}" for dtype, shape in pairs if shape)


def compared(call: Call, priced: Priced, target: Target) -> Finding:
    moving_us = memory_us(call.demand.touched_bytes, target.soc)
    finding = measured(call.kernel, moving_us)
    if call.kernel.kind != "compute":
        return finding
    finding = replace(finding, least_us=priced.limits.least_us)
    if isinstance(priced.cache, Carried):
        finding = replace(finding, fetched_bytes=priced.cache.fetched, flushed_bytes=priced.cache.flushed)
    if call.run is None or priced.stock is None:
        return replace(finding, reason=str(call.error or priced.error))
    run = replace(call.run, cache=priced.cache)
    try:
        best = run.plan(target, stock=False)
        settled_us = _settled_us(best, priced.stock, call.demand, target)
    except Error as error:
        return replace(finding, reason=str(error))
    return replace(_with_plans(finding, run, priced.stock, best, settled_us, moving_us), lengths=call.lengths)


def _settled_us(best: Plan, stock: Plan, demand: Demand, target: Target) -> float:
    """A plan may end sooner by leaving its outputs in L2. If it overflows L2, that only delays the next kernel."""
    best_us = best.time_us or 0
    if best_us < (stock.time_us or 0) and overflows_l2(demand, target.soc):
        return max(best_us, streaming_us(best, demand.read_bytes, demand.written_bytes))
    return best_us


def _with_plans(finding: Finding, run: Run, stock: Plan, best: Plan, settled_us: float, moving_us: float) -> Finding:
    stock_us = stock.time_us or 0
    overhead_us = stock_us * max(0.0, stock.overhead_cycles) / (stock.cycles or 1)
    least_us = finding.least_us or 0
    best_us = max(best.time_us or 0, min(max(least_us, settled_us), stock_us))
    # With assumed lengths, the plans are of another problem than the one that was measured.
    has_gain = not run.unknown and _passes_error(stock, best, best_us)
    headroom = max(0.0, stock_us - overhead_us - best_us) / stock_us if has_gain else 0.0
    # Promise no more than the model's saving, or that share of the measurement, and never count on L2 for it.
    measured_us = finding.measured_us or 0
    reachable_us = max(best_us, least_us, moving_us)
    saving_us = max(0.0, min(headroom * stock_us, headroom * measured_us, measured_us - reachable_us))
    if stock_us > FAR * measured_us:  # the kernel that ran is not the slow one that the headroom is of
        saving_us = 0.0
    return replace(
        finding,
        op=run.op,
        inputs=tuple(map(tensor_text, run.inputs)),
        attrs=run.attrs,
        assumed=run.assumed,
        bound=stock.bound,
        stock_us=stock_us,
        overhead_us=overhead_us,
        best_us=best_us,
        tiling=best.tiling,
        headroom=headroom,
        saving_us=saving_us * finding.timed_calls,
        calibration=stock.calibration,
    )


def _passes_error(stock: Plan, best: Plan, best_us: float) -> bool:
    """Whether the gain is beyond the prediction's error, also when the best time has been raised to `best_us`."""
    if tiling_gain(stock, best) <= 0 or not (stock.time_us and best.time_us and best.band_us):
        return False
    _, slowest_us = best.band_us
    tiling_share = 1 - max(stock.overhead_cycles, 0) / stock.cycles
    return stock.time_us * tiling_share > slowest_us * best_us / best.time_us


def prediction_error(planned: Sequence[Finding]) -> float | None:
    """The mean of |stock - measured| / measured, weighted by measured time."""
    measured_us = sum(finding.total_us for finding in planned)
    missed_us = sum(abs((finding.stock_us or 0) * finding.timed_calls - finding.total_us) for finding in planned)
    return missed_us / measured_us if measured_us else None


def inexact_stock(findings: Sequence[Finding], recorded: Sequence[Priced]) -> list[str]:
    """Why a stock kernel beats the best plan, where it does so by giving up exactness."""
    notes = []
    for finding, priced in zip(findings, recorded, strict=True):
        if priced.stock and (finding.best_us or 0) > (finding.stock_us or 0):
            notes += inexact_notes(priced.stock)
    return notes


def unexplained(kernels: Sequence[Finding]) -> list[str]:
    """The ranking promises only what the model explains, so kernels that it far underestimates are pointed out."""
    predicted = [(finding.timed_calls * finding.stock_us, finding) for finding in kernels if finding.stock_us]
    gaps = [(finding.total_us - total, finding) for total, finding in predicted if finding.total_us > FAR * total]
    if not gaps:
        return []
    _, worst = max(gaps, key=lambda gap: gap[0])
    note = (
        f"{len(gaps):,} of the kernels took over twice the predicted time. The extra "
        f"{sum(gap for gap, _ in gaps):,.0f} us is not counted as a saving; "
        f"the largest part is from {worst.type} {' '.join(worst.inputs):.80}."
    )
    return [note]


def impossible_lengths(findings: Sequence[Finding], kv_len: int | None) -> list[str]:
    """A note if the chip could not have read so many keys in the measured time."""
    for finding in findings:
        if finding.lengths == GIVEN and finding.measured_us and (finding.least_us or 0) > finding.measured_us:
            note = (
                f"Check --kv-len: {finding.type} needs {finding.least_us:,.0f} us for {kv_len} keys at the chip's "
                f"peak, but took {finding.measured_us:,.0f} us. Give the mean length, or leave it out to infer it."
            )
            return [note]
    return []
