from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, dtypes
from npuplan.graph import Value, gather
from npuplan.operator import Row, Slots
from npuplan.profile_rows import slot


def build(x: Value, indices: Value, axis: int) -> Value:
    return gather(x, indices, axis)


def golden(x: Any, indices: Any, axis: int) -> Any:
    extent = x.shape[axis]
    if indices.size and not -extent <= int(indices.min()) <= int(indices.max()) < extent:
        raise InputError(f"Gather: the indices must be from {-extent} to {extent - 1}")
    return np.take(x, indices, axis)


def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    x, indices = tensors
    extent = max(x.shape[attrs["axis"]], 1)
    values = rng.random(x.shape, np.float32) * (100 if x.dtype != "bool" else 2)
    values = values if dtypes.is_float(x.dtype) else np.floor(values)
    picks = rng.integers(0 if indices.dtype == "uint32" else -extent, extent, indices.shape, indices.dtype)
    return [values.astype(dtypes.numpy_dtype(x.dtype)), picks]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """A profile holds the axis as a third tensor, without its value; the output's shape gives it away."""
    x = slot(inputs, 0)
    indices = slot(inputs, 1)
    y = slot(outputs, 0)
    if x and indices and y:
        # The profiler writes a scalar index as one element.
        index_shapes = [indices.shape, ()] if indices.elements == 1 else [indices.shape]
        for axis in range(len(x.shape)):
            for picked in index_shapes:
                if y.shape == (*x.shape[:axis], *picked, *x.shape[axis + 1 :]):
                    return [x, Tensor(indices.dtype, picked)], {"axis": axis}
    raise InputError("no axis gives the output's shape; a gather with batch dimensions is not supported")


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
