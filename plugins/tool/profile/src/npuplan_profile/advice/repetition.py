"""Tables that a model computes again in every layer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from npuplan.tensor import Tensor
from npuplan_profile.advice.calls import Calls, Row
from npuplan_profile.advice.record import REPETITION, Advice

_TABLES = ("Cos", "Sin")
_ACTION = "If each layer computes the same rotary table, compute its cosine and sine once in a step."


def rotary_tables(calls: Calls, steps: int) -> Iterator[Advice]:
    """Cos and Sin of one shape, more than once in a step. The angles are not recorded, so no saving is promised."""
    by_angles: dict[Tensor, list[Row]] = defaultdict(list)
    for row in calls.rows:
        if row.run and row.run.op in _TABLES and calls.untaken[row.index] > steps:
            by_angles[row.reads[0]].append(row)
    for angles, rows in by_angles.items():
        counts = [int(calls.untaken[row.index]) for row in rows]
        total_us = sum(row.call_us * count for row, count in zip(rows, counts, strict=True))
        if {row.run.op for row in rows if row.run} != set(_TABLES) or total_us <= calls.least_saving_us:
            continue
        for row in rows:
            calls.take_all(row.index)
        yield Advice(
            REPETITION,
            _TABLES,
            (str(angles),),
            max(counts),
            _ACTION,
            measured_us=total_us / max(counts),
            total_us=total_us,
            places=tuple(row.index for row in rows),
        )
