"""The waits of a kernel whose tiles go from a cube core to its vector cores, back, and to the vector cores again.

The closed form otherwise takes the two kinds of core as independent, and counts the latency of one crossing.
"""

from __future__ import annotations

from dataclasses import replace

from npuplan import Target
from npuplan.expr import Num, maximum, total
from npuplan.program import RoundTrips
from npuplan_ascendc.cost.chip_level import VECTOR_SIDE
from npuplan_ascendc.cost.closed_form import Span

_CROSSINGS = 2  # of a round trip
_IN_SERIES = ("M", "FIX", VECTOR_SIDE + "V")  # the pipes that a tile passes one after another; its copies overlap them


def _crossing_cycles(target: Target) -> Num:
    chip = target.params.chip
    cycles: Num = chip["cross_core_cycles"]
    if not target.arch.has_path("L0C", "UB"):  # the tile goes through GM
        cycles += chip["store_latency_cycles"] + chip["load_latency_cycles"]
    return cycles


def with_waits(span: Span, trips: RoundTrips, target: Target) -> Span:
    """`span` is the whole kernel. Only so many trips overlap, and nothing overlaps the last one."""
    latency = _CROSSINGS * _crossing_cycles(target)
    in_series = total(span.busy.get(pipe, 0) for pipe in _IN_SERIES) + trips.number * latency
    period = maximum(span.period, in_series / trips.at_once)
    return replace(span, period=period, slack={**span.slack, "last round trip": latency})
