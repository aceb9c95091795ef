"""Activations as graph steps, for those that both an operator and a formula offer."""

import math

from npuplan.errors import InputError, unknown
from npuplan.ir import graph
from npuplan.ir.graph import Value

# Gelu(x) = x * sigmoid(x * P(x^2)), highest power first. "none" is our own minimax fit, within 4e-6 of the exact one.
_GELU_ODDS = {
    "none": (2.23818941e-06, -6.11624245e-05, -0.000249721331, 0.0729375793, 1.59565627),
    "tanh": (0.044715 * math.sqrt(8 / math.pi), math.sqrt(8 / math.pi)),
}


def gelu(x: Value, approximate: str = "none") -> Value:
    """`approximate` is "none" or "tanh", as in PyTorch."""
    if approximate not in _GELU_ODDS:
        raise InputError(unknown("approximation", approximate, _GELU_ODDS))
    first, second, *rest = _GELU_ODDS[approximate]
    square = x * x
    odds = square * -first - second
    for coefficient in rest:
        odds = odds * square - coefficient
    return x / (graph.exp(odds * x) + 1.0)


def swiglu(gate: Value, other: Value) -> Value:
    """silu(gate) * other."""
    return gate / (graph.exp(-gate) + 1.0) * other
