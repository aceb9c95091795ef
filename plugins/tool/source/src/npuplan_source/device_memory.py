"""GM as a host program sees it: allocations that last from one launch to the next."""

from __future__ import annotations

import bisect
import ctypes
import functools
import mmap
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from npuplan.expr import align_up, ceil_div
from npuplan.instruction import Array
from npuplan.program import BLOCK_BYTES, Buffer
from npuplan_sim.global_memory import GlobalStore
from npuplan_source import source_lines

GAP_BYTES = 1 << 20  # after each allocation, so that an overrun does not land in the next. Our own choice.
MAX_FREED = 256  # allocations that are remembered after they are freed. Our own choice.
_MAP_NORESERVE = 0x4000  # from Linux's <sys/mman.h>, as is the next
_PROT_NONE = 0
_WORD = 4  # bytes: the simulator first follows accesses word by word, and goes finer where a kernel does
_ALLOCATED_NAME = re.compile(r"aclrtMalloc\w*\s*\([^,]*&\s*\(?\s*([\w.\[\]]+)")


def name_on_line(source: str, pattern: re.Pattern[str], kind: str) -> str:
    """What the user calls a thing that the line `source` makes, or else its kind and line."""
    found = pattern.search(source_lines.code_at(source))
    line = source.rpartition(":")[2]
    return found[1] if found else f"the {kind} of line {line}"


@dataclass(eq=False)
class Allocation:
    buffer: Buffer
    data: Array  # its bytes, rounded up to whole blocks and one more, as the vendor documents aclrtMalloc
    size: int
    pages: mmap.mmap  # which start with `data`
    filled: bool = False  # by the host or by an earlier launch
    freed_at: str = ""  # file:line

    @functools.cached_property
    def address(self) -> int:
        return int(self.data.ctypes.data)

    @functools.cached_property
    def bypassing(self) -> Buffer:
        """`buffer`, for the accesses that skip L2."""
        return replace(self.buffer, bypass=1)

    def holds(self, address: int) -> bool:
        """Whether an address lies in it, or at its end."""
        return self.address <= address <= self.address + self.data.size

    def store(self) -> GlobalStore:
        """A fresh record of accesses, for one launch. The kernel writes the allocation's own bytes."""
        store = GlobalStore(self.buffer, self.data, align_up(self.size, _WORD), self.address)
        store.initialised = self.filled or bool(self.data.any())  # a raw pointer may have written it
        store.open_to_pointers = True
        return store


def _map(size: int) -> mmap.mmap:
    """Whole pages of zeros, which take no memory until they are written, and then a gap that cannot be touched."""
    usable = align_up(size, mmap.PAGESIZE)
    try:
        pages = mmap.mmap(-1, usable + GAP_BYTES, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
    except (OSError, OverflowError):
        raise MemoryError from None
    gap = ctypes.c_char.from_buffer(pages, usable)
    ctypes.CDLL(None).mprotect(ctypes.byref(gap), ctypes.c_size_t(GAP_BYTES), _PROT_NONE)
    return pages


class DeviceMemory:
    def __init__(self) -> None:
        self.used_bytes = 0
        self._starts: list[int] = []
        self._allocations: dict[int, Allocation] = {}
        self._freed: deque[Allocation] = deque(maxlen=MAX_FREED)

    def __iter__(self) -> Iterator[Allocation]:
        return iter(self._allocations.values())

    def allocate(self, size: int, source: str, name: str = "") -> Allocation:
        room = align_up(size, BLOCK_BYTES) + BLOCK_BYTES
        pages = _map(room)
        name = name or name_on_line(source, _ALLOCATED_NAME, "allocation")
        buffer = Buffer(name, "workspace", "GM", "uint32", ceil_div(size, _WORD), "GM", source=source)
        allocation = Allocation(buffer, np.frombuffer(pages, np.uint8, room), size, pages)
        bisect.insort(self._starts, allocation.address)
        self._allocations[allocation.address] = allocation
        self.used_bytes += size
        return allocation

    def free(self, allocation: Allocation, source: str) -> None:
        """Give back its memory, but keep its addresses, so that a later use is not taken for another allocation's."""
        del self._allocations[allocation.address]
        self._starts.remove(allocation.address)
        self.used_bytes -= allocation.size
        allocation.pages.madvise(mmap.MADV_DONTNEED)
        allocation.freed_at = source
        self._freed.append(allocation)

    def find(self, address: int) -> Allocation | None:
        place = bisect.bisect_right(self._starts, address)
        if not place:
            return None
        allocation = self._allocations[self._starts[place - 1]]
        return allocation if allocation.holds(address) else None

    def find_freed(self, address: int) -> Allocation | None:
        return next((allocation for allocation in self._freed if allocation.holds(address)), None)
