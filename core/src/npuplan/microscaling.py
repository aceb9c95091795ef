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
    quantise,
    rounded,
    scaled_product,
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
    "quantise",
    "rounded",
    "scaled_product",
    "scales_of",
    "spread",
]
