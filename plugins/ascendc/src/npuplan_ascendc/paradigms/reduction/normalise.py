"""From a graph to its shape class, and the sizes that fill in that class's kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from npuplan import dtypes
from npuplan.errors import UnsupportedError
from npuplan.graph import UNROUNDED, Graph, Step, needed
from npuplan.paradigm import Problem
from npuplan.primitives import InputAttrs
from npuplan_ascendc.isa.reducers import WIDE
from npuplan_ascendc.lowering import POINTWISE
from npuplan_ascendc.lowering.ranges import within_int32
from npuplan_ascendc.paradigms.reduction.axes import Axes, Group, Pattern, group_axes, refuse
from npuplan_ascendc.paradigms.reduction.indirect import INDIRECT_KINDS, Resolved, resolve
from npuplan_ascendc.paradigms.reduction.rewriter import Rewriter
from npuplan_ascendc.paradigms.reduction.shape_class import Output, ShapeClass
from npuplan_ascendc.stock.reduction import FAMILIES, Family

_REDUCTIONS = frozenset({"reduce_sum", "reduce_mean", "reduce_max", "reduce_min"})
_KNOWN_KINDS = _REDUCTIONS | POINTWISE | INDIRECT_KINDS | {"input", "reshape"}
_EXACT_IN_WIDE = 2**24  # float32 holds every whole number up to this
_INT32_MAX = 2**31 - 1
_EXACT_IN_ANY_FLOAT_BITS = 8  # even bfloat16 holds every integer of this width


class _Signature(NamedTuple):
    """All of a graph that its shape class depends on. It has no extents, so one analysis serves every size."""

    steps: tuple[Step, ...]
    patterns: tuple[Pattern, ...]
    outputs: tuple[int, ...]
    output_names: tuple[str, ...]
    int64_reduced_as: str
    stock_family: Family
    empty_groups: frozenset[int] = frozenset()


def normalise(graph: Graph) -> Problem | None:
    kinds = {step.kind for step in graph.steps}
    if kinds.isdisjoint(_REDUCTIONS) or not kinds <= _KNOWN_KINDS:
        return None
    resolved = Resolved(graph.steps, {}) if kinds.isdisjoint(INDIRECT_KINDS) else resolve(graph)
    if resolved is None:
        return None
    shapes = graph.shapes
    if "reshape" in kinds and _regroups_elements(graph):
        return None
    pattern_of = {shape: tuple([extent != 1 for extent in shape]) for shape in set(shapes)}
    patterns = tuple([pattern_of[shape] for shape in shapes])
    family = FAMILIES.get(graph.operator, Family.GENERIC)
    int64_as = _int64_reduced_as(graph)
    signature = _Signature(resolved.steps, patterns, graph.outputs, graph.output_names, int64_as, family)
    shape_class, axes = _analyse(signature)
    if any(shapes[one.step][one.axis] != shapes[other.step][other.axis] for one, other in axes.equal):
        raise refuse("a reduced value is spread over an axis that may differ in length from the one it came from")
    extents = [math.prod([shapes[step][axis] for step, axis in group.axes]) for group in axes.groups]
    if 0 in extents:
        empty = frozenset(group for group, extent in enumerate(extents) if extent == 0)
        shape_class, _ = _analyse(signature._replace(empty_groups=empty))
    sizes = dict(zip(shape_class.sizes, extents, strict=False))
    unread = {name: math.prod(shapes[i]) for i, name in shape_class.unread.items()}
    return Problem(shape_class, {**sizes, **unread, **resolved.sizes})


def _regroups_elements(graph: Graph) -> bool:
    """Whether a reshape does more than add or drop axes of extent 1."""
    long_axes = [[extent for extent in shape if extent != 1] for shape in graph.shapes]
    reshapes = [(i, step) for i, step in enumerate(graph.steps) if step.kind == "reshape"]
    return any(long_axes[i] != long_axes[step.inputs[0]] for i, step in reshapes)


def _int64_reduced_as(graph: Graph) -> str:
    """A narrower dtype in which every int64 reduction is sure to be exact, as a count of a mask is.

    Most chips cannot reduce int64, and float32 lets such a count share a kernel with reductions of floats.
    """
    reductions = [step for step in graph.steps if step.kind in _REDUCTIONS]
    of_int64 = [step for step in reductions if step.dtype == "int64"]
    if not of_int64:
        return "int64"
    bounds = within_int32(graph.steps)
    largest = 0
    for step in of_int64:
        (operand,) = step.inputs
        count = math.prod(graph.shapes[operand][axis] for axis in step.attrs.axes)
        if operand not in bounds or not isinstance(count, int) or count == 0:
            return "int64"
        terms = count if step.kind == "reduce_sum" else 1
        largest = max(largest, terms * max(map(abs, bounds[operand])))
    if largest <= _EXACT_IN_WIDE and all(step.dtype != "int32" for step in reductions):
        return WIDE
    return "int32" if largest <= _INT32_MAX else "int64"


class _Layout:
    """The groups of axes with any stand-ins after them, and the two that a tile's rows and columns run along."""

    def __init__(self, axes: Axes, inputs: Sequence[int]) -> None:
        groups = list(axes.groups) or [Group(reduced=False, axes=())]
        column = len(groups) - 1
        row = max((i for i, group in enumerate(groups) if group.reduced != groups[column].reduced), default=None)
        # An input with one value per row is copied as a run, so its values must lie side by side.
        spans = [axes.spans[i] for i in inputs]
        if row is None or any(row in span and column not in span and max(span) > row for span in spans):
            row = len(groups)
            groups.append(Group(reduced=not groups[column].reduced, axes=()))
        self.row = row
        self.column = column
        self.names = _size_names(groups)
        self.real = frozenset(range(len(axes.groups)))
        self.reduced = frozenset(i for i, group in enumerate(groups) if group.reduced)
        self.kept = frozenset(range(len(groups))) - self.reduced

    def with_stand_ins(self, span: frozenset[int]) -> frozenset[int]:
        """Every tensor has the kept stand-ins, and one with a reduced axis has the reduced ones too."""
        stand_ins = self.kept - self.real
        if span & self.reduced:
            stand_ins |= self.reduced - self.real
        return span | stand_ins


def _size_names(groups: Sequence[Group]) -> tuple[str, ...]:
    names = []
    for index, group in enumerate(groups):
        alike = [i for i, each in enumerate(groups) if each.axes and each.reduced == group.reduced]
        kind = "reduced" if group.reduced else "kept"
        if not group.axes:
            names.append("")
        elif len(alike) == 1:
            names.append(kind)
        else:
            names.append(f"{kind}{alike.index(index)}")
    return tuple(names)


@functools.lru_cache(maxsize=1024)
def _analyse(signature: _Signature) -> tuple[ShapeClass, Axes]:
    steps = signature.steps
    used = set(needed(steps, signature.outputs))
    if any(steps[i].dtype == "float64" and steps[i].kind != "input" for i in used):
        raise UnsupportedError("reductions compute floats in float32; cast the float64 tensors to float32 first")
    axes = group_axes(steps, [pattern if i in used else () for i, pattern in enumerate(signature.patterns)])
    if axes.totals and signature.empty_groups:
        axes = _over_nothing(axes, signature)
    layout = _Layout(axes, inputs=[i for i, step in enumerate(steps) if step.kind == "input"])
    rewriter = Rewriter()
    finals = _rewrite(rewriter, signature, axes, layout)

    outputs = []
    for name, step, value in zip(signature.output_names, signature.outputs, finals, strict=True):
        span = axes.spans[step]
        if signature.empty_groups & span:
            outputs.append(Output(name, steps[step].dtype, None))
            continue
        if axes.totals.isdisjoint(needed(steps, [step])):
            if span not in (layout.real, layout.real & layout.kept):
                raise refuse(f"the output {name} has neither all the axes nor just the kept ones")
            span = layout.with_stand_ins(span)
        result = rewriter.output(value, steps[step].dtype, span, shared=finals.count(value) > 1)
        outputs.append(Output(name, steps[step].dtype, result))

    results = [output.step for output in outputs if output.step is not None]
    reduces = any(rewriter.steps[i].kind == "reduce" for i in needed(rewriter.steps, results))
    if layout.column in layout.kept:
        kept_group, reduced_group = layout.column, layout.row
    elif reduces:
        kept_group, reduced_group = layout.row, layout.column
    else:  # only the kept axes are left, so the innermost of them becomes the columns
        kept_group, reduced_group = max(layout.kept & layout.real or layout.kept), layout.column
    shape_class = ShapeClass(
        steps=tuple(rewriter.steps),
        spans=tuple(rewriter.spans),
        outputs=tuple(outputs),
        sizes=layout.names,
        reduced=layout.reduced,
        kept_group=kept_group,
        reduced_group=reduced_group,
        along_rows=reduces and reduced_group == layout.column,
        stock_family=signature.stock_family,
    )
    operands = map(shape_class.operand, shape_class.reductions)
    if shape_class.dtype != WIDE and not all(map(shape_class.fills_tile, operands)):
        raise refuse(f"it reduces a broadcast tensor in {shape_class.dtype} (cast it to {WIDE} first)")
    return shape_class, axes


def _over_nothing(axes: Axes, signature: _Signature) -> Axes:
    """Without rows, each total is a constant. So it is planned as a plain reduction of the axes that it lacks."""
    spans = {axes.spans[i] for i in signature.outputs if signature.empty_groups.isdisjoint(axes.spans[i])}
    has_no_rows = any(not axes.groups[group].reduced for group in signature.empty_groups)
    if len(spans) > 1 or (spans and not has_no_rows):
        raise refuse("it reduces over two sets of axes, of which one is empty")
    kept = spans.pop() if spans else frozenset()
    groups = tuple(group._replace(reduced=i not in kept) for i, group in enumerate(axes.groups))
    return axes._replace(groups=groups, totals=frozenset())


def _rewrite(rewriter: Rewriter, signature: _Signature, axes: Axes, layout: _Layout) -> list[int]:
    """Rewrite every step. Gives the new step that has each output's value, before its last rounding."""
    steps = signature.steps

    def loaded(i: int) -> int:
        return rewriter.add(steps[i]._replace(inputs=()), layout.with_stand_ins(axes.spans[i]))

    def widened(value: int) -> int:
        return rewriter.cast(value, WIDE) if dtypes.is_float(rewriter.steps[value].dtype) else value

    # The inputs come first in both graphs, and so keep their indices.
    inputs = [loaded(i) for i, step in enumerate(steps) if isinstance(step.attrs, InputAttrs)]
    values = [widened(i) for i in inputs]
    unrounded = {}
    for i in range(len(inputs), len(steps)):
        step = steps[i]
        operands = [values[each] for each in step.inputs]
        if step.kind == "input":
            value = widened(loaded(i))
        elif i in axes.totals:
            how = step.kind.removeprefix("reduce_")
            operand = operands[0]
            if not axes.spans[i] and axes.spans[step.inputs[0]] & layout.reduced:  # each row is reduced first
                operand = rewriter.reduce(how, operand, layout.kept, empty=False)
            value = rewriter.total(how, operand, layout.kept)
        elif step.kind == "reshape" or (step.kind in _REDUCTIONS and axes.spans[i] == axes.spans[step.inputs[0]]):
            value = operands[0]
        elif step.kind in _REDUCTIONS:
            value = _rewrite_reduction(rewriter, signature, step, operands[0], layout.kept)
        elif step.kind == "cast" and dtypes.is_float(step.dtype):
            value = unrounded[i] = rewriter.cast(operands[0], WIDE)
            source = steps[step.inputs[0]].dtype
            may_round = dtypes.is_float(source) or dtypes.BITS[source] > _EXACT_IN_ANY_FLOAT_BITS
            if may_round and step.attrs != UNROUNDED:
                value = rewriter.cast(rewriter.cast(value, step.dtype), WIDE)
        else:
            value = rewriter.pointwise(step, operands)
        values.append(value)
    return [unrounded.get(i, values[i]) for i in signature.outputs]


def _rewrite_reduction(
    rewriter: Rewriter, signature: _Signature, step: Step, operand: int, kept: frozenset[int]
) -> int:
    how = step.kind.removeprefix("reduce_")
    empty = bool(signature.empty_groups)
    if step.dtype != "int64" or signature.int64_reduced_as == "int64":
        return rewriter.reduce(how, operand, kept, empty)
    narrow = rewriter.reduce(how, rewriter.cast(operand, signature.int64_reduced_as), kept, empty)
    # By way of int32, which tells the lowering that the steps after it need no 64-bit calls either.
    return rewriter.cast(rewriter.cast(narrow, "int32"), "int64")
