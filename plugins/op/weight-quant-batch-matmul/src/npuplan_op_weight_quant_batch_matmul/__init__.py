import math
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, profile_rows
from npuplan.graph import Value, dequantised, linear, stored_as
from npuplan.operator import Row, Slots

GROUP_UNIT = 32  # elements: a group is a multiple of this


def build(
    x: Value, weight: Value, scale: Value, offset: Value | None = None, bias: Value | None = None, **attrs: Any
) -> Value:
    if scale.dtype != x.dtype:
        raise InputError(f"scale is {scale.dtype}, and must be {x.dtype}, as x is")
    stored = stored_as(weight, attrs["weight_format"])
    floats = dequantised(stored, scale, offset, attrs["transpose_b"], attrs["group_size"])
    return linear(x, floats, [] if bias is None else [bias], attrs["transpose_a"], attrs["transpose_b"])


def golden(x: Any, weight: Any, scale: Any, offset: Any = None, bias: Any = None, **attrs: Any) -> Any:
    def for_each_weight(values: Any) -> Any:
        if not attrs["group_size"]:
            return values.ravel()
        by_group = values.T if attrs["transpose_b"] else values
        return by_group[np.arange(len(whole)) // attrs["group_size"]]

    whole = (weight.T if attrs["transpose_b"] else weight).astype("float64")
    shifted = whole if offset is None else whole + for_each_weight(offset)
    y = (x.swapaxes(-1, -2) if attrs["transpose_a"] else x) @ (shifted * for_each_weight(scale))
    return y if bias is None else y + bias.ravel()


def _group_size(weight: Tensor, scale: Tensor, transposed: bool) -> int:
    """A profile does not record it. This is the least that gives as many groups as the scale has."""
    k_axis = 1 if transposed else 0
    if len(scale.shape) < 2 or scale.shape[k_axis] == 1:
        return 0
    return math.ceil(weight.shape[k_axis] / scale.shape[k_axis] / GROUP_UNIT) * GROUP_UNIT


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The slots are x, weight, antiquant_scale, antiquant_offset, quant_scale, quant_offset and bias."""
    (x, weight), attrs = profile_rows.read_product(inputs, outputs)
    scale = profile_rows.slot(inputs, 2)
    if scale is None:
        raise InputError("the row records no scale")
    if len(scale.shape) == 2 and scale.shape[1] != weight.shape[1] and scale.shape[0] == weight.shape[0]:
        attrs["transpose_b"] = True  # of a square weight, only the scale shows this
    slots = [x, weight, scale, profile_rows.optional_slot(inputs, 3), profile_rows.optional_slot(inputs, 6)]
    while slots[-1] is None:
        slots.pop()
    return slots, {**attrs, "group_size": _group_size(weight, scale, attrs["transpose_b"])}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
