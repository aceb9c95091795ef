"""For the goldens of operators that take indices: checks of the indices, and steps in numpy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from npuplan.errors import InputError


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
