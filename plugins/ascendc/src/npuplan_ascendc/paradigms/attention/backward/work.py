"""The tasks of the backward pass, each one block of one head's scores, and the order in which both sides take them.

Under a causal mask the first row of blocks is short and the last is long. They are joined into one line of tasks, and
so are the second and the last but one, and so on. All lines are then about as long, and the cores get even shares.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, where
from npuplan.program import BLOCK_IDX
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.paradigms.attention.backward.tensors import GradTensors, QueryHead, Workspaces
from npuplan_ascendc.paradigms.attention.tensors import Rows, Sequence
from npuplan_ascendc.stock import attention_grad as stock
from npuplan_ascendc.tiles import Piece, Strided, waves
from npuplan_ascendc.tiles.cube_vector_channels import SLOTS, Channel, workspace_slots
from npuplan_ascendc.tiles.row_calls import pitch_of

MAX_BLOCK = 512  # queries, and keys; our choice: at the usual depth, two factors of this height fill half of L1


class Task(NamedTuple):
    sequence: Sequence
    head: QueryHead
    queries: Piece  # counted from the start of the sequence
    keys: Piece  # likewise; there may be none
    slot: Num

    @property
    def rows(self) -> Rows:
        first = self.head.member * self.sequence.queries.count + self.queries.start
        return Rows(self.sequence, self.head.key_head, first, self.queries.count)

    @property
    def query_tokens(self) -> Piece:
        return Piece(self.sequence.queries.start + self.queries.start, self.queries.count)

    @property
    def key_tokens(self) -> Piece:
        return Piece(self.sequence.keys.start + self.keys.start, self.keys.count)


class _Grid(NamedTuple):
    """The blocks of one head."""

    rows: Num
    line: Num  # tasks in a line
    tasks: Num


class Deal(NamedTuple):
    """This block's run of tasks: of one sequence, or of all if they have the same lengths."""

    sequence: Sequence | None
    grid: _Grid
    run: Piece


class Crossing:
    """A float32 matrix for each task, from the cube core through GM, and the 16-bit matrix that comes back.

    Each rounded row overwrites the row that it was computed from, so that the two take no more of L2 than one.
    """

    def __init__(self, k: Builder, name: str, dtype: str, block_m: Num, block_n: Num) -> None:
        self._dtype = dtype
        self._slot_size = block_m * pitch_of(block_n)
        self.slots = workspace_slots(k, name, "float32", self._slot_size)

    def exact(self, task: Task, rows: Piece | None = None) -> Strided:
        """The matrix, or some `rows` of it."""
        rows = rows or Piece(0, task.queries.count)
        pitch = pitch_of(task.keys.count)
        return Strided(self.slots[task.slot * self._slot_size + rows.start * pitch], task.keys.count, rows.count, pitch)

    def rounded(self, task: Task, rows: Piece | None = None) -> Strided:
        exact = self.exact(task, rows)
        return Strided(exact.start.reinterpret(self._dtype), exact.columns, exact.rows, 2 * pitch_of(exact.columns))


def _block_knob(k: Builder, name: str, length: Num, vendor: Num, meaning: str) -> Num:
    most = minimum(align_up(length, SIDE), MAX_BLOCK)
    sizes = (MAX_BLOCK // LANES, lambda step: waves.even_size(length, LANES * (step + 1), SIDE))
    return k.knob(name, SIDE, most, sizes, multiple=SIDE, stock=minimum(vendor, most), help=meaning)


class Work:
    def __init__(self, k: Builder, tensors: GradTensors) -> None:
        self.k = k
        self.tensors = tensors
        self._causal = tensors.shape_class.causal
        self._window = tensors.shape_class.window
        self._joins_rows = self._causal and not self._window
        vendor = stock.block_side(maximum(tensors.depth, tensors.value_depth))
        self.block_m = _block_knob(k, "block_m", tensors.queries, vendor, "queries in a task")
        self.block_n = _block_knob(k, "block_n", tensors.keys, vendor, "keys in a task")
        planned = self._grid(tensors.busy_queries, tensors.mean_keys)
        self._sequence_tasks = tensors.query_heads * planned.tasks
        self._planned_tasks = self._sequence_tasks * tensors.batch * tensors.queries / tensors.busy_queries
        waves.launch(k, self._sequence_tasks * tensors.batch)
        self.blocks = k.let("blocks", k.block_dim)
        self._mean_keys, self.mean_steps = self._means()
        self._real_share = minimum(self.mean_steps * planned.rows / planned.tasks, 1)

        self.workspaces = Workspaces(tensors)
        dtype = tensors.shape_class.dtype
        self.scores = Crossing(k, "scores", dtype, self.block_m, self.block_n)
        self.grads = Crossing(k, "grads", dtype, self.block_m, self.block_n)
        self.to_vector = Channel(k, "scores", 0, "FIX", "MTE2")
        self.to_cube = Channel(k, "weights", 1, "MTE3", "MTE2")
        self._declare_reuse()

    def _declare_reuse(self) -> None:
        """A slot is read within a turn of being written. In a turn, a block touches its slots and a task's tokens."""
        k, tensors = self.k, self.tensors
        slots = [self.scores.slots, self.grads.slots]
        element_bytes = dtypes.size(tensors.shape_class.dtype) + dtypes.size("float32")  # an input's and a total's
        token_bytes = (self.block_m + self.block_n) * (tensors.depth + tensors.value_depth) * element_bytes
        distance = sum(each.buffer.bytes for each in slots) + k.block_dim * token_bytes
        uses = maximum(self._planned_tasks * self._real_share / (k.block_dim * SLOTS), 1)
        for each in slots:
            k.sweeps(each, uses, distance)

    def _means(self) -> tuple[Num, Num]:
        """The keys that the average row of blocks sees, and the blocks in it."""
        tensors, block_m, block_n = self.tensors, self.block_m, self.block_n
        queries, keys = tensors.busy_queries, tensors.mean_keys
        seen: Num = keys
        if self._causal:
            triangle = minimum(queries, keys)
            seen = (keys - maximum(triangle - block_m, 0) / 2) * minimum((keys + block_m) / queries, 1)
        if self._window:
            seen = minimum(seen, tensors.window + minimum(block_m, queries) - 1)
        if not self._joins_rows:
            return seen, ceil_div(seen, block_n)
        unused = where(eq(block_m % block_n, 0), 0, 1 / 2)  # of the last block in a row
        steps = where(queries <= block_m, ceil_div(keys, block_n), seen / block_n + unused)
        return seen, maximum(steps, 1)

    def _seen_keys(self, row: Num, queries: Num, keys: Num) -> Piece:
        """From the first to the last key that any query in a row of blocks sees."""
        if not self._causal:
            return Piece(0, keys)
        offset = keys - queries
        end = maximum(minimum((row + 1) * self.block_m, queries) + offset, 0)
        start = maximum(row * self.block_m + offset + 1 - self.tensors.window, 0) if self._window else 0
        return Piece(start, end - start)

    def _steps(self, row: Num, queries: Num, keys: Num) -> Num:
        return ceil_div(self._seen_keys(row, queries, keys).count, self.block_n)

    def _grid(self, queries: Num, keys: Num) -> _Grid:
        block_m, block_n = self.block_m, self.block_n
        rows = ceil_div(queries, block_m)
        if not self._joins_rows:
            widest = minimum(keys, self.tensors.window + block_m - 1) if self._window else keys
            line = ceil_div(widest, block_n)
            return _Grid(rows, line, rows * line)
        # The most that two joined rows see. Unless both end on a block, their last blocks may need one task more.
        joined_keys = maximum((rows + 1) * block_m + 2 * (keys - queries), keys)
        ends_on_blocks = every(eq(block_m % block_n, 0), eq((keys - queries) % block_n, 0))
        line = ceil_div(joined_keys, block_n) + where(ends_on_blocks, 0, 1)
        line = minimum(line, 2 * ceil_div(keys, block_n))
        middle = where(eq(rows % 2, 1), self._steps(rows // 2, queries, keys), 0)
        return _Grid(rows, line, rows // 2 * line + middle)

    def _deal(self, sequence: Sequence | None, place: Num) -> Deal:
        k, tensors = self.k, self.tensors
        if sequence is None:
            grid = self._grid(tensors.queries, tensors.keys)
            heads = tensors.batch * tensors.query_heads
        else:
            grid = self._grid(sequence.queries.count, sequence.keys.count)
            heads = tensors.query_heads
        grid = _Grid(k.let("block_rows", grid.rows), k.let("line_tasks", grid.line), k.let("head_tasks", grid.tasks))
        tasks = k.let("tasks", heads * grid.tasks)
        first = k.let("first_task", place * (tasks // self.blocks) + minimum(place, tasks % self.blocks))
        return Deal(sequence, grid, Piece(first, k.let("my_tasks", ceil_div(tasks - place, self.blocks))))

    @contextlib.contextmanager
    def each_deal(self) -> Iterator[Deal]:
        k, tensors = self.k, self.tensors
        if not tensors.shape_class.ragged:
            yield self._deal(None, BLOCK_IDX)
            return
        k.comment("Each sequence's tasks start at the block where those before would end, at the planned length.")
        with k.loop("sequence", tensors.batch) as index:
            first_block = index * self._sequence_tasks % self.blocks
            place = k.let("place", (BLOCK_IDX + self.blocks - first_block) % self.blocks)
            yield self._deal(tensors.sequence(index), place)

    def _priced_tasks(self, deal: Deal) -> tuple[Num, Num]:
        """The tasks in one deal of the slowest block, and of the average one."""
        deals = 1 if deal.sequence is None else self.tensors.batch
        mean = self._planned_tasks / self.k.block_dim
        return ceil_div(self._planned_tasks, self.k.block_dim) / deals, mean / deals

    def each_turn(self, deal: Deal, lag: int = 0) -> contextlib.AbstractContextManager[Num]:
        """A turn for each task of the deal, and `lag` more."""
        busiest, mean = self._priced_tasks(deal)
        return self.k.loop("turn", deal.run.count + lag, busiest + lag, mean + lag)

    @contextlib.contextmanager
    def task(self, deal: Deal, index: Num, lag: int = 0) -> Iterator[Task]:
        """This block's task with that index, if there is one and it has keys. `lag` is that of the loop around it."""
        k = self.k
        busiest, _ = self._priced_tasks(deal)
        in_run = k.when(every(index >= 0, index < deal.run.count), busiest / (busiest + lag))
        with in_run if lag else contextlib.nullcontext():
            task = self._locate(deal, index)
            with k.when(task.keys.count > 0, self._real_share) if self._causal else contextlib.nullcontext():
                yield task

    def _locate(self, deal: Deal, index: Num) -> Task:
        k, tensors, grid = self.k, self.tensors, deal.grid
        number = k.let("task", deal.run.start + index)
        head_number = k.let("head_number", number // grid.tasks)
        sequence = deal.sequence or tensors.sequence(k.let("batch_index", head_number // tensors.query_heads))
        key_head = k.let("key_head", head_number // tensors.group % tensors.heads)
        head = QueryHead(sequence.number, key_head, k.let("member", head_number % tensors.group))
        queries, keys = sequence.queries.count, sequence.keys.count
        row = k.let("line", number % grid.tasks // grid.line)
        step = k.let("place_in_line", number % grid.tasks % grid.line)
        if self._joins_rows:
            short_steps = k.let("short_steps", self._steps(row, queries, keys))
            row = k.let("block_row", where(step < short_steps, row, grid.rows - 1 - row))
            step = k.let("block_column", where(step < short_steps, step, step - short_steps))

        first_query = k.let("query_start", row * self.block_m)
        mean_height = tensors.busy_queries / ceil_div(tensors.busy_queries, self.block_m)
        height = k.let("query_count", minimum(self.block_m, queries - first_query), mean_height, self.block_m)
        seen = self._seen_keys(row, queries, keys)
        width = minimum(self.block_n, seen.count - step * self.block_n)
        width = k.let("key_count", width, self._mean_keys / self.mean_steps, self.block_n)
        first_key = k.let("key_start", seen.start + step * self.block_n)
        return Task(sequence, head, Piece(first_query, height), Piece(first_key, width), k.let("slot", index % SLOTS))
