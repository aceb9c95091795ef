"""The schedules that keep a block of one factor in L1 while panels of the other stream past it.

In "resident_a" and "resident_b" the block has all of k. In "passes" a block of A has one piece of k at a time, and
Fixpipe adds each pass to the sums in the workspace. The vendor calls these "L1 full load" and "single-core split K".
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, either, eq, where
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.matmul import resident_tiling
from npuplan_ascendc.paradigms.matmul.parts import Parts
from npuplan_ascendc.paradigms.matmul.product import plain_cube
from npuplan_ascendc.paradigms.matmul.resident_tiling import ResidentTiling, Side
from npuplan_ascendc.paradigms.matmul.shape_class import ShapeClass
from npuplan_ascendc.paradigms.matmul.tensors import Factors, Tensors
from npuplan_ascendc.stock import matmul as stock
from npuplan_ascendc.tiles import Axis, Piece, drains, waves
from npuplan_ascendc.tiles.cube import Panel
from npuplan_ascendc.tiles.factors import KeptFactor, Panels, Stay
from npuplan_ascendc.tiles.matrices import Area
from npuplan_ascendc.tiles.products import each_panel


class _Task(NamedTuple):
    """A rectangle of the result, over one part of k."""

    batch: Num
    part: Num
    held: Piece  # of the resident factor's m or n
    run: Piece  # of the other factor's


class _Visit(NamedTuple):
    """One tile of a task."""

    number: Num
    area: Area
    in_block: Num  # where its rows of the resident factor start
    stay: Stay  # of the other factor's panel


def _area(batch: Num, rows: Piece, columns: Piece) -> Area:
    return Area(batch, rows.start, rows.count, columns.start, columns.count)


class _Walk:
    """A core's way through its tasks."""

    def __init__(self, k: Builder, factors: Factors, chosen: ResidentTiling) -> None:
        self.k = k
        self._factors = factors
        self._chosen = chosen
        self._holds_a = chosen.held.name == "a"
        self.blocks = k.let("blocks", k.block_dim)
        self.cube = plain_cube(k, factors, chosen.tiling)
        self._held = self._factor(Panels(chosen.held.name, chosen.held.length, chosen.pass_k, 1))
        self._streamed = self._factor(chosen.tiling.b_panels if self._holds_a else chosen.tiling.a_panels)

    def _factor(self, panels: Panels) -> KeptFactor:
        factors = self._factors
        if panels.name == "a":
            return KeptFactor(self.cube, panels, factors.a, factors.transpose_a)
        return KeptFactor(self.cube, panels, factors.b, not factors.transpose_b)

    def _on_cube(self) -> contextlib.AbstractContextManager[None]:
        return self.k.section("cube") if self.k.core == "mix" else contextlib.nullcontext()

    @contextlib.contextmanager
    def each_task(self) -> Iterator[_Task]:
        k, chosen = self.k, self._chosen
        held, run, parts = chosen.held, chosen.run, chosen.tiling.splits
        tasks = k.let("tasks", self._factors.extents.batch * parts * run.pieces * held.pieces)
        wave_count = ceil_div(tasks, self.blocks)
        with waves.deal(k, "task", tasks, self.blocks) as (_, task):
            block = waves.piece(k, "held", task % held.pieces, held.whole, held.length, wave_count)
            higher = k.let("run_and_part", task // held.pieces)
            tiles_run = waves.piece(k, "run", higher % run.pieces, run.whole, run.length, wave_count)
            part = k.let("split", higher // run.pieces % parts)
            batch = 0 if self._factors.extents.batch == 1 else k.let("batch", higher // (run.pieces * parts))
            yield _Task(batch, part, block, tiles_run)

    @contextlib.contextmanager
    def holding(self, task: _Task, depth: Piece, in_section: bool) -> Iterator[Panel]:
        """The task's block of the resident factor. `in_section` says that only the cube core runs the caller."""
        on_cube = contextlib.nullcontext if in_section else self._on_cube
        with on_cube():
            with self.k.stage("LoadResident"):
                self._held.load(_area(task.batch, task.held, depth))
            block = self._held.take()
        yield block
        with on_cube():
            self._held.release(block)

    def _tile(self, side: Side, index: Num, within: Piece) -> Piece:
        start, count = self.k.chunk("m" if side.name == "a" else "n", index, within.count, side.base)
        return Piece(within.start + start, count)

    @contextlib.contextmanager
    def each_tile(self, task: _Task) -> Iterator[_Visit]:
        """A streamed panel that is as deep as the block serves all the block's tiles."""
        k, chosen = self.k, self._chosen
        held_tiles = k.let("tiles_in_block", ceil_div(task.held.count, chosen.held.base))
        is_brief = chosen.tiling.l1_k < chosen.pass_k
        with k.loop("run_tile", ceil_div(task.run.count, chosen.run.base)) as outer:
            streamed = self._tile(chosen.run, outer, task.run)
            with k.loop("held_tile", held_tiles) as inner:
                held = self._tile(chosen.held, inner, task.held)
                rows, columns = (held, streamed) if self._holds_a else (streamed, held)
                stay = Stay(
                    is_first=either(is_brief, eq(inner, 0)),
                    is_last=either(is_brief, eq(inner, held_tiles - 1)),
                    share=where(is_brief, 1, 1 / held_tiles),
                )
                area = _area(task.batch, rows, columns)
                yield _Visit(outer * held_tiles + inner, area, inner * chosen.held.base, stay)

    def accumulate(self, block: Panel, visit: _Visit, depth: Piece, bias: View | None = None) -> None:
        """A tile's sums over the block's piece of k, into L0C."""
        k, tiling, area = self.k, self._chosen.tiling, visit.area
        with each_panel(k, area, depth, tiling.l1_k) as pair:
            with k.stage("LoadL1"):
                self._streamed.load_at_first(visit.stay, pair.b if self._holds_a else pair.a)
            held = block.starting_at(visit.in_block, pair.a.left - depth.start)
            with self._streamed.keeping(visit.stay) as streamed:
                a, b = (held, streamed) if self._holds_a else (streamed, held)
                sizes = area.rows, area.columns, pair.a.columns, tiling.base_k
                self.cube.multiply(a, b, *sizes, first=pair.is_first, last=pair.is_last, bias=bias)


def _declare_reuse(k: Builder, factors: Factors, chosen: ResidentTiling) -> None:
    """Blocks that run side by side share the streamed factor in L2, and each later wave of blocks reads it again."""
    held, streamed = (factors.a, factors.b) if chosen.held.name == "a" else (factors.b, factors.a)
    matrix_bytes = streamed.view.buffer.bytes / streamed.batches.count
    readers = factors.extents.batch // streamed.batches.count
    k.sweeps(streamed.view, ceil_div(chosen.held.pieces, k.block_dim) * readers, matrix_bytes)
    runs_at_once = ceil_div(k.block_dim, chosen.held.pieces)
    k.sweeps(held.view, ceil_div(chosen.run.pieces, runs_at_once), held.view.buffer.bytes / held.batches.count)


def _resident(shape_class: ShapeClass, target: Target, held: str) -> Kernel:
    drain_type = drains.choose(target, shape_class.epilogue)
    k = Builder(f"resident_{held}", target, drain_type.core)
    tensors = Tensors(k, shape_class)
    chosen = resident_tiling.whole_depth(k, tensors.extents, held, drains.l1_bytes(drain_type, shape_class.epilogue))
    walk = _Walk(k, tensors.factors, chosen)
    _declare_reuse(k, tensors.factors, chosen)
    drain = drain_type(walk.cube, tensors.epilogue, chosen.tiling.base_m, chosen.tiling.base_n)
    depth = Piece(0, tensors.depth)
    with (
        drain.running(),
        walk.each_task() as task,
        walk.holding(task, depth, in_section=False) as block,
        walk.each_tile(task) as visit,
        drain.tile(visit.number, visit.area) as bias,
    ):
        walk.accumulate(block, visit, depth, bias)
    return tiles.finish(k, chosen.applies, stock=0)


def _passes(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("passes", target, "mix")
    tensors = Tensors(k, shape_class)
    chosen = resident_tiling.in_passes(k, tensors.extents)
    tiling = chosen.tiling
    walk = _Walk(k, tensors.factors, chosen)
    _declare_reuse(k, tensors.factors, chosen)
    partial = Parts(k, tensors, tiling.splits)

    with k.section("cube"), walk.each_task() as task:
        part = Piece(*k.chunk("k", task.part, tensors.depth, tiling.split_depth))
        with k.loop("k_pass", ceil_div(part.count, chosen.pass_k)) as index:
            start, count = k.chunk("pass", index, part.count, chosen.pass_k)
            depth = Piece(part.start + start, count)
            with k.when(index > 0):
                k.comment("This pass is added to the earlier ones, in order, so the result does not depend on timing.")
                k.PipeBarrier("FIX")
                k.SetAtomicAdd(shape_class.sum_dtype)
            with walk.holding(task, depth, in_section=True) as block, walk.each_tile(task) as visit:
                walk.accumulate(block, visit, depth)
                walk.cube.drain(partial.at(task.part).part(visit.area))
        k.DisableDmaAtomic()
    k.SyncAll(mix=True)
    axes = [
        Axis("result_batch", tensors.batch),
        Axis("result_rows", tensors.m, tiling.base_m),
        Axis("result_columns", tensors.n, tiling.base_n),
    ]
    with k.section("vector"), waves.deal(k, "result_tile", tiles.tasks(axes), walk.blocks) as (_, tile):
        batch, rows, columns = tiles.locate(k, axes, tile)
        partial.finish(_area(batch.start, rows, columns), tiling.splits)
    return tiles.finish(k, chosen.applies, stock.takes_passes(tensors.as_stock(), target))


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    return [_resident(shape_class, target, "a"), _resident(shape_class, target, "b"), _passes(shape_class, target)]
