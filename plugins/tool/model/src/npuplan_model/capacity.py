"""The memory that a device has, and the part of it that a model cannot use."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan import InputError, Target, resolve_target
from npuplan_model.results import GIB

DeviceMemory = float | Mapping[str, float]  # in GiB: of every SoC, or by the SoC's name

DEFAULT_UTILIZATION = 0.9  # vLLM's --gpu-memory-utilization
MAX_GIB = 4096  # our own limit, to catch a size in MB or bytes
# What the driver keeps. In the logs of vLLM's issue trackers, torch_npu has a total of 60.96 GiB on an Atlas A2 with
# 64 GiB, and 29.49 GiB on one with 32. This is the line through those two, rounded. Other chips are taken to be alike.
_DRIVER_BYTES = 2 * GIB
_DRIVER_SHARE = 1 / 64


class Capacity(NamedTuple):
    """In bytes."""

    total: int | None  # None if it is not known
    reserved: int  # what the driver keeps, and what vLLM leaves free


def capacities(targets: Sequence[Target], stated: DeviceMemory | None, utilization: float) -> list[Capacity]:
    """One for each target. Where no size is stated, it is the SoC's own."""
    utilization = _positive("--gpu-memory-utilization", utilization, most=1)
    sizes = _stated_bytes(targets, stated)
    return [_capacity(sizes.get(each.soc.label, each.soc.memories.get("GM")), utilization) for each in targets]


def _capacity(total: int | None, utilization: float) -> Capacity:
    if total is None:
        return Capacity(None, reserved=0)
    visible = max(total - _DRIVER_BYTES - _DRIVER_SHARE * total, 0)
    return Capacity(total, reserved=total - int(utilization * visible))


def _stated_bytes(targets: Sequence[Target], stated: DeviceMemory | None) -> dict[str | None, int]:
    """By the SoC's full name."""
    if stated is None:
        return {}
    labels = [each.soc.label for each in targets]
    if not isinstance(stated, Mapping):
        return dict.fromkeys(labels, _bytes(stated))
    sizes = {}
    for name, gib in stated.items():
        label = name if name in labels else resolve_target(name, registry=targets[0].registry).soc.label
        if label not in labels:
            raise InputError(f"--device-memory names {label}, which is not in --soc")
        if label in sizes:
            raise InputError(f"--device-memory names {label} twice; keep one")
        sizes[label] = _bytes(gib)
    return sizes


def _bytes(gib: object) -> int:
    return round(GIB * _positive("--device-memory, in GiB,", gib, most=MAX_GIB))


def _positive(option: str, value: object, most: int) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value <= 0 or not value <= most:
        raise InputError(f"{option} must be a number above 0 and up to {most:,}, not {value!r:.40}")
    return float(value)
