from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, microscaling, profile_rows
from npuplan.graph import Value, product, reshape, rint, stored_as, vector
from npuplan.operator import Row, Slots


def build(
    x1: Value,
    x2: Value,
    scale: Value,
    pertoken_scale: Value | None = None,
    bias: Value | None = None,
    *,
    dst_type: str,
    transpose_a: bool,
    transpose_b: bool,
    weight_format: str,
) -> Value:
    """An int32 bias is added before the scales, and a float one after them. Scales of e8m0 mean an MX format."""
    is_mx = microscaling.is_mx(x1, scale, pertoken_scale)
    if is_mx:
        a, b = microscaling.scaled_factors(x1, x2, pertoken_scale, scale, transpose_a, transpose_b, weight_format)
    else:
        a, b = x1, stored_as(x2, weight_format)
    y = product(a, b, transpose_a, transpose_b)
    rows, columns = y.shape[-2:]
    if bias is not None and bias.dtype == "int32":
        if y.dtype != "int32":
            raise InputError(f"an int32 bias is for int8 matrices, not {x1.dtype}; give it as float32")
        y = y + vector(bias, "bias", columns)
    if not is_mx:
        y = y.astype("float32") * vector(scale, "scale", columns)
    if pertoken_scale is not None and not is_mx:
        row_scales = vector(pertoken_scale, "pertoken_scale", rows)
        y = y * reshape(row_scales, (*row_scales.shape, 1))
    if bias is not None and bias.dtype != "int32":
        y = y + vector(bias, "bias", columns)
    return (rint(y) if dst_type == "int8" else y).astype(dst_type)


def golden(x1: Any, x2: Any, scale: Any, pertoken_scale: Any = None, bias: Any = None, **attrs: Any) -> Any:
    if scale.ndim > 2:  # only MX scales have a third axis
        x1 = microscaling.dequantised(x1, pertoken_scale, -2 if attrs["transpose_a"] else -1)
        x2 = microscaling.dequantised(x2, scale, -1 if attrs["transpose_b"] else -2)
        scale, pertoken_scale = np.ones(1), None
    a = x1.swapaxes(-1, -2) if attrs["transpose_a"] else x1
    b = x2.swapaxes(-1, -2) if attrs["transpose_b"] else x2
    sums = a.astype("float64") @ b.astype("float64")
    factor = scale.ravel() if pertoken_scale is None else scale.ravel() * pertoken_scale.reshape(-1, 1)
    bias = np.zeros(1) if bias is None else bias.ravel()
    y = (sums + bias) * factor if bias.dtype.kind == "i" else sums * factor + bias
    return np.clip(np.rint(y), -128, 127) if attrs.get("dst_type") == "int8" else y


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The slots are x1, x2, scale, offset, bias and pertoken_scale. A 64-bit scale is a packed float32."""
    tensors, attrs = profile_rows.read_product(inputs, outputs)
    scale = profile_rows.optional_slot(inputs, 2)
    bias = profile_rows.optional_slot(inputs, 4)
    pertoken_scale = profile_rows.optional_slot(inputs, 5)
    output = profile_rows.slot(outputs, 0)
    if scale is None or output is None:
        raise InputError("the row records no scale or no output")
    # Only an int8 result has an offset. Anything else in its slot has moved up, in a row that drops absent inputs.
    if output.dtype != "int8" and profile_rows.optional_slot(inputs, 3):
        given = [each for each in profile_rows.optional_slots(inputs, range(3, 6)) if each]
        is_per_token = given[-1].dtype == "float32" and given[-1].shape == output.shape[-2:-1]
        pertoken_scale = given.pop() if is_per_token else None
        bias = given[0] if given else None
    slots: list[Tensor | None] = [*tensors, scale if "float" in scale.dtype else Tensor("float32", scale.shape)]
    if pertoken_scale or bias:
        slots.append(pertoken_scale)
    if bias:
        slots.append(bias)
    return slots, {**attrs, "dst_type": output.dtype}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row)
