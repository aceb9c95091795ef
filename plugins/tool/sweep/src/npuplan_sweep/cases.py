"""The cases of a sweep, and how many there may be."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npuplan import InputError
from npuplan_sweep.tables import PROFILE

MAX_CASES = 1_000_000  # cases times SoCs; our own limit, since all rows are held in memory


@dataclass(frozen=True)
class Case:
    """One call, unchecked until it is planned. `soc` and `cache` default to the sweep's."""

    op: str
    inputs: Sequence[Any]
    attrs: Mapping[str, Any] | str = field(default_factory=dict, hash=False)  # text is what a table's cell held
    soc: str | None = None
    cache: str | None = None
    measured_us: float | None = None
    arch: str | None = None  # settles a name that several chips share
    is_formula: bool = False  # then `op` is its text, and each input is NAME=TENSOR


def check_size(count: int) -> None:
    if count > MAX_CASES:
        raise InputError(f"{count:,} cases are above the limit of {MAX_CASES:,}; split the sweep")


def read_cases(path: Path) -> Iterator[Case]:
    for row in PROFILE.load().read_table(path):
        yield Case(row.op, row.inputs, row.attrs, row.soc, row.cache, row.duration_us)
