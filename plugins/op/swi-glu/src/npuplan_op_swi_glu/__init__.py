from typing import Any

import numpy as np

from npuplan import InputError, Operator, graph
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import first_input


def build(x: Value, axis: int) -> Value:
    if not x.shape or not x.agree(x.shape[x.axes(axis)[0]] % 2, 0):
        raise InputError("SwiGlu halves x along `axis`, so that extent must be even")
    a, b = graph.split(x, 2, axis)
    return a / (graph.exp(-a) + 1.0) * b


def golden(x: Any, axis: int) -> Any:
    a, b = np.split(x, 2, axis)
    return a * np.exp(-np.logaddexp(0, -a)) * b


def read_row(inputs: Slots, outputs: Slots) -> Row:
    present = first_input(inputs)
    pairs = [pair for x in present for y in outputs[:1] if y for pair in zip(x.shape, y.shape, strict=False)]
    return present, {"axis": next((i for i, (before, after) in enumerate(pairs) if before != after), -1)}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
