"""A graph in plain numpy, floats in float64: the golden of a fused expression. It shares nothing with lowering."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import dtypes
from npuplan.graph import Graph

POINTWISE: Mapping[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.true_divide, "max": np.maximum, "min": np.minimum,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
    "neg": np.negative, "abs": np.abs, "exp": np.exp, "log": np.log, "sqrt": np.sqrt, "tanh": np.tanh, "sin": np.sin,
    "cos": np.cos, "where": np.where, "pow": np.power,
    "rint": lambda x: np.rint(x) if np.asarray(x).dtype.kind == "f" else x,
    "relu": lambda x: np.maximum(x, np.zeros_like(x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}  # fmt: skip


def _cast(x: Any, source: str, dtype: str) -> Any:
    if dtypes.is_float(dtype):
        widens = dtypes.is_float(source) and dtypes.BITS[dtype] > dtypes.BITS[source]
        return x if widens else x.astype(dtypes.numpy_dtype(dtype)).astype(float)
    if dtype == "bool":
        return x != 0
    limits = np.iinfo(dtype)
    return np.clip(np.trunc(x) if x.dtype.kind == "f" else x.astype("int64"), limits.min, limits.max).astype(dtype)


def _reduce(kind: str, x: Any, axes: tuple[int, ...]) -> Any:
    if kind in ("sum", "mean"):
        return getattr(np, kind)(x, axis=axes, keepdims=True, dtype=x.dtype if kind == "sum" else None)
    identity = {"initial": math.inf if kind == "min" else -math.inf} if x.dtype.kind == "f" else {}
    return getattr(np, kind)(x, axis=axes, keepdims=True, **identity)


def evaluate(graph: Graph, arrays: Sequence[Any]) -> tuple[Any, ...]:
    values = [np.asarray(array) for array in arrays]
    with np.errstate(all="ignore"):
        for step, shape in list(zip(graph.steps, graph.shapes, strict=True))[len(values) :]:
            operands = [values[i] for i in step.inputs]
            if step.kind in ("const", "fill"):
                value = np.full(shape, step.attrs[0]).astype(float if dtypes.is_float(step.dtype) else step.dtype)
            elif step.kind == "cast":
                value = _cast(operands[0], graph.steps[step.inputs[0]].dtype, step.dtype)
            elif step.kind == "reshape":
                value = operands[0].reshape(shape)
            elif step.kind.startswith("reduce_"):
                value = _reduce(step.kind.removeprefix("reduce_"), operands[0], step.attrs)
            else:
                value = POINTWISE[step.kind](*operands)
            values.append(np.asarray(value))
    return tuple(values[i] for i in graph.outputs)
