"""For operators on the MX formats: graph functions, their primitives, and their meaning in numpy."""

from npuplan.ir.microscaling import (
    ELEMENTS,
    GROUP,
    LEAST_SCALE_EXPONENT,
    MX_ELEMENTS,
    MX_SCALES,
    PAIR,
    SCALE_DTYPE,
    QuantAttrs,
    dequantised,
    is_mx,
    quantise,
    rounded,
    scaled_factors,
    scales_of,
    spread,
)

__all__ = [
    "ELEMENTS",
    "GROUP",
    "LEAST_SCALE_EXPONENT",
    "MX_ELEMENTS",
    "MX_SCALES",
    "PAIR",
    "SCALE_DTYPE",
    "QuantAttrs",
    "dequantised",
    "is_mx",
    "quantise",
    "rounded",
    "scaled_factors",
    "scales_of",
    "spread",
]
