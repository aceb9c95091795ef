"""Products in which each group of consecutive rows has its own weight, as the experts of a MoE layer do."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from npuplan.errors import InputError
from npuplan.ir.dtypes import BITS
from npuplan.ir.expr import Num
from npuplan.ir.graph import Value
from npuplan.ir.microscaling import scaled_factors
from npuplan.ir.primitives import rules
from npuplan.ir.primitives.attrs import MatmulAttrs
from npuplan.ir.primitives.record import Family, Primitive, Shape
from npuplan.ir.shape_checks import with_shape
from npuplan.ir.weights import stored_as

LIST_OF_COUNTS = 1  # the vendor's group_list_type for each group's rows; 0 is for their running totals
_SCALED_BITS = 8  # only matrices of so few bits take scales


class GroupedAttrs(NamedTuple):
    transpose_weight: bool
    counts: bool  # group_list holds each group's rows, not running totals
    planned: tuple[int, ...] = ()  # the rows that a plan is priced for; empty for even groups. No value depends on it


class ByGroupAttrs(NamedTuple):
    counts: bool


def _group_of_each_row(group_list: Any, counts: bool) -> Any:
    sizes = group_list if counts else np.diff(group_list, prepend=0)
    return np.repeat(np.arange(len(sizes)), sizes)


def _grouped_product(x: Any, weight: Any, group_list: Any, transpose_weight: bool, counts: bool, planned: Any) -> Any:
    wide = np.float64 if x.dtype.kind == "f" else np.int32
    matrices = weight.swapaxes(1, 2) if transpose_weight else weight
    owners = _group_of_each_row(group_list, counts)
    sums = np.zeros((len(x), matrices.shape[2]), wide)
    for group, matrix in enumerate(matrices):
        rows = owners == group
        sums[rows] = x[rows].astype(wide) @ matrix.astype(wide)
    return sums


def _product_shape(operands: Sequence[Any], attrs: GroupedAttrs) -> Shape:
    x, weight, _group_list = operands
    _depth, columns = rules.matrix_extents(weight.shape, attrs.transpose_weight)
    return (x.shape[0], columns)


def _product_operations(operands: Sequence[Shape], result: Shape, attrs: GroupedAttrs) -> int:
    return int(2 * math.prod(result) * operands[0][-1])


GROUPED_MATMUL = Primitive(
    "grouped_matmul",
    Family.PRODUCT,
    _grouped_product,
    GroupedAttrs,
    arity=3,
    dtype=lambda dtypes, attrs: rules.product_dtype(dtypes[:2], MatmulAttrs()),
    shape=_product_shape,
    operations=_product_operations,
)
BY_GROUP = Primitive(
    "by_group",
    Family.INDEX,
    lambda table, group_list, counts, *, shape: table[_group_of_each_row(group_list, counts)],
    ByGroupAttrs,
    arity=2,
    shape=None,
)


def check_sizes(name: str, sizes: Sequence[int], groups: int, rows: int) -> None:
    """Refuse sizes that do not divide `rows` into so many groups. `name` is what gave them."""
    if len(sizes) != groups:
        raise InputError(f"{name} has {len(sizes)} sizes, but weight has {groups} groups; give one for each")
    for group, size in enumerate(sizes):
        if size < 0:
            raise InputError(f"{name} gives group {group} {size} rows; a group has 0 rows or more")
    if sum(sizes) != rows:
        raise InputError(
            f"{name} adds up to {sum(sizes)} rows, but x has {rows}; make them equal, and leave out any padding of x"
        )


def _planned(group_sizes: Sequence[int] | None, groups: Num, rows: Num) -> tuple[int, ...]:
    """The sizes, checked, if they are uneven."""
    if groups == 0 and rows != 0:
        raise InputError("weight has no groups, so the rows of x belong to none; give it one or more")
    if group_sizes is None:
        return ()
    if not isinstance(groups, int) or not isinstance(rows, int):
        raise InputError(
            "group_sizes needs fixed numbers of rows and groups; leave it out, as the kernel reads group_list"
        )
    check_sizes("group_sizes", group_sizes, groups, rows)
    is_even = max(group_sizes, default=0) - min(group_sizes, default=0) <= 1
    return () if is_even else tuple(group_sizes)


def grouped_product(
    x: Value,
    weight: Value,
    group_list: Value,
    *,
    group_sizes: Sequence[int] | None = None,
    group_list_type: int = 0,
    transpose_weight: bool = False,
    weight_format: str = "ND",
    mx_scales: tuple[Value | None, Value | None] | None = None,
) -> Value:
    """The sums of each group's rows of x times its matrix of `weight`, in float32 or int32.

    `mx_scales` are those of x and of `weight`, if they are in an MX format.
    """
    given = f"{rules.shape_text(x.shape)} and {rules.shape_text(weight.shape)}"
    if len(x.shape) != 2 or len(weight.shape) != 3:
        raise InputError(f"x is m x k and weight is groups x k x n, with 2 and 3 axes; they are {given}")
    rows, depth = x.shape
    groups = weight.shape[0]
    weight_depth, _columns = rules.matrix_extents(weight.shape, transpose_weight)
    if not x.agree(depth, weight_depth):
        raise InputError(
            f"{given} cannot be multiplied: the inner extents are {depth} and {weight_depth}; "
            "check the shapes, or the attribute transpose_weight"
        )
    with_shape(group_list, (groups,), "one for each group")
    attrs = GroupedAttrs(transpose_weight, group_list_type == LIST_OF_COUNTS, _planned(group_sizes, groups, rows))
    if mx_scales is None:
        weight = stored_as(weight, weight_format)
    else:
        x, weight = scaled_factors(x, weight, *mx_scales, False, transpose_weight, weight_format)
    return x.apply(GROUPED_MATMUL, weight, group_list, attrs=attrs)


def check_scaling(x: Value, bias: Value | None, scale: Value | None, pertoken_scale: Value | None) -> None:
    """Refuse a bias or float scales that do not go with the dtype of x."""
    is_scaled = scale is not None
    if (is_scaled and BITS[x.dtype] > _SCALED_BITS) or (pertoken_scale is not None and not is_scaled):
        raise InputError("scale is for 8-bit matrices, and pertoken_scale needs scale too; add or remove one")
    if bias is None or (is_scaled and x.dtype == "int8"):
        return
    if (bias.dtype == "int32") != (x.dtype == "int8"):
        raise InputError(f"bias cannot be {bias.dtype} here; without scale it is int32 for int8, and else a float")


def result_dtype(dtype: str, scale: Value | None) -> str:
    """The usual dtype of the result, for matrices of `dtype` and a float `scale`, if there is one."""
    if scale is not None:
        return "bfloat16" if scale.dtype == "bfloat16" else "float16"
    if dtype == "int8":
        return "int32"
    return dtype if BITS[dtype] > _SCALED_BITS else "float16"


def by_group(table: Value, sums: Value) -> Value:
    """For each row of `sums`, its group's row of a table of groups x n, such as a bias."""
    step = sums.trace.steps[sums.index]
    if step.primitive is not GROUPED_MATMUL or sums.call is None:
        raise InputError("by_group needs the result of grouped_product itself, before any other step")
    _x, _weight, group_list, *_attrs = sums.call.args
    with_shape(table, (group_list.shape[0], sums.shape[1]), "groups x n")
    return table.apply(BY_GROUP, group_list, attrs=ByGroupAttrs(step.attrs.counts), shape=sums.shape)
