"""Random inputs for an operator's `sample`, where the simulator's own would be invalid or test too little."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.ir import dtypes
from npuplan.ir.tensor import Tensor

_VALUE_BOUND = 5  # the precision standard draws values from -5 to 5
_PERIOD = 1_048_573  # elements, after which a large cache repeats; a prime, so that no row equals another
_PADDING_PERIOD = 7  # our choice: one token in so many is padding
_DISTINCT_VALUES = 4  # our own choice: a quarter of the pairs are then equal


def random_values(rng: np.random.Generator, tensors: Sequence[Tensor | None]) -> list[Any]:
    """An array of small values for each tensor, and None for an absent one."""
    return [None if tensor is None else _random_array(rng, tensor) for tensor in tensors]


def _random_array(rng: np.random.Generator, tensor: Tensor) -> Any:
    values = rng.uniform(-_VALUE_BOUND, _VALUE_BOUND, min(tensor.elements, _PERIOD))
    return np.resize(values.astype(dtypes.numpy_dtype(tensor.dtype)), tensor.shape)


def random_slots(rng: np.random.Generator, slots: Tensor, capacity: int, padded: bool = True) -> Any:
    """Distinct slots in random order. Those that do not fit are -1, and so are a few more if they are `padded`."""
    chosen = np.full(slots.elements, -1, slots.dtype)
    count = min(slots.elements, capacity)
    chosen[:count] = rng.choice(capacity, count, replace=False)
    if padded:
        chosen[1::_PADDING_PERIOD] = -1
    return chosen.reshape(slots.shape)


def cache_sampler(slots: int, cache: int) -> Callable[..., list[Any]]:
    """The `sample` of an operator that writes to a paged cache. The arguments are the places of those two inputs."""

    def sample(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
        arrays = random_values(rng, tensors)
        arrays[slots] = random_slots(rng, tensors[slots], math.prod(tensors[cache].shape[:2]))
        return arrays

    return sample


def sample_with_ties(rng: np.random.Generator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> list[Any]:
    """The `sample` of a comparison. Its inputs share a few values, since only equal pairs tell `<` from `<=`."""
    dtype = dtypes.numpy_dtype(tensors[0].dtype)
    if dtype.kind == "b":
        values: Any = np.array([False, True])
    elif dtype.kind in "iu":
        values = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, _DISTINCT_VALUES, dtype, endpoint=True)
    else:
        values = rng.standard_normal(_DISTINCT_VALUES).astype(dtype)
    return [rng.choice(values, tensor.shape) for tensor in tensors]
