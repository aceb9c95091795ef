"""When the calls ran: their order, and how each step's wall time divides into work, communication and idleness."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from npuplan_profile.records.calls import NS_PER_US, UNKNOWN, Calls, groups
from npuplan_profile.records.kernel import Kernel

MAX_STEPS = 10_000  # of all devices together, that are listed one by one; our own limit
# A spreadsheet keeps 15 digits, and a time in microseconds since 1970 has 16.
_SPREADSHEET_RESOLUTION_NS = 10_000
_SPREADSHEET_ROUNDS_FROM_NS = 10**18
_MIN_DISTINCT_STARTS = 0.5  # as a share of the calls, for start times to give an order; our own choice


@dataclass(frozen=True)
class Span:
    """The time from the first start to the last end of some calls on one device. Overlapping calls count once.

    `wall_us` is `computing_us` + `exposed_communication_us` + `outlier_us` + `idle_us`.
    """

    step: int | None  # None for the whole profile
    device: int | None
    wall_us: float
    computing_us: float  # a call that is not communication was running
    communication_us: float  # hidden behind computing, or exposed
    exposed_communication_us: float
    outlier_us: float  # only an outlier was running
    idle_us: float


@dataclass(frozen=True)
class Timeline:
    """See the fields of `Profile` with these names; `whole` is its `timeline`."""

    order: NDArray[np.int32] | None = None
    streams: NDArray[np.int32] | None = None
    whole: Span | None = None
    steps: tuple[Span, ...] = ()
    notes: tuple[str, ...] = ()
    devices: int = 1


def build_timeline(calls: Calls, kernels: Sequence[Kernel], kernel_of_call: NDArray[np.int32]) -> Timeline:
    started = np.flatnonzero(calls.start_ns != UNKNOWN)
    if not len(started):
        return Timeline()
    started = started[np.lexsort((calls.start_ns[started], calls.device[started]))]
    on_devices = [started[places] for places in groups(calls.device[started])]
    distinct = sum(np.count_nonzero(np.diff(calls.start_ns[each])) + 1 for each in on_devices)
    lost = "Give the file as the profiler wrote it."
    if distinct < _MIN_DISTINCT_STARTS * len(started):
        return Timeline(notes=(f"Most start times are equal, so the order and the wall time are unknown. {lost}",))
    order = kernel_of_call[started]
    streams = _stream_numbers(calls, on_devices)
    intervals = _Intervals(calls, kernels, kernel_of_call)
    if intervals.was_rounded(started, streams):
        note = f"A spreadsheet has rounded the start times, so the wall time and the idle time are unknown. {lost}"
        return Timeline(order, streams, notes=(note,))

    notes = []
    if len(started) < len(calls.kernel):
        notes.append(f"{len(calls.kernel) - len(started):,} rows have no start time, so the wall time omits them.")
    whole = max((intervals.span(each, None) for each in on_devices), key=lambda span: span.wall_us)
    if len(on_devices) > 1:
        notes.append(
            f"Totals add up {len(on_devices):,} devices. The wall time is that of device {whole.device}, the longest."
        )
    in_steps = []
    for on_device in on_devices:
        stepped = on_device[calls.step[on_device] != UNKNOWN]
        in_steps += [stepped[places] for places in groups(calls.step[stepped])]
    if len(in_steps) > MAX_STEPS:
        notes.append(f"Only the first {MAX_STEPS:,} of {len(in_steps):,} steps are listed.")
    steps = tuple(intervals.span(each, int(calls.step[each[0]])) for each in in_steps[:MAX_STEPS])
    return Timeline(order, streams, whole, steps, tuple(notes), len(on_devices))


def _stream_numbers(calls: Calls, on_devices: Sequence[NDArray[np.intp]]) -> NDArray[np.int32]:
    """A number for the stream of each call, device after device. Two devices never share one."""
    numbers = []
    first_free = 0
    for on_device in on_devices:
        streams = calls.stream[on_device]
        distinct = np.unique(streams)
        numbers.append((np.searchsorted(distinct, streams) + first_free).astype(np.int32))
        first_free += len(distinct)
    return np.concatenate(numbers)


class _Intervals:
    """Measures calls, which are given by their places in `Calls`, in the order that they started."""

    def __init__(self, calls: Calls, kernels: Sequence[Kernel], kernel_of_call: NDArray[np.int32]) -> None:
        self._device = calls.device
        self._start_ns = calls.start_ns
        self._end_ns = calls.start_ns + np.rint(np.nan_to_num(calls.duration_us) * NS_PER_US).astype(np.int64)
        outlier = np.array([kernel.outlier for kernel in kernels])
        communication = np.array([kernel.work == "communication" for kernel in kernels])
        duplicate = np.array([kernel.duplicate for kernel in kernels])
        self._computes = (~outlier & ~communication)[kernel_of_call]
        self._communicates = (~outlier & ~duplicate & communication)[kernel_of_call]
        self._outlier = outlier[kernel_of_call]

    def span(self, calls: NDArray[np.intp], step: int | None) -> Span:
        computes = self._computes[calls]
        communicates = self._communicates[calls]
        outliers = self._outlier[calls]
        wall_ns = int(self._end_ns[calls].max() - self._start_ns[calls[0]])
        computing_ns = self._covered_ns(calls[computes])
        working_ns = self._covered_ns(calls[computes | communicates]) if communicates.any() else computing_ns
        busy_ns = self._covered_ns(calls[computes | communicates | outliers]) if outliers.any() else working_ns
        device = int(self._device[calls[0]])
        return Span(
            step=step,
            device=None if device == UNKNOWN else device,
            wall_us=wall_ns / NS_PER_US,
            computing_us=computing_ns / NS_PER_US,
            communication_us=self._covered_ns(calls[communicates]) / NS_PER_US,
            exposed_communication_us=(working_ns - computing_ns) / NS_PER_US,
            outlier_us=(busy_ns - working_ns) / NS_PER_US,
            idle_us=(wall_ns - busy_ns) / NS_PER_US,
        )

    def _covered_ns(self, calls: NDArray[np.intp]) -> int:
        """The time in which at least one of the calls was running."""
        if not len(calls):
            return 0
        starts_ns = self._start_ns[calls]
        latest_end_ns = np.maximum.accumulate(self._end_ns[calls])
        gaps_ns = starts_ns[1:] - latest_end_ns[:-1]  # negative where calls overlap
        return int(latest_end_ns[-1] - starts_ns[0] - gaps_ns.sum(where=gaps_ns > 0))

    def was_rounded(self, calls: NDArray[np.intp], streams: NDArray[np.int32]) -> bool:
        """Whether start times have lost digits, so that kernels of one stream seem to run at once."""
        first_ns = self._start_ns[calls[0]]
        if first_ns < _SPREADSHEET_ROUNDS_FROM_NS or first_ns % _SPREADSHEET_RESOLUTION_NS:
            return False
        if (self._start_ns[calls] % _SPREADSHEET_RESOLUTION_NS).any():
            return False
        computes = self._computes[calls]
        computing = calls[computes]
        on_streams = (computing[places] for places in groups(streams[computes]))
        return any((self._start_ns[each[1:]] < self._end_ns[each[:-1]]).any() for each in on_streams)
