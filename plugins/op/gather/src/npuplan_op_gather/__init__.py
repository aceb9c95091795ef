from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Tensor, dtypes, hookimpl
from npuplan.graph import Value
from npuplan.operator import Row, Slots


def build(x: Value, indices: Value, axis: int) -> Value:
    if not x.shape:
        raise InputError("Gather: x is a scalar, so it has no axis to index; give it a shape")
    (axis,) = x.axes(axis)
    if x.shape[axis] == 0 and 0 not in indices.shape:
        raise InputError(f"Gather: axis {axis} of x is empty, so no index is valid")
    return x.apply("gather", indices, shape=(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), attrs=(axis,))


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
    x, indices, y = (*inputs, None, None)[0], (*inputs, None, None)[1], (*outputs, None)[0]
    if x and indices and y:
        for axis in range(len(x.shape)):
            # The profiler writes a scalar index as one element.
            for picked in (indices.shape, ())[: 1 + (indices.elements == 1)]:
                if y.shape == (*x.shape[:axis], *picked, *x.shape[axis + 1 :]):
                    return [x, Tensor(indices.dtype, picked)], {"axis": axis}
    raise InputError("no axis gives the output's shape; a gather with batch dimensions is not supported")


@hookimpl
def npuplan_register_ops() -> list[Operator]:
    return [Operator.load(__file__, build, golden, read_row=read_row, sample=sample)]
