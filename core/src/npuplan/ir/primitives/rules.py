"""The dtype rules, shape rules and operation counts of the built-in primitives."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.expr import Expr
from npuplan.ir.primitives.attrs import AxisAttrs, MatmulAttrs, ReduceAttrs, SplitAttrs, TransposeAttrs
from npuplan.ir.primitives.record import Shape, TensorType


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def common_dtype(operands: Sequence[str], attrs: Any) -> str:
    """Promotion has converted the operands already."""
    if len(set(operands)) > 1:
        raise InputError(f"the operands are {' and '.join(operands)}; cast them to one dtype")
    return operands[0]


def compared_dtype(operands: Sequence[str], attrs: Any) -> str:
    common_dtype(operands, attrs)
    return "bool"


def selected_dtype(operands: Sequence[str], attrs: Any) -> str:
    _condition, *choices = operands
    return common_dtype(choices, attrs)


def product_dtype(operands: Sequence[str], attrs: MatmulAttrs) -> str:
    """The dtype of the cube unit's sums."""
    a, b = operands
    if a != b and {a, b} != {"float8_e4m3fn", "float8_e5m2"}:
        raise InputError(f"both matrices must have one dtype, not {a} and {b}")
    return "float32" if dtypes.is_float(a) else "int32"


def concat_dtype(operands: Sequence[str], attrs: AxisAttrs) -> str:
    for i, dtype in enumerate(operands):
        if dtype != operands[0]:
            raise InputError(f"x{i} is {dtype} but x0 is {operands[0]}; cast them to one dtype")
    return operands[0]


def _broadcast(left: Shape, right: Shape, operand: TensorType) -> Shape | None:
    """The shape that both broadcast to, if there is one. Of two equal extents, a known one is preferred."""
    extents = []
    for a, b in itertools.zip_longest(reversed(left), reversed(right), fillvalue=1):
        if a == 1:
            extents.append(b)
        elif b == 1:
            extents.append(a)
        elif operand.agree(a, b):
            extents.append(b if isinstance(a, Expr) else a)
        else:
            return None
    return tuple(reversed(extents))


def broadcast_shape(operands: Sequence[TensorType], attrs: Any) -> Shape:
    shape = operands[0].shape
    for operand in operands[1:]:
        if operand.shape and operand.shape != shape:
            common = _broadcast(shape, operand.shape, operand)
            if common is None:
                shown = f"{shape_text(shape)} and {shape_text(operand.shape)}"
                raise InputError(f"shapes {shown} do not broadcast; from the right, extents must be equal or 1")
            shape = common
    return shape


def reduced_shape(operands: Sequence[TensorType], attrs: ReduceAttrs) -> Shape:
    axes = attrs.axes
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(operands[0].shape))


def matrix_extents(shape: Shape, transposed: bool) -> tuple[Any, Any]:
    """The rows and columns of a factor, as it is multiplied."""
    rows, columns = shape[-2:]
    return (columns, rows) if transposed else (rows, columns)


def product_shape(operands: Sequence[TensorType], attrs: MatmulAttrs) -> Shape:
    """Axes before the last two are batches, and broadcast."""
    a, b = operands

    def given() -> str:
        return f"{shape_text(a.shape)} and {shape_text(b.shape)}"

    if min(len(a.shape), len(b.shape)) < 2:
        raise InputError(f"a matrix needs two axes, but the shapes are {given()}; write a vector as 1xK or Kx1")
    rows, inner_a = matrix_extents(a.shape, attrs.transpose_a)
    inner_b, columns = matrix_extents(b.shape, attrs.transpose_b)
    if not a.agree(inner_a, inner_b):
        raise InputError(
            f"{given()} cannot be multiplied: the inner extents are {inner_a} and {inner_b}; "
            "check the shapes, or the attributes transpose_a and transpose_b (in a formula, write b.T)"
        )
    pairs = list(itertools.zip_longest(reversed(a.shape[:-2]), reversed(b.shape[:-2]), fillvalue=1))
    if not all(left == 1 or right == 1 or a.agree(left, right) for left, right in pairs):
        raise InputError(f"the batches of {given()} do not broadcast; from the right, extents must be equal or 1")
    batches = [right if left == 1 else left for left, right in reversed(pairs)]
    return (*batches, rows, columns)


def transposed_shape(operands: Sequence[TensorType], attrs: TransposeAttrs) -> Shape:
    return tuple(operands[0].shape[axis] for axis in attrs.perm)


def concat_shape(operands: Sequence[TensorType], attrs: AxisAttrs) -> Shape:
    first, *others = operands
    shape = list(first.shape)
    for i, other in enumerate(others, 1):
        pairs = enumerate(zip(first.shape, other.shape, strict=False))
        if len(other.shape) != len(shape) or not all(j == attrs.axis or first.agree(a, b) for j, (a, b) in pairs):
            raise InputError(
                f"x{i} is {list(other.shape)} and x0 is {list(first.shape)}; only axis {attrs.axis} may differ"
            )
        shape[attrs.axis] += other.shape[attrs.axis]
    return tuple(shape)


def split_shape(operands: Sequence[TensorType], attrs: SplitAttrs) -> Shape:
    (whole,) = operands
    shape = list(whole.shape)
    extent = shape[attrs.axis]
    if not whole.agree(extent % attrs.parts, 0):
        raise InputError(f"axis {attrs.axis} has {extent} elements; it must be a multiple of {attrs.parts}")
    shape[attrs.axis] = extent // attrs.parts
    return tuple(shape)


def gathered_shape(operands: Sequence[TensorType], attrs: AxisAttrs) -> Shape:
    table, indices = operands
    if table.shape[attrs.axis] == 0 and 0 not in indices.shape:
        raise InputError(f"Gather: axis {attrs.axis} of x is empty, so no index is valid")
    return (*table.shape[: attrs.axis], *indices.shape, *table.shape[attrs.axis + 1 :])


def no_operations(operands: Sequence[Shape], result: Shape, attrs: Any) -> int:
    """Of a step that only names data, or views it in another way."""
    return 0


def reduction_operations(operands: Sequence[Shape], result: Shape, attrs: ReduceAttrs) -> int:
    # The result is the larger where a reduced axis is empty.
    return int(max(math.prod(operands[0]), math.prod(result)))


def product_operations(operands: Sequence[Shape], result: Shape, attrs: MatmulAttrs) -> int:
    _rows, inner = matrix_extents(operands[0], attrs.transpose_a)
    return int(2 * math.prod(result) * inner)
