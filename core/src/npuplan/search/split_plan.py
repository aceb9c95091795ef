"""The plan of a formula that takes several kernels: each kernel's own plan, and their total."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from npuplan.errors import InputError, TilingError, unknown
from npuplan.ir import dtypes
from npuplan.ir.graph import Graph
from npuplan.ir.tensor import Tensor
from npuplan.search.evidence import weakest
from npuplan.search.operator import Operator
from npuplan.search.paradigm import Paradigm, Problem
from npuplan.search.plan_text import split_plan_text
from npuplan.search.planner import CACHE_STATES, Job
from npuplan.search.result import Frozen, Plan
from npuplan.search.sequence import CacheState, OperatorCall, OperatorSequence
from npuplan.search.timing import Timing
from npuplan.search.traces import Traces
from npuplan.target.resolve import Target

SCHEDULE = "split"
_PARADIGM = Paradigm("Split", normalise=lambda graph: None, kernels=lambda shape_class, target: ())
_NUMBERED_PIN = re.compile(r"([0-9]{1,4})\.(.+)")  # as in 2.rows


@dataclass(frozen=True)
class SplitPlan(Plan):
    """Times, pipes and traffic are sums over `kernels`. `bound`, `block_dim` and the like are the slowest one's."""

    sequence: OperatorSequence = field(kw_only=True, repr=False, compare=False)

    @property
    def values(self) -> dict[str, Any]:
        raise InputError("this plan has several kernels; ask one of plan.kernels for its values")

    @property
    def timing(self) -> Timing:
        raise InputError("this plan has several kernels; ask one of plan.kernels for its timing")

    @property
    def why_untimed(self) -> str | None:
        return next(filter(None, (each.why_untimed for each in self.kernels)), None)

    @property
    def fusion(self) -> None:
        return None

    def kernel_text(self) -> str:
        return "\n\n".join(each.kernel_text() for each in self.kernels)

    @functools.cached_property
    def _dataflows(self) -> list[dict[str, Any]]:
        return [*map(_dataflow, self.sequence.calls)]

    @functools.cached_property
    def _results(self) -> list[str]:
        return [each.name for each in self.sequence.outputs]

    def __getstate__(self) -> dict[str, Any]:
        """`sequence` holds functions, so only what the JSON says of it is pickled."""
        return super().__getstate__() | {"_dataflows": self._dataflows, "_results": self._results}

    def to_json(self) -> dict[str, Any]:
        document = super().to_json()
        dataflows = document.pop("_dataflows")
        document["results"] = document.pop("_results")
        document["kernels"] = [each.to_json() | flow for each, flow in zip(self.kernels, dataflows, strict=True)]
        return document

    def text(self, ranked: Sequence[Plan] = ()) -> str:
        return split_plan_text(self, ranked)


def _dataflow(call: OperatorCall) -> dict[str, Any]:
    return {
        "expr": call.planned_operator.summary,
        "reads": {parameter: each.name for parameter, each in zip(call.parameters, call.reads, strict=True)},
        "writes": [each.name for each in call.writes],
    }


def _pins_by_kernel(tiling: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    pins: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, value in tiling.items():
        numbered = _NUMBERED_PIN.fullmatch(str(name))
        if name == "schedule" and value == SCHEDULE:
            continue
        if numbered and 1 <= int(numbered[1]) <= count:
            pins[int(numbered[1]) - 1][numbered[2]] = value
        elif count == 1:
            pins[0][name] = value
        else:
            choice = numbered[2] if numbered else name
            raise TilingError(
                f"this formula takes {count} kernels; say which one to pin, from 1.{choice:.40} to {count}.{choice:.40}"
            )
    return pins


def split_plans(
    operator: Operator,
    graph: Graph,
    sequence: OperatorSequence,
    target: Target,
    *,
    tiling: Mapping[str, Any],
    cache: str,
    stock: bool,
    count: int,
) -> list[Plan]:
    """Up to `count` plans, the fastest first. `sequence` computes `graph`, which is the operator's."""
    pins = _pins_by_kernel(tiling, len(sequence.calls))
    choices: list[list[Plan]] = []  # for each call, the best first

    def best_time_us(index: int, state: CacheState) -> float | None:
        try:
            choices.append(sequence.calls[index].job(target).plans(pins[index], state, stock, count))
        except TilingError as error:
            raise TilingError(f"kernel {index + 1}: {error}") from None
        return choices[index][0].time_us

    if cache not in CACHE_STATES:
        raise InputError(unknown("cache state", cache, CACHE_STATES))
    sequence.carry(target, best_time_us, cache)
    fastest: list[tuple[Plan, ...]] = [()]
    for plans in choices:
        longer = [(*earlier, plan) for earlier in fastest for plan in plans]
        fastest = sorted(longer, key=lambda kernels: sum(each.score for each in kernels))[:count]
    inputs = tuple(each.tensor for each in sequence.inputs)
    job = Job(operator, inputs, Frozen(), graph, _PARADIGM, Problem((), {}), target, Traces())
    return [_total(job, sequence, kernels, cache) for kernels in fastest]


def _summed(figures: Iterable[Mapping[str, float]]) -> Frozen:
    sums: Counter[str] = Counter()
    for each in figures:
        sums.update(each)
    return Frozen(sums)


def _bytes(tensor: Tensor) -> int:
    return tensor.elements * dtypes.size(tensor.dtype)


def _total(job: Job, sequence: OperatorSequence, kernels: tuple[Plan, ...], cache: str) -> SplitPlan:
    slowest = max(kernels, key=lambda each: each.cycles)
    cycles = sum(each.cycles for each in kernels)
    bands = [each.band_us for each in kernels if each.band_us]
    # One model makes all the errors, so they are taken to add up, and not to cancel.
    band = (sum(low for low, _ in bands), sum(high for _, high in bands))
    tiling = {
        f"{number}.{name}": value
        for number, each in enumerate(kernels, 1)
        for name, value in {"schedule": each.schedule, **each.tiling}.items()
    }
    between_kernels = sum(_bytes(each.tensor) for each in sequence.intermediates)
    is_timed = not any(each.why_untimed for each in kernels)
    return SplitPlan(
        op=job.operator.name,
        inputs=job.inputs,
        attrs=job.attrs,
        outputs=tuple(each.tensor for each in sequence.outputs),
        soc=slowest.soc,
        npu_arch=slowest.npu_arch,
        clock_mhz=slowest.clock_mhz,
        cache=cache,
        stock=slowest.stock,
        time_us=cycles / slowest.clock_mhz if slowest.clock_mhz and is_timed else None,
        band_us=band if len(bands) == len(kernels) else None,
        cycles=cycles,
        overhead_cycles=sum(each.overhead_cycles for each in kernels),
        bound=slowest.bound,
        paradigm=_PARADIGM.name,
        schedule=SCHEDULE,
        block_dim=slowest.block_dim,
        tiling=Frozen(tiling),
        tiling_key=slowest.tiling_key,
        workspace_bytes=max(each.workspace_bytes for each in kernels) + between_kernels,
        pipes=_summed(each.pipes for each in kernels),
        parts=_summed(each.parts for each in kernels),
        traffic=_summed(each.traffic for each in kernels),
        buffers=slowest.buffers,
        calibration=weakest(each.calibration for each in kernels),
        job=job,
        kernel=slowest.kernel,
        kernels=kernels,
        sequence=sequence,
    )
