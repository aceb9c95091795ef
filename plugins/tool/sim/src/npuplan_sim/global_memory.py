"""GM tensors, which all cores share. A written one remembers, per element, the calls that last wrote and read it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npuplan.instruction import Array
from npuplan.program import Buffer, Call
from npuplan_sim.schedule import PIPES, S
from npuplan_sim.storage import BITS, GARBAGE, WIDTHS, Listed, Region, Store

if TYPE_CHECKING:
    from npuplan_sim.core import Core

CACHE_LINE = 64  # bytes that the scalar unit writes back at a time
_NO_EVENTS: tuple[int, ...] = ()


class Event(NamedTuple):
    core: Any
    pipe: int
    tick: int
    call: Call
    atomic: bool
    line: int  # of the data cache, for the scalar unit's stores
    beside: int = 0  # of a read: an earlier read of the same bytes that may still be running


def _distinct(marks: Array) -> Any:
    flat = marks.reshape(-1)
    return {int(flat[0]), *flat[1:][flat[1:] != flat[:-1]].tolist()}


class Tensor(Store):
    """An input's `data` is the caller's own array, until `track` copies it."""

    def __init__(self, buffer: Buffer, data: Array, size: int, base: int) -> None:
        super().__init__(data, base)
        self.name, self.size, self.unit, self.given = buffer.name, size, WIDTHS[buffer.dtype], buffer.kind == "input"
        self.events: list[Any] = [None]
        self.marks: dict[str, Array] = {}  # "write" and "read": an index into `events` for each unit
        self.lines: dict[int, Event] = {}
        if not self.given:
            self.track()

    def track(self) -> None:
        """Make it writable, and start to remember accesses."""
        self.data = self.data.copy() if self.given else self.data
        self.marks = {kind: np.zeros(self.data.size // self.unit, np.uint16) for kind in ("write", "read")}
        self.was_read = False

    def _units(self, region: Region) -> Region:
        """The same bytes as a region of the marks, which get finer if a reinterpreted view needs it."""
        while region.width < self.unit or region.start % self.unit:
            self.marks = {kind: np.repeat(marks, 2) for kind, marks in self.marks.items()}
            self.unit //= 2
        parts = region.width // self.unit
        if parts == 1:
            return region
        if isinstance(region, Listed):
            return Listed(region.low, self.unit, np.add.outer(region.index * parts, np.arange(parts)))
        strides = region.strides and (*(stride * parts for stride in region.strides), 1)
        return Region(region.start, self.unit, (*region.shape, parts), strides)

    def _event(self, core: Core, atomic: bool = False, line: int = -1, beside: int = 0) -> int:
        event = Event(core, core.pipe, core.tick, core.call, atomic, line, beside)
        if event != self.events[-1]:
            self.events.append(event)
            if len(self.events) == 2**16:
                self.marks = {kind: marks.astype(np.uint32) for kind, marks in self.marks.items()}
        return len(self.events) - 1

    def _marked(self, kind: str, units: Region) -> Array:
        marks = self.marks[kind]
        return units.take(marks, marks.dtype)

    def _mark(self, kind: str, units: Region, event: Any) -> None:
        marks = self.marks[kind]
        units.put(marks, marks.dtype, event)

    def _race(self, core: Core, event: Event, does: str, did: str) -> None:
        other = f"{PIPES[event.pipe]}" if event.core is core else f"{event.core}"
        fix = "SyncAll or a cross-core flag" if event.core is not core else "a flag"
        fix = "PipeBarrier" if event.core is core and event.pipe == core.pipe else fix
        core.fault(
            "conflict" if event.core is not core and does == did else "race",
            f"{PIPES[core.pipe]} {does} bytes of {self.name} that {other} {did} at {event.call.source}, "
            f"and nothing orders the two; use {fix}",
        )

    def _fill_unwritten(self, units: Region, writers: Array) -> None:
        """Garbage is made only when something looks at it."""
        bits, fresh, ones = BITS[self.unit], writers == 0, 256**self.unit // 255
        if self.doubt is None:
            self.doubt = np.zeros(self.data.size, np.uint8)
        for raw, byte in ((self.data, GARBAGE), (self.doubt, GARBAGE ^ 0xFF)):
            units.put(raw, bits, np.where(fresh, bits.type(byte * ones), units.take(raw, bits)))

    def written(self, region: Region) -> Array:
        if self.given:
            return np.ones(region.shape, bool)
        return self._marked("write", self._units(region)).reshape(*region.shape, -1).all(axis=-1)  # type: ignore[return-value]

    def read(self, core: Core, region: Region) -> None:
        """Check a read of a tensor that can be written, or of the room after a tensor."""
        if self.given and region.high > self.size and self.doubt is None:
            self.doubt = np.zeros(self.data.size, np.uint8)
            self.doubt[self.size :] = GARBAGE ^ 0xFF
        if not self.marks:
            return
        units = self._units(region)
        writers = self._marked("write", units)
        for number in _distinct(writers):
            event = self.events[number]
            if event is None:
                if not self.given:
                    self._fill_unwritten(units, writers)
            elif not core.follows(event.core, event.pipe, event.tick) and not (event.atomic and core.site.strict):
                self._race(core, event, "reads", "writes")
            elif event.line in event.core.state["dirty_lines"] and (event.core is not core or core.pipe != S):
                stored = f"{event.core}'s SetValue at {event.call.source} is still in its data cache"
                core.fault("cache", f"reads {self.name} while {stored}; flush it with DataCacheCleanAndInvalid")
        self.was_read = True
        readers = self._marked("read", units)
        earlier = sorted(_distinct(readers))
        chains = [self._unordered(core, number) for number in earlier]
        events = {chain: self._event(core, beside=chain) for chain in set(chains)}
        marks = [events[chain] for chain in chains]
        self._mark("read", units, marks[0] if len(events) == 1 else np.array(marks)[np.searchsorted(earlier, readers)])

    def _unordered(self, core: Core, number: int) -> int:
        """The first read of a chain that the current one cannot stand for."""
        while event := self.events[number]:
            if not (
                (event.core is core and event.pipe == core.pipe) or core.follows(event.core, event.pipe, event.tick)
            ):
                break
            number = event.beside
        return number

    def prepare_atomic(self, core: Core, region: Region) -> None:
        if not self.given:
            units = self._units(region)
            if not (writers := self._marked("write", units)).all():
                self._fill_unwritten(units, writers)
                core.fault("uninitialised", f"an atomic store combines with bytes of {self.name} that nothing wrote")

    def write(self, core: Core, region: Region, values: Array, atomic: bool) -> None:
        if not self.marks:
            self.track()
        units = self._units(region)
        writers = self._marked("write", units)
        for number in _distinct(writers) if np.count_nonzero(writers) else _NO_EVENTS:
            event = self.events[number]
            if event is None or (event.atomic and atomic) or core.follows(event.core, event.pipe, event.tick):
                continue
            old, new = units.take(self.data, BITS[self.unit]), np.ascontiguousarray(values).view(BITS[self.unit])
            if atomic or event.atomic or ((old != new.reshape(old.shape)) & (writers == number)).any():
                self._race(core, event, "writes", "writes")
        if self.was_read and not (atomic and core.site.strict):
            for number in _distinct(self._marked("read", units)):
                while (event := self.events[number]) and core.follows(event.core, event.pipe, event.tick):
                    number = event.beside
                if event:
                    self._race(core, event, "writes", "reads")
            # Whatever follows this write follows those reads, or races with the write itself.
            self._mark("read", units, 0)
        self.commit(core, region, values, atomic)

    def untouched(self, region: Region) -> bool:
        """Whether a write here has nothing to be checked against."""
        plain = not self.given and not self.was_read and self.doubt is None
        return plain and not np.count_nonzero(self._marked("write", self._units(region)))

    def commit(self, core: Core, region: Region, values: Array, atomic: bool = False) -> None:
        units = self._units(region)
        line = (self.base + region.low) // CACHE_LINE if core.pipe == S else -1
        if line >= 0:
            self._cache(core, line, values, region)
        self._mark("write", units, self._event(core, atomic, line))
        region.put(self.data, values.dtype, values)

    def _cache(self, core: Core, line: int, values: Array, region: Region) -> None:
        before = self.lines.get(line)
        if before and before.core is not core:
            ordered = line not in before.core.state["dirty_lines"] and core.follows(before.core, S, before.tick)
            if not ordered and (region.take(self.data, values.dtype) != values).any():
                shared = f"{before.core} stores into the same {CACHE_LINE}-byte line of {self.name}"
                core.fault("conflict", f"{shared} at {before.call.source}, and SetValue writes back whole lines")
        self.lines[line] = Event(core, S, core.tick, core.call, False, line)
        core.state["dirty_lines"].add(line)

    def settle(self, region: Region, doubt: Array | None) -> None:
        if doubt is not None and self.doubt is None:
            self.doubt = np.zeros(self.data.size, np.uint8)
        if self.doubt is not None:
            region.put(self.doubt, BITS[region.width], 0 if doubt is None else doubt)

    def doubts(self) -> Array | None:
        return self.doubt
