"""One schedule while it is written: its knobs, and the candidates that the search tries for each."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_up, ceil_div, every, maximum, minimum, substitute, total, var, where
from npuplan.program import Kernel
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.reduction.registers import RegisterTile
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.paradigms.reduction.tile import BLOCK_ELEMENTS, Tile
from npuplan_ascendc.paradigms.reduction.windows import Grid, Partition
from npuplan_ascendc.stock.reduction import Rule
from npuplan_ascendc.tiles import block, knobs

# How far the candidates reach past the fewest pieces that fit. Our own choices, which tests hold to brute force.
_MORE_TILES_FACTOR = 4
_MORE_TILES = 8
_MORE_CHUNKS_FACTOR = 3


class Side(NamedTuple):
    """The knob for one of a tile's two extents, in elements."""

    name: str
    limit: Num
    multiple: int
    candidates: int


class Split(NamedTuple):
    """The knobs of a schedule whose reduced axes are split over cores."""

    size: Num  # a tile's extent along the kept axis
    chunk: Num  # and along the reduced axis
    groups: Num  # the cores that share one tile


class ScheduleBuilder:
    """`fused` says whether tiles of several rows are computed in registers, and `rule` is the vendor's tiling."""

    def __init__(self, name: str, shape_class: ShapeClass, target: Target, fused: bool, rule: Rule) -> None:
        self.k = Builder(name, target)
        self.shape_class = shape_class
        self.fused = fused
        self.rule = rule
        for size in filter(None, shape_class.sizes):
            self.k.size(size)
        self.kept_group = shape_class.kept_group
        self.reduced_group = shape_class.reduced_group
        self.reduced_extent = shape_class.extent(shape_class.reduced_group)
        self.buffers: Num = 1
        self.is_last_resort = False  # if so, a problem that fits no schedule is refused for this one's reason
        self._size_limits: list[Num] = []

    def require_size(self, condition: Num, meaning: str) -> None:
        """A limit on the tile. If the smallest tile breaks it, every tile does."""
        self.k.require(condition, meaning)
        self._size_limits.append(condition)

    def tile(self, row_group: int | None, column_group: int, rows: Num, columns: Num, pitch: Num) -> Tile:
        kind = RegisterTile if self.fused and row_group is not None else Tile
        return kind(self.k, self.shape_class, row_group, column_group, rows, columns, pitch)

    def column_multiple(self, group: int) -> int:
        """Elements along `group` that are whole blocks in every tensor that has it, and in float32."""
        shape_class = self.shape_class
        blocks = [block(shape_class.steps[i].dtype) for i in shape_class.tensors if group in shape_class.spans[i]]
        return max([BLOCK_ELEMENTS, *blocks])

    def row_multiple(self, group: int) -> int:
        """Without DataCopyPad, a tensor with one value per row moves only in whole blocks."""
        shape_class = self.shape_class
        if self.k.target.arch.facts.copy_pad:
            return 1
        per_row = [i for i in shape_class.tensors if max(shape_class.real(shape_class.spans[i]), default=None) == group]
        return max((block(shape_class.steps[i].dtype) for i in per_row), default=1)

    def _outer_extent(self, group: int) -> Num:
        return self.shape_class.elements(self.shape_class.loops_around(group))

    def partition(self, candidates: int, multiple: int, every_pair: bool = False) -> Partition:
        """The knobs `buffers` and `cores`. Try `every_pair` of them where even the smallest tile may fill UB."""
        useful_cores = Grid(self.shape_class, self.kept_group, multiple).tasks
        if not isinstance(useful_cores, Expr):
            candidates = 1
        if every_pair:
            self.buffers = knobs.buffers(self.k)
            cores = knobs.cores(self.k, candidates, useful_cores, self.rule.cores)
        else:
            cores, self.buffers = knobs.cores_and_buffers(self.k, candidates, useful_cores, self.rule.cores)
        return Partition(self.k, self.shape_class, cores, multiple)

    def tile_size(self, side: Side, partition: Partition) -> Num:
        """The knob for a tile's extent along the kept axis."""

        def most_tiles(fewest: Num) -> Num:
            if partition.in_runs:
                return _MORE_TILES_FACTOR * fewest + _MORE_TILES
            for_every_core = ceil_div(partition.cores, self._outer_extent(self.kept_group))
            return _MORE_TILES_FACTOR * maximum(fewest, for_every_core)

        return self._even_cuts(side, self.kept_group, partition.length, most_tiles)

    def chunk_size(self, side: Side, groups: Num = 1, step: Num | None = None) -> Num:
        """The knob for a tile's extent along the reduced axis, cut so that `groups` cores take as many chunks each."""

        def most_chunks(fewest: Num) -> Num:
            return _MORE_CHUNKS_FACTOR * fewest + side.candidates - 1

        length = ceil_div(self.reduced_extent, ceil_div(groups, self._outer_extent(self.reduced_group)))
        return self._even_cuts(side, self.reduced_group, length, most_chunks, step)

    def split(self, kept: Side | None, reduced: Side) -> Split:
        """`kept` is None for tiles of one row.

        The knob `buffers` shares an axis of the search with the chunk: one buffer can win only by making room, so it
        is tried only with the fewest chunks. `groups` shares one with the tile: fewer tiles allow more groups.
        """
        k = self.k
        cores = k.target.soc.available_vector_cores
        chunk_cuts = reduced.candidates
        buffers = (chunk_cuts + 1, lambda step: where(step < chunk_cuts, 2, 1))
        self.buffers = k.knob("buffers", 1, 2, buffers, help="copies of each queue buffer")

        # The steps of `groups` are one run for each cut of the kept axis, and each run counts up from two groups.
        tile_cuts = 1 if kept is None else kept.candidates
        runs = [max(k.target.soc.vector_cores // tile_count - 1, 1) for tile_count in range(1, tile_cuts + 1)]
        step = var("groups_step")
        passed = [where(step >= end, 1, 0) for end in itertools.accumulate(runs[:-1])]
        step_in_run = step - total(is_passed * run for is_passed, run in zip(passed, runs, strict=False))

        size: Num = 1
        if kept is not None:
            for_half_the_cores = cores // (2 * self._outer_extent(self.kept_group))
            extent = self.shape_class.extent(self.kept_group)
            size = self._even_cuts(
                kept, self.kept_group, extent, lambda fewest: maximum(fewest, for_half_the_cores), total(passed)
            )
        tile_count = Grid(self.shape_class, self.kept_group, size).tasks
        most_groups = maximum(cores // tile_count, 2)
        candidates = (sum(runs), lambda _: minimum(2 + step_in_run, most_groups))
        meaning = "cores that share one tile's reduced axes"
        groups = k.knob("groups", 2, cores, candidates, stock=most_groups, help=meaning)
        k.block_dim = tile_count * groups
        k.require(k.block_dim <= cores, "no more blocks than vector cores, since they wait for each other")
        return Split(size, self.chunk_size(reduced, groups, var("buffers_step") % chunk_cuts), groups)

    def _even_cuts(
        self, side: Side, group: int, length: Num, most_pieces: Callable[[Num], Num], step: Num | None = None
    ) -> Num:
        """A knob whose candidates cut `length` evenly, from the fewest pieces that fit to `most_pieces(fewest)`.

        Given a `step` of another knob's axis of the search, it follows that and adds no axis of its own.
        """
        multiple = side.multiple
        if not self.shape_class.is_real(group):
            return 1 if side.name == "rows" else multiple
        whole = align_up(self.shape_class.extent(group), multiple)
        high = minimum(whole, maximum(side.limit // multiple, 1) * multiple)
        largest = minimum(knobs.largest(side.name), high)
        fewest = ceil_div(length, largest)

        def candidate(own_step: Expr) -> Num:
            pieces = knobs.ladder(own_step if step is None else step, side.candidates, fewest, most_pieces(fewest))
            return align_up(ceil_div(length, pieces), multiple)

        kind = "reduced" if group == self.reduced_group else "kept"
        vendor = self.rule.chunk if group == self.reduced_group else self.rule.tile
        stock = minimum(maximum(vendor // multiple, 1) * multiple, align_up(length, multiple), largest)
        steps = side.candidates if step is None else 1
        meaning = f"a tile's extent along the innermost {kind} axis"
        return self.k.knob(side.name, multiple, high, (steps, candidate), multiple=multiple, stock=stock, help=meaning)

    def finish(self) -> Kernel:
        """The kernel. It applies wherever its smallest tile fits, so that a refusal is about a schedule that does."""
        kernel = tiles.finish(self.k, stock=self.rule.applies)
        with_stock = [
            replace(each, stock=self.rule.buffers) if each.name == "buffers" else each for each in kernel.knobs
        ]
        fits = every(kernel.used()["UB"] <= self.k.target.soc.memories["UB"], *self._size_limits)
        smallest = {knob.name: knob.low for knob in kernel.knobs}
        applies = 1 if self.is_last_resort else substitute(fits, smallest)
        rows = ceil_div(self.shape_class.elements(self.shape_class.kept), kernel.block_dim)
        stock_calls = tuple(call._replace(times=call.times * rows) for call in self.rule.row_calls)
        return replace(kernel, knobs=tuple(with_stock), applies=applies, stock_calls=stock_calls)
