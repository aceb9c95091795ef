from typing import Any

import numpy as np

from npuplan import Operator, graph
from npuplan.graph import Value
from npuplan.sampling import sample_with_ties


def build(x1: Value, x2: Value) -> Value:
    return graph.elementwise("eq", x1, x2)


def golden(x1: Any, x2: Any) -> Any:
    return np.equal(x1, x2)


npuplan_register_ops = Operator.hook(__file__, build, golden, sample=sample_with_ties)
