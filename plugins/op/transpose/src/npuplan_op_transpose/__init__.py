from typing import Any

import numpy as np

from npuplan import InputError, Operator, hookimpl
from npuplan.graph import Value
from npuplan.operator import Row, Slots


def build(x: Value, perm: tuple[int, ...] | None) -> Value:
    rank = len(x.shape)
    order = range(rank - 1, -1, -1) if perm is None else [axis + rank * (axis < 0) for axis in perm]
    if sorted(order) != list(range(rank)):
        raise InputError(f"perm {list(perm or ())!r:.80} must name each of the {rank} axes of x once")
    return x.apply("transpose", shape=tuple(x.shape[axis] for axis in order), attrs=order)


def golden(x: Any, perm: tuple[int, ...] | None) -> Any:
    return np.transpose(x, perm)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """Axes of equal extent keep their order, unless then nothing would move: the last two such are swapped."""
    x, y = (next(iter(slots), None) for slots in (inputs, outputs))
    if x is None or y is None or sorted(x.shape) != sorted(y.shape):
        raise InputError(f"the output {y} is no permutation of the input {x}")
    perm: list[int] = []
    for extent in y.shape:
        perm.append(next(axis for axis, n in enumerate(x.shape) if n == extent and axis not in perm))
    if x.shape == y.shape:
        twins = [(i, j) for j, n in enumerate(x.shape) for i in range(j) if x.shape[i] == n > 1]
        for i, j in twins[-1:]:
            perm[i], perm[j] = j, i
    return [x], {"perm": perm}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
