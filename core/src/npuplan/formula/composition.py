"""A sequence of operators as one call: a formula, or an installed operator that computes the same."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from npuplan.errors import Error, UnsupportedError
from npuplan.formula.dataflow import Dataflow
from npuplan.formula.fused import formula_operator
from npuplan.formula.patterns import matches
from npuplan.formula.printer import Call, formula_text
from npuplan.ir import dtypes
from npuplan.ir.graph import Graph, Value, trace
from npuplan.ir.primitives.attrs import UNROUNDED, ConstAttrs
from npuplan.ir.promotion import NARROW_FLOATS
from npuplan.ir.step import Step
from npuplan.plugins.registry import Registry
from npuplan.search.sequence import OperatorCall, OperatorSequence


def composed_graph(sequence: OperatorSequence) -> Graph:
    """The steps of all the calls, with the sequence's inputs and outputs."""

    def build(*inputs: Value) -> list[Value]:
        values = {operand.name: value for operand, value in zip(sequence.inputs, inputs, strict=True)}
        stored = {}
        for call in sequence.calls:
            reads = [_viewed(values[each.name], each.tensor.shape) for each in call.reads]
            attrs = call.planned_operator.attributes(call.attrs)
            returned = call.planned_operator.build(*call.planned_operator.with_gaps(reads), **attrs)
            results = returned if isinstance(returned, tuple | list) else (returned,)
            for operand, result in zip(call.writes, results, strict=True):
                stored[operand.name] = result
                values[operand.name] = _unrounded(result, reads)
        return [stored[each.name] for each in sequence.outputs]

    return trace(build, [(each.name, each.tensor.dtype, each.tensor.shape) for each in sequence.inputs], ())


def _unrounded(result: Value, reads: Sequence[Value]) -> Value:
    """A result, without the rounding to 16 bits that only its store needed. A cast of an input is meant, and stays."""
    step = result.trace.steps[result.index]
    if step.kind != "cast" or step.dtype not in NARROW_FLOATS or step.inputs[0] in [each.index for each in reads]:
        return result
    return result.trace.add(step._replace(attrs=UNROUNDED), result.shape)


def _viewed(value: Value, shape: tuple[int, ...]) -> Value:
    return value if value.shape == shape else value.reshape(shape)


def as_formula(sequence: OperatorSequence) -> OperatorCall:
    """The call of a formula, whose text is its operator's `summary`. It may still need several kernels.

    `UnsupportedError` names a step that the language of formulas lacks.
    """
    graph = composed_graph(sequence)
    flow = Dataflow(graph)
    if any(step.kind == "matmul" and step.attrs.hf32 for step in flow.steps):
        raise UnsupportedError("a formula cannot ask for HF32")
    names = {i: step.attrs.name for i, step in enumerate(flow.steps) if step.kind == "input"}
    text = formula_text(flow, names, flow.outputs, _gelus(graph, flow))
    operator, _ = formula_operator(text, {each.name: each.tensor for each in sequence.inputs})
    return OperatorCall(operator, sequence.inputs, sequence.outputs)


def _gelus(graph: Graph, flow: Dataflow) -> dict[int, Call]:
    """The steps that end a GELU, whose polynomial nobody would recognise. Each is x / (1 + exp(polynomial))."""
    formula = replace(graph, steps=tuple(flow.steps), shapes=tuple(flow.shapes))
    divisions = [index for index, step in enumerate(flow.steps) if step.kind == "div"]
    return {
        index: Call("gelu", flow.steps[index].inputs[0])
        for index in divisions
        if any(match.spelling.text == "gelu(x)" for match in matches(formula, index))
    }


def equal_calls(sequence: OperatorSequence, registry: Registry) -> Iterator[OperatorCall]:
    """Each installed operator that takes the sequence's inputs in order, and reaches its outputs by the same steps.

    An attribute has the value that a call of the sequence gives to that name, or else its default.
    The sequence's own operators come first, as MatMul does for a product and its bias.
    """
    terms = _Terms()
    wanted = terms.of_outputs(composed_graph(sequence))
    given = {name: value for call in sequence.calls for name, value in call.attrs.items()}
    own_names = {call.planned_operator.name for call in sequence.calls}
    for operator in sorted(registry.operators(), key=lambda each: each.name not in own_names):
        attrs = {name: value for name, value in given.items() if name in operator.spec.get("attrs", {})}
        try:
            graph = operator.graph([each.tensor for each in sequence.inputs], operator.attributes(attrs), registry)
        except Error:
            continue
        if wanted <= terms.of_outputs(graph):
            yield OperatorCall(operator, sequence.inputs, sequence.outputs, attrs)


def spelled_operator(sequence: OperatorSequence) -> str | None:
    """The built-in operator of which the whole sequence is a usual spelling, as `silu(a) * b` is of SwiGlu."""
    graph = composed_graph(sequence).as_traced
    # A tensor with no axes stands for a constant of unknown value, such as an epsilon.
    tensors = {i for i in graph.inputs if graph.shapes[i]}
    steps = list(graph.steps)
    for i in set(graph.inputs) - tensors:
        steps[i] = Step("const", (), steps[i].dtype, ConstAttrs(math.nan))
    for match in matches(replace(graph, steps=tuple(steps)), graph.outputs[-1]):
        if set(match.operands) == tensors:
            return match.spelling.operator
    return None


class _Terms:
    """Numbers values, so that equal computations in different graphs get the same number.

    Reshapes and conversions between floats do not count: a fused kernel rounds in other places than its parts do.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def of_outputs(self, graph: Graph) -> set[tuple[int, str]]:
        """The number and the dtype of each output."""
        numbers: list[int] = []
        for index, step in enumerate(graph.steps):
            operands = [numbers[i] for i in step.inputs]
            if step.kind == "reshape" or _converts_floats(graph, index):
                numbers.append(operands[0])
                continue
            if step.primitive.commutative:
                operands.sort()
            attrs = index if step.kind == "input" else step.attrs
            numbers.append(self._numbers.setdefault((step.kind, attrs, *operands), len(self._numbers)))
        return {(numbers[i], graph.steps[i].dtype) for i in graph.outputs}


def _converts_floats(graph: Graph, index: int) -> bool:
    step = graph.steps[index]
    return step.kind == "cast" and all(dtypes.is_float(graph.steps[i].dtype) for i in (index, *step.inputs))
