from typing import Any

from npuplan import Operator, profile_rows
from npuplan.graph import Value, reduce


def build(x: Value, axes: tuple[int, ...], keep_dims: bool) -> Value:
    return reduce("sum", x, axes or range(len(x.shape)), keep_dims)


def golden(x: Any, axes: tuple[int, ...], keep_dims: bool) -> Any:
    axes = tuple({axis % x.ndim for axis in axes}) if x.ndim else ()
    return x.sum(axes or None, dtype=x.dtype, keepdims=keep_dims)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=profile_rows.reduced_axes)
