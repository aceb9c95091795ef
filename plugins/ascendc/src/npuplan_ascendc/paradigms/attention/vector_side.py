"""The vector cores' program: each step's weights, and then the running sum of an earlier step."""

from __future__ import annotations

from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, negate, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.row_functions import HIDDEN, LANES
from npuplan_ascendc.paradigms.attention.masks import Masks, edge_share
from npuplan_ascendc.paradigms.attention.softmax import Softmax, State
from npuplan_ascendc.paradigms.attention.tensors import Rows
from npuplan_ascendc.paradigms.attention.work import Step, Work
from npuplan_ascendc.tiles import InStream, OutStream, Piece, Strided, consuming, waves
from npuplan_ascendc.tiles.copies import copy_out
from npuplan_ascendc.tiles.cube_vector_channels import VECTOR_CORES, has_direct_paths, my_rows
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, RowCalls, fill_padding, pitch_of

_BAND = 8192  # elements in UB at a time, of a tile that comes from GM; our choice, a sixth of UB on 2201
# Running sums of over a third of UB, such as those of 128 rows of depth 512, leave room only for smaller bands.
_ROOMY_SUMS = 16384  # elements; a quarter as many beside the buffers of split keys or of a given mask
_SMALL_BAND = 4096  # elements
_SMALL_BAND_ROWS = 16


class VectorSide:
    def __init__(self, work: Work) -> None:
        k, tensors, tiling = work.k, work.tensors, work.tiling
        self.k = k
        self.work = work
        self.tensors = tensors
        height = ceil_div(tiling.block_m, VECTOR_CORES)
        pitch = pitch_of(tensors.value_depth)
        self.band: Num | None = None
        self.loads: InStream | None = None
        if has_direct_paths(k.target):
            elements = height * maximum(pitch_of(tiling.block_n), pitch)
            self.calls = RowCalls(k, LANES)
            if work.split:
                self.loads = InStream(k, "tile", "float32", elements, buffers=2)
        else:
            has_more_streams = work.split or tensors.mask is not None
            is_roomy = height * pitch <= (_ROOMY_SUMS // 4 if has_more_streams else _ROOMY_SUMS)
            is_crowded = every(negate(is_roomy), pitch * BLOCK_LANES <= _SMALL_BAND)
            elements = self.band = where(is_crowded, _SMALL_BAND, _BAND)
            self.calls = RowCalls(k, where(is_crowded, _SMALL_BAND_ROWS, LANES))
            # Adding a product is too short to hide the next load of scores, unless that has a third buffer.
            has_room = every(height * pitch <= _BAND, not has_more_streams)
            self.loads = InStream(k, "tile", "float32", elements, buffers=where(has_room, 3, 2))
        stored = elements
        self._stored_band: Num | None = None
        if work.split:  # a part's sums leave as float32, which takes twice the room
            stored = 2 * elements
        elif self.band is None:  # deep rows leave a few at a time, which makes room for a higher tile
            stored = maximum(align_up(height, BLOCK_LANES) * pitch_of(tiling.block_n), BLOCK_LANES * pitch)
            self._stored_band = stored
        self.stores = OutStream(k, "result", tensors.shape_class.dtype, stored, buffers=2)
        self.masks = Masks(self.calls, tensors, tiling.block_n, elements, caps_late=not self.calls.in_registers)
        self.softmax = Softmax(self.calls, tensors.scale, self.masks)
        self.total = k.buf("total", "float32", height * pitch)
        self._in_flight = work.lag + 1  # steps, and so at most as many tasks
        self.states = k.buf("states", "float32", self._in_flight * State.ELEMENTS)
        self.factors = k.buf("factors", "float32", self._in_flight * LANES)
        self.pitch = k.let("value_pitch", pitch)

    def write(self) -> None:
        k, work = self.k, self.work
        work.scores.channel.open()
        work.products.channel.open()
        self.softmax.prepare()
        self.masks.prepare()
        with work.each_task() as (task, is_real), work.each_step(task, is_real) as step:
            with k.when(is_real, 1), k.stage("ComputeWeights"):
                k.comment("Weights: exp(score - running maximum), not yet normalised.")
                self._weigh(step)
            with work.lagging_step(step) as earlier, k.stage("AddProduct"):
                k.comment("An earlier step: shrink the running sum to the new maximum, and add its product.")
                self._add(earlier)
        work.weights.channel.close()

    def _statistics(self, step: Step) -> tuple[State, View]:
        """The task's state and the step's factors."""
        task_slot = step.task.wave % self._in_flight
        step_slot = step.serial % self._in_flight
        state = State(self.states[self.k.let("state_start", task_slot * State.ELEMENTS)])
        return state, self.factors[self.k.let("factors_start", step_slot * LANES)]

    def _weigh(self, step: Step) -> None:
        k, work, task = self.k, self.work, step.task
        mine = my_rows(k, task.rows.count)
        state, factors = self._statistics(step)
        my_queries = self.masks.queries(task.rows.part(mine))
        with work.once_a_task(eq(step.number, 0)), k.stage("StartTask"):
            state.reset(k)
            self.masks.set_limits(state.scratch, my_queries)
        share = edge_share(minimum(work.tiling.block_m, my_queries.length), work.tiling.block_n, work.mean_steps)
        edges = self.masks.edges(step.keys, my_queries, share)
        pitch = work.score_pitch(step)
        with (
            work.with_keys(step),
            work.scores.channel.reading(step.slot),
            work.weights.channel.writing(step.slot),
            self.calls.bands(mine.count, pitch_of(work.tiling.block_n), self.band) as band,
        ):
            rows = Piece(mine.start + band.start, band.count)
            with work.scores.rows(self.loads, step.slot, rows, step.keys.count, HIDDEN) as scores:
                self.masks.hide_given(scores, task.rows.part(rows), step.keys)
                with k.stage("Softmax"), self.stores.producing() as weights:
                    self.softmax.step(weights, scores, state, factors, band, step.keys, pitch, edges)
            with self.stores.consuming() as weights:
                work.weights.put(weights, step.slot, rows, step.keys.count)

    def _add(self, step: Step) -> None:
        k, work, task = self.k, self.work, step.task
        depth = self.tensors.value_depth
        mine = my_rows(k, task.rows.count)
        state, factors = self._statistics(step)
        is_last = k.let("last_step", eq(step.number, task.steps - 1))
        with (
            work.with_keys(step),
            work.products.channel.reading(step.slot),
            self.calls.bands(mine.count, self.pitch, self.band) as band,
        ):
            rows = Piece(mine.start + band.start, band.count)
            total = self.total[band.start * self.pitch]
            with work.products.rows(self.loads, step.slot, rows, depth) as product, k.stage("Accumulate"):
                fill_padding(k, product, 0, band.count, depth)
                with work.once_a_task(eq(step.number, 0)):
                    k.Adds(total, product, 0, band.count * self.pitch)
                with k.when(step.number > 0, 1 - 1 / work.mean_steps):
                    self.calls.scale(total, factors[band.start], band.count, self.pitch, product)
            with work.once_a_task(is_last):
                self._end_band(step, rows, total, state.from_row(band.start))
        if self.tensors.shape_class.tasks_may_lack_keys:
            with k.when(eq(step.keys.count, 0), 0), k.stage("EndWithoutKeys"):
                self._end_without_keys(step, mine, state)
        self._end_task(step, is_last, mine, state)

    def _end_without_keys(self, step: Step, mine: Piece, state: State) -> None:
        with self.calls.bands(mine.count, self.pitch, self.band) as band:
            self.k.Duplicate(self.total, 0.0, band.count * self.pitch)
            self._end_band(step, Piece(mine.start + band.start, band.count), self.total, state.from_row(band.start))

    def _end_band(self, step: Step, rows: Piece, total: View, state: State) -> None:
        """After the last step, for some rows of the task."""
        self._store(total, state, step.task.rows.part(rows))

    def _end_task(self, step: Step, is_last: Num, mine: Piece, state: State) -> None:
        """After all the bands of a step. A task that has all of its keys leaves nothing more."""

    def _store(self, total: View, state: State, rows: Rows) -> None:
        k, tensors = self.k, self.tensors
        with k.stage("Normalise"):
            k.comment("Divide each row by its sum, which is at least 1 if it saw any key.")
            if tensors.shape_class.rows_may_lack_keys:
                k.Maxs(state.sums, state.sums, 0.5, rows.count)
            k.Duplicate(state.scratch, 1.0, rows.count)
            k.Div(state.scratch, state.scratch, state.sums, rows.count)
            self.calls.scale(total, state.scratch, rows.count, self.pitch)
        with self.calls.bands(rows.count, self.pitch, self._stored_band) as band:
            with self.stores.producing() as result:
                k.Cast(result, total[band.start * self.pitch], "RINT", band.count * self.pitch)
            with self.stores.consuming() as result, tensors.runs(tensors.output, rows.part(band)) as (run, rows_before):
                copy_out(k, run.start, result[rows_before * self.pitch], run.columns, run.rows, run.pitch, self.pitch)


class SplitVectorSide(VectorSide):
    """Each task leaves its sums and statistics in the workspace, and `merge` joins the parts of a tile."""

    def __init__(self, work: Work) -> None:
        super().__init__(work)
        k, tiling = self.k, work.tiling
        self._sums = k.workspace("partial_sums", "float32", tiling.tasks * tiling.block_m * self.tensors.value_depth)
        self._states = k.workspace("partial_states", "float32", tiling.tasks * VECTOR_CORES * State.STATISTICS)
        self._state_stores = OutStream(k, "state_out", "float32", State.STATISTICS)
        self._state_loads = InStream(k, "state_in", "float32", State.STATISTICS, buffers=2)

    def _sums_of(self, task: Num, rows: Piece) -> Strided:
        depth = self.tensors.value_depth
        return Strided(self._sums[(task * self.work.tiling.block_m + rows.start) * depth], depth, rows.count, depth)

    def _state_of(self, task: Num, mine: Piece) -> Strided:
        vector_core = minimum(mine.start, 1)
        return Strided(self._states[(VECTOR_CORES * task + vector_core) * State.STATISTICS], State.STATISTICS)

    def _end_band(self, step: Step, rows: Piece, total: View, state: State) -> None:
        k = self.k
        with self.stores.producing() as result:
            k.Adds(result.reinterpret("float32"), total, 0, rows.count * self.pitch)
        part = self._sums_of(step.task.number, rows)
        with self.stores.consuming() as result:
            copy_out(k, part.start, result.reinterpret("float32"), part.columns, part.rows, part.pitch, self.pitch)

    def _end_task(self, step: Step, is_last: Num, mine: Piece, state: State) -> None:
        with self.work.once_a_task(is_last), self._state_stores.writing(self._state_of(step.task.number, mine)) as out:
            self.k.Adds(out, state.maxima, 0, State.STATISTICS)

    def merge(self) -> None:
        k, work = self.k, self.work
        state = State(self.states)
        assert self.loads is not None
        k.comment("Merge the parts of each tile, each weighed by exp(its maximum - the largest).")
        with waves.deal(k, "tile", k.let("tiles", work.tiling.tiles), work.blocks) as (_, tile):
            tile_rows = work.locate(tile)
            mine = my_rows(k, tile_rows.count)
            with self.calls.bands(mine.count, self.pitch, self.band) as band:
                rows = Piece(mine.start + band.start, band.count)
                state.reset(k)
                k.Duplicate(self.total, 0.0, band.count * self.pitch)
                with k.loop("part", work.parts) as part:
                    task = tile * work.parts + part
                    self._state_loads.load(self._state_of(task, mine))
                    self.loads.load(self._sums_of(task, rows), self.pitch)
                    with k.stage("AddPart"), consuming([self._state_loads, self.loads]) as (statistics, sums):
                        self._add_part(state, State(statistics).from_row(band.start), sums, band.count)
                self._store(self.total, state, tile_rows.part(rows))

    def _add_part(self, state: State, part: State, sums: View, rows: Num) -> None:
        k = self.k
        fill_padding(k, sums, 0, rows, self.tensors.value_depth)
        state.raise_maxima(k, part.maxima, self.factors, rows)
        weights = part.maxima  # computed in place
        k.Sub(weights, part.maxima, state.maxima, rows)
        k.Exp(weights, weights, rows)
        k.MulAddDst(state.sums, part.sums, weights, rows)
        self.calls.scale(sums, weights, rows, self.pitch)
        self.calls.scale(self.total, self.factors, rows, self.pitch, sums)
