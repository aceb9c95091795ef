from typing import Any

import numpy as np

from npuplan import Operator, Tensor, graph, vector
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot, slot


def build(x: Value, scale: Value, offset: Value | None = None, *, sqrt_mode: bool, round_mode: str, axis: int) -> Value:
    def along_axis(factor: Value, name: str) -> Value:
        if len(factor.shape) == 1 and x.shape and x.axes(axis) != x.axes(-1):
            factor = graph.reshape(factor, factor.shape + (1,) * (len(x.shape) - 1 - x.axes(axis)[0]))
        graph.check_broadcasts(factor, name, x.shape)
        return factor.astype("float32")

    factor = along_axis(scale, "scale")
    scaled = x.astype("float32") * factor * factor if sqrt_mode else x.astype("float32") * factor
    return vector.quantise(scaled if offset is None else scaled + along_axis(offset, "offset"), round_mode)


def golden(x: Any, scale: Any, offset: Any = None, *, sqrt_mode: bool, round_mode: str, axis: int) -> Any:
    shape = (-1,) + (1,) * (x.ndim - 1 - axis % max(x.ndim, 1))
    scale, offset = (each.reshape(shape) if np.ndim(each) == 1 else each for each in (scale, offset))
    scaled = x * (scale**2 if sqrt_mode else scale) + (0 if offset is None else offset)
    return np.clip(getattr(np, round_mode)(scaled), -128, 127)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """In the first version, scale and offset are attributes: one number each."""
    x = slot(inputs, 0)
    scale = slot(inputs, 1) or Tensor("float32", ())
    by_row = x and len(scale.shape) == 1 and scale.shape not in ((1,), x.shape[-1:])
    return [x, scale, optional_slot(inputs, 2)], {"axis": -2 if by_row else -1}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
