from typing import Any

import numpy as np

from npuplan import Operator, graph
from npuplan.graph import Value


def build(condition: Value, x1: Value, x2: Value) -> Value:
    return graph.where(condition, x1, x2)


def golden(condition: Any, x1: Any, x2: Any) -> Any:
    return np.where(condition, x1, x2)


npuplan_register_ops = Operator.hook(__file__, build, golden)
