"""Tensors as users give them: `float16:8192x8192`, or anything with a shape and a dtype."""

from npuplan.ir.tensor import (
    ABSENT,
    MAX_ELEMENTS,
    MAX_EXTENT,
    MAX_RANK,
    UNKNOWN_EXTENT,
    UNKNOWN_RANK,
    Tensor,
    as_optional_tensor,
    as_tensor,
    is_absent,
    is_array,
    tensor_text,
)

__all__ = [
    "ABSENT",
    "MAX_ELEMENTS",
    "MAX_EXTENT",
    "MAX_RANK",
    "UNKNOWN_EXTENT",
    "UNKNOWN_RANK",
    "Tensor",
    "as_optional_tensor",
    "as_tensor",
    "is_absent",
    "is_array",
    "tensor_text",
]
