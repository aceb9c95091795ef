"""The work of one block: tasks of some query rows and keys, and the order in which both kinds of core take them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, either, eq, every, maximum, minimum, where
from npuplan.program import BLOCK_IDX, RoundTrips
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.attention.averages import average_task, key_unit
from npuplan_ascendc.paradigms.attention.history import History
from npuplan_ascendc.paradigms.attention.tensors import Rows, Sequence, Tensors
from npuplan_ascendc.paradigms.attention.tiling import Tiling
from npuplan_ascendc.stock import attention as stock
from npuplan_ascendc.tiles import Piece
from npuplan_ascendc.tiles.cube_vector_channels import SLOTS, ToCube, ToVector
from npuplan_ascendc.tiles.row_calls import pitch_of

_L2_DIVISOR = 4  # keys and values may take L2 divided by this; our choice, as the other tensors need it too
# Steps from the first product to the second. With one, each core would wait for a round trip through the other.
_LAG = 2
_LAG_WITH_HELD_KEYS = 1  # L1 has room for the keys of two steps, beside those that are loading


class _Deal(NamedTuple):
    """Tasks that are numbered together: all of them, or those of one packed sequence."""

    before: Num  # the tasks of the earlier deals
    tasks: Num
    ramp: Num  # consecutive tiles, of which each sees more keys than the one before; 1 to deal them in their order


class Task(NamedTuple):
    wave: Num  # how many tasks this block has had before
    number: Num  # within its deal
    rows: Rows
    keys: Piece
    steps: Num


class Step(NamedTuple):
    """One block of a task's keys."""

    task: Task
    number: Num  # within the task
    keys: Piece
    serial: Num  # how many steps this block has had before
    slot: Num


class Work:
    """The tiling's figures are named here as the program's own scalars. Buffers' sizes must use `tiling` instead."""

    def __init__(self, k: Builder, tensors: Tensors, tiling: Tiling, split: bool) -> None:
        self.k = k
        self.tensors = tensors
        self.tiling = tiling
        self.split = split
        shape_class = tensors.shape_class
        self._skips_hidden_keys = shape_class.causal and (shape_class.tasks_may_lack_keys or not split)
        self._tiles_per_head = k.let("tiles_per_head", tiling.tiles_per_head)
        self._part_keys = k.let("part_keys", tiling.part_keys)
        self.parts = k.let("parts", tiling.splits)
        self._tasks = k.let("tasks", tiling.tasks)
        self.blocks = k.let("blocks", k.block_dim)
        self._waves = ceil_div(tiling.tasks, k.block_dim)
        self._average = average_task(tensors, tiling, self._skips_hidden_keys)
        self._mean_keys = self._average.keys
        self.mean_steps = self._average.steps

        self.lag = _LAG if tensors.value else _LAG_WITH_HELD_KEYS
        self._steps_begun = k.variable("steps_begun")
        remembered = ("wave", "task", "step", "sequence") if shape_class.packed else ("wave", "task", "step")
        self._history = History(k, remembered, self.lag)

        self.scores = ToVector(k, "scores", 0, tiling.block_m, tiling.block_n)
        self.weights = ToCube(k, "weights", 1, tensors.shape_class.dtype, tiling.block_m, tiling.block_n)
        self.products = ToVector(k, "products", 2, tiling.block_m, tensors.value_depth)

    @property
    def _busiest_steps(self) -> Num:
        """The slowest core has one task more of the longest kind than it can pair off."""
        most_steps = ceil_div(self.tiling.part_keys, self.tiling.block_n)
        return self._waves * self.mean_steps + most_steps - self.mean_steps

    def round_trips(self) -> RoundTrips:
        return RoundTrips(self._busiest_steps, at_once=self.lag + 1)

    def as_stock(self) -> stock.Tasks:
        """Those of the slowest core."""
        shape_class = self.tensors.shape_class
        edges = 0
        if shape_class.causal:
            edges = 2 if shape_class.window else 1
        return stock.Tasks(self._waves, self._average.rows, self._average.keys, edges)

    def locate(self, tile: Num) -> Rows:
        """A tile of sequences that all have the same number of queries."""
        batch = self.k.let("batch_index", tile // (self._tiles_per_head * self.tensors.heads))
        return self._rows(self.tensors.sequence(batch), tile, self._tiles_per_head)

    def _rows(self, sequence: Sequence, tile: Num, tiles_per_head: Num) -> Rows:
        k, tensors = self.k, self.tensors
        head = k.let("head", tile // tiles_per_head % tensors.heads)
        whole = tensors.group * sequence.queries.count
        block_m = self.tiling.block_m
        first = k.let("row_start", tile % tiles_per_head * block_m)
        # The slowest core has a full tile in one of its waves.
        mean = self._average.rows + (block_m - self._average.rows) / self._waves
        return Rows(sequence, head, first, k.let("row_count", minimum(block_m, whole - first), mean, block_m))

    def _sequence_tiles(self, sequence: Sequence) -> Num:
        """The tiles of one head of a packed sequence."""
        tiles = ceil_div(self.tensors.group * sequence.queries.count, self.tiling.block_m)
        return self.k.let("sequence_tiles", tiles, self._tiles_per_head)

    def _place(self, wave: Num) -> Num:
        """This block's place in a wave. Every other wave runs backwards, which evens out causal tasks."""
        return where(eq(wave % 2, 0), BLOCK_IDX, self.blocks - 1 - BLOCK_IDX)

    def _taken(self, tasks: Num) -> Num:
        """How many of the first so many tasks this block takes."""
        full_waves = self.k.let("full_waves", tasks // self.blocks)
        return where(self._place(full_waves) < tasks % self.blocks, full_waves + 1, full_waves)

    def _ramp(self, queries: Num, sequences: Num) -> Num:
        """Causal tasks are dealt longest first, unless the keys of all heads, which are then in use, would leave L2."""
        tensors = self.tensors
        if self.split or not self._skips_hidden_keys:
            return 1
        block_m = self.tiling.block_m
        in_use = sequences * tensors.heads * tensors.keys * tensors.key_bytes
        stays_in_l2 = in_use * _L2_DIVISOR <= self.k.target.soc.memories.get("L2", 0)
        whole_tiles = either(eq(queries % block_m, 0), eq(tensors.group, 1))
        return self.k.let("ramp", where(every(stays_in_l2, whole_tiles), maximum(ceil_div(queries, block_m), 1), 1))

    def _seen_keys(self, rows: Rows) -> Piece:
        """From the first to the last key that any of the rows sees."""
        shape_class = self.tensors.shape_class
        keys = rows.sequence.keys.count
        queries = rows.sequence.queries.count
        first_query = rows.first % maximum(queries, 1)
        end = keys
        if self._skips_hidden_keys:
            end_query = minimum(first_query + rows.count, queries)
            end = maximum(end_query + keys - queries, 0 if shape_class.tasks_may_lack_keys else 1)
        start: Num = 0
        if shape_class.window:
            earliest_query = where(first_query + rows.count > queries, 0, first_query)
            start = self.k.let("first_key", maximum(earliest_query + keys - queries + 1 - self.tensors.window, 0), 0)
        if not (self._skips_hidden_keys or shape_class.window):
            return Piece(0, keys)
        count = end - start
        if self._skips_hidden_keys:
            count = minimum(align_up(count, key_unit(self.k.target)), keys - start)
        mean = self._mean_keys * self.tiling.splits
        return Piece(start, self.k.let("seen_keys", count, mean, self.tensors.key_room))

    def _part(self, keys: Piece, index: Num) -> Piece:
        k = self.k
        if not self.tensors.shape_class.tasks_may_lack_keys:
            return Piece(*k.chunk("part", index, keys.count, self._part_keys))
        size = k.let("part_size", align_up(ceil_div(keys.count, self.parts), SIDE))
        before = k.let("part_start", minimum(index * size, keys.count), 0)
        count = k.let("part_count", minimum(size, keys.count - before), self._mean_keys, self.tensors.key_room)
        return Piece(keys.start + before, count)

    def _number(self, deal: _Deal, wave: Num) -> Num:
        """This block's task. A wave past its last has no task, and gets a number within the deal."""
        k = self.k
        of_all = wave * self.blocks + self._place(wave)
        number = k.let("task", maximum(minimum(of_all - deal.before, deal.tasks - 1), 0))
        if deal.ramp == 1:
            return number
        ramps = k.let("ramps", maximum(deal.tasks // deal.ramp, 1))
        return k.let("longest_first", number % ramps * deal.ramp + deal.ramp - 1 - number // ramps)

    def _task(self, packed: Sequence | None, wave: Num, number: Num) -> Task:
        k = self.k
        if packed is None:
            rows = self.locate(number // self.parts)
        else:
            rows = self._rows(packed, number, maximum(self._sequence_tiles(packed), 1))
        keys = self._seen_keys(rows)
        if self.split:
            keys = self._part(keys, number % self.parts)
        steps = ceil_div(keys.count, self.tiling.block_n)
        if self.tensors.shape_class.tasks_may_lack_keys:
            steps = maximum(steps, 1)
        return Task(wave, number, rows, keys, k.let("key_steps", steps, self.mean_steps))

    def _step(self, task: Task, index: Num, serial: Num) -> Step:
        k = self.k
        block_n = self.tiling.block_n
        count = minimum(block_n, task.keys.count - index * block_n)
        count = k.let("key_count", count, self._mean_keys / self.mean_steps, minimum(block_n, task.keys.count))
        keys = Piece(k.let("key_start", task.keys.start + index * block_n), count)
        return Step(task, index, keys, serial, k.let("slot", serial % SLOTS))

    def score_pitch(self, step: Step) -> Num:
        """The elements from one row of the step's scores to the next in UB."""
        block_n = self.tiling.block_n
        return self.k.let("score_pitch", pitch_of(step.keys.count), self._average.pitch(block_n), pitch_of(block_n))

    def with_keys(self, step: Step) -> contextlib.AbstractContextManager[None]:
        """A task that has no key has one step, in which no tile passes between the cores."""
        if self.tensors.shape_class.tasks_may_lack_keys:
            return self.k.when(step.keys.count > 0, 1)
        return contextlib.nullcontext()

    def each_task(self) -> contextlib.AbstractContextManager[tuple[Task, Num]]:
        """Each task, and whether it is real: the second product lags, so one last wave has only that."""
        return self._each_packed_task() if self.tensors.shape_class.packed else self._each_even_task()

    @contextlib.contextmanager
    def _each_even_task(self) -> Iterator[tuple[Task, Num]]:
        k, tensors = self.k, self.tensors
        deal = _Deal(before=0, tasks=self._tasks, ramp=self._ramp(tensors.queries, tensors.batch))
        count = k.let("my_tasks", self._taken(deal.tasks))
        with k.loop("wave", count + 1, self._waves, self._tasks / self.blocks) as wave:
            yield self._task(None, wave, self._number(deal, wave)), k.let("has_task", wave < count, 1)

    @contextlib.contextmanager
    def _each_packed_task(self) -> Iterator[tuple[Task, Num]]:
        k, tensors = self.k, self.tensors
        dealt = k.variable("tasks_dealt")
        with k.loop("sequence", tensors.batch + 1, tensors.batch) as index:
            is_real = k.let("has_task", index < tensors.batch, 1)
            sequence = tensors.sequence(k.let("batch_index", minimum(index, tensors.batch - 1)))
            tasks = k.let("sequence_tasks", self._sequence_tiles(sequence) * tensors.heads)
            before = k.let("tasks_before", k.GetValue(dealt), mean=0, most=0)
            k.SetValue(dealt, before + tasks)
            deal = _Deal(before, tasks, self._ramp(sequence.queries.count, sequences=1))
            first = k.let("first_wave", self._taken(before))
            count = k.let("my_tasks", self._taken(before + tasks) - first)
            busiest = self._waves / tensors.batch
            mean = self._tasks / self.blocks / tensors.batch
            with k.loop("turn", *(where(is_real, trips, 1) for trips in (count, busiest, mean))) as turn:
                wave = k.let("wave", first + turn)
                yield self._task(sequence, wave, self._number(deal, wave)), is_real

    @contextlib.contextmanager
    def each_step(self, task: Task, is_real: Num) -> Iterator[Step]:
        k = self.k
        busiest = (self._busiest_steps + 1) / self._waves  # it idles for a step while the other kind begins and ends
        counts = (where(is_real, steps, self.lag) for steps in (task.steps, busiest, self.mean_steps))
        with k.loop("step", *counts) as index:
            serial = k.let("serial", k.GetValue(self._steps_begun), mean=0, most=0)
            yield self._step(task, index, serial)
            with k.stage("RememberStep"):
                k.SetValue(self._steps_begun, serial + 1)
                sequence = task.rows.sequence.number
                self._history.record({"wave": task.wave, "task": task.number, "step": index, "sequence": sequence})

    @contextlib.contextmanager
    def lagging_step(self, current: Step) -> Iterator[Step]:
        """The step whose second half runs with the first half of `current`."""
        k, recall = self.k, self._history.recall
        with k.when(current.serial >= self.lag, 1):
            packed = self.tensors.sequence(recall("sequence")) if self.tensors.shape_class.packed else None
            task = self._task(packed, recall("wave"), recall("task"))
            yield self._step(task, recall("step"), current.serial - self.lag)

    def once_a_task(self, condition: Num) -> contextlib.AbstractContextManager[None]:
        return self.k.when(condition, 1 / self.mean_steps)
