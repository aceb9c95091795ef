"""What the event scheduler gives back, and how it is reached through a target's chip model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

from npuplan.hardware.perf import DEFAULT_CHIP_MODEL
from npuplan.ir.expr import Num
from npuplan.ir.issued import LaunchCalls
from npuplan.plugins.blame import Blame
from npuplan.search import timing_text
from npuplan.target.resolve import Target

SUMMARY = "many calls, summarised"


class Event(NamedTuple):
    """A bar of a timeline, in cycles."""

    pipe: str
    name: str
    start: float
    length: float
    source: str = ""


@dataclass(frozen=True)
class Stall:
    """All that one line waited for one other line, on the slowest block."""

    source: str
    call: str
    pipe: str  # the one that was held
    cycles: float
    count: int
    for_source: str  # the last work before the signal; empty if there was none
    for_call: str
    for_pipe: str


@dataclass(frozen=True)
class SlowCopy:
    """The copies of one line that use the memory badly, over all cores."""

    source: str
    call: str
    tensor: str
    problem: str  # contended, short, misaligned or strided
    count: int
    mean_bytes: float
    advice: str


@dataclass(frozen=True)
class CoreUse:
    available: int  # the chip's cores of the kind that runs a block
    working: int  # those that get any work
    busy_share: float  # the working cores' mean time, over the slowest one's


@dataclass(frozen=True)
class Timing:
    """One launch, timed call by call. Times are in cycles; `pipes`, `parts` and `traffic` are as in a `Plan`."""

    name: str
    block_dim: int
    soc: str
    clock_mhz: float | None
    why_untimed: str | None = None
    cycles: float = math.nan
    bound: str = "unknown"
    pipes: Mapping[str, float] = field(default_factory=dict)
    parts: Mapping[str, float] = field(default_factory=dict)
    traffic: Mapping[str, float] = field(default_factory=dict)
    waits: tuple[Stall, ...] = ()  # the longest first
    copies: tuple[SlowCopy, ...] = ()  # those that take longest first
    cores: CoreUse | None = None
    block: int = 0  # the slowest, which `pipes`, `waits` and `events` describe
    events: tuple[Event, ...] = field(default=(), repr=False)
    stretch: float = 1.0  # in `events`, copies to and from GM take this many times their price: cores share the memory
    scale: float = 1.0  # all of `events` is scaled by this, to end at `cycles`

    @classmethod
    def untimed(cls, name: str, block_dim: int, target: Target, why: str) -> Timing:
        return cls(name, block_dim, target.soc.name or target.soc.npu_arch, target.soc.clock_mhz, why)

    @property
    def time_us(self) -> float | None:
        return self.cycles / self.clock_mhz if self.clock_mhz and not self.why_untimed else None

    def to_json(self) -> dict[str, Any]:
        """Plain data, without the timeline."""
        return {
            "kernel": self.name,
            "block_dim": self.block_dim,
            "time_us": self.time_us,
            "cycles": None if self.why_untimed else self.cycles,
            "why_untimed": self.why_untimed,
            "bound": self.bound,
            "pipes": dict(self.pipes),
            "parts": dict(self.parts),
            "traffic": dict(self.traffic),
            "waits": [asdict(each) for each in self.waits],
            "copies": [asdict(each) for each in self.copies],
            "cores": asdict(self.cores) if self.cores else None,
        }

    def __str__(self) -> str:
        return timing_text.timing_text(self)


class Totals(NamedTuple):
    """What the closed form says of a whole launch, of which only one block is scheduled."""

    cycles: float
    pipes: Mapping[str, float]
    parts: Mapping[str, float]
    traffic: Mapping[str, float]


@runtime_checkable
class CallTimer(Protocol):
    """A chip model that can also time a launch call by call."""

    def time_calls(
        self, launch: LaunchCalls, target: Target, warm: bool, overheads: Mapping[str, Num], totals: Totals | None
    ) -> Timing:
        """`warm` and `overheads` are as for `ChipModel.estimate`. With `totals`, fit the calls to that time."""


def times_calls(model: object) -> bool:
    """Whether a model's formulas reach its scheduler. They do not in a subclass that replaces only `estimate`."""
    if not isinstance(model, CallTimer):
        return False
    owners = (vars(each) for each in (model, *type(model).__mro__) if hasattr(each, "__dict__"))
    return "time_calls" in next(each for each in owners if "estimate" in each or "time_calls" in each)


def time_calls(
    launch: LaunchCalls,
    target: Target,
    warm: bool = False,
    overheads: Mapping[str, Num] | None = None,
    totals: Totals | None = None,
) -> Timing:
    """The time of a launch by the target's chip model, or the reason why it has none."""
    model = target.chip_model
    if totals and not isinstance(model, CallTimer):  # the time is given, so the default model only draws it
        model = target.registry.chip_model(DEFAULT_CHIP_MODEL)
    if not isinstance(model, CallTimer) or not (totals or times_calls(model)):
        why = f"the chip model {model.name} has no time_calls of its own, so it cannot time a kernel call by call"
        return Timing.untimed(launch.name, launch.block_dim, target, why)
    with Blame(target.registry, "the chip model", model):
        return model.time_calls(launch, target, warm, overheads or {}, totals)


def summarised(events: Iterable[Event], window: float) -> list[Event]:
    """One pipe's events, with those inside one `window` of cycles joined. A joined bar is as long as their sum."""
    joined: list[Event] = []
    for event in events:
        if joined and event.start + event.length <= joined[-1].start + window:
            last = joined[-1]
            joined[-1] = Event(last.pipe, SUMMARY, last.start, last.length + event.length)
        else:
            joined.append(event)
    return joined
