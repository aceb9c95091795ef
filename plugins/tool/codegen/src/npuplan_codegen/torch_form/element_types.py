"""Each dtype that the torch form takes: its name in PyTorch, and how the stand-alone program reads its bits."""

from __future__ import annotations

from types import MappingProxyType
from typing import NamedTuple

from npuplan import UnsupportedError
from npuplan_codegen.design import Design

OPAQUE = "OPAQUE"  # the program neither draws nor decodes it, and compares its bits


class ElementType(NamedTuple):
    scalar_type: str  # the member of at::ScalarType
    encoding: str  # the member of the program's Encoding
    fraction_bits: int = 0


ELEMENT_TYPES = MappingProxyType(
    {
        "bool": ElementType("Bool", "UNSIGNED"),
        "int8": ElementType("Char", "SIGNED"),
        "int16": ElementType("Short", "SIGNED"),
        "int32": ElementType("Int", "SIGNED"),
        "int64": ElementType("Long", "SIGNED"),
        "uint8": ElementType("Byte", "UNSIGNED"),
        "uint16": ElementType("UInt16", "UNSIGNED"),
        "uint32": ElementType("UInt32", "UNSIGNED"),
        "uint64": ElementType("UInt64", "UNSIGNED"),
        "float16": ElementType("Half", "IEEE", fraction_bits=10),
        "bfloat16": ElementType("BFloat16", "IEEE", fraction_bits=7),
        "float32": ElementType("Float", "IEEE", fraction_bits=23),
        "float64": ElementType("Double", "IEEE", fraction_bits=52),
        "float8_e5m2": ElementType("Float8_e5m2", "IEEE", fraction_bits=2),
        "float8_e4m3fn": ElementType("Float8_e4m3fn", "NO_INFINITY", fraction_bits=3),
        "float8_e8m0": ElementType("Float8_e8m0fnu", "POWER_OF_TWO"),
        "complex64": ElementType("ComplexFloat", OPAQUE),
    }
)


def used_by(design: Design) -> dict[str, ElementType]:
    """The types of all the variants' tensors, by dtype."""
    found = {}
    for variant in design.variants:
        for tensor in variant.interface.tensors:
            if tensor.dtype not in ELEMENT_TYPES:
                raise UnsupportedError(
                    f"the torch form has no tensors of {tensor.dtype}, which {tensor.name} is; use --form project"
                )
            found[tensor.dtype] = ELEMENT_TYPES[tensor.dtype]
    return found
