"""A grouped product's group_list as data: random inputs for a `sample`, and each group's rows for a golden."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.op_library.grouped import LIST_OF_COUNTS, check_sizes

# Of random inputs. Our choices: scaled sums of int8 fit float16, and a bias is not lost among them.
_SCALE_RANGE = (0.001, 0.01)
_MX_EXPONENTS = (-2, 3)
_INTEGER_BIAS_BOUND = 10_000


def _random(rng: np.random.Generator, tensor: Any, is_scale: bool) -> Any:
    if tensor.dtype == "float8_e8m0":
        return np.exp2(rng.integers(*_MX_EXPONENTS, tensor.shape))
    if is_scale:
        return rng.uniform(*_SCALE_RANGE, tensor.shape)
    if tensor.dtype == "int8":
        return rng.integers(-128, 128, tensor.shape, np.int8)
    if tensor.dtype == "int32":
        return rng.integers(-_INTEGER_BIAS_BOUND, _INTEGER_BIAS_BOUND, tensor.shape, np.int32)
    return rng.uniform(-1, 1, tensor.shape)


def sample(rng: np.random.Generator, tensors: Sequence[Any], attrs: Mapping[str, Any], first_scale: int) -> list[Any]:
    """Random inputs that start with x, weight and the group_list that `attrs` describe. The last ones are scales."""
    arrays = [tensor and _random(rng, tensor, place >= first_scale) for place, tensor in enumerate(tensors)]
    x, weight, _group_list, *others = arrays
    sizes = attrs["group_sizes"]
    if sizes is None:
        sizes = [len(range(group, len(x), len(weight))) for group in range(len(weight))]
    counts = np.array(sizes, np.int64)
    return [x, weight, counts if attrs["group_list_type"] == LIST_OF_COUNTS else np.cumsum(counts), *others]


def group_slices(group_list: Any, rows: int, group_list_type: int) -> list[slice]:
    """For a golden: the rows of each group. It refuses a list that does not divide so many `rows`."""
    listed = np.asarray(group_list, np.int64)
    is_counts = group_list_type == LIST_OF_COUNTS
    sizes = (listed if is_counts else np.diff(listed, prepend=0)).tolist()
    check_sizes(f"group_list, read as {'counts' if is_counts else 'running totals'},", sizes, len(sizes), rows)
    return [slice(end - size, end) for end, size in zip(np.cumsum(sizes).tolist(), sizes, strict=True)]
