from typing import Any

import numpy as np

from npuplan import InputError, Operator, graph
from npuplan.graph import Value


def build(x: Value, mask: Value, value: Value) -> Value:
    if any(not value.agree(extent, 1) for extent in value.shape) or value.dtype != x.dtype:
        raise InputError(f"value must be one element of x's dtype; give it as {x.dtype}, with no shape")
    return graph.where(mask, value, x)


def golden(x: Any, mask: Any, value: Any) -> Any:
    return np.where(mask, value, x)


npuplan_register_ops = Operator.hook(__file__, build, golden)
