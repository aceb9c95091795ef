"""Reads what `bishengir-compile` prints, and the memory plans that it writes to its working folder."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from npuplan_triton.report import ConfigFit, Use

LAST_STEP_REACHED = "npuplan: the memory plan is complete"  # what our stand-in for CANN's `bisheng` prints
_BLOCK_BYTES = 32  # the compiler rounds each buffer up to whole blocks
_BYTE_BITS = 8
_MEMORY_OF_SCOPE = {"ub": "UB", "cbuf": "L1", "ca": "L0A", "cb": "L0B", "cc": "L0C"}
_ALLOCATED = re.compile(r"Allocated UB size = ([0-9]{1,18}) bits")
_OVERFLOW = re.compile(r"\b(\w{1,8}) overflow, requires ([0-9]{1,18}) bits while ([0-9]{1,18}) bits available")
_DROPPED = re.compile(r"^\[NOTE\].*\bset enable-auto-multi-buffer to false", re.MULTILINE)


class UnreadableOutput(Exception):
    """The compiler said neither that the kernel fits nor that it overflows, or it contradicted itself."""


@dataclass(frozen=True)
class Run:
    """One run of the compiler."""

    exit_status: int
    printed: str
    plans: Sequence[str]  # the JSON text of each plan: a mixed kernel has one for cube cores and one for vector cores


@dataclass(frozen=True)
class Buffer:
    memory: str
    offsets: frozenset[int]  # bytes; one for each copy
    size: int  # bytes of one copy


@dataclass(frozen=True)
class Reading:
    answer: ConfigFit
    could_fit_single_buffered: bool  # it overflows, by no more than its extra copies could account for


def _in_bytes(bits: int) -> int:
    return -(-bits // _BYTE_BITS)


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r:.40} is no count")
    return value


def _buffers(plan: str) -> list[Buffer]:
    """A plan's own `status` is not read: it says "success" after an overflow too."""
    buffers = []
    try:
        for record in json.loads(plan)["Record"]:
            memory = _MEMORY_OF_SCOPE[record["scope"]]
            for entry in record["memory_info_array"]:
                blocks = -(-_in_bytes(_count(entry["extent"])) // _BLOCK_BYTES)
                buffers.append(Buffer(memory, frozenset(map(_count, entry["offset"])), blocks * _BLOCK_BYTES))
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise UnreadableOutput(f"its memory plan has an unknown form ({error!r:.80})") from None
    return buffers


def _planned_bytes(buffers: Sequence[Buffer]) -> dict[str, int]:
    """Each memory is used up to the end of its last buffer."""
    used: dict[str, int] = {}
    for buffer in buffers:
        end = max(buffer.offsets, default=0) + buffer.size
        used[buffer.memory] = max(used.get(buffer.memory, 0), end)
    return used


def _capacity(memory: str, capacities: Mapping[str, int]) -> int:
    if memory not in capacities:
        raise UnreadableOutput(f"it uses {memory}, whose size on this chip is not known")
    return capacities[memory]


def _overflows(printed: str, capacities: Mapping[str, int]) -> dict[str, Use]:
    """The compiler may offer less than the chip has, as it does beside SIMT code, but never more."""
    overflows: dict[str, Use] = {}
    for scope, required, available in _OVERFLOW.findall(printed):
        memory = _MEMORY_OF_SCOPE.get(scope.lower(), scope)
        use = Use(_in_bytes(int(required)), _in_bytes(int(available)))
        if use.capacity > _capacity(memory, capacities):
            raise UnreadableOutput(
                f"it takes {memory} to hold {use.capacity:,} bytes, and this chip's holds {capacities[memory]:,}"
            )
        if not 0 < use.capacity < use.used:
            raise UnreadableOutput(f"it reports an overflow of {use.used:,} bytes in {use.capacity:,}")
        overflows.setdefault(memory, use)
    return overflows


def _overflowing(overflows: Mapping[str, Use], planned: Mapping[str, Use], copies: int) -> Reading:
    causes = [f"{memory} needs {use.used:,} bytes and holds {use.capacity:,}" for memory, use in overflows.items()]
    answer = ConfigFit(fits=False, memories={**planned, **overflows}, reason="; ".join(causes))
    return Reading(answer, all(use.used <= copies * use.capacity for use in overflows.values()))


def _fitting(run: Run, planned: Mapping[str, Use], copies: int) -> Reading:
    if LAST_STEP_REACHED not in run.printed:
        raise UnreadableOutput("it stopped before the end of its memory plan")
    if "overflow, requires" in run.printed:
        raise UnreadableOutput("it reports an overflow, and also success")
    printed_bytes = max((_in_bytes(int(bits)) for bits in _ALLOCATED.findall(run.printed)), default=0)
    planned_bytes = planned["UB"].used if "UB" in planned else 0
    if printed_bytes != planned_bytes:
        raise UnreadableOutput(f"it prints {printed_bytes:,} bytes of UB, and its plan has {planned_bytes:,}")
    for memory, use in planned.items():
        if use.used > use.capacity:
            raise UnreadableOutput(f"it puts {use.used:,} bytes in {memory}, and this chip's holds {use.capacity:,}")
    dropped = _DROPPED.search(run.printed) is not None
    double_buffered = copies > 1 and not dropped
    answer = ConfigFit(fits=True, memories=planned, double_buffered=double_buffered, double_buffering_dropped=dropped)
    return Reading(answer, could_fit_single_buffered=False)


def read(run: Run, capacities: Mapping[str, int]) -> Reading | None:
    """The answer, or None if the compiler failed for another reason than an overflow."""
    overflows = _overflows(run.printed, capacities)
    if run.exit_status != 0 and not overflows:
        return None
    buffers = [buffer for plan in run.plans for buffer in _buffers(plan)]
    planned = {memory: Use(used, _capacity(memory, capacities)) for memory, used in _planned_bytes(buffers).items()}
    copies = max((len(buffer.offsets) for buffer in buffers), default=1)
    if run.exit_status == 0:
        return _fitting(run, planned, copies)
    return _overflowing(overflows, planned, copies)
