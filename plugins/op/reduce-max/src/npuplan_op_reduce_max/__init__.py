from typing import Any

import numpy as np

from npuplan import Operator, profile_rows
from npuplan.graph import Value, reduce


def build(x: Value, axes: tuple[int, ...], keep_dims: bool) -> Value:
    return reduce("max", x, axes or range(len(x.shape)), keep_dims)


def golden(x: Any, axes: tuple[int, ...], keep_dims: bool) -> Any:
    axes = tuple({axis % x.ndim for axis in axes}) if x.ndim else ()
    least = np.iinfo(x.dtype).min if x.dtype.kind == "i" else -np.inf
    return x.max(axes or None, keepdims=keep_dims, initial=least)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=profile_rows.reduced_axes)
