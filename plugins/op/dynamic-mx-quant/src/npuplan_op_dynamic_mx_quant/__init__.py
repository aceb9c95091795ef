from typing import Any

import numpy as np

from npuplan import InputError, Operator, hookimpl, microscaling
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot

# Bits of fraction, the least normal exponent, and the largest value.
FORMATS = {
    "float8_e4m3fn": (3, -6, 448),
    "float8_e5m2": (2, -14, 57344),
    "float4_e2m1": (1, 0, 6),
    "float4_e1m2": (2, 0, 1.75),
}


def build(x: Value, axis: int, round_mode: str, dst_type: str) -> tuple[Value, Value]:
    return microscaling.quantise(x, axis, dst_type, round_mode)


def golden(x: Any, axis: int, round_mode: str, dst_type: str) -> Any:
    fraction_bits, least_exponent, largest = FORMATS[dst_type]
    length = x.shape[axis]
    lines = np.pad(np.moveaxis(x, axis, -1), [(0, 0)] * (x.ndim - 1) + [(0, -length % 64)])
    groups = lines.reshape(*lines.shape[:-1], lines.shape[-1] // 64, 2, 32)
    exponents = np.floor(np.log2(np.abs(groups).max(-1))) - np.floor(np.log2(largest))
    scales = np.where(exponents < np.inf, np.exp2(np.maximum(exponents, -127)), np.nan)
    y = np.clip(np.nan_to_num(groups / scales[..., None]), -largest, largest).reshape(lines.shape)
    ulp = np.exp2(np.maximum(np.floor(np.log2(np.abs(y))), least_exponent) - fraction_bits)
    whole = {"rint": np.rint(y / ulp), "floor": np.floor(y / ulp), "round": np.trunc(y / ulp + np.copysign(0.5, y))}
    y = whole[round_mode] * ulp
    return np.moveaxis(y[..., :length], -1, axis), np.moveaxis(scales, -2, axis % x.ndim)


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """The axis is the one that is shorter in the scales."""
    x, y, scales = slot(inputs, 0), slot(outputs, 0), slot(outputs, 1)
    if x is None or y is None or scales is None:
        raise InputError("the row records no input, no output or no scales")
    shorter = [axis for axis, (whole, pairs) in enumerate(zip(x.shape, scales.shape, strict=False)) if pairs != whole]
    return [x], {"axis": shorter[0] if shorter else -1, "dst_type": y.dtype}


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row)]
