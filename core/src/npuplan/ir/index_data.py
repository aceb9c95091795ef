"""Tensors of indices as data: checks and steps for a golden, and random values for a `sample`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.tensor import Tensor

_VALUE_BOUND = 5  # the precision standard draws values from -5 to 5
_PERIOD = 1_048_573  # elements, after which a large cache repeats; a prime, so that no row equals another
_PADDING_PERIOD = 7  # our choice: one token in so many is padding


def check_range(name: str, indices: Any, low: int, high: int) -> None:
    """Refuse an index that is below `low` or above `high`."""
    flat = indices.reshape(-1)
    outside = np.flatnonzero((flat < low) | (flat > high))
    if outside.size:
        first = outside[0]
        raise InputError(f"{name}[{first}] is {flat[first]}, which is out of range; it must be from {low} to {high}")


def check_slots(name: str, slots: Any, capacity: int) -> None:
    """Refuse a slot past the end of a cache, or one that is named twice. A negative slot is padding."""
    flat = slots.reshape(-1)
    past_end = np.flatnonzero(flat >= capacity)
    if past_end.size:
        first = past_end[0]
        raise InputError(f"{name}[{first}] is {flat[first]}, which is out of range; the cache has {capacity} slots")
    used, counts = np.unique(flat[flat >= 0], return_counts=True)
    if (counts > 1).any():
        slot = used[counts > 1][0]
        first, second = np.flatnonzero(flat == slot)[:2]
        raise InputError(
            f"{name}[{first}] and {name}[{second}] are both {slot}, so either row may be kept; "
            "give each token its own slot, or -1 to skip it"
        )


def write_slots(name: str, cache: Any, slots: Any, rows: Any) -> Any:
    """A cache of blocks x block size x a row, with a row written to each slot. Errors call the slots `name`."""
    check_slots(name, slots, math.prod(cache.shape[:2]))
    used = slots.reshape(-1) >= 0
    cache[np.divmod(slots.reshape(-1)[used], cache.shape[1])] = rows.reshape(used.size, *cache.shape[2:])[used]
    return cache


def as_rows(table: Any) -> Any:
    """A matrix of the rows along the last axis."""
    return table.reshape(math.prod(table.shape[:-1]), table.shape[-1])


def sum_rows(rows: Any, places: Any, weights: Any = None, addends: Any = None) -> Any:
    """For each token, the sum of (rows[place] + addend) * weight. A place that names no row is left out."""
    kept = (places >= 0) & (places < len(rows))
    terms = np.zeros((*places.shape, rows.shape[1]))
    terms[kept] = rows[places[kept]]
    if addends is not None:
        terms[kept] += addends[kept]
    if weights is not None:
        terms[kept] *= weights[kept][:, None]
    return terms.sum(1)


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
