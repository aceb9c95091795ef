"""What L2 holds between one kernel and the next."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple, cast

from npuplan.ir.expr import var
from npuplan.ir.tensor import Tensor


class Operand(NamedTuple):
    """A tensor in GM, as one call sees it. Another call may see the same elements under another shape."""

    name: str
    tensor: Tensor
    touched_bytes: int | None = None  # of a table or a cache, where the call uses only a part

    @property
    def bytes(self) -> int:
        if self.touched_bytes is not None:
            return self.touched_bytes
        return self.tensor.nbytes


class Carried(NamedTuple):
    """The traffic with memory that earlier kernels leave to this one, in bytes."""

    fetched: float  # of its inputs, what is not in L2
    flushed: float  # what L2 must write to memory while it runs

    @property
    def values(self) -> dict[str, float]:
        """By the names of the variables in `ANY_CARRIED`."""
        return {f"l2_{name}": value for name, value in self._asdict().items()}


# The chip model gets variables in place of the numbers, so that one cost expression serves every state of L2.
ANY_CARRIED = Carried(cast(float, var("l2_fetched", real=True)), cast(float, var("l2_flushed", real=True)))


class _Lines(NamedTuple):
    """The bytes of one tensor that are in L2."""

    held: float
    dirty: float


_ABSENT = _Lines(held=0, dirty=0)


class L2Contents:
    """A write-back cache of whole tensors, which evicts the least recently used bytes first."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lines: OrderedDict[str, _Lines] = OrderedDict()  # the least recently used first
        self._held: float = 0
        # The same order, of the dirty tensors alone, so that cleaning never walks past clean ones.
        self._dirty_names: OrderedDict[str, None] = OrderedDict()

    @property
    def dirty_bytes(self) -> float:
        return sum(self._lines[name].dirty for name in self._dirty_names)

    def run(self, reads: Iterable[Operand], writes: Iterable[Operand]) -> Carried:
        """Pass one call's tensors through L2."""
        fetched: float = 0
        for name, size in {each.name: each.bytes for each in reads}.items():
            before = self._take(name)
            fetched += max(size - before.held, 0)
            self._put(name, _Lines(max(size, before.held), before.dirty))
        for each in writes:
            before = self._take(each.name)
            self._put(each.name, _Lines(max(each.bytes, before.held), max(each.bytes, before.dirty)))
        return Carried(fetched, self._evict())

    def clean(self, allowed_bytes: float) -> float:
        """Write dirty bytes to memory, the oldest first, and give what is left of the allowance. They stay in L2."""
        while self._dirty_names and allowed_bytes > 0:
            name = next(iter(self._dirty_names))
            lines = self._lines[name]
            cleaned = min(lines.dirty, allowed_bytes)
            self._lines[name] = lines._replace(dirty=lines.dirty - cleaned)
            allowed_bytes -= cleaned
            if cleaned == lines.dirty:
                del self._dirty_names[name]
        return allowed_bytes

    def _take(self, name: str) -> _Lines:
        lines = self._lines.pop(name, _ABSENT)
        self._dirty_names.pop(name, None)
        self._held -= lines.held
        return lines

    def _put(self, name: str, lines: _Lines) -> None:
        self._lines[name] = lines
        self._held += lines.held
        if lines.dirty:
            self._dirty_names[name] = None

    def _evict(self) -> float:
        """Drop what does not fit, and give the dirty bytes among it."""
        flushed: float = 0
        while self._lines and self._held > self._capacity:
            excess = self._held - self._capacity
            name, oldest = next(iter(self._lines.items()))
            if oldest.held <= excess:
                flushed += self._take(name).dirty
                continue
            kept = oldest.held - excess
            still_dirty = oldest.dirty * kept / oldest.held
            self._lines[name] = _Lines(kept, still_dirty)
            self._held = self._capacity
            flushed += oldest.dirty - still_dirty
        return flushed
