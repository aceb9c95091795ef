"""Tiles that are dense runs of the output: some slices along one axis, with every axis inside it whole.

Copies are single bursts however short or unaligned the rows, and a Gather spreads each broadcast input.
"""

import math
from collections.abc import Mapping, Sequence

from npuplan import Target, dtypes
from npuplan.expr import Expr, Num, align_up, ceil_div, either, eq, maximum, minimum
from npuplan.program import Kernel, View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.paradigms.pointwise import hoisting, singles, spread
from npuplan_ascendc.paradigms.pointwise.schedule_builder import ScheduleBuilder, Values, even_share
from npuplan_ascendc.paradigms.pointwise.shape_class import Pattern, ShapeClass, Source, own_extents
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Axis, InStreams, Piece, Strided, knobs

_SLICE_STEPS = 8  # candidates; our choice
_MOST_HOISTED_TILES = 16  # whose hoisted values are kept at a time; our choice, which takes little of UB


class Packed(ScheduleBuilder):
    """A task is one tile; or, with hoisted steps, enough tiles to pay for the calls that those steps make."""

    def __init__(self, shape_class: ShapeClass, target: Target, axis: int) -> None:
        super().__init__(f"packed{axis}", shape_class, target)
        self.axis = axis
        self.extent = self.extents[axis]
        self.outer = math.prod(self.extents[:axis])
        self.inner = math.prod(self.extents[axis + 1 :])  # elements of a slice
        self.unit = 1 if self.arch.facts.copy_pad else self.granule  # slices; a tile is a multiple of it
        self.cores, self.buffers = self.cores_and_buffers(self.outer * self.extent)
        if self.unit > 1:
            aligned = either(eq(self.outer, 1), eq(self.extent * self.inner % self.unit, 0))
            self.k.require(aligned, "rows of whole 32-byte blocks, since the chip has no DataCopyPad")
        self.slices = self._slices_knob()
        self.declare(knobs.l2_bypass(self.k))
        self.capacity = self.slices * self.inner + self.granule
        self.results = self.out_streams(self.capacity, self.buffers)
        self.scratch = lowering.Scratch(self.k, self.capacity)
        self.operands = hoisting.operands(shape_class, target.arch, repeats=lambda varies: not all(varies[axis:]))
        self.streamed = [source for source in self.operands.direct if self._changes_between_tiles(source.varies)]
        self.task_slices, self.most_task_slices = self._task_size()
        self.tables = self._tables()
        self.single_values = singles.values(self, self.scratch, self.operands)

    def _slices_knob(self) -> Expr:
        largest = knobs.largest("slices")

        def candidate(step: Expr) -> Num:
            return align_up(even_share(step, _SLICE_STEPS, self.extent, largest, self.outer, self.cores), self.unit)

        return self.k.knob(
            "slices",
            self.unit,
            align_up(self.extent, self.unit),
            (_SLICE_STEPS, candidate),
            multiple=self.unit,
            stock=stock.share(self.extent, largest, self.outer, self.cores, self.unit),
            help=f"slices of merged axis {self.axis} per tile",
        )

    def _changes_between_tiles(self, varies: Pattern) -> bool:
        return any(varies[: self.axis + 1])

    def _elements(self, varies: Pattern, slices: Num) -> Num:
        """Of a value in so many slices, before it is broadcast."""
        return math.prod(own_extents([slices, *self.extents[self.axis + 1 :]], varies[self.axis :]))

    def _task_size(self) -> tuple[Num, Num]:
        """The slices of a task, and the most that it may have."""
        per_slice = [self._elements(group.varies, 1) for group in self.operands.groups if group.varies[self.axis]]
        if not per_slice:
            return self.slices, self.slices
        most = self.slices * minimum(self.inner // maximum(*per_slice), _MOST_HOISTED_TILES)
        tasks = align_up(ceil_div(self.extent, most), maximum(self.cores // self.outer, 1))
        return align_up(ceil_div(self.extent, tasks), self.unit), most

    def _tables(self) -> dict[int, spread.Table]:
        """By step, for each value that is broadcast within a tile."""

        def table(name: str, dtype: str, varies: Pattern) -> spread.Table:
            extents = self.extents[self.axis :]
            count = self.slices * self.inner
            strides = spread.dense_strides(extents, varies[self.axis :])
            return spread.Table(self.k, self.scratch, name, dtype, extents, strides, count)

        tables = {
            source.step: table(self.name(source), self.dtype(source), source.varies)
            for source in self.operands.direct
            if not all(source.varies[self.axis :])
        }
        for group in self.operands.groups:
            tables |= {step: table("hoisted", dtype, group.varies) for step, dtype in group.results.items()}
        return tables

    def kernel(self, has_rows: bool) -> Kernel:
        k = self.k
        axes = [*self.leading_axes(self.axis), Axis("slice", self.extent, self.task_slices)]
        tiles.launch(k, tiles.tasks(axes), self.cores)
        sizes = {
            source: self._elements(source.varies, self.slices) if source.step in self.tables else self.capacity
            for source in self.streamed
        }
        inputs = self.in_streams(sizes, self.buffers)
        invariants = self._invariants()
        with tiles.dense(k, axes) as (*leading, task):
            self._task(inputs, invariants, [piece.start for piece in leading], task)
        slice_fits = self.inner * dtypes.size(self.outputs[0].dtype) <= k.target.soc.memories["UB"]
        return tiles.finish(k, slice_fits, stock.uses_packed(self.arch, self.axis, self.extent, self.inner, has_rows))

    def _invariants(self) -> Values:
        """The values that every tile shares, each spread once."""
        values = dict(self.single_values)
        fixed = [source for source in self.operands.direct if source not in self.streamed]
        if fixed:
            self.k.comment(f"Every tile sees the same {', '.join(map(self.name, fixed))}.")
            streams = self.in_streams({source: self._elements(source.varies, self.slices) for source in fixed})
            with streams.reading([self._run(source, [], self.slices) for source in fixed]) as loaded:
                for source, view in zip(fixed, loaded, strict=True):
                    values[source.step] = self._spread_input(source, view, self.slices)
        for group in self.operands.groups:
            if not self._changes_between_tiles(group.varies):
                values |= self._spread_hoisted(self._hoisted(group, [], self.slices), self.slices)
        return values

    def _task(self, inputs: InStreams, invariants: Values, leading: Sequence[Num], task: Piece) -> None:
        values = dict(invariants)
        along_axis = []
        for group in self.operands.groups:
            if group.varies[self.axis]:
                along_axis.append((group, self._hoisted(group, [*leading, task.start], task.count)))
            elif self._changes_between_tiles(group.varies):
                values |= self._spread_hoisted(self._hoisted(group, leading, self.slices), self.slices)
        if not along_axis:
            self._tile(inputs, values, [*leading, task.start], task.count)
            return
        with tiles.along(self.k, Axis("part", task.count, self.slices), loop="part") as part:
            for group, results in along_axis:
                values |= self._spread_hoisted(results, part.count, self._elements(group.varies, part.start))
            self._tile(inputs, values, [*leading, task.start + part.start], part.count)

    def _tile(self, inputs: InStreams, ready: Values, position: Sequence[Num], slices: Num) -> None:
        values = dict(ready)
        count = slices * self.inner
        with inputs.reading([self._run(source, position, slices) for source in self.streamed]) as loaded:
            for source, view in zip(self.streamed, loaded, strict=True):
                values[source.step] = self._spread_input(source, view, slices)
            self.compute(self.scratch, values, self.results, count)
        self.results.store([Strided(start, count) for start in self.outputs_at(position)])

    def _run(self, source: Source, position: Sequence[Num], slices: Num) -> Strided:
        return Strided(self.input_at(source, position), self._elements(source.varies, slices))

    def _hoisted(self, group: hoisting.Group, position: Sequence[Num], slices: Num) -> dict[int, View]:
        count = self._elements(group.varies, slices)
        most = self._elements(group.varies, self.most_task_slices)
        return self.hoist(self.scratch, group, self.single_values, position, count, most)

    def _spread_input(self, source: Source, loaded: View, slices: Num) -> View:
        if source.step not in self.tables:
            return loaded
        tile = self.k.buf(f"{self.name(source)}_tile", spread.held_as(self.arch, "Gather", loaded.dtype), self.capacity)
        count = self._elements(source.varies, slices)
        values = spread.movable(self.k, "Gather", loaded, count, most=self._elements(source.varies, self.slices))
        self.tables[source.step].spread(tile, values, slices * self.inner)
        return tile

    def _spread_hoisted(self, results: Mapping[int, View], slices: Num, first: Num = 0) -> Values:
        """Whole tiles of hoisted results, read from their element `first` on."""
        values: Values = {}
        for step, view in results.items():
            tile = self.k.buf(f"{view.name}_tile", view.dtype, self.capacity)
            self.tables[step].spread(tile, spread.as_moved(self.arch, "Gather", view), slices * self.inner, first)
            values[step] = tile
        return values
