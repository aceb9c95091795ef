"""A tensor repeated to a larger shape."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan.ir.graph import Value
from npuplan.ir.primitives.record import Family, NoAttrs, Primitive
from npuplan.ir.primitives.rules import no_operations
from npuplan.ir.shape_checks import check_broadcasts


def _broadcast(x: Any, *, shape: Any) -> Any:
    return np.broadcast_to(x, shape)


BROADCAST_TO: Primitive[NoAttrs] = Primitive(
    "broadcast_to", Family.POINTWISE, _broadcast, shape=None, operations=no_operations
)


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    """As numpy's."""
    if any(extent < 0 for extent in shape):
        raise InputError(f"the shape {list(shape)} has a negative extent; give every extent")
    check_broadcasts(x, "x", shape)
    return x.apply(BROADCAST_TO, shape=tuple(shape))
