"""Refuses a run that this machine's memory cannot hold, before it starts."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path

from npuplan import InputError, dtypes

SHADOW_BYTES = 4  # per element of a tensor that is written
ALWAYS_FITS = 1 << 24


def tensor_bytes(dtype: str, elements: int) -> int:
    """Memory for simulating one output or workspace."""
    return elements * (dtypes.size(dtype) + SHADOW_BYTES)


def available() -> float:
    """The tightest of the limits that this system reports."""
    limits = [float("inf")]
    if sys.platform != "win32":
        import resource

        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
        if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(address_space)
    with contextlib.suppress(OSError, IndexError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    for container in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path(container).read_text()))
    return min(limits)


def require(size: int) -> None:
    if size > ALWAYS_FITS and size > (room := available()):
        raise InputError(
            f"this run needs about {size / 2**30:,.1f} GiB of memory, and {room / 2**30:,.1f} GiB is available; "
            "simulate a smaller shape (`plan` takes any size)"
        )
