"""The shape class of table[slots[token]] = row(token), for one or more tables."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from npuplan.expr import Num
from npuplan.graph import Graph, before_reshapes, needed
from npuplan.indexed import PLACE_ROWS, SCATTER_ROWS, SORTED_PLACES
from npuplan.paradigm import Problem
from npuplan_ascendc.paradigms.indexed_rows import row_values
from npuplan_ascendc.paradigms.indexed_rows.leaves import input_behind
from npuplan_ascendc.tiles import Dataflow, input_sizes

_CACHED_GRAPHS = 256  # our choice: as many as the planner keeps shape classes


class Write(NamedTuple):
    """A `scatter_rows` or `place_rows` step. Every number is the index of a step."""

    step: int
    rows: int
    table: int | None  # the input that is updated; None for a new tensor


class RowWrites(NamedTuple):
    flow: Dataflow
    operator: str
    writes: tuple[Write, ...]
    slots: int  # the step that all of them take their slots from: an input, or the sorted places
    sorted_keys: int | None  # the input that is sorted to give the slots
    computed: tuple[int, ...]  # the steps that give the rows; none if the rows are inputs
    shared: frozenset[int] = frozenset()  # of those, the inputs with one row for all tokens
    empty: bool = False


def normalise(graph: Graph) -> Problem | None:
    found = _structure(Dataflow.of(graph), graph.operator)
    if found is None:
        return None
    first = graph.steps[found.writes[0].step]
    slots_shape = graph.shapes[first.inputs[1]]
    token_axes = 1 if first.custom is PLACE_ROWS else len(slots_shape)
    token_shape = slots_shape[:token_axes]
    sizes: dict[str, Num] = {"tokens": math.prod(token_shape), "top_k": math.prod(slots_shape[token_axes:])}
    for write in found.writes:
        row_shape = graph.shapes[write.rows][token_axes:]
        if found.computed and (len(row_shape) != 1 or row_shape == (1,)):
            return None
        table_shape = graph.shapes[write.step]
        sizes[row_values.width_name(write.rows)] = math.prod(row_shape)
        sizes[capacity_name(write)] = math.prod(table_shape[: len(table_shape) - len(row_shape)])
    shared = row_values.shared_inputs(graph, found.flow.steps, found.computed, token_shape)
    if shared is None:
        return None
    sizes |= {row_values.width_name(i): graph.shapes[i][-1] for i in found.computed if graph.shapes[i]}
    shape_class = found._replace(shared=shared, empty=0 in slots_shape)
    return Problem(shape_class, {**sizes, **input_sizes(graph)})


def capacity_name(write: Write) -> str:
    """The size that counts the rows of its table."""
    return f"capacity{write.step}"


@functools.lru_cache(maxsize=_CACHED_GRAPHS)
def _structure(flow: Dataflow, operator: str) -> RowWrites | None:
    steps = row_values.with_alternate_columns(flow.steps)
    writes = []
    slot_steps = set()
    for output in flow.outputs:
        step = steps[output]
        if step.custom is SCATTER_ROWS or step.custom is PLACE_ROWS:
            rows, slots, *table = step.inputs
            writes.append(Write(output, rows, next(iter(table), None)))
            slot_steps.add(slots)
    if len(slot_steps) != 1 or len({steps[write.step].kind for write in writes}) != 1:
        return None
    slots = before_reshapes(steps, slot_steps.pop())

    # Sorted places are kept in an output, from which every core then reads them.
    others = [
        before_reshapes(steps, output) for output in flow.outputs if output not in {write.step for write in writes}
    ]
    sorted_keys = None
    if steps[slots].custom is SORTED_PLACES and others == [slots]:
        sorted_keys = input_behind(steps, steps[slots].inputs[0])
    if sorted_keys is None and (others or steps[slots].kind != "input"):
        return None

    are_inputs = all(steps[write.rows].kind == "input" for write in writes)
    computed = () if are_inputs else tuple(needed(steps, [write.rows for write in writes]))
    if not row_values.can_compute(steps, computed):
        return None
    return RowWrites(flow._replace(steps=steps), operator, tuple(writes), slots, sorted_keys, computed)
