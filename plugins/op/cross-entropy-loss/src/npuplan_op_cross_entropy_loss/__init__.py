from __future__ import annotations

from typing import Any

import numpy as np

from npuplan import InputError, Operator, dtypes
from npuplan.graph import Value, cross_entropy
from npuplan.operator import Row, Slots
from npuplan.profile_rows import optional_slot


def build(x: Value, target: Value, weight: Value | None = None, *, reduction: str, ignore_index: int) -> Any:
    return [each.astype(x.dtype) for each in cross_entropy(x, target, weight, reduction, ignore_index)]


def golden(x: Any, target: Any, weight: Any = None, *, reduction: str, ignore_index: int) -> Any:
    counts = target != ignore_index
    classes = np.where(counts, target, 0)
    if np.any((classes < 0) | (classes >= x.shape[1])):
        raise InputError(f"CrossEntropyLoss: a target must be from 0 to {x.shape[1] - 1}, or {ignore_index}")
    shifted = x - x.max(1, keepdims=True, initial=-np.inf)  # a huge maximum would round the logarithm away
    log_prob = shifted - np.logaddexp.reduce(shifted, 1, keepdims=True)
    weights = np.where(counts, 1.0 if weight is None else weight[classes], 0.0)
    losses = np.where(counts, -np.take_along_axis(log_prob, classes[:, None], 1)[:, 0] * weights, 0.0)
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / weights.sum()}[reduction], log_prob


def sample(rng: np.random.Generator, tensors: Slots, attrs: dict[str, Any]) -> list[Any]:
    x, target, *weight = filter(None, tensors)
    classes = rng.integers(0, x.shape[1], target.shape, target.dtype)
    classes.flat[1::5] = attrs["ignore_index"]
    scores = rng.normal(0, 2, x.shape).astype(dtypes.numpy_dtype(x.dtype))
    return [scores, classes, *(rng.uniform(0.5, 2, each.shape).astype(np.float32) for each in weight)]


def read_row(inputs: Slots, outputs: Slots) -> Row:
    """A sum and a mean look alike in a profile."""
    has_many_losses = any(loss and loss.elements > 1 for loss in outputs[:1])
    return [*inputs[:2], optional_slot(inputs, 2)], {"reduction": "none" if has_many_losses else "mean"}


npuplan_register_ops = Operator.hook(__file__, build, golden, read_row=read_row, sample=sample)
