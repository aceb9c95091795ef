from functools import partial
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, UnsupportedError, grouped, microscaling
from npuplan.graph import Value, reshape, with_shape
from npuplan.operator import Reading, Slots
from npuplan.profile_rows import optional_slot, optional_slots, read_grouped_product

SLOTS = 9  # of the vendor's prototype


def build(
    x: Value,
    weight: Value,
    group_list: Value,
    bias: Value | None = None,
    scale: Value | None = None,
    pertoken_scale: Value | None = None,
    *,
    dst_type: str | None,
    **attrs: Any,
) -> Value:
    """An int32 bias is added before the scales, and a float one after them."""
    if microscaling.is_mx(x, scale, pertoken_scale):
        attrs["mx_scales"] = (pertoken_scale, scale)
        scale = pertoken_scale = None
    y = sums = grouped.grouped_product(x, weight, group_list, **attrs)
    grouped.check_scaling(x, bias, scale, pertoken_scale)
    if bias is not None and bias.dtype == "int32":
        y = y + grouped.by_group(bias, sums)
    if scale is not None:
        y = y.astype("float32") * grouped.by_group(scale, sums)
    if pertoken_scale is not None:
        y = y * reshape(with_shape(pertoken_scale, x.shape[:1], "one for each row of x"), (x.shape[0], 1))
    if bias is not None and bias.dtype != "int32":
        y = y + grouped.by_group(bias, sums)
    if dst_type == "int32" and y.dtype != "int32":
        raise InputError("dst_type int32 is for int8 matrices without scale; choose a float")
    return y.astype(dst_type or grouped.result_dtype(x.dtype, scale))


def golden(
    x: Any, weight: Any, group_list: Any, bias: Any = None, scale: Any = None, pertoken_scale: Any = None, **attrs: Any
) -> Any:
    if scale is not None and scale.ndim > 2:  # only MX scales have a third axis
        x = microscaling.dequantised(x, pertoken_scale, 1)
        weight = microscaling.dequantised(weight, scale, 2 if attrs["transpose_weight"] else 1)
        scale = pertoken_scale = None
    matrices = weight.swapaxes(1, 2) if attrs["transpose_weight"] else weight
    y = np.zeros((len(x), matrices.shape[2]))
    for group, rows in enumerate(grouped.group_slices(group_list, len(x), attrs["group_list_type"])):
        sums = x[rows].astype("float64") @ matrices[group].astype("float64")
        factor = 1 if scale is None else scale[group]
        factor = factor if pertoken_scale is None else factor * pertoken_scale[rows, None]
        offset = np.zeros(1) if bias is None else bias[group]
        y[rows] = (sums + offset) * factor if offset.dtype.kind == "i" else sums * factor + offset
    return y


def read_row(inputs: Slots, outputs: Slots) -> Reading:
    """The slots are x, weight, bias, scale, offset, two for quantised weights, group_list and per_token_scale."""
    x, weight, bias, scale, *others, group_list, pertoken_scale = optional_slots(inputs, range(SLOTS))
    output = optional_slot(outputs, 0)
    if any(others) or output is None:
        raise UnsupportedError("only one output, with no offset and no antiquant_scale, can be planned")
    tensors, attrs = read_grouped_product(x, weight, group_list, output)
    if scale and "float" not in scale.dtype:  # a 64-bit scale is a packed float32
        scale = Tensor("float32", scale.shape)
    slots = [*tensors, bias, scale, pertoken_scale]
    return Reading(slots, {**attrs, "dst_type": output.dtype}, unknown=("group_sizes",))


sample = partial(grouped.sample, first_scale=4)
npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
