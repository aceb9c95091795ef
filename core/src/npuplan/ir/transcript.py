"""The golden of a formula: the calls that its author wrote, as lines of numpy.

It reads only `Value.call` and the primitives' numpy references, never the graph's steps, the dtype rules or
`promotion`, so it can disagree with them. Integers and booleans are left to numpy. Floats are held in float64; the
dtype that each stands for is followed here, since constants are rounded to it, and so is a value before it is
compared, multiplied as a matrix or made whole.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from npuplan.errors import UnsupportedError
from npuplan.ir import dtypes, reference
from npuplan.ir.graph import Graph, Value
from npuplan.ir.primitives.record import Family, Shape, without_ones
from npuplan.ir.primitives.table import BUILT_IN, COMPARISONS

Functions = Mapping[str, Callable[..., Any]]


def _references(family: Family) -> Functions:
    """Of the primitives whose result follows from their operands and attributes alone."""
    records = (each for each in BUILT_IN.values() if each.family is family and each.dtype and each.shape)
    return {each.name: each.reference for each in records if each.reference}


# A formula's own functions, which are several steps in the graph and one call here.
_FLOAT_COMPOSITES: Functions = {"silu": reference.silu, "gelu": reference.gelu}
POINTWISE: Functions = {**_references(Family.POINTWISE), **_FLOAT_COMPOSITES, "clip": np.clip, "pow": np.power}
_ALONG_AXES: Functions = {**_references(Family.REDUCTION), "softmax": reference.softmax}
_MOVES: Functions = {
    **_references(Family.LAYOUT),
    "index": reference.index,
    "gather": np.take,
    "take_along": np.take_along_axis,
}
_GIVE_FLOATS = frozenset({*_FLOAT_COMPOSITES, *(name for name, each in BUILT_IN.items() if each.gives_floats)})


@dataclass(frozen=True)
class Variable:
    """An input or a line's result, numbered in that order."""

    number: int
    float_dtype: str | None  # None for integers and booleans
    exact: bool = False  # whether its values are known to be values of that dtype


class Line(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]  # variables and plain values


class Transcript:
    """The lines that lead from a graph's inputs to its `results`."""

    def __init__(self, graph: Graph) -> None:
        self.lines: list[Line] = []
        self._inputs = len(graph.inputs)
        self._known: dict[int, Variable] = {}
        for value in _operands_first(graph.results):
            self._known[id(value)] = self._variable(value)
        self.results = [self._known[id(value)] for value in graph.results]

    def evaluate(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """The results for these inputs, whose floats are float64."""
        values = [np.asarray(array) for array in arrays]
        with np.errstate(all="ignore"):
            for function, args in self.lines:
                operands = (values[arg.number] if isinstance(arg, Variable) else arg for arg in args)
                values.append(np.asarray(function(*operands)))
        return tuple(values[result.number] for result in self.results)

    def _line(self, float_dtype: str | None, function: Callable[..., Any], *args: Any) -> Variable:
        self.lines.append(Line(function, args))
        return Variable(self._inputs + len(self.lines) - 1, float_dtype, exact=function is reference.rounded)

    def _variable(self, value: Value) -> Variable:
        if value.call is None:
            return Variable(value.index, value.dtype if dtypes.is_float(value.dtype) else None, exact=True)
        args = [self._known[id(arg)] if isinstance(arg, Value) else arg for arg in value.call.args]
        return self._translate(value.call.name, args, value)

    def _translate(self, name: str, args: list[Any], value: Value) -> Variable:
        """`value` gives only what the author named: the dtype of a cast, or the shape of a reshape."""
        assert value.call is not None
        x = args[0]
        if name in POINTWISE:
            return self._pointwise(name, args)
        if name in _ALONG_AXES:
            # Axes count from the end, so that the same lines serve any rank.
            rank = len(value.shape)
            axes = args[1:]
            axis = None if len(axes) == rank else tuple(each - rank for each in axes)
            x = self._floated(x) if name in ("reduce_mean", "softmax") else x
            return self._line(x.float_dtype, _ALONG_AXES[name], x, axis)
        if name == "matmul":
            return self._product(args)
        if name in _MOVES:
            return self._moved(_MOVES[name], args)
        if name == "top_indices":
            return self._line(None, reference.top_indices, *args)
        if name == "cast":
            return self._cast(x, value.dtype)
        if name == "fill":
            return self._cast(self._line(x.float_dtype, np.full_like, x, args[1]), value.dtype)
        if name == "reshape" and without_ones(value.shape) == without_ones(value.call.args[0].shape):
            if not value.shape:
                return self._line(x.float_dtype, np.reshape, x, ())
            squeezed = self._line(x.float_dtype, np.squeeze, x, _units(value.call.args[0].shape))
            return self._line(x.float_dtype, np.expand_dims, squeezed, _units(value.shape))
        if name == "reshape":
            return self._moved(np.reshape, [x, _numpy_shape(args[1] if len(args) > 1 else value.shape)])
        raise UnsupportedError(f"no golden is known for the step {name}; pass one as `golden`")

    def _moved(self, function: Callable[..., Any], args: list[Any]) -> Variable:
        tensors = [arg for arg in args if isinstance(arg, Variable)]
        moved = tensors if function is reference.concat else tensors[:1]  # the others are indices
        dtype = _widest([tensor.float_dtype for tensor in moved if tensor.float_dtype])
        return replace(self._line(dtype, function, *args), exact=all(tensor.exact for tensor in moved))

    def _product(self, args: list[Any]) -> Variable:
        """The factors are rounded to their dtype, as the cube unit reads them. The sums are not."""
        a, b, *transposes = args
        # `a @ b` has the factors' dtype. `product`, which also names the transposes, has that of the sums.
        dtype = "float32" if transposes and a.float_dtype else a.float_dtype
        return self._line(dtype, reference.product, self._stored(a), self._stored(b), *transposes)

    def _floated(self, x: Variable) -> Variable:
        return x if x.float_dtype else self._line("float32", reference.convert, x, "float64")

    def _stored(self, x: Any) -> Any:
        """A float tensor as its own dtype would hold it."""
        if isinstance(x, Variable) and x.float_dtype and not x.exact:
            return self._line(x.float_dtype, reference.rounded, x, _numpy_name(x.float_dtype))
        return x

    def _cast(self, x: Variable, dtype: str) -> Variable:
        if not dtypes.is_float(dtype):
            return self._line(None, reference.convert, self._stored(x), dtype)
        if x.float_dtype and dtypes.BITS[dtype] > dtypes.BITS[x.float_dtype]:
            return Variable(x.number, dtype, x.exact)
        if x.float_dtype == "float32":  # numpy rounds to float32 first, which can decide a tie
            x = self._stored(x)
        return self._line(dtype, reference.rounded, x, _numpy_name(dtype))

    def _pointwise(self, name: str, args: list[Any]) -> Variable:
        condition = [self._stored(args.pop(0))] if name == "where" else []
        if name in COMPARISONS or name == "rint":
            args = [self._stored(arg) for arg in args]
        dtype = _widest([arg.float_dtype for arg in args if isinstance(arg, Variable) and arg.float_dtype])
        if dtype and name != "pow":
            args = [arg if isinstance(arg, Variable) else self._constant(arg, dtype) for arg in args]
        if name in COMPARISONS:
            return self._line(None, POINTWISE[name], *args)
        inverts = name == "pow" and args[1] < 0  # numpy refuses this of integers
        if not dtype and (name in _GIVE_FLOATS or inverts or any(isinstance(arg, float) for arg in args)):
            dtype = "float32"
            args = [self._floated(arg) if isinstance(arg, Variable) else arg for arg in args]
        return self._line(dtype, POINTWISE[name], *condition, *args)

    def _constant(self, number: float, dtype: str) -> Variable | float:
        with np.errstate(all="ignore"):
            if float(reference.rounded(number, _numpy_name(dtype))) == number:
                return float(number)
        return self._line(dtype, reference.rounded, number, _numpy_name(dtype))


def _operands_first(results: Sequence[Value]) -> Iterable[Value]:
    """Each value once. Assignments can chain more calls than Python's recursion allows."""
    ordered: dict[int, Value] = {}
    waiting = list(reversed(results))
    while waiting:
        args = waiting[-1].call.args if waiting[-1].call else ()
        missing = [arg for arg in args if isinstance(arg, Value) and id(arg) not in ordered]
        if missing:
            waiting += reversed(missing)
        else:
            value = waiting.pop()
            ordered[id(value)] = value
    return ordered.values()


def _numpy_shape(shape: Shape) -> Shape:
    """With -1 for an extent that is known only at run time."""
    extents = tuple(extent if isinstance(extent, int) else -1 for extent in shape)
    if extents.count(-1) > 1:
        raise UnsupportedError("no golden is known for a reshape to several unknown extents; pass one as `golden`")
    return extents


def _numpy_name(dtype: str) -> str:
    return dtypes.numpy_dtype(dtype).name


def _widest(floats: Sequence[str]) -> str | None:
    """The float dtype of a result. Two different ones of one width meet in float32."""
    if not floats:
        return None
    bits = max(dtypes.BITS[dtype] for dtype in floats)
    widest = {dtype for dtype in floats if dtypes.BITS[dtype] == bits}
    return widest.pop() if len(widest) == 1 else "float32"


def _units(shape: Shape) -> tuple[int, ...]:
    return tuple(axis - len(shape) for axis, extent in enumerate(shape) if extent == 1)
