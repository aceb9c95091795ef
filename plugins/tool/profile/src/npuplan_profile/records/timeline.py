"""When the calls ran: their order, and how each step's wall time divides into work, communication and idleness."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
_BATCH = 1 << 16  # calls that are measured at once, so that a long profile needs no long temporary arrays

Places = NDArray[np.int32]  # in `Calls`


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
    on_cores_us: float  # of `computing_us`: a compute kernel was running on the AI cores
    off_cores_us: float  # any other call but an outlier was running, hidden behind those kernels or not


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
    started = _in_order(calls)
    if not len(started):
        return Timeline()
    on_devices = np.split(started, np.flatnonzero(np.diff(calls.device[started])) + 1)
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


def _in_order(calls: Calls) -> Places:
    """The calls that have a start time, device after device, in the order that they started."""
    places = np.lexsort((calls.start_ns, calls.device)).astype(np.int32)
    has_start = calls.start_ns != UNKNOWN
    return np.extract(has_start[places], places)


def _stream_numbers(calls: Calls, on_devices: Sequence[Places]) -> NDArray[np.int32]:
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
    """Measures calls, which are given in the order that they started."""

    def __init__(self, calls: Calls, kernels: Sequence[Kernel], kernel_of_call: NDArray[np.int32]) -> None:
        self._calls = calls
        self._kernel_of_call = kernel_of_call
        outlier = np.array([kernel.outlier for kernel in kernels])
        communication = np.array([kernel.work == "communication" for kernel in kernels])
        duplicate = np.array([kernel.duplicate for kernel in kernels])
        # Each of these selects kernels.
        self._on_cores = np.array([kernel.kind == "compute" for kernel in kernels])
        self._computes = ~outlier & ~communication
        self._communicates = ~outlier & ~duplicate & communication
        self._outlier = outlier

    def span(self, calls: Places, step: int | None) -> Span:
        kernels = self._kernel_of_call[calls]
        is_present = np.zeros(len(self._outlier), bool)
        is_present[kernels] = True
        known_ns: dict[bytes, int] = {}  # several selections often hold the same calls

        def covered_ns(selected: NDArray[np.bool_]) -> int:
            key = (selected & is_present).tobytes()
            if key not in known_ns:
                known_ns[key] = self._covered_ns(calls[selected[kernels]])
            return known_ns[key]

        works = self._computes | self._communicates
        last_end_ns = max(int(self._ends_ns(batch).max()) for batch in _batches(calls))
        wall_ns = last_end_ns - int(self._calls.start_ns[calls[0]])
        computing_ns = covered_ns(self._computes)
        working_ns = covered_ns(works)
        busy_ns = covered_ns(works | self._outlier)
        device = int(self._calls.device[calls[0]])
        return Span(
            step=step,
            device=None if device == UNKNOWN else device,
            wall_us=wall_ns / NS_PER_US,
            computing_us=computing_ns / NS_PER_US,
            communication_us=covered_ns(self._communicates) / NS_PER_US,
            exposed_communication_us=(working_ns - computing_ns) / NS_PER_US,
            outlier_us=(busy_ns - working_ns) / NS_PER_US,
            idle_us=(wall_ns - busy_ns) / NS_PER_US,
            on_cores_us=covered_ns(self._on_cores) / NS_PER_US,
            off_cores_us=covered_ns(works & ~self._on_cores) / NS_PER_US,
        )

    def _ends_ns(self, calls: Places) -> NDArray[np.int64]:
        durations_ns = np.rint(np.nan_to_num(self._calls.duration_us[calls]) * NS_PER_US).astype(np.int64)
        return np.add(self._calls.start_ns[calls], durations_ns, dtype=np.int64)

    def _covered_ns(self, calls: Places) -> int:
        """The time in which at least one of the calls was running."""
        covered_ns = 0
        reached_ns = 0
        for batch in _batches(calls):
            # Each call adds its part after the latest end of the calls before it.
            latest_ends_ns = np.maximum.accumulate(np.append(reached_ns, self._ends_ns(batch)))
            begins_ns = np.maximum(self._calls.start_ns[batch], latest_ends_ns[:-1])
            covered_ns += int((latest_ends_ns[1:] - begins_ns).sum())
            reached_ns = latest_ends_ns[-1]
        return covered_ns

    def was_rounded(self, calls: Places, streams: NDArray[np.int32]) -> bool:
        """Whether start times have lost digits, so that kernels of one stream seem to run at once."""
        start_ns = self._calls.start_ns
        first_ns = start_ns[calls[0]]
        if first_ns < _SPREADSHEET_ROUNDS_FROM_NS:
            return False
        if any((start_ns[batch] % _SPREADSHEET_RESOLUTION_NS).any() for batch in _batches(calls)):
            return False
        computes = self._computes[self._kernel_of_call[calls]]
        computing = calls[computes]
        on_streams = (computing[places] for places in groups(streams[computes]))
        return any((start_ns[each[1:]] < self._ends_ns(each[:-1])).any() for each in on_streams)


def _batches(calls: Places) -> Iterator[Places]:
    for first in range(0, len(calls), _BATCH):
        yield calls[first : first + _BATCH]
