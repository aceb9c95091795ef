import math
from typing import Any

import numpy as np

from npuplan import InputError, Operator, dtypes, graph
from npuplan.graph import Value


def build(x1: Value, x2: Value) -> Value:
    if not (dtypes.is_float(x1.dtype) or dtypes.is_float(x2.dtype)):
        raise InputError("a power of two integer tensors is not supported; cast one of them to float32")
    base = x1.astype("float32")
    exponent = x2.astype("float32")
    # 0 * log(0) and inf * log(1) are NaN, but those powers are 1.
    logarithm = graph.log(graph.where(exponent == 0.0, 1.0, abs(base)))
    size = graph.exp(graph.where(abs(base) == 1.0, 0.0, exponent) * logarithm)
    is_odd = abs(exponent - graph.rint(exponent * 0.5) * 2.0) == 1.0
    has_sign = graph.minimum(base, 1.0 / base) < 0.0  # -0.0 has one too
    signed = graph.where(is_odd, graph.where(has_sign, -size, size), size)
    is_negative = graph.where(base == -math.inf, 0.0, base) < 0.0
    root = graph.where(is_negative, math.nan, size)
    return graph.where(graph.rint(exponent) == exponent, signed, root).astype(dtypes.promote(x1.dtype, x2.dtype))


def golden(x1: Any, x2: Any) -> Any:
    return np.power(x1, x2)


npuplan_register_ops = Operator.hook(__file__, build, golden)
