from typing import Any

import numpy as np

from npuplan import Operator
from npuplan.graph import Value, full_like


def build(x: Value) -> Value:
    return full_like(x, 0)


def golden(x: Any) -> Any:
    return np.zeros_like(x)


npuplan_register_ops = Operator.hook(__file__, build, golden)
