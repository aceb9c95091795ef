"""Slices and joins of the last axis, moved out of a graph: what is left is pointwise steps on parts of rows.

A slice of a result is the result of slices, so each slice moves to the inputs. Where a part of an output would
cross a seam of a join, it is divided, until each part comes from one operand of every join.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from npuplan.expr import Num
from npuplan.graph import Graph, Shape, Step, without_ones
from npuplan.primitives import CONSTANTS
from npuplan_ascendc.lowering import POINTWISE

SLICES = frozenset({"slice", "strided_slice", "split"})
_MOST_PARTS = 16  # of one output; our choice, which bounds the size of the kernel
# Elements that stand for one unit of a run-time width. It exceeds any stride, and the usual ones divide it.
_STAND_IN = 2**12 * 3**3 * 5


class NotFusableError(Exception):
    """The graph does more than cut, compute and join within rows."""


class Cut(NamedTuple):
    """Elements of a row. A stride of 0 repeats one element."""

    start: int
    length: int
    stride: int = 1


class InputRows(NamedTuple):
    """An input, seen as rows."""

    input: int
    leading: Shape
    width: int


class Leaf(NamedTuple):
    rows: InputRows
    cut: Cut


class _Comb(NamedTuple):
    """Every so many elements of a step's rows."""

    step: int
    start: int
    stride: int


class _CrossesSeamError(Exception):
    """A cut must be divided: after its first `length` elements, or else into so many interleaved `phases`."""

    def __init__(self, length: int = 0, phases: int = 1) -> None:
        self.length = length
        self.phases = phases

    def divided(self, cut: Cut) -> list[Cut]:
        start, length, stride = cut
        if self.length:
            return [Cut(start, self.length, stride), Cut(start + self.length * stride, length - self.length, stride)]
        return [
            Cut(start + phase * stride, len(range(phase, length, self.phases)), stride * self.phases)
            for phase in range(min(self.phases, length))
        ]


def _last(shape: Shape) -> Num:
    return shape[-1] if shape else 1


class Cutter:
    """Builds `steps`, the graph on parts of rows. `leaves` says which of them are read from an input, and where.

    Positions in a row are plain numbers. If widths are known only at run time, they count stand-ins; see `actual`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.steps: list[Step] = []
        self.leaves: dict[int, Leaf] = {}
        self._places: dict[Step | Leaf, int] = {}
        self._taken: dict[tuple[int, Cut, Shape], int] = {}
        self._stand_ins: dict[Num, int] = {}
        self._unit: Num | None = None
        self.roots = [self._without_final_reshape(output) for output in graph.outputs]
        if not all(isinstance(_last(graph.shapes[i]), int) for i in range(len(graph.steps))):
            self._choose_stand_ins()

    def width(self, step: int) -> int:
        extent = _last(self.graph.shapes[step])
        if isinstance(extent, int):
            return extent
        if extent not in self._stand_ins:
            raise NotFusableError
        return self._stand_ins[extent]

    def actual(self, position: int) -> Num:
        """A position or a length, as the kernel will have it."""
        if self._unit is None:
            return position
        units, phase = divmod(position, _STAND_IN)
        if phase > _MOST_PARTS:
            raise NotFusableError
        return units * self._unit + phase

    def parts(self, root: int) -> dict[Cut, int]:
        """The parts of an output's rows, in order of their starts, and the new step that gives each."""
        found: dict[Cut, int] = {}
        waiting = [Cut(0, self.width(root))]
        while waiting:
            if len(found) + len(waiting) > _MOST_PARTS:
                raise NotFusableError
            cut = waiting.pop(0)
            try:
                found[cut] = self._take(root, cut, self.graph.shapes[root][:-1])
            except _CrossesSeamError as seam:
                waiting += seam.divided(cut)
        return dict(sorted(found.items()))

    def _without_final_reshape(self, index: int) -> int:
        while self.graph.steps[index].kind == "reshape" and not self._interleaved(index):
            (operand,) = self.graph.steps[index].inputs
            if self._comb(index):
                break
            index = operand
        return index

    def _unfolded(self, index: int) -> int | None:
        """The operand of a reshape that only divides the last axis in two."""
        step = self.graph.steps[index]
        shape = self.graph.shapes[index]
        if step.kind != "reshape" or len(shape) < 2 or not isinstance(shape[-1], int):
            return None
        return step.inputs[0] if self.graph.shapes[step.inputs[0]][:-1] == shape[:-2] else None

    def _comb(self, index: int) -> _Comb | None:
        """What a reshape takes, if it ends `reshape(x, (..., n, stride))[..., start]`."""
        graph = self.graph
        (column,) = graph.steps[index].inputs
        if graph.steps[column].kind not in SLICES or graph.shapes[column] != (*graph.shapes[index], 1):
            return None
        (folded,) = graph.steps[column].inputs
        source = self._unfolded(folded)
        if source is None or not self._cuts_only_last_axis(column):
            return None
        return _Comb(source, self._sliced(column, Cut(0, 1)).start, self.width(folded))

    def _interleaved(self, index: int) -> list[int]:
        """The operands of a reshape that ends a stack on a new last axis. For any other reshape, none."""
        graph = self.graph
        (stack,) = graph.steps[index].inputs
        shape = graph.shapes[stack]
        step = graph.steps[stack]
        if step.kind != "concat" or step.attrs.axis != len(shape) - 1 or len(shape) < 2:
            return []
        if graph.shapes[index][:-1] != shape[:-2] or shape[-1] != len(step.inputs):
            return []
        operands = [self._unfolded(column) if self.width(column) == 1 else None for column in step.inputs]
        return [] if None in operands else [operand for operand in operands if operand is not None]

    def _ratios(self) -> Iterator[tuple[int, int, Fraction]]:
        """Pairs of steps, and the first one's width over the second one's."""
        for index, step in enumerate(self.graph.steps):
            if step.kind == "reshape":
                comb = self._comb(index)
                if comb:
                    yield index, comb.step, Fraction(1, comb.stride)
                operands = self._interleaved(index)
                yield from ((index, operand, Fraction(len(operands))) for operand in operands)
            elif step.kind == "split" and self._cuts_only_last_axis(index):
                yield index, step.inputs[0], Fraction(1, step.attrs.parts)
            elif step.kind in POINTWISE:
                operands = [each for each in step.inputs if _last(self.graph.shapes[each]) != 1]
                yield from ((index, operand, Fraction(1)) for operand in operands)

    def _choose_stand_ins(self) -> None:
        """Each run-time width as a multiple of one unit, which is possible where splits relate them all."""
        extents = [_last(shape) for shape in self.graph.shapes]
        ratios = [(extents[a], extents[b], ratio) for a, b, ratio in self._ratios()]
        ratios += [(b, a, 1 / ratio) for a, b, ratio in ratios]
        related = [extent for extent, other, _ in ratios if not isinstance(other, int) or not isinstance(extent, int)]
        if not related:
            raise NotFusableError
        seed = next((extent for extent in related if isinstance(extent, int)), related[0])
        multiples = {seed: Fraction(1)}
        for _ in range(len(extents)):
            known = len(multiples)
            multiples = {a: multiples[b] * ratio for a, b, ratio in ratios if b in multiples} | multiples
            for extent, step in zip(extents, self.graph.steps, strict=True):
                if step.kind == "concat" and all(extents[each] in multiples for each in step.inputs):
                    multiples.setdefault(extent, sum((multiples[extents[each]] for each in step.inputs), Fraction()))
            if len(multiples) == known:
                break
        if any(multiples[a] != multiples[b] * ratio for a, b, ratio in ratios if a in multiples and b in multiples):
            raise NotFusableError
        if isinstance(seed, int):
            seed_width = seed
        else:
            units = math.lcm(*(multiple.denominator for multiple in multiples.values()))
            self._unit = seed // units
            seed_width = units * _STAND_IN
        self._stand_ins = {extent: int(multiple * seed_width) for extent, multiple in multiples.items()}

    def _cuts_only_last_axis(self, index: int) -> bool:
        step = self.graph.steps[index]
        shape = self.graph.shapes[index]
        if step.kind == "split":
            return bool(step.attrs.axis == len(shape) - 1)
        in_order = step.kind == "slice" or set(step.attrs.steps[:-1]) <= {1}
        return bool(shape) and in_order and shape[:-1] == self.graph.shapes[step.inputs[0]][:-1]

    def _sliced(self, index: int, cut: Cut) -> Cut:
        """A cut of a slice, as a cut of the slice's operand."""
        step = self.graph.steps[index]
        start = step.attrs.part * self.width(index) if step.kind == "split" else step.attrs.starts[-1]
        stride = step.attrs.steps[-1] if step.kind == "strided_slice" else 1
        if stride < 0:
            raise NotFusableError
        return Cut(start + cut.start * stride, cut.length, cut.stride * stride)

    def _add(self, key: Step | Leaf, step: Step) -> int:
        if key not in self._places:
            self._places[key] = len(self.steps)
            self.steps.append(step)
        return self._places[key]

    def _leaf(self, input: int, seen_as: int, cut: Cut, leading: Shape) -> int:
        leaf = Leaf(InputRows(input, leading, self.width(seen_as)), cut._replace(stride=1) if cut.length == 1 else cut)
        place = self._add(leaf, self.graph.steps[input])
        self.leaves[place] = leaf
        return place

    def _take(self, index: int, cut: Cut, leading: Shape) -> int:
        """The new step for a cut of a step. `leading` is the step's own leading shape, or a reshape of that."""
        key = (index, cut, leading)
        if key not in self._taken:
            self._taken[key] = self._moved(index, cut, leading)
        return self._taken[key]

    def _moved(self, index: int, cut: Cut, leading: Shape) -> int:
        step = self.graph.steps[index]
        if step.kind == "input":
            return self._leaf(index, index, cut, leading)
        if step.kind in CONSTANTS or step.kind == "fill":
            constant = step._replace(inputs=())
            return self._add(constant, constant)
        if step.kind in POINTWISE:
            operands = tuple(self._operand(index, each, cut, leading) for each in step.inputs)
            return self._add(step._replace(inputs=operands), step._replace(inputs=operands))
        if step.kind in SLICES and self._cuts_only_last_axis(index):
            return self._take(step.inputs[0], self._sliced(index, cut), leading)
        if step.kind == "concat" and step.attrs.axis == len(self.graph.shapes[index]) - 1:
            return self._joined(step, cut, leading)
        if step.kind == "reshape":
            return self._reshaped(index, cut, leading)
        raise NotFusableError

    def _operand(self, index: int, operand: int, cut: Cut, leading: Shape) -> int:
        """The cut of an operand, which may be broadcast."""
        own = self.graph.shapes[operand][:-1]
        result = self.graph.shapes[index][:-1]
        if leading == result or not without_ones(own):
            leading = own
        elif own != result:
            raise NotFusableError
        if self.width(operand) == 1:
            cut = Cut(0, cut.length, stride=0)
        return self._take(operand, cut, leading)

    def _joined(self, concat: Step, cut: Cut, leading: Shape) -> int:
        start = cut.start
        for operand in concat.inputs:
            width = self.width(operand)
            if start < width:
                if start + (cut.length - 1) * cut.stride >= width:
                    raise _CrossesSeamError(length=len(range(start, width, cut.stride)))
                return self._take(operand, cut._replace(start=start), leading)
            start -= width
        raise NotFusableError

    def _reshaped(self, index: int, cut: Cut, leading: Shape) -> int:
        graph = self.graph
        (operand,) = graph.steps[index].inputs
        if graph.steps[operand].kind == "input":
            return self._leaf(operand, index, cut, leading)
        comb = self._comb(index)
        if comb:
            combed = Cut(comb.start + cut.start * comb.stride, cut.length, cut.stride * comb.stride)
            return self._take(comb.step, combed, leading)
        strands = self._interleaved(index)
        if strands:
            if cut.length > 1 and cut.stride % len(strands):
                raise _CrossesSeamError(phases=len(strands) // math.gcd(len(strands), cut.stride))
            start, strand = divmod(cut.start, len(strands))
            return self._take(strands[strand], Cut(start, cut.length, cut.stride // len(strands)), leading)
        if _last(graph.shapes[index]) == _last(graph.shapes[operand]):
            return self._take(operand, cut, leading)
        raise NotFusableError
