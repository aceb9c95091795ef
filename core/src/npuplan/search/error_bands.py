"""The 80% band of one prediction: the ratios of measured to predicted time, and how they widen."""

from __future__ import annotations

import math
from dataclasses import dataclass

from npuplan.configs import Json

Band = tuple[float, float]
TimeRange = tuple[float, float]  # microseconds

# The cases, as a config's `bands` names them.
MEASURED = "measured"  # this operator was timed on this SoC
NEW_CHIP = "new_chip"  # it was timed on other SoCs of the architecture
NEW_OPERATOR = "new_operator"  # only other operators were timed
CASES = (MEASURED, NEW_CHIP, NEW_OPERATOR)

# Our choice. Up to about this time, a kernel is mostly its launch and the first copies, which vary between set-ups.
SHORT_US = 10.0
# Our choice. Few measurements lie further outside the others, so nothing says how the error grows from there.
MAX_DOUBLINGS = 4.0


def shortness(time_us: float) -> float:
    """Near 1 for the shortest kernels, and near 0 for long ones."""
    return SHORT_US / (SHORT_US + time_us)


def doublings_outside(time_us: float, timed_us: TimeRange | None) -> float:
    """How far a time lies below or above the measured ones."""
    if timed_us is None:
        return 0.0
    shortest, longest = timed_us
    factor = max(shortest / time_us, time_us / longest, 1)
    return min(math.log2(factor), MAX_DOUBLINGS)


@dataclass(frozen=True)
class ErrorBand:
    ratios: Band  # for a long kernel inside `timed_us`
    short_widening: float = 0
    outside_widening: float = 0  # for each doubling
    timed_us: TimeRange | None = None

    @classmethod
    def of(cls, bands: Json, case: str, paradigm: str, timed_us: TimeRange | None) -> ErrorBand:
        """From the `bands` of a perf config."""
        ratios = bands["ratios"][case]
        own_ratios = ratios.get(paradigm, ratios["default"])
        return cls(own_ratios, bands.get("short_widening", 0), bands.get("outside_widening", 0), timed_us)

    def around(self, time_us: float) -> Band:
        """The times between which 80% of runs fall. Errors are ratios, so widening raises them to a power."""
        for_length = 1 + self.short_widening * shortness(time_us)
        for_distance = 1 + self.outside_widening * doublings_outside(time_us, self.timed_us)
        power = for_length * for_distance
        low, high = self.ratios
        return time_us * low**power, time_us * high**power
