"""Planning the cases, in chunks that any executor can take."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import npuplan
from npuplan.configs import thaw
from npuplan_sweep.cases import Case
from npuplan_sweep.results import Row

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Our own choice: a chunk is long enough to hide the cost of sending it, and short enough to share out evenly.
MIN_CHUNK_CASES = 250
MAX_CHUNK_CASES = 1000
_CHUNKS_WANTED = 32

Progress = Callable[[int, int], None]  # called with the number of cases done, and of all cases


@dataclass(frozen=True)
class Settings:
    """What all cases of a sweep have in common. It is sent to the workers, so it holds only plain data."""

    stock: bool
    tiling: Mapping[str, Any] | None
    target_options: Mapping[str, Any]  # as for `resolve_target`


def plan_cases(
    cases: Sequence[Case], settings: Settings, executor: Executor | None, progress: Progress | None
) -> tuple[Row, ...]:
    """A row for each case, in the order of the cases."""
    index_chunks = _index_chunks(cases)
    chunks = [[cases[index] for index in indices] for indices in index_chunks]
    map_chunks = executor.map if executor else map
    planned = map_chunks(functools.partial(_plan_chunk, settings), chunks)
    rows: dict[int, Row] = {}
    for indices, chunk_rows in zip(index_chunks, planned, strict=True):
        rows.update(zip(indices, chunk_rows, strict=True))
        if progress:
            progress(len(rows), len(cases))
    return tuple(rows[index] for index in range(len(cases)))


def _index_chunks(cases: Sequence[Case]) -> list[list[int]]:
    """The indices of the cases, in chunks of one operator on one SoC.

    Tracing an operator on a SoC costs as much as hundreds of plans, so as few workers as possible do it.
    """
    groups: dict[tuple[str, str], list[int]] = {}
    for index, case in enumerate(cases):
        groups.setdefault((case.soc or "", str(case.op)), []).append(index)
    size = min(max(len(cases) // _CHUNKS_WANTED, MIN_CHUNK_CASES), MAX_CHUNK_CASES)
    return [group[start : start + size] for group in groups.values() for start in range(0, len(group), size)]


def _plan_chunk(settings: Settings, cases: Sequence[Case]) -> list[Row]:
    @functools.cache
    def target(soc: str | None, arch: str | None) -> npuplan.Target:
        options = {"arch": arch, **settings.target_options}
        return npuplan.resolve_target(soc, **options)

    rows = []
    for case in cases:
        row = Row(case.op, " ".join(case.inputs), thaw(case.attrs), case.soc, str(case.cache), case.measured_us)
        try:
            if not case.op:
                raise npuplan.InputError("this case names no operator")
            if isinstance(case.attrs, str):
                raise npuplan.InputError('attrs must be a JSON object, such as {"axis": 1}')
            named = dict(each.split("=", 1) for each in case.inputs) if case.is_formula else None
            plan = npuplan.plan(
                None if case.is_formula else case.op,
                case.inputs if named is None else named,
                expr=case.op if case.is_formula else None,
                attrs=case.attrs,
                cache=case.cache,
                stock=settings.stock,
                target=target(case.soc, case.arch),
                tiling=settings.tiling,
            )
        except npuplan.Error as error:
            one_line = " ".join(str(error).split())
            rows.append(replace(row, error=one_line))
        else:
            rows.append(_with_plan(row, plan))
    return rows


def _with_plan(row: Row, plan: npuplan.Plan) -> Row:
    return replace(
        row,
        soc=plan.job.target.soc.label,
        time_us=plan.time_us,
        cycles=plan.cycles,
        bound=plan.bound,
        block_dim=plan.block_dim,
        tiling={"schedule": plan.schedule, **plan.tiling},
        calibration=plan.calibration,
    )
