"""One piece of advice."""

from __future__ import annotations

from dataclasses import dataclass, field

FUSION = "fusion"
CONVERSION = "conversion"
WEIGHT_FORMAT = "weight_format"
REPETITION = "repetition"


@dataclass(frozen=True)
class Advice:
    """`measured_us` and `predicted_us` are for one call of the kernels; `total_us` and `saving_us` are for all."""

    kind: str
    kernels: tuple[str, ...]  # their types, in the order that they run
    inputs: tuple[str, ...]
    calls: int
    action: str
    measured_us: float
    total_us: float
    saving_us: float | None = None  # None for time that is only spent
    predicted_us: float | None = None  # after the change, as `command` prints it
    command: str | None = None
    expr: str | None = None
    stock_operator: str | None = None  # the vendor's operator that does the same
    assumed: tuple[str, ...] = ()
    places: tuple[int, ...] = field(default=(), repr=False)  # of its kernels, in `Profile.kernels`
