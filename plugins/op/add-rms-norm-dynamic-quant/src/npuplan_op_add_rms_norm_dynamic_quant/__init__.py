from typing import Any

import numpy as np

from npuplan import InputError, Operator
from npuplan.graph import Value, dynamic_quant, per_column, reduce, rsqrt, trailing_axes
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slots
from npuplan.vector import quantised_rows


def build(
    x1: Value, x2: Value, gamma: Value, beta: Value | None = None, smooth_scale: Value | None = None, *, epsilon: float
) -> tuple[Value, ...]:
    x = x1.astype("float32") + x2
    if len(trailing_axes(x, gamma, "gamma")) != 1:
        raise InputError("gamma must have one axis, since each row along the last axis is quantised")
    norm = x * rsqrt(reduce("mean", x * x) + epsilon) * gamma
    norm = norm if beta is None else norm + per_column(beta, "beta", x.shape[-1])
    norm = norm if smooth_scale is None else norm * per_column(smooth_scale, "smooth_scale", x.shape[-1])
    y, scale = dynamic_quant(norm)
    return y, x.astype(x1.dtype), scale


def golden(x1: Any, x2: Any, gamma: Any, beta: Any = None, smooth_scale: Any = None, *, epsilon: float) -> Any:
    x = x1 + x2
    norm = x / np.sqrt((x**2).mean(-1, keepdims=True) + epsilon) * gamma + (0 if beta is None else beta)
    y, scale = quantised_rows(norm if smooth_scale is None else norm * smooth_scale)
    return y, x, scale


def read_row(inputs: Slots, outputs: Slots) -> Row:
    smooth_scale, second_scale, beta = optional_slots(inputs, (3, 4, 5))
    if second_scale:
        raise InputError("a second smooth scale, with its own outputs, is not supported")
    return [*inputs[:3], beta, smooth_scale], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
