"""Operators that run one after another, and pass tensors to each other through GM."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npuplan.ir.tensor import Tensor
from npuplan.search.operator import Operator
from npuplan.search.planner import Job
from npuplan.target.resolve import Target


class Operand(NamedTuple):
    """A tensor in GM, as one call sees it. Another call may see the same elements under another shape."""

    name: str
    tensor: Tensor


@dataclass(frozen=True)
class OperatorCall:
    operator: Operator
    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def parameters(self) -> list[str]:
        """The operator's own names for what it reads."""
        return [spec["name"] for spec in self.operator.input_specs(len(self.reads))]

    @property
    def formula_text(self) -> str:
        """The arguments that plan a formula's call by itself, and what it writes."""
        words = [f'--expr "{self.operator.summary}"']
        words += [f"{parameter}={each.tensor}" for parameter, each in zip(self.parameters, self.reads, strict=True)]
        words += ["->", *(f"{each.name}={each.tensor}" for each in self.writes)]
        pairs = zip(self.parameters, self.reads, strict=True)
        views = [f"{parameter} is {each.name}, reshaped" for parameter, each in pairs if parameter != each.name]
        return " ".join(words) + (f" ({'; '.join(views)})" if views else "")

    def job(self, target: Target) -> Job:
        return Job.of(self.operator, [each.tensor for each in self.reads], self.attrs, target)


@dataclass(frozen=True)
class OperatorSequence:
    """Each call reads inputs, or what earlier calls wrote."""

    inputs: tuple[Operand, ...]
    calls: tuple[OperatorCall, ...]
    outputs: tuple[Operand, ...]

    def cache_states(self, first: str) -> Iterator[str]:
        """The state of L2 for each call: warm if earlier calls have touched all that it reads, and else `first`."""
        touched: set[str] = set()
        for call in self.calls:
            reads = {each.name for each in call.reads}
            yield "warm" if reads and reads <= touched else first
            touched |= reads | {each.name for each in call.writes}

    @property
    def intermediates(self) -> tuple[Operand, ...]:
        """What the calls write only for each other."""
        results = {each.name for each in self.outputs}
        return tuple(each for call in self.calls for each in call.writes if each.name not in results)
