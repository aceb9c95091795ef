"""Predicted against measured times, as tables."""

from dataclasses import dataclass
from typing import NamedTuple

import measured
import numpy as np
import sources

from npuplan_profile.calibration.engine import errors

TITLES = {
    "source": "Source left out",
    "project": "Project left out",
    "chip": "Chip left out",
    "operator": "Operator left out",
    "shape": "Shape left out",
    "fitted": "Nothing left out",
}


class Table(NamedTuple):
    header: tuple
    lines: list

    def markdown(self):
        rule = ("---", *["--:"] * (len(self.header) - 1))
        return "\n".join(f"| {' | '.join(map(str, line))} |" for line in (self.header, rule, *self.lines))


@dataclass(frozen=True)
class Scores:
    """Rows, their plans at the start of the fit, and for each test their times from fits that did not see them."""

    rows: list
    plans: list
    strict: dict  # by test: microseconds, as a plan gives them
    as_measured: dict  # the same, with what the source's method adds
    groups: dict  # by test: what was left out together

    @classmethod
    def of(cls, fits, tests):
        strict, as_measured, groups = {}, {}, {}
        for test in tests:
            strict[test], as_measured[test] = np.concatenate([fit.predicted(test) for fit in fits], axis=1)
            if test != "fitted":
                groups[test] = np.concatenate([fit.groups(test) for fit in fits])
        rows = [row for fit in fits for row in fit.rows]
        plans = [sample.plan for fit in fits for sample in fit.model.samples]
        return cls(rows, plans, strict, as_measured, groups)

    def column(self, name):
        if name == "project":
            return np.array([sources.project(row.source) for row in self.rows])
        return np.array([getattr(row, name) for row in self.rows])

    def of_kind(self, kind):
        return self.column("kind") == kind

    def errors(self, test):
        return errors(self.strict[test], self.column("duration_us"))


def median_and_mean(wrong):
    return f"{np.median(wrong):.1%}", f"{wrong.mean():.1%}"


def _both(wrong):
    return " / ".join(median_and_mean(wrong))


def totals(scores):
    """One line for each test, over the stock rows."""
    stock = scores.of_kind(measured.STOCK)
    lines = []
    for test in scores.strict:
        wrong = scores.errors(test)[stock]
        with_method = errors(scores.as_measured[test], scores.column("duration_us"))[stock]
        tail = f"{np.quantile(wrong, 0.9):.0%}"
        lines.append((TITLES[test], len(wrong), *median_and_mean(wrong), tail, _both(with_method)))
    return Table(("Test", "Rows", "Median", "Mean", "90th percentile", "With the timing method"), lines)


def breakdown(scores, by, tests, kind=measured.STOCK):
    """Median and mean error of each test for each value of a column, and the first test's predicted over measured."""
    chosen = scores.of_kind(kind)
    keys = scores.column(by)
    wrong = [scores.errors(test) for test in tests]
    ratios = scores.strict[tests[0]] / scores.column("duration_us")
    lines = []
    for key in sorted(set(keys[chosen])):
        rows = chosen & (keys == key)
        figures = [_both(each[rows]) for each in wrong]
        lines.append((key, rows.sum(), *figures, f"{np.median(ratios[rows]):.2f}"))
    title = {"op": "Operator", "soc": "SoC"}.get(by, by.capitalize())
    return Table((title, "Rows", *(TITLES[test] for test in tests), "Predicted / measured"), lines)


def regrets(scores, test, chosen):
    """By problem with several pinned tilings: how much slower the one priced lowest measures than the fastest.

    Tilings that are priced alike count with their mean. The run that is known to be slow is not compared with others.
    """
    batches = {}
    for i in np.flatnonzero(chosen):
        row = scores.rows[i]
        batches.setdefault(row.problem + (" OCR" if "OCR" in row.note else ""), []).append(i)
    actual = scores.column("duration_us")
    result = {}
    for problem, rows in batches.items():
        # Among tilings whose times are close, the search prefers the conventional one.
        predicted = scores.strict[test][rows] * [scores.plans[i].score / scores.plans[i].cycles for i in rows]
        if len({repr((scores.rows[i].tiling, scores.rows[i].attrs)) for i in rows}) > 1:
            lowest = np.isclose(predicted, predicted.min(), rtol=1e-6)
            result[problem] = actual[rows][lowest].mean() / actual[rows].min() - 1
    return result


def grids(scores, tests):
    """The error of pinned tilings, and the regret of the choice among them."""
    pinned = scores.of_kind(measured.PINNED)
    ranks_only = np.isin(scores.column("source"), sources.RANKS_ONLY)
    lines = []
    for name, chosen in {"published": pinned & ~scores.column("translated"), "all": pinned}.items():
        for test in tests:
            regret = np.array(list(regrets(scores, test, chosen).values()) or [np.nan])
            wrong = scores.errors(test)[chosen & ~ranks_only]
            choice = (len(regret), f"{regret.mean():.1%}", f"{regret.max():.1%}")
            lines.append((TITLES[test], name, len(wrong), *median_and_mean(wrong), *choice))
    return Table(("Test", "Tilings", "Rows", "Median", "Mean", "Problems", "Mean regret", "Worst regret"), lines)
