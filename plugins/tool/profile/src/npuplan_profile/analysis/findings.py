"""What `analyze` gives back."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from npuplan import Target
from npuplan.configs import thaw
from npuplan.planning import Carried
from npuplan_profile.advice import Advice
from npuplan_profile.analysis.text import analysis_text
from npuplan_profile.pricing.runs import UNRECORDED
from npuplan_profile.records.timeline import Span

# Which keys of the JSON are for one call, and which for all. It is printed with them.
LEGEND = {
    "one_call": {
        "kernels": ["measured_us", "stock_us", "overhead_us", "best_us", "least_us", "fetched_bytes", "flushed_bytes"],
        "advice": ["measured_us", "predicted_us"],
    },
    "all_calls": {
        "kernels": ["total_us", "saving_us", "projected_us"],
        "advice": ["total_us", "saving_us"],
    },
    "whole_profile": "every time outside kernels, set_apart, advice and steps",
}
_REASON = re.compile(r" \(.*\)")  # why one kernel's plans gave no ratio, in its `projection`


@dataclass(frozen=True)
class Finding:
    """One distinct kernel. Times are microseconds per call, except `total_us`, `saving_us` and `projected_us`."""

    type: str  # as the profile names it
    name: str
    kind: str
    inputs: tuple[str, ...]  # as planned, or else the profile's shapes and dtypes
    calls: int
    measured_us: float | None  # the mean of the calls that have a time
    total_us: float
    bound: str | None  # the stock plan's, or else the profile's
    observed_bound: str | None
    op: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    assumed: tuple[str, ...] = ()
    reason: str | None = None  # why it has no plan
    stock_us: float | None = None
    overhead_us: float | None = None  # of `stock_us`, what its tiling does not explain
    best_us: float | None = None
    tiling: Mapping[str, Any] | None = field(default=None, hash=False)
    headroom: float | None = None  # the fraction of `stock_us` that the best tiling saves
    saving_us: float | None = None
    projected_us: Mapping[str, float] = field(default_factory=dict, hash=False)  # by SoC
    projection: Mapping[str, str] = field(default_factory=dict, hash=False)  # how each of those was reached
    untimed_calls: int = 0  # of `calls`; every time above leaves them out
    calibration: str | None = None  # of the stock plan
    projected_calibration: Mapping[str, str] = field(default_factory=dict, hash=False)  # by SoC, where planned
    lengths: str | None = None  # "given", "inferred" or "default", if its time depends on lengths that the row lacks
    least_us: float | None = None  # at the chip's peak bandwidth and rate
    fetched_bytes: float | None = None  # from memory, by the order of the calls; None if it was planned with a warm L2
    flushed_bytes: float | None = None  # to memory, likewise
    advice: tuple[str, ...] = ()  # the `action` of each piece of advice that is about it

    @property
    def timed_calls(self) -> int:
        return self.calls - self.untimed_calls

    @property
    def lengths_text(self) -> str:
        """The entries of `assumed` that are about lengths."""
        return "; ".join(each for each in self.assumed if UNRECORDED in each)

    @property
    def cache(self) -> str | Carried:
        """The state of L2 that it was planned with, as `npuplan.plan` takes it."""
        if self.fetched_bytes is None or self.flushed_bytes is None:
            return "warm"
        return Carried(self.fetched_bytes, self.flushed_bytes)

    def with_projection(self, soc: str, total_us: float, how: str, calibration: str | None) -> Finding:
        return replace(
            self,
            projected_us={**self.projected_us, soc: total_us},
            projection={**self.projection, soc: how},
            projected_calibration={**self.projected_calibration, **({soc: calibration} if calibration else {})},
        )


@dataclass(frozen=True)
class Projection:
    """The profile on another SoC. The shares are of the measured compute time."""

    soc: str
    calibration: str  # the weakest among the kernels that were planned there
    compute_us: float
    total_us: float  # with the rows that are set apart, as they were
    planned_share: float
    scaled_share: float
    unscaled_share: float  # left as it was measured
    wall_us: float | None  # if the profile has start times; idle time and outliers are as they were
    steady_total_us: float  # `total_us` without the outliers
    steady_wall_us: float | None  # `wall_us` without the outliers


@dataclass(frozen=True)
class Analysis:
    """`kernels` ran on the AI cores and `set_apart` did not; together they hold every row and all of `total_us`."""

    profile: str
    soc: str | None
    candidates: tuple[str, ...]  # the SoCs that fit the observed cores and clock
    clock_mhz: float | None
    vector_cores: int | None
    cube_cores: int | None
    rows: int
    total_us: float
    compute_us: float
    communication_us: float
    ai_cpu_us: float
    other_us: float
    outlier_us: float
    timeline: Span | None  # if the profile has start times
    steps: tuple[Span, ...]
    modelled_share: float  # of `compute_us`
    inferred_share: float  # of `compute_us`: planned with lengths that were inferred from the measured time
    prediction_error: float | None  # of `stock_us`, weighted by time, over the other planned kernels
    saving_us: float  # by better tilings
    advice_saving_us: float  # besides
    advice: tuple[Advice, ...]
    projections: tuple[Projection, ...]
    notes: tuple[str, ...]
    kernels: tuple[Finding, ...]
    set_apart: tuple[Finding, ...]
    target: Target | None = field(repr=False, compare=False)  # as planned for: with its config, at the observed clock

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `analyze --json` prints it."""
        data = {each.name: thaw(getattr(self, each.name)) for each in fields(self) if each.compare}
        for key in ("steps", "advice", "projections", "kernels", "set_apart"):
            data[key] = [thaw(vars(each)) for each in data[key]]
        for advice in data["advice"]:
            del advice["places"]  # they count the profile's kernels, not the ranked ones
        data["timeline"] = dict(vars(self.timeline)) if self.timeline else None
        return {"format_version": 1, "legend": thaw(LEGEND), **data}

    def to_rows(self) -> Iterator[dict[str, Any]]:
        """One for each kernel, those set apart included, with two columns for each other SoC."""
        for finding in (*self.kernels, *self.set_apart):
            row = thaw(vars(finding))
            del row["projected_calibration"]
            tables = {key: row.pop(key) for key in ("projected_us", "projection")}
            yield row | {f"{key} {on.soc}": tables[key].get(on.soc) for on in self.projections for key in tables}

    def by_type(self) -> list[tuple[str, list[float], str]]:
        """Each type of kernel, the longest first: its total here and on each other SoC, and how it was projected."""
        groups: dict[str, list[Finding]] = {}
        for finding in self.kernels:
            groups.setdefault(finding.type, []).append(finding)
        rows = []
        for name, group in groups.items():
            times = [sum(finding.projected_us[on.soc] for finding in group) for on in self.projections]
            rows.append((name, [sum(finding.total_us for finding in group), *times], _main_method(group)))
        return sorted(rows, key=lambda row: -row[1][0])

    def by_chip(self) -> dict[str, list[float]]:
        """Each time that chips are compared by, under its heading: as measured, and then on each other SoC."""
        others = self.projections
        times = {
            "compute": [self.compute_us, *(on.compute_us for on in others)],
            "all rows": [self.total_us, *(on.total_us for on in others)],
        }
        if self.timeline:
            times["wall"] = [self.timeline.wall_us, *(on.wall_us or 0 for on in others)]
        if self.outlier_us and self.timeline:
            steady_us = self.timeline.wall_us - self.timeline.outlier_us
            times["wall without outliers"] = [steady_us, *(on.steady_wall_us or 0 for on in others)]
        elif self.outlier_us:
            times["without outliers"] = [self.total_us - self.outlier_us, *(on.steady_total_us for on in others)]
        return times

    def __str__(self) -> str:
        return analysis_text(self)


def _main_method(findings: Sequence[Finding]) -> str:
    """The method that projected most of these kernels' time, and whether there are others."""
    times_us: defaultdict[str, float] = defaultdict(float)
    for finding in findings:
        for how in finding.projection.values():
            times_us[_REASON.sub("", how)] += finding.total_us
    main = max(times_us, key=times_us.__getitem__, default="")
    return f"{main}; other methods for the rest" if len(times_us) > 1 else main
