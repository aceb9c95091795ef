"""The functions of a graph that read or write whole rows by index."""

from __future__ import annotations

import math

from npuplan.errors import InputError
from npuplan.ir.expr import Num
from npuplan.ir.graph import Value
from npuplan.ir.layout import TO_THE_END, reshape, slice_of
from npuplan.ir.primitives import indexed as records
from npuplan.ir.primitives.record import Shape
from npuplan.ir.primitives.rules import shape_text
from npuplan.ir.shape_checks import input_name, with_shape


def one_for_each(indices: Value, shape: Shape, meaning: str) -> Value:
    """The indices under this shape. `meaning` says what each one belongs to."""
    given = math.prod(indices.shape)
    wanted = math.prod(shape)
    if not indices.agree(given, wanted):
        raise InputError(f"{input_name(indices)} must have {wanted} elements, one for each {meaning}, not {given}")
    return reshape(indices, shape)


def pick_rows(table: Value, indices: Value) -> Value:
    """`table[indices]`, where all axes of the table but the last count its rows."""
    if len(table.shape) < 2:
        raise InputError(f"{input_name(table)} must be rows x columns, not {shape_text(table.shape)}")
    matrix = reshape(table, (math.prod(table.shape[:-1]), table.shape[-1]))
    return matrix.apply(records.PICK_ROWS, indices)


def tokens_and_terms(indices: Value, weights: Value | None) -> Shape:
    """The shape of the weights of a sum. With no weights, each index is a token with one term."""
    if weights is None:
        return (math.prod(indices.shape), 1)
    if len(weights.shape) != 2 or weights.shape[1] == 0:
        raise InputError(
            f"{input_name(weights)} must be tokens x top_k, with top_k above 0, not {shape_text(weights.shape)}"
        )
    return weights.shape


def weighted(terms: Value, weights: Value | None) -> Value:
    """Each row of tokens x terms x columns times its weight, in float32."""
    if weights is None:
        return terms
    return terms * reshape(weights.astype("float32"), (*weights.shape, 1))


def sum_picked(terms: Value, picked: Value) -> Value:
    """The sum of tokens x terms x columns over the terms. One whose index in `picked` names no row is left out."""
    if picked.call is None or picked.call.name != records.PICK_ROWS.name or len(picked.shape) != 3:
        raise InputError("sum_picked needs the result of pick_rows, with indices of tokens x terms")
    table, indices = picked.call.args
    return with_shape(terms, picked.shape, "tokens x terms x columns").apply(records.SUM_PICKED, table, indices)


def scatter_rows(table: Value, slots: Value, rows: Value) -> Value:
    """The table after `table[slots] = rows`, in place. A slot that names no row is skipped.

    `rows` has the axes of `slots` and then those of one row. The table's axes before a row's count its rows.
    """
    row_shape = rows.shape[len(slots.shape) :]
    with_shape(rows, (*slots.shape, *row_shape), f"a row for each element of {input_name(slots)}")
    slot_axes = max(len(table.shape) - len(row_shape), 1)
    with_shape(table, (*table.shape[:slot_axes], *row_shape), f"slots, each with a row of {input_name(rows)}")
    if rows.dtype != table.dtype:
        raise InputError(
            f"{input_name(rows)} is {rows.dtype} but {input_name(table)} is {table.dtype}; give them one dtype"
        )
    return rows.apply(records.SCATTER_ROWS, slots, table)


def place_rows(rows: Value, places: Value, count: Num) -> Value:
    """A matrix of `count` rows, with row i of `rows` at each of `places[i]`. Every row must be named once.

    A place of `count` or more is skipped.
    """
    if len(rows.shape) != 2:
        raise InputError(f"{input_name(rows)} must be rows x columns, not {shape_text(rows.shape)}")
    tokens, columns = rows.shape
    with_shape(places, (tokens, *places.shape[1:2]), f"one or several for each row of {input_name(rows)}")
    return rows.apply(records.PLACE_ROWS, places, shape=(count, columns))


def sorted_places(keys: Value) -> Value:
    """For each integer, its place after a stable ascending sort of them all. Each must be within +-2^24."""
    return keys.apply(records.SORTED_PLACES)


def split_columns(x: Value, count: Num) -> tuple[Value, Value]:
    """`x[..., :count]` and `x[..., count:]`."""
    if not isinstance(count, int) or not isinstance(x.shape[-1], int):
        raise InputError(
            f"the last axis of {input_name(x)} is cut, so its extent and the place of the cut must be known"
        )
    if not 0 < count < x.shape[-1]:
        raise InputError(f"{input_name(x)} has {x.shape[-1]} columns, which cannot be cut after {count}; give it more")
    origin = [0] * (len(x.shape) - 1)
    whole = [TO_THE_END] * len(origin)
    return slice_of(x, [*origin, 0], [*whole, count]), slice_of(x, [*origin, count], [*whole, TO_THE_END])
