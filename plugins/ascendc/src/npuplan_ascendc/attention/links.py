"""How tiles cross between a cube core and its vector cores: directly where the chip has the paths, else through GM."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div
from npuplan.program import BLOCK_IDX, Buffer, View
from npuplan_ascendc import transfer
from npuplan_ascendc.contraction.channel import SLOTS, Channel
from npuplan_ascendc.contraction.cube import Cube, Panel
from npuplan_ascendc.contraction.rows import Rows
from npuplan_ascendc.cube_instructions.fractals import SIDE


def is_direct(k: Builder) -> bool:
    return k.target.arch.has_path("L0C", "UB") and k.target.arch.has_path("UB", "L1")


def _slots(k: Builder, name: str, dtype: str, size: Num) -> View:
    """This block's part of a workspace."""
    return k.workspace(name, dtype, k.block_dim * SLOTS * size)[BLOCK_IDX * SLOTS * size]


class ToVector:
    """Float32 results of the cube. Each vector core gets its half of the rows, through `queue` if they come from GM."""

    def __init__(self, rows: Rows, name: str, flag: int, height: Num, width: Num, queue: Buffer | None) -> None:
        k = self.k = rows.k
        self.rows, self.queue, self.channel = rows, queue, Channel(k, flag, "FIX", "MTE2" if queue else "V")
        self.gm_pitch = align_up(width, 128)  # rows start on a cache line
        self.size = height * self.gm_pitch if queue else ceil_div(height, 2) * rows.pitch(width)
        self.slots = _slots(k, name, "float32", self.size) if queue else k.buf(name, "float32", SLOTS * self.size)

    def send(self, cube: Cube, slot: Num, rows: Num, columns: Num) -> None:
        with self.channel.writing(slot):
            pitch = self.gm_pitch if self.queue else self.rows.pitch(columns)
            cube.drain(self.slots[slot * self.size], rows, columns, pitch)

    @contextlib.contextmanager
    def receive(self, slot: Num, first: Num, rows: Num, columns: Num, pad: Num | None = None) -> Iterator[View]:
        k, tile = self.k, self.slots[slot * self.size]
        if self.queue is None:
            with self.channel.reading(slot):
                yield tile
            return
        loaded, pitches = k.alloc(self.queue), (self.gm_pitch, self.rows.pitch(columns))
        with self.channel.reading(slot), k.when(rows > 0, 1):
            transfer.copy_in(k, loaded, tile[first * self.gm_pitch], columns, rows, *pitches, pad)
        k.enque(loaded)
        yield (loaded := k.deque(self.queue))
        k.free(loaded)


class ToCube:
    """The weights, as the left factor in L1."""

    def __init__(self, rows: Rows, dtype: str, flag: int, height: Num, width: Num) -> None:
        k = self.k = rows.k
        self.rows, self.height, self.direct = rows, align_up(height, SIDE), is_direct(k)
        self.channel = Channel(k, flag, "MTE3", "MTE1" if self.direct else "MTE2")
        self.gm_pitch = align_up(width, 256)
        if self.direct:
            self.size = self.height * width
            self.slots = k.buf("weights", dtype, SLOTS * self.size, "A1")
        else:
            self.size = height * self.gm_pitch
            self.slots = _slots(k, "weights", dtype, self.size)
            self.queue = k.queue("weight_queue", "A1", dtype, self.height * width, 2)

    def send(self, weights: View, slot: Num, first: Num, rows: Num, columns: Num) -> None:
        """`weights` are already in Nz if the path is direct."""
        k, tile = self.k, self.slots[slot * self.size]
        with self.channel.writing(slot), k.when(rows > 0, 1):
            if self.direct:
                k.DataCopy(tile[first * SIDE], weights, rows * SIDE, ceil_div(columns, SIDE), None, self.height * SIDE)
            else:
                place = tile[first * self.gm_pitch]
                transfer.copy_out(k, place, weights, columns, rows, self.gm_pitch, self.rows.pitch(columns))

    @contextlib.contextmanager
    def receive(self, slot: Num, rows: Num, columns: Num) -> Iterator[Panel]:
        k, tile = self.k, self.slots[slot * self.size]
        if self.direct:
            with self.channel.reading(slot):
                yield Panel(tile, self.height)
            return
        loaded = k.alloc(self.queue)
        with self.channel.reading(slot):
            k.CopyNdToNz(loaded, tile, rows, columns, self.gm_pitch, self.height)
        k.enque(loaded)
        yield Panel(loaded := k.deque(self.queue), self.height)
        k.free(loaded)
