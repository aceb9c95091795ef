"""The schedule of the backward pass. With the scores S = Q K^T and the weights P = softmax(scale * S), a task computes

    cube      S,  dP = dY V^T
    vector    P,  dS = P * (dP - the row's dY . O)
    cube      dQ += dS K,  dK += dS^T Q,  dV += P^T dY

The sums are atomic adds to float32 totals in the workspace, which are rounded at the end.
"""

from __future__ import annotations

import itertools

from npuplan import Target
from npuplan.builder import Builder
from npuplan.program import Kernel
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.attention.backward.cube_side import CubeSide
from npuplan_ascendc.paradigms.attention.backward.shape_class import GradShapeClass
from npuplan_ascendc.paradigms.attention.backward.tensors import GradTensors
from npuplan_ascendc.paradigms.attention.backward.vector_side import VectorSide
from npuplan_ascendc.paradigms.attention.backward.work import Work
from npuplan_ascendc.paradigms.attention.schedules import require_chip, require_sizes, write_zeros


def _blocks(shape_class: GradShapeClass, target: Target) -> Kernel:
    k = Builder("causal" if shape_class.forward.causal else "full", target, "mix")
    tensors = GradTensors(k, shape_class)
    require_sizes(tensors)
    work = Work(k, tensors)
    cube_side, vector_side = CubeSide(work), VectorSide(work)
    with k.section("vector"):
        work.to_vector.open()
        with k.stage("ClearTotals"):
            vector_side.clear_totals()
        with k.stage("ComputeRowTerms"):
            vector_side.compute_row_terms()
    k.SyncAll()
    with k.section("cube"):
        cube_side.write()
    with k.section("vector"):
        vector_side.write_tasks()
    k.SyncAll(mix=True)
    with k.section("vector"), k.stage("RoundTotals"):
        vector_side.round_totals()
    return tiles.finish(k)


def _empty(shape_class: GradShapeClass, target: Target) -> Kernel:
    """With no scores, every gradient is zeros."""
    k = Builder("empty", target)
    gradients = list(itertools.compress(GradTensors(k, shape_class).gradients, shape_class.has_elements))
    if gradients:
        write_zeros(k, [gradient.view for gradient in gradients])
    return tiles.finish(k)


def kernels(shape_class: GradShapeClass, target: Target) -> list[Kernel]:
    require_chip(target, shape_class.forward.dtype)
    schedule = _empty if shape_class.forward.empty else _blocks
    return [schedule(shape_class, target)]
