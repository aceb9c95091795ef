import math
from typing import Any

import numpy as np

from npuplan import Operator, graph, hookimpl
from npuplan.graph import Value

# Gelu(x) = x * sigmoid(x * P(x^2)), highest power first. "none" is our own minimax fit, within 4e-6 of the exact one.
_ODDS = {
    "none": (2.23818941e-06, -6.11624245e-05, -0.000249721331, 0.0729375793, 1.59565627),
    "tanh": (0.044715 * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi)),
}


def build(x: Value, approximate: str) -> Value:
    first, second, *rest = _ODDS[approximate]
    square = x * x
    odds = square * -first - second
    for coefficient in rest:
        odds = odds * square - coefficient
    return x / (graph.exp(odds * x) + 1.0)


def golden(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x / 2 * np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2))


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden)]
