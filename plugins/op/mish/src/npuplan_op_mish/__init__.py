from typing import Any

import numpy as np

from npuplan import Operator, graph
from npuplan.graph import Value

SATURATED = 20.0  # from here on, tanh(log(1 + exp(x))) is 1 to the last bit of float32


def build(x: Value) -> Value:
    # tanh(log(1 + e)) = n / (n + 2), with e = exp(x) and the numerator n = e * (e + 2).
    grown = graph.exp(graph.minimum(x, SATURATED))
    numerator = grown * (grown + 2.0)
    return x * (numerator / (numerator + 2.0))


def golden(x: Any) -> Any:
    return x * np.tanh(np.logaddexp(0, x))


npuplan_register_ops = Operator.hook(__file__, build, golden)
