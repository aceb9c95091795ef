"""On-chip buffers: where TPipe puts them, whether they fit, and each core's storage for them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from npuplan import Target, dtypes
from npuplan.expr import Num
from npuplan.hardware import QueueLimit
from npuplan.program import BLOCK_BYTES, Buffer, Kernel
from npuplan_sim.aliases import Aliases
from npuplan_sim.core import Core
from npuplan_sim.queues import Queue
from npuplan_sim.storage import Ref, Slot, garbage

MAX_BUFFERS = 64  # in one TPipe, from the vendor's page on InitBuffer
TPIPE_KINDS = ("queue", "buf")  # the kinds of buffer that InitBuffer sets up
_VECTOR_MEMORIES = ("UB", "REG")  # each vector core has its own; a block shares the other memories


class Place(NamedTuple):
    """`copies` buffers of `size` bytes each, one after another from `address`."""

    address: int
    size: int
    copies: int

    @property
    def end(self) -> int:
        return self.address + self.size * self.copies

    def overlaps(self, other: Place) -> bool:
        return self.address < other.end and other.address < self.end

    def slots(self) -> list[Slot]:
        """A slot for each copy, over bytes of its own."""
        return [Slot(garbage(self.size), self.address + copy * self.size) for copy in range(self.copies)]


Places = Mapping[Buffer, Place]


class LayoutFault(NamedTuple):
    check: str
    message: str
    buffer: Buffer


def lay_out(kernel: Kernel, number: Callable[[Num], int]) -> dict[Buffer, Place]:
    """TPipe's buffers follow each other in the order of their declaration. Reserved room lies above all the rest."""
    places: dict[Buffer, Place] = {}
    next_address: Counter[str] = Counter()  # by memory
    for buffer in sorted(kernel.buffers, key=lambda each: each.kind == "reserved"):
        size = number(buffer.bytes)
        copies = number(buffer.copies)
        if buffer.kind == "reserved":
            next_address[buffer.memory] = _end(places, buffer.memory)
        if buffer.kind == "static":
            places[buffer] = Place(number(buffer.address), number(buffer.elements) * dtypes.size(buffer.dtype), 1)
        elif buffer.memory != "GM":
            places[buffer] = Place(next_address[buffer.memory], size, copies)
            next_address[buffer.memory] = places[buffer].end
    return places


def _end(places: Places, memory: str) -> int:
    return max((place.end for buffer, place in places.items() if buffer.memory == memory), default=0)


def used(places: Places, memory: str) -> int:
    """Bytes up to the end of the last buffer. Room that is only reserved stays free."""
    return _end({buffer: place for buffer, place in places.items() if buffer.kind != "reserved"}, memory)


def layout_faults(places: Places, target: Target) -> Iterator[LayoutFault]:
    """A fault for each buffer that cannot be where it is. Only the first buffer past each limit is reported."""
    full_memories = set()
    tpipe_buffers = 0
    queued: Counter[QueueLimit] = Counter()
    for buffer, place in places.items():
        name = buffer.name
        if min(place) < 0:
            yield LayoutFault("operand", f"{name} has a negative size or address", buffer)
        capacity = target.soc.memories.get(buffer.memory, 0)
        if buffer.memory != "REG" and place.end > capacity and buffer.memory not in full_memories:
            full_memories.add(buffer.memory)
            yield _does_not_fit(places, buffer, capacity)
        if buffer.kind == "static":
            yield from _static_faults(places, buffer)
        if buffer.kind in TPIPE_KINDS:
            if tpipe_buffers <= MAX_BUFFERS < tpipe_buffers + place.copies:
                yield LayoutFault("overflow", f"{name} takes the kernel past TPipe's {MAX_BUFFERS} buffers", buffer)
            tpipe_buffers += place.copies
        limit = target.arch.facts.sync.queue_limit(buffer.position) if buffer.kind == "queue" else None
        if limit:
            before = queued[limit]
            queued[limit] += place.copies
            if before <= limit.available < queued[limit]:
                needs = f"the queues have {queued[limit]} buffers for the {limit.available} {limit.resource}"
                yield LayoutFault("overflow", f"with {name}, {needs}; use fewer queues or buffers", buffer)


def _does_not_fit(places: Places, buffer: Buffer, capacity: int) -> LayoutFault:
    needed = _end(places, buffer.memory)
    reserved = needed - used(places, buffer.memory)
    remark = f" ({reserved:,} of them reserved)" if reserved > 0 else ""
    total = f"the kernel takes {needed:,} bytes{remark} of {buffer.memory}, which has {capacity:,}"
    return LayoutFault("overflow", f"{buffer.name} does not fit: {total}; use smaller tiles or fewer buffers", buffer)


def _static_faults(places: Places, buffer: Buffer) -> Iterator[LayoutFault]:
    place = places[buffer]
    if place.address % BLOCK_BYTES:
        message = f"{buffer.name} is at byte {place.address}, which is not a multiple of {BLOCK_BYTES}"
        yield LayoutFault("misaligned", message, buffer)
    for other, other_place in places.items():
        if other.kind in TPIPE_KINDS and other.memory == buffer.memory and place.overlaps(other_place):
            yield LayoutFault("overlap", f"{buffer.name} lies in the room that TPipe gives {other.name}", buffer)


def storage_owner(core: Core, memory: str) -> int:
    """Which member of the block has the copy of a memory that `core` reaches.

    For a vector core's memory, the cube core reaches that of the first vector core.
    """
    return max(core.member, 1) if memory in _VECTOR_MEMORIES else 0


def allocate(places: Places, block: Sequence[Core], global_tensors: Mapping[Buffer, Ref]) -> None:
    """Give each core of a block its handles: a `Queue` or a `Ref` for each buffer."""
    # Both are by their owner too. Static tensors may alias each other, so those of one memory share a slot.
    memory_slots: dict[tuple[str, int], Slot] = {}
    buffer_slots: dict[tuple[Buffer, int], Slot] = {}
    for core in block:
        core.handles = dict(global_tensors)
        for buffer, place in places.items():
            owner = core.member if buffer.kind == "variable" else storage_owner(core, buffer.memory)
            if buffer.kind == "queue":
                core.handles[buffer] = Queue(buffer, place.slots(), place.size, core)
            elif buffer.kind == "static":
                if (buffer.memory, owner) not in memory_slots:
                    memory_slots[buffer.memory, owner] = _whole_memory(places, buffer.memory, core.target)
                core.handles[buffer] = Ref.whole(buffer, memory_slots[buffer.memory, owner], place.size, place.address)
            elif buffer.kind != "reserved":
                if (buffer, owner) not in buffer_slots:
                    buffer_slots[buffer, owner] = Slot(garbage(place.size), place.address)
                core.handles[buffer] = Ref.whole(buffer, buffer_slots[buffer, owner], place.size)


def _whole_memory(places: Places, memory: str, target: Target) -> Slot:
    """The slot that a memory's static tensors share."""
    capacity = target.soc.memories[memory]
    slot = Slot(garbage(capacity), 0)
    static = {buffer: place for buffer, place in places.items() if buffer.kind == "static" and buffer.memory == memory}
    aliased = [
        buffer
        for buffer, place in static.items()
        if any(other is not buffer and place.overlaps(other_place) for other, other_place in static.items())
    ]
    if aliased:
        slot.aliases = Aliases(aliased, capacity)
    return slot
