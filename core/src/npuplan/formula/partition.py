"""Covers a formula's steps with few kernels. It knows no paradigm: it only asks whether some steps make a kernel.

A value may be stored at a *cut*. For each cut, kernels that end in it are grown backwards, and the one is taken that
needs the fewest kernels in all, and then the fewest bytes. At last, kernels that can share a launch are merged.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from npuplan.errors import InputError
from npuplan.formula.dataflow import Dataflow
from npuplan.ir import dtypes
from npuplan.ir.primitives.record import Family
from npuplan.ir.step import needed

# Our choice: the most cuts that a kernel takes in at once. Attention is a kernel only as a whole, and has about 10.
_LONGEST_LEAP = 16
MAX_KERNELS = 32  # before merging. Our own limit: the time of the search grows with its square


class Piece(NamedTuple):
    """One kernel: the steps from `reads` to `results`."""

    reads: tuple[int, ...]  # in the order of their first use
    results: tuple[int, ...]

    @property
    def is_copy(self) -> bool:
        return self.reads == self.results


class NoKernelError(Exception):
    """No kernel ends in a step. `piece` is the smallest that would."""

    def __init__(self, piece: Piece) -> None:
        self.piece = piece


Cover = frozenset[Piece]


def partition(flow: Dataflow, is_kernel: Callable[[Piece], bool]) -> list[Piece]:
    """The kernels that compute the outputs, in an order in which they can run."""
    search = _Search(flow, is_kernel, never_repeated=())
    pieces = search.pieces()
    repeated = search.repeated_products(pieces)
    if repeated:
        pieces = min(_Search(flow, is_kernel, repeated).pieces(), pieces, key=len)
    return pieces


def _cuts(flow: Dataflow) -> set[int]:
    """Around each step that is not pointwise, after each rounding, and where a value is used twice."""
    live = needed(flow.steps, flow.outputs)
    uses = Counter(operand for i in live for operand in set(flow.steps[i].inputs))
    cuts = {*flow.outputs, *(index for index, count in uses.items() if count > 1)}
    for index in live:
        step = flow.steps[index]
        if step.primitive.family is not Family.POINTWISE:
            cuts.update((index, *step.inputs))
        elif step.kind == "cast" and step.is_rounded:
            cuts.add(index)
    return {index for index in cuts if flow.steps[index].kind != "const"}


class _Search:
    def __init__(self, flow: Dataflow, is_kernel: Callable[[Piece], bool], never_repeated: Collection[int]) -> None:
        self.flow = flow
        self.is_kernel = is_kernel
        self.cuts = _cuts(flow)
        self.inputs = {index for index in self.cuts if flow.steps[index].kind == "input"}
        self.never_repeated = frozenset(never_repeated)
        # For each cut, itself and the cuts that it depends on, without the inputs.
        self.below = {cut: self.cuts.intersection(needed(flow.steps, [cut])) - self.inputs for cut in self.cuts}
        self.covers: dict[int, Cover] = dict.fromkeys(self.inputs, frozenset())

    def pieces(self) -> list[Piece]:
        for cut in sorted(self.cuts - self.inputs):
            covers = list(self._covers_of(cut))
            if covers:
                self.covers[cut] = min(covers, key=self._cost)
                self._check_count(self.covers[cut])
        missing = [output for output in self.flow.outputs if output not in self.covers]
        if missing:
            first = min(self.below[missing[0]] - self.covers.keys())
            raise NoKernelError(self._piece([first], {first}))
        chosen = {piece for output in self.flow.outputs for piece in self.covers[output]}
        # An output must not share an input's memory, so it is copied.
        chosen |= {Piece((i,), (i,)) for i in self.flow.outputs if self.flow.viewed(i) in self.inputs}
        self._check_count(chosen)
        return self._merged(sorted(chosen, key=lambda piece: piece.results))

    def repeated_products(self, pieces: Iterable[Piece]) -> list[int]:
        counts = Counter(index for piece in pieces for index in self._steps_of(piece))
        return [i for i, count in counts.items() if count > 1 and self.flow.steps[i].primitive.family is Family.PRODUCT]

    def _check_count(self, pieces: Collection[Piece]) -> None:
        if len(pieces) > MAX_KERNELS:
            raise InputError(f"the formula needs more than {MAX_KERNELS} kernels; plan it as several formulas")

    def _steps_of(self, piece: Piece) -> set[int]:
        return set(needed(self.flow.steps, piece.results, piece.reads)) - set(piece.reads)

    def _cost(self, cover: Cover) -> tuple[int, int]:
        tensors = [self.flow.stored(i) for piece in cover for i in (*piece.reads, *piece.results)]
        return len(cover), sum(each.elements * dtypes.size(each.dtype) for each in tensors)

    def _covers_of(self, cut: int) -> Iterator[Cover]:
        source = self.flow.viewed(cut)
        if source != cut and source in self.covers:
            yield self.covers[source]
            return
        for piece in self._kernels_ending_in(cut):
            if all(read in self.covers for read in piece.reads):
                yield frozenset([piece]).union(*(self.covers[read] for read in piece.reads))

    def _piece(self, results: Sequence[int], inside: Collection[int]) -> Piece:
        """The kernel that computes the cuts `inside`, and reads the others."""
        steps = self.flow.steps
        outside = self.cuts.difference(inside)
        own = [i for i in needed(steps, results, outside) if i not in outside]
        reads = dict.fromkeys(operand for i in own for operand in steps[i].inputs if operand in outside)
        return Piece(tuple(reads), tuple(results))

    def _kernels_ending_in(self, root: int) -> Iterator[Piece]:
        """One growth may shut out another, as a reduction over rows does one over columns, so each cut gets a start."""
        earlier = sorted(self.below[root] - {root}, reverse=True)
        taken: set[int] = set()
        for first in [root, *earlier]:
            if first in taken:
                continue
            inside = self._with(root, frozenset(), first)
            if inside:
                yield self._piece([root], inside)
            elif first != root:
                continue
            for cut in earlier:
                larger = None if inside and cut in inside else self._with(root, inside or frozenset(), cut)
                if larger:
                    inside = larger
                    yield self._piece([root], inside)
            taken.update(inside or ())

    def _with(self, root: int, inside: frozenset[int], cut: int) -> frozenset[int] | None:
        """`inside` with a cut and all that lies between it and the root, if that makes a kernel."""
        added = {each for each in self.below[root] if cut in self.below[each]} - inside
        if len(added) > _LONGEST_LEAP or not self.never_repeated.isdisjoint(added - {root}):
            return None
        larger = inside | added
        return larger if self.is_kernel(self._piece([root], larger)) else None

    def _merged(self, pieces: list[Piece]) -> list[Piece]:
        for first, second in itertools.combinations(pieces, 2):
            others = [piece for piece in pieces if piece not in (first, second)]
            both = self._joined(first, second, others)
            ordered = self._in_order([*others, both]) if both and self.is_kernel(both) else None
            if ordered:
                return self._merged(ordered)
        return pieces

    def _joined(self, first: Piece, second: Piece, others: Sequence[Piece]) -> Piece | None:
        if first.is_copy or second.is_copy:
            return None
        wanted = {self.flow.viewed(i) for i in itertools.chain(self.flow.outputs, *(each.reads for each in others))}
        results = sorted(wanted.intersection((*first.results, *second.results)))
        return self._piece(results, self._steps_of(first) | self._steps_of(second))

    def _in_order(self, pieces: list[Piece]) -> list[Piece] | None:
        """None if they wait for each other."""
        ordered: list[Piece] = []
        stored = set(self.inputs)
        waiting = sorted(pieces, key=lambda piece: piece.results)
        while waiting:
            ready = next((each for each in waiting if stored.issuperset(map(self.flow.viewed, each.reads))), None)
            if ready is None:
                return None
            waiting.remove(ready)
            ordered.append(ready)
            stored.update(ready.results)
        return ordered
