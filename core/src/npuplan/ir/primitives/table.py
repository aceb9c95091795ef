"""The built-in primitives."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npuplan.ir import reference
from npuplan.ir.primitives import attrs, rules
from npuplan.ir.primitives.record import Family, NoAttrs, Primitive


def _pointwise(name: str, function: Callable[..., Any], arity: int, **traits: Any) -> Primitive[NoAttrs]:
    traits.setdefault("dtype", rules.common_dtype)
    return Primitive(name, Family.POINTWISE, function, arity=arity, shape=rules.broadcast_shape, **traits)


def _float_function(name: str, function: Callable[..., Any]) -> Primitive[NoAttrs]:
    return _pointwise(name, function, arity=1, gives_floats=True)


def _comparison(name: str, function: Callable[..., Any]) -> Primitive[NoAttrs]:
    return _pointwise(name, function, arity=2, dtype=rules.compared_dtype, is_comparison=True)


def _reduction(name: str, function: Callable[..., Any]) -> Primitive[attrs.ReduceAttrs]:
    return Primitive(
        name,
        Family.REDUCTION,
        function,
        attrs.ReduceAttrs,
        shape=rules.reduced_shape,
        operations=rules.reduction_operations,
    )


def _leaf(name: str, attrs_type: type[Any], **traits: Any) -> Primitive[Any]:
    return Primitive(name, Family.LEAF, None, attrs_type, arity=0, dtype=None, shape=None, **traits)


def _view(name: str, function: Callable[..., Any], attrs_type: type[Any]) -> Primitive[Any]:
    """The same elements under a shape that the caller gives."""
    return Primitive(name, Family.LAYOUT, function, attrs_type, shape=None, operations=rules.no_operations)


INPUT: Primitive[attrs.InputAttrs] = _leaf("input", attrs.InputAttrs, operations=rules.no_operations)
CONST: Primitive[attrs.ConstAttrs] = _leaf("const", attrs.ConstAttrs, operations=rules.no_operations)
SCALAR: Primitive[attrs.ScalarAttrs] = _leaf("scalar", attrs.ScalarAttrs, operations=rules.no_operations)
SOURCE: Primitive[NoAttrs] = _leaf("source", NoAttrs)  # a result that a hand-written kernel makes

FILL = Primitive("fill", Family.POINTWISE, np.full_like, attrs.FillAttrs, dtype=None, reads_operands=False)
CAST = Primitive("cast", Family.POINTWISE, reference.cast, attrs.CastAttrs, dtype=None)
SCALE = Primitive("scale", Family.POINTWISE, np.multiply, attrs.ScaleAttrs)

ADD = _pointwise("add", np.add, arity=2, commutative=True)
MUL = _pointwise("mul", np.multiply, arity=2, commutative=True)
DIV = _pointwise("div", np.divide, arity=2, gives_floats=True)
WHERE = _pointwise("where", np.where, arity=3, dtype=rules.selected_dtype)

MATMUL = Primitive(
    "matmul",
    Family.PRODUCT,
    reference.product,
    attrs.MatmulAttrs,
    arity=2,
    dtype=rules.product_dtype,
    shape=rules.product_shape,
    operations=rules.product_operations,
)

RESHAPE: Primitive[NoAttrs] = _view("reshape", reference.reshape, NoAttrs)
# Attention's view of a tensor: batch, key head, query head within it, sequence and depth.
SPLIT_HEADS: Primitive[attrs.HeadsAttrs] = _view("split_heads", reference.split_heads, attrs.HeadsAttrs)
MERGE_HEADS: Primitive[attrs.HeadsAttrs] = _view("merge_heads", reference.merge_heads, attrs.HeadsAttrs)
TRANSPOSE = Primitive("transpose", Family.LAYOUT, np.transpose, attrs.TransposeAttrs, shape=rules.transposed_shape)
SLICE = Primitive("slice", Family.LAYOUT, reference.box, attrs.SliceAttrs, shape=None)
STRIDED_SLICE = Primitive("strided_slice", Family.LAYOUT, reference.strided_box, attrs.StridedSliceAttrs, shape=None)
SPLIT = Primitive(
    "split", Family.LAYOUT, reference.split, attrs.SplitAttrs, shape=rules.split_shape, operations=rules.no_operations
)
CONCAT = Primitive(
    "concat",
    Family.LAYOUT,
    reference.concat,
    attrs.AxisAttrs,
    arity=None,
    dtype=rules.concat_dtype,
    shape=rules.concat_shape,
)

GATHER = Primitive("gather", Family.INDEX, np.take, attrs.AxisAttrs, arity=2, shape=rules.gathered_shape)

CAUSAL_MASK: Primitive[NoAttrs] = Primitive("causal_mask", Family.OTHER, reference.causal_mask)

_ALL: tuple[Primitive[Any], ...] = (
    INPUT,
    CONST,
    SCALAR,
    SOURCE,
    FILL,
    CAST,
    SCALE,
    ADD,
    MUL,
    DIV,
    WHERE,
    _pointwise("sub", np.subtract, arity=2),
    # Not marked commutative: which of a NaN and a number the chip returns may depend on their order.
    _pointwise("max", np.maximum, arity=2),
    _pointwise("min", np.minimum, arity=2),
    _pointwise("neg", np.negative, arity=1),
    _pointwise("abs", np.absolute, arity=1),
    _pointwise("relu", reference.relu, arity=1),
    _pointwise("rint", reference.whole, arity=1),
    _float_function("exp", np.exp),
    _float_function("log", np.log),
    _float_function("sqrt", np.sqrt),
    _float_function("rsqrt", reference.rsqrt),
    _float_function("sigmoid", reference.sigmoid),
    _float_function("tanh", np.tanh),
    _float_function("erf", reference.erf),
    _float_function("sin", np.sin),
    _float_function("cos", np.cos),
    _comparison("lt", np.less),
    _comparison("le", np.less_equal),
    _comparison("gt", np.greater),
    _comparison("ge", np.greater_equal),
    _comparison("eq", np.equal),
    _comparison("ne", np.not_equal),
    _reduction("reduce_sum", reference.total),
    _reduction("reduce_mean", reference.mean),
    _reduction("reduce_max", reference.largest),
    _reduction("reduce_min", reference.smallest),
    MATMUL,
    RESHAPE,
    SPLIT_HEADS,
    MERGE_HEADS,
    TRANSPOSE,
    SLICE,
    STRIDED_SLICE,
    SPLIT,
    CONCAT,
    GATHER,
    CAUSAL_MASK,
)
BUILT_IN: Mapping[str, Primitive[Any]] = {primitive.name: primitive for primitive in _ALL}
CONSTANTS = frozenset({CONST.name, SCALAR.name})  # the steps that are one number for a whole call
COMPARISONS = frozenset(primitive.name for primitive in _ALL if primitive.is_comparison)
