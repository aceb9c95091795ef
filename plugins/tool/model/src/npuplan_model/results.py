"""What `predict` gives back. Times are in microseconds, and memory is in bytes on one device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from npuplan.planning import weakest
from npuplan_model.deployment import NO_QUANT, Layout

COMPUTE, COMMUNICATION = "compute", "communication"
GIB = 2**30
_MIB = 2**20
_BILLION = 1e9
_MICROSECONDS = 1e6  # in a second
# Our choice. Kernels that together take less of a phase's time than this do not lower its calibration.
_MINOR_SHARE = 0.1


@dataclass(frozen=True)
class KernelTime:
    """All the calls of one kernel on the same shapes, in one phase."""

    name: str  # its job in the model
    op: str
    kind: str  # compute or communication
    inputs: tuple[str, ...]
    attrs: Mapping[str, Any]
    calls: int
    time_us: float  # of all the calls
    band_us: tuple[float, float]
    bound: str
    calibration: str


@dataclass(frozen=True)
class Phase:
    """Prefill or decode. Kernels run one after another, so its time is their sum."""

    tokens: int
    steps: int
    kernels: tuple[KernelTime, ...]  # the longest first

    @property
    def time_us(self) -> float:
        return self.compute_us + self.communication_us

    @property
    def compute_us(self) -> float:
        return sum((each.time_us for each in self.kernels if each.kind == COMPUTE), 0.0)

    @property
    def communication_us(self) -> float:
        return sum((each.time_us for each in self.kernels if each.kind == COMMUNICATION), 0.0)

    @property
    def band_us(self) -> tuple[float, float]:
        """The sum of the kernels' bands, as if they all erred in the same direction."""
        return sum(each.band_us[0] for each in self.kernels), sum(each.band_us[1] for each in self.kernels)

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.time_us * _MICROSECONDS

    @property
    def calibration(self) -> str:
        """The weakest calibration of the kernels, apart from minor ones."""
        times: dict[str, float] = defaultdict(float)
        for each in self.kernels:
            times[each.calibration] += each.time_us
        minor_us = _MINOR_SHARE * self.time_us
        while times[weakest(times)] < minor_us:
            minor_us -= times.pop(weakest(times))
        return weakest(times)

    def shares(self) -> list[tuple[str, float]]:
        """Each job's part of the time, the largest first."""
        times: dict[str, float] = defaultdict(float)
        for each in self.kernels:
            times[each.name] += each.time_us
        total_us = self.time_us
        return sorted(((name, time / total_us) for name, time in times.items()), key=lambda pair: -pair[1])

    def to_json(self) -> dict[str, Any]:
        names = ("time_us", "compute_us", "communication_us", "band_us", "calibration", "steps", "tokens_per_second")
        return {**{name: getattr(self, name) for name in names}, "kernels": [vars(each) for each in self.kernels]}


@dataclass(frozen=True)
class Memory:
    weights: int
    kv_cache: int
    activations: int
    reserved: int  # the part of the capacity that the driver keeps, and that vLLM leaves free
    capacity: int | None

    @property
    def used(self) -> int:
        return self.weights + self.kv_cache + self.activations + self.reserved

    @property
    def fits(self) -> bool | None:
        """None if the chip's capacity is not known."""
        return None if self.capacity is None else self.used <= self.capacity

    @property
    def excess(self) -> int | None:
        return None if self.capacity is None else max(self.used - self.capacity, 0)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "used": self.used, "excess": self.excess}


Change = Mapping[str, int | str]  # options of `predict`, with their new values


def _as_options(change: Change) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in change.items())


@dataclass(frozen=True)
class Result:
    """One scenario on one SoC. If it does not fit, the times are those of a chip with enough memory."""

    soc: str
    batch: int
    context: int
    memory: Memory
    would_fit: tuple[Change, ...]  # each of these alone makes it fit
    prefill: Phase
    decode: Phase

    @property
    def fits(self) -> bool | None:
        return self.memory.fits

    @property
    def shortage(self) -> str | None:
        """In words, by how much it does not fit and what would. None if it fits."""
        excess = self.memory.excess
        if excess is None:
            return "This chip's memory is not known, so it may not fit; give --device-memory."
        if not excess:
            return None
        amount = f"{excess / GIB:,.1f} GiB" if excess >= GIB else f"{math.ceil(excess / _MIB)} MiB"
        remedies = ", or ".join(map(_as_options, self.would_fit))
        advice = (
            f"It would fit with {remedies}." if remedies else "No usual split over more devices holds one sequence."
        )
        return f"It does not fit, by {amount} per device. {advice}"

    def to_json(self) -> dict[str, Any]:
        return {
            "soc": self.soc,
            "batch": self.batch,
            "context": self.context,
            "fits": self.fits,
            "memory": self.memory.to_json(),
            "would_fit": self.would_fit,
            "prefill": self.prefill.to_json(),
            "decode": self.decode.to_json(),
        }

    def cells(self) -> dict[str, Any]:
        cells: dict[str, Any] = {"soc": self.soc, "batch": self.batch, "context": self.context, "fits": self.fits}
        for name, phase in (("prefill", self.prefill), ("decode", self.decode)):
            cells[f"{name}_us"] = phase.time_us
            cells[f"{name}_low_us"], cells[f"{name}_high_us"] = phase.band_us
            cells[f"{name}_communication_us"] = phase.communication_us
            cells[f"{name}_tokens_per_second"] = phase.tokens_per_second
            cells[f"{name}_calibration"] = phase.calibration
            cells[f"{name}_longest_kernel"], _ = phase.shares()[0]
        cells |= {f"{name}_bytes": size for name, size in self.memory.to_json().items()}
        return cells | {"shortage": self.shortage}


@dataclass(frozen=True)
class Refusal:
    """A scenario that has no answer on one SoC."""

    soc: str
    batch: int
    context: int
    reason: str


@dataclass(frozen=True)
class Prediction:
    config: str
    architecture: str
    parameters: int
    dtype: str
    quant: str
    layout: Layout
    max_num_batched_tokens: int
    gpu_memory_utilization: float
    results: tuple[Result, ...]
    refused: tuple[Refusal, ...]
    notes: tuple[str, ...]

    @property
    def title(self) -> str:
        weights = self.dtype if self.quant == NO_QUANT else self.quant
        split = ", ".join(f"{name} {self.setting[name]}" for name in ("tp", "ep", "dp") if self.setting[name] > 1)
        devices = f"{self.layout.devices} devices ({split})" if split else "1 device"
        return f"{self.architecture}, {self.parameters / _BILLION:,.2f} B parameters, {weights}, on {devices}"

    @property
    def setting(self) -> dict[str, Any]:
        """What all the scenarios share."""
        layout = self.layout
        return {"quant": self.quant, "tp": layout.tp, "ep": layout.ep, "dp": layout.dp, "devices": layout.devices}

    def to_json(self) -> dict[str, Any]:
        return {
            "config": self.config,
            "architecture": self.architecture,
            "parameters": self.parameters,
            "dtype": self.dtype,
            **self.setting,
            "max_num_batched_tokens": self.max_num_batched_tokens,
            "gpu_memory_utilization": self.gpu_memory_utilization,
            "results": [each.to_json() for each in self.results],
            "refused": [asdict(each) for each in self.refused],
            "notes": self.notes,
        }

    def to_rows(self) -> Iterator[dict[str, Any]]:
        """For a CSV file: every scenario, with the same columns."""
        shared = {"config": self.config, **self.setting}
        for result in self.results:
            yield {**shared, **result.cells(), "error": None}
        empty = dict.fromkeys(self.results[0].cells())
        for each in self.refused:
            yield {
                **shared,
                **empty,
                "soc": each.soc,
                "batch": each.batch,
                "context": each.context,
                "error": each.reason,
            }
