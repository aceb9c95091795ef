"""Partial results of a reduction: those of one core's chunks, and those of the cores that share a tile."""

from __future__ import annotations

import contextlib

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, eq
from npuplan.program import BLOCK_IDX, View
from npuplan_ascendc.isa.reducers import COMBINE, identity
from npuplan_ascendc.paradigms.reduction.folding import fold_rows
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.paradigms.reduction.vector_calls import copy
from npuplan_ascendc.tiles import InStream, OutStream, Strided

# Our own choices: no level adds more than RADIX terms until there are RADIX**LEVELS = 65,536 chunks.
RADIX = 16
LEVELS = 4


class CacheTree:
    """Each level adds RADIX sums of the one below, so rounding error grows with the logarithm of their number.

    `slots` has `width` elements for each level. A reduction that is exact needs only one level.
    """

    def __init__(self, k: Builder, how: str, slots: View, width: Num) -> None:
        self.k = k
        self.how = how
        self.slots = slots
        self.width = width
        self.levels = LEVELS if how == "sum" and dtypes.is_float(slots.dtype) else 1
        k.Duplicate(slots, identity(how, slots.dtype), self.levels * width)

    def _level(self, level: int) -> View:
        return self.slots[level * self.width]

    def add(self, partial: View, count: Num, done: Num) -> None:
        """`done` counts the chunks so far, this one included."""
        k = self.k
        k.call(COMBINE[self.how], self.slots, self.slots, partial, count)
        with k.stage("CarrySums"), contextlib.ExitStack() as carries:
            for level in range(1, self.levels):
                carries.enter_context(k.when(eq(done % RADIX**level, 0), share=1 / RADIX))
                k.Add(self._level(level), self._level(level), self._level(level - 1), self.width)
                k.Duplicate(self._level(level - 1), 0.0, self.width)

    def total(self, dst: View, count: Num) -> None:
        if self.levels == 1:
            copy(self.k, dst, self.slots, count)
        else:  # four levels fold to two, and those to one
            self.k.Add(self.slots, self.slots, self._level(2), 2 * self.width)
            self.k.Add(dst, self.slots, self._level(1), count)


class Exchange:
    """Combines the partial results of the `groups` cores that share a tile, through the workspace."""

    def __init__(self, k: Builder, shape_class: ShapeClass, groups: Num, width: Num) -> None:
        self.k = k
        self.groups = groups
        self.width = width
        reductions = shape_class.reductions
        workspace = k.workspace("partials", shape_class.dtype, len(reductions) * k.block_dim * width)
        self._partials = {step: workspace[i * k.block_dim * width] for i, step in enumerate(reductions)}
        self._mine = OutStream(k, "partial", shape_class.dtype, width)
        self._all = InStream(k, "partials", shape_class.dtype, groups * width)

    def publish(self, reduction: int, tree: CacheTree) -> None:
        with self._mine.writing(Strided(self._partials[reduction][BLOCK_IDX * self.width], self.width)) as partial:
            tree.total(partial, self.width)

    def collect(self, reduction: int, how: str, dst: View, count: Num) -> None:
        first_core = BLOCK_IDX // self.groups * self.groups
        source = Strided(self._partials[reduction][first_core * self.width], self.groups * self.width)
        with self._all.reading(source) as partials:
            fold_rows(self.k, how, partials, self.groups, self.width)
            copy(self.k, dst, partials, count)
