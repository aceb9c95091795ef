"""A profile's calls as every file format gives them, before anything is summed or judged."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npuplan.errors import InputError
from npuplan_profile.records.kernel import COLLECTIVE_CORE, HCCL_CORES

Progress = Callable[[int, int], None]  # (how much was read, how much there is)

MAX_KERNELS = 100_000  # distinct ones; our own limit, far above any model's
SAMPLED_CALLS = 8  # of each kernel, for its pipe times and clock
UNKNOWN = -1  # in place of a start time, device, stream or step that is not recorded
NS_PER_US = 1000
MAX_START_NS = 9 * 10**18  # so that a start and a duration add up within 64 bits
RECORD_SHAPES = (
    "Record it again with torch_npu.profiler.profile(record_shapes=True, experimental_config="
    "_ExperimentalConfig(profiler_level=ProfilerLevel.Level1)), or with msprof --task-time=l1"
)


class Identity(NamedTuple):
    """What tells one kernel from another. Each is a field of `Kernel`."""

    type: str
    core: str
    input_shapes: str
    input_dtypes: str
    input_formats: str
    output_shapes: str
    output_dtypes: str
    output_formats: str
    block_dim: int
    mix_block_dim: int
    hf32: bool


@dataclass(frozen=True)
class Sample:
    """The hardware counters of one call. Times are in microseconds."""

    call: int  # its place in `Calls`
    counters: dict[str, float]


@dataclass(frozen=True)
class Listing:
    """A distinct kernel, as it was first seen."""

    identity: Identity
    name: str
    samples: list[Sample] = field(default_factory=list)


class Catalogue:
    """The distinct kernels, numbered as they appear."""

    def __init__(self, path: str) -> None:
        self.listings: list[Listing] = []
        self._path = path
        self._numbers: dict[str, int] = {}

    def number(self, identity: Identity, name: str) -> int:
        if identity.core in HCCL_CORES:  # so that every version and format gives the same kernels
            identity = identity._replace(core=COLLECTIVE_CORE)
        key = "\n".join(map(str, identity)).upper().replace(" ", "")  # letter case and spaces tell no kernels apart
        if key not in self._numbers:
            check_kernel_count(len(self.listings) + 1, self._path)
            self._numbers[key] = len(self.listings)
            self.listings.append(Listing(identity, name))
        return self._numbers[key]


@dataclass(frozen=True)
class Calls:
    """Each array has one element for each call."""

    listings: list[Listing]
    kernel: NDArray[np.int32]  # a place in `listings`
    duration_us: NDArray[np.float64]  # NaN if not recorded
    start_ns: NDArray[np.int64]  # whole numbers, since a float holds a time since 1970 only to 0.25 us
    device: NDArray[np.int32]
    stream: NDArray[np.int32]
    step: NDArray[np.int32]
    soc: str | None = None


def check_kernel_count(count: int, path: str) -> None:
    if count > MAX_KERNELS:
        raise InputError(f"{path} has more than {MAX_KERNELS:,} distinct kernels; profile fewer steps")


def groups(labels: NDArray[np.integer[Any]]) -> list[NDArray[np.intp]]:
    """The places that hold each distinct label, the lowest label first. Each group is in rising order."""
    if not len(labels):
        return []
    lowest = int(labels.min())
    highest = int(labels.max())
    if lowest == highest:
        return [np.arange(len(labels))]
    if highest - lowest <= np.iinfo(np.uint16).max:  # numpy sorts these in linear time
        labels = (labels - lowest).astype(np.uint16)
    places = np.argsort(labels, kind="stable")
    in_order = labels[places]
    return np.split(places, np.flatnonzero(in_order[1:] != in_order[:-1]) + 1)
