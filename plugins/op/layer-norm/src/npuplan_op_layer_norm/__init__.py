from typing import Any

from npuplan import Operator
from npuplan.graph import Value, reduce, rsqrt, trailing_axes
from npuplan.operator import Row, Slots


def build(x: Value, gamma: Value, beta: Value | None = None, *, epsilon: float) -> tuple[Value, Value, Value]:
    axes = trailing_axes(x, gamma, "gamma")
    wide = x.astype("float32")
    mean = reduce("mean", wide, axes)
    centred = wide - mean
    rstd = rsqrt(reduce("mean", centred * centred, axes) + epsilon)
    y = centred * rstd * gamma
    return (y if beta is None else y + beta).astype(x.dtype), mean, rstd


def golden(x: Any, gamma: Any, beta: Any = 0, *, epsilon: float) -> Any:
    axes = tuple(range(-gamma.ndim, 0))
    mean = x.mean(axes, keepdims=True)
    rstd = (x.var(axes, keepdims=True) + epsilon) ** -0.5
    return (x - mean) * rstd * gamma + beta, mean, rstd


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """LayerNormV4 has the normalised shape, a list of integers, in its second slot."""
    return [each for each in inputs if each and each.shape and "float" in each.dtype], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
