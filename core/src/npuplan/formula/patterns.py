"""Where a formula spells out a built-in operator, such as a softmax or an RMS norm."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from npuplan.formula.parser import parse
from npuplan.ir import dtypes, graph
from npuplan.ir.graph import Graph
from npuplan.ir.primitives.record import Shape
from npuplan.ir.step import Step

_ANY_CONSTANT = 1e-30  # in a spelling: an epsilon
MATMUL = "MatMul"  # with a bias. Its graph is the formula's own, whichever factors are transposed.
_CLOSE = 1e-2  # relative; a constant may have been typed with few digits, and rounded to bfloat16


class Spelling(NamedTuple):
    """A usual way to write an operator. Its inputs are `x`, `y` and `z`, in that order."""

    operator: str
    text: str
    attrs: Mapping[str, Any] = {}


class Match(NamedTuple):
    spelling: Spelling
    operands: tuple[int, ...]


def _norms(operator: str, x: str) -> Iterator[Spelling]:
    spread = f"mean({x} * {x}) + {_ANY_CONSTANT}"
    for scaled in (f"* rsqrt({spread})", f"/ sqrt({spread})", f"* (1 / sqrt({spread}))"):
        for weighted in (f"{x} {scaled} * y", f"{x} * y {scaled}"):
            if operator == "LayerNorm":
                yield Spelling(operator, f"{weighted} + z")
            yield Spelling(operator, weighted)
        yield Spelling(operator, f"{x} {scaled}")


def _gelus(approximate: str, odd: str) -> Iterator[Spelling]:
    for text in (
        "0.5 * x * (1 + {})",
        "x / 2 * (1 + {})",
        "x * (0.5 * (1 + {}))",
        "x * (1 + {}) * 0.5",
        "x * (1 + {}) / 2",
    ):
        yield Spelling("Gelu", text.format(odd), {"approximate": approximate})


def _spellings() -> Iterator[Spelling]:
    yield from _norms("LayerNorm", "(x - mean(x))")
    yield from _norms("RmsNorm", "x")
    for powers in ("exp(x - max(x))", "exp(x)"):
        yield Spelling("Softmax", f"{powers} / sum({powers})")
        yield Spelling("Softmax", f"{powers} * (1 / sum({powers}))")
    yield Spelling("Gelu", "gelu(x)")
    yield from _gelus("none", "erf(x / sqrt(2))")
    yield from _gelus("none", "erf(x * sqrt(0.5))")
    yield from _gelus("tanh", "tanh(sqrt(2 / pi) * (x + 0.044715 * x ** 3))")
    yield from _gelus("tanh", "tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))")
    yield Spelling("SwiGlu", "silu(x) * y")
    yield Spelling("SwiGlu", "x / (1 + exp(-x)) * y")
    yield Spelling("Mish", "x * tanh(log(1 + exp(x)))")
    yield Spelling("Sigmoid", "1 / (1 + exp(-x))")
    yield Spelling(MATMUL, "x @ y + z")


@functools.cache
def _templates() -> list[tuple[Spelling, Graph]]:
    found = []
    for spelling in _spellings():
        names, function, _ = parse(spelling.text)
        template = graph.trace(function, [(name, "float32", (2, 2)) for name in names], ())
        found.append((spelling, template.as_traced))
    return found


def matches(formula: Graph, result: int) -> Iterator[Match]:
    """The operators that give the step `result`, the largest first."""
    for spelling, template in _templates():
        for bound in _Matcher(template, formula).bindings(template.outputs[0], result, {}):
            operands = tuple(bound[i] for i in template.inputs)
            if _takes(spelling.operator, [formula.shapes[i] for i in operands], formula.shapes[result]):
                yield Match(spelling, operands)


def _takes(operator: str, shapes: list[Shape], result: Shape) -> bool:
    """SwiGlu's halves are alike. A norm's weights are one row, and so is a product's bias."""
    first, *others = shapes
    if operator == "SwiGlu":
        return others == [first]
    if operator == MATMUL:
        _a, _b, bias = shapes
        return _is_row_of(bias, result)
    return all(_is_row_of(shape, first) for shape in others)


def _is_row_of(row: Shape, whole: Shape) -> bool:
    return math.prod(row) == math.prod(row[-1:]) and row[-1:] == whole[-1:]


class _Matcher:
    def __init__(self, template: Graph, formula: Graph) -> None:
        self.wanted = template.steps
        self.steps = formula.steps

    def bindings(self, node: int, index: int, bound: Mapping[int, int]) -> Iterator[Mapping[int, int]]:
        """Each way to extend `bound`, from the template's inputs to steps, so that its `node` is the step `index`."""
        index = self._without_casts(index)
        wanted = self.wanted[node]
        step = self.steps[index]
        if wanted.kind == "input":
            if step.kind != "const" and bound.get(node, index) == index:
                yield {**bound, node: index}
        elif wanted.kind != step.kind:
            return
        elif step.kind == "const":
            value = wanted.attrs.value
            if value == _ANY_CONSTANT or math.isclose(value, step.attrs.value, rel_tol=_CLOSE):
                yield bound
        elif len(step.inputs) == 1:
            yield from self.bindings(wanted.inputs[0], step.inputs[0], bound)
        else:
            for left, right in self._operand_orders(step):
                for partly in self.bindings(wanted.inputs[0], left, bound):
                    yield from self.bindings(wanted.inputs[1], right, partly)

    def _operand_orders(self, step: Step) -> list[tuple[int, ...]]:
        left, right = step.inputs
        if step.kind == "matmul":
            return [(self._without_transposes(left), self._without_transposes(right))]
        if step.primitive.commutative and left != right:
            return [(left, right), (right, left)]
        return [(left, right)]

    def _without_transposes(self, index: int) -> int:
        """A product reads a transposed factor where it lies."""
        while self.steps[index].kind == "transpose":
            (index,) = self.steps[index].inputs
        return index

    def _without_casts(self, index: int) -> int:
        """The operators convert between floats by themselves."""
        while self.steps[index].kind == "cast":
            source = self.steps[index].inputs[0]
            if not (dtypes.is_float(self.steps[index].dtype) and dtypes.is_float(self.steps[source].dtype)):
                break
            index = source
        return index
