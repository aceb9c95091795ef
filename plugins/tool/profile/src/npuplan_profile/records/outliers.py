"""Calls that took so much longer than their kernel does that they say nothing about it.

A first call may load its code, and a collective may wait for a device that is late. Real variation, such as attention
over growing lengths, has calls in between, or recurs. Every figure here is our own choice.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

_TIMES_MEDIAN = 50  # an outlier is at least this many times the median of the other calls
_TIMES_LONGEST = 10  # and this many times the longest of them
_MAX_SHARE = 0.1  # of a kernel's calls; more of them are a second behaviour, and no accident
# Calls with no recorded shapes may be of different sizes, so only one is set apart, and only if it is much longer.
_TIMES_MEDIAN_WITHOUT_SHAPES = 500
_TIMES_WHOLE_PROFILE = 100  # for communication that has no other call to compare with
_MIN_OTHER_CALLS = 3  # in the profile, for that comparison


def count_outliers(times_us: NDArray[np.float64], has_shapes: bool) -> int:
    """How many of a kernel's times, which are in rising order, are outliers. They are the last ones."""
    most = max(1, int(_MAX_SHARE * len(times_us))) if has_shapes else 1
    times_median = _TIMES_MEDIAN if has_shapes else _TIMES_MEDIAN_WITHOUT_SHAPES
    after_gaps = np.flatnonzero(times_us[1:] > _TIMES_LONGEST * times_us[:-1]) + 1
    for first in after_gaps.tolist():
        count = len(times_us) - first
        if count <= most and 0 < times_median * np.median(times_us[:first]) <= times_us[first]:
            return int(count)
    return 0


def dwarfs_profile(time_us: float, others_us: float, other_calls: int) -> bool:
    """Whether a lone call of communication is an outlier beside all the other calls of its profile."""
    return other_calls >= _MIN_OTHER_CALLS and time_us >= _TIMES_WHOLE_PROFILE * others_us > 0
