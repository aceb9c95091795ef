"""A profile's kernels as calls, and their stock plans on one chip, with L2 carried from call to call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from npuplan import Plan, Target
from npuplan.errors import Error
from npuplan.planning import Carried
from npuplan_profile.files.reader import Kernel, Profile
from npuplan_profile.pricing import dataflow, demand, lengths
from npuplan_profile.pricing.demand import Demand
from npuplan_profile.pricing.limits import Limits, limits_of
from npuplan_profile.pricing.runs import Run, interpret


@dataclass(frozen=True)
class Call:
    """What one kernel of the profile does, on any chip."""

    kernel: Kernel
    demand: Demand
    run: Run | None = None  # with its assumed lengths; None if it has no plan on the chip that recorded it
    error: Error | None = None  # why not
    lengths: str | None = None  # where the lengths that the profile lacks come from; see `lengths.Assumed`
    warm_plan: Plan | None = None  # the stock plan that gave `demand`, on the chip that recorded it


@dataclass(frozen=True)
class Priced:
    """One kernel on one chip."""

    cache: str | Carried
    limits: Limits
    stock: Plan | None
    error: Error | None  # why a call that has a run has no plan on this chip


class Workload:
    """`calls` has an entry for each of the profile's kernels."""

    def __init__(self, profile: Profile, target: Target, kv_len: int | None) -> None:
        self._recorded_on = target
        self.calls = _calls(profile.kernels, target, kv_len)
        demands = [call.demand for call in self.calls]
        self._dataflow = None if profile.order is None else dataflow.trace(profile.order, demands)

    def on(self, target: Target) -> list[Priced]:
        """Each call with the state of L2 that the order gives it. Where that is unknown, L2 is warm."""
        warm = [self._priced(call, target, _warm(call.demand)) for call in self.calls]
        if self._dataflow is None:
            return warm
        times_us = [
            (priced.stock and priced.stock.time_us) or call.kernel.median_us
            for call, priced in zip(self.calls, warm, strict=True)
        ]
        states = self._dataflow.cache_states(target, times_us)
        return [
            self._priced(call, target, states[place]) if place in states else warm[place]
            for place, call in enumerate(self.calls)
        ]

    def _priced(self, call: Call, target: Target, cache: str | Carried) -> Priced:
        limits = limits_of(call.demand, cache, target.soc)
        if call.run is None:
            return Priced(cache, limits, None, None)
        if target is self._recorded_on and cache == "warm":
            return Priced(cache, limits, call.warm_plan, None)
        try:
            return Priced(cache, limits, replace(call.run, cache=cache).plan(target), None)
        except Error as error:
            return Priced(cache, limits, None, error)


def _warm(needs: Demand) -> str | Carried:
    """A warm L2 holds no weights."""
    return Carried(fetched=needs.persistent_bytes, flushed=0) if needs.has_plain_weight else "warm"


def _calls(kernels: Sequence[Kernel], target: Target, kv_len: int | None) -> list[Call]:
    recorded: dict[int, Run] = {}
    errors: dict[int, Error] = {}
    for place, kernel in enumerate(kernels):
        if kernel.kind == "compute":
            try:
                recorded[place] = replace(interpret(kernel, target.registry), calls=kernel.calls - kernel.untimed_calls)
            except Error as error:
                errors[place] = error
    assumed = lengths.assume(recorded, {place: kernels[place].total_us for place in recorded}, target, kv_len)
    planned = {}
    for place, recorded_run in recorded.items():
        run, source = assumed.get(place, (recorded_run, None))
        try:
            plan = run.plan(target)
        except Error as error:
            errors[place] = error
            continue
        planned[place] = Call(kernels[place], demand.of_plan(recorded_run, plan), run, lengths=source, warm_plan=plan)
    return [
        planned.get(place) or Call(kernel, demand.of_row(kernel, target), error=errors.get(place))
        for place, kernel in enumerate(kernels)
    ]
