"""The time of a model's forward passes on one SoC, from the stock price of each kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from npuplan import Error, PluginError, Target, Tensor, UnsupportedError, collectives
from npuplan.planning import CacheState, Job, OperatorCall, OperatorSequence, find_operator
from npuplan.tensor import tensor_text
from npuplan_model.deployment import Deployment
from npuplan_model.parts.decoder import Decoder
from npuplan_model.results import COMMUNICATION, COMPUTE, KernelTime, Phase
from npuplan_model.scheduling import Passes
from npuplan_model.step import Batch, Collective, Kernel, Step

# Our choice, for a kind of kernel that was never measured on the architecture: a factor of two either way.
_UNMEASURED_BAND = (0.5, 2.0)
_COLLECTIVE_CALIBRATIONS = {"measured": "measured", "inferred": "none"}


class Pricer:
    """It keeps every price, since scenarios share most of their kernels."""

    def __init__(self, decoder: Decoder, target: Target) -> None:
        self._decoder = decoder
        self._target = target
        self._passes: dict[tuple[Deployment, Batch], list[KernelTime]] = {}
        self._jobs: dict[object, Job] = {}
        self._prices: dict[object, KernelTime] = {}

    def phase(self, deployment: Deployment, passes: list[Passes], tokens: int) -> Phase:
        kernels = _merged(
            _repeated(kernel, each.repeats) for each in passes for kernel in self._pass(deployment, each.batch)
        )
        longest_first = sorted(kernels, key=lambda kernel: -kernel.time_us)
        return Phase(tokens, sum(each.repeats for each in passes), tuple(longest_first))

    def _pass(self, deployment: Deployment, batch: Batch) -> list[KernelTime]:
        if (deployment, batch) not in self._passes:
            stages = self._decoder.lower(deployment, batch)
            kernels = (_repeated(kernel, stage.repeats) for stage in stages for kernel in self._stage(stage.step))
            self._passes[deployment, batch] = _merged(kernels)
        return self._passes[deployment, batch]

    def _stage(self, step: Step) -> Iterator[KernelTime]:
        """Its inputs were just written, and its weights and KV cache are not in L2."""
        kernels: list[KernelTime] = []

        def time_us(index: int, state: CacheState) -> float:
            launch = step.launches[index]
            kernels.append(self._kernel(launch, state) if isinstance(launch, Kernel) else self._collective(launch))
            return kernels[-1].time_us

        calls = (OperatorCall(None, tuple(filter(None, each.reads)), each.writes) for each in step.launches)
        timed = OperatorSequence(step.inputs, tuple(calls), ()).carry(self._target, time_us, "repeated")
        yield from kernels
        if timed.write_back_us:
            late_us = timed.write_back_us
            calibration = max(kernels, key=lambda kernel: kernel.time_us).calibration
            yield KernelTime("write_back", "L2", COMPUTE, (), {}, 1, late_us, (late_us, late_us), "memory", calibration)

    def _kernel(self, kernel: Kernel, state: CacheState) -> KernelTime:
        inputs = tuple(each and each.tensor for each in kernel.reads)
        key = (kernel.name, kernel.op, inputs, kernel.attrs, state)
        if key not in self._prices:
            try:
                [plan] = self._job(kernel.op, inputs, kernel.attrs).plans({}, state, stock=True)
            except PluginError:
                raise
            except Error as error:
                raise UnsupportedError(f"npuplan cannot price its kernel {kernel.op}: {error}") from None
            if plan.time_us is None:
                raise UnsupportedError("the chip's clock is not known, so a kernel has no time")
            low, high = _UNMEASURED_BAND
            self._prices[key] = KernelTime(
                name=kernel.name,
                op=kernel.op,
                kind=COMPUTE,
                inputs=tuple(map(tensor_text, plan.inputs)),
                attrs=dict(kernel.attrs),
                calls=1,
                time_us=plan.time_us,
                band_us=plan.band_us or (low * plan.time_us, high * plan.time_us),
                bound=plan.bound,
                calibration=plan.calibration,
            )
        return self._prices[key]

    def _job(self, op: str, inputs: tuple[Tensor | None, ...], attrs: tuple[tuple[str, Any], ...]) -> Job:
        key = (op, inputs, attrs)
        if key not in self._jobs:
            operator, tensors = find_operator(op, inputs, self._target)
            self._jobs[key] = Job.of(operator, tensors, dict(attrs), self._target)
        return self._jobs[key]

    def _collective(self, call: Collective) -> KernelTime:
        price = collectives.price(
            self._target, call.op, call.bytes_per_rank, call.group.ranks, stride=call.group.stride
        )
        return KernelTime(
            name=call.name,
            op=call.op,
            kind=COMMUNICATION,
            inputs=tuple(str(each.tensor) for each in call.reads),
            attrs={"bytes_per_rank": call.bytes_per_rank, "ranks": call.group.ranks},
            calls=1,
            time_us=price.time_us,
            band_us=price.band_us,
            bound="links",
            calibration=_COLLECTIVE_CALIBRATIONS[price.calibration],
        )


def _repeated(kernel: KernelTime, times: int) -> KernelTime:
    if times == 1:
        return kernel
    low, high = kernel.band_us
    return replace(
        kernel, calls=kernel.calls * times, time_us=kernel.time_us * times, band_us=(low * times, high * times)
    )


def _merged(kernels: Iterable[KernelTime]) -> list[KernelTime]:
    """One entry for the calls that do the same job on the same shapes."""
    merged: dict[object, KernelTime] = {}
    for kernel in kernels:
        key = (kernel.name, kernel.op, kernel.inputs, *kernel.attrs.items())
        if key in merged:
            first = merged[key]
            band_us = (first.band_us[0] + kernel.band_us[0], first.band_us[1] + kernel.band_us[1])
            time_us = first.time_us + kernel.time_us
            kernel = replace(first, calls=first.calls + kernel.calls, time_us=time_us, band_us=band_us)
        merged[key] = kernel
    return list(merged.values())
