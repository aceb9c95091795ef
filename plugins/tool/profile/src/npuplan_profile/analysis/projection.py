"""Measured times, carried over to another chip."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan import Target
from npuplan.hardware import Soc
from npuplan.planning import weakest
from npuplan_profile.analysis.findings import Finding, Projection
from npuplan_profile.analysis.scaling import scale_by_bound
from npuplan_profile.files.reader import Profile
from npuplan_profile.pricing.limits import lowered, memory_us
from npuplan_profile.pricing.workload import Call, Priced, Workload

FAR = 2  # times; a prediction that is so far from its measurement, either way, is of another kernel. Our own choice
_ROUNDING = 1e-9  # relative; a limit that equals the time but for floating point does not hold it back


class _Projected(NamedTuple):
    """One kernel on another chip. The times are over all its calls."""

    measured_us: float
    total_us: float
    how: str
    calibration: str | None  # if its plans gave the ratio
    memory_us: float  # the least that its traffic with memory takes
    recorded_memory_us: float  # the same, on the chip that recorded it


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
    extended = []
    kernels = []
    for finding, call, before, after in zip(findings, workload.calls, recorded, workload.on(there), strict=True):
        if finding.kind != "compute":
            extended.append(finding)
            continue
        projected = _kernel(call, before, after, here.soc, there.soc)
        kernels.append(projected)
        extended.append(finding.with_projection(name, projected.total_us, projected.how, projected.calibration))
    apart_us = sum(finding.total_us for finding in findings if finding.kind != "compute")
    return extended, _step(name, kernels, apart_us, profile)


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
    least_us = max(limits.least_us, streaming_us)
    if least_us > time_us * (1 + _ROUNDING):
        time_us = least_us
        how += ", then held to the peak " + ("rate" if least_us == limits.cube_us else "bandwidth")
    recorded_memory_us = min(recorded.limits.memory_us, measured_us) * calls
    return _Projected(kernel.total_us, time_us * calls, how, calibration, limits.memory_us * calls, recorded_memory_us)


def _step(name: str, kernels: Sequence[_Projected], apart_us: float, profile: Profile) -> Projection:
    measured_us = sum(each.measured_us for each in kernels)
    compute_us = sum(each.total_us for each in kernels)

    def share(way: str) -> float:
        return sum(each.measured_us for each in kernels if each.how.startswith(way)) / (measured_us or 1)

    return Projection(
        soc=name,
        calibration=weakest(each.calibration for each in kernels if each.calibration),
        compute_us=compute_us,
        total_us=compute_us + apart_us,
        planned_share=share("planned"),
        scaled_share=share("scaled"),
        wall_us=_wall_us(profile, kernels, compute_us / measured_us if measured_us else 1),
    )


def _wall_us(profile: Profile, kernels: Sequence[_Projected], ratio: float) -> float | None:
    """Only the time in which kernels ran changes, by `ratio`."""
    timeline = profile.timeline
    if timeline is None:
        return None
    # Streams that overlap still share one memory.
    traffic_us = lowered(
        sum(each.memory_us for each in kernels) / profile.devices,
        sum(each.recorded_memory_us for each in kernels) / profile.devices,
        timeline.computing_us,
    )
    computing_us = max(timeline.computing_us * ratio, traffic_us)
    # Faster kernels hide less of the communication, and never shorten it.
    busy_us = max(computing_us + timeline.exposed_communication_us, timeline.communication_us)
    return busy_us + timeline.idle_us + timeline.outlier_us
