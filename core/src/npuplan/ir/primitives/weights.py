"""The primitives that say how a product's weights are kept: their format in GM, and their quantisation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from npuplan.ir.primitives.record import Family, NoAttrs, Primitive


class DequantiseAttrs(NamedTuple):
    transposed: bool  # whether the weight is n by k
    group_size: int  # elements along k that share a scale; 0 for all of them
    per_tensor: bool  # whether one scale serves all columns


def _unchanged(x: Any) -> Any:
    return x


def _dequantised(weight: Any, scale: Any, *others: Any) -> Any:
    *offset, transposed, group_size, _per_tensor = others
    k_axis = 1 if transposed else 0

    def spread(values: Any) -> Any:
        if not group_size:
            return values.reshape(-1, 1) if transposed else values.reshape(1, -1)
        return values.repeat(group_size, k_axis)[: weight.shape[0], : weight.shape[1]]

    shifted = weight + sum(map(spread, offset))
    return shifted * spread(scale)


def _scale_dtype(dtypes: Sequence[str], attrs: DequantiseAttrs) -> str:
    return dtypes[1]


FROM_NZ: Primitive[NoAttrs] = Primitive("from_nz", Family.LAYOUT, _unchanged)  # of an input that lies in FRACTAL_NZ
TO_NZ: Primitive[NoAttrs] = Primitive("to_nz", Family.LAYOUT, _unchanged)  # an output that is to lie in it
# Its operands are a weight, its scale and, if it has one, its offset.
DEQUANTISE = Primitive("dequantise", Family.OTHER, _dequantised, DequantiseAttrs, arity=None, dtype=_scale_dtype)
