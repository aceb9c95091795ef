from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor
from npuplan.graph import Value, dequantised_halves, dynamic_quant, per_column, swiglu
from npuplan.operator import Reading, Slots, optional_inputs
from npuplan.profile_rows import optional_slots
from npuplan.vector import quantised_rows


def build(x: Value, *scales: Value | None, activate_left: bool) -> tuple[Value, Value]:
    weight_scale, activation_scale, quant_scale = optional_inputs(scales, 3)
    left, right = dequantised_halves(x, weight_scale, activation_scale)
    gated = swiglu(left, right) if activate_left else swiglu(right, left)
    if quant_scale is not None:
        gated = gated * per_column(quant_scale, "quant_scale", gated.shape[-1])
    return dynamic_quant(gated)


def golden(x: Any, *scales: Any, activate_left: bool) -> Any:
    weight, activation, quant = (np.ones(()) if each is None else each for each in optional_inputs(scales, 3))
    left, right = np.split(x * weight * (activation[..., None] if activation.ndim < x.ndim else activation), 2, -1)
    gated = left * right * np.exp(-np.logaddexp(0, -left if activate_left else -right)) * quant
    return quantised_rows(gated)


def read_row(inputs: Slots, outputs: Slots) -> Reading:
    """With a table of scales, one for each expert, a row uses one. `group_index` may leave rows unused."""
    x, weight, activation, bias, quant, offset, groups = optional_slots(inputs, range(7))
    if x is None or bias or offset:
        raise InputError("npuplan plans only rows with a shape for x, no bias and no quant_offset (static mode)")
    weight, quant = (each and Tensor(each.dtype, each.shape[-1:]) for each in (weight, quant))
    activation = activation and Tensor(activation.dtype, x.shape[:-1])
    return Reading([x, weight, activation, quant], {}, unknown=("group_index",) if groups else ())


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
