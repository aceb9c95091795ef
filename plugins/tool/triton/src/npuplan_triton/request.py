"""What the child process is asked to compile."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npuplan import InputError, TargetError
from npuplan.hardware import Soc
from npuplan.target import choices_text, targets_meant

# Our own limits. A configuration takes under a second, so the most of them take minutes.
MAX_CONFIGS = 1000
MAX_JOBS = 1024
DEFAULT_TIMEOUT_S = 60.0
MAX_TIMEOUT_S = 86_400
MEMORIES = ("UB", "L1", "L0A", "L0B", "L0C")


@dataclass(frozen=True)
class Chip:
    name: str  # without a virtual NPU's template, as the compiler names it
    cube_cores: int
    vector_cores: int
    capacities: Mapping[str, int]  # bytes, by memory


@dataclass(frozen=True)
class KernelFile:
    path: Path
    name: str  # empty if the user left it out
    only_kernel: bool  # whether to run just the definitions that the kernel needs
    # A program's own modules could hide the file's, or be older copies of them. The command line has none.
    needs_new_python: bool = True


@dataclass(frozen=True)
class Config:
    """`constants` go to the launch as keywords, and so do `options`: a `triton.Config`'s num_stages and the like."""

    constants: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, triton_config: Any) -> Config:
        constants = dict(triton_config.kwargs)
        options = {name: value for name, value in triton_config.all_kwargs().items() if name not in constants}
        return cls(constants, options)


@dataclass(frozen=True)
class Request:
    kernel: Any  # a KernelFile, or the kernel itself
    chips: Sequence[Chip]  # all that the name can mean; the first that the compiler knows is used
    arguments: Mapping[str, Any]
    jobs: int
    timeout_s: float
    values: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # as from --for
    configs: Sequence[Config] | None = None  # an autotuner's, which replace `values` and the kernel's own


def check_size(count: int) -> None:
    if count > MAX_CONFIGS:
        raise InputError(f"{count:,} configurations are above the limit of {MAX_CONFIGS:,}; give fewer values")


def checked_jobs(jobs: int | None) -> int:
    if jobs is None:
        return os.cpu_count() or 1
    if not isinstance(jobs, int) or not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs must be a whole number from 1 to {MAX_JOBS:,}, not {jobs!r:.40}")
    return jobs


def checked_timeout(timeout: float) -> float:
    if not isinstance(timeout, int | float) or not 0 < timeout <= MAX_TIMEOUT_S:
        raise InputError(f"the timeout must be above 0 and at most {MAX_TIMEOUT_S:,} seconds, not {timeout!r:.40}")
    return timeout


def _chip(soc: Soc) -> Chip:
    capacities = {memory: soc.memories[memory] for memory in MEMORIES if memory in soc.memories}
    return Chip(str(soc.name), soc.cube_cores, soc.vector_cores, capacities)


def chips_of(soc: str | int | None, arch: str | int | None, **where: Any) -> list[Chip]:
    """The chips that a name can mean, which must be of one architecture. Those with most cores come first."""
    targets = targets_meant(soc, arch, **where)
    socs = [target.soc for target in targets]
    if len({each.npu_arch for each in socs}) > 1:
        raise TargetError(f"{soc} names chips of several architectures; choose {choices_text(socs)}, or give --arch")
    if socs[0].name is None:
        raise TargetError("the compiler needs a chip; give --soc, such as --soc Ascend910B3")
    return sorted(map(_chip, socs), key=lambda chip: -chip.cube_cores)
