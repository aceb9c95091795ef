"""The memory that tiles take on one core, and the search for the largest sizes that fit."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from npuplan import Target
from npuplan.tensor import MAX_EXTENT
from npuplan_fit.tiles import MEMORIES, Tile

Sizes = Mapping[str, int]
_NEIGHBOURS = 512  # values that are tried below a limit: twice the most elements that a block holds


@dataclass(frozen=True)
class Layout:
    """Tiles in the memories of one core of `target`, for any values of their sizes."""

    tiles: list[Tile]
    target: Target
    reserve: int  # bytes of UB to leave free

    def used(self, sizes: Sizes) -> dict[str, int]:
        used = {"UB": self.reserve} if self.reserve else {}
        for tile in self.tiles:
            used[tile.memory] = used.get(tile.memory, 0) + tile.copies * tile.bytes(sizes, self.target)
        return {memory: used[memory] for memory in MEMORIES if memory in used}

    def overflowing(self, sizes: Sizes) -> dict[str, int]:
        capacity = self.target.soc.memories
        return {memory: used for memory, used in self.used(sizes).items() if used > capacity[memory]}

    def holds(self, sizes: Sizes) -> bool:
        return all(tile.is_defined(sizes) for tile in self.tiles) and not self.overflowing(sizes)

    def largest(self, name: str, sizes: Sizes) -> int:
        """The largest value of one size that fits, or 0."""

        def too_large(value: int) -> bool:
            try:
                return bool(self.overflowing({**sizes, name: value}))
            except ArithmeticError:
                return True

        limit = bisect.bisect(range(1, MAX_EXTENT + 1), False, key=too_large)
        # Arithmetic can rule values out, as M/2 does the odd ones.
        for value in _downwards_from(limit):
            if self.holds({**sizes, name: value}):
                return value
        return 0

    def power_of_two(self, name: str, sizes: Sizes, limit: int) -> int | None:
        """The largest power of two up to `limit`, if it fits."""
        if not limit:
            return None
        value = 1 << (limit.bit_length() - 1)
        return value if self.holds({**sizes, name: value}) else None

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(tile.shape(sizes)) for tile in self.tiles)

    def aligned(self, name: str, value: int, sizes: Sizes) -> int:
        """`value` rounded down, where that leaves something, so that the rows that it sizes are whole blocks."""
        sized = [tile for tile in self.tiles if tile.extents and name in tile.extents[-1].names]
        for lower in _downwards_from(value):
            tried = {**sizes, name: lower}
            if all(tile.is_defined(tried) and tile.is_aligned(tried) for tile in sized):
                return lower
        return value

    def best(self, sizes: Sizes, limits: Sizes) -> Sizes | None:
        """The most elements by changing one size. If no one size is enough, halve the longest until they fit."""
        options = [sizes]
        for name, limit in limits.items():
            if limit:
                options.append({**sizes, name: self.aligned(name, limit, sizes)})
        if not any(map(self.holds, options)):
            options = self._halved(sizes, limits)
        return max(filter(self.holds, options), key=self.elements, default=None)

    def _halved(self, sizes: Sizes, limits: Sizes) -> list[Sizes]:
        """Sizes that fit after repeated halving, and the same with the last halved size grown back to its limit."""
        sizes = dict(sizes)
        name = ""
        try:
            while full := self.overflowing(sizes):
                in_full_memory = [tile for tile in self.tiles if tile.memory in full]
                names = [size for tile in in_full_memory for size in tile.size_names if size in limits]
                name = max(names, key=sizes.__getitem__, default="")
                if sizes.get(name, 1) == 1:
                    return []
                sizes[name] = self.aligned(name, sizes[name] // 2, sizes)
        except ArithmeticError:
            return []
        if not name:
            return [sizes]
        regrown = self.aligned(name, self.largest(name, sizes), sizes)
        return [sizes, {**sizes, name: regrown}]

    def fits_only_single_buffered(self, sizes: Sizes) -> bool:
        """Whether one copy of each tile fits, but not the copies that were asked for or else double buffering."""
        single = replace(self, tiles=[replace(tile, copies=1) for tile in self.tiles])
        if single.overflowing(sizes):
            return False
        if self != single:
            return bool(self.overflowing(sizes))
        # An accumulator lives through the whole loop, so double buffering leaves it one copy.
        doubled = [tile if tile.memory == "L0C" else replace(tile, copies=2) for tile in self.tiles]
        return bool(replace(self, tiles=doubled).overflowing(sizes))

    def reason(self, sizes: Sizes) -> str | None:
        causes = []
        for memory, used in self.overflowing(sizes).items():
            capacity = self.target.soc.memories[memory]
            held = [tile for tile in self.tiles if tile.memory == memory]
            cause = f"{memory} needs {used:,} bytes and holds {capacity:,}"
            if held:
                top = max(held, key=lambda tile: tile.copies * tile.bytes(sizes, self.target))
                cause += f" ({top.name} takes {top.copies} x {top.bytes(sizes, self.target):,})"
            if memory == "UB" and self.reserve:
                cause += f", with {self.reserve:,} reserved"
            causes.append(cause)
        if causes and self.fits_only_single_buffered(sizes):
            causes.append("single buffers would fit")
        return "; ".join(causes) or None


def _downwards_from(value: int) -> range:
    return range(value, max(value - _NEIGHBOURS, 0), -1)
