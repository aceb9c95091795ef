"""Best plans against the fastest kernel that anyone has measured for the same problem."""

import argparse
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import gain_reasons
import measured
import numpy as np
import sources
from scores import Table

import npuplan
from npuplan.cli.options import print_table

LEAST_RATIO = 0.85  # a best plan that promises less of the best measured time needs a reason

TIMING_METHOD = "The source's timing method adds to the time"
SHARED_TIME = "The source gives the same time for another problem"
PRICED_LOW = "Unexplained: we price the measured kernel too low"
PRICED_HIGH = "Unexplained: we price the measured kernel too high"
NOT_PRICED = "Unexplained: no schedule of ours has the measured kernel"
SMALL_DIFFERENCES = "Unexplained: no single difference is large"


class Comparison(NamedTuple):
    """The ratio is the product of `price` and `gain`."""

    fastest: measured.Row
    plan: npuplan.Plan
    priced: npuplan.Plan | None  # our plan of the fastest measured kernel, if we have its schedule
    tilings: int  # how many were measured
    has_shared_time: bool  # whether another problem of its source has the same fastest time, to the last digit

    @property
    def ratio(self):
        return self.plan.time_us / self.fastest.duration_us

    @property
    def price(self):
        """Our price of the measured kernel over its time. Far from 1, it is an error of the model."""
        return self.priced.time_us / self.fastest.duration_us

    @property
    def gain(self):
        """Our best plan over our price of the measured kernel."""
        return self.plan.time_us / self.priced.time_us

    def _as_timed(self, plan):
        """A plan's time as the source would have measured it, over the measurement."""
        return sources.as_timed_us(self.fastest, plan) / self.fastest.duration_us

    @property
    def reason(self):
        """A gain explains the ratio only if the model is also about right for the measured kernel."""
        if self._as_timed(self.plan) >= LEAST_RATIO:
            return TIMING_METHOD
        if self.priced is None:
            return NOT_PRICED
        if self._as_timed(self.priced) < LEAST_RATIO:
            return SHARED_TIME if self.has_shared_time else PRICED_LOW
        if self.price > 1 / LEAST_RATIO:
            return PRICED_HIGH
        return gain_reasons.of(self.plan, self.priced) or SMALL_DIFFERENCES


def _priced(row, target):
    if row.kind == measured.UNPINNED:
        return None
    try:
        return row.plan(target)
    except npuplan.TilingError:
        return None


def comparisons(rows, target_of=npuplan.resolve_target):
    """One for each problem of the grids, the most optimistic plan first."""
    problems = {}
    for row in rows:
        if row.group and not row.part and row.source not in sources.RANKS_ONLY:
            problems.setdefault(row.problem, []).append(row)
    winners = [min(tried, key=lambda row: row.duration_us) for tried in problems.values()]
    times = Counter((row.source, row.duration_us) for row in winners)
    found = []
    for row in winners:
        target = target_of(row.soc)
        has_shared_time = times[row.source, row.duration_us] > 1
        tilings = len(problems[row.problem])
        found.append(Comparison(row, row.best_plan(target), _priced(row, target), tilings, has_shared_time))
    return sorted(found, key=lambda each: each.ratio)


def _needing_a_reason(found):
    return [each for each in found if each.ratio < LEAST_RATIO]


def too_fast(found):
    lines = []
    for each in _needing_a_reason(found):
        knobs = " ".join(f"{name}={value}" for name, value in each.plan.tiling.items())
        times = (f"{each.fastest.duration_us:.1f}", f"{each.plan.time_us:.1f}", f"{each.ratio:.2f}")
        parts = (f"{each.price:.2f}", f"{each.gain:.2f}") if each.priced else ("-", "-")
        lines.append((each.fastest.problem, each.tilings, *times, *parts, each.reason, f"{each.plan.schedule} {knobs}"))
    times = ("Best measured (µs)", "Best plan (µs)", "Ratio")
    return Table(("Problem", "Tilings", *times, "Price", "Gain", "Reason", "Our tiling"), lines)


def by_reason(found):
    groups = {}
    for each in _needing_a_reason(found):
        groups.setdefault(each.reason, []).append(each)
    lines = []
    for reason, group in sorted(groups.items()):
        parts = [(each.price, each.gain) for each in group if each.priced]
        medians = [f"{median:.2f}" for median in np.median(parts, axis=0)] if parts else ("-", "-")
        lines.append((reason, len(group), *medians))
    return Table(("Reason", "Problems", "Median price", "Median gain"), lines)


def by_source(found):
    ratios = {}
    for each in found:
        ratios.setdefault(each.fastest.source, []).append(each.ratio)
    ratios = dict(sorted(ratios.items())) | {"all": [each.ratio for each in found]}
    lines = [
        (source, len(each), f"{np.median(each):.2f}", f"{min(each):.2f}", sum(ratio < LEAST_RATIO for ratio in each))
        for source, each in ratios.items()
    ]
    return Table(("Source", "Problems", "Median ratio", "Lowest", f"Under {LEAST_RATIO}"), lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=measured.FOLDER, help="holds the tables")
    compared = comparisons(measured.all_rows(parser.parse_args().folder))
    print_table(*too_fast(compared))
    print_table(*by_source(compared))
    print_table(*by_reason(compared))
