"""The functions that a formula may call. Their arguments are whatever its author wrote, so each is checked."""

import math
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.formula.ranking import RANKINGS
from npuplan.ir import activations, dtypes, graph, layout, promotion
from npuplan.ir.graph import Value
from npuplan.ir.primitives.table import COMPARISONS
from npuplan.ir.promotion import Number
from npuplan.ir.transcript import POINTWISE

# What gives a whole number of whole numbers. Python's own operators do so exactly, at any size.
_ON_INTEGERS: Mapping[str, Callable[..., Any]] = {
    **{kind: getattr(operator, kind) for kind in ("add", "sub", "mul", "neg", "abs", "pow", *COMPARISONS)},
    "max": max,
    "min": min,
    "relu": lambda x: max(x, 0),
    "rint": round,
}


def pointwise(kind: str, *operands: Any) -> Any:
    """One step, or a number if every operand is one."""
    if not all(isinstance(each, Value | int | float) for each in operands):
        raise InputError(f"{kind} takes tensors and numbers")
    if kind == "pos":
        return operands[0]
    if not any(isinstance(each, Value) for each in operands):
        return _folded(kind, *operands)
    result = graph.power(*operands) if kind == "pow" else graph.elementwise(kind, *operands)
    return result.written_as(kind, *operands)


def _folded(kind: str, *operands: Number) -> Number:
    floats = [np.float64(promotion.as_float(each)) for each in operands]
    with np.errstate(all="ignore"):
        value: Number = np.asarray(POINTWISE[kind](*floats)).item()
    if math.isnan(value) and not any(map(math.isnan, floats)):
        raise InputError(f"{kind} of {', '.join(map(str, operands))} is not a number")
    # The float result goes first, so that a power too large to work out is never tried.
    if kind in _ON_INTEGERS and all(isinstance(each, int) for each in operands) and abs(value) <= sys.float_info.max:
        value = _ON_INTEGERS[kind](*operands)
    return promotion.plain(value)


def shown(x: Any) -> str:
    """A value of a formula, in a message."""
    if isinstance(x, Value):
        return "a tensor"
    return "a list" if isinstance(x, tuple) else f"{x!r:.40}"


def tensor(x: Any) -> Value:
    if not isinstance(x, Value):
        raise InputError(f"expected a tensor, not {shown(x)}")
    return x


def _axes(x: Any, axis: Any) -> tuple[Any, ...]:
    if axis is None:
        return tuple(range(len(tensor(x).shape)))
    return axis if isinstance(axis, tuple) else (axis,)


def _reduction(kind: str) -> Callable[..., Value]:
    def reduce(x: Any, axis: Any = -1, keepdims: Any = True) -> Value:
        axes = _axes(x, axis)
        if not all(type(each) is int for each in axes) or not isinstance(keepdims, bool):
            raise InputError(f"write {kind}(x, axis=-1) or {kind}(x, axis=(0, 2), keepdims=False)")
        return graph.reduce(kind, tensor(x), axes, keepdims)

    return reduce


def _extreme(kind: str) -> Callable[..., Any]:
    def either(x: Any, other: Any = None, /, *, axis: Any = -1, keepdims: Any = True) -> Any:
        if type(other) is int:
            raise InputError(
                f"{kind}(x, {other}) is ambiguous; write {kind}imum(x, {other}) or {kind}(x, axis={other})"
            )
        return _reduction(kind)(x, axis, keepdims) if other is None else pointwise(kind, x, other)

    return either


def _floats(x: Any) -> Value:
    """The operand of a function that gives floats."""
    return tensor(x).promoted(promotion.common_dtype("exp", [x.dtype], []))


def _softmax(x: Any, axis: Any = -1) -> Value:
    scores = _floats(x)
    powers: Value = graph.exp(scores - _reduction("max")(scores, axis))
    return (powers * (1 / _reduction("sum")(powers, axis))).written_as("softmax", x, *x.axes(_axes(x, axis)))


def _gelu(x: Any) -> Value:
    # In float32, so that the constants are not rounded to 16 bits.
    dtype = _floats(x).dtype
    wide = x.promoted(dtypes.promote(dtype, "float32"))
    return activations.gelu(wide).promoted(dtype).written_as("gelu", x)


def _composite(name: str, steps: Callable[..., Any], *operands: Any) -> Any:
    """A function of several steps, which the golden sees as one call."""
    result = steps(*operands)
    return result.written_as(name, *operands) if isinstance(result, Value) else result


def _silu(x: Any) -> Any:
    return pointwise("mul", x, pointwise("sigmoid", x))


def _clip(x: Any, low: Any, high: Any) -> Any:
    return pointwise("min", pointwise("max", x, low), high)


def _whole_numbers(given: Any, usage: str) -> tuple[int, ...]:
    numbers = given if isinstance(given, tuple) else (given,)
    if not all(type(each) is int for each in numbers):
        raise InputError(f"expected whole numbers, as in {usage}")
    return numbers


def _axis(axis: Any) -> int:
    if type(axis) is not int:
        raise InputError(f"an axis is one whole number, not {shown(axis)}")
    return axis


def _reshape(x: Any, shape: Any) -> Value:
    return layout.reshape(tensor(x), _whole_numbers(shape, "reshape(x, (-1, 64))"))


def _transpose(x: Any, axes: Any = None) -> Value:
    return layout.transpose(tensor(x), None if axes is None else _whole_numbers(axes, "transpose(x, (0, 2, 1))"))


def _swapaxes(x: Any, axis1: Any, axis2: Any) -> Value:
    order = list(range(len(tensor(x).shape)))
    if not order:
        raise InputError("a scalar has no axes to swap")
    (first,) = x.axes(_axis(axis1))
    (second,) = x.axes(_axis(axis2))
    order[first], order[second] = second, first
    return layout.transpose(x, order)


def _concat(tensors: Any, axis: Any = 0) -> Value:
    return layout.concat([*map(tensor, tensors)] if isinstance(tensors, tuple) else [], _axis(axis))


def _split(x: Any, parts: Any, axis: Any = 0) -> tuple[Value, ...]:
    if type(parts) is not int:
        raise InputError("split takes a number of equal parts, as in split(x, 2, axis=-1); slice for unequal ones")
    return tuple(layout.split(tensor(x), parts, _axis(axis)))


def _take(x: Any, indices: Any, axis: Any = None) -> Value:
    if axis is None:
        return _reshape(x, -1)[tensor(indices)]
    axes_before = sum(tensor(x).axes(_axis(axis)))
    return tensor(x)[(*[slice(None)] * axes_before, tensor(indices))]


def _cast(x: Any, dtype: Any) -> Value:
    if not isinstance(dtype, str):
        raise InputError(f"cast takes a dtype, as in cast(x, float32), not {shown(dtype)}")
    return tensor(x).astype(dtypes.canonical(dtype))


def _unary(kind: str) -> Callable[[Any], Any]:
    return lambda x: pointwise(kind, x)


MOVES: Mapping[str, Callable[..., Any]] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "concat": _concat,
    "concatenate": _concat,
    "split": _split,
    "take": _take,
    **RANKINGS,
}
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **MOVES,
    **{
        kind: _unary(kind)
        for kind in ("abs", "exp", "log", "sqrt", "rsqrt", "relu", "sigmoid", "tanh", "erf", "sin", "cos")
    },
    "round": _unary("rint"),
    "square": lambda x: pointwise("pow", x, 2),
    "silu": lambda x: _composite("silu", _silu, x),
    "gelu": _gelu,
    "pow": lambda x, exponent: pointwise("pow", x, exponent),
    "maximum": lambda a, b: pointwise("max", a, b),
    "minimum": lambda a, b: pointwise("min", a, b),
    "clip": lambda x, low, high: _composite("clip", _clip, x, low, high),
    "where": lambda condition, a, b: pointwise("where", tensor(condition), a, b),
    "cast": _cast,
    "sum": _reduction("sum"),
    "mean": _reduction("mean"),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "softmax": _softmax,
}
