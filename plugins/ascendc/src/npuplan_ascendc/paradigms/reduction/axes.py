"""From a graph's axes to groups of kept and reduced axes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan.errors import UnsupportedError
from npuplan.graph import Step
from npuplan.primitives import CONSTANTS
from npuplan_ascendc.paradigms.reduction.indirect import Part

Pattern = tuple[bool, ...]  # for each axis of a step: whether it is long, which means that its extent is not 1

_DIFFERENT_AXES = "its reductions are over different axes"


class Place(NamedTuple):
    """One axis of one step."""

    step: int
    axis: int


class Group(NamedTuple):
    """Neighbouring axes that every tensor has all or none of. With no axes it is a stand-in of extent 1."""

    reduced: bool
    axes: tuple[Place, ...]


class Axes(NamedTuple):
    groups: tuple[Group, ...]
    spans: tuple[frozenset[int], ...]  # the groups that each step has
    equal: tuple[tuple[Place, Place], ...]  # extents that must agree, though the graph never compared them
    totals: frozenset[int]  # the reductions that are across the kept axes


def refuse(cause: str) -> UnsupportedError:
    return UnsupportedError(f"one reduction kernel cannot compute this: {cause}; split it into several kernels")


class _SameAxes:
    """Disjoint sets of places, each set being one axis of the problem."""

    def __init__(self) -> None:
        self._parent: dict[Place, Place] = {}

    def root(self, place: Place) -> Place:
        while place in self._parent:
            place = self._parent[place]
        return place

    def join(self, one: Place, other: Place) -> None:
        low, high = sorted((self.root(one), self.root(other)))
        if low != high:
            self._parent[high] = low


def _long_places(patterns: Sequence[Pattern], step: int) -> list[Place]:
    return [Place(step, axis) for axis, is_long in enumerate(patterns[step]) if is_long]


def _aligned(steps: Sequence[Step], patterns: Sequence[Pattern], step: int, operand: int) -> list[tuple[Place, Place]]:
    """Each axis of a step with the operand's axis that it comes from, matched from the last as in broadcasting."""
    if steps[step].kind == "reshape":
        mine = _long_places(patterns, step)
        theirs = _long_places(patterns, operand)
        if len(mine) != len(theirs) and patterns[step]:
            raise refuse("a reshape merges or splits axes")
    else:
        mine = [Place(step, axis) for axis in range(len(patterns[step]))]
        theirs = [Place(operand, axis) for axis in range(len(patterns[operand]))]
    return list(zip(reversed(mine), reversed(theirs), strict=False))


def _unify(steps: Sequence[Step], patterns: Sequence[Pattern]) -> tuple[_SameAxes, list[tuple[Place, Place]]]:
    """Which places are the same axis, and the pairs of axes that are the same only by way of a reduced value."""
    same = _SameAxes()
    after_reduction: set[int] = set()
    through_reductions = []  # a reduced axis that is kept at extent 1
    for index, step in enumerate(steps):
        if step.kind.startswith("reduce_") or after_reduction.intersection(step.inputs):
            after_reduction.add(index)
        for operand in step.inputs:
            for mine, theirs in _aligned(steps, patterns, index, operand):
                theirs_is_long = patterns[operand][theirs.axis]
                if theirs_is_long and patterns[index][mine.axis]:
                    same.join(mine, theirs)
                elif theirs_is_long or operand in after_reduction:
                    through_reductions.append((mine, theirs))
    distinct = dict.fromkeys(same.root(place) for step in range(len(steps)) for place in _long_places(patterns, step))
    for mine, theirs in through_reductions:
        same.join(mine, theirs)
    pairs = itertools.combinations(distinct, 2)
    return same, [(one, other) for one, other in pairs if same.root(one) == same.root(other)]


def group_axes(steps: Sequence[Step], patterns: Sequence[Pattern]) -> Axes:
    """Drop axes of extent 1, and merge neighbours of one kind that broadcast alike. Unused steps have no axes."""
    same, equal = _unify(steps, patterns)
    axes_of = [[same.root(place) for place in _long_places(patterns, step)] for step in range(len(steps))]
    widest = max(range(len(steps)), key=lambda step: len(axes_of[step]))
    order = axes_of[widest]
    if len(set(order)) < len(order) or any([axis for axis in order if axis in own] != own for own in axes_of):
        raise refuse("its tensors do not line up on one set of axes (is keepdims missing?)")
    removed = {
        i: frozenset(axes_of[step.inputs[0]]) - set(axes_of[i])
        for i, step in enumerate(steps)
        if step.kind.startswith("reduce_") and patterns[i]
    }
    removed = {step: axes for step, axes in removed.items() if axes}
    reduced = _reduced_axes(steps, axes_of, order, removed)
    cut = _cut_axes(steps, patterns, axes_of)

    def behaviour(axis: Place) -> tuple[bool, Place | None, list[bool]]:
        """Whether it is reduced, and which steps have it. An axis that is cut is like no other."""
        return axis in reduced, axis if axis in cut else None, [axis in own for own in axes_of]

    runs = [list(run) for _, run in itertools.groupby(order, behaviour)]
    places = dict(zip(order, _long_places(patterns, widest), strict=True))
    groups = tuple(Group(run[0] in reduced, tuple(places[axis] for axis in run)) for run in runs)
    spans = tuple(frozenset(i for i, run in enumerate(runs) if run[0] in own) for own in axes_of)
    totals = frozenset(step for step, axes in removed.items() if axes != reduced)
    if any(len(spans[step]) > 1 for step in totals):
        raise refuse(_DIFFERENT_AXES)
    return Axes(groups, spans, tuple(equal), totals)


def _cut_axes(steps: Sequence[Step], patterns: Sequence[Pattern], axes_of: Sequence[list[Place]]) -> set[Place]:
    """The last axes of parts. The axis before such an axis has gaps, so the two cannot be merged."""
    parts = [i for i, step in enumerate(steps) if isinstance(step.attrs, Part) and patterns[i]]
    if not all(patterns[part][-1] for part in parts):
        raise refuse("it takes a single column of an input")
    return {axes_of[part][-1] for part in parts}


def _reduced_axes(
    steps: Sequence[Step], axes_of: Sequence[list[Place]], order: list[Place], removed: Mapping[int, frozenset[Place]]
) -> frozenset[Place]:
    """Those that are reduced inside a tile. Any other reduction must be a total, which removes all the other axes."""

    def is_total(reduction: int, reduced: frozenset[Place]) -> bool:
        left = set(axes_of[reduction])
        is_per_column = left == reduced and order[-1] in reduced
        operand_is_whole = set(axes_of[steps[reduction].inputs[0]]) in (set(order), set(order) - reduced)
        return operand_is_whole and (is_per_column or not left)

    def only_end_the_kernel(totals: set[int]) -> bool:
        """Whether the steps after totals use nothing but totals of their own shape, and constants."""
        after = set(totals)
        for i, step in enumerate(steps):
            if after.isdisjoint(step.inputs):
                continue
            after.add(i)
            operands = [each for each in step.inputs if steps[each].kind not in CONSTANTS]
            if any(each not in after or axes_of[each] != axes_of[i] for each in operands):
                return False
        return True

    for reduced in dict.fromkeys(removed.values()):
        others = {step for step, axes in removed.items() if axes != reduced}
        keeps_an_axis = len(reduced) < len(order)
        if not others or (keeps_an_axis and all(is_total(i, reduced) for i in others) and only_end_the_kernel(others)):
            return reduced
    if removed:
        raise refuse(_DIFFERENT_AXES)
    return frozenset()
