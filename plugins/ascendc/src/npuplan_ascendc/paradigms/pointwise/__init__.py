"""Schedules for graphs in which each output element depends on one element of each input.

`flat` is for equal shapes; `rows` and `packed` broadcast. A graph that slices or joins the last axis has `rows` and
`whole_rows`, which are imported on first use. It may import `lowering`, `tiles` and `stock`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from npuplan import Target
from npuplan.expr import Num, eq, var
from npuplan.graph import Graph
from npuplan.paradigm import Problem
from npuplan.program import Kernel
from npuplan_ascendc import lowering
from npuplan_ascendc.paradigms.pointwise.flat import empty, flat
from npuplan_ascendc.paradigms.pointwise.packed import Packed
from npuplan_ascendc.paradigms.pointwise.rows import Rows
from npuplan_ascendc.paradigms.pointwise.shape_class import ShapeClass, extent_names
from npuplan_ascendc.paradigms.pointwise.shape_class import normalise as normalise_whole
from npuplan_ascendc.paradigms.pointwise.spread import can_fill, can_gather

__all__ = ["ASSUMED", "kernels", "normalise"]

ASSUMED = ("UB bank conflicts do not depend on where the buffers lie",)
_CUTS_AND_JOINS = frozenset({"slice", "strided_slice", "split", "concat"})


def normalise(graph: Graph) -> Problem | None:
    problem = normalise_whole(graph)
    if problem or not any(step.kind in _CUTS_AND_JOINS for step in graph.steps):
        return problem
    from npuplan_ascendc.paradigms.pointwise import parts

    return parts.normalise(graph)


def kernels(shape_class: Any, target: Target) -> Iterable[Kernel]:
    if not isinstance(shape_class, ShapeClass):
        from npuplan_ascendc.paradigms.pointwise import part_schedules

        return part_schedules.kernels(shape_class, target)
    return [_with_overwritable(kernel, shape_class, target) for kernel in _schedules(shape_class, target)]


def _with_overwritable(kernel: Kernel, shape_class: ShapeClass, target: Target) -> Kernel:
    """A tile is loaded before it is stored, so every schedule works in place unless its tiles overlap."""
    apart: Num = 1
    if kernel.name == "rows" and not target.arch.facts.copy_pad:  # a row's last piece backs up over its neighbour
        width = var(extent_names(shape_class.rank)[-1])
        apart = eq(width % lowering.granule(shape_class.steps), 0)
    return replace(kernel, overwritable=tuple((tensor, apart) for tensor in kernel.inputs))


def _schedules(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    if shape_class.rank == 0:
        return [empty(shape_class, target)]
    if shape_class.rank == 1:
        return [flat(shape_class, target)]
    filled = [source for source in shape_class.sources if not source.varies[-1]]
    has_rows = all(can_fill(target.arch, shape_class.steps[source.step].dtype) for source in filled)
    found = [Rows(shape_class, target).kernel()] if has_rows else []
    if (can_gather(target.arch) or not has_rows) and not shape_class.splits_inputs:
        # A tile within one row is a case of `rows`.
        axes = shape_class.rank - 1 if has_rows else shape_class.rank
        found += [Packed(shape_class, target, axis).kernel(has_rows) for axis in range(axes)]
    return found
