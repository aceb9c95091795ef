"""One element of a tensor for each index, as a loss takes the score of the right class."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.ir.graph import Value
from npuplan.ir.primitives.attrs import AxisAttrs
from npuplan.ir.primitives.record import Family, Primitive, Shape, TensorType
from npuplan.ir.primitives.rules import shape_text

_INDEX_DTYPES = ("int32", "int64")


def _reference(x: Any, indices: Any, axis: int) -> Any:
    inside = np.clip(indices, 0, x.shape[axis] - 1).astype(np.intp)
    if x.ndim == 1:
        return x[inside]
    return np.take_along_axis(x, np.expand_dims(inside, axis), axis).squeeze(axis)


def _shape(operands: Sequence[TensorType], attrs: AxisAttrs) -> Shape:
    x, indices = operands
    others = (*x.shape[: attrs.axis], *x.shape[attrs.axis + 1 :])
    if indices.dtype not in _INDEX_DTYPES:
        raise InputError(f"indices must be int32 or int64, not {indices.dtype}")
    if others and (len(others) != len(indices.shape) or not all(map(x.agree, others, indices.shape))):
        raise InputError(
            f"one index for each row of {shape_text(x.shape)} along axis {attrs.axis} has the shape "
            f"{shape_text(others)}, not {shape_text(indices.shape)}"
        )
    if x.shape[attrs.axis] == 0:
        raise InputError(f"axis {attrs.axis} of {shape_text(x.shape)} has no element to pick")
    return indices.shape


PICK = Primitive("pick", Family.INDEX, _reference, AxisAttrs, arity=2, shape=_shape)


def pick(x: Value, indices: Value, axis: int = -1) -> Value:
    """The element that each index names along `axis`. An index outside the axis gives the nearest element.

    `indices` has the shape of x without that axis, or any shape if x is a vector. The result has its shape.
    """
    if not x.shape:
        raise InputError("a scalar has no axis to pick along; give it the shape 1")
    return x.apply(PICK, indices, attrs=AxisAttrs(*x.axes(axis)))
