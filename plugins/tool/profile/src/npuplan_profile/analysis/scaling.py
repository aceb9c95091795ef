"""What bounds a kernel, from its row alone, and how that bound changes on another chip.

`memory_us` is the time to move the kernel's tensors once at the peak bandwidth of the chip that recorded it.
"""

from __future__ import annotations

import math

from npuplan.hardware import Soc
from npuplan_profile.files.reader import Kernel

CUBE_TASKS = ("AI_CORE", "MIX_AIC")  # the profiler's names for the tasks that run on cube cores


def observed_bound(kernel: Kernel, memory_us: float) -> str | None:
    """The pipe that was busy for half the kernel's time or more; else what its pipe times or its size suggest."""
    pipes = kernel.pipes_us
    if kernel.untimed_calls == kernel.calls:
        return None
    if pipes and 2 * max(pipes.values()) >= kernel.median_us:
        return max(pipes, key=pipes.__getitem__)
    if "MTE2" in pipes:
        return "latency"
    # Without the copy pipes' times, only the size of its tensors can show that a kernel waits for memory.
    return "memory" if 2 * memory_us >= kernel.median_us > 0 else None


def scale_by_bound(kernel: Kernel, memory_us: float, here: Soc, there: Soc) -> tuple[float, str]:
    """The ratio of a kernel's time on `there` to its time on `here`, and what that was taken from."""
    if kernel.also_communicates:
        return 1.0, "not scaled: it also communicates"
    bound = observed_bound(kernel, memory_us)
    if bound is None or not (here.clock_mhz and there.clock_mhz and kernel.median_us):
        return 1.0, "not scaled: its bound is unknown"
    clocks = here.clock_mhz / there.clock_mhz
    if bound == "latency":
        return clocks, "scaled by clock"
    # Copy pipes wait for memory only if the tensors are large for the time. Otherwise they work out of L2.
    streams = 2 * memory_us >= kernel.median_us
    busy = {"memory": min(memory_us, kernel.median_us), **kernel.pipes_us}
    longest = kernel.pipes_us.get(bound, busy["memory"])
    scaled = []
    for pipe, time in busy.items():
        if pipe == "memory" or (streams and pipe in ("MTE2", "MTE3", "FIX")):
            if not (here.bandwidth_gbps and there.bandwidth_gbps):
                return 1.0, "not scaled: a bandwidth is unknown"
            ratio = here.bandwidth_gbps / there.bandwidth_gbps
            basis = "memory bandwidth"
        else:
            ratio = clocks * _cores_ratio(kernel, pipe, here, there)
            basis = "cores and clock"
        scaled.append((ratio * min(time / longest, 1), f"scaled by {basis}"))
    return max(scaled)  # once its bound is eased, a kernel waits for whatever is then the busiest


def _cores_ratio(kernel: Kernel, pipe: str, here: Soc, there: Soc) -> float:
    cube = pipe in ("M", "MTE1", "FIX") or (pipe in ("S", "MTE2") and kernel.core in CUBE_TASKS)
    had, has = (max(soc.cube_cores if cube else soc.vector_cores, 1) for soc in (here, there))
    used = kernel.mix_block_dim if kernel.core == "MIX_AIC" and not cube else kernel.block_dim
    # A kernel that left cores idle gains nothing from more of them.
    ratio = used / min(used, has) if 0 < used < had else had / has
    if pipe == "M":
        ratio *= math.prod(here.cube_shape("float16") or ()) / math.prod(there.cube_shape("float16") or ())
    return ratio
