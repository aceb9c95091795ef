"""A profile's calls: their tensors, their neighbours, and which of them a piece of advice has taken."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from npuplan.errors import Error
from npuplan.tensor import Tensor
from npuplan_profile.files.reader import Kernel, Profile
from npuplan_profile.pricing.dataflow import Contents
from npuplan_profile.pricing.runs import Run, slots

Places = NDArray[np.intp]  # in `Calls.order`

LOOKAHEAD_CALLS = 32  # searched for a tensor's reader; our choice, about one layer of a model
MIN_SHARE = 0.001  # of the compute time; our choice. A smaller saving is not worth a change to the model
_BACKWARD_OR_OPTIMISER = re.compile(r"Grad|Backprop|Backward|Adam|Momentum|SGD", re.IGNORECASE)
_CLEARS_WORKSPACE = "MemSet"  # it runs before a kernel that adds atomically, and records no tensors


@dataclass(frozen=True)
class Row:
    """A distinct kernel, with its tensors."""

    index: int  # in `Profile.kernels`
    kernel: Kernel
    run: Run | None
    reads: tuple[Tensor, ...]
    writes: tuple[Tensor, ...]
    tiling_saving_us: float = 0  # of one call

    @property
    def call_us(self) -> float:
        """A call that has no time counts as zero, so that no sum passes the measured total."""
        return self.kernel.total_us / self.kernel.calls

    @property
    def tiled_us(self) -> float:
        """What is left of a call for advice to save, once it has the best tiling."""
        return self.call_us - self.tiling_saving_us

    @property
    def activations(self) -> tuple[Tensor, ...]:
        """Its inputs, but for a linear layer's weight, which has the shape of its own gradient."""
        return self.reads[:1] if self.run and self.run.op == "MatMul" else self.reads

    @functools.cached_property
    def read(self) -> frozenset[Contents]:
        return frozenset(map(Contents.of, self.reads))

    @functools.cached_property
    def written(self) -> frozenset[Contents]:
        return frozenset(map(Contents.of, self.writes))


class Calls:
    """`order` has an index into `rows` for each call, stream after stream. It is empty if the profile has no order."""

    def __init__(self, profile: Profile, runs: Sequence[Run | None], tiling_savings_us: Sequence[float]) -> None:
        given = zip(profile.kernels, runs, tiling_savings_us, strict=True)
        self.rows = [_row(index, *each) for index, each in enumerate(given)]
        self.is_training = any(_BACKWARD_OR_OPTIMISER.search(kernel.type) for kernel in profile.kernels)
        self.least_saving_us = MIN_SHARE * sum(each.total_us for each in profile.kernels if each.kind == "compute")
        self.untaken = np.array([kernel.calls for kernel in profile.kernels])  # by row
        self.order, self._streams, self._joins_next = _by_stream(profile)
        self._is_taken = np.zeros(len(self.order), bool)
        self._writers: dict[Contents, list[Row]] = defaultdict(list)
        for row in self.rows:
            for contents in row.written:
                self._writers[contents].append(row)

    def row_at(self, place: int) -> Row:
        return self.rows[int(self.order[place])]

    def has_free_neighbour(self) -> NDArray[np.bool_]:
        """For each call but the last, whether the next one directly follows it, and neither is taken.

        Equal kernels in a row do not count: they are a loop over tensors, such as an optimiser's.
        The exception is the two products of sigmoid(x) * x * y.
        """
        differs = np.not_equal(self.order[:-1], self.order[1:])
        is_sigmoid = np.array([row.run is not None and row.run.op == "Sigmoid" for row in self.rows])
        differs[1:] |= is_sigmoid[self.order[:-2]]
        are_free = ~self._is_taken[:-1] & ~self._is_taken[1:]
        return np.asarray(self._joins_next & differs & are_free)

    def pair_codes(self, starts: Places | NDArray[np.bool_]) -> NDArray[np.int64]:
        """A number for the pair of rows that begins at each of `starts`."""
        codes = self.order[:-1][starts].astype(np.int64)
        codes *= len(self.rows)
        codes += self.order[1:][starts]
        return codes

    def pairs_where(self, is_start: NDArray[np.bool_], test: Callable[[int, int], bool]) -> NDArray[np.bool_]:
        """For each call that `is_start`, whether its row and the next one pass. Each distinct pair is tested once."""
        codes = self.pair_codes(is_start)
        passing = [code for code in np.unique(codes).tolist() if test(*divmod(code, len(self.rows)))]
        return np.isin(codes, passing)

    def may_feed_next(self) -> NDArray[np.bool_]:
        """For each call but the last, False only if the next one reads nothing like what it writes.

        Each kind of contents has one of 64 bits, so that a million calls are compared at once.
        """
        bits = {contents: 1 << (number % 64) for number, contents in enumerate(self._writers)}

        def mask(tensors: frozenset[Contents]) -> int:
            return sum({bits.get(contents, 0) for contents in tensors})

        shared = np.array([mask(row.written) for row in self.rows], np.uint64)[self.order[:-1]]
        shared &= np.array([mask(row.read) for row in self.rows], np.uint64)[self.order[1:]]
        return shared.astype(bool)

    def are_free(self, starts: Places, length: int) -> Places:
        """Those of `starts` from which `length` calls are not taken."""
        is_taken = self._is_taken[starts[:, None] + np.arange(length)]
        return np.extract(~is_taken.any(axis=1), starts)

    def take(self, starts: Places, length: int) -> None:
        """Give `length` calls from each of `starts` to a piece of advice."""
        places = (starts[:, None] + np.arange(length)).ravel()
        self._is_taken[places] = True
        np.subtract.at(self.untaken, self.order[places], 1)

    def take_all(self, index: int) -> int:
        """Give a row's remaining calls to a piece of advice, and count them."""
        count = int(self.untaken[index])
        self._is_taken[self.order == index] = True
        self.untaken[index] = 0
        return count

    def is_constant(self, tensor: Tensor, but_for: Row | None = None) -> bool:
        """Whether it is plausibly a weight that never changes: nothing trains, and no kernel writes its like."""
        return not self.is_training and all(row is but_for for row in self._writers.get(Contents.of(tensor), ()))

    def is_read_after(self, places: Places, tensor: Tensor) -> bool:
        """Whether a call soon after one of `places` reads such a tensor before any writes one. Three are sampled."""
        contents = Contents.of(tensor)
        for place in {places[0], places[len(places) // 2], places[-1]}:
            for row in self._following(place):
                if contents in map(Contents.of, row.activations):
                    return True
                if contents in row.written:
                    break
        return False

    def _following(self, place: int) -> Iterator[Row]:
        for later in range(place + 1, min(place + 1 + LOOKAHEAD_CALLS, len(self.order))):
            if self._streams[later] == self._streams[place]:
                yield self.row_at(later)


def _row(index: int, kernel: Kernel, run: Run | None, tiling_saving_us: float) -> Row:
    try:
        reads = slots(kernel.input_shapes, kernel.input_dtypes, kernel.input_formats, [])
        writes = slots(kernel.output_shapes, kernel.output_dtypes, kernel.output_formats, [])
    except Error:
        return Row(index, kernel, None, (), ())
    is_known = run is not None and not run.unknown and kernel.kind == "compute"
    present_reads = tuple(filter(None, reads))
    present_writes = tuple(filter(None, writes))
    return Row(index, kernel, run if is_known else None, present_reads, present_writes, tiling_saving_us / kernel.calls)


def _by_stream(profile: Profile) -> tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.bool_]]:
    """The calls and their streams, stream after stream, and whether each call is directly followed by the next.

    A collective has a stream of its own, and may change the tensor between two calls. So it parts them.
    """
    if profile.order is None or profile.streams is None:
        return np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, bool)
    communicates = np.array([kernel.work == "communication" for kernel in profile.kernels])
    matters = np.array([kernel.type != _CLEARS_WORKSPACE for kernel in profile.kernels])
    places = np.argsort(profile.streams, kind="stable").astype(np.int32)
    places = places[matters[profile.order[places]]]
    streams = profile.streams[places]
    collectives_so_far = np.cumsum(communicates[profile.order], dtype=np.int32)[places]
    return profile.order[places], streams, (np.diff(streams) == 0) & (np.diff(collectives_so_far) == 0)
