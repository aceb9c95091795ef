from typing import Any

import numpy as np

from npuplan import InputError, Operator
from npuplan.graph import Value, transpose
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(x: Value, perm: tuple[int, ...] | None) -> Value:
    return transpose(x, perm)


def golden(x: Any, perm: tuple[int, ...] | None) -> Any:
    return np.transpose(x, perm)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """Axes of equal extent keep their order, unless then nothing would move: the last two such are swapped."""
    x = slot(inputs, 0)
    y = slot(outputs, 0)
    if x is None or y is None or sorted(x.shape) != sorted(y.shape):
        raise InputError(f"the output {y} is no permutation of the input {x}")
    perm: list[int] = []
    for extent in y.shape:
        perm.append(next(axis for axis, n in enumerate(x.shape) if n == extent and axis not in perm))
    if x.shape == y.shape:
        twins = [(i, j) for j, n in enumerate(x.shape) for i in range(j) if x.shape[i] == n > 1]
        if twins:
            i, j = twins[-1]
            perm[i], perm[j] = j, i
    return [x], {"perm": perm}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
