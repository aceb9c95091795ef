"""The cube core's part of any product: panels into L1, and through L0A and L0B into L0C."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_down, align_up, ceil_div, eq, every, maximum, minimum, where
from npuplan.hardware import FETCH
from npuplan.program import View
from npuplan_ascendc.isa.cube import unit_flags
from npuplan_ascendc.isa.cube.fractals import square
from npuplan_ascendc.tiles import copies
from npuplan_ascendc.tiles.grids import Piece
from npuplan_ascendc.tiles.streams import Stream, consuming
from npuplan_ascendc.tiles.views import Strided

L0_BUFFERS = 2  # in each of L0A and L0B, so that the next pair of blocks loads while this one is multiplied
STAGING_BYTES = 32768  # of UB, on the way from GM to L1; our choice: an eighth of the UB of the chips that need it
_LEAST_MMAD_ROWS = 2  # with m = 1, Mmad reads L0A as a plain row (the vendor's page for Mmad)

Load = Callable[[View], None]  # fills a block of L0A or L0B


def has_fixpipe(target: Target) -> bool:
    return target.arch.has_path("L0C", "GM")


def require_cube(target: Target, dtype: str, sum_dtype: str) -> None:
    """Refuse a chip that cannot multiply matrices of `dtype` and sum them in `sum_dtype`."""
    arch = target.arch
    if not target.soc.cube_cores or not {"L1", "L0A", "L0B", "L0C"} <= target.soc.memories.keys():
        raise UnsupportedError(
            "a matrix product needs cube cores, and the sizes of L1 and L0; name a SoC that has them"
        )
    if arch.accumulator(dtype) != sum_dtype:
        usable = ", ".join(factor for factor, sums in arch.facts.mmad.items() if dtypes.BITS[sums] == 32)
        fix = f"use {usable}" if usable else "it has no 32-bit sums, which these schedules need"
        raise UnsupportedError(f"the cube of {arch.npu_arch} cannot sum {dtype} in {sum_dtype}; {fix}")


def order(k: Builder, event: str) -> None:
    """Hold the event's second pipe until its first has caught up."""
    k.SetFlag(event, FETCH)
    k.WaitFlag(event, FETCH)


def largest_base_k(target: Target, dtype: str, m: Num, n: Num, multiple: int = 1) -> Num:
    """The largest depth of an Mmad at which L0A and L0B hold all their buffers."""
    unit = square(dtype)
    memories = target.soc.memories
    row_bytes = minimum(memories["L0A"] // align_up(m, unit), memories["L0B"] // align_up(n, unit))
    step = max(unit, multiple)
    return maximum(align_down(row_bytes // (L0_BUFFERS * dtypes.size(dtype)), step), step)


@dataclass(frozen=True)
class Panel:
    """One factor in L1, as strips of `pitch` rows. Those rows run along k if it is `transposed`."""

    view: View
    pitch: Num
    transposed: bool = False

    def starting_at(self, side: Num, depth: Num) -> Panel:
        """What follows so many elements of m or n, and so many of k. It must start on a strip."""
        row, column = (depth, side) if self.transposed else (side, depth)
        return replace(self, view=self.view[row * copies.block(self.view.dtype) + column * self.pitch])

    def loader(self, k: Builder, rows: Num, depth: Piece) -> Load:
        """The load of one piece of this panel's depth."""
        source = self.starting_at(0, depth.start).view
        return lambda block: k.LoadData(block, source, rows, depth.count, self.pitch, self.transposed)


class BlockSizes(NamedTuple):
    """Elements of one block in each of L0A, L0B and L0C."""

    a: Num
    b: Num
    c: Num


class _QueuedBlocks:
    """L0A and L0B, each as a stream of blocks."""

    def __init__(self, k: Builder, dtype: str, b_dtype: str, a_elements: Num, b_elements: Num) -> None:
        self.a = Stream(k, "a0", "A2", dtype, a_elements, L0_BUFFERS)
        self.b = Stream(k, "b0", "B2", b_dtype, b_elements, L0_BUFFERS)

    @staticmethod
    def have_event_ids(target: Target) -> bool:
        limit = target.arch.facts.sync.queue_limit("A2")
        return limit is None or limit.available >= 2 * L0_BUFFERS

    @contextlib.contextmanager
    def loaded(self, load_a: Load, load_b: Load) -> Iterator[list[View]]:
        with self.a.producing() as block:
            load_a(block)
        with self.b.producing() as block:
            load_b(block)
        with consuming([self.a, self.b]) as blocks:
            yield blocks


class _SingleBlocks:
    """One block in each, for chips whose TPipe leaves too few M_MTE1 ids for queues. Loads and products alternate."""

    def __init__(self, k: Builder, dtype: str, b_dtype: str, a_elements: Num, b_elements: Num) -> None:
        self.k = k
        self.a = k.buf("a0", dtype, a_elements, "A2")
        self.b = k.buf("b0", b_dtype, b_elements, "B2")

    @contextlib.contextmanager
    def loaded(self, load_a: Load, load_b: Load) -> Iterator[list[View]]:
        load_a(self.a)
        load_b(self.b)
        order(self.k, "MTE1_M")
        yield [self.a, self.b]
        order(self.k, "M_MTE1")


class Cube:
    """The blocks in L0A and L0B, and the one tile of sums in L0C. The arguments give the elements of each.

    `b_dtype` is for a B whose float8 is not A's.
    """

    least_rows = _LEAST_MMAD_ROWS

    def __init__(
        self,
        k: Builder,
        dtype: str,
        sum_dtype: str,
        a_elements: Num,
        b_elements: Num,
        c_elements: Num,
        b_dtype: str = "",
    ) -> None:
        self.k = k
        self._has_unit_flags = unit_flags.available(k.target)
        blocks = _QueuedBlocks if _QueuedBlocks.have_event_ids(k.target) else _SingleBlocks
        self._blocks: _QueuedBlocks | _SingleBlocks = blocks(k, dtype, b_dtype or dtype, a_elements, b_elements)
        self.sums = k.buf("sums", sum_dtype, c_elements, "CO1")
        self._staging: View | None = None
        if not has_fixpipe(k.target):
            self._staging = k.buf("staging", dtype, STAGING_BYTES // dtypes.size(dtype))

    def fetch(self, panel: View, source: Strided, panel_rows: Num) -> None:
        """A row-major matrix from GM to L1. The oldest chips have no copy for that, so there it passes through UB."""
        k = self.k
        gm_pitch = source.columns if source.pitch is None else source.pitch
        staging = self._staging
        if staging is None:
            k.CopyNdToNz(panel, source.start, source.rows, source.columns, gm_pitch, panel_rows)
            return
        width = copies.block(panel.dtype)
        pitch = k.let("staged_pitch", align_up(source.columns, width))
        staged_rows = k.let("staged_rows", staging.buffer.elements // pitch)
        with k.loop("part", ceil_div(source.rows, staged_rows)) as part:
            first, count = k.chunk("staged", part, source.rows, staged_rows)
            copies.copy_in(k, staging, source.start[first * gm_pitch], source.columns, count, gm_pitch, pitch)
            order(k, "MTE2_MTE3")
            with k.loop("strip", pitch // width) as strip:
                k.DataCopy(panel[(strip * panel_rows + first) * width], staging[strip * width], width, count, pitch)
            order(k, "MTE3_MTE2")

    def multiply(
        self,
        a: Panel,
        b: Panel,
        m: Num,
        n: Num,
        depth: Num,
        base_k: Num,
        *,
        first: Num = 1,
        last: Num = 1,
        bias: View | None = None,
        stage: str = "MultiplyPanels",
    ) -> None:
        """Add the product of two panels to L0C. They may be the `first` or the `last` pair of their tile."""
        k = self.k
        rows = maximum(m, self.least_rows)
        with k.stage(stage):
            steps = k.let("k0_blocks", ceil_div(depth, base_k))
            with k.loop("k0_block", steps) as step:
                piece = Piece(*k.chunk("k0", step, depth, base_k))
                starts_tile = every(first, eq(step, 0))
                ends_tile = every(last, eq(step, steps - 1))
                flag = where(ends_tile, unit_flags.RELEASE, unit_flags.KEEP) if self._has_unit_flags else unit_flags.OFF
                with self._blocks.loaded(a.loader(k, m, piece), b.loader(k, n, piece)) as (left, right):
                    self.mmad(left, right, rows, n, piece.count, starts_tile, bias, flag)

    def mmad(self, a: View, b: View, m: Num, n: Num, depth: Num, starts: Num, bias: View | None, flag: Num) -> None:
        """One product of two blocks. A subclass may use another instruction."""
        self.k.Mmad(self.sums, a, b, m, n, depth, starts, bias, flag)

    def drain(self, destination: Strided) -> None:
        """Empty L0C through Fixpipe. Without unit flags, the cube waits meanwhile."""
        k = self.k
        pitch = destination.columns if destination.pitch is None else destination.pitch
        operands = (destination.start, self.sums, destination.rows, destination.columns, pitch)
        if self._has_unit_flags:
            k.Fixpipe(*operands, unit_flags.RELEASE)
            return
        order(k, "M_FIX")
        k.Fixpipe(*operands)
        order(k, "FIX_M")


class Hf32Cube(Cube):
    """It rounds float32 factors to HF32, with ties towards zero, as the vendor's MatMulV3 does."""

    def mmad(self, a: View, b: View, m: Num, n: Num, depth: Num, starts: Num, bias: View | None, flag: Num) -> None:
        self.k.Mmad(self.sums, a, b, m, n, depth, starts, bias, flag, hf32="NEAREST_ZERO")
