"""What an operator computes: a small dataflow graph, traced from a Python function over `Value`s."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from npuplan import dtypes
from npuplan.errors import InputError
from npuplan.expr import Expr, Num
from npuplan.tensor import Tensor

Shape = tuple[Any, ...]  # whole numbers, or expressions where an extent is known only at run time
MAX_STEPS = 256


class Step(NamedTuple):
    """One operation. It holds no extents, so equal steps on new shapes reuse one traced kernel."""

    kind: str
    inputs: tuple[int, ...]
    dtype: str
    attrs: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Graph:
    """Steps in order, the inputs first (kind "input", attrs: their name), with the shape of each."""

    steps: tuple[Step, ...]
    shapes: tuple[Shape, ...]
    outputs: tuple[int, ...]
    output_names: tuple[str, ...]
    equal: tuple[tuple[Num, Num], ...] = ()  # run-time extents that were taken to agree

    @property
    def inputs(self) -> range:
        return range(sum(step.kind == "input" for step in self.steps))


class _Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.shapes: list[Shape] = []
        self.equal: list[tuple[Num, Num]] = []
        self.known: dict[tuple[Step, Shape], Value] = {}

    def add(self, step: Step, shape: Shape) -> Value:
        value = self.known.get((step, shape))
        if value is None:
            if len(self.steps) == MAX_STEPS:
                raise InputError(f"the graph has more than {MAX_STEPS} steps; split it into several kernels")
            value = self.known[step, shape] = Value(self, len(self.steps), step.dtype, shape)
            self.steps.append(step)
            self.shapes.append(shape)
        return value


def _binary(kind: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: elementwise(kind, b, a) if swap else elementwise(kind, a, b)


class Value:
    """A tensor inside a traced function."""

    __slots__ = ("dtype", "index", "shape", "trace")

    def __init__(self, trace: _Trace, index: int, dtype: str, shape: Shape) -> None:
        self.trace, self.index, self.dtype, self.shape = trace, index, dtype, shape

    __add__, __radd__, __sub__, __rsub__ = _binary("add"), _binary("add"), _binary("sub"), _binary("sub", True)
    __mul__, __rmul__, __truediv__, __rtruediv__ = _binary("mul"), _binary("mul"), _binary("div"), _binary("div", True)
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __pow__(self, exponent: float) -> Value:
        return power(self, exponent)

    def __bool__(self) -> bool:
        raise InputError("a traced tensor has no truth value; use where(condition, a, b)")

    def astype(self, dtype: str) -> Value:
        return self if dtype == self.dtype else self.apply("cast", dtype=dtype)

    def apply(
        self, kind: str, *others: Value, dtype: str | None = None, shape: Shape | None = None, attrs: Iterable[Any] = ()
    ) -> Value:
        """A step of any kind that some paradigm knows; dtype and shape default to this value's."""
        step = Step(kind, (self.index, *(other.index for other in others)), dtype or self.dtype, tuple(attrs))
        return self.trace.add(step, self.shape if shape is None else shape)

    def agree(self, a: Num, b: Num) -> bool:
        """Whether two extents are equal. Run-time extents are taken to be, and checked in emitted code."""
        if a is not b and (isinstance(a, Expr) or isinstance(b, Expr)):
            self.trace.equal.append((a, b))
            return True
        return a == b

    def axes(self, axes: int | Iterable[int]) -> tuple[int, ...]:
        """Axes checked against the rank, wrapped, sorted and without repeats."""
        rank, given = max(len(self.shape), 1), [axes] if isinstance(axes, int) else list(axes)
        for axis in given:
            if not -rank <= axis < rank:
                raise InputError(f"axis {axis} is outside rank {len(self.shape)}; use {-rank} to {rank - 1}")
        return tuple(sorted({axis % rank for axis in given})) if self.shape else ()


Operand = Value | int | float
_COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
_FLOAT_ONLY = frozenset({"div", "exp", "log", "sqrt", "rsqrt", "sigmoid", "tanh", "erf", "sin", "cos"})


def _broadcast(values: Sequence[Value]) -> Shape:
    shape = values[0].shape
    for value in values[1:]:
        if value.shape != shape:
            pairs = list(itertools.zip_longest(reversed(shape), reversed(value.shape), fillvalue=1))
            if not all(a == 1 or b == 1 or value.agree(a, b) for a, b in pairs):
                shown = " and ".join("x".join(map(str, each)) for each in (shape, value.shape))
                raise InputError(f"shapes {shown} do not broadcast; from the right, extents must be equal or 1")
            shape = tuple(b if a == 1 or (isinstance(a, Expr) and b != 1) else a for a, b in reversed(pairs))
    return shape


def elementwise(kind: str, *operands: Operand) -> Value:
    """Broadcast and promote the operands. For "where", the first is the condition and takes no part in promotion."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    if not values or not all(isinstance(operand, Value | int | float) for operand in operands):
        raise InputError(f"{kind} takes tensors and plain numbers, at least one of them a tensor")
    data = operands[kind == "where" :]
    dtype = functools.reduce(dtypes.promote, [each.dtype for each in data if isinstance(each, Value)], "bool")
    if not dtypes.is_float(dtype) and (kind in _FLOAT_ONLY or any(isinstance(each, float) for each in data)):
        dtype = "float32"
    trace = values[0].trace
    inputs = [each.index for each in values[: kind == "where"]] + [
        (each.astype(dtype) if isinstance(each, Value) else trace.add(Step("const", (), dtype, (each,)), ())).index
        for each in data
    ]
    return trace.add(Step(kind, tuple(inputs), "bool" if kind in _COMPARISONS else dtype), _broadcast(values))


def power(x: Operand, exponent: Operand) -> Value:
    """By squaring, so it holds for negative `x` too."""
    if (
        not isinstance(x, Value)
        or not isinstance(exponent, int | float)
        or not 0 < abs(exponent) <= 64
        or exponent % 0.5
    ):
        raise InputError("a power needs a tensor and a constant multiple of 0.5 up to 64; else write exp(y * log(x))")
    if exponent < 0:
        return 1.0 / power(x, -exponent)
    if exponent <= 1:
        return x if exponent == 1 else elementwise("sqrt", x)
    odd = exponent % 1 or exponent % 2
    return power(x, odd) * power(x, exponent - odd) if odd else power(x * x, exponent / 2)


def reduce(kind: str, x: Value, axes: int | Iterable[int] = -1, keepdims: bool = True) -> Value:
    """Reduce by "sum", "mean", "max" or "min". The step keeps the axes; dropping them is a separate "reshape"."""
    chosen = x.axes(axes)
    kept = x.apply(f"reduce_{kind}", shape=tuple(1 if i in chosen else n for i, n in enumerate(x.shape)), attrs=chosen)
    return kept if keepdims else kept.apply("reshape", shape=tuple(n for i, n in enumerate(x.shape) if i not in chosen))


def _function(kind: str) -> Callable[..., Value]:
    return functools.partial(elementwise, kind)


absolute, exp, log, sqrt, rsqrt, relu = map(_function, ("abs", "exp", "log", "sqrt", "rsqrt", "relu"))
sigmoid, tanh, erf, sin, cos, rint = map(_function, ("sigmoid", "tanh", "erf", "sin", "cos", "rint"))
maximum, minimum, where = map(_function, ("max", "min", "where"))


def trace(function: Callable[..., Any], inputs: Iterable[tuple[str, str, Shape]], names: Sequence[str]) -> Graph:
    """Run `function` on one value per (name, dtype, shape). It returns a value or several, which take `names`.

    A `Tensor` in place of a value is a result that a hand-written kernel makes.
    """
    record = _Trace()
    result = function(*(record.add(Step("input", (), dtype, (name,)), shape) for name, dtype, shape in inputs))
    results = [
        record.add(Step("source", (), each.dtype), each.shape) if isinstance(each, Tensor) else each
        for each in (result if isinstance(result, tuple | list) else (result,))
    ]
    if not all(isinstance(each, Value) for each in results):
        raise InputError("the result must be a tensor computed from the inputs, or a tuple of such tensors")
    outputs = tuple(each.index for each in results)
    named = tuple(names[i] if i < len(names) else f"out{i}" for i in range(len(outputs)))
    return Graph(tuple(record.steps), tuple(record.shapes), outputs, named, tuple(record.equal))
