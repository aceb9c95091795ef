"""Timing a launch call by call: the calls that its cores issue, and what the event scheduler makes of them."""

from npuplan.ir.issued import UNKNOWN_ADDRESS, CoreCalls, LaunchCalls, gm_operands
from npuplan.search.pricing import bound_of
from npuplan.search.timing import (
    SUMMARY,
    CallTimer,
    CoreUse,
    Event,
    SlowCopy,
    Stall,
    Timing,
    Totals,
    summarised,
    time_calls,
)
from npuplan.search.unroll import unroll

__all__ = [
    "SUMMARY",
    "UNKNOWN_ADDRESS",
    "CallTimer",
    "CoreCalls",
    "CoreUse",
    "Event",
    "LaunchCalls",
    "SlowCopy",
    "Stall",
    "Timing",
    "Totals",
    "bound_of",
    "gm_operands",
    "summarised",
    "time_calls",
    "unroll",
]
