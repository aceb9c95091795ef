"""How tiles cross between a cube core and its vector cores: directly where the chip has the paths, else through GM."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, minimum
from npuplan.program import BLOCK_IDX, SUB_BLOCK_IDX, View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.tiles import copies
from npuplan_ascendc.tiles.cube import Cube, Panel
from npuplan_ascendc.tiles.grids import Piece
from npuplan_ascendc.tiles.row_calls import pitch_of
from npuplan_ascendc.tiles.streams import InStream, Stream
from npuplan_ascendc.tiles.views import Strided

SLOTS = 2  # of a channel: one is written while the other is read
VECTOR_CORES = 2  # to each cube core, where they are separate (the vendor's task type MIX_AIC_1_2)


def has_direct_paths(target: Target) -> bool:
    return target.arch.has_path("L0C", "UB") and target.arch.has_path("UB", "L1")


def my_rows(k: Builder, rows: Num) -> Piece:
    """This vector core's rows of a tile, which may be none."""
    if not k.target.arch.facts.split_cores:
        return Piece(0, rows)
    half = k.let("half_rows", ceil_div(rows, VECTOR_CORES))
    first = k.let("my_first_row", SUB_BLOCK_IDX * half)
    return Piece(first, k.let("my_row_count", minimum(half, rows - first)))


def workspace_slots(k: Builder, name: str, dtype: str, slot_elements: Num) -> View:
    """This block's slots in a new workspace."""
    workspace = k.workspace(name, dtype, k.block_dim * SLOTS * slot_elements)
    return workspace[k.let(f"my_{name}", BLOCK_IDX * SLOTS * slot_elements)]


@dataclass(frozen=True)
class Channel:
    """The cross-core flags that guard the slots. One flag counts the filled slots; each slot has one for "free"."""

    k: Builder
    name: str  # of what the slots hold
    number: int  # among the kernel's channels, from 0
    writer: str  # the pipe that fills a slot
    reader: str  # the pipe that empties it

    def __post_init__(self) -> None:
        self.k.name_flag(f"{self.name}_filled_flag", self._filled)
        for slot in range(SLOTS):
            self.k.name_flag(f"{self.name}_free_flag_{slot}", self._first_free + slot)

    @property
    def _filled(self) -> int:
        return self.number * (1 + SLOTS)

    @property
    def _first_free(self) -> int:
        return self._filled + 1

    def _free(self, slot: Num) -> Num:
        return self._first_free + slot

    def open(self) -> None:
        """The reader does this first."""
        for slot in range(SLOTS):
            self.k.CrossCoreSetFlag(self.reader, self._free(slot))

    def close(self) -> None:
        """The writer does this last: a flag left set would reach the next kernel."""
        for slot in range(SLOTS):
            self.k.CrossCoreWaitFlag(self._free(slot))

    @contextlib.contextmanager
    def writing(self, slot: Num) -> Iterator[None]:
        self.k.CrossCoreWaitFlag(self._free(slot))
        yield
        self.k.CrossCoreSetFlag(self.writer, self._filled)

    @contextlib.contextmanager
    def reading(self, slot: Num) -> Iterator[None]:
        self.k.CrossCoreWaitFlag(self._filled)
        yield
        self.k.CrossCoreSetFlag(self.reader, self._free(slot))


class ToVector:
    """Float32 tiles from L0C, of up to `height` by `width`. Each vector core gets its half of the rows."""

    def __init__(self, k: Builder, name: str, number: int, height: Num, width: Num) -> None:
        self._direct = has_direct_paths(k.target)
        self.channel = Channel(k, name, number, "FIX", "V" if self._direct else "MTE2")
        if self._direct:
            size = ceil_div(height, VECTOR_CORES) * pitch_of(width)
            self._slots = k.buf(name, "float32", SLOTS * size)
        else:
            size = height * pitch_of(width)
            self._slots = workspace_slots(k, name, "float32", size)
        self._slot_size = k.let(f"{name}_slot_size", size)

    def send(self, cube: Cube, slot: Num, rows: Num, columns: Num) -> None:
        with self.channel.writing(slot):
            self.put(cube, slot, rows, Piece(0, columns), columns)

    def put(self, cube: Cube, slot: Num, rows: Num, columns: Piece, width: Num) -> None:
        """Some columns of a tile of `width`, to a slot that is being written."""
        cube.drain(Strided(self._slots[slot * self._slot_size + columns.start], columns.count, rows, pitch_of(width)))

    @contextlib.contextmanager
    def rows(
        self, loads: InStream | None, slot: Num, rows: Piece, columns: Num, pad: Num | None = None
    ) -> Iterator[View]:
        """Rows of a slot that is being read. On a direct path they are all of this core's; else `loads` gets them."""
        tile = self._slots[slot * self._slot_size]
        if self._direct or loads is None:
            yield tile
            return
        pitch = pitch_of(columns)
        with loads.reading(Strided(tile[rows.start * pitch], columns, rows.count, pitch), pitch, pad) as loaded:
            yield loaded


class ToCube:
    """Tiles from UB, of up to `height` by `width`, which become the left factor in L1."""

    def __init__(self, k: Builder, name: str, number: int, dtype: str, height: Num, width: Num) -> None:
        self.k = k
        self._direct = has_direct_paths(k.target)
        self.channel = Channel(k, name, number, "MTE3", "MTE1" if self._direct else "MTE2")
        panel_rows = align_up(height, SIDE)
        if self._direct:
            size = panel_rows * width
            self._slots = k.buf(name, dtype, SLOTS * size, "A1")
        else:
            size = height * pitch_of(width)
            self._slots = workspace_slots(k, name, dtype, size)
            self._panels = Stream(k, f"{name}_panel", "A1", dtype, panel_rows * width, SLOTS)
        self._slot_size = k.let(f"{name}_slot_size", size)
        self._panel_rows = k.let(f"{name}_rows", panel_rows)

    def put(self, tile: View, slot: Num, rows: Piece, columns: Num) -> None:
        """Rows of a slot that is being written. On a direct path, `tile` is already in Nz."""
        k = self.k
        target = self._slots[slot * self._slot_size]
        if self._direct:
            strips = ceil_div(columns, SIDE)
            k.DataCopy(target[rows.start * SIDE], tile, rows.count * SIDE, strips, None, self._panel_rows * SIDE)
        else:
            pitch = pitch_of(columns)
            copies.copy_out(k, target[rows.start * pitch], tile, columns, rows.count, pitch, pitch)

    @contextlib.contextmanager
    def receive(self, slot: Num, rows: Num, columns: Num) -> Iterator[Panel]:
        source = self._slots[slot * self._slot_size]
        if self._direct:
            with self.channel.reading(slot):
                yield Panel(source, self._panel_rows)
            return
        with self._panels.producing() as panel, self.channel.reading(slot):
            self.k.CopyNdToNz(panel, source, rows, columns, pitch_of(columns), self._panel_rows)
        with self._panels.consuming() as panel:
            yield Panel(panel, self._panel_rows)
