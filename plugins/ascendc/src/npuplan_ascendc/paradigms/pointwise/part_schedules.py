"""Which schedules serve a graph that slices or joins the last axis."""

from collections.abc import Iterator
from dataclasses import replace

from npuplan import Target
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, every, maximum, negate
from npuplan.program import Kernel
from npuplan_ascendc.paradigms.pointwise.parts import PartsClass
from npuplan_ascendc.paradigms.pointwise.rows import Rows
from npuplan_ascendc.paradigms.pointwise.spread import can_fill
from npuplan_ascendc.paradigms.pointwise.whole_rows import WholeRows, is_aligned
from npuplan_ascendc.stock import pointwise as stock


def kernels(parts: PartsClass, target: Target) -> Iterator[Kernel]:
    by_columns = _by_columns(parts, target)
    tensors = [tensor for section in parts.sections for tensor in (*section.inputs, *section.outputs)]
    rows_are_short = stock.uses_whole_rows(maximum(*(tensor.width for tensor in tensors), 1)) if by_columns else 1
    aligned = is_aligned(parts)
    variants: dict[bool, Num] = {True: aligned}  # whether parts are whole blocks, and when that variant applies
    if target.arch.facts.copy_pad:
        variants[False] = negate(aligned)
    elif not by_columns:
        variants[True] = 1  # so that a refusal names what it requires
    has_whole_rows = False
    served: Num = 0
    refusal = None
    for in_blocks, applies in variants.items():
        if applies == 0:
            continue
        try:
            yield _whole_rows(parts, target, in_blocks, applies, rows_are_short)
        except UnsupportedError as error:
            refusal = error
        else:
            has_whole_rows = True
            served = maximum(served, applies)
    if by_columns:
        yield replace(by_columns, stock=negate(every(served, rows_are_short)))
    elif refusal and not has_whole_rows:
        raise refusal


def _by_columns(parts: PartsClass, target: Target) -> Kernel | None:
    if not parts.has_column_tiles:
        return None
    shape_class = parts.by_columns()
    filled = [source for source in shape_class.sources if not source.varies[-1]]
    if not all(can_fill(target.arch, shape_class.steps[source.step].dtype) for source in filled):
        return None
    return Rows(shape_class, target).kernel()


def _whole_rows(parts: PartsClass, target: Target, aligned: bool, applies: Num, is_stock: Num) -> Kernel:
    schedule = WholeRows(parts, target, aligned)
    kernel = schedule.kernel(applies, is_stock)
    return replace(kernel, overwritable=tuple((tensor.buffer, 1) for tensor in schedule.overwritable()))
