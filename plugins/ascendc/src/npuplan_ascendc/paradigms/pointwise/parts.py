"""The shape class of a graph that slices or joins the last axis: which part of which row each step reads or writes."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import Num, var
from npuplan.graph import Graph, Shape, Step
from npuplan.paradigm import Problem
from npuplan_ascendc.lowering import POINTWISE, needed
from npuplan_ascendc.paradigms.pointwise.cuts import SLICES, Cut, Cutter, InputRows, NotFusableError
from npuplan_ascendc.paradigms.pointwise.shape_class import Pattern, ShapeClass, Sink, Source, extent_names, merged_axes
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Dataflow, input_sizes

_LAYOUT = SLICES | {"concat", "reshape"}
_MOST_SECTIONS = 3  # each takes a double-buffered queue in each direction; our choice, within every chip's event ids
# Of one row of every tensor. With two buffers and room to compute, longer rows do not fit UB; our choice.
_MOST_ROW_BYTES = 16 * 1024
_GATHERED_SIZES = (2, 4)  # bytes of the elements that every chip's Gather moves


class Rowed(NamedTuple):
    """A tensor as a section sees it."""

    place: int  # among the inputs, or among the outputs
    dtype: str
    varies: Pattern  # over the leading axes
    width: Num


class Part(NamedTuple):
    """Elements of each row of a tensor, and the step whose values they are."""

    step: int
    tensor: Rowed
    start: Num
    stride: int  # 0 repeats one element
    spans_row: bool  # whether its length times its stride is the row's width

    @property
    def is_whole_row(self) -> bool:
        return self.spans_row and self.stride == 1


class Strand(NamedTuple):
    """Parts of one length, which are computed together."""

    length: Num
    reads: tuple[Part, ...]
    writes: tuple[Part, ...]


class Section(NamedTuple):
    """The outputs that have one leading shape, such as query apart from key."""

    extents: tuple[Num, ...]  # of the merged leading axes
    inputs: tuple[Rowed, ...]
    outputs: tuple[Rowed, ...]
    strands: tuple[Strand, ...]


class PartsClass(NamedTuple):
    dataflow: Dataflow
    steps: tuple[Step, ...]  # pointwise, on parts
    sections: tuple[Section, ...]
    size_names: tuple[str, ...]
    stock_is_serial: bool  # see `stock.is_serial`

    @property
    def has_column_tiles(self) -> bool:
        """Whether a copy from or to GM can pick each part, so that a tile need not hold whole rows."""
        if len(self.sections) > 1 or len(self.sections[0].strands) > 1:
            return False
        (strand,) = self.sections[0].strands
        reads_runs = all(part.stride == 1 or part.tensor.width == 1 for part in strand.reads)
        return reads_runs and all(part.stride == 1 for part in strand.writes)

    def by_columns(self) -> ShapeClass:
        """For the `rows` schedule. It needs `has_column_tiles`."""
        (section,) = self.sections
        (strand,) = section.strands
        sources = []
        for number, (step, tensor, start, stride, spans_row) in enumerate(strand.reads):
            source = Source(step, tensor.place, (*tensor.varies, stride == 1))
            is_part = stride == 1 and not spans_row
            sources.append(source._replace(part=number, start=start, row=tensor.width) if is_part else source)
        sinks = tuple(Sink(part.step, part.tensor.place, part.start, part.tensor.width) for part in strand.writes)
        rank = len(section.extents) + 1
        return ShapeClass(self.dataflow, tuple(sources), rank, self.steps, sinks, self.size_names)


class _Sizes:
    """The problem's sizes. Equal positions in a row share one."""

    def __init__(self, cutter: Cutter) -> None:
        self.cutter = cutter
        self.values: dict[str, Num] = {}
        self._by_position: dict[int, Num] = {0: 0, 1: 1}

    def named(self, name: str, value: Num) -> Num:
        self.values[name] = value
        return var(name)

    def position(self, role: str, position: int) -> Num:
        if position not in self._by_position:
            name = f"{role}{len([each for each in self.values if each.startswith(role)])}"
            self._by_position[position] = self.named(name, self.cutter.actual(position))
        return self._by_position[position]

    def part(self, step: int, tensor: Rowed, width: int, cut: Cut) -> Part:
        start = cut.start if cut.start < cut.stride else self.position("start", cut.start)
        return Part(step, tensor, start, cut.stride, spans_row=cut.length * cut.stride == width)


def _section(cutter: Cutter, sizes: _Sizes, leading: Shape, places: Sequence[int], number: int) -> Section:
    """`places` are those of its outputs."""
    parts = {place: cutter.parts(cutter.roots[place]) for place in places}
    results = [step for each in parts.values() for step in each.values()]
    seen = list(dict.fromkeys(cutter.leaves[i].rows for i in needed(cutter.steps, results) if i in cutter.leaves))
    extents, patterns = merged_axes([rows.leading for rows in seen], leading)
    suffix = f"_{number}" if number else ""
    names = extent_names(len(extents) + 1)[:-1]
    axes = tuple(sizes.named(name + suffix, extent) for name, extent in zip(names, extents, strict=True))
    inputs = {
        rows: Rowed(rows.input, cutter.graph.steps[rows.input].dtype, varies, sizes.position("row", rows.width))
        for rows, varies in zip(seen, patterns, strict=True)
    }
    outputs = []
    writes: dict[int, list[Part]] = {}  # by length
    for place, cuts in parts.items():
        root = cutter.roots[place]
        width = cutter.width(root)
        tensor = Rowed(place, cutter.graph.steps[root].dtype, (True,) * len(axes), sizes.position("row", width))
        outputs.append(tensor)
        for cut, step in cuts.items():
            writes.setdefault(cut.length, []).append(sizes.part(step, tensor, width, cut))
    strands = tuple(_strand(cutter, sizes, inputs, length, written) for length, written in writes.items())
    if not number:
        sizes.named("width", cutter.actual(next(iter(writes))))
    return Section(axes, tuple(inputs.values()), tuple(outputs), strands)


def _strand(
    cutter: Cutter, sizes: _Sizes, inputs: Mapping[InputRows, Rowed], length: int, writes: Sequence[Part]
) -> Strand:
    reads = []
    for step in needed(cutter.steps, [part.step for part in writes]):
        if step in cutter.leaves:
            rows, cut = cutter.leaves[step]
            reads.append(sizes.part(step, inputs[rows], rows.width, cut))
    return Strand(sizes.position("length", length), tuple(reads), tuple(writes))


def _takes_whole_rows(section: Section, sizes: Mapping[str, Num]) -> bool:
    """Whether a tile can hold and join a section's rows. A width that is known only at run time is taken to fit."""
    known: dict[Num, Num] = {var(name): value for name, value in sizes.items()}
    tensors = (*section.inputs, *section.outputs)
    row_bytes = sum(known.get(tensor.width, 1) * dtypes.size(tensor.dtype) for tensor in tensors)
    joined = [part.tensor for strand in section.strands for part in strand.writes if not part.is_whole_row]
    fits = not isinstance(row_bytes, int) or row_bytes <= _MOST_ROW_BYTES
    return fits and all(dtypes.size(tensor.dtype) in _GATHERED_SIZES for tensor in joined)


def normalise(graph: Graph) -> Problem | None:
    kinds = [step.kind for step in graph.steps if step.kind != "input"]
    moves = [kind for kind in kinds if kind in _LAYOUT]
    # A lone slice or concat is the layout paradigm's.
    if not moves or len(kinds) == 1 or not all(kind in _LAYOUT or kind in POINTWISE for kind in kinds):
        return None
    empty = [0 in graph.shapes[i] for i in graph.outputs]
    if any(empty):
        return Problem(ShapeClass(Dataflow.of(graph), sources=(), rank=0), input_sizes(graph)) if all(empty) else None
    try:
        cutter = Cutter(graph)
        sizes = _Sizes(cutter)
        by_leading: dict[Shape, list[int]] = {}
        for place, root in enumerate(cutter.roots):
            by_leading.setdefault(graph.shapes[root][:-1], []).append(place)
        if len(by_leading) > _MOST_SECTIONS:
            return None
        sections = [_section(cutter, sizes, *each, number) for number, each in enumerate(by_leading.items())]
    except NotFusableError:
        return None
    is_serial = stock.is_serial(graph.operator)
    parts = PartsClass(Dataflow.of(graph), tuple(cutter.steps), tuple(sections), tuple(sizes.values), is_serial)
    if not parts.has_column_tiles and not all(_takes_whole_rows(section, sizes.values) for section in sections):
        return None
    return Problem(parts, input_sizes(graph) | sizes.values)


def rows_of(section: Section) -> Num:
    return math.prod(section.extents)
