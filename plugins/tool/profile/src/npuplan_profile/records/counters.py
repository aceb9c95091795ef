"""What the hardware counters show: each pipe's busy time, the chip's clock, and its number of cores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from npuplan_profile.records.kernel import Kernel

_PIPES = {"mac": "M", "vec": "V", "scalar": "S", "mte1": "MTE1", "mte2": "MTE2", "mte3": "MTE3", "fixpipe": "FIX"}
_PIPE_TIMES = ("time", "exetime")  # in the metrics PipeUtilization and PipelineExecuteUtilization
_SIDES = ("aic", "aiv", "")  # chips whose cores are not split leave the prefix out
_ARITHMETIC = {
    **{f"{side}mac{kind}ratio": "M" for side in ("aic", "") for kind in ("fp16", "int8")},
    **{f"{side}vec{kind}ratio": "V" for side in ("aiv", "") for kind in ("fp32", "fp16", "int32", "misc")},
}
_CYCLES_AND_TIME = (("aictotalcycles", "aicoretime"), ("totalcycles", "aicoretime"), ("aivtotalcycles", "aivtime"))
# Counters are named as the columns of op_summary are, without case, underscores or unit.
TIME_COUNTERS = frozenset(
    {"aicoretime", "aivtime", *(f"{side}{pipe}{time}" for side in _SIDES for pipe in _PIPES for time in _PIPE_TIMES)}
)
COUNTERS = (*sorted(TIME_COUNTERS), *(cycles for cycles, _ in _CYCLES_AND_TIME), *_ARITHMETIC)
# Our own choices. Counters and durations come from two clocks, so a sound counter can pass its call's time a little.
_TIME_TOLERANCE = 0.05  # relative
_MIN_COUNTER = 1e-9  # if not zero; outside these two, ratios of counters could overflow
_MAX_COUNTER = 1e18
# Our own choices for reading the chip's clock from its kernels.
_MIN_CLOCK_MHZ = 100
_MAX_CLOCK_MHZ = 10_000
_MAX_WEIGHT_US = 100  # so that no single long kernel decides
_WAVES_CLOCK_SHARE = 0.75  # halfway between one wave (1) and two (1/2)


def is_reading(value: float) -> bool:
    """Whether a counter could have this value."""
    return value == 0 or _MIN_COUNTER < value < _MAX_COUNTER


def exceed_time(counters: Mapping[str, float], duration_us: float) -> bool:
    """Whether a core or pipe was busy for longer than its call ran. In graph mode, counters can span other calls."""
    longest_us = max((value for name, value in counters.items() if name in TIME_COUNTERS), default=0)
    return longest_us > duration_us * (1 + _TIME_TOLERANCE)


def pipe_times(samples: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each pipe's busy time: its mean over the sampled calls that have one."""
    names = sorted({name for sample in samples for name in sample})
    mean = {name: fmean([sample[name] for sample in samples if name in sample]) for name in names}
    pipes: dict[str, float] = {}
    for name, pipe in _ARITHMETIC.items():
        if mean.get(name):
            core_time = mean.get("aivtime" if name.startswith("aiv") else "aicoretime", 0)
            pipes[pipe] = pipes.get(pipe, 0) + mean[name] * core_time
    for name, pipe in _PIPES.items():
        if busy := max(mean.get(f"{side}{name}{time}", 0) for side in _SIDES for time in _PIPE_TIMES):
            pipes[pipe] = busy
    return pipes


def kernel_clock(samples: Sequence[Mapping[str, float]], block_dim: int) -> float | None:
    """The profiler derives each time from cycles summed over the blocks, so their ratio gives the clock back."""
    for cycles, time in _CYCLES_AND_TIME:
        counted = [sample for sample in samples if sample.get(cycles) and sample.get(time)]
        if counted and block_dim:
            return sum(each[cycles] for each in counted) / sum(each[time] for each in counted) / block_dim
    return None


def observed_clock(kernels: Sequence[Kernel]) -> float | None:
    """The median of the kernels' clocks, weighted by time, since long kernels give the clock to the most digits."""
    clocks = sorted(
        (kernel.clock_mhz, kernel.median_us)
        for kernel in kernels
        if kernel.clock_mhz and _MIN_CLOCK_MHZ <= kernel.clock_mhz <= _MAX_CLOCK_MHZ
    )
    if not clocks:
        return None
    weights = np.cumsum([min(median_us, _MAX_WEIGHT_US) for _, median_us in clocks])
    clock_mhz, _ = clocks[int(np.searchsorted(weights, weights[-1] / 2))]
    return float(round(clock_mhz))


def single_wave(kernels: Sequence[Kernel], clock_mhz: float | None) -> list[Kernel]:
    """The kernels whose blocks all ran at once, as far as the counters show."""
    trusted = [kernel for kernel in kernels if not kernel.counters_ignored] or kernels
    return [kernel for kernel in trusted if not _ran_in_waves(kernel, clock_mhz)]


def _ran_in_waves(kernel: Kernel, clock_mhz: float | None) -> bool:
    """More blocks than cores run in waves, which shows as a fraction of the chip's clock."""
    return bool(clock_mhz and kernel.clock_mhz and kernel.clock_mhz < _WAVES_CLOCK_SHARE * clock_mhz)


def most_vector_cores(kernels: Sequence[Kernel]) -> int | None:
    counts = [
        kernel.mix_block_dim if kernel.core == "MIX_AIC" else kernel.block_dim
        for kernel in kernels
        if kernel.core not in ("AI_CORE", "")
    ]
    return max(counts, default=0) or None


def most_cube_cores(kernels: Sequence[Kernel]) -> int | None:
    counts = [kernel.block_dim for kernel in kernels if kernel.core in ("AI_CORE", "MIX_AIC")]
    return max(counts, default=0) or None
