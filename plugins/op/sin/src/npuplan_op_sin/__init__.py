from typing import Any

import numpy as np

from npuplan import Operator, graph
from npuplan.graph import Value


def build(x: Value) -> Value:
    return graph.sin(x)


def golden(x: Any) -> Any:
    return np.sin(x)


npuplan_register_ops = Operator.hook(__file__, build, golden)
