"""Tiles as users write them, and the bytes that each takes in its memory."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from npuplan import InputError, Target, Tensor, builder, dtypes
from npuplan.errors import unknown
from npuplan.tensor import MAX_EXTENT, as_tensor
from npuplan_fit.extents import Extent, read_extents

BLOCK_BITS = 256  # the 32-byte block, to which Ascend C aligns data in a core's memories
_FRACTAL_SIDE = 16  # elements; the cube's usual m and n, for a SoC that states no cube shape
# Our own limits, far above any kernel's needs. They keep the search quick.
MAX_TILES = 256
MAX_COPIES = 64
MEMORIES = ("UB", "L1", "L0A", "L0B", "L0C")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]{0,63}")
_NUMBER = re.compile(r"\s*[0-9(][^:]*")  # what gives a size its value, where a tile starts with its dtype


@dataclass(frozen=True)
class Tile:
    """Each extent is arithmetic on sizes. A plain number is a size of that name, so equal numbers change together."""

    name: str
    dtype: str
    extents: tuple[Extent, ...]
    memory: str
    copies: int

    @property
    def size_names(self) -> list[str]:
        return [name for extent in self.extents for name in extent.names]

    def shape(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        """The search tries sizes that the arithmetic was not written for, so each extent is rounded up to 1 or more."""
        return tuple(max(1, extent.value(sizes, exact=False)) for extent in self.extents)

    def is_defined(self, sizes: Mapping[str, int]) -> bool:
        """Whether every extent is a whole number that a tile can have."""
        try:
            return all(1 <= extent.value(sizes) <= MAX_EXTENT for extent in self.extents)
        except ArithmeticError:
            return False

    def text(self, sizes: Mapping[str, int]) -> str:
        return str(Tensor(self.dtype, self.shape(sizes)))

    def is_aligned(self, sizes: Mapping[str, int]) -> bool:
        """Whether its rows are whole blocks."""
        return not self.extents or self.shape(sizes)[-1] * dtypes.BITS[self.dtype] % BLOCK_BITS == 0

    def stored_dtype(self, target: Target) -> str:
        """L0C holds the cube's sums, so a tile there is as wide as those are, whatever it is later cast to."""
        if self.memory != "L0C":
            return self.dtype
        sums = [target.arch.accumulator(self.dtype)]
        if sums == [None]:
            sums = list(target.arch.facts.mmad.values())
        return max([self.dtype, *filter(None, sums)], key=dtypes.BITS.__getitem__)

    def padded(self, sizes: Mapping[str, int], target: Target) -> tuple[int, ...]:
        """Rows are whole 32-byte blocks, and the cube's memories hold whole fractals."""
        shape = self.shape(sizes) or (1,)
        block_elements = BLOCK_BITS // dtypes.BITS[self.dtype]
        units = [block_elements]
        is_vector_in_l1 = self.memory == "L1" and len(shape) == 1
        if self.memory != "UB" and not is_vector_in_l1:
            rows, _, columns = target.soc.cube_shape(self.dtype) or (_FRACTAL_SIDE, 0, _FRACTAL_SIDE)
            if len(shape) == 1:
                shape = (1, *shape)
            fractals = {"L0B": [block_elements, columns], "L0C": [rows, columns]}
            units = fractals.get(self.memory, [rows, block_elements])
        units = [1] * (len(shape) - len(units)) + units
        return tuple(-(-extent // unit) * unit for extent, unit in zip(shape, units, strict=True))

    def bytes(self, sizes: Mapping[str, int], target: Target) -> int:
        """Of one copy."""
        return math.prod(self.padded(sizes, target)) * dtypes.BITS[self.stored_dtype(target)] // 8


def whole(what: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, str) and re.fullmatch(r"\s*[0-9]{1,20}\s*", value):
        value = int(value)
    if isinstance(value, bool) or not hasattr(value, "__index__") or not low <= value <= high:
        raise InputError(f"{what} must be a whole number from {low} to {high:,}, not {value!r:.40}")
    return int(value)


def _named(given: Any) -> dict[str, Any]:
    if isinstance(given, Mapping):
        items = list(given.items())
    else:
        items = []
        is_list = isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "dtype")
        for i, item in enumerate(given if is_list else [given]):
            if isinstance(item, str) and "=" in item:
                name, _, text = item.partition("=")
                items.append((name.strip(), text))
            else:
                items.append((f"tile{i}", item))
    for name, _ in items:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise InputError(f"{name!r:.40} is no name; write NAME=DTYPE:DIMxDIM, such as x=float16:128x256")
    named = dict(items)
    if len(named) < len(items):
        names = [name for name, _ in items]
        repeated = next(name for name in named if names.count(name) > 1)
        raise InputError(f"{repeated} is given twice; name each tile once")
    return named


def _memory(spelling: Any) -> str:
    word = str(spelling).strip().upper()
    memory = builder.MEMORIES.get(word, word)  # a TPosition serves too
    if memory not in MEMORIES:
        raise InputError(unknown("memory", spelling, MEMORIES))
    return memory


def _size(name: str, given: Any) -> int:
    if isinstance(given, str) and _NUMBER.fullmatch(given):
        extents = read_extents(name, f"({given})", ())
        if len(extents) == 1 and not extents[0].names:
            return extents[0].checked_value(name, {})
    return whole(name, given, 1, MAX_EXTENT)


def _tile(name: str, given: Any, memory: Any, offered: Mapping[str, Any], sizes: dict[str, int]) -> Tile:
    """Adds the sizes that the tile uses to `sizes`; `offered` has the values of named ones."""
    named: dict[int, Extent] = {}
    if isinstance(given, str):
        given, at, place = given.partition("@")
        memory = place if at else memory
        dtype, _, shape = given.replace("::", ".").partition(":")
        written = read_extents(name, shape, offered)
        for word in (word for extent in written for word in extent.names):
            if word not in offered:
                raise InputError(
                    f"{name} has the extent {word:.40}, which has no value; give it, such as {word:.40}=128"
                )
            sizes[word] = _size(word, offered[word])
        named = {axis: extent for axis, extent in enumerate(written) if extent.names}
        given = Tensor(dtype, tuple(extent.checked_value(name, sizes) for extent in written))
    tensor = as_tensor(given)
    if min(tensor.shape, default=1) < 1:
        raise InputError(f"{name} is {tensor}; every extent of a tile must be at least 1")
    sizes |= {str(length): length for axis, length in enumerate(tensor.shape) if axis not in named}
    extents = tuple(named.get(axis) or Extent.of(str(length)) for axis, length in enumerate(tensor.shape))
    return Tile(name, tensor.dtype, extents, _memory(memory), copies=1)


def read(
    given: Any, sizes: Mapping[str, Any], buffers: Any, memory: Any, default_copies: Mapping[str, int]
) -> tuple[list[Tile], dict[str, int]]:
    """The tiles, and the value of each size that they use. `default_copies` is by memory, and 1 for the others."""
    named = _named(given)
    numbers = {
        name: n for name, n in named.items() if isinstance(n, int) or (isinstance(n, str) and _NUMBER.fullmatch(n))
    }
    named = {name: tile for name, tile in named.items() if name not in numbers}
    if not 1 <= len(named) <= MAX_TILES:
        raise InputError(f"give 1 to {MAX_TILES} tiles, such as x=float16:128x256, not {len(named)}")
    offered = {name: n for name, n in {**sizes, **numbers}.items() if str(name).isidentifier()}

    def each(option: Any, default: Any) -> dict[str, Any]:
        chosen = option if isinstance(option, Mapping) else {"*": option}
        for name in chosen:
            if name != "*" and name not in named:
                raise InputError(unknown("tile", name, named))
        return {name: chosen.get(name, chosen.get("*", default)) for name in named}

    copies = each(buffers, None)
    places = each(memory, "UB")
    values: dict[str, int] = {}
    tiles = []
    for name, written in named.items():
        tile = _tile(name, written, places[name], offered, values)
        count = default_copies.get(tile.memory, 1) if copies[name] is None else copies[name]
        tiles.append(replace(tile, copies=whole(f"buffers of {name}", count, 1, MAX_COPIES)))
    for name in numbers.keys() - values.keys():
        raise InputError(f"no tile has the extent {name}; leave it out, or write a tile as DTYPE:DIMxDIM")
    return tiles, values
