"""The memory that a scenario needs on one device, and what to change if there is too little."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan import InputError, Target, collectives
from npuplan_model.deployment import BLOCK_TOKENS, NO_QUANT, W8A8, Deployment, Layout
from npuplan_model.parts.decoder import Decoder
from npuplan_model.results import Change, Memory
from npuplan_model.scheduling import Workload
from npuplan_model.step import Batch, CacheUse, Step, ceil_div

RESERVED_SHARE = 0.1  # of the capacity; vLLM's --gpu-memory-utilization is 0.9 by default
_LEAST_STEP_TOKENS = 1024  # our choice; shorter steps would read the weights too often to be worth suggesting
_BYTES_PER_LOGIT = 6  # a 16-bit logit and its float32 copy


class _Footprint(NamedTuple):
    """What does not depend on the number of sequences."""

    weights: int
    activations: int
    caches: dict[CacheUse, int]  # how many there are of each


def _peak_activations(step: Step) -> int:
    """The most bytes that are alive at once. A tensor lives from the kernel that writes it to its last reader."""
    sizes = {each.name: each.bytes for each in step.inputs}
    last_use: dict[str, int] = {}
    for index, launch in enumerate(step.launches):
        last_use |= {each.name: index for each in (*launch.reads, *launch.writes) if each}
    last_use[step.residual.name] = len(step.launches)
    peak = 0
    for index, launch in enumerate(step.launches):
        # What a kernel writes only in part is a cache, which is counted apart.
        results = [each for each in launch.writes if each.touched_bytes is None]
        sizes |= {each.name: step.buffers.get(each.name, each.bytes) for each in results}
        peak = max(peak, sum(sizes.values()))
        sizes = {name: size for name, size in sizes.items() if last_use.get(name, 0) > index}
    return peak


def _cached_tokens(context: int, window: int | None) -> int:
    """In whole blocks. A window need not start where a block does, so it can touch one block more."""
    blocks = ceil_div(context, BLOCK_TOKENS)
    if window is not None:
        blocks = min(blocks, ceil_div(window, BLOCK_TOKENS) + 1)
    return blocks * BLOCK_TOKENS


@dataclass(frozen=True)
class _Scenario:
    deployment: Deployment
    workload: Workload

    def with_workload(self, **changes: int) -> _Scenario:
        return _Scenario(self.deployment, replace(self.workload, **changes))

    def with_layout(self, layout: Layout) -> _Scenario:
        return _Scenario(replace(self.deployment, layout=layout), replace(self.workload, dp=layout.dp))


class MemoryModel:
    """Of one model on one SoC."""

    def __init__(self, decoder: Decoder, target: Target) -> None:
        self._decoder = decoder
        self._target = target
        self._capacity = target.soc.memories.get("GM")
        self._footprints: dict[tuple[Deployment, Batch], _Footprint] = {}

    def needed(self, deployment: Deployment, workload: Workload) -> Memory:
        footprint = self._footprint(deployment, workload.largest_prefill_step())
        per_sequence = sum(
            count * cache.bytes_per_token * _cached_tokens(workload.context, cache.window)
            for cache, count in footprint.caches.items()
        )
        logits = workload.sequences * self._decoder.vocab_size * _BYTES_PER_LOGIT
        return Memory(
            weights=footprint.weights,
            kv_cache=workload.sequences * per_sequence,
            activations=max(footprint.activations, logits),
            reserved=int(RESERVED_SHARE * self._capacity) if self._capacity else 0,
            capacity=self._capacity,
        )

    def would_fit(self, deployment: Deployment, workload: Workload) -> tuple[Change, ...]:
        """Changes that each make a scenario fit, and that go no further than they must."""
        scenario = _Scenario(deployment, workload)
        changes: list[Change] = []
        batch = self._largest(workload.batch, lambda size: scenario.with_workload(batch=size))
        if batch:
            changes.append({"batch": batch})
        context = self._largest(workload.context, lambda length: scenario.with_workload(context=length))
        if context:
            changes.append({"context": context})
        changes += self._shorter_steps(scenario)
        changes += self._wider_layouts(scenario)
        if deployment.quant == NO_QUANT and self._fits(replace(scenario, deployment=replace(deployment, quant=W8A8))):
            changes.append({"quant": W8A8})
        return tuple(changes)

    def _footprint(self, deployment: Deployment, batch: Batch) -> _Footprint:
        if (deployment, batch) not in self._footprints:
            stages = self._decoder.lower(deployment, batch)
            caches: dict[CacheUse, int] = {}
            for step, repeats in stages:
                for cache in step.caches:
                    caches[cache] = caches.get(cache, 0) + repeats
            weights = sum(stage.repeats * stage.step.weight_bytes for stage in stages)
            activations = max(_peak_activations(stage.step) for stage in stages)
            self._footprints[deployment, batch] = _Footprint(weights, activations, caches)
        return self._footprints[deployment, batch]

    def _fits(self, scenario: _Scenario) -> bool:
        try:
            return bool(self.needed(scenario.deployment, scenario.workload).fits)
        except InputError:  # a layout that does not divide the model
            return False

    def _largest(self, too_large: int, scenario_of: Callable[[int], _Scenario]) -> int:
        """The largest value below `too_large` that fits, or 0."""
        if not self._fits(scenario_of(1)):
            return 0
        return bisect.bisect_left(range(1, too_large), True, key=lambda value: not self._fits(scenario_of(value)))

    def _shorter_steps(self, scenario: _Scenario) -> list[Change]:
        """Halve the tokens of a prefill step until its activations fit."""
        step_tokens = scenario.workload.step_tokens // 2
        while step_tokens >= max(_LEAST_STEP_TOKENS, scenario.workload.sequences):
            if self._fits(scenario.with_workload(step_tokens=step_tokens)):
                return [{"max_num_batched_tokens": step_tokens}]
            step_tokens //= 2
        return []

    def _wider_layouts(self, scenario: _Scenario) -> list[Change]:
        """The fewest devices that fit, without expert parallelism and with it."""
        now = scenario.deployment.layout
        changes: list[Change] = []
        for layouts in (self._tensor_parallel(now), self._expert_parallel(now)):
            layout = next((each for each in layouts if self._fits(scenario.with_layout(each))), now)
            change = {name: value for name, value in vars(layout).items() if value != getattr(now, name)}
            if change:
                changes.append(change)
        return changes

    def _device_counts(self, least: int) -> list[int]:
        """Powers of two, as products are built, up to what the links can join."""
        most = collectives.max_ranks(self._target)
        return [2**power for power in range(most.bit_length()) if 2**power >= least]

    def _tensor_parallel(self, now: Layout) -> Iterator[Layout]:
        if now.ep == 1:
            yield from map(Layout, self._device_counts(now.tp + 1))

    def _expert_parallel(self, now: Layout) -> Iterator[Layout]:
        """For each number of devices, the present `tp` first."""
        if self._decoder.experts:
            for devices in self._device_counts(max(now.devices, 2)):
                yield from (Layout(tp, devices) for tp in self._device_counts(now.tp) if tp <= devices)
