"""The shape class of y[token] = epilogue(the sum over j of term(rows that are picked for [token, j]))."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from npuplan.graph import Graph, Step, before_reshapes, needed
from npuplan.indexed import PICK_ROWS, SUM_PICKED
from npuplan.paradigm import Problem
from npuplan_ascendc.lowering import POINTWISE
from npuplan_ascendc.paradigms.indexed_rows.leaves import input_behind
from npuplan_ascendc.tiles import Dataflow, input_sizes

SUM_DTYPE = "float32"
_CACHED_GRAPHS = 256  # our choice: as many as the planner keeps shape classes


class Pick(NamedTuple):
    """A `pick_rows` step. Every number here and below is the index of a step."""

    step: int
    table: int
    indices: int
    term_major: bool  # the indices lie as terms x tokens
    drops: bool  # an index that names no row drops the whole term


class Weight(NamedTuple):
    """One float32 number for each term of each token."""

    step: int
    tensor: int


class RowSum(NamedTuple):
    flow: Dataflow
    operator: str
    picks: tuple[Pick, ...]
    weights: tuple[Weight, ...]
    term: int
    total: int
    addends: tuple[int, ...]  # the inputs that the epilogue reads, with a row for each token
    empty: bool = False

    @property
    def dropping(self) -> Pick:
        return next(pick for pick in self.picks if pick.drops)


def normalise(graph: Graph) -> Problem | None:
    found = _structure(Dataflow.of(graph), graph.operator)
    if found is None:
        return None
    tokens, terms, width = graph.shapes[found.term]
    if not (
        all(_spreads_alike(graph, pick.step, found.term) for pick in found.picks)
        and all(_spreads_alike(graph, addend, found.total) for addend in found.addends)
        and all(_ones(graph.shapes[weight.step]) == _ones((tokens, terms, 1)) for weight in found.weights)
        and terms != 0
    ):
        return None
    table, _ = graph.steps[found.dropping.step].inputs
    sizes = {"tokens": tokens, "top_k": terms, "width": width, "capacity": graph.shapes[table][0]}
    return Problem(found._replace(empty=0 in (tokens, width)), {**sizes, **input_sizes(graph)})


def _ones(shape: Sequence[object]) -> list[bool]:
    return [extent == 1 for extent in shape]


def _spreads_alike(graph: Graph, operand: int, result: int) -> bool:
    """Whether the operand reaches the result without being broadcast."""
    return _ones(graph.shapes[operand]) == _ones(graph.shapes[result])


@functools.lru_cache(maxsize=_CACHED_GRAPHS)
def _structure(flow: Dataflow, operator: str) -> RowSum | None:
    steps = flow.steps
    totals = [i for i, step in enumerate(steps) if step.custom is SUM_PICKED]
    if len(totals) != 1 or len(flow.outputs) != 1 or steps[totals[0]].dtype != SUM_DTYPE:
        return None
    (total,) = totals
    term, *dropping_operands = steps[total].inputs
    picks = []
    weights = []
    for leaf in _leaves(steps, term):
        if pick := _pick(steps, leaf, drops=list(steps[leaf].inputs) == dropping_operands):
            picks.append(pick)
        elif weight := _weight(steps, leaf):
            weights.append(weight)
        else:
            return None
    addends = [leaf for leaf in _leaves(steps, flow.outputs[0]) if leaf != total]
    if not any(pick.drops for pick in picks) or any(steps[addend].kind != "input" for addend in addends):
        return None
    return RowSum(flow, operator, tuple(picks), tuple(weights), term, total, tuple(addends))


def _leaves(steps: Sequence[Step], result: int) -> list[int]:
    """Where the pointwise steps that give `result` start."""
    others = {i for i, step in enumerate(steps) if step.kind not in POINTWISE}
    return [i for i in needed(steps, [result], others) if i in others]


def _pick(steps: Sequence[Step], index: int, drops: bool) -> Pick | None:
    if steps[index].custom is not PICK_ROWS:
        return None
    table_step, indices_step = steps[index].inputs
    term_major = steps[indices_step].kind == "transpose" and steps[indices_step].attrs.perm == (1, 0)
    if term_major:
        (indices_step,) = steps[indices_step].inputs
    table = input_behind(steps, table_step)
    indices = input_behind(steps, indices_step)
    if table is None or indices is None:
        return None
    return Pick(index, table, indices, term_major, drops)


def _weight(steps: Sequence[Step], index: int) -> Weight | None:
    """A weight is an input, or its cast, that is reshaped to tokens x terms x 1."""
    origin = before_reshapes(steps, index)
    if steps[origin].kind == "cast":
        (origin,) = steps[origin].inputs
    is_weight = steps[index].kind == "reshape" and steps[index].dtype == SUM_DTYPE and steps[origin].kind == "input"
    return Weight(index, origin) if is_weight else None
