"""What a fit is given: plans with their measured times, and how those times were taken."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from npuplan import Plan
from npuplan_profile.calibration.parameters import Parameter


@dataclass(frozen=True)
class MethodTerm:
    """Time that a way of measuring adds to a kernel's, such as the gap between launches. No config holds it.

    Each unit of the `parameter` adds `microseconds`, and `share` of the kernel's own time.
    """

    parameter: Parameter
    microseconds: float = 0
    share: float = 0


@dataclass(frozen=True)
class Sample:
    """A plan, whose tiling stays as it is, and the time measured for it, or for the one `part` or pipe named.

    The samples of one `source` were timed together, so they do not confirm each other as those of two sources do.
    """

    plan: Plan
    measured_us: float
    weight: float = 1
    part: str | None = None
    source: str = ""
    method: tuple[MethodTerm, ...] = ()
    factors: tuple[Parameter, ...] = ()  # on chip parameters, for this sample's SoC or source


def folds(samples: Iterable[Sample], count: int, seed: int = 0) -> NDArray[np.int64]:
    """The fold of each sample. Samples of the same shapes share one, whatever their operator, dtype or SoC."""
    keys = [repr((seed, [tensor.shape for tensor in sample.plan.inputs if tensor])) for sample in samples]
    order = sorted(set(keys), key=lambda key: zlib.crc32(key.encode()))
    place = {key: i % count for i, key in enumerate(order)}
    return np.array([place[key] for key in keys])


def timed(samples: Iterable[Sample]) -> dict[str, list[str]]:
    """The `timed` entry of a perf config: by paradigm, the operators of which a whole kernel was timed."""
    kinds = {(sample.plan.paradigm, sample.plan.op) for sample in samples if sample.part is None}
    operators: dict[str, list[str]] = {}
    for paradigm, op in sorted(kinds):
        operators.setdefault(paradigm, []).append(op)
    return operators
