from collections.abc import Sequence
from typing import Any

import numpy as np

from npuplan import Operator
from npuplan.graph import Value, absolute, exp, log, reduce, sqrt, where
from npuplan.profile_rows import reduced_axes as read_row

INFINITE_ORDER = 3.4e38  # p=inf arrives as the largest float32


def build(x: Value, p: float, axes: Sequence[int], keep_dims: bool) -> Value:
    wide = x.astype("float32")
    over = axes or range(len(x.shape))
    if p == 2:
        norm = sqrt(reduce("sum", wide * wide, over, keep_dims))
    elif p in (0, 1):
        norm = reduce("sum", absolute(wide) if p else where(wide != 0, 1.0, wide), over, keep_dims)
    elif abs(p) >= INFINITE_ORDER:
        norm = reduce("max" if p > 0 else "min", absolute(wide), over, keep_dims)
    else:
        powers = exp(log(absolute(wide)) * p)
        norm = exp(log(reduce("sum", powers, over, keep_dims)) * (1 / p))
    return norm.astype(x.dtype)


def golden(x: Any, p: float, axes: Sequence[int], keep_dims: bool) -> Any:
    over = tuple({axis % x.ndim for axis in axes}) if axes and x.ndim else None
    if abs(p) >= INFINITE_ORDER:
        return (np.max if p > 0 else np.min)(np.abs(x), over, keepdims=keep_dims, initial=-p * np.inf)
    if p == 0:
        return np.sum(x != 0, over, np.float64, keepdims=keep_dims)
    return np.sum(np.abs(x) ** p, over, keepdims=keep_dims) ** (1 / p)


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
