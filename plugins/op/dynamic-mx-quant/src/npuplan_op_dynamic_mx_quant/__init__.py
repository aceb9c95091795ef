from typing import Any

import numpy as np

from npuplan import InputError, Operator, hookimpl, microscaling
from npuplan.graph import Value
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(x: Value, axis: int, round_mode: str, dst_type: str) -> tuple[Value, Value]:
    return microscaling.quantise(x, axis, dst_type, round_mode)


def golden(x: Any, axis: int, round_mode: str, dst_type: str) -> Any:
    form = microscaling.ELEMENTS[dst_type]
    length = x.shape[axis]
    lines = np.pad(np.moveaxis(x, axis, -1), [(0, 0)] * (x.ndim - 1) + [(0, -length % 64)])
    groups = lines.reshape(*lines.shape[:-1], lines.shape[-1] // 64, 2, 32)
    exponents = np.floor(np.log2(np.abs(groups).max(-1))) - form.top_exponent
    scales = np.where(exponents < np.inf, np.exp2(np.maximum(exponents, -127)), np.nan)
    y = microscaling.rounded(groups / scales[..., None], dst_type, round_mode).reshape(lines.shape)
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
