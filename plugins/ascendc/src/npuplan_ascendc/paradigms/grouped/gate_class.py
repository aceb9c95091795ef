"""Recognises a gate after a product: the halves of each row are combined, and then scaled by their largest value."""

from __future__ import annotations

from typing import NamedTuple

from npuplan.graph import Graph, before_reshapes, needed
from npuplan_ascendc import lowering

HALVES = 2


class Gate(NamedTuple):
    """Steps of the graph, in order. The ways between them are pointwise."""

    whole: int  # which is cut in two
    halves: tuple[int, ...]
    combined: int  # of the halves; a row of it stays in UB
    magnitudes: int
    peak: int  # their maximum along a row
    factor: int  # one for each row, from the peak
    result: int  # the first output, from `combined` and `factor`
    scale: int  # the second output: one for each row, from the peak


def _follows_from(graph: Graph, index: int, sources: set[int]) -> bool:
    """Whether a step is a pointwise function of `sources` and constants."""
    way = set(needed(graph.steps, [index], sources))
    return all(graph.steps[each].kind in lowering.POINTWISE for each in way - sources)


def find_gate(graph: Graph) -> Gate | None:
    steps = graph.steps
    halves = [index for index, step in enumerate(steps) if step.kind == "split"]
    peaks = [index for index, step in enumerate(steps) if step.kind == "reduce_max"]
    if len(halves) != HALVES or len(peaks) != 1 or len(graph.outputs) != 2:
        return None
    halves.sort(key=lambda index: steps[index].attrs.part)
    (whole,) = steps[halves[0]].inputs
    cuts = [(steps[each].inputs, *steps[each].attrs) for each in halves]
    (peak,) = peaks
    if cuts != [((whole,), 1, HALVES, part) for part in range(HALVES)] or steps[peak].attrs.axes != (1,):
        return None

    result = graph.outputs[0]
    scale = before_reshapes(steps, graph.outputs[1])
    (magnitudes,) = steps[peak].inputs
    # Where the row meets its peak again, one operand is the row and the other is the factor.
    for index in needed(steps, [result], {peak, *halves}):
        operands = steps[index].inputs
        factors = [each for each in operands if peak in needed(steps, [each], {peak})]
        if len(operands) == 2 and len(factors) == 1 and not _follows_from(graph, index, {peak}):
            (factor,) = factors
            (combined,) = set(operands) - {factor}
            break
    else:
        return None
    ways = (
        (combined, set(halves)),
        (magnitudes, {combined}),
        (factor, {peak}),
        (scale, {peak}),
        (result, {combined, factor}),
    )
    in_float32 = all(steps[each].dtype == "float32" for each in (whole, combined, magnitudes, factor))
    if not in_float32 or not all(_follows_from(graph, index, sources) for index, sources in ways):
        return None
    return Gate(whole, tuple(halves), combined, magnitudes, peak, factor, result, scale)
