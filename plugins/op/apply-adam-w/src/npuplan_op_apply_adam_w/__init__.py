from typing import Any

import numpy as np

from npuplan import InputError, Operator, graph
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot, slot


def build(var: Value, m: Value, v: Value, grad: Value, *, maximize: bool, step: int, **rates: float) -> list[Value]:
    lr, beta1, beta2 = rates["lr"], rates["beta1"], rates["beta2"]
    if not (0 <= beta1 < 1 and 0 <= beta2 < 1 and step >= 1):
        raise InputError("beta1 and beta2 must be at least 0 and below 1, and step counts from 1")
    wide = grad.astype("float32")
    mean = m.astype("float32") * beta1 + wide * (beta1 - 1 if maximize else 1 - beta1)
    square = v.astype("float32") * beta2 + wide * wide * (1 - beta2)
    spread = graph.sqrt(square * (1 / (1 - beta2**step))) + rates["epsilon"]
    weights = var.astype("float32") * (1 - lr * rates["weight_decay"]) + mean * (-lr / (1 - beta1**step)) / spread
    return [weights.astype(var.dtype), mean.astype(m.dtype), square.astype(v.dtype)]


def golden(var: Any, m: Any, v: Any, grad: Any, *, maximize: bool, step: int, **rates: float) -> Any:
    beta1, beta2 = rates["beta1"], rates["beta2"]
    m = beta1 * m + (1 - beta1) * (-grad if maximize else grad)
    v = beta2 * v + (1 - beta2) * grad**2
    direction = m / (1 - beta1**step) / (np.sqrt(v / (1 - beta2**step)) + rates["epsilon"])
    return var - rates["lr"] * (direction + rates["weight_decay"] * var), m, v


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """Before the gradient, the first version has seven slots of hyperparameters. The second has the step later."""
    grad_slot, peak_slot = (10, 11) if optional_slot(inputs, 10) else (3, 5)
    if optional_slot(inputs, peak_slot):
        raise InputError("the row has max_grad_norm, the state of AMSGrad, which npuplan does not plan")
    return [*inputs[:3], slot(inputs, grad_slot)], {}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
