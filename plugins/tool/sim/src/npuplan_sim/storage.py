"""Byte-addressed storage with its shadow state, and the operands that point into it.

Uninitialised bytes are followed by their `taint`: the XOR of the stored bytes with what they would be, had the garbage
that they came from been other garbage. A byte with a taint of zero is defined.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple, final

import numpy as np

from npuplan import dtypes
from npuplan.expr import align_up
from npuplan.instruction import Array, Dims
from npuplan.program import BLOCK_BYTES, Buffer, Call
from npuplan_sim.regions import UNSIGNED, Region

if TYPE_CHECKING:
    from npuplan_sim.aliases import Aliases
    from npuplan_sim.global_memory import GlobalStore
    from npuplan_sim.pipes import Token

BITS_PER_BYTE = 8
GARBAGE = 0x40  # what an uninitialised byte holds. Our choice: it is near 2 or 3 in the usual floats
GARBAGE_TAINT = GARBAGE ^ 0xFF  # the other garbage is 0xFF, a NaN
MAX_REGIONS = 1 << 14  # remembered for each on-chip buffer. Our choice, to bound memory
WIDTHS = {dtype: dtypes.size(dtype) for dtype in dtypes.BITS}  # bytes
numpy_dtype = functools.cache(dtypes.numpy_dtype)

# Every on-chip access makes these, so they are plain tuples.
RegionKey = tuple[int, int, str, Dims, Dims | None]  # the operand's start, high and dtype; the shape and strides
AccessKey = tuple[Region | Call, int, bool]  # the region (the call, if it is indexed), the lane, whether it writes
LastAccess = tuple[int, Region, Call]  # the tick, the region and the call


class Origin(NamedTuple):
    """Where uninitialised bytes were first read."""

    source: str  # file:line
    buffer: str


def garbage(size: int) -> Array:
    return np.full(size, GARBAGE, np.uint8)


class Store:
    """The bytes `data`, at the address `base` of their memory."""

    def __init__(self, data: Array, base: int) -> None:
        self.data = data
        self.base = base
        self.generation = 0  # how often it has been freed; a `Ref` of an earlier generation is stale
        self.freed_at = ""  # the line of the last FreeTensor
        self.taint: Array | None = None
        self.origin: Origin | None = None
        self.open_to_pointers = False  # a source's own code can write the bytes, with no call


class _Contents(NamedTuple):
    """A slot's bytes, and which of them are defined."""

    data: Array
    defined_bytes: int
    taint: Array | None
    origin: Origin | None
    left_undefined: Array | None


@final
class Slot(Store):
    """One on-chip buffer, over the given bytes.

    The first `defined_bytes` are defined. While `taint` is None, no others are.
    """

    def __init__(self, data: Array, base: int) -> None:
        super().__init__(data, base)
        self.defined_bytes = 0
        self.regions: dict[RegionKey, Region] = {}  # that have passed their checks

        # By lane, the tick of the last write and of the last access. When those are ordered, so are all the others.
        self.last_write: dict[int, int] = {}
        self.last_access: dict[int, int] = {}
        self.history: dict[AccessKey, LastAccess] = {}  # oldest first
        self.in_flight_end = 0  # the end of the copies into it that may still be running
        self.aliases: Aliases | None = None  # for static tensors that share bytes

        self._left_undefined: Array | None = None  # what calls left in tainted bytes, if not GARBAGE

        # For a queue's buffer.
        self.shared = False  # another core writes it too, at a time that this one's queue does not know
        self.token: Token | None = None  # what its next user must wait for
        self.allocated_at = ""  # the line of the last AllocTensor
        self.event_id: int | None = None  # the id that its queue has set for it
        self._forgotten: _Contents | None = None  # until the next write

    def forget_contents(self, recoverable: bool = False) -> None:
        """Make every byte uninitialised."""
        if self.shared:
            return
        if recoverable:
            self.recover_contents()  # in case nothing has used it since the last time
            self._forgotten = _Contents(
                self.data.copy(), self.defined_bytes, self.taint, self.origin, self._left_undefined
            )
        self.defined_bytes = 0
        self.taint = None
        self.origin = None
        if self.open_to_pointers:
            self.data.fill(GARBAGE)
            self._left_undefined = None

    def recover_contents(self) -> None:
        """Undo a recoverable `forget_contents`, if nothing has written the slot since."""
        forgotten = self._forgotten
        self._forgotten = None
        if forgotten is None or (self.data != GARBAGE).any():
            return
        self.data[:] = forgotten.data
        self.defined_bytes = forgotten.defined_bytes
        self.taint = forgotten.taint
        self.origin = forgotten.origin
        self._left_undefined = forgotten.left_undefined

    def adopt_raw_writes(self, region: Region) -> None:
        """Take as defined each block in the region whose undefined bytes have changed, so that a pointer wrote them.

        It is the whole block, because a pointer may write some bytes with the value that they had.
        """
        span = slice(region.low - region.low % BLOCK_BYTES, align_up(region.high, BLOCK_BYTES))
        taint = self.current_taint()[span]
        left = GARBAGE if self._left_undefined is None else self._left_undefined[span]
        changed = (self.data[span] != left) & (taint != 0)
        if changed.any():
            blocks = np.logical_or.reduceat(changed, np.arange(0, changed.size, BLOCK_BYTES))
            taint[np.repeat(blocks, BLOCK_BYTES)[: taint.size]] = 0

    def _note_undefined(self, region: Region) -> None:
        if self._left_undefined is None:
            self._left_undefined = garbage(self.data.size)
        unsigned = UNSIGNED[region.width]
        region.put(self._left_undefined, unsigned, region.take(self.data, unsigned))

    def current_taint(self) -> Array:
        if self.taint is None:
            self.taint = np.maximum(~self.data, 1)
            self.taint[: self.defined_bytes] = 0
        return self.taint

    def set_taint(self, region: Region, taint: Array | None) -> None:
        """Note that `region` has been written: with defined values, if `taint` is None."""
        self._forgotten = None
        if taint is not None:
            region.put(self.current_taint(), UNSIGNED[region.width], taint)
            self.defined_bytes = min(self.defined_bytes, region.low)
            if self.open_to_pointers:
                self._note_undefined(region)
        elif region.high > self.defined_bytes:
            extends_prefix = region.gapless and region.low <= self.defined_bytes
            if self.taint is not None or not extends_prefix:
                region.put(self.current_taint(), UNSIGNED[region.width], 0)
            if extends_prefix:
                self.defined_bytes = region.high


class Ref:
    """An operand: `start` bytes into a store, within a tensor that spans the store's bytes `low` to `high`."""

    __slots__ = ("buffer", "dtype", "generation", "high", "low", "start", "store")

    def __init__(
        self, buffer: Buffer, store: Slot | GlobalStore, dtype: str, start: int, low: int, high: int, generation: int
    ) -> None:
        self.buffer = buffer
        self.store = store
        self.dtype = dtype
        self.start = start
        self.low = low
        self.high = high
        self.generation = generation

    @classmethod
    def whole(cls, buffer: Buffer, store: Slot | GlobalStore, size: int, start: int = 0) -> Ref:
        """All of a tensor that has `size` bytes, from byte `start` of the store."""
        return cls(buffer, store, buffer.dtype, start, start, start + size, store.generation)

    def at(self, dtype: str, offset: int) -> Ref:
        start = self.start + int(offset) * dtypes.BITS[dtype] // BITS_PER_BYTE
        return Ref(self.buffer, self.store, dtype, start, self.low, self.high, self.generation)

    def __getitem__(self, offset: int) -> Ref:
        return self.at(self.dtype, offset)

    def reinterpret(self, dtype: str) -> Ref:
        return self.at(dtype, 0)

    @property
    def address(self) -> int:
        return self.store.base + self.start

    @property
    def length(self) -> int:
        return (self.high - self.start) // WIDTHS[self.dtype]
