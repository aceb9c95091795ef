from typing import Any

from npuplan import Operator
from npuplan.graph import Value, reduce, rsqrt, trailing_axes
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot


def build(x1: Value, x2: Value, gamma: Value, beta: Value | None = None, *, epsilon: float) -> tuple[Value, ...]:
    x = x1.astype("float32") + x2
    axes = trailing_axes(x, gamma, "gamma")
    rstd = rsqrt(reduce("mean", x * x, axes) + epsilon)
    y = x * rstd * gamma
    if beta is not None:
        trailing_axes(x, beta, "beta")
        y = y + beta
    return y.astype(x1.dtype), rstd, x.astype(x1.dtype)


def golden(x1: Any, x2: Any, gamma: Any, beta: Any = None, *, epsilon: float) -> Any:
    x = x1 + x2
    rstd = ((x**2).mean(tuple(range(-gamma.ndim, 0)), keepdims=True) + epsilon) ** -0.5
    y = x * rstd * gamma
    return y if beta is None else y + beta, rstd, x


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return [each for each in (*inputs[:3], optional_slot(inputs, 3)) if each], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
