"""The operator of a function over tensors: its labels come from its graph, and its golden from its calls."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from npuplan.errors import InputError, unknown
from npuplan.formula.parser import parse
from npuplan.ir import graph, promotion
from npuplan.ir.expr import var
from npuplan.ir.primitives.record import Family, Shape
from npuplan.ir.ranking import TOP_INDICES
from npuplan.ir.step import needed
from npuplan.ir.tensor import UNKNOWN_EXTENT, Tensor, as_tensor
from npuplan.ir.transcript import Transcript
from npuplan.search.operator import Operator

_VECTOR_LABELS = ("Broadcast", "Reduction")
_PRODUCT_LABELS = ("Contraction",)
_LAYOUT_LABELS = ("LayoutTransform",)
_INDEX_LABELS = ("IndexGather",)
_RANKING_LABELS = ("SortSelect",)
_ATTENTION_LABELS = ("Broadcast", "Contraction", "Reduction")


def spec_of(name: str, summary: str, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, Any]:
    tensors = {"inputs": [{"name": each} for each in inputs], "outputs": [{"name": each} for each in outputs]}
    return {"name": name, "summary": summary, "paradigms": _VECTOR_LABELS, **tensors}


def _labels(traced: graph.Graph) -> tuple[str, ...]:
    """The labels that route a graph to its paradigm."""
    work = [step for step in traced.steps if step.primitive.family is not Family.LEAF]
    families = [step.primitive.family for step in work]
    if any(step.primitive is TOP_INDICES for step in work):
        return _RANKING_LABELS
    if Family.PRODUCT in families:
        return _ATTENTION_LABELS if Family.REDUCTION in families else _PRODUCT_LABELS
    if Family.INDEX in families:
        return _INDEX_LABELS
    return _LAYOUT_LABELS if families == [Family.LAYOUT] and len(traced.outputs) == 1 else _VECTOR_LABELS


def _index_ranges(traced: graph.Graph) -> dict[int, tuple[int, int]]:
    """For each input that indices are made from, the values that `run` may draw for it."""
    ranges: dict[int, tuple[int, int]] = {}
    for step in traced.steps:
        if step.kind != "gather":
            continue
        table, indices = step.inputs
        extent = traced.shapes[table][step.attrs.axis]
        if not isinstance(extent, int) or extent == 0:
            continue
        sources = needed(traced.steps, [indices])
        is_computed = any(traced.steps[i].kind in ("add", "sub", "mul", "neg", "abs") for i in sources)
        # Sums and products of small indices are likely to be indices too.
        low, high = (0, math.isqrt(extent) - 1) if is_computed else (-extent, extent - 1)
        for i in sources:
            if i in traced.inputs and promotion.is_whole(traced.steps[i].dtype):
                least, greatest = ranges.get(i) or promotion.limits(traced.steps[i].dtype)
                ranges[i] = max(low, least), min(high, greatest)
    return ranges


def _with_unknowns(tensor: Tensor, name: str) -> Shape:
    shape = enumerate(tensor.shape)
    return tuple(var(f"{name}_{axis}") if extent == UNKNOWN_EXTENT else extent for axis, extent in shape)


def fused_operator(
    summary: str, names: Sequence[str], build: Callable[..., Any], tensors: Sequence[Tensor], multiplies_or_moves: bool
) -> Operator:
    """The graph is traced here only if it may have more than pointwise steps and reductions."""

    def traced(shapes: Sequence[Shape]) -> graph.Graph:
        return graph.trace(build, zip(names, (tensor.dtype for tensor in tensors), shapes, strict=True), ())

    def golden(*arrays: Any) -> tuple[Any, ...]:
        transcript = Transcript(traced([array.shape for array in arrays]))
        try:
            return transcript.evaluate(arrays)
        except IndexError as error:
            raise InputError(f"{error}; give the indices as arrays, with values that are in range") from None

    output = next(name for name in ("out", "result", "fused_out", "_".join(names) + "_out") if name not in names)
    spec = {**spec_of("Fused", summary, names, [output]), "fused": True}
    if multiplies_or_moves:
        whole = traced([*map(_with_unknowns, tensors, names)])
        spec["paradigms"] = _labels(whole)
        for i, bounds in _index_ranges(whole).items():
            spec["inputs"][i]["range"] = bounds
    return Operator(spec, build, golden)


def formula_operator(what: Any, inputs: Any) -> tuple[Operator, list[Tensor]]:
    """The operator of a text or a function, and its inputs in order. `inputs` is a list, or a mapping by name."""
    if isinstance(what, str):
        names, function, multiplies_or_moves = parse(what)
    elif callable(what):
        names = tuple(inspect.signature(what).parameters)
        function = what
        multiplies_or_moves = True
    else:
        raise InputError(f"{what!r:.80} is no operator; give its name, a function over tensors or a kernel")
    given = dict(inputs) if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=False))
    for name in given:
        if name not in names:
            raise InputError(unknown("input", name, names))
    if len(given) != len(inputs) or given.keys() != set(names):
        wanted = " ".join(f"{name}=DTYPE:SHAPE" for name in names)
        raise InputError(f"the expression has {len(names)} inputs and {len(inputs)} were given; give {wanted}")
    order = tuple(given)
    tensors = [as_tensor(given[name]) for name in order]
    summary = what if isinstance(what, str) else getattr(what, "__name__", "a function")

    def build(*values: graph.Value) -> Any:
        by_name = dict(zip(order, values, strict=True))
        for value in values:
            value.trace.is_formula = True
        return function(*(by_name[name] for name in names))

    return fused_operator(summary, order, build, tensors, multiplies_or_moves), tensors
