"""A formula's steps, rewritten so that a cut between any two kernels changes no value.

A chain of 16-bit steps runs in float32, so such a value passes between kernels as float32. Where only its rounded
value is used, the rounding moves ahead of any slices and transposes, which then move half as many bytes.
"""

from __future__ import annotations

from collections.abc import Sequence

from npuplan.ir.graph import Graph
from npuplan.ir.primitives.attrs import UNROUNDED, CastAttrs
from npuplan.ir.primitives.record import Family, Shape
from npuplan.ir.promotion import NARROW_FLOATS
from npuplan.ir.step import Step, needed
from npuplan.ir.tensor import Tensor

WIDE = "float32"
_MOVES = (Family.LAYOUT, Family.INDEX)
_ROUNDED = CastAttrs()
# The result is one of the operands' values, but for its sign, or is zero.
_NEVER_ROUND = frozenset({"const", "neg", "abs", "relu", "max", "min", "where", "rint", "reduce_max", "reduce_min"})


class Dataflow:
    """Steps in order, the inputs first. `outputs` and the operands of moves hold values of their own dtypes."""

    def __init__(self, graph: Graph) -> None:
        self.steps: list[Step] = []
        self.shapes: list[Shape] = []
        self.unrounded: set[int] = set()  # the 16-bit steps whose values need float32
        self._known: dict[tuple[Step, Shape], int] = {}
        self._reshapes: dict[tuple[int, Shape], int] = {}
        traced = graph.as_traced
        live = sorted({*traced.inputs, *needed(traced.steps, traced.outputs)})
        precise = _used_unrounded(traced.steps, live)
        places: dict[int, int] = {}
        for index in live:
            step = traced.steps[index]
            operands = tuple(places[i] for i in step.inputs if i in places)
            places[index] = self._rewritten(step._replace(inputs=operands), traced.shapes[index], index in precise)
        self.outputs = tuple(self._rounded(places[i]) for i in traced.outputs)

    def stored(self, index: int) -> Tensor:
        """A step's value, as a tensor between kernels."""
        return Tensor(WIDE if index in self.unrounded else self.steps[index].dtype, self.shapes[index])

    def viewed(self, index: int) -> int:
        """The step whose memory a value has: a reshape moves nothing."""
        while self.steps[index].kind == "reshape":
            (index,) = self.steps[index].inputs
        return index

    def _rewritten(self, step: Step, shape: Shape, is_precise: bool) -> int:
        if step.kind == "cast" and step.attrs != UNROUNDED:
            return self._cast(step.inputs[0], step.dtype)
        if step.primitive.family not in _MOVES or self.unrounded.isdisjoint(step.inputs):
            return self._moved(step, shape)
        if not is_precise:
            return self._moved(step._replace(inputs=tuple(map(self._rounded, step.inputs))), shape)
        operands = tuple(self._cast(i, WIDE) if self.steps[i].dtype == step.dtype else i for i in step.inputs)
        moved = self._moved(step._replace(inputs=operands, dtype=WIDE), shape)
        return self._add(Step("cast", (moved,), step.dtype, UNROUNDED), shape)

    def _moved(self, step: Step, shape: Shape) -> int:
        return self._reshaped(step.inputs[0], shape) if step.kind == "reshape" else self._add(step, shape)

    def _reshaped(self, index: int, shape: Shape) -> int:
        """A reshape goes ahead of pointwise steps that do not broadcast, so that it does not stand between them."""
        step = self.steps[index]
        if step.kind == "const" or self.shapes[index] == shape:
            return index
        if (index, shape) not in self._reshapes:
            broadcasts = any(self.shapes[i] != self.shapes[index] for i in step.inputs if self.steps[i].kind != "const")
            if step.primitive.family is Family.POINTWISE and not broadcasts and self._follows_inputs(index):
                operands = tuple(self._reshaped(i, shape) for i in step.inputs)
                self._reshapes[index, shape] = self._add(step._replace(inputs=operands), shape)
            else:
                self._reshapes[index, shape] = self._view(index, shape)
        return self._reshapes[index, shape]

    def _view(self, index: int, shape: Shape) -> int:
        dtype = self.steps[index].dtype
        if index not in self.unrounded:
            return self._add(Step("reshape", (self.viewed(index),), dtype), shape)
        return self._add(Step("cast", (self._view(self._cast(index, WIDE), shape),), dtype, UNROUNDED), shape)

    def _follows_inputs(self, index: int) -> bool:
        """Whether no product or reduction comes before a step. Their kernels would take the step in as it is."""
        families = {self.steps[i].primitive.family for i in needed(self.steps, [index])}
        return families.isdisjoint((Family.PRODUCT, Family.REDUCTION))

    def _rounded(self, index: int) -> int:
        return self._cast(index, self.steps[index].dtype)

    def _cast(self, index: int, dtype: str) -> int:
        if self.steps[index].dtype == dtype and index not in self.unrounded:
            return index
        return self._add(Step("cast", (index,), dtype, _ROUNDED), self.shapes[index])

    def _add(self, step: Step, shape: Shape) -> int:
        if (step, shape) not in self._known:
            index = self._known[step, shape] = len(self.steps)
            self.steps.append(step)
            self.shapes.append(shape)
            passes_values_on = step.kind in _NEVER_ROUND or step.primitive.family in _MOVES
            is_exact = step.is_rounded or (passes_values_on and self.unrounded.isdisjoint(step.inputs))
            if step.dtype in NARROW_FLOATS and not is_exact:
                self.unrounded.add(index)
        return self._known[step, shape]


def _used_unrounded(steps: Sequence[Step], live: Sequence[int]) -> set[int]:
    """The steps whose values are computed with before they are rounded."""
    found: set[int] = set()
    for index in reversed(live):
        step = steps[index]
        rounds = step.kind == "cast" and step.is_rounded and step.dtype == steps[step.inputs[0]].dtype
        only_moves = step.primitive.family in _MOVES and index not in found
        if not rounds and not only_moves:
            found.update(step.inputs)
    return found
