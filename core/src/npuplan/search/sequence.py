"""Operators that run one after another, and pass tensors to each other through GM."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from npuplan.errors import InputError, UnsupportedError, unknown
from npuplan.search.l2 import Carried, L2Contents, Operand
from npuplan.search.operator import Operator
from npuplan.search.planner import Job
from npuplan.target.resolve import Target

STARTS = ("cold", "warm", "repeated")
CacheState = str | Carried  # what `plan` takes as `cache`


@dataclass(frozen=True)
class OperatorCall:
    operator: Operator | None  # None for what has no plan and still moves data, such as a collective
    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def planned_operator(self) -> Operator:
        if self.operator is None:
            raise UnsupportedError("this call has no operator, so it has no plan")
        return self.operator

    @property
    def parameters(self) -> list[str]:
        """The operator's own names for what it reads."""
        return [spec["name"] for spec in self.planned_operator.input_specs(len(self.reads))]

    @property
    def formula_text(self) -> str:
        """The arguments that plan a formula's call by itself, and what it writes."""
        words = [f'--expr "{self.planned_operator.summary}"']
        words += [f"{parameter}={each.tensor}" for parameter, each in zip(self.parameters, self.reads, strict=True)]
        words += ["->", *(f"{each.name}={each.tensor}" for each in self.writes)]
        pairs = zip(self.parameters, self.reads, strict=True)
        views = [f"{parameter} is {each.name}, reshaped" for parameter, each in pairs if parameter != each.name]
        return " ".join(words) + (f" ({'; '.join(views)})" if views else "")

    def job(self, target: Target) -> Job:
        return Job.of(self.planned_operator, [each.tensor for each in self.reads], self.attrs, target)

    def within(self, traffic: Mapping[str, float]) -> OperatorCall:
        """The call, touching no more than its plan's `traffic`. A table or a cache is far larger than what is used."""
        return replace(self, reads=_cut(self.reads, traffic["read"]), writes=_cut(self.writes, traffic["written"]))


def _cut(operands: Sequence[Operand], allowed_bytes: float) -> tuple[Operand, ...]:
    """The small operands stay whole, and the largest ones share what is left."""
    cut = list(operands)
    by_size = sorted(range(len(cut)), key=lambda place: cut[place].bytes)
    for done, place in enumerate(by_size):
        share = math.ceil(allowed_bytes / (len(cut) - done))
        if cut[place].bytes > share:
            cut[place] = cut[place]._replace(touched_bytes=share)
        allowed_bytes -= cut[place].bytes
    return tuple(cut)


class SequenceTime(NamedTuple):
    """One pass over a sequence. Each tuple has an entry for each call."""

    states: tuple[CacheState, ...]
    times_us: tuple[float | None, ...]
    write_back_us: float  # for the written bytes that the memory had no time for while the calls ran


@dataclass(frozen=True)
class OperatorSequence:
    """Each call reads `inputs`, what earlier calls wrote, or weights and caches, which are not among `inputs`."""

    inputs: tuple[Operand, ...]
    calls: tuple[OperatorCall, ...]
    outputs: tuple[Operand, ...]

    def carry(
        self, target: Target, time_us: Callable[[int, CacheState], float | None], start: str = "cold"
    ) -> SequenceTime:
        """Follow L2 from call to call. `time_us` gives the time of the call at an index, in a state of L2.

        At a `cold` start L2 is empty. At a `warm` one, earlier kernels of a model may have left the inputs there.
        A `repeated` sequence follows a copy of itself that has other weights, as a layer of a model does.
        """
        if start not in STARTS:
            raise InputError(unknown("start", start, STARTS))
        bytes_per_us = target.soc.bytes_per_us or math.inf
        l2 = L2Contents(target.soc.memories.get("L2", 0))
        if start != "cold":
            l2.run(self.inputs, ())
        # Whether these are in L2 is not known, so a call that reads one is priced as any warm kernel is.
        unknown_inputs = {each.name for each in self.inputs} if start == "warm" else set()
        states = []
        times = []
        unused_bytes = 0.0
        for index, call in enumerate(self.calls):
            carried = l2.run(call.reads, call.writes)
            reads = {each.name for each in call.reads}
            is_first_cold = start == "cold" and index == 0
            states.append(start if is_first_cold or reads & unknown_inputs else carried)
            unknown_inputs -= reads
            times.append(time_us(index, states[-1]))
            # The memory writes dirty lines back whenever it has nothing else to do.
            could_move = times[-1] * bytes_per_us if times[-1] else 0
            unused_bytes += l2.clean(max(could_move - carried.fetched - carried.flushed, 0))
        unpaid_bytes = l2.dirty_bytes
        if start == "repeated":  # the next copy has the same idle time, and uses it for what this one leaves
            unpaid_bytes = max(unpaid_bytes - unused_bytes, 0)
        return SequenceTime(tuple(states), tuple(times), unpaid_bytes / bytes_per_us)

    @property
    def intermediates(self) -> tuple[Operand, ...]:
        """What the calls write only for each other."""
        results = {each.name for each in self.outputs}
        return tuple(each for call in self.calls for each in call.writes if each.name not in results)
