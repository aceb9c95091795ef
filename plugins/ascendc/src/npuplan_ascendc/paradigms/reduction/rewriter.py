"""From a graph's steps to a shape class's: floats widened, means as scaled sums, and reshapes dropped."""

from __future__ import annotations

import math
from collections.abc import Sequence

from npuplan import dtypes
from npuplan.graph import Step
from npuplan.primitives import FillAttrs
from npuplan_ascendc.isa.reducers import WIDE, identity
from npuplan_ascendc.paradigms.reduction.axes import refuse

_EXACT_DTYPES = ("int32", "int64")  # reduced as they are; a sum wraps
_REDUCING_KINDS = ("reduce", "total")
_BROADCAST_BITS = 16  # of the widest integer that float32 holds exactly


class Rewriter:
    """Collects the new steps, each with its span. Each method takes and gives indices of new steps."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.spans: list[frozenset[int]] = []
        self._known: dict[tuple[Step, frozenset[int]], int] = {}

    def add(self, step: Step, span: frozenset[int] = frozenset()) -> int:
        """Unless it reduces, the step also spans all that its operands do."""
        if step.kind not in _REDUCING_KINDS:
            span = span.union(*(self.spans[i] for i in step.inputs))
        if (step, span) not in self._known:
            self._known[step, span] = self._append(step, span)
        return self._known[step, span]

    def _append(self, step: Step, span: frozenset[int]) -> int:
        self.steps.append(step)
        self.spans.append(span)
        return len(self.steps) - 1

    def cast(self, operand: int, dtype: str, span: frozenset[int] = frozenset()) -> int:
        if self.steps[operand].dtype == dtype:
            return operand
        return self.add(Step("cast", (operand,), dtype), span)

    def broadcast(self, operand: int, span: frozenset[int]) -> int:
        """Only float32 is spread over a tile, so narrow integers are spread as float32."""
        step = self.steps[operand]
        if self.spans[operand] == span or step.dtype == WIDE or step.kind == "const":
            return operand
        if dtypes.BITS[step.dtype] > _BROADCAST_BITS:
            raise refuse(f"it broadcasts {step.dtype}, which float32 cannot hold exactly (cast it first)")
        return self.cast(self.cast(operand, WIDE), step.dtype, span)

    def pointwise(self, step: Step, operands: Sequence[int]) -> int:
        span = frozenset().union(*(self.spans[i] for i in operands))
        dtype = WIDE if dtypes.is_float(step.dtype) else step.dtype
        return self.add(Step(step.kind, tuple(self.broadcast(i, span) for i in operands), dtype, step.attrs))

    def reduce(self, how: str, operand: int, kept: frozenset[int], empty: bool) -> int:
        """`how` may also be "mean". An `empty` reduction is over no elements."""
        dtype = self.steps[operand].dtype
        if dtype != WIDE and (dtype not in _EXACT_DTYPES or how == "mean"):
            better = WIDE if how == "mean" else "int32"
            raise refuse(f"it takes the {how} of {dtype} (cast it to {better} first)")
        if any(step.kind == "reduce" and step.dtype != dtype for step in self.steps):
            raise refuse("its reductions are of different dtypes")
        if empty:
            value = math.nan if how == "mean" else identity(how, dtype)
            return self.add(Step("fill", (), dtype, FillAttrs(value)), kept)
        if how != "mean":
            return self.add(Step("reduce", (operand,), dtype, (how,)), kept)
        total = self.add(Step("reduce", (operand,), dtype, ("sum",)), kept)
        return self._mean(total, ())

    def total(self, how: str, operand: int, kept: frozenset[int]) -> int:
        """A reduction across the `kept` groups."""
        if self.steps[operand].dtype != WIDE:
            raise refuse(f"it reduces {self.steps[operand].dtype} over a second set of axes (cast it to {WIDE} first)")
        step = Step("total", (operand,), WIDE, ("sum" if how == "mean" else how,))
        total = self.add(step, self.spans[operand] - kept)
        return self._mean(total, tuple(sorted(kept))) if how == "mean" else total

    def _mean(self, total: int, groups: tuple[int, ...]) -> int:
        share = self.add(Step("share", (), WIDE, groups))
        return self.add(Step("mul", (total, share), WIDE))

    def output(self, value: int, dtype: str, span: frozenset[int], shared: bool) -> int:
        """A step that only this output uses, so that it can be computed straight into the output's buffer."""
        step = self.steps[value]
        is_pointwise = bool(step.inputs) and step.kind not in _REDUCING_KINDS
        has_other_users = shared or any(value in each.inputs for each in self.steps)
        if is_pointwise and not has_other_users and step.dtype == dtype and self.spans[value] == span:
            return value
        return self._append(Step("cast", (self.broadcast(value, span),), dtype), span)
