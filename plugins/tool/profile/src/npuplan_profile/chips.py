"""What a profile shows of its chip, and how a kernel with no plan would fare on another."""

from __future__ import annotations

import math
from collections.abc import Iterable

from npuplan.dtypes import BITS
from npuplan.errors import Error
from npuplan.hardware import Soc
from npuplan_profile.reader import Kernel, Profile
from npuplan_profile.runs import slots

_CLOCK_TOLERANCE = 0.01


def same_clock(profile: Profile, soc: Soc) -> bool:
    if not (profile.clock_mhz and soc.clock_mhz):
        return not profile.clock_mhz
    return math.isclose(profile.clock_mhz, soc.clock_mhz, rel_tol=_CLOCK_TOLERANCE)


def _cores(profile: Profile, soc: Soc) -> list[tuple[str, int, int]]:
    """Each kind of core that the profile saw: its name, how many it saw, and how many the SoC has."""
    pairs = (("vector", profile.vector_cores, soc.vector_cores), ("cube", profile.cube_cores, soc.cube_cores))
    return [(kind, seen, has) for kind, seen, has in pairs if seen]


def candidates(profile: Profile, socs: Iterable[Soc]) -> list[Soc]:
    """The SoCs that fit best: with just the observed cores if any have, and at the observed clock if any run at it."""
    fitting = [soc for soc in socs if all(seen <= has for _, seen, has in _cores(profile, soc))]
    fitting = [soc for soc in fitting if all(seen == has for _, seen, has in _cores(profile, soc))] or fitting
    return [soc for soc in fitting if same_clock(profile, soc)] or fitting


def contradiction(profile: Profile, soc: Soc) -> str | None:
    """How the observed cores disagree with a SoC, if they do."""
    for kind, seen, has in _cores(profile, soc):
        if has and seen > has:
            return f"kernels ran on {seen} {kind} cores, which contradicts {soc.name or soc.npu_arch}: it has {has}"
    for kind, seen, has in _cores(profile, soc):
        if seen < has:
            return f"no kernel ran on more than {seen} {kind} cores, but {soc.name or soc.npu_arch} has {has}"
    return None


def observed_bound(kernel: Kernel, soc: Soc | None) -> str | None:
    """The pipe that was busy for half the kernel's time or more; else what its pipe times or its size suggest."""
    pipes = kernel.pipes_us
    if pipes and 2 * max(pipes.values()) >= kernel.median_us:
        return max(pipes, key=pipes.__getitem__)
    if "MTE2" in pipes:
        return "latency"
    # Without the copy pipes' times, only the size of its tensors can show that a kernel waits for memory.
    if soc and soc.bandwidth_gbps and 2 * _bytes(kernel) / (soc.bandwidth_gbps * 1e3) >= kernel.median_us > 0:
        return "memory"
    return None


def _bytes(kernel: Kernel) -> int:
    try:
        tensors = slots(kernel.input_shapes, kernel.input_dtypes, "", [])
        tensors += slots(kernel.output_shapes, kernel.output_dtypes, "", [])
    except Error:
        return 0
    return sum(tensor.elements * BITS[tensor.dtype] // 8 for tensor in tensors if tensor)


def scale_by_bound(kernel: Kernel, bound: str | None, here: Soc, there: Soc) -> tuple[float, str]:
    """The ratio of a kernel's time on `there` to its time on `here`, and what that was taken from."""
    if bound in ("MTE2", "MTE3", "FIX", "memory"):
        if here.bandwidth_gbps and there.bandwidth_gbps:
            return here.bandwidth_gbps / there.bandwidth_gbps, "scaled by memory bandwidth"
        return 1.0, "not scaled: a bandwidth is unknown"
    if bound is None or not (here.clock_mhz and there.clock_mhz):
        return 1.0, "not scaled: its bound is unknown"
    ratio = here.clock_mhz / there.clock_mhz
    if bound == "latency":
        return ratio, "scaled by clock"
    cube = bound in ("M", "MTE1") or (bound == "S" and kernel.core in ("AI_CORE", "MIX_AIC"))
    had, has = (soc.cube_cores if cube else soc.vector_cores for soc in (here, there))
    if not (had and has):
        return 1.0, "not scaled: a chip lacks such cores"
    used = kernel.mix_block_dim if kernel.core == "MIX_AIC" and not cube else kernel.block_dim
    # A kernel that left cores idle gains nothing from more of them.
    ratio *= used / min(used, has) if 0 < used < had else had / has
    if bound == "M":
        ratio *= math.prod(here.cube_shape("float16") or ()) / math.prod(there.cube_shape("float16") or ())
    return ratio, f"scaled by {'cube' if cube else 'vector'} cores and clock"
