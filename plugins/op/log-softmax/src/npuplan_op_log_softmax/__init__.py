from typing import Any

import numpy as np

from npuplan import Operator
from npuplan.graph import Value, exp, log, reduce
from npuplan.operator import Row, Slots
from npuplan.profile_rows import first_input


def build(x: Value, axis: int) -> Value:
    shifted = x - reduce("max", x, axis)
    return shifted - log(reduce("sum", exp(shifted), axis))


def golden(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)  # a huge maximum would round the logarithm away
    return shifted - np.logaddexp.reduce(shifted, axis, keepdims=True)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The shapes do not tell the axis; models nearly always take the last."""
    return first_input(inputs), {"axis": -1}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
