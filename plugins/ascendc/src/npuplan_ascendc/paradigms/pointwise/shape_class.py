"""Shape classes: axes of extent 1 are dropped, and neighbours on which the same inputs are broadcast are merged."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from npuplan.expr import Num, var
from npuplan.graph import Graph, Step
from npuplan.paradigm import Problem
from npuplan.primitives import SPLIT
from npuplan_ascendc.lowering import POINTWISE, needed
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Dataflow, input_sizes

Pattern = tuple[bool, ...]  # by merged axis: whether a value varies along it, or is broadcast

_COMPUTED = POINTWISE | {"broadcast_to"}
_CACHED_GRAPHS = 1024  # our choice: more than a model has, and a bound on memory


def own_extents(extents: Sequence[Num], varies: Sequence[bool]) -> list[Num]:
    """The extents of a value before it is broadcast to `extents`."""
    return [extent if varying else 1 for extent, varying in zip(extents, varies, strict=True)]


class Source(NamedTuple):
    """A step whose values come from GM: an input, or a part of each of its rows."""

    step: int
    input: int
    varies: Pattern
    part: int = 0  # tells it from the input's other parts
    start: Num = 0  # of the part, within a row
    row: Num | None = None  # the elements of the input's rows, if this is a part of them

    def strides(self, extents: Sequence[Num]) -> list[Num]:
        """Elements between neighbours along each axis; 0 where it is broadcast."""
        own = own_extents(extents, self.varies)
        if self.row is not None:
            own[-1] = self.row
        return [math.prod(own[axis + 1 :]) if varying else 0 for axis, varying in enumerate(self.varies)]


class Sink(NamedTuple):
    """A step whose values go to GM: an output, or a part of each of its rows."""

    step: int
    output: int  # its place
    start: Num = 0
    row: Num | None = None


class ShapeClass(NamedTuple):
    dataflow: Dataflow
    sources: tuple[Source, ...]
    rank: int  # of the merged axes; 0 for an empty output
    # For a graph whose slices and joins were moved out of it: the steps that are left, their results, and more sizes.
    part_steps: tuple[Step, ...] = ()
    part_sinks: tuple[Sink, ...] = ()
    size_names: tuple[str, ...] = ()
    stock_kind: stock.Kind = stock.Kind.TEMPLATE

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.part_steps or self.dataflow.steps

    @property
    def sinks(self) -> tuple[Sink, ...]:
        return self.part_sinks or tuple(Sink(step, place) for place, step in enumerate(self.dataflow.outputs))

    @property
    def results(self) -> list[int]:
        return [sink.step for sink in self.sinks]

    @property
    def splits_inputs(self) -> bool:
        return any(source.row is not None for source in self.sources)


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


def merged_axes(shapes: Sequence[Sequence[Num]], shape: Sequence[Num]) -> tuple[list[Num], list[Pattern]]:
    """The extents of the merged axes of `shape`, and the pattern over them of each of `shapes`."""
    extents: list[Num] = []
    by_axis: list[tuple[bool, ...]] = []  # whether each input varies along the axis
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
    if not extents:
        return [1], [(True,)] * len(shapes)
    return extents, list(zip(*by_axis, strict=True))


def _whole_axes(graph: Graph, loaded: Sequence[int], shape: Sequence[Num]) -> tuple[list[Num], list[Source]]:
    """The extents of the merged axes, and the sources, for inputs that are at most reshaped."""
    extents, patterns = merged_axes([graph.shapes[i] for i in loaded], shape)
    tensors = [graph.steps[i].inputs[0] if graph.steps[i].kind == "reshape" else i for i in loaded]
    return extents, list(map(Source, loaded, tensors, patterns))


def _split_axes(graph: Graph, loaded: Sequence[int], shape: Sequence[Num]) -> tuple[list[Num], list[Source]] | None:
    """The same for parts of inputs, as in SwiGlu. None unless all are cut alike."""
    steps = graph.steps
    if any(steps[i].kind != "split" for i in loaded):
        return None
    splits = {i: SPLIT.attrs_of(steps[i]) for i in loaded}
    if len({(split.axis, split.parts, graph.shapes[i]) for i, split in splits.items()}) > 1:
        return None
    axis = splits[loaded[0]].axis
    width = var("width")
    sources = [
        Source(i, steps[i].inputs[0], (True, True), split.part, width * split.part, width * split.parts)
        for i, split in splits.items()
    ]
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
        axes = _whole_axes(graph, loaded, shape)
    if axes is None:
        return None
    extents, sources = axes
    sizes.update(zip(extent_names(len(extents)), extents, strict=True))
    shape_class = ShapeClass(Dataflow.of(graph), tuple(sources), len(extents), stock_kind=stock.kind(graph.operator))
    return Problem(shape_class, sizes)
