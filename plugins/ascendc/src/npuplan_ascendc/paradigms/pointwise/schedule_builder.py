"""What the pointwise schedules share: the kernel's sizes, knobs and tensors, and one tile's way through UB."""

import math
from collections.abc import Mapping, Sequence

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, ceil_div, maximum, minimum
from npuplan.graph import Step
from npuplan.primitives import COMPARISONS
from npuplan.program import View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.paradigms.pointwise.hoisting import Group
from npuplan_ascendc.paradigms.pointwise.shape_class import ShapeClass, Sink, Source, extent_names
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Axis, InStreams, OutStreams, Slot, Strided, knobs
from npuplan_ascendc.tiles.padding import fill_padding

Values = dict[int, View | Num]  # by step: a tile, or a scalar

_CORE_STEPS = 24  # candidates for the number of cores; our choice
_NEVER_OVERFLOW = COMPARISONS | {"input", "const", "scalar", "where"}  # kinds of step


def even_share(step: Num, steps: int, extent: Num, largest: Num, other_tasks: Num, cores: Num) -> Num:
    """How much of `extent` a tile takes so that the tiles, `other_tasks` times over, fill whole waves of the cores."""
    fewest_waves = ceil_div(ceil_div(extent, largest) * other_tasks, cores)
    waves = knobs.ladder(step, steps, fewest_waves, fewest_waves * 2 + steps)
    return minimum(ceil_div(extent, maximum(waves * cores // other_tasks, 1)), largest)


def compute_into(
    k: Builder,
    scratch: lowering.Scratch,
    steps: Sequence[Step],
    values: Values,
    homes: Sequence[tuple[int, View]],
    count: Num,
) -> None:
    """`homes` pairs a step with a tile for its result. A step may have several."""
    computed = dict(homes)
    lowering.compute(k, scratch, steps, values, computed, count)
    for step, tile in homes:
        if tile is not computed[step]:
            lowering.compute(k, scratch, steps, {step: computed[step]}, {step: tile}, count)


class ScheduleBuilder:
    """A kernel under construction. A position is an index along each of the leading merged axes."""

    def __init__(self, name: str, shape_class: ShapeClass, target: Target) -> None:
        self.k = Builder(name, target)
        self.arch = target.arch
        self.shape_class = shape_class
        self.steps = shape_class.steps
        self.extents: list[Num] = [0]
        if shape_class.rank > 0:
            self.extents = [self.k.size(each) for each in extent_names(shape_class.rank)]
        for size_name in shape_class.size_names:
            self.k.size(size_name)
        self.total: Num = math.prod(self.extents)
        self.granule = lowering.granule(self.steps)
        self.inputs: dict[int, View] = {}
        self.outputs: list[View] = []

    def dtype(self, source: Source) -> str:
        return self.steps[source.step].dtype

    def name(self, source: Source) -> str:
        tensor = self.inputs[source.input].name
        return f"{tensor}_part{source.part}" if source.row is not None else tensor

    @property
    def _tensor_dtypes(self) -> list[str]:
        inputs = [step.dtype for step in self.steps if step.kind == "input"]
        return inputs + [self.steps[i].dtype for i in self.shape_class.results]

    @property
    def stock_line(self) -> int | None:
        """See `stock.line_elements`."""
        return stock.line_elements(self.arch, self._tensor_dtypes, self.shape_class.stock_kind)

    def cores_and_buffers(self, useful_cores: Num) -> tuple[Expr, Expr]:
        stock_cores = stock.cores(self.arch, self._tensor_dtypes, self.total, self.shape_class.stock_kind)
        return knobs.cores_and_buffers(self.k, _CORE_STEPS, useful_cores, stock_cores)

    def declare(self, bypass: Num) -> None:
        """The GM tensors. A broadcast input is read many times, so it never bypasses L2."""
        read_once = [source.input for source in self.shape_class.sources if all(source.varies)]
        self.inputs = self.shape_class.dataflow.declare_inputs(self.k, dict.fromkeys(read_once, bypass))
        sizes = {sink.output: math.prod(self._output_extents(sink)) for sink in self.shape_class.sinks}
        self.outputs = self.shape_class.dataflow.declare_outputs(self.k, *(sizes[place] for place in sorted(sizes)))

    def _output_extents(self, sink: Sink) -> list[Num]:
        return self.extents if sink.row is None else [*self.extents[:-1], sink.row]

    def leading_axes(self, count: int) -> list[Axis]:
        """The first merged axes, of which a task takes one index each."""
        names = extent_names(self.shape_class.rank)
        return [Axis(names[axis], self.extents[axis]) for axis in range(count)]

    def in_streams(self, elements: Mapping[Source, Num], buffers: Num = 1) -> InStreams:
        """Room for so many `elements` of each source, in that order."""
        slots = [Slot(self.name(source), self.dtype(source), count) for source, count in elements.items()]
        return InStreams(self.k, slots, buffers, tiles.must_share(self.arch, "VECIN", len(self.shape_class.sources)))

    def out_streams(self, elements: Num, buffers: Num) -> OutStreams:
        tensors = [self.outputs[sink.output] for sink in self.shape_class.sinks]
        return OutStreams(self.k, [Slot(tensor.name, tensor.dtype, elements) for tensor in tensors], buffers)

    def input_at(self, source: Source, position: Sequence[Num] = ()) -> View:
        offset = sum(index * stride for index, stride in zip(position, source.strides(self.extents), strict=False))
        return self.inputs[source.input][offset + source.start]

    def outputs_at(self, position: Sequence[Num]) -> list[View]:
        """The place of each sink."""
        places = []
        for sink in self.shape_class.sinks:
            extents = self._output_extents(sink)
            offset = sum(index * math.prod(extents[axis + 1 :]) for axis, index in enumerate(position))
            places.append(self.outputs[sink.output][offset + sink.start])
        return places

    def must_fill_padding(self, dtype: str) -> bool:
        """Whether a loaded row of `dtype` can end before its granule does, and what follows it could overflow.

        A load fills whole blocks. Without DataCopyPad, a row's last piece is whole granules.
        """
        can_overflow = any(step.kind not in _NEVER_OVERFLOW for step in self.steps)
        return can_overflow and self.arch.facts.copy_pad and tiles.block(dtype) < self.granule

    def hoist(
        self,
        scratch: lowering.Scratch,
        group: Group,
        singles: Values,
        position: Sequence[Num],
        count: Num,
        most: Num,
        room: Num | None = None,
        pitch: Num | None = None,
    ) -> dict[int, View]:
        """Load `count` values of the group's inputs from `position`, at `most` so many, and compute its results.

        `room` is the size of the results' buffers, where the caller spreads them in place. If they are a row of a
        tile, they are computed up to its `pitch`.
        """
        elements = most + self.granule
        self.k.comment("These steps read only broadcast operands, so they run before the spreading.")
        streams = self.in_streams(dict.fromkeys(group.inputs, elements))
        with streams.reading([Strided(self.input_at(source, position), count) for source in group.inputs]) as loaded:
            values = singles | {source.step: tile for source, tile in zip(group.inputs, loaded, strict=True)}
            if pitch is not None:
                for tile in loaded:
                    if self.must_fill_padding(tile.dtype):
                        fill_padding(self.k, tile, 1, count, pitch)
                count = pitch
            size = elements if room is None else room
            results = {step: self.k.buf("hoisted", dtype, size) for step, dtype in group.results.items()}
            lowering.compute(self.k, scratch, self.steps, values, results, count)
        return results

    def compute(self, scratch: lowering.Scratch, values: Values, results: OutStreams, count: Num) -> None:
        """Produce a tile of each output from `values`."""
        with results.producing() as empty:
            homes = list(zip(self.shape_class.results, empty, strict=True))
            compute_into(self.k, scratch, self.steps, values, homes, count)
