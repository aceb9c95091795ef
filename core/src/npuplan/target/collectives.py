"""The time of a collective, from a SoC's links. docs/reference/collectives.md gives the formulas and their errors."""

import math
import numbers
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from npuplan.errors import InputError, TargetError, UnsupportedError, unknown
from npuplan.hardware.links import BYTES_PER_US_AT_1_GBPS, CollectiveCosts, Link
from npuplan.target.resolve import Target

ALL_REDUCE = "AllReduce"
ALL_GATHER = "AllGather"
REDUCE_SCATTER = "ReduceScatter"
ALL_TO_ALL = "AllToAll"
MOE_KINDS = ("MoeDispatch", "MoeCombine")
KINDS = (ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, *MOE_KINDS)

MEASURED = "measured"
INFERRED = "inferred"

# Our own limit, far above any device's memory, to catch a mistaken unit.
MAX_BYTES = 1 << 50
# Our choice, as no timing can test it: where nothing was measured, the band's ratios are raised to this power.
INFERRED_WIDENING = 2
_HOW_TO_ADD = "to its socs.json, as docs/how-to/new-soc.md shows"


@dataclass(frozen=True)
class CollectivePrice:
    time_us: float
    band_us: tuple[float, float]  # 80% of runs are expected between these times
    calibration: str  # MEASURED or INFERRED


@dataclass(frozen=True)
class _Stage:
    """The part of a collective that crosses one level of links."""

    link: Link
    inner_ranks: int  # the ranks of one member: they reach each other without this level
    ranks: int  # the ranks of all members

    @property
    def members(self) -> int:
        return math.ceil(self.ranks / self.inner_ranks)

    @property
    def gbps(self) -> float:
        """The rate at which one device sends."""
        links_in_use = {"mesh": self.members - 1, "switch": 1, "double_ring": 2}[self.link.topology]
        return links_in_use * self.link.gbps * self.link.efficiency


def time_us(target: Target, kind: str, bytes_per_rank: float, ranks: int, *, stride: int = 1) -> float:
    """The time of `price`."""
    return price(target, kind, bytes_per_rank, ranks, stride=stride).time_us


def price(target: Target, kind: str, bytes_per_rank: float, ranks: int, *, stride: int = 1) -> CollectivePrice:
    """One collective among `ranks` devices, `stride` apart, that all start it together.

    `bytes_per_rank` is one rank's shard for AllGather and ReduceScatter, and otherwise all that one rank puts in.
    """
    _check_call(kind, bytes_per_rank, ranks, stride)
    if ranks == 1:
        return CollectivePrice(0.0, (0.0, 0.0), MEASURED)
    _check_devices(target, ranks * stride)
    costs = _costs(target, kind)
    time = time_on_links(_strided(target.soc.links, stride), costs, kind, bytes_per_rank, ranks)

    low, high = costs.band
    was_timed = target.soc.provenance.get("links") == MEASURED and ranks <= costs.measured_ranks
    if was_timed and stride == 1 and kind not in MOE_KINDS:
        return CollectivePrice(time, (time * low, time * high), MEASURED)
    return CollectivePrice(time, (time * low**INFERRED_WIDENING, time * high**INFERRED_WIDENING), INFERRED)


def max_ranks(target: Target) -> int:
    """The most devices that one collective can join."""
    soc = target.soc
    return soc.links[-1].ranks if soc.links and not soc.template else 1


def _check_call(kind: str, bytes_per_rank: object, ranks: object, stride: object) -> None:
    if kind not in KINDS:
        raise InputError(unknown("collective", kind, KINDS))
    for name, count in (("ranks", ranks), ("stride", stride)):
        if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < 1:
            raise InputError(f"{name} must be an integer of 1 or more, not {count!r:.40}")
    if not isinstance(bytes_per_rank, numbers.Real) or bytes_per_rank < 0 or not bytes_per_rank <= MAX_BYTES:
        raise InputError(f"bytes_per_rank must be a number from 0 to {MAX_BYTES}, not {bytes_per_rank!r:.40}")


def _check_devices(target: Target, devices: int) -> None:
    soc = target.soc
    name = soc.label or f"NpuArch {soc.npu_arch}"
    if soc.template:
        raise TargetError(f"{name} is a virtual NPU, which cannot run collectives; use one device, or {soc.name}")
    if not soc.name and not soc.links:
        raise TargetError(f"links differ between the chips of {name}; name one with --soc")
    if not soc.links:
        raise TargetError(f'{name} has no known links between devices; use one device, or add "links" {_HOW_TO_ADD}')
    most = max_ranks(target)
    if devices > most:
        raise TargetError(f"the links of {name} join at most {most} devices, not {devices}; use {most} or fewer")


def _costs(target: Target, kind: str) -> CollectiveCosts:
    """The SoC's own costs, or else those of its architecture."""
    soc = target.soc
    costs = soc.collective_costs or (target.arch.generic or soc).collective_costs
    if costs is None:
        raise TargetError(f'{soc.label} has links but no costs for them; add "collective_costs" {_HOW_TO_ADD}')
    if kind in MOE_KINDS and costs.moe_us is None:
        raise UnsupportedError(f"{soc.label} has no {kind} kernel; do not spread experts over its devices")
    return costs


def _strided(links: Sequence[Link], stride: int) -> list[Link]:
    """The levels as they are for a group that has only every `stride`-th device."""
    levels: list[Link] = []
    for link in links:
        ranks = link.ranks // stride
        inner_ranks = levels[-1].ranks if levels else 1
        if ranks <= inner_ranks:
            continue
        # The second ring needs the level inside, and the group has no two ranks there.
        is_single_ring = link.topology == "double_ring" and stride > 1 and not levels
        levels.append(replace(link, ranks=ranks, topology="switch" if is_single_ring else link.topology))
    return levels


def time_on_links(links: Sequence[Link], costs: CollectiveCosts, kind: str, bytes_per_rank: float, ranks: int) -> float:
    """The formula alone, in microseconds, for two or more ranks that these links can join."""
    stages = list(_stages(links, ranks))
    if kind in MOE_KINDS:
        kernel_us = costs.moe_us or 0.0
        return kernel_us + _exchange_us(stages, costs, bytes_per_rank, ranks)
    if kind == ALL_TO_ALL:
        return _exchange_us(stages, costs, bytes_per_rank, ranks)
    return _sharded_us(stages, costs, kind, bytes_per_rank, ranks)


def _stages(links: Sequence[Link], ranks: int) -> Iterator[_Stage]:
    """The levels that these ranks cross, innermost first."""
    inner_ranks = 1
    for link, outer in zip(links, [*links[1:], None], strict=True):
        if outer and outer.topology == "double_ring" and ranks > link.ranks:
            continue  # the rings run through this level too, so it is no stage of its own
        yield _Stage(link, inner_ranks, min(ranks, link.ranks))
        if ranks <= link.ranks:
            return
        inner_ranks = link.ranks


def _sharded_us(stages: list[_Stage], costs: CollectiveCosts, kind: str, bytes_per_rank: float, ranks: int) -> float:
    """An AllGather, a ReduceScatter, or an AllReduce, which is one pass of each."""
    passes = 2 if kind == ALL_REDUCE else 1
    shard_bytes = bytes_per_rank / ranks if kind == ALL_REDUCE else bytes_per_rank

    transfer_us = 0.0
    for stage in stages:
        # The inner levels have divided the data among their ranks, so each of those sends only its part.
        held_bytes = shard_bytes * ranks / stage.inner_ranks
        sent_bytes = held_bytes * (stage.members - 1) / stage.members
        transfer_us += passes * _moving_us(sent_bytes, stage.gbps)
    if kind != ALL_GATHER:
        transfer_us += _moving_us(shard_bytes * (ranks - 1), costs.reduce_gbps)
    latency_us = passes * sum(stage.link.latency_us for stage in stages)

    queueing_us = costs.queued_start_us + passes * math.log2(ranks) * costs.queued_step_us
    queued_us = queueing_us + latency_us + transfer_us

    outermost = stages[-1].link
    if outermost.direct_gbps is None or shard_bytes > outermost.direct_limits.get(kind, math.inf):
        return queued_us
    flags_us = costs.direct_start_us + (ranks - 1) * costs.direct_peer_us
    copying_us = passes * _moving_us(shard_bytes, outermost.direct_gbps)
    direct_us = flags_us + copying_us + latency_us + transfer_us
    return min(direct_us, queued_us)


def _exchange_us(stages: list[_Stage], costs: CollectiveCosts, bytes_per_rank: float, ranks: int) -> float:
    """An AllToAll, in which each rank sends an equal part to every rank."""
    transfer_us = _moving_us(bytes_per_rank, costs.staging_gbps)
    for stage in stages:
        peers = stage.ranks - stage.inner_ranks
        transfer_us += _moving_us(bytes_per_rank * peers / ranks, stage.gbps)
    latency_us = sum(stage.link.latency_us for stage in stages)
    start_us = costs.exchange_start_us + math.log2(ranks) * costs.exchange_step_us
    return start_us + latency_us + transfer_us


def _moving_us(byte_count: float, gbps: float) -> float:
    return byte_count / (gbps * BYTES_PER_US_AT_1_GBPS)
