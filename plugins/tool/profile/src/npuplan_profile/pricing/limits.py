"""The least time that a call can take: at the chip's peak bandwidth, and at its cube's peak rate."""

from __future__ import annotations

import math
from typing import NamedTuple

from npuplan import Plan
from npuplan.hardware import Soc
from npuplan.planning import Carried
from npuplan_profile.pricing.demand import Demand


class Limits(NamedTuple):
    """Microseconds of one call. Each is 0 where the chip's rate is unknown."""

    certain_us: float  # for weights and caches, or for all its tensors if together they overflow L2
    carried_us: float  # for all the traffic with memory that the order of the calls implies
    cube_us: float

    @property
    def memory_us(self) -> float:
        return max(self.certain_us, self.carried_us)

    @property
    def least_us(self) -> float:
        return max(self.memory_us, self.cube_us)

    def as_measured(self, recorded: Limits, measured_us: float) -> Limits:
        """`recorded` are the limits on the chip that measured the call."""
        return Limits(*(lowered(own, other, measured_us) for own, other in zip(self, recorded, strict=True)))


def lowered(limit_us: float, recorded_limit_us: float, measured_us: float) -> float:
    """What beat its limit on the chip that recorded it has less work than we assume, on every chip."""
    return limit_us * measured_us / recorded_limit_us if recorded_limit_us > measured_us else limit_us


def limits_of(demand: Demand, cache: str | Carried, soc: Soc) -> Limits:
    certain = _certain_bytes(demand, soc)
    carried = cache.fetched + cache.flushed if isinstance(cache, Carried) else 0
    return Limits(memory_us(certain, soc), memory_us(carried, soc), _cube_us(demand, soc))


def memory_us(size: float, soc: Soc) -> float:
    return size / soc.bytes_per_us if soc.bytes_per_us else 0


def overflows_l2(demand: Demand, soc: Soc) -> bool:
    in_place = sum(use.touched_bytes for use in demand.writes if use.updates is not None)
    return demand.touched_bytes - in_place > soc.memories.get("L2", 0)


def smaller_l2_us(demand: Demand, measured_us: float, here: Soc, there: Soc) -> float:
    """The least time on `there` of a call that beat the bandwidth on `here` with the help of L2. Otherwise zero."""
    l2_here = here.memories.get("L2", 0)
    held_bytes = demand.touched_bytes - measured_us * (here.bytes_per_us or 0)
    if not (overflows_l2(demand, there) and 0 < held_bytes <= l2_here):
        return 0
    share_of_l2 = min(there.memories.get("L2", 0) / l2_here, 1)
    return memory_us(demand.touched_bytes - held_bytes * share_of_l2, there)


def streaming_us(plan: Plan, read_bytes: float, written_bytes: float) -> float:
    """The time of a plan's problem if all its bytes pass through memory, which sustains less than its peak rate."""
    return plan.job.plans({}, Carried(read_bytes, written_bytes), plan.stock)[0].time_us or 0


def _certain_bytes(demand: Demand, soc: Soc) -> int:
    """A call that overflows L2 pushes out what it needs next, and what it writes is paid for in the end."""
    return demand.touched_bytes if overflows_l2(demand, soc) else demand.persistent_bytes


def _cube_us(demand: Demand, soc: Soc) -> float:
    shape = soc.cube_shape(demand.cube_dtype) if demand.cube_dtype else None
    if not (shape and soc.cube_cores and soc.clock_mhz):
        return 0
    operations_per_us = 2 * math.prod(shape) * soc.cube_cores * soc.clock_mhz
    return demand.cube_operations / operations_per_us
