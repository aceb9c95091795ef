from typing import Any

import numpy as np

from npuplan import Operator
from npuplan.graph import Value, exp, reduce
from npuplan.operator import Row, Slots


def build(x: Value, axis: int) -> Value:
    powers = exp(x - reduce("max", x, axis))
    return powers * (1 / reduce("sum", powers, axis))


def golden(x: Any, axis: int) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The shapes do not tell the axis; models nearly always take the last."""
    return [x for x in inputs[:1] if x], {"axis": -1}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
