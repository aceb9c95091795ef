"""Checks of the shapes that an operator is given. Each raises an InputError that names the tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from npuplan.errors import InputError
from npuplan.ir.graph import Value
from npuplan.ir.primitives.record import Shape
from npuplan.ir.primitives.rules import shape_text


def input_name(x: Value) -> str:
    """For a message: the input that a value is, or is computed from."""
    step = x.trace.steps[x.index]
    while step.inputs:
        step = x.trace.steps[step.inputs[0]]
    return str(getattr(step.attrs, "name", "the tensor"))


def with_shape(x: Value, shape: Shape, meaning: str) -> Value:
    """x itself, which must have this shape. `meaning` names its axes."""
    if not x.has_shape(shape):
        raise InputError(f"{input_name(x)} must be {shape_text(shape)} ({meaning}), not {shape_text(x.shape)}")
    return x


def check_shape(value: Value, name: str, wanted: Shape, reason: str) -> None:
    """Refuse the tensor `name` unless it has the shape that other inputs imply. `reason` says how they do."""
    if not value.has_shape(wanted):
        raise InputError(f"{name} is {shape_text(value.shape)}, and must be {shape_text(wanted)}, {reason}")


def check_broadcasts(value: Value, name: str, shape: Sequence[Any]) -> None:
    """Refuse the tensor `name` unless broadcasting can give it exactly `shape`."""
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if len(value.shape) > len(shape) or not all(own == 1 or value.agree(own, wanted) for own, wanted in pairs):
        raise InputError(
            f"{name} ({shape_text(value.shape)}) does not broadcast to {shape_text(tuple(shape))}; "
            "counted from the last axis, each of its extents must be the same or 1"
        )
