"""What operators that multiply matrices share: the graph step, and how a profile records it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from npuplan import dtypes
from npuplan.errors import InputError
from npuplan.graph import Shape, Value
from npuplan.operator import Row, Slots
from npuplan.tensor import Tensor

_PADDING = 32  # a FRACTAL_NZ tensor is recorded with its extents rounded up to at most this


def _shown(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "a scalar"


def _turned(pair: Sequence[Any], transpose: bool) -> tuple[Any, Any]:
    return (pair[-1], pair[-2]) if transpose else (pair[-2], pair[-1])


def product(a: Value, b: Value, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    """The step "matmul", in float32 or int32. Axes before the last two are batches, and broadcast."""
    given = f"{_shown(a.shape)} and {_shown(b.shape)}"
    if min(len(a.shape), len(b.shape)) < 2:
        raise InputError(f"a matrix needs two axes, but the shapes are {given}; write a vector as 1xK or Kx1")
    if a.dtype != b.dtype:
        raise InputError(f"both matrices must have one dtype, not {a.dtype} and {b.dtype}")
    (m, k), (rows, n) = _turned(a.shape, transpose_a), _turned(b.shape, transpose_b)
    if not a.agree(k, rows):
        raise InputError(
            f"{given} cannot be multiplied: the inner extents are {k} and {rows}; "
            "check the shapes, or the attributes transpose_a and transpose_b"
        )
    pairs = list(itertools.zip_longest(reversed(a.shape[:-2]), reversed(b.shape[:-2]), fillvalue=1))
    if not all(x == 1 or y == 1 or a.agree(x, y) for x, y in pairs):
        raise InputError(f"the batches of {given} do not broadcast; from the right, extents must be equal or 1")
    shape = (*(y if x == 1 else x for x, y in reversed(pairs)), m, n)
    dtype = "float32" if dtypes.is_float(a.dtype) else "int32"
    return a.apply("matmul", b, dtype=dtype, shape=shape, attrs=(transpose_a, transpose_b))


def vector(value: Value, name: str, length: Any) -> Value:
    """`value`, checked to hold one element for each of `length`, or one for all."""
    *outer, last = value.shape or (1,)
    if tuple(outer) not in ((), (1,)) or not (last == 1 or value.agree(last, length)):
        raise InputError(f"{name} is {_shown(value.shape)}, and must be a vector of {length} elements, or of one")
    return value.apply("reshape", shape=(last,))


def linear(a: Value, b: Value, biases: Sequence[Value], transpose_a: bool, transpose_b: bool) -> Value:
    """The product plus any bias, rounded to the factors' dtype."""
    sums = product(a, b, transpose_a, transpose_b)
    for bias in biases:
        sums = sums + vector(bias, "bias", sums.shape[-1])
    return sums.astype(a.dtype)


def read_linear(inputs: Slots, outputs: Slots) -> Row:
    """The third slot is the bias. An absent one may be recorded with a dtype and no shape."""
    tensors, attrs = read_product(inputs, outputs)
    return [*tensors, *(bias for bias in inputs[2:3] if bias and bias.shape)], attrs


def read_product(inputs: Slots, outputs: Slots) -> tuple[list[Tensor], dict[str, Any]]:
    """Both matrices of a profile's row, and the transposes that give its output. Where several do, the fewest."""
    a, b, c = [*inputs, None, None][0], [*inputs, None, None][1], next(iter(outputs), None)
    if a is None or b is None or min(len(a.shape), len(b.shape)) < 2:
        raise InputError("the row does not record two matrices")
    for slack, transposes in itertools.product((1, _PADDING), itertools.product((False, True), repeat=2)):
        recorded = (*_turned(a.shape, transposes[0]), *_turned(b.shape, transposes[1]))
        m, n = c.shape[-2:] if c and len(c.shape) > 1 else recorded[::3]
        k = min(recorded[1:3])
        if all(0 <= padded - extent < slack for padded, extent in zip(recorded, (m, k, k, n), strict=True)):
            sides = zip((a, b), ((m, k), (k, n)), transposes, strict=True)
            tensors = [Tensor(each.dtype, (*each.shape[:-2], *_turned(pair, turn))) for each, pair, turn in sides]
            return tensors, dict(zip(("transpose_a", "transpose_b"), transposes, strict=True))
    raise InputError(f"no product of {a} and {b} gives {c or 'a matrix'}")
