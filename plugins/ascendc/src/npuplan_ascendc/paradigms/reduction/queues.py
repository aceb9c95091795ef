"""A reduction kernel's tensors in GM, and the streams that carry tiles of them."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, every, minimum
from npuplan.program import BLOCK_BYTES, View
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.paradigms.reduction.tile import Tile, ValueShape
from npuplan_ascendc.paradigms.reduction.values import Values
from npuplan_ascendc.paradigms.reduction.windows import Window
from npuplan_ascendc.tiles import InStreams, OutStreams, Slot, block
from npuplan_ascendc.tiles.copies import copy_in, copy_out
from npuplan_ascendc.tiles.padding import fill_padding

Batch = tuple[int, ...]  # the tensors that travel in one queue
_POSITIONS = ("VECIN", "VECOUT")


class Rectangle(NamedTuple):
    """The arguments of one copy. Without pitches it is a single run."""

    columns: Num
    rows: Num = 1
    gm_pitch: Num | None = None
    ub_pitch: Num | None = None


def declare_tensors(k: Builder, shape_class: ShapeClass, bypass: Num = 0) -> dict[int, View]:
    """The GM tensors, by step. Only inputs that are read just once may bypass L2."""
    tensors = {}
    for indirect in shape_class.indirect:
        for size in indirect.sizes:
            k.size(size)
    read_once = {shape_class.parameter(step) for step in shape_class.tensors if shape_class.has_every_axis(step)}
    for step in shape_class.inputs:
        if step in shape_class.unread:
            elements: Num = k.size(shape_class.unread[step])
        else:
            elements = shape_class.elements(shape_class.spans[step])
        skips_l2 = bypass if step in read_once else 0
        tensors[step] = k.input(shape_class.input_name(step), shape_class.steps[step].dtype, elements, skips_l2)
    tensors |= {step: tensors[part.tensor] for step, part in shape_class.parts.items()}
    for name, dtype, result in shape_class.outputs:
        if result is None:
            k.output(name, dtype, 0)
        else:
            tensors[result] = k.output(name, dtype, shape_class.elements(shape_class.spans[result]))
    return tensors


class Queues:
    """Moves windows of `rows` x `tile.pitch`. A one-row tile may be loaded many rows at a time.

    Each tensor has a queue. Where the chip has too few, those that move at the same time share one.
    """

    def __init__(self, tile: Tile, buffers: Num, bypass: Num = 0, rows: Num = 1) -> None:
        self.k = tile.k
        self.shape_class = tile.shape_class
        self.tile = tile
        self.buffers = buffers
        self.rows = rows
        self.tensors = declare_tensors(self.k, self.shape_class, bypass)
        # A schedule sets these before it moves anything. Every other tensor moves once for each tile.
        self.loaded_once: list[int] = []
        self.moved_per_chunk: list[int] = []
        self._inputs: dict[Batch, InStreams] = {}
        self._outputs: dict[Batch, OutStreams] = {}
        self._in_use: dict[Batch, set[int]] = {}
        self._doubled: collections.Counter[str] = collections.Counter()  # queues with a second buffer, by position

    def _position(self, step: int) -> str:
        return "VECIN" if self.tensors[step].buffer.kind == "input" else "VECOUT"

    def _spare_buffers(self, position: str, taken: collections.Counter[str]) -> int:
        """How many more buffers `position` can have, beside those `taken` at each position."""
        facts = self.k.target.arch.facts
        limit = facts.sync.queue_limit(position)
        assert limit is not None, "every buffer of a vector queue takes an event id or a mutex"
        rivals = [each for each in _POSITIONS if facts.sync.queue_limit(each) == limit]
        for_partial_results = len(rivals) if facts.split_cores else 0  # of a reduction that is split over cores
        return limit.available - for_partial_results - sum(taken[each] for each in rivals)

    def _batch(self, step: int) -> Batch:
        tensors = self.shape_class.tensors
        if self._spare_buffers(self._position(step), collections.Counter(map(self._position, tensors))) >= 0:
            return (step,)
        return tuple(each for each in tensors if self._timing(each) == self._timing(step))

    def _timing(self, step: int) -> tuple[str, bool, bool, bool]:
        """It is equal for tensors that move at the same time."""
        at_the_end = step in self.shape_class.results_of_totals
        return self._position(step), step in self.loaded_once, step in self.moved_per_chunk, at_the_end

    def _claim_buffers(self, batch: Batch) -> Num:
        """A new queue's buffers. The first queues to ask get a second one, while there are any to spare."""
        position = self._position(batch[0])
        batches = set(map(self._batch, self.shape_class.tensors))
        taken = collections.Counter(self._position(each[0]) for each in batches) + self._doubled
        if batch[0] in self.loaded_once or self._spare_buffers(position, taken) <= 0:
            return 1
        self._doubled[position] += 1
        return self.buffers

    def _slots(self, batch: Batch) -> list[Slot]:
        slots = []
        for step in batch:
            elements = self.tile.capacity(self.tile.shape(step))
            if self._has_many_rows(step):
                elements += (self.rows - 1) * self.row_pitch(step)
            slots.append(Slot(self.tensors[step].name, self.tensors[step].dtype, elements))
        return slots

    def _has_many_rows(self, step: int) -> bool:
        return self.rows != 1 and self.shape_class.kept_group in self.shape_class.spans[step]

    def row_pitch(self, step: int) -> Num:
        """Between rows that move together. A lone value has a block of its own, so that calls can start there."""
        if self.shape_class.reduced_group in self.shape_class.spans[step]:
            return self.tile.pitch
        return block(self.tensors[step].dtype)

    def rectangle(self, step: int, window: Window) -> Rectangle:
        tile = self.tile
        span = self.shape_class.spans[step]
        row_group = tile.row_group if self.rows == 1 else self.shape_class.kept_group
        columns = window.counts[tile.column_group] if tile.column_group in span else 1
        if row_group is None or row_group not in span or window.counts[row_group] == 1:
            return Rectangle(columns)
        rows = window.counts[row_group]
        gm_pitch = self.shape_class.stride(step, row_group)
        if self._has_many_rows(step):
            return Rectangle(columns, rows, gm_pitch, self.row_pitch(step))
        if tile.column_group in span:
            return Rectangle(columns, rows, gm_pitch, tile.pitch)
        return Rectangle(columns=rows)  # one value for each row, side by side

    def require_whole_blocks(self, step: int) -> None:
        """Without DataCopyPad a run rounds up to whole blocks, which is harmless only at the tensor's end."""
        groups = self.shape_class.real(self.shape_class.spans[step])
        if self.k.target.arch.facts.copy_pad or not groups:
            return
        innermost = groups[-1]
        lengths = [self.shape_class.extent(innermost)] if len(groups) > 1 else []
        lengths.append({self.tile.row_group: self.tile.rows, self.tile.column_group: self.tile.pitch}.get(innermost, 1))
        size = dtypes.size(self.tensors[step].dtype)
        meaning = f"rows of whole {BLOCK_BYTES}-byte blocks, since the chip has no DataCopyPad; pad the last axis"
        self.k.require(every(*(eq(length * size % BLOCK_BYTES, 0) for length in lengths)), meaning)

    def _copy_in(self, step: int, wanted: Sequence[int], window: Window, local: View) -> None:
        if step in wanted:
            self.require_whole_blocks(step)
            gm = self.tensors[step][self.shape_class.offset(step, window.starts)]
            copy_in(self.k, local, gm, *self.rectangle(step, window))

    def _copy_out(self, step: int, window: Window, condition: Num, local: View) -> None:
        self.require_whole_blocks(step)
        gm = self.tensors[step][self.shape_class.offset(step, window.starts)]
        with contextlib.nullcontext() if condition == 1 else self.k.when(condition):
            copy_out(self.k, gm, local, *self.rectangle(step, window))

    def fetch(self, steps: Sequence[int], window: Window) -> dict[int, View]:
        """Load these inputs. The caller must `release` each."""
        batches = dict.fromkeys(map(self._batch, steps))
        for batch in batches:
            if batch not in self._inputs:
                self._inputs[batch] = InStreams(self.k, self._slots(batch), self._claim_buffers(batch), shared=True)
            self._inputs[batch].load([functools.partial(self._copy_in, step, steps, window) for step in batch])
        views: dict[int, View] = {}
        for batch in batches:
            views.update(zip(batch, self._inputs[batch].take(), strict=True))
            self._in_use[batch] = set(batch) & set(steps)
        return {step: views[step] for step in steps}

    def release(self, step: int) -> None:
        batch = self._batch(step)
        self._in_use[batch].remove(step)
        if not self._in_use[batch]:
            self._inputs[batch].release()

    @contextlib.contextmanager
    def writing(self, steps: Iterable[int], window: Window, condition: Num = 1) -> Iterator[dict[int, View]]:
        """Empty tiles of these outputs. They are stored when the block ends, if `condition` holds."""
        batches = dict.fromkeys(map(self._batch, steps))
        for batch in batches:
            if batch not in self._outputs:
                self._outputs[batch] = OutStreams(self.k, self._slots(batch), self._claim_buffers(batch), shared=True)
        views: dict[int, View] = {}
        with contextlib.ExitStack() as stack:
            for batch in reversed(batches):  # the last to be entered is the first to join its queue
                views.update(zip(batch, stack.enter_context(self._outputs[batch].producing()), strict=True))
            yield {step: views[step] for batch in batches for step in batch}
        for batch in batches:
            self._outputs[batch].store([functools.partial(self._copy_out, step, window, condition) for step in batch])

    def hold(self, values: Values, step: int, view: View) -> None:
        """Give `values` a loaded input, to release when it has done with it."""
        self._fill_padding(values.tile, step, view)
        values.hold(values.node(step), view, lambda _: self.release(step))

    def _has_padding(self, step: int) -> bool:
        return self.tile.computes_padding and self.tile.column_group in self.shape_class.spans[step]

    def short_tile_share(self) -> Num:
        """For the price: the share of the tiles that may have fewer columns than fit, which is the last of each run."""
        group = self.tile.column_group
        has_run_per_core = group == self.shape_class.kept_group and not self.shape_class.loops_around(group)
        runs = self.k.block_dim if has_run_per_core else 1
        return minimum(runs / ceil_div(self.shape_class.extent(group), self.tile.pitch), 1)

    def _fill_padding(self, tile: Tile, step: int, view: View) -> None:
        if self._has_padding(step):
            rows = tile.rows if tile.shape(step) == ValueShape.FULL else 1
            fill_padding(self.k, view, rows, tile.columns, tile.pitch, self.short_tile_share())

    def load(self, values: Values, steps: Sequence[int], window: Window) -> None:
        picks = [step for step in steps if step in self.shape_class.picks]
        for step, view in self.fetch([step for step in steps if step not in picks], window).items():
            self.hold(values, step, view)
        for step in picks:
            node = values.node(step)
            picked = self.tile.scratch[node.shape].take(self.shape_class.steps[step].dtype)
            if self._has_padding(step) and dtypes.is_float(picked.dtype):
                self.k.Duplicate(picked, 1.0, values.tile.count(node.shape))  # for the padding, which no index fills
            self._pick(step, window, picked)
            values.hold_scratch(node, picked)

    def _pick(self, step: int, window: Window, local: View) -> None:
        """The scalar unit reads each index, and then the element that it names."""
        k = self.k
        pick = self.shape_class.picks[step]
        first = self.shape_class.offset(step, window.starts)
        columns, rows, gm_pitch, ub_pitch = self.rectangle(step, window)
        with k.stage(pick.name), k.loop("pick", rows * columns) as i:
            row, column = (0, i) if rows == 1 else (i // columns, i % columns)
            position = k.let("position", first + row * (gm_pitch or 0) + column, 0)
            pick.copy(k, local[row * (ub_pitch or 0) + column], self.tensors, position)

    def store(self, values: Values, steps: Sequence[int], window: Window, condition: Num = 1) -> None:
        """Compute these outputs and write them."""
        with self.writing(steps, window, condition) as results:
            values.write(results)
