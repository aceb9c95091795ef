"""How a SoC's devices are connected, and what the communication library costs on them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

BYTES_PER_US_AT_1_GBPS = 1e3
Topology = Literal["mesh", "switch", "double_ring"]


@dataclass(frozen=True)
class Link:
    """One level of a system, such as a server. A SoC lists its levels from the innermost outwards."""

    name: str
    ranks: int  # the devices in one group of this level, with those of the levels inside it
    topology: Topology
    gbps: float  # in one direction: of one link of a mesh, or else of one device's port
    efficiency: float  # the fraction of `gbps` that a long transfer reaches
    latency_us: float
    direct_gbps: float | None = None  # what vector cores move to one peer; None if they cannot use this link
    # By kind of collective, the largest share of one peer that vector cores move. A kind that is absent has no limit.
    direct_limits: Mapping[str, int] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class CollectiveCosts:
    """The costs of the communication library that do not depend on the links."""

    direct_start_us: float  # to start a collective that vector cores run
    direct_peer_us: float  # for them to exchange flags with one peer
    queued_start_us: float  # to start one that is queued as copy tasks
    queued_step_us: float  # to queue one step of it
    reduce_gbps: float  # the rate of adding up what arrives
    exchange_start_us: float  # to start an AllToAll
    exchange_step_us: float  # for each doubling of its ranks
    staging_gbps: float  # the rate at which an AllToAll passes through the library's buffer
    band: tuple[float, float]  # 80% of the ratios of measured to predicted time lie between these
    measured_ranks: int = 0  # the largest group that was timed
    moe_us: float | None = None  # what a MoE dispatch or combine adds to an AllToAll; None if it has no such kernels


def as_json(record: Link | CollectiveCosts) -> dict[str, Any]:
    """The members that a socs.json gives for this record."""
    return {key: value for key, value in vars(record).items() if value not in (None, {})}
