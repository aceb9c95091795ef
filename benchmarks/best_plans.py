"""Best plans against the fastest kernel that anyone has measured for the same problem."""

import argparse
from pathlib import Path
from typing import NamedTuple

import measured
import numpy as np
import sources
from scores import Table

import npuplan
from npuplan.cli.options import print_table

LEAST_RATIO = 0.85  # a best plan that promises less of the best measured time needs a reason


class Comparison(NamedTuple):
    fastest: measured.Row
    plan: npuplan.Plan
    tilings: int  # how many were measured

    @property
    def ratio(self):
        return self.plan.time_us / self.fastest.duration_us


def comparisons(rows, target_of=npuplan.resolve_target):
    """One for each problem of the grids, the most optimistic plan first."""
    problems = {}
    for row in rows:
        if row.group and not row.part and row.source not in sources.RANKS_ONLY:
            problems.setdefault(row.problem, []).append(row)
    found = []
    for tried in problems.values():
        fastest = min(tried, key=lambda row: row.duration_us)
        found.append(Comparison(fastest, fastest.best_plan(target_of(fastest.soc)), len(tried)))
    return sorted(found, key=lambda each: each.ratio)


def too_fast(found):
    lines = []
    for each in found:
        if each.ratio < LEAST_RATIO:
            knobs = " ".join(f"{name}={value}" for name, value in each.plan.tiling.items())
            times = (f"{each.fastest.duration_us:.1f}", f"{each.plan.time_us:.1f}", f"{each.ratio:.2f}")
            lines.append((each.fastest.problem, each.tilings, *times, f"{each.plan.schedule} {knobs}"))
    return Table(("Problem", "Tilings", "Best measured (µs)", "Best plan (µs)", "Ratio", "Our tiling"), lines)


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
