"""Whether the tiles of somebody's own kernel fit a chip's memories, and what would."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from npuplan import Target, TargetError, Tensor, dtypes, resolve_target
from npuplan.hardware import Soc
from npuplan.result import Frozen
from npuplan_fit.report import Buffer, Fit, Size
from npuplan_fit.tiles import BLOCK_BITS, MEMORIES, Tile, read, whole

__all__ = ["Fit", "fit"]
Sizes = Mapping[str, int]


@dataclass(frozen=True)
class _Room:
    tiles: list[Tile]
    soc: Soc
    reserve: int

    def used(self, sizes: Sizes) -> dict[str, int]:
        used = {"UB": self.reserve} if self.reserve else {}
        for tile in self.tiles:
            used[tile.memory] = used.get(tile.memory, 0) + tile.copies * tile.bytes(sizes, self.soc)
        return {memory: used[memory] for memory in MEMORIES if memory in used}

    def overflowing(self, sizes: Sizes) -> dict[str, int]:
        return {memory: used for memory, used in self.used(sizes).items() if used > self.soc.memories[memory]}

    def largest(self, name: str, sizes: Sizes) -> int:
        """The largest value of one size that fits, or 0."""
        most = 8 * max(self.soc.memories[tile.memory] for tile in self.tiles if name in tile.extents)
        return bisect.bisect(range(1, most + 1), False, key=lambda n: bool(self.overflowing({**sizes, name: n})))

    def elements(self, sizes: Sizes) -> int:
        return sum(math.prod(tile.shape(sizes)) for tile in self.tiles)

    def aligned(self, name: str, value: int) -> int:
        """`value` rounded down, where that leaves something, so that rows of that length are whole blocks."""
        units = [BLOCK_BITS // dtypes.BITS[tile.dtype] for tile in self.tiles if tile.extents[-1:] == (name,)]
        unit = max(units, default=1)
        return value // unit * unit or value

    def best(self, sizes: Sizes, limits: Sizes) -> Sizes | None:
        """The most elements by changing one size. If no one size is enough, halve the longest until they fit."""
        options = [{**sizes, name: self.aligned(name, limit)} for name, limit in limits.items() if limit]
        if options:
            return max([sizes] * (not self.overflowing(sizes)) + options, key=self.elements)
        sizes, name = dict(sizes), ""
        while full := self.overflowing(sizes):
            names = [name for tile in self.tiles if tile.memory in full for name in tile.extents if name in limits]
            name = max(names, key=sizes.__getitem__, default="")
            if sizes.get(name, 1) == 1:
                return None
            sizes[name] = self.aligned(name, sizes[name] // 2)
        return {**sizes, name: self.aligned(name, self.largest(name, sizes))} if name else sizes

    def reason(self, sizes: Sizes) -> str | None:
        causes = []
        for memory, used in self.overflowing(sizes).items():
            capacity, held = self.soc.memories[memory], [tile for tile in self.tiles if tile.memory == memory]
            cause = f"{memory} needs {used:,} bytes and holds {capacity:,}"
            if held:
                top = max(held, key=lambda tile: tile.copies * tile.bytes(sizes, self.soc))
                cause += f" ({top.name} takes {top.copies} x {top.bytes(sizes, self.soc):,})"
            causes.append(cause + f", with {self.reserve:,} reserved" * (memory == "UB" and self.reserve > 0))
        if causes and not replace(self, tiles=[replace(tile, copies=1) for tile in self.tiles]).overflowing(sizes):
            causes.append("single buffers would fit")
        return "; ".join(causes) or None


def _buffer(tile: Tile, sizes: Sizes, soc: Soc) -> Buffer:
    shape, size = tile.shape(sizes), tile.bytes(sizes, soc)
    aligned = not shape or shape[-1] * dtypes.BITS[tile.dtype] % BLOCK_BITS == 0
    text = str(Tensor(tile.dtype, shape))
    return Buffer(tile.name, text, tile.memory, tile.padded(sizes, soc), size, tile.copies, size * tile.copies, aligned)


def _warning(tile: Tile, sizes: Sizes) -> str:
    bits, length = dtypes.BITS[tile.dtype], tile.shape(sizes)[-1]
    unit = BLOCK_BITS // bits
    return (
        f"a row of {tile.name} is {length * bits / 8:,.10g} bytes, which is not 32-byte aligned;"
        f" it takes the room of {-(-length // unit) * unit} elements, so make its last extent a multiple of {unit}"
    )


def fit(
    tiles: Any, soc: str | None = None, arch: str | int | None = None, *, buffers: int | Mapping[str, int] = 1,
    memory: str | Mapping[str, str] = "UB", sizes: Mapping[str, Any] | None = None, reserve: int = 0,
    target: Target | None = None, **where: Any,
) -> Fit:  # fmt: skip
    """Check `tiles`, a mapping or a list of `NAME=DTYPE:DIMxDIM[@MEMORY]`, against one core's memories.

    `buffers` and `memory` apply to every tile, or map tiles' names (and "*", the rest) to values. An extent in
    capitals takes its value from `sizes`. `reserve` is bytes of UB to leave free. `where` is as for `resolve_target`.
    """
    chip = (target or resolve_target(soc=soc, arch=arch, **where)).soc
    listed, values = read(tiles, sizes or {}, buffers, memory)
    room = _Room(listed, chip, whole("reserve", reserve, 0, 2**40))
    used = room.used(values)
    for name in used:
        if not chip.memories.get(name):
            fix = "give --ub-size" if name == "UB" else "name a SoC that has one; `npuplan socs` lists them"
            raise TargetError(f"the size of {name} on {chip.name or chip.npu_arch} is not known; {fix}")
    # A plain 1 marks a broadcast axis, not a choice.
    limits = {name: room.largest(name, values) for name in values if name != "1"}
    best, reason = room.best(values, limits), room.reason(values)
    described = tuple(_buffer(tile, values, chip) for tile in listed)
    return Fit(
        soc=chip.name,
        npu_arch=chip.npu_arch,
        fits=reason is None,
        reason=reason,
        warnings=tuple(
            _warning(tile, values) for tile, each in zip(listed, described, strict=True) if not each.aligned
        ),
        tiles=described,
        buffers=Frozen({name: Frozen(used=size, capacity=chip.memories[name]) for name, size in used.items()}),
        sizes=tuple(
            Size(name, values[name], limit or None, 1 << limit.bit_length() - 1 if limit else None)
            for name, limit in limits.items()
        ),
        largest=None if best is None else Frozen({t.name: str(Tensor(t.dtype, t.shape(best))) for t in listed}),
    )
