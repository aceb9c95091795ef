import math
from typing import Any

import numpy as np

from npuplan import InputError, Operator, graph
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(dy: Value, x: Value, axis: int) -> Value:
    (axis,) = x.axes(axis) or (0,)
    doubled = [extent * 2 if i == axis else extent for i, extent in enumerate(dy.shape)]
    if not x.shape or len(doubled) != len(x.shape) or not all(map(x.agree, doubled, x.shape)):
        raise InputError(f"x must have dy's shape, but be twice as long on axis {axis}")
    rows = math.prod(dy.shape[:axis])
    half = math.prod(dy.shape[axis:])
    gate, up = graph.split(graph.reshape(x, (rows, half * 2)), 2, axis=-1)
    sigmoid = graph.sigmoid(gate)
    scaled = graph.reshape(dy, (rows, half)) * sigmoid
    d_gate = scaled * up * (gate * (1.0 - sigmoid) + 1.0)
    return graph.reshape(graph.concat([d_gate, scaled * gate], axis=-1), x.shape)


def golden(dy: Any, x: Any, axis: int) -> Any:
    a, b = np.split(x, 2, axis)
    sigmoid = np.exp(-np.logaddexp(0, -a))
    return np.concatenate([dy * b * (sigmoid + a * sigmoid * (1 - sigmoid)), dy * a * sigmoid], axis)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    dy, x = slot(inputs, 0), slot(inputs, 1)
    pairs = zip(dy.shape, x.shape, strict=False) if dy and x else ()
    return [dy, x], {"axis": next((i for i, (half, whole) in enumerate(pairs) if half != whole), -1)}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
