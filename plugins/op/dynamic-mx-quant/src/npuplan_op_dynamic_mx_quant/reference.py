"""The golden, after the OCP Microscaling specification."""

from typing import Any

import numpy as np

# Bits of fraction, the least normal exponent, and the largest value.
FORMATS = {
    "float8_e4m3fn": (3, -6, 448),
    "float8_e5m2": (2, -14, 57344),
    "float4_e2m1": (1, 0, 6),
    "float4_e1m2": (2, 0, 1.75),
}
GROUP = 32  # elements that share a scale
PAIR = 2 * GROUP
LEAST_SCALE_EXPONENT = -127


def _exponent(x: Any) -> Any:
    """That of zero is -Inf, which each use raises to a least exponent."""
    with np.errstate(divide="ignore"):
        return np.floor(np.log2(np.abs(x)))


def golden(x: Any, axis: int, round_mode: str, dst_type: str) -> Any:
    fraction_bits, least_exponent, largest = FORMATS[dst_type]
    length = x.shape[axis]
    lines = np.pad(np.moveaxis(x, axis, -1), [(0, 0)] * (x.ndim - 1) + [(0, -length % PAIR)])
    groups = lines.reshape(*lines.shape[:-1], lines.shape[-1] // PAIR, 2, GROUP)
    exponents = _exponent(np.abs(groups).max(-1)) - _exponent(largest)
    scales = np.where(exponents < np.inf, np.exp2(np.maximum(exponents, LEAST_SCALE_EXPONENT)), np.nan)
    y = np.clip(np.nan_to_num(groups / scales[..., None]), -largest, largest).reshape(lines.shape)
    ulp = np.exp2(np.maximum(_exponent(y), least_exponent) - fraction_bits)
    whole = {"rint": np.rint(y / ulp), "floor": np.floor(y / ulp), "round": np.trunc(y / ulp + np.copysign(0.5, y))}
    y = whole[round_mode] * ulp
    return np.moveaxis(y[..., :length], -1, axis), np.moveaxis(scales, -2, axis % x.ndim)
