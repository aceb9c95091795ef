from functools import partial
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, grouped
from npuplan.graph import Value, dynamic_quant, reshape, split, swiglu, with_shape
from npuplan.grouped import group_slices
from npuplan.operator import Reading, Slots
from npuplan.profile_rows import optional_slot, read_grouped_product


def build(x: Value, weight: Value, group_list: Value, weight_scale: Value, x_scale: Value, **attrs: Any) -> Any:
    sums = grouped.grouped_product(x, weight, group_list, **attrs)
    row_scales = reshape(with_shape(x_scale, x.shape[:1], "one for each row of x"), (x.shape[0], 1))
    dequantised = sums.astype("float32") * grouped.by_group(weight_scale, sums) * row_scales
    return dynamic_quant(swiglu(*split(dequantised, 2, axis=1)))


def golden(x: Any, weight: Any, group_list: Any, weight_scale: Any, x_scale: Any, **attrs: Any) -> Any:
    matrices = weight.swapaxes(1, 2) if attrs["transpose_weight"] else weight
    values = np.zeros((len(x), matrices.shape[2]))
    for group, rows in enumerate(group_slices(group_list, len(x), attrs["group_list_type"])):
        sums = x[rows].astype("float64") @ matrices[group].astype("float64")
        values[rows] = sums * weight_scale[group] * x_scale[rows, None]
    gate, other = np.split(values, 2, axis=1)
    activated = gate * np.exp(-np.logaddexp(0, -gate)) * other
    scale = np.abs(activated).max(axis=1, initial=0) / 127
    return np.rint(activated / np.where(scale > 0, scale, 1)[:, None]), scale


def read_row(inputs: Slots, outputs: Slots) -> Reading:
    """The versions order their slots differently, so after x each tensor is known by its dtype and its axes."""
    x = optional_slot(inputs, 0)
    result = optional_slot(outputs, 0)
    others = [each for each in inputs[1:] if each and each.shape]
    weight = next((each for each in others if each.dtype == "int8"), None)
    group_list = next((each for each in others if each.dtype == "int64"), None)
    scale = next((each for each in others if "float" in each.dtype and len(each.shape) == 2), None)
    if result is None or scale is None:
        raise InputError("the row records no output, or no weight_scale of groups x n")
    rows = result.shape[0]
    tensors, attrs = read_grouped_product(x, weight, group_list, Tensor("int32", (rows, 2 * result.shape[-1])))
    return Reading([*tensors, scale, Tensor("float32", (rows,))], attrs, unknown=("group_sizes",))


sample = partial(grouped.sample, first_scale=3)
npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
