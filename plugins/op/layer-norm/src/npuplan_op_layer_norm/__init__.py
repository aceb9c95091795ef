from typing import Any

from npuplan import InputError, Operator, hookimpl
from npuplan.graph import Value, reduce, rsqrt
from npuplan.operator import Row, Slots


def build(x: Value, gamma: Value, beta: Value | None = None, *, epsilon: float) -> tuple[Value, Value, Value]:
    if not 0 < len(gamma.shape) <= len(x.shape) or not all(map(x.agree, x.shape[::-1], gamma.shape[::-1])):
        raise InputError(f"gamma's shape {gamma.shape} must be the last axes of x's, {x.shape}")
    wide, axes = x.astype("float32"), range(-len(gamma.shape), 0)
    mean = reduce("mean", wide, axes)
    centred = wide - mean
    rstd = rsqrt(reduce("mean", centred * centred, axes) + epsilon)
    y = centred * rstd * gamma
    return (y if beta is None else y + beta).astype(x.dtype), mean, rstd


def golden(x: Any, gamma: Any, beta: Any = 0, *, epsilon: float) -> Any:
    axes = tuple(range(-gamma.ndim, 0))
    mean, rstd = x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + epsilon) ** -0.5
    return (x - mean) * rstd * gamma + beta, mean, rstd


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """LayerNormV4 has the normalised shape, a list of integers, in its second slot."""
    return [each for each in inputs if each and each.shape and "float" in each.dtype], {}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
