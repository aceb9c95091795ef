"""The cube core's program: each step's scores, and then the weighted values of the step before."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from npuplan import dtypes
from npuplan.expr import align_up, maximum
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.paradigms.attention.tensors import Heads
from npuplan_ascendc.paradigms.attention.work import Step, Work
from npuplan_ascendc.tiles import Stream
from npuplan_ascendc.tiles.cube import L0_BUFFERS, Cube, Panel, largest_base_k

_PANEL_BUFFERS = 3  # for keys and values together: one of each in use, and one that loads


def write(work: Work) -> None:
    k, tensors = work.k, work.tensors
    dtype = tensors.shape_class.dtype
    block_n = work.tiling.block_n
    height = align_up(work.tiling.block_m, SIDE)
    deepest = align_up(maximum(tensors.depth, tensors.value_depth), SIDE)
    queries = Stream(k, "query", "A1", dtype, height * align_up(tensors.depth, SIDE), buffers=2)
    panels = Stream(k, "panel", "B1", dtype, block_n * deepest, _PANEL_BUFFERS)
    l0a, l0b = (k.target.soc.memories[memory] // (L0_BUFFERS * dtypes.size(dtype)) for memory in ("L0A", "L0B"))
    cube = Cube(k, dtype, "float32", l0a, l0b, height * maximum(block_n, align_up(tensors.value_depth, SIDE)))
    score_base_k = k.let("score_base_k", largest_base_k(k.target, dtype, height, block_n))
    value_base_k = k.let("value_base_k", largest_base_k(k.target, dtype, height, tensors.value_depth))
    query_rows = k.let("query_rows", height)

    @contextlib.contextmanager
    def panel_of(tensor: Heads, step: Step, transposed: bool) -> Iterator[Panel]:
        keys = replace(step.task.rows, first=step.keys.start, count=step.keys.count)
        with panels.producing() as panel:
            cube.fetch(panel, tensor.at(keys), block_n)
        with panels.consuming() as panel:
            yield Panel(panel, block_n, transposed)

    def score(query: Panel, step: Step) -> None:
        k.comment("Scores: the queries times this step's keys.")
        rows = step.task.rows.count
        with panel_of(tensors.key, step, transposed=False) as keys:
            cube.multiply(query, keys, rows, step.keys.count, tensors.depth, score_base_k, stage="MultiplyByKeys")
        work.scores.send(cube, step.slot, rows, step.keys.count)

    def weigh_values(step: Step) -> None:
        k.comment("The step before: its weights times its values.")
        rows = step.task.rows.count
        with (
            panel_of(tensors.value, step, transposed=True) as values,
            work.weights.receive(step.slot, rows, step.keys.count) as weights,
        ):
            cube.multiply(
                weights, values, rows, tensors.value_depth, step.keys.count, value_base_k, stage="MultiplyByValues"
            )
        work.products.send(cube, step.slot, rows, tensors.value_depth)

    work.weights.channel.open()
    with work.each_task() as (task, is_real):
        with (
            k.stage("LoadQueries"),
            queries.producing() as query,
            tensors.runs(tensors.query, task.rows, is_real) as (run, rows_before),
        ):
            cube.fetch(query[rows_before * SIDE], run, query_rows)
        with queries.consuming() as query, work.each_step(task, is_real) as index:
            with k.when(is_real, 1):
                step = work.step(task, index)
                with k.stage("ComputeScores"):
                    score(Panel(query, query_rows), step)
            with work.step_before(task, index) as step, k.stage("WeighValues"):
                weigh_values(step)
    work.scores.channel.close()
    work.products.channel.close()
