"""Very short rows are copied as one run and transposed in UB, so that every lane of a vector call is in use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import Num, negate, where
from npuplan.hardware import Arch
from npuplan.program import View
from npuplan_ascendc.isa.reducers import WIDE
from npuplan_ascendc.paradigms.reduction.queues import Queues, Rectangle
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.paradigms.reduction.tile import Tile, ValueShape
from npuplan_ascendc.paradigms.reduction.values import Values
from npuplan_ascendc.paradigms.reduction.windows import Window

MAX_ELEMENTS = 16384  # of a tile; our own choice, small enough that the offsets' float32 arithmetic is exact


def can_pack(shape_class: ShapeClass, arch: Arch) -> bool:
    transposed = [shape_class.steps[i].dtype for i in shape_class.tensors if shape_class.fills_tile(i)]
    rows_are_adjacent = shape_class.reduced_group == shape_class.kept_group + 1
    can_gather = arch.supports("CreateVecIndex", "int32") and all(arch.supports("Gather", each) for each in transposed)
    has_gaps = any(map(shape_class.fills_tile, (*shape_class.parts, *shape_class.picks)))
    return rows_are_adjacent and can_gather and not (has_gaps or shape_class.has_column_totals)


class _Transpose(NamedTuple):
    """What a table of offsets depends on."""

    is_input: bool
    element_bytes: int


class PackedQueues(Queues):
    """The tile's rows are the reduced axis, and its columns the tensor's rows."""

    def __init__(self, tile: Tile, buffers: Num, bypass: Num) -> None:
        super().__init__(tile, buffers, bypass)
        self._scratch = tile.scratch[ValueShape.FULL]
        transposes = {
            step: _Transpose(step in self.shape_class.inputs, dtypes.size(self.tensors[step].dtype))
            for step in self.shape_class.tensors
            if self.shape_class.fills_tile(step)
        }
        tables = {transpose: self._make_offsets(transpose) for transpose in dict.fromkeys(transposes.values())}
        self._offsets = {step: tables[transpose] for step, transpose in transposes.items()}

    def _make_offsets(self, transpose: _Transpose) -> View:
        """Element n of a transposed `height` x `width` block comes from n * width - (n // height) * (size - 1)."""
        k = self.k
        row_length = self.shape_class.extent(self.shape_class.reduced_group)
        if transpose.is_input:
            name, direction = "unpack_offsets", "in"
            height, width = self.tile.pitch, row_length
        else:
            name, direction = "pack_offsets", "out"
            height, width = row_length, self.tile.pitch
        count = self.tile.count(ValueShape.FULL)
        work = self._scratch.take(WIDE)
        table = k.buf(name, "int32", count)
        with k.stage(f"make_{name}"):
            k.comment(f"Byte offsets that transpose a tile on its way {direction}.")
            k.CreateVecIndex(work, 0.5, count)  # the half keeps a rounded quotient above the whole number
            k.Muls(work, work, 1 / height, count)
            k.Cast(table, work, "FLOOR", count)
            k.Muls(table, table, (1 - height * width) * transpose.element_bytes, count)
            index = work.reinterpret("int32")
            k.CreateVecIndex(index, 0, count)
            k.Muls(index, index, width * transpose.element_bytes, count)
            k.Add(table, table, index, count)
        self._scratch.give(work)
        return table.reinterpret("uint32")

    def rectangle(self, step: int, window: Window) -> Rectangle:
        if step not in self._offsets:
            return super().rectangle(step, window)
        shape_class = self.shape_class
        return Rectangle(window.counts[shape_class.kept_group] * shape_class.extent(shape_class.reduced_group))

    def require_whole_blocks(self, step: int) -> None:
        """A tensor with just the tile's two axes is one run, whatever the length of its rows."""
        if self.shape_class.spans[step] != {self.shape_class.kept_group, self.shape_class.reduced_group}:
            super().require_whole_blocks(step)

    def hold(self, values: Values, step: int, view: View) -> None:
        if step not in self._offsets:
            super().hold(values, step, view)
            return
        transposed = self._scratch.take(view.dtype)
        if self.tile.computes_padding:
            self._unpack_with_padding(values.tile, transposed, view, self._offsets[step])
        else:
            self.k.Gather(transposed, view, self._offsets[step], 0, self.tile.count(ValueShape.FULL))
        self.release(step)
        values.hold_scratch(values.node(step), transposed)

    def _unpack_with_padding(self, tile: Tile, transposed: View, loaded: View, offsets: View) -> None:
        """A tile that is not full repeats the last row that was loaded, since stale bytes could overflow."""
        k = self.k
        is_short = tile.columns < tile.pitch
        short_share = where(is_short, self.short_tile_share(), 0)
        with k.when(negate(is_short), 1 - short_share):
            k.Gather(transposed, loaded, offsets, 0, self.tile.count(ValueShape.FULL))
        with k.when(is_short, short_share):
            vectors = tile.scratch[ValueShape.PER_COLUMN]  # a whole tile of offsets would take more of UB
            clamped = vectors.take("int32")
            with k.loop("element", tile.rows) as element:
                start = element * tile.pitch
                last_offset = ((tile.columns - 1) * tile.rows + element) * dtypes.size(loaded.dtype)
                k.Mins(clamped, offsets.reinterpret("int32")[start], last_offset, tile.pitch)
                k.Gather(transposed[start], loaded, clamped.reinterpret("uint32"), 0, tile.pitch)
            vectors.give(clamped)

    def store(self, values: Values, steps: Sequence[int], window: Window, condition: Num = 1) -> None:
        with self.writing(steps, window, condition) as results:
            transposed = {step: self._scratch.take(results[step].dtype) for step in steps if step in self._offsets}
            values.write({**results, **transposed})
            for step, view in transposed.items():
                self.k.Gather(results[step], view, self._offsets[step], 0, self.rectangle(step, window).columns)
                self._scratch.give(view)
