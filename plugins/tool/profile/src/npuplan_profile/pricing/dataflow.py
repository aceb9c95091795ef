"""A profile's calls as a sequence of operators, and what each finds in L2.

A profile records no addresses. An input is taken to be the latest output of the same dtype and number of elements.
An input that matches none, and is no weight, may be a view or come from a row that is missing. Its state is unknown.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npuplan import Target, Tensor
from npuplan.planning import Carried, Operand, OperatorCall, OperatorSequence
from npuplan_profile.pricing.demand import Demand, Use

# All are our own choices. A transformer's layer has 15 to 60 calls.
_RECENT_CALLS = 64  # an older output is not matched
_FIRST_CALLS = 2048  # of the profile, which are all followed
_CALLS_OF_EACH = 4  # of each kernel, which are followed wherever they are


class Contents(NamedTuple):
    """What a view keeps of a tensor. A profile has no addresses, so tensors are matched by this."""

    dtype: str
    elements: int

    @classmethod
    def of(cls, tensor: Tensor) -> Contents:
        return cls(tensor.dtype, tensor.elements)


class _Output(NamedTuple):
    position: int  # of its call in the profile
    name: str


class _RecentOutputs:
    def __init__(self) -> None:
        self._by_contents: dict[Contents, deque[_Output]] = defaultdict(lambda: deque(maxlen=_RECENT_CALLS))

    def add(self, use: Use, output: _Output) -> None:
        self._by_contents[Contents.of(use.tensor)].appendleft(output)

    def producers(self, reads: Sequence[Use], position: int) -> list[str | None]:
        """For each input of the call at `position`, the output that it is. No two are the same one."""
        names: list[str | None] = []
        for use in reads:
            names.append(self._latest(use, position, names))
        return names

    def _latest(self, use: Use, position: int, taken: Sequence[str | None]) -> str | None:
        if use.is_persistent:
            return None
        for output in self._by_contents[Contents.of(use.tensor)]:
            if position - output.position > _RECENT_CALLS:
                break
            if output.name not in taken:
                return output.name
        return None


@dataclass(frozen=True)
class Dataflow:
    """Parts of a profile. Some calls are in `sequence` only to fill L2 for those after them."""

    sequence: OperatorSequence
    kernels: tuple[int, ...]  # of each call, its place in `Profile.kernels`
    is_sample: tuple[bool, ...]  # of each call: whether its state counts towards its kernel's

    def cache_states(self, target: Target, times_us: Sequence[float]) -> dict[int, Carried]:
        """By kernel, the mean of the known states of its calls. In its `times_us`, L2 can write back."""
        carried = self.sequence.carry(target, lambda call, _state: times_us[self.kernels[call]], "repeated")
        states: dict[int, list[Carried]] = defaultdict(list)
        for kernel, is_sample, state in zip(self.kernels, self.is_sample, carried.states, strict=True):
            if is_sample and isinstance(state, Carried):
                states[kernel].append(state)
        return {kernel: _mean(calls) for kernel, calls in states.items()}


def _mean(states: Sequence[Carried]) -> Carried:
    """In whole bytes."""
    return Carried(round(fmean(each.fetched for each in states)), round(fmean(each.flushed for each in states)))


def trace(order: NDArray[np.int32], demands: Sequence[Demand]) -> Dataflow:
    """`order` holds each call's place in `demands`."""
    followed = _followed(order)
    recent = _RecentOutputs()
    positions = np.flatnonzero(_with_history(followed))
    kernels = order[positions].tolist()
    calls = []
    is_known = []
    for position, kernel in zip(positions.tolist(), kernels, strict=True):
        demand = demands[kernel]
        producers = recent.producers(demand.reads, position)
        calls.append(_call(position, demand, producers))
        is_known.append(_is_known(demand.reads, producers))
        for use, operand in zip(demand.writes, calls[-1].writes, strict=True):
            recent.add(use, _Output(position, operand.name))
    sequence = OperatorSequence(inputs=(), calls=tuple(calls), outputs=())
    samples = _samples(order[positions], followed[positions], np.array(is_known, bool))
    return Dataflow(sequence, tuple(kernels), tuple(samples.tolist()))


def _samples(kernels: NDArray[np.int32], followed: NDArray[np.bool_], is_known: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The followed calls of known state, if they are most of their kernel's. A few cannot stand for the others."""
    known = followed & is_known
    has_majority = 2 * np.bincount(kernels, known) >= np.bincount(kernels, followed)
    samples: NDArray[np.bool_] = known & has_majority[kernels]
    return samples


def _followed(order: NDArray[np.int32]) -> NDArray[np.bool_]:
    """The calls whose state is wanted."""
    followed = np.zeros(len(order), bool)
    followed[:_FIRST_CALLS] = True
    by_kernel = np.argsort(order, kind="stable")
    counts = np.bincount(order)
    firsts = np.cumsum(counts) - counts  # where each kernel's calls begin in `by_kernel`
    for call in range(_CALLS_OF_EACH):
        has_such_call = counts > call
        positions = by_kernel[firsts[has_such_call] + call]
        followed[positions] = True
    return followed


def _with_history(followed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    positions = np.flatnonzero(followed)
    needed = followed.copy()
    for distance in range(1, _RECENT_CALLS + 1):
        needed[np.maximum(positions - distance, 0)] = True
    return needed


def _is_known(reads: Sequence[Use], producers: Sequence[str | None]) -> bool:
    """Whether most of the bytes that a call reads are of known origin."""
    pairs = zip(reads, producers, strict=True)
    known = sum(use.touched_bytes for use, producer in pairs if producer or use.is_persistent)
    return 2 * known >= sum(use.touched_bytes for use in reads)


def _call(position: int, demand: Demand, producers: Sequence[str | None]) -> OperatorCall:
    names = [producer or f"input {place} of call {position}" for place, producer in enumerate(producers)]
    reads = [Operand(name, use.tensor, use.touched_bytes) for name, use in zip(names, demand.reads, strict=True)]
    writes = []
    for place, use in enumerate(demand.writes):
        name = f"output {place} of call {position}" if use.updates is None else names[use.updates]
        writes.append(Operand(name, use.tensor, use.touched_bytes))
    return OperatorCall(None, tuple(reads), tuple(writes))
