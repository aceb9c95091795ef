"""Calls gathered into kernels, with outliers and duplicates set apart in kernels of their own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from npuplan_profile.records import counters
from npuplan_profile.records.calls import NS_PER_US, UNKNOWN, Calls, Listing, Sample, groups
from npuplan_profile.records.kernel import HCCL_KERNEL_SUFFIXES, Kernel
from npuplan_profile.records.outliers import count_outliers, dwarfs_profile

_ORDINARY, _OUTLIER, _DUPLICATE = range(3)  # a call's standing


@dataclass(frozen=True)
class Grouping:
    kernels: tuple[Kernel, ...]
    kernel_of_call: NDArray[np.int32]  # a place in `kernels`


def group_calls(calls: Calls) -> Grouping:
    blanks = [_blank_kernel(listing) for listing in calls.listings]
    standing = np.full(len(calls.kernel), _ORDINARY, np.int8)
    standing[_duplicates(calls, blanks)] = _DUPLICATE
    whole_us = float(np.nansum(calls.duration_us))
    kernels: list[Kernel] = []
    kernel_of_call = np.empty_like(calls.kernel)
    for listing, blank, members in zip(calls.listings, blanks, groups(calls.kernel), strict=True):
        originals = members[standing[members] != _DUPLICATE]
        standing[_outliers(calls, blank, originals, whole_us)] = _OUTLIER
        for places in groups(standing[members]):
            alike = members[places]
            shared = int(standing[alike[0]])
            samples = [sample for sample in listing.samples if standing[sample.call] == shared]
            kernel_of_call[alike] = len(kernels)
            kernels.append(_measured(blank, calls, alike, samples, shared))
    return Grouping(tuple(kernels), kernel_of_call)


def _measured(blank: Kernel, calls: Calls, members: NDArray[np.intp], samples: list[Sample], standing: int) -> Kernel:
    """The kernel that these calls make."""
    sound = [each.counters for each in samples if not counters.exceed_time(each.counters, calls.duration_us[each.call])]
    times_us = calls.duration_us[members]
    times_us = times_us[~np.isnan(times_us)]
    return replace(
        blank,
        calls=len(members),
        total_us=float(times_us.sum()),
        median_us=float(np.median(times_us)) if len(times_us) else 0.0,
        pipes_us=counters.pipe_times(sound),
        clock_mhz=counters.kernel_clock(sound, blank.block_dim),
        untimed_calls=len(members) - len(times_us),
        outlier=standing == _OUTLIER,
        duplicate=standing == _DUPLICATE,
        counters_ignored=bool(samples) and not sound,
    )


def _blank_kernel(listing: Listing) -> Kernel:
    """The kernel with no calls, which can already say what work it does."""
    identity = listing.identity._asdict()
    return Kernel(**identity, name=listing.name, calls=0, total_us=0, median_us=0, pipes_us={}, clock_mhz=None)


def _outliers(calls: Calls, kernel: Kernel, members: NDArray[np.intp], whole_us: float) -> NDArray[np.intp]:
    """The outliers among some calls of one kernel. `whole_us` is the time of every call in the profile."""
    timed = members[~np.isnan(calls.duration_us[members])]
    times_us = calls.duration_us[timed]
    if len(timed) > 1:
        rising = np.argsort(times_us)
        ordinary = len(timed) - count_outliers(times_us[rising], kernel.has_shapes)
        return timed[rising[ordinary:]]
    # Without shapes, a lone collective may simply be large.
    is_lone_exchange = len(timed) == 1 and kernel.has_shapes and kernel.work == "communication"
    if is_lone_exchange and dwarfs_profile(times_us[0], whole_us - times_us[0], len(calls.kernel) - 1):
        return timed
    return timed[:0]


def _duplicates(calls: Calls, kernels: list[Kernel]) -> NDArray[np.intp]:
    """The calls of HCCL's own kernels that ran during a collective which has its own row."""
    is_hccl = np.array([kernel.is_hccl for kernel in kernels])
    hccl = np.flatnonzero(is_hccl[calls.kernel] & (calls.start_ns != UNKNOWN) & ~np.isnan(calls.duration_us))
    # The profiler gives a collective no stream. If that does not tell the two apart, the names must.
    launched = calls.stream[hccl] != UNKNOWN
    if launched.all() or not launched.any():
        named = np.array([kernel.name.endswith(HCCL_KERNEL_SUFFIXES) for kernel in kernels])
        launched = named[calls.kernel[hccl]]
    found = [hccl[:0]]
    for on_device in groups(calls.device[hccl]):
        launches = hccl[on_device[launched[on_device]]]
        collectives = hccl[on_device[~launched[on_device]]]
        if len(launches) and len(collectives):
            found.append(launches[_ran_during(calls, launches, collectives)])
    return np.concatenate(found)


def _ran_during(calls: Calls, inner: NDArray[np.intp], outer: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether the middle of each inner call lies within an outer call."""
    outer = outer[np.argsort(calls.start_ns[outer])]
    starts_ns = calls.start_ns[outer]
    latest_end_ns = np.maximum.accumulate(starts_ns + (calls.duration_us[outer] * NS_PER_US).astype(np.int64))
    middles_ns = calls.start_ns[inner] + (calls.duration_us[inner] * NS_PER_US / 2).astype(np.int64)
    last_started = np.searchsorted(starts_ns, middles_ns, side="right") - 1
    return np.asarray((last_started >= 0) & (middles_ns <= latest_end_ns[last_started]))
