"""The memory that a scenario needs on one device."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from npuplan_model.capacity import Capacity
from npuplan_model.deployment import BLOCK_TOKENS, Deployment
from npuplan_model.parts.decoder import Decoder
from npuplan_model.results import Memory
from npuplan_model.scheduling import Workload
from npuplan_model.step import Batch, CacheUse, Step, ceil_div

_BYTES_PER_LOGIT = 6  # a 16-bit logit and its float32 copy


class _Footprint(NamedTuple):
    """What does not depend on the number of sequences."""

    weights: int
    activations: int
    caches: Counter[CacheUse]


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


class MemoryModel:
    """Of one model on one SoC."""

    def __init__(self, decoder: Decoder, capacity: Capacity) -> None:
        self._decoder = decoder
        self._capacity = capacity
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
            reserved=self._capacity.reserved,
            capacity=self._capacity.total,
        )

    def _footprint(self, deployment: Deployment, batch: Batch) -> _Footprint:
        if (deployment, batch) not in self._footprints:
            stages = self._decoder.lower(deployment, batch)
            caches: Counter[CacheUse] = Counter()
            for step, repeats in stages:
                for cache in step.caches:
                    caches[cache] += repeats
            weights = sum(stage.repeats * stage.step.weight_bytes for stage in stages)
            activations = max(_peak_activations(stage.step) for stage in stages)
            self._footprints[deployment, batch] = _Footprint(weights, activations, caches)
        return self._footprints[deployment, batch]
