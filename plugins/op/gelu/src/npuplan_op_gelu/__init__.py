import math
from typing import Any

import numpy as np

from npuplan import Operator
from npuplan.graph import Value, gelu


def build(x: Value, approximate: str) -> Value:
    return gelu(x, approximate)


def golden(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))


npuplan_register_ops = Operator.hook(__file__, build, golden)
