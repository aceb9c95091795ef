"""The launches of a program under `plan`, which wants their times and not their results.

A small launch is run in full, so the program goes on with the right results. A large one is only recorded, and what it
writes stays uncomputed. The program is ended before anything can depend on that.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from npuplan import Error
from npuplan.timing import Timing
from npuplan_sim.results import counted
from npuplan_source import recording
from npuplan_source.child_process import answer_of_copy
from npuplan_source.device_memory import Allocation
from npuplan_source.launch import Launch
from npuplan_source.results import LaunchReport

# Our own choice: the simulator runs a launch within these limits in about a second. They never change a time.
MAX_COMPUTED_CALLS = 20_000
MAX_COMPUTED_BYTES = 32 << 20  # read from GM and written to it


@dataclass(frozen=True)
class _Recording:
    timing: Timing
    calls: int
    uncomputed: frozenset[int]  # the addresses of allocations

    def is_small(self, allocated_bytes: int) -> bool:
        traffic = self.timing.traffic
        moved = allocated_bytes if self.timing.why_untimed else traffic.get("read", 0) + traffic.get("written", 0)
        return self.calls <= MAX_COMPUTED_CALLS and moved <= MAX_COMPUTED_BYTES


class Planner:
    def __init__(self) -> None:
        self._writers: dict[Allocation, str] = {}  # the kernel whose results an allocation lacks
        self.why_stopped = ""  # why the program must end now

    def launch(self, launch: Launch) -> LaunchReport:
        allocations = list(launch.memory)
        self._writers = {each: self._writers[each] for each in allocations if each in self._writers}
        recorded = _record_in_child(launch, set(self._writers))
        if not self._writers and (recorded is None or recorded.is_small(launch.memory.used_bytes)):
            return _time_alone(launch.run())
        kernel = launch.message.args["kernel"]
        if recorded is None:
            earlier = next(iter(self._writers.values()))
            launch.cannot_time(f"it may depend on the results of {earlier}, which only `npuplan run` computes")
            self.why_stopped = f"the program was ended after {kernel}, so any later launch is not timed"
            recorded = _Recording(launch.timing(), 0, frozenset())
        for allocation in allocations:
            if allocation.address in recorded.uncomputed:
                self._writers.setdefault(allocation, kernel)
        return LaunchReport(
            kernel, launch.message.source, launch.block_dim, recorded.calls, (), (), True, recorded.timing
        )

    def host_reads(self, allocation: Allocation | None, source: str) -> None:
        if allocation in self._writers:
            self.why_stopped = (
                f"the program was ended at {source}, where it reads the results of {self._writers[allocation]}: "
                "`plan` does not compute those of a large launch. `npuplan run` does, and times any later launch too"
            )


def _time_alone(report: LaunchReport) -> LaunchReport:
    """Without the findings, as a large launch would have none, unless they say why the kernel stopped."""
    if not report.completed or not report.findings:
        return report
    note = f"`npuplan run` reports {counted(len(report.findings), 'finding')} in this launch"
    return replace(report, findings=(), notes=(*report.notes, note))


def _record_in_child(launch: Launch, uncomputed: set[Allocation]) -> _Recording | None:
    """None if the launch must be run in full.

    In a copy of the process, the kernel leaves no trace: its prints would show uncomputed values, and its touch of
    protected memory is no crash to report.
    """
    recorded = answer_of_copy(lambda: _recording_or_error(launch, uncomputed))
    if isinstance(recorded, Error):
        raise recorded
    return recorded


def _recording_or_error(launch: Launch, uncomputed: set[Allocation]) -> _Recording | Error:
    try:
        recorded = recording.record(launch, uncomputed)
    except Error as error:
        return error
    calls = sum(len(core.calls) for core in recorded.issued)
    return _Recording(recorded.timing(), calls, frozenset(each.address for each in uncomputed))
