from typing import Any

from npuplan import InputError, Operator
from npuplan.graph import Value, reduce, reshape, trailing_axes
from npuplan.operator import Row, Slots


def build(dy: Value, x: Value, rstd: Value, gamma: Value) -> tuple[Value, Value]:
    axes = trailing_axes(x, gamma, "gamma")
    rows = x.shape[: -len(axes)]
    ones = (1,) * len(axes)
    per_row = (*rows, *ones)
    if not dy.has_shape(x.shape):
        raise InputError(f"dy's shape {dy.shape} must be x's, {x.shape}")
    if not len(rows) <= len(rstd.shape) <= len(per_row) or not all(map(x.agree, rstd.shape, per_row)):
        raise InputError(f"rstd's shape {rstd.shape} must be {per_row} or {rows}: one value for each row of x")
    rstd = reshape(rstd, (*rstd.shape[: len(rows)], *ones))
    normalised = x * rstd
    weighted = dy.astype("float32") * gamma
    dx = (weighted - normalised * reduce("mean", weighted * normalised, axes)) * rstd
    return dx.astype(dy.dtype), reduce("sum", dy * normalised, range(len(rows)), keepdims=False)


def golden(dy: Any, x: Any, rstd: Any, gamma: Any) -> Any:
    rows = x.ndim - gamma.ndim
    rstd = rstd.reshape(x.shape[:rows] + (1,) * gamma.ndim)
    through_rstd = (dy * gamma * x).sum(tuple(range(rows, x.ndim)), keepdims=True) * rstd**3 / max(gamma.size, 1)
    return dy * gamma * rstd - x * through_rstd, (dy * x * rstd).sum(tuple(range(rows)))


def read_row(inputs: Slots, outputs: Slots) -> Row:
    return [each for each in inputs[:4] if each], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
