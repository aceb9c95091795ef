"""One-element inputs and what is computed from them alone, made once before a kernel's loop."""

from collections.abc import Sequence

from npuplan import dtypes
from npuplan.expr import Num
from npuplan.program import View
from npuplan_ascendc import lowering
from npuplan_ascendc.paradigms.pointwise import spread
from npuplan_ascendc.paradigms.pointwise.hoisting import Operands
from npuplan_ascendc.paradigms.pointwise.schedule_builder import ScheduleBuilder, Values
from npuplan_ascendc.paradigms.pointwise.shape_class import Source
from npuplan_ascendc.tiles import Strided


def values(builder: ScheduleBuilder, scratch: lowering.Scratch, operands: Operands) -> Values:
    """Every single value that later steps read."""
    found = loaded(builder, scratch, operands.single_inputs)
    if operands.single_group:
        views = builder.hoist(scratch, operands.single_group, singles={}, position=[], count=1, most=1)
        found |= {step: _operand(builder, scratch, step, view, view.name) for step, view in views.items()}
    return found


def loaded(builder: ScheduleBuilder, scratch: lowering.Scratch, sources: Sequence[Source]) -> Values:
    """One-element inputs."""
    streams = builder.in_streams(dict.fromkeys(sources, 1))
    with streams.reading([Strided(builder.input_at(source), 1) for source in sources]) as views:
        return {
            source.step: _operand(builder, scratch, source.step, view, builder.name(source))
            for source, view in zip(sources, views, strict=True)
        }


def _operand(builder: ScheduleBuilder, scratch: lowering.Scratch, step: int, view: View, name: str) -> View | Num:
    """The first element of `view`, as a scalar operand or as a tile filled once."""
    k = builder.k
    size = scratch.elements
    if view.dtype in ("float16", "float32") and dtypes.is_float(builder.steps[step].dtype):
        scalar: Num = k.GetValue(view)
        return scalar
    if spread.can_fill(builder.arch, view.dtype):
        tile = k.buf(f"{name}_tile", spread.held_as(builder.arch, "Duplicate", view.dtype), size)
        spread.fill(k, tile, spread.movable(k, "Duplicate", view, count=1, most=1), size)
    else:
        tile = k.buf(f"{name}_tile", view.dtype, size)
        table = spread.Table(k, scratch, name, view.dtype, extents=[size], strides=[0], count=size)
        table.spread(tile, spread.movable(k, "Gather", view, count=1, most=1), size)
    return tile
