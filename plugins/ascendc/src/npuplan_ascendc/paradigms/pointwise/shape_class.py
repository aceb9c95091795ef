"""Shape classes: axes of extent 1 are dropped, and neighbours on which the same inputs are broadcast are merged."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from npuplan.expr import Num
from npuplan.graph import Graph, Step
from npuplan.paradigm import Problem
from npuplan.primitives import SPLIT
from npuplan_ascendc.lowering import POINTWISE, needed
from npuplan_ascendc.tiles import Dataflow, input_sizes

Pattern = tuple[bool, ...]  # by merged axis: whether a value varies along it, or is broadcast

_COMPUTED = POINTWISE | {"broadcast_to"}
_CACHED_GRAPHS = 1024  # our choice: more than a model has, and a bound on memory


def own_extents(extents: Sequence[Num], varies: Sequence[bool]) -> list[Num]:
    """The extents of a value before it is broadcast to `extents`."""
    return [extent if varying else 1 for extent, varying in zip(extents, varies, strict=True)]


class Source(NamedTuple):
    """A step whose values come from GM: an input, or one of `parts` equal slices of each of its rows."""

    step: int
    input: int
    varies: Pattern
    part: int = 0
    parts: int = 1

    def strides(self, extents: Sequence[Num]) -> list[Num]:
        """Elements between neighbours along each axis; 0 where it is broadcast."""
        own = own_extents(extents, self.varies)
        own[-1] = own[-1] * self.parts
        return [math.prod(own[axis + 1 :]) if varying else 0 for axis, varying in enumerate(self.varies)]


class ShapeClass(NamedTuple):
    dataflow: Dataflow
    sources: tuple[Source, ...]
    rank: int  # of the merged axes; 0 for an empty output

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.dataflow.steps

    @property
    def splits_inputs(self) -> bool:
        return any(source.parts > 1 for source in self.sources)


def extent_names(rank: int) -> list[str]:
    if rank == 1:
        return ["total"]
    return [*(f"outer{axis}" for axis in range(rank - 2)), "height", "width"]


@functools.lru_cache(maxsize=_CACHED_GRAPHS)
def _loaded_steps(steps: tuple[Step, ...], outputs: tuple[int, ...]) -> tuple[int, ...] | None:
    """The steps that are read from GM, or None if some step is not pointwise."""
    leaves = {i for i, step in enumerate(steps) if step.kind in ("input", "split", "reshape")}
    used = needed(steps, outputs, leaves)
    loaded = tuple(i for i in used if i in leaves)
    views_only_inputs = all(steps[operand].kind == "input" for i in loaded for operand in steps[i].inputs)
    pointwise = all(i in leaves or steps[i].kind in _COMPUTED for i in used)
    return loaded if views_only_inputs and pointwise else None


def _merged_axes(graph: Graph, loaded: Sequence[int], shape: Sequence[Num]) -> tuple[list[Num], list[Source]]:
    """The extents of the merged axes, and each input's pattern over them."""
    extents: list[Num] = []
    by_axis: list[tuple[bool, ...]] = []  # whether each input varies along the axis
    shapes = [graph.shapes[i] for i in loaded]
    for from_end in range(len(shape), 0, -1):  # shapes are aligned at their last axis
        extent = shape[-from_end]
        if extent == 1:
            continue
        varying = tuple(len(each) >= from_end and each[-from_end] != 1 for each in shapes)
        if by_axis and varying == by_axis[-1]:
            extents[-1] *= extent
        else:
            extents.append(extent)
            by_axis.append(varying)
    patterns = zip(*by_axis, strict=True) if extents else [(True,)] * len(loaded)
    tensors = [graph.steps[i].inputs[0] if graph.steps[i].kind == "reshape" else i for i in loaded]
    return extents or [1], list(map(Source, loaded, tensors, patterns))


def _split_axes(graph: Graph, loaded: Sequence[int], shape: Sequence[Num]) -> tuple[list[Num], list[Source]] | None:
    """The same for parts of inputs, as in SwiGlu. None unless all are cut alike."""
    steps = graph.steps
    if any(steps[i].kind != "split" for i in loaded):
        return None
    splits = {i: SPLIT.attrs_of(steps[i]) for i in loaded}
    if len({(split.axis, split.parts, graph.shapes[i]) for i, split in splits.items()}) > 1:
        return None
    axis = splits[loaded[0]].axis
    sources = [Source(i, steps[i].inputs[0], (True, True), split.part, split.parts) for i, split in splits.items()]
    return [math.prod(shape[:axis]), math.prod(shape[axis:])], sources


def normalise(graph: Graph) -> Problem | None:
    loaded = _loaded_steps(graph.steps, graph.outputs)
    if loaded is None or len({graph.shapes[i] for i in graph.outputs}) != 1:
        return None
    shape = graph.shapes[graph.outputs[0]]
    sizes = input_sizes(graph)
    if 0 in shape:
        return Problem(ShapeClass(Dataflow.of(graph), sources=(), rank=0), sizes)
    if any(graph.steps[i].kind == "split" for i in loaded):
        axes = _split_axes(graph, loaded, shape)
    else:
        axes = _merged_axes(graph, loaded, shape)
    if axes is None:
        return None
    extents, sources = axes
    sizes.update(zip(extent_names(len(extents)), extents, strict=True))
    return Problem(ShapeClass(Dataflow.of(graph), tuple(sources), len(extents)), sizes)
