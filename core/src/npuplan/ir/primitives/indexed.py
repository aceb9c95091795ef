"""The primitives that read or write whole rows by index. `ir.indexed` checks their operands' shapes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from npuplan.ir.primitives.record import Family, NoAttrs, Primitive, Shape


def _picked(table: Any, indices: Any) -> Any:
    return np.take(table, indices, axis=0, mode="clip")


def _sum_of_picked(terms: Any, table: Any, indices: Any) -> Any:
    kept = (indices >= 0) & (indices < len(table))
    return np.where(kept[..., None], terms, 0).sum(axis=1)


def _scattered(rows: Any, slots: Any, table: Any) -> Any:
    row_shape = rows.shape[slots.ndim :]
    capacity = math.prod(table.shape[: table.ndim - len(row_shape)])
    updated = table.reshape(capacity, *row_shape).copy()
    kept = (slots >= 0) & (slots < capacity)
    updated[slots[kept]] = rows[kept]
    return updated.reshape(table.shape)


def _placed(rows: Any, places: Any, *, shape: Shape) -> Any:
    copies = np.repeat(rows, math.prod(places.shape[1:]), axis=0)
    return _scattered(copies, places.reshape(-1), np.zeros(shape, rows.dtype))


def _sorted_places(keys: Any) -> Any:
    order = np.argsort(keys, axis=None, kind="stable")
    return np.argsort(order).reshape(keys.shape)


def _elements_of_first(operands: Sequence[Shape], result: Shape, attrs: NoAttrs) -> int:
    return int(math.prod(operands[0]))


PICK_ROWS: Primitive[NoAttrs] = Primitive(
    "pick_rows",
    Family.INDEX,
    _picked,
    arity=2,
    shape=lambda operands, attrs: (*operands[1].shape, operands[0].shape[-1]),
)
SUM_PICKED: Primitive[NoAttrs] = Primitive(
    "sum_picked",
    Family.OTHER,
    _sum_of_picked,
    arity=3,
    shape=lambda operands, attrs: (operands[0].shape[0], operands[0].shape[-1]),
    operations=_elements_of_first,
)
SCATTER_ROWS: Primitive[NoAttrs] = Primitive(
    "scatter_rows",
    Family.INDEX,
    _scattered,
    arity=3,
    shape=lambda operands, attrs: operands[-1].shape,
    operations=_elements_of_first,
    updated_operand=2,
)
PLACE_ROWS: Primitive[NoAttrs] = Primitive("place_rows", Family.INDEX, _placed, arity=2, shape=None)
SORTED_PLACES: Primitive[NoAttrs] = Primitive(
    "sorted_places", Family.OTHER, _sorted_places, dtype=lambda dtypes, attrs: "int32"
)
