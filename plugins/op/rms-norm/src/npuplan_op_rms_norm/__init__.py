from typing import Any

from npuplan import Operator
from npuplan.graph import Value, reduce, rsqrt, trailing_axes
from npuplan.operator import Row, Slots


def build(x: Value, gamma: Value, epsilon: float) -> tuple[Value, Value]:
    axes = trailing_axes(x, gamma, "gamma")
    wide = x.astype("float32")
    rstd = rsqrt(reduce("mean", wide * wide, axes) + epsilon)
    return (wide * rstd * gamma).astype(x.dtype), rstd


def golden(x: Any, gamma: Any, epsilon: float) -> Any:
    rstd = ((x**2).mean(tuple(range(-gamma.ndim, 0)), keepdims=True) + epsilon) ** -0.5
    return x * rstd * gamma, rstd


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return [each for each in inputs[:2] if each], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
