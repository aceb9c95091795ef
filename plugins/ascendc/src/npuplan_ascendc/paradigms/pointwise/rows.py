"""Tiles of rows by columns over the last two axes, each row padded to whole blocks. It suits long rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from npuplan import Target
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, eq, maximum, minimum, where
from npuplan.program import Kernel, View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.paradigms.pointwise import hoisting, singles, spread
from npuplan_ascendc.paradigms.pointwise.schedule_builder import ScheduleBuilder, Values, even_share
from npuplan_ascendc.paradigms.pointwise.shape_class import ShapeClass, Sink, Source
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Axis, Piece, Strided, Transfer, knobs
from npuplan_ascendc.tiles.copies import MAX_ROWS, copy_in, copy_out
from npuplan_ascendc.tiles.padding import fill_padding

_COLUMN_STEPS = 5  # candidates; our choice
_ROW_STEPS = 4
_MOST_HOISTED_ROWS = 512  # whose hoisted values are kept at a time; our choice, which takes little of UB


class _Rectangle(NamedTuple):
    """A task, or one tile of it."""

    leading: Sequence[Num]  # the index on each outer axis
    rows: Piece
    columns: Piece
    pitch: Num  # elements from one row to the next in UB

    @property
    def corner(self) -> list[Num]:
        return [*self.leading, self.rows.start, self.columns.start]


class Rows(ScheduleBuilder):
    """A task is one tile; or, with hoisted steps, a strip of tiles one below another that share the hoisted values."""

    def __init__(self, shape_class: ShapeClass, target: Target) -> None:
        super().__init__("rows", shape_class, target)
        self.height, self.width = self.extents[-2:]
        self.matrices = math.prod(self.extents[:-2])
        self.operands = hoisting.operands(shape_class, target.arch, repeats=lambda varies: not all(varies[-2:]))
        self.cores, buffers = self.cores_and_buffers(self.matrices * self.height * ceil_div(self.width, self.granule))
        self.column_axis = Axis("column", self.width, self._columns_knob())
        self.tile_rows = self._rows_knob()
        self.capacity = self.tile_rows * self.column_axis.size
        self.declare(knobs.l2_bypass(self.k))
        loaded = {source: self._loaded_elements(source) for source in self.operands.direct}
        self.sources = self.in_streams(loaded, buffers)
        self.results = self.out_streams(self.capacity, buffers)
        self.scratch = lowering.Scratch(self.k, self.capacity)

    def _columns_knob(self) -> Expr:
        if self.arch.facts.copy_pad:
            whole_row = align_up(self.width, self.granule)
        else:
            whole_row = maximum(align_down(self.width, self.granule), self.granule)
        widest = minimum(knobs.largest("columns"), whole_row)
        # Hoisted values serve all of a core's rows, so each core does better with a strip of columns of its own.
        other_tasks = self.matrices if self.operands.groups else self.matrices * self.height

        all_rows = self.matrices * self.height
        stock_unit = max(self.stock_line or 0, self.granule)
        stock_columns = stock.columns(self.width, widest, all_rows, self.cores, stock_unit)

        def candidate(step: Expr) -> Num:
            """First the fewest equal pieces that fit, and then pieces that fill whole waves."""
            fewest = ceil_div(self.width, ceil_div(self.width, widest))
            share = even_share(maximum(step - 1, 0), _COLUMN_STEPS - 1, self.width, widest, other_tasks, self.cores)
            return align_up(where(eq(step, 0), maximum(share, fewest), share), self.granule)

        return self.k.knob(
            "columns",
            self.granule,
            whole_row,
            (_COLUMN_STEPS, candidate),
            multiple=self.granule,
            stock=widest if self.shape_class.splits_inputs else stock_columns,
            help="elements of a row per tile",
        )

    def _rows_knob(self) -> Expr:
        tallest = minimum(knobs.largest("rows"), MAX_ROWS)
        other_tasks = self.matrices * self.column_axis.pieces
        return self.k.knob(
            "rows",
            1,
            minimum(self.height, MAX_ROWS),
            (_ROW_STEPS, lambda step: even_share(step, _ROW_STEPS, self.height, tallest, other_tasks, self.cores)),
            stock=stock.share(self.height, tallest, other_tasks, self.cores),
            help="rows per tile",
        )

    def _loaded_elements(self, source: Source) -> Num:
        by_row, by_column = source.varies[-2:]
        if by_column:
            return self.capacity
        return self.tile_rows if by_row else 1

    def _task_rows(self) -> Num:
        if not self.operands.groups:
            return self.tile_rows
        strips = maximum(self.cores // (self.matrices * self.column_axis.pieces), 1)
        if any(group.varies[-2] for group in self.operands.groups):
            strips = align_up(ceil_div(self.height, minimum(self.capacity, _MOST_HOISTED_ROWS)), strips)
        return ceil_div(self.height, strips)

    def kernel(self) -> Kernel:
        k = self.k
        row_axis = Axis("row", self.height, self._task_rows())
        axes = [*self.leading_axes(self.shape_class.rank - 2), row_axis, self.column_axis]
        tiles.launch(k, tiles.tasks(axes), self.cores)
        single_values = singles.values(self, self.scratch, self.operands)
        with tiles.dense(k, axes) as (*leading, rows, columns):
            task = self._rectangle([piece.start for piece in leading], rows, columns)
            if self.operands.groups:
                self._strip(task, single_values)
            else:
                self._tile(task, single_values)
        return tiles.finish(k, stock=stock.uses_rows(self.arch, self.width, self.shape_class.splits_inputs))

    def _rectangle(self, leading: Sequence[Num], rows: Piece, columns: Piece) -> _Rectangle:
        k = self.k
        mean_padding = (align_up(self.width, self.granule) - self.width) / self.column_axis.pieces
        pitch = k.let("pitch", align_up(columns.count, self.granule), columns.count + mean_padding)
        if not self.arch.facts.copy_pad:
            reason = f"rows of at least {self.granule} elements, since the chip has no DataCopyPad"
            k.require(self.width >= self.granule, reason)
            k.comment("Only whole blocks move, so a row's last piece backs up over its neighbour.")
            columns = Piece(k.let("column", minimum(columns.start, self.width - pitch)), pitch)
        return _Rectangle(leading, rows, columns, pitch)

    def _strip(self, task: _Rectangle, single_values: Values) -> None:
        values = dict(single_values)
        per_row: dict[int, View] = {}
        for group in self.operands.groups:
            results = self._hoisted(group, task, single_values)
            if group.varies[-2]:
                per_row |= results
            else:
                for step, view in results.items():
                    values[step] = self._spread(view.name, group.varies, view, self.tile_rows, task.pitch)
        with tiles.along(self.k, Axis("band", task.rows.count, self.tile_rows), loop="band") as band:
            for step, view in per_row.items():
                values[step] = self._spread(view.name, (True, False), view[band.start], band.count, task.pitch)
            self._tile(task._replace(rows=Piece(task.rows.start + band.start, band.count)), values)

    def _hoisted(self, group: hoisting.Group, task: _Rectangle, single_values: Values) -> dict[int, View]:
        by_row, by_column = group.varies[-2:]
        if by_column:
            count, most = task.columns.count, self.column_axis.size
            return self.hoist(self.scratch, group, single_values, task.corner, count, most, self.capacity, task.pitch)
        if by_row:
            return self.hoist(self.scratch, group, single_values, task.corner, task.rows.count, _MOST_HOISTED_ROWS)
        return self.hoist(self.scratch, group, single_values, task.corner, count=1, most=1)

    def _tile(self, tile: _Rectangle, ready: Values) -> None:
        values = dict(ready)
        with self.sources.reading([self._load(source, tile) for source in self.operands.direct]) as loaded:
            for source, view in zip(self.operands.direct, loaded, strict=True):
                self._fill_padding(source, view, tile)
                values[source.step] = self._spread(self.name(source), source.varies, view, tile.rows.count, tile.pitch)
            self.compute(self.scratch, values, self.results, tile.rows.count * tile.pitch)
        places = zip(self.shape_class.sinks, self.outputs_at(tile.corner), strict=True)
        self.results.store([self._store(sink, start, tile) for sink, start in places])

    def _fill_padding(self, source: Source, loaded: View, tile: _Rectangle) -> None:
        by_row, by_column = source.varies[-2:]
        if by_column and self.must_fill_padding(loaded.dtype):
            rows = tile.rows.count if by_row else 1
            fill_padding(self.k, loaded, rows, tile.columns.count, tile.pitch, share=1 / self.column_axis.pieces)

    def _load(self, source: Source, tile: _Rectangle) -> Transfer:
        start = self.input_at(source, tile.corner)
        by_row, by_column = source.varies[-2:]
        if not by_column:
            return Strided(start, tile.rows.count if by_row else 1)
        if not by_row:
            return Strided(start, tile.columns.count)
        gm_pitch = self.width if source.row is None else source.row

        def load(ub: View) -> None:
            if self.arch.facts.copy_pad:
                copy_in(self.k, ub, start, tile.columns.count, tile.rows.count, gm_pitch, tile.pitch)
                return
            with self.k.loop("r", tile.rows.count) as row:
                copy_in(self.k, ub[row * tile.pitch], start[row * gm_pitch], tile.columns.count)

        return load

    def _store(self, sink: Sink, start: View, tile: _Rectangle) -> Transfer:
        gm_pitch = self.width if sink.row is None else sink.row

        def store(ub: View) -> None:
            if self.arch.facts.copy_pad:
                copy_out(self.k, start, ub, tile.columns.count, tile.rows.count, gm_pitch, tile.pitch)
                return
            with self.k.loop("r", tile.rows.count) as row:
                copy_out(self.k, start[row * gm_pitch], ub[row * tile.pitch], tile.columns.count)
            self.k.PipeBarrier("MTE3")  # the next piece may overlap this one

        return store

    def _spread(self, name: str, varies: Sequence[bool], loaded: View, rows: Num, pitch: Num) -> View:
        """A whole tile of a value that may be broadcast along the rows, the columns or both."""
        k = self.k
        by_row, by_column = varies[-2:]
        if by_column:
            if not by_row:
                with k.loop("r", rows - 1) as row:
                    k.DataCopy(loaded[(row + 1) * pitch], loaded, pitch)
            return loaded
        tile = k.buf(f"{name}_tile", spread.held_as(self.arch, "Duplicate", loaded.dtype), self.capacity)
        if by_row:
            values = spread.movable(k, "Duplicate", loaded, rows, self.tile_rows)
            with k.loop("r", rows) as row:
                spread.fill(k, tile[row * pitch], values[row], pitch)
        else:
            spread.fill(k, tile, spread.movable(k, "Duplicate", loaded, count=1, most=1), rows * pitch)
        return tile
