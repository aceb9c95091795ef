from typing import Any

import numpy as np

from npuplan import Operator, graph, hookimpl
from npuplan.graph import Value


def build(x: Value) -> Value:
    # tanh(log(1 + e)) = n / (n + 2) with n = e * (e + 2); past 20 that is 1 to the last bit.
    grown = graph.exp(graph.minimum(x, 20.0))
    n = grown * (grown + 2.0)
    return x * (n / (n + 2.0))


def golden(x: Any) -> Any:
    return x * np.tanh(np.logaddexp(0, x))


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden)]
