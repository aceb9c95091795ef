"""What to change when a scenario does not fit in memory."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from npuplan import InputError
from npuplan_model.deployment import NO_QUANT, W8A8, Deployment, Layout
from npuplan_model.memory import MemoryModel
from npuplan_model.results import Change
from npuplan_model.scheduling import Workload

_LEAST_STEP_TOKENS = 1024  # our choice; shorter steps would read the weights too often to be worth suggesting
_SERVER_DEVICES = 8  # larger groups are suggested in whole servers


@dataclass(frozen=True)
class _Scenario:
    deployment: Deployment
    workload: Workload

    def with_workload(self, **changes: int) -> _Scenario:
        return _Scenario(self.deployment, replace(self.workload, **changes))

    def with_layout(self, layout: Layout) -> _Scenario:
        return _Scenario(replace(self.deployment, layout=layout), replace(self.workload, dp=layout.dp))

    def with_quant(self, quant: str) -> _Scenario:
        return _Scenario(replace(self.deployment, quant=quant), self.workload)


@dataclass(frozen=True)
class Remedies:
    """For one model on one SoC."""

    memory: MemoryModel
    max_devices: int  # that the SoC's links can join
    experts: int  # of a layer, or 0 for a dense model

    def would_fit(self, deployment: Deployment, workload: Workload) -> tuple[Change, ...]:
        """Changes that each make a scenario fit, and that go no further than they must."""
        scenario = _Scenario(deployment, workload)
        changes: list[Change] = []
        batch = self._largest_batch(scenario)
        if batch:
            changes.append({"batch": batch})
        context = self._largest(workload.context, lambda length: scenario.with_workload(context=length))
        if context:
            changes.append({"context": context})
        changes += self._shorter_steps(scenario)
        changes += [_layout_change(deployment.layout, layout) for layout in self._wider_layouts(scenario)]
        if deployment.quant == NO_QUANT and self._fits(scenario.with_quant(W8A8)):
            changes.append({"quant": W8A8})
        return tuple(changes or self._wider_with_fewer_sequences(scenario))

    def _fits(self, scenario: _Scenario) -> bool:
        try:
            return bool(self.memory.needed(scenario.deployment, scenario.workload).fits)
        except InputError:  # a layout that does not divide the model
            return False

    def _largest(self, too_large: int, scenario_of: Callable[[int], _Scenario]) -> int:
        """The largest value below `too_large` that fits, or 0."""
        if not self._fits(scenario_of(1)):
            return 0
        return bisect.bisect_left(range(1, too_large), True, key=lambda value: not self._fits(scenario_of(value)))

    def _largest_batch(self, scenario: _Scenario) -> int:
        return self._largest(scenario.workload.batch, lambda size: scenario.with_workload(batch=size))

    def _shorter_steps(self, scenario: _Scenario) -> list[Change]:
        """Halve the tokens of a prefill step until its activations fit."""
        step_tokens = scenario.workload.step_tokens // 2
        while step_tokens >= max(_LEAST_STEP_TOKENS, scenario.workload.sequences):
            if self._fits(scenario.with_workload(step_tokens=step_tokens)):
                return [{"max_num_batched_tokens": step_tokens}]
            step_tokens //= 2
        return []

    def _wider_with_fewer_sequences(self, scenario: _Scenario) -> Iterator[Change]:
        """The fewest devices that hold one sequence, with as many sequences as they hold."""
        for layout in self._wider_layouts(scenario.with_workload(batch=1)):
            batch = self._largest_batch(scenario.with_layout(layout))
            yield {**_layout_change(scenario.deployment.layout, layout), "batch": batch}

    def _wider_layouts(self, scenario: _Scenario) -> list[Layout]:
        """The fewest devices that fit, without expert parallelism and with it. It is given up only as a last resort."""
        now = scenario.deployment.layout
        spread = self._first_that_fits(scenario, self._expert_parallel(now))
        if spread and now.ep > 1:
            return spread
        return self._first_that_fits(scenario, map(Layout, self._tp_sizes(now.devices + 1))) + spread

    def _first_that_fits(self, scenario: _Scenario, layouts: Iterable[Layout]) -> list[Layout]:
        return list(islice((each for each in layouts if self._fits(scenario.with_layout(each))), 1))

    def _tp_sizes(self, least: int) -> list[int]:
        """Powers of two, as products are built."""
        return [2**power for power in range(self.max_devices.bit_length()) if 2**power >= least]

    def _expert_parallel(self, now: Layout) -> Iterator[Layout]:
        """For each number of devices, the present `tp` first."""
        for devices in range(max(now.devices, 2), min(self.experts, self.max_devices) + 1):
            fills_servers = _SERVER_DEVICES % devices == 0 or devices % _SERVER_DEVICES == 0
            if fills_servers and self.experts % devices == 0:
                yield from (Layout(tp, devices) for tp in self._tp_sizes(now.tp) if devices % tp == 0)


def _layout_change(now: Layout, layout: Layout) -> Change:
    return {name: value for name, value in vars(layout).items() if value != getattr(now, name)}
