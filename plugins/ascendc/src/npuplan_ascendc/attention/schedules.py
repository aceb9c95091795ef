"""Two schedules. In "rows" a task takes all the keys of its rows; in "split_keys" tasks share them and then merge.

A step has four stages: scores (cube), weights (vector), their product with the values (cube), and the running sum
(vector). Each core starts a step's first stage before it ends the step before, so neither waits for the other.
"""

from __future__ import annotations

import functools

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, negate, where
from npuplan.program import Buffer, Kernel, View
from npuplan.target import Target
from npuplan_ascendc import transfer
from npuplan_ascendc.attention import softmax, stock
from npuplan_ascendc.attention.form import Form
from npuplan_ascendc.attention.links import ToCube, ToVector, is_direct
from npuplan_ascendc.attention.softmax import STATE
from npuplan_ascendc.attention.tensors import Tensors
from npuplan_ascendc.attention.work import Step, Task, Work
from npuplan_ascendc.contraction.channel import my_rows
from npuplan_ascendc.contraction.cube import Cube, Panel, deepest, require_cube
from npuplan_ascendc.contraction.rows import Rows, convert
from npuplan_ascendc.cube_instructions.fractals import SIDE
from npuplan_ascendc.cube_instructions.row_functions import HIDDEN, LANES

MAX_DEPTH = 1024
MAX_KEYS = 2**22  # with a causal mask: float32 holds each key's number and a half
_SPLIT_FROM = 256  # fewer keys do not repay the barrier


class _Attention:
    def __init__(self, name: str, form: Form, target: Target) -> None:
        k = self.k = Builder(name, target, "mix")
        t = self.t = Tensors(k, form)
        w = self.w = Work(k, t, name == "split_keys")
        k.require(maximum(t.depth, t.value_depth) <= MAX_DEPTH, f"heads of depth {MAX_DEPTH} or less")
        if form.causal:
            k.require(maximum(t.keys, t.run) <= MAX_KEYS, f"at most {MAX_KEYS:,} keys and queries under a causal mask")
        self.height, half = align_up(w.block_m, SIDE), ceil_div(w.block_m, 2)
        self.rows = Rows(k, half)
        self.pitch, widest = self.rows.pitch(t.value_depth), maximum(w.block_n, align_up(t.value_depth, SIDE))

        self.queries = k.queue("query_queue", "A1", form.dtype, self.height * align_up(t.depth, SIDE), 2)
        deep = align_up(maximum(t.depth, t.value_depth), SIDE)
        self.panels = k.queue("panel_queue", "B1", form.dtype, w.block_n * deep, 3)
        l0a, l0b = (target.soc.memories[each] // (2 * dtypes.size(form.dtype)) for each in ("L0A", "L0B"))
        self.cube = Cube(k, form.dtype, "float32", l0a, l0b, self.height * widest)

        tile = half * self.rows.pitch(widest)
        self.loads = k.queue("tile_queue", "VECIN", "float32", tile, 2) if not is_direct(k) or w.split else None
        self.stores = k.queue("result_queue", "VECOUT", form.dtype, tile * (1 + w.split), 2)
        via = None if is_direct(k) else self.loads
        self.scores = ToVector(self.rows, "scores", 0, w.block_m, w.block_n, via)
        self.weights = ToCube(self.rows, form.dtype, 3, w.block_m, w.block_n)
        self.products = ToVector(self.rows, "products", 6, w.block_m, t.value_depth, via)
        self.softmax = softmax.Softmax(self.rows, t.scale, w.block_n, form.causal)
        self.total = k.buf("total", "float32", half * self.pitch)
        self.states, self.factors = k.buf("states", "float32", 2 * STATE), k.buf("factors", "float32", 4 * LANES)
        if w.split:
            self.partial = k.workspace("partial_sums", "float32", w.tasks * w.block_m * t.value_depth)
            self.partial_states = k.workspace("partial_states", "float32", w.tasks * 4 * LANES)
            self.state_stores = k.queue("state_out_queue", "VECOUT", "float32", 2 * LANES)
            self.state_loads = k.queue("state_in_queue", "VECIN", "float32", 2 * LANES, 2)

        heads_in_wave = ceil_div(k.block_dim, w.per_head * w.splits) + 1
        between = heads_in_wave * t.keys * (t.depth + t.value_depth) * dtypes.size(form.dtype)
        for tensor in (t.key, t.value):
            k.sweeps(tensor.view, maximum(w.per_head * w.splits / k.block_dim, 1), between)

    def write(self) -> Builder:
        with self.k.section("cube"):
            self._cube()
        with self.k.section("vector"):
            self._vector()
        if self.w.split:
            self.k.SyncAll()
            with self.k.section("vector"):
                self._merge()
        return self.k

    def _panel(self, step: Step, of_keys: bool) -> Panel:
        k, t, task = self.k, self.t, step.task
        tensor, depth = (t.key, t.depth) if of_keys else (t.value, t.value_depth)
        place = tensor.at(task.batch, task.head, step.first_key)
        k.CopyNdToNz(loaded := k.alloc(self.panels), place, step.keys, depth, tensor.row, self.w.block_n)
        k.enque(loaded)
        return Panel(k.deque(self.panels), self.w.block_n, not of_keys)

    def _cube(self) -> None:
        k, t, w = self.k, self.t, self.w
        depth = functools.partial(deepest, k.target, t.form.dtype, w.block_m)
        self.weights.channel.open()
        with w.each_task() as (task, real):
            loaded = k.alloc(self.queries)
            with t.runs(t.query, task.batch, task.head, task.first_row, task.rows, real) as (place, before, rows):
                k.CopyNdToNz(loaded[before * SIDE], place, rows, t.depth, t.query.row, self.height)
            k.enque(loaded)
            query = Panel(k.deque(self.queries), self.height)
            with w.each_step(task, real) as index:
                with k.when(real, 1):
                    k.comment("Scores: the queries times this step's keys.")
                    keys = self._panel(step := w.step(task, index), of_keys=True)
                    self.cube.multiply(query, keys, task.rows, step.keys, t.depth, depth(w.block_n))
                    k.free(keys.view)
                    self.scores.send(self.cube, step.slot, task.rows, step.keys)
                with w.step_before(task, index) as step:
                    k.comment("The step before: its weights times its values.")
                    values, rows = self._panel(step, of_keys=False), step.task.rows
                    with self.weights.receive(step.slot, rows, step.keys) as weights:
                        self.cube.multiply(weights, values, rows, t.value_depth, step.keys, depth(t.value_depth))
                    k.free(values.view)
                    self.products.send(self.cube, step.slot, rows, t.value_depth)
            k.free(query.view)
        self.scores.channel.close()
        self.products.channel.close()

    def _vector(self) -> None:
        k, w = self.k, self.w
        self.scores.channel.open()
        self.products.channel.open()
        self.softmax.prepare()
        with w.each_task() as (task, real), w.each_step(task, real) as index:
            with k.when(real, 1):
                k.comment("Weights: exp(score - running maximum), not yet normalised.")
                self._weigh(w.step(task, index))
            with w.step_before(task, index) as step:
                k.comment("The step before: shrink the running sum to the new maximum, and add its product.")
                self._add(step)
        self.weights.channel.close()

    def _kept(self, step: Step) -> tuple[View, View]:
        """The task's state and the step's factors. The next of each is written before these are last read."""
        turn = step.task.turn % 2
        return self.states[turn * STATE], self.factors[(2 * turn + step.number % 2) * LANES]

    def _weigh(self, step: Step) -> None:
        k, t, w, task = self.k, self.t, self.w, step.task
        (first, rows), (state, factors), mask = my_rows(k, task.rows), self._kept(step), None
        query = k.let("first_query", (task.first_row + first) % t.run) if t.form.causal else 0
        with w.once_a_task(eq(step.number, 0)):
            softmax.reset(k, state)
            if t.form.causal:
                self.softmax.set_limits(state[2 * LANES], query, t.run, t.keys)
        if t.form.causal:
            earliest = where(query + rows > t.run, 0, query)
            hides = k.let("hides_keys", step.first_key + step.keys > earliest + t.keys - t.run + 1)
            mask = hides, minimum(maximum(minimum(w.block_m, t.run) / w.block_n, 1) / w.mean_steps, 1)
        weights = k.alloc(self.stores)
        with self.scores.receive(step.slot, first, rows, step.keys, HIDDEN) as scores, k.when(rows > 0, 1):
            self.softmax.step(weights, scores, state, factors, rows, step.keys, step.first_key, mask)
        k.enque(weights)
        self.weights.send(weights := k.deque(self.stores), step.slot, first, rows, step.keys)
        k.free(weights)

    def _add(self, step: Step) -> None:
        k, w, task = self.k, self.w, step.task
        (first, rows), (state, factors) = my_rows(k, task.rows), self._kept(step)
        with self.products.receive(step.slot, first, rows, self.t.value_depth) as product, k.when(rows > 0, 1):
            self.rows.pad(product, 0, rows, self.t.value_depth)
            with w.once_a_task(eq(step.number, 0)):
                convert(k, self.total, product, rows * self.pitch)
            with k.when(step.number > 0, 1 - 1 / w.mean_steps):
                self.rows.scale(self.total, factors, rows, self.pitch, product)
        with w.once_a_task(every(eq(step.number, task.steps - 1), rows > 0)):
            if w.split:
                self._store_part(task, state, first, rows)
            else:
                self._store(state, task.batch, task.head, task.first_row + first, rows)

    def _store(self, state: View, batch: Num, head: Num, first_row: Num, rows: Num) -> None:
        k, t, sums, scratch = self.k, self.t, state[LANES], state[2 * LANES]
        k.comment("Normalise. A row's sum is at least 1, unless it saw no key.")
        k.Maxs(sums, sums, 0.5, rows)
        k.Duplicate(scratch, 1.0, rows)
        k.Div(scratch, scratch, sums, rows)
        self.rows.scale(self.total, scratch, rows, self.pitch)
        convert(k, result := k.alloc(self.stores), self.total, rows * self.pitch)
        k.enque(result)
        result = k.deque(self.stores)
        with t.runs(t.output, batch, head, first_row, rows) as (place, before, count):
            transfer.copy_out(k, place, result[before * self.pitch], t.value_depth, count, t.output.row, self.pitch)
        k.free(result)

    def _part(self, task: Num, first: Num) -> tuple[View, View]:
        """Where a vector core's rows of a task's running sum and state lie in the workspace."""
        sums = self.partial[(task * self.w.block_m + first) * self.t.value_depth]
        return sums, self.partial_states[(2 * task + minimum(first, 1)) * 2 * LANES]

    def _store_part(self, task: Task, state: View, first: Num, rows: Num) -> None:
        k, depth = self.k, self.t.value_depth
        tiles: list[tuple[Buffer, View, Num, Num, Num]] = [
            (self.stores, self.total, rows, depth, self.pitch),
            (self.state_stores, state, 2, LANES, LANES),
        ]
        for place, (queue, tile, count, columns, pitch) in zip(self._part(task.number, first), tiles, strict=True):
            result = k.alloc(queue)
            convert(k, result.reinterpret("float32"), tile, count * pitch)
            k.enque(result)
            result = k.deque(queue)
            transfer.copy_out(k, place, result.reinterpret("float32"), columns, count, columns, pitch)
            k.free(result)

    def _merge(self) -> None:
        k, w, depth, state = self.k, self.w, self.t.value_depth, self.states
        assert self.loads
        k.comment("Merge the parts of each tile, each weighed by exp(its maximum - the largest).")
        with k.spread("tile", w.tiles) as tile:
            batch, head, first_row, height = w.locate(tile)
            first, rows = my_rows(k, height)
            with k.when(rows > 0, 1):
                softmax.reset(k, state)
                k.Duplicate(self.total, 0.0, rows * self.pitch)
                with k.loop("part", w.splits) as part:
                    sums, theirs = self._part(tile * w.splits + part, first)
                    transfer.copy_in(k, loaded := k.alloc(self.state_loads), theirs, 2 * LANES)
                    k.enque(loaded)
                    transfer.copy_in(k, loaded := k.alloc(self.loads), sums, depth, rows, depth, self.pitch)
                    k.enque(loaded)
                    theirs, sums = k.deque(self.state_loads), k.deque(self.loads)
                    self.rows.pad(sums, 0, rows, depth)
                    softmax.raise_maxima(k, state, theirs, self.factors, rows)
                    k.Sub(theirs, theirs, state, rows)
                    k.Exp(theirs, theirs, rows)
                    k.MulAddDst(state[LANES], theirs[LANES], theirs, rows)
                    self.rows.scale(sums, theirs, rows, self.pitch)
                    self.rows.scale(self.total, self.factors, rows, self.pitch, sums)
                    k.free(theirs)
                    k.free(sums)
                self._store(state, batch, head, first_row + first, rows)


def _empty(form: Form, target: Target) -> Kernel:
    """With no keys the output is zeros."""
    k = Builder("empty", target)
    output = Tensors(k, form).output.view
    if form.empty == "keys":
        size, zeros = 8192, k.queue("zero_queue", "VECOUT", form.dtype, 8192)
        k.block_dim = minimum(ceil_div(output.buffer.elements, size), target.soc.vector_cores)
        k.Duplicate(tile := k.alloc(zeros), 0, size)
        k.enque(tile)
        tile = k.deque(zeros)
        with k.spread("tile", ceil_div(output.buffer.elements, size)) as index:
            start, count = k.chunk("tile", index, output.buffer.elements, size)
            transfer.copy_out(k, output[start], tile, count)
        k.free(tile)
    return k.finish()


def kernels(form: Form, target: Target) -> list[Kernel]:
    if not target.arch.facts["split_cores"]:
        raise UnsupportedError(
            f"the attention schedules overlap separate cube and vector cores, which {target.arch.npu_arch} does not "
            "have; plan BatchMatMul, Softmax and BatchMatMul instead"
        )
    if dtypes.size(form.dtype) != 2:
        raise UnsupportedError(f"attention is scheduled for float16 and bfloat16, not {form.dtype}")
    require_cube(target, form.dtype, "float32")
    if form.empty:
        return [_empty(form, target)]
    whole, split = (_Attention(name, form, target) for name in ("rows", "split_keys"))
    t = whole.t
    idle = t.batch * t.heads * ceil_div(t.rows, 32) * 2 <= target.soc.cube_cores
    vendor = stock.splits_keys(t)
    return [
        whole.write().finish(stock=negate(vendor)),
        split.write().finish(every(idle, t.keys >= _SPLIT_FROM), vendor),
    ]
