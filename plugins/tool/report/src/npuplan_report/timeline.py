"""The event scheduler's timeline of a plan or a launch, as a Chrome trace."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from npuplan import CostError, InputError, Plan
from npuplan.timing import Timing

Timed = Plan | Timing | Sequence[Timing]  # a sequence holds a program's launches, in order

_NANOSECONDS = 1000  # in a microsecond
_CYCLES_WITH_NO_CLOCK = 1000  # in a microsecond of the trace


def timeline(subject: Plan | Timing) -> Timing:
    timing = subject.timing if isinstance(subject, Plan) else subject
    if timing.why_untimed:
        raise CostError(f"{timing.name} has no timeline: {timing.why_untimed}")
    return timing


def _timelines(subject: Timed) -> list[Timing]:
    """Launches with no time are left out, unless all are such."""
    if isinstance(subject, Plan) and subject.kernels:
        return [replace(timeline(each), name=f"Kernel {number}") for number, each in enumerate(subject.kernels, 1)]
    if isinstance(subject, Plan | Timing):
        return [timeline(subject)]
    if not subject:
        raise InputError("no kernel was launched, so there is no timeline")
    return [each for each in subject if not each.why_untimed] or [timeline(subject[0])]


def _trace_events(timing: Timing, process: int, begin: float) -> Iterator[dict[str, Any]]:
    """`begin` is in cycles."""
    per_us = timing.clock_mhz or _CYCLES_WITH_NO_CLOCK
    title = f"{timing.name} on {timing.soc}, block {timing.block} of {timing.block_dim} (predicted)"
    yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": title}}
    tracks = {pipe: i for i, pipe in enumerate(dict.fromkeys(event.pipe for event in timing.events), 1)}
    for pipe, track in tracks.items():
        yield {"ph": "M", "pid": process, "tid": track, "name": "thread_name", "args": {"name": pipe}}
    ends = dict.fromkeys(tracks, 0)
    for event in timing.events:
        # Whole nanoseconds, so that rounding cannot make neighbours overlap.
        start = max(round((begin + event.start) / per_us * _NANOSECONDS), ends[event.pipe])
        end = ends[event.pipe] = max(round((begin + event.start + event.length) / per_us * _NANOSECONDS), start)
        span = {"ph": "X", "pid": process, "tid": tracks[event.pipe], "name": event.name}
        span |= {"ts": start / _NANOSECONDS, "dur": (end - start) / _NANOSECONDS}
        yield {**span, "args": {"source": event.source}} if event.source else span


def chrome_trace(subject: Timed) -> dict[str, Any]:
    """The Trace Event format. Times are microseconds, or thousands of cycles where the clock is unknown."""
    timings = _timelines(subject)
    events: list[dict[str, Any]] = []
    begin = 0.0
    for process, timing in enumerate(timings, 1):
        events += _trace_events(timing, process, begin)
        begin += timing.cycles
    first = timings[0]
    unit = "microseconds" if first.clock_mhz else "thousands of cycles"
    notes = {"unit": unit, "memory_stretch": first.stretch, "scale": first.scale}
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": notes}
