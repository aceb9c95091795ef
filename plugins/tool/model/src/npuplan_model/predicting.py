"""Every scenario of a request, on every SoC."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Sequence
from itertools import islice, product

from npuplan import InputError, Target, TargetError, UnsupportedError, collectives, default_registry, resolve_target
from npuplan.configs import Source
from npuplan.registry import Registry
from npuplan_model.capacity import DEFAULT_UTILIZATION, Capacity, DeviceMemory, capacities
from npuplan_model.config import ConfigSource
from npuplan_model.deployment import W8A16, Deployment, Layout
from npuplan_model.memory import MemoryModel
from npuplan_model.pricing import Pricer
from npuplan_model.reading import Checkpoint, read_checkpoint
from npuplan_model.remedies import Remedies
from npuplan_model.results import Prediction, Refusal, Result
from npuplan_model.scheduling import DEFAULT_STEP_TOKENS, Workload
from npuplan_model.step import ONE_TOKEN

# Our own limits, to catch a mistyped number before it costs minutes.
MAX_SCENARIOS = 10_000
MAX_BATCH = 2**20
MAX_TOKENS = 2**26
MAX_DEVICES = 2**14

Chip = str | Target
_HOST_TIME_NOTE = "This is device time. Host time, such as scheduling and the launch of kernels, is left out."
_WAITING_NOTE = "Collectives assume HCCL_OP_EXPANSION_MODE=AIV, and leave out the wait for the slowest device."


def predict(
    config: ConfigSource,
    soc: Chip | Iterable[Chip],
    batch: int | Iterable[int],
    context: int | Iterable[int],
    *,
    tp: int = 1,
    ep: int = 1,
    quant: str | None = None,
    max_num_batched_tokens: int = DEFAULT_STEP_TOKENS,
    device_memory: DeviceMemory | None = None,
    gpu_memory_utilization: float = DEFAULT_UTILIZATION,
    perf_config: Source | None = None,
    registry: Registry | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Prediction:
    """The time and memory of a model for each SoC, batch and context, as vLLM-Ascend would serve it.

    `config` is a config.json, its folder, or its content as a mapping. `device_memory` is in GiB, for every SoC or
    by its name. `perf_config` is laid over each SoC that is given by name.

    A scenario that one SoC cannot run is listed in `refused`. If none has an answer, this raises the reason.
    """
    registry = registry or default_registry()
    batches = _counts("--batch", batch, MAX_BATCH)
    contexts = _counts("--context", context, MAX_TOKENS)
    step_tokens = _count("--max-num-batched-tokens", max_num_batched_tokens, MAX_BATCH)
    layout = Layout(_count("--tp", tp, MAX_DEVICES), _count("--ep", ep, MAX_DEVICES))
    targets = _targets(soc, perf_config, registry)
    memories = capacities(targets, device_memory, gpu_memory_utilization)
    total = len(targets) * len(batches) * len(contexts)
    if total > MAX_SCENARIOS:
        raise InputError(f"the limit is {MAX_SCENARIOS:,} scenarios; ask for fewer SoCs, batches or contexts")
    checkpoint = read_checkpoint(config, quant, registry)
    _check(checkpoint, layout, max(contexts))

    results: list[Result] = []
    refused: list[Refusal] = []
    for target, capacity in zip(targets, memories, strict=True):
        server = _Server(checkpoint, layout, target, capacity)
        for length, size in product(contexts, batches):
            try:
                results.append(server.answer(Workload(size, length, layout.dp, step_tokens)))
            except (TargetError, UnsupportedError) as error:
                refused.append(Refusal(server.name, size, length, str(error)))
            if progress:
                progress(len(results) + len(refused), total)
    if not results:
        raise UnsupportedError("\n".join(dict.fromkeys(map(_with_soc, refused))))
    return Prediction(
        config=checkpoint.origin,
        architecture=checkpoint.architecture,
        parameters=checkpoint.parameters,
        dtype=checkpoint.dtype,
        quant=checkpoint.quant,
        layout=layout,
        max_num_batched_tokens=step_tokens,
        gpu_memory_utilization=float(gpu_memory_utilization),
        results=tuple(results),
        refused=tuple(refused),
        notes=_notes(checkpoint, layout),
    )


class _Server:
    """One model on the devices of one SoC."""

    def __init__(self, checkpoint: Checkpoint, layout: Layout, target: Target, capacity: Capacity) -> None:
        self.name = str(target.soc.label)
        self._checkpoint = checkpoint
        self._layout = layout
        self._target = target
        self._memory = MemoryModel(checkpoint.decoder, capacity)
        self._remedies = Remedies(self._memory, collectives.max_ranks(target), checkpoint.decoder.experts)
        self._pricer = Pricer(checkpoint.decoder, target)

    def answer(self, workload: Workload) -> Result:
        deployment = Deployment.on(self._target, self._layout, self._checkpoint.dtype, self._checkpoint.quant)
        memory = self._memory.needed(deployment, workload)
        return Result(
            soc=self.name,
            batch=workload.batch,
            context=workload.context,
            memory=memory,
            decode=self._pricer.phase(deployment, workload.decode(), workload.batch),
            prefill=self._pricer.phase(deployment, workload.prefill(), workload.batch * workload.context),
            would_fit=self._remedies.would_fit(deployment, workload) if memory.excess else (),
        )


def _with_soc(refusal: Refusal) -> str:
    return refusal.reason if refusal.reason.startswith(f"{refusal.soc} ") else f"{refusal.soc}: {refusal.reason}"


def _count(option: str, value: object, most: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not 1 <= int(value) <= most:
        raise InputError(f"{option} must be a whole number from 1 to {most:,}, not {value!r:.40}")
    return int(value)


def _counts(option: str, given: int | Iterable[int], most: int) -> list[int]:
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    # One past the limit is enough for the number of scenarios to be refused.
    counts = list(dict.fromkeys(_count(option, value, most) for value in islice(values, MAX_SCENARIOS + 1)))
    if not counts:
        raise InputError(f"{option} needs at least one number")
    return counts


def _targets(given: Chip | Iterable[Chip], perf_config: Source | None, registry: Registry) -> Sequence[Target]:
    """Several spellings of one SoC count once."""
    distinct: dict[object, Target] = {}
    for chip in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if isinstance(chip, Target):
            distinct[chip] = chip
        else:
            target = resolve_target(soc=chip, config=perf_config, registry=registry)
            distinct[target.soc.npu_arch, target.soc.label] = target
    targets = list(distinct.values())
    if not targets or not all(each.soc.name for each in targets):
        raise TargetError("a model needs whole SoCs, such as --soc 910B2; `npuplan socs` lists them")
    return targets


def _check(checkpoint: Checkpoint, layout: Layout, context: int) -> None:
    """Refuse what is wrong on every chip."""
    decoder = checkpoint.decoder
    if context > decoder.max_context:
        raise InputError(
            f"--context {context:,} is beyond the model's limit of {decoder.max_context:,} tokens; "
            "if you serve it with a longer one, set max_position_embeddings or rope_scaling in the config"
        )
    if layout.ep > 1 and not decoder.experts:
        raise InputError(f"--ep {layout.ep} splits experts, and this {checkpoint.architecture} has none; use --tp")
    decoder.lower(Deployment(layout), ONE_TOKEN)  # which refuses a layout that does not divide the model


def _notes(checkpoint: Checkpoint, layout: Layout) -> tuple[str, ...]:
    notes = list(checkpoint.notes)
    if checkpoint.quant == W8A16 and checkpoint.decoder.experts:
        notes.append("vLLM-Ascend has w8a16 only for linear layers; the experts are priced as if it had that for them.")
    if layout.devices > 1:
        notes.append(_WAITING_NOTE)
    return (*notes, _HOST_TIME_NOTE)
