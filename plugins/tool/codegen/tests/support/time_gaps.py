"""A pytest plugin that gathers how far each source's time is from its plan's, and fails if the median is too far.

The two model one kernel in different ways: a plan's time is a closed form, and a source's calls are scheduled.
"""

import math
import statistics
from typing import NamedTuple

import pytest

MAX_MEDIAN_GAP = 0.10
WORST_SHOWN = 5
_PROPERTY = "time_gap"


class Gap(NamedTuple):
    call: str
    source_us: float  # infinite if npuplan cannot time the source, so that it counts against the median
    plan_us: float

    @property
    def share(self):
        return abs(self.source_us / self.plan_us - 1)

    def __str__(self):
        return f"{self.share:.1%}: {self.source_us:.2f} us from source and {self.plan_us:.2f} us planned, {self.call}"


def note(record_property, call, source_us, plan_us):
    source_us = math.inf if source_us is None else float(source_us)
    record_property(_PROPERTY, (call, source_us, float(plan_us)))  # only plain values pass between workers


class Gaps:
    def __init__(self):
        self.gaps = []

    @property
    def median(self):
        return statistics.median(gap.share for gap in self.gaps)

    def pytest_runtest_logreport(self, report):
        if report.when == "call":
            self.gaps += [Gap(*value) for name, value in report.user_properties if name == _PROPERTY]

    def pytest_sessionfinish(self, session):
        if self.gaps and self.median > MAX_MEDIAN_GAP and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if not self.gaps:
            return
        terminalreporter.section("time from source against the plan")
        timed = [gap for gap in self.gaps if math.isfinite(gap.source_us)]
        terminalreporter.write_line(f"{len(self.gaps)} runs, {len(timed)} of them timed; median gap {self.median:.1%}")
        worst_first = sorted(timed, key=lambda gap: gap.share, reverse=True)
        for gap in worst_first if terminalreporter.verbosity > 0 else worst_first[:WORST_SHOWN]:
            terminalreporter.write_line(f"  {gap}")
        if self.median > MAX_MEDIAN_GAP:
            terminalreporter.write_line(f"FAILED: the median gap is over {MAX_MEDIAN_GAP:.0%}", red=True)


def pytest_configure(config):
    is_worker = hasattr(config, "workerinput")
    if not is_worker:
        config.pluginmanager.register(Gaps())
