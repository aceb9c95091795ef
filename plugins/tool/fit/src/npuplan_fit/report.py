"""What `fit` gives back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

_NOT_COUNTED = "A compiler's temporaries are not counted."


@dataclass(frozen=True)
class Buffer:
    """`bytes` is one padded copy. A tile is `aligned` if its rows are whole 32-byte blocks."""

    name: str
    tile: str
    memory: str
    padded_shape: tuple[int, ...]
    bytes: int
    copies: int
    total_bytes: int
    aligned: bool


@dataclass(frozen=True)
class Size:
    """How large one extent may be while the others stay; None if no value of it fits."""

    name: str
    value: int
    largest: int | None
    largest_power_of_two: int | None


@dataclass(frozen=True)
class Fit:
    """True if the tiles fit. `largest` is the largest set of tiles found that does, or None if none can."""

    soc: str | None
    npu_arch: str
    fits: bool
    reason: str | None
    warnings: tuple[str, ...]
    tiles: tuple[Buffer, ...]
    buffers: Mapping[str, Mapping[str, int]]  # per memory: used and capacity, in bytes, as in a plan
    sizes: tuple[Size, ...]
    largest: Mapping[str, str] | None
    notes: tuple[str, ...] = ()
    compiler: str | None = None
    only_single_buffered: bool = False

    def __bool__(self) -> bool:
        return self.fits

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `fit --json` prints it."""
        plain = {**vars(self), "tiles": [*map(asdict, self.tiles)], "sizes": [*map(asdict, self.sizes)]}
        return {"format_version": 1, **plain}

    def _table_lines(self) -> list[str]:
        """A row for each tile, with text to the left and numbers to the right."""
        text_header = ["tile", "memory", "shape", "padded to"]
        rows = [[*text_header, "bytes", "copies", "total"]]
        for tile in self.tiles:
            padded = "x".join(map(str, tile.padded_shape))
            numbers = [f"{tile.bytes:,}", str(tile.copies), f"{tile.total_bytes:,}"]
            rows.append([tile.name, tile.memory, tile.tile, padded, *numbers])
        columns = []
        for index, column in enumerate(zip(*rows, strict=True)):
            width = max(map(len, column))
            justify = str.ljust if index < len(text_header) else str.rjust
            columns.append([justify(cell, width) for cell in column])
        return ["  ".join(row) for row in zip(*columns, strict=True)]

    def _verdict_lines(self) -> list[str]:
        chip = self.soc or f"architecture {self.npu_arch}"
        if self.compiler:
            chip += f" with {self.compiler}"
        if not self.fits:
            lines = [f"Does not fit {chip}: {self.reason}. {_NOT_COUNTED}"]
        elif self.only_single_buffered:
            lines = [f"Fits {chip}, but only single-buffered. {_NOT_COUNTED}"]
        else:
            lines = [f"Fits {chip}. {_NOT_COUNTED}"]
        if self.compiler == "triton":
            lines.append("To have them counted, ask Triton's compiler: npuplan fit FILE.py:KERNEL ...")
        return lines

    def __str__(self) -> str:
        lines = [*self._table_lines(), ""]
        lines += [
            f"{memory}: {use['used']:,} of {use['capacity']:,} bytes ({use['used'] / use['capacity']:.0%})"
            for memory, use in self.buffers.items()
        ]
        lines += [f"warning: {warning}" for warning in self.warnings]
        lines += self._verdict_lines()
        lines += [f"Note: {note}." for note in self.notes]
        if self.largest:
            lines += ["", "Largest that fits: " + " ".join(f"{name}={tile}" for name, tile in self.largest.items())]
        lines += [
            f"  {size.name if size.name.isdigit() else f'{size.name}={size.value}'} alone may be up to {size.largest}"
            + (f" ({size.largest_power_of_two} as a power of two)" if size.largest_power_of_two else "")
            for size in self.sizes
            if size.largest
        ]
        return "\n".join(lines)
