"""Where a kernel finds each sequence's tokens: in a tensor of lengths, in a size for each, or in one size for all."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan.builder import Builder
from npuplan.expr import Num, eq, maximum, total, where
from npuplan.program import View
from npuplan_ascendc.tiles import Piece


@dataclass(frozen=True)
class Lengths:
    k: Builder
    role: str  # of the tensor, and the stem of the sizes that stand for it
    tensor: View | None
    listed: int  # the number of those sizes
    packed: bool  # the lengths are then running totals
    equal: Num  # the length of every sequence, if there is neither
    mean: Num
    room: Num

    def _entry(self, index: Num) -> Num:
        if self.tensor is not None:
            entry: Num = self.k.GetValue(self.tensor[index])
            return entry
        return total(where(eq(index, i), self.k.size(f"{self.role}_{i}"), 0) for i in range(self.listed))

    def of(self, sequence: Num) -> Piece:
        """Its tokens. They start at 0 unless they are packed."""
        k = self.k
        if self.tensor is None and not self.listed:
            return Piece(sequence * self.equal if self.packed else 0, self.equal)
        name = self.role.removesuffix("_lengths")
        start: Num = 0
        if self.packed:
            before = self._entry(maximum(sequence - 1, 0))
            start = k.let(f"{name}_offset", where(sequence > 0, before, 0), 0, self.room)
        return Piece(start, k.let(f"{name}_length", maximum(self._entry(sequence) - start, 0), self.mean, self.room))
