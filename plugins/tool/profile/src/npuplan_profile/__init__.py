"""Profiles of real runs: read them, and compare each kernel with its plan.

Its packages, from low to high: `records`, `files`, `pricing`, `advice`, and then `analysis` and `calibration`.
It may import the core only. Only `calibration` may import scipy.
"""

import pkgutil
from typing import Any

from npuplan_profile.advice import Advice
from npuplan_profile.analysis.analyze import analyze
from npuplan_profile.analysis.findings import Analysis, Finding
from npuplan_profile.files.reader import Kernel, Profile, read_profile
from npuplan_profile.files.table import read_table
from npuplan_profile.pricing.runs import Run, read_runs
from npuplan_profile.records.timeline import Span

__all__ = [
    "Advice",
    "Analysis",
    "Finding",
    "Kernel",
    "Profile",
    "Run",
    "Span",
    "analyze",
    "read_profile",
    "read_runs",
    "read_table",
]


def __getattr__(name: str) -> Any:
    if name != "calibrate":  # which alone needs scipy
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.calibration:calibrate")
