"""Measured times, carried over to another chip."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from npuplan import Target
from npuplan.errors import TargetError
from npuplan.hardware import Soc
from npuplan.planning import weakest
from npuplan_profile.analysis.findings import Finding, Projection
from npuplan_profile.analysis.scaling import CUBE_TASKS, scale_by_bound
from npuplan_profile.files.reader import Profile
from npuplan_profile.pricing.limits import Limits, lowered, memory_us, smaller_l2_us
from npuplan_profile.pricing.workload import Call, Priced, Workload
from npuplan_profile.records.timeline import Span

FAR = 2  # times; a prediction that is so far from its measurement, either way, is of another kernel. Our own choice
_ROUNDING = 1e-9  # relative; a limit that equals the time but for floating point does not hold it back


class _Projected(NamedTuple):
    """One kernel on another chip. The times are over all its calls."""

    measured_us: float
    total_us: float
    how: str
    calibration: str | None  # if its plans gave the ratio
    limits: Limits  # of one call, on the other chip
    recorded_limits: Limits  # of one call, on the chip that recorded it
    calls: int


def _is_far(predicted_us: float, measured_us: float) -> bool:
    return predicted_us > FAR * measured_us or measured_us > FAR * predicted_us


def project(
    findings: Sequence[Finding],
    workload: Workload,
    recorded: Sequence[Priced],
    here: Target,
    there: Target,
    profile: Profile,
) -> tuple[list[Finding], Projection]:
    """The findings, each with its time on the other chip, and their sum. `recorded` is the workload on `here`."""
    name = str(there.soc.label)
    _check_cube_cores(workload, here.soc, there.soc)
    extended = []
    kernels = []
    for finding, call, before, after in zip(findings, workload.calls, recorded, workload.on(there), strict=True):
        if finding.kind != "compute":
            extended.append(finding)
            continue
        projected = _kernel(call, before, after, here.soc, there.soc)
        kernels.append(projected)
        extended.append(finding.with_projection(name, projected.total_us, projected.how, projected.calibration))
    return extended, _step(name, kernels, profile)


def far_predictions(findings: Sequence[Finding]) -> list[str]:
    """A note on the kernels whose plans the projections do not use."""
    far = [each for each in findings if each.stock_us and each.measured_us and _is_far(each.stock_us, each.measured_us)]
    if not far:
        return []
    longest = max(far, key=lambda each: each.total_us)
    note = (
        f"For {len(far):,} of the kernels, the prediction and the measurement differ by over {FAR} times, so their "
        f"plans are not used for other chips. They took {sum(each.total_us for each in far):,.0f} us; "
        f"the longest is {longest.type}."
    )
    return [note]


def _check_cube_cores(workload: Workload, here: Soc, there: Soc) -> None:
    """A kernel that the other chip cannot run has no time there, so the step has none either."""
    if there.cube_cores or not here.cube_cores:
        return
    for call in workload.calls:
        if call.kernel.kind == "compute" and call.kernel.core in CUBE_TASKS:
            raise TargetError(
                f"--on {there.label}: that SoC has no cube cores, and {call.kernel.type!r:.80} ran on cube cores. "
                "If the chip has some, describe it with `npuplan new soc --from-ini` or `--like`"
            )


def _kernel(call: Call, recorded: Priced, other: Priced, here: Soc, there: Soc) -> _Projected:
    kernel = call.kernel
    calls = kernel.calls - kernel.untimed_calls
    measured_us = kernel.total_us / calls if calls else 0
    predicted_us = recorded.stock.time_us if recorded.stock else None
    ratio, how = scale_by_bound(kernel, memory_us(call.demand.touched_bytes, here), here, there)
    calibration = None
    if other.error:
        how += f" ({other.error})"
    elif predicted_us and measured_us and _is_far(predicted_us, measured_us):
        how += f" (the prediction is {predicted_us / measured_us:.3g}x the measurement, so its ratio is not used)"
    elif predicted_us and other.stock:
        # The ratio of two predictions keeps what the measurement knows of this kernel and the model does not.
        ratio = (other.stock.time_us or 0) / predicted_us
        how = "planned"
        calibration = other.stock.calibration

    time_us = ratio * measured_us
    limits = other.limits.as_measured(recorded.limits, measured_us)
    # As with a saving, a gain never counts on L2.
    streaming_us = min(memory_us(call.demand.touched_bytes, there), measured_us)
    least_us = max(limits.least_us, streaming_us, smaller_l2_us(call.demand, measured_us, here, there))
    if least_us > time_us * (1 + _ROUNDING):
        time_us = least_us
        how += ", then held to the peak " + ("rate" if least_us == limits.cube_us else "bandwidth")
    recorded_limits = recorded.limits.as_measured(recorded.limits, measured_us)
    return _Projected(kernel.total_us, time_us * calls, how, calibration, limits, recorded_limits, calls)


def _step(name: str, kernels: Sequence[_Projected], profile: Profile) -> Projection:
    measured_us = sum(each.measured_us for each in kernels)
    compute_us = sum(each.total_us for each in kernels)

    def share(way: str) -> float:
        return sum(each.measured_us for each in kernels if each.how.startswith(way)) / (measured_us or 1)

    apart_us = sum(kernel.total_us for kernel in profile.kernels if kernel.kind != "compute")
    outlier_us = sum(kernel.total_us for kernel in profile.kernels if kernel.kind == "outlier")
    wall_us = None
    steady_wall_us = None
    if profile.timeline:
        ratio = compute_us / measured_us if measured_us else 1
        steady_wall_us = _steady_wall_us(profile.timeline, profile.devices, kernels, ratio)
        wall_us = steady_wall_us + profile.timeline.outlier_us
    return Projection(
        soc=name,
        calibration=weakest(each.calibration for each in kernels if each.calibration),
        compute_us=compute_us,
        total_us=compute_us + apart_us,
        planned_share=share("planned"),
        scaled_share=share("scaled"),
        unscaled_share=share("not scaled"),
        wall_us=wall_us,
        steady_total_us=compute_us + apart_us - outlier_us,
        steady_wall_us=steady_wall_us,
    )


def _steady_wall_us(timeline: Span, devices: int, kernels: Sequence[_Projected], ratio: float) -> float:
    """The wall time without outliers. Only the time in which the AI cores computed changes, by `ratio`."""

    def shared_us(limit_us: Callable[[Limits], float]) -> float:
        there_us = sum(limit_us(each.limits) * each.calls for each in kernels)
        here_us = sum(limit_us(each.recorded_limits) * each.calls for each in kernels)
        return lowered(there_us / devices, here_us / devices, timeline.on_cores_us)

    # Streams that overlap still share one memory, and one set of cubes.
    least_us = max(shared_us(attrgetter("memory_us")), shared_us(attrgetter("cube_us")))
    on_cores_us = max(timeline.on_cores_us * ratio, least_us)
    # Faster kernels hide less of the communication and the AI CPU's work, and never shorten them.
    exposed_us = timeline.computing_us + timeline.exposed_communication_us - timeline.on_cores_us
    return max(on_cores_us + exposed_us, timeline.off_cores_us) + timeline.idle_us
