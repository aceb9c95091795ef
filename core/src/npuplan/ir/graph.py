"""What an operator computes: a small dataflow graph, traced from a Python function over `Value`s."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

from npuplan.errors import InputError
from npuplan.ir import dtypes, layout, passes, promotion
from npuplan.ir.expr import Expr, Num
from npuplan.ir.primitives import table
from npuplan.ir.primitives.attrs import UNROUNDED, ConstAttrs, InputAttrs, ReduceAttrs, TransposeAttrs
from npuplan.ir.primitives.record import Family, NoAttrs, Primitive, Shape
from npuplan.ir.primitives.table import BUILT_IN, COMPARISONS
from npuplan.ir.promotion import Number
from npuplan.ir.scalars import Scalar
from npuplan.ir.step import Step, built_in, needed
from npuplan.ir.tensor import MAX_ELEMENTS, MAX_RANK, Tensor

# Both limits are our own choice: they bound the time that tracing and lowering a formula can take.
MAX_STEPS = 256
MAX_EXPONENT = 64
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}  # with the operands swapped
_NO_ATTRS = NoAttrs()


class Call(NamedTuple):
    """An operation as its author wrote it, before any promotion. A formula's golden is made from these."""

    name: str
    args: tuple[Any, ...]  # values and plain numbers


@dataclass(frozen=True)
class Graph:
    """Steps in order, the inputs first, with the shape of each."""

    steps: tuple[Step, ...]
    shapes: tuple[Shape, ...]
    outputs: tuple[int, ...]
    output_names: tuple[str, ...]
    equal: tuple[tuple[Num, Num], ...] = ()  # run-time extents that were taken to agree
    results: tuple[Value, ...] = field(default=(), compare=False, repr=False)  # the outputs, as they were written
    original: Graph | None = field(default=None, compare=False, repr=False)  # if canonicalising changed it
    operator: str = ""  # the name of what was traced, by which a paradigm finds the vendor's tiling rule

    @property
    def inputs(self) -> range:
        return range([step.kind for step in self.steps].count("input"))

    @property
    def as_traced(self) -> Graph:
        """The graph before it was canonicalised. The `index` of a value counts its steps."""
        return self.original or self

    def operations(self, index: int) -> int:
        """The arithmetic operations of one step. A multiply-add is two."""
        step = self.steps[index]
        return step.primitive.operations([self.shapes[i] for i in step.inputs], self.shapes[index], step.attrs)


class _Trace:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.shapes: list[Shape] = []
        self.equal: list[tuple[Num, Num]] = []
        self.known: dict[tuple[Step, Shape], int] = {}
        # A formula rounds floats where numpy does. An operator does not, as its golden is written for float64.
        self.is_formula = False

    def add(self, step: Step, shape: Shape, call: Call | None = None) -> Value:
        index = self.known.get((step, shape))
        if index is None:
            if self.is_formula:
                _check_size(shape)
            if len(self.steps) == MAX_STEPS:
                raise InputError(f"the graph has more than {MAX_STEPS} steps; plan it as several formulas")
            index = self.known[step, shape] = len(self.steps)
            self.steps.append(step)
            self.shapes.append(shape)
        return Value(self, index, step.dtype, shape, call)


def _check_size(shape: Shape) -> None:
    """Any value of a formula may become a tensor between two kernels, so it has a tensor's limits."""
    if len(shape) > MAX_RANK or math.prod(each or 1 for each in shape if isinstance(each, int)) > MAX_ELEMENTS:
        raise InputError(f"a value of shape {list(shape)!s:.80} has over {MAX_RANK} axes or 2^48 elements")


def _operator(kind: str) -> Callable[[Value, Operand], Value]:
    return lambda this, other: elementwise(kind, this, other)


def _reflected(kind: str) -> Callable[[Value, Operand], Value]:
    return lambda this, other: elementwise(kind, other, this)


class Value:
    """A tensor inside a traced function: the step at `index`, and the `call` that made it unless it is an input."""

    __slots__ = ("call", "dtype", "index", "shape", "trace")

    def __init__(self, trace: _Trace, index: int, dtype: str, shape: Shape, call: Call | None = None) -> None:
        self.trace = trace
        self.index = index
        self.dtype = dtype
        self.shape = shape
        self.call = call

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("mul")
    __sub__ = _operator("sub")
    __rsub__ = _reflected("sub")
    __truediv__ = _operator("div")
    __rtruediv__ = _reflected("div")
    __lt__ = _operator("lt")
    __le__ = _operator("le")
    __gt__ = _operator("gt")
    __ge__ = _operator("ge")
    __hash__ = object.__hash__

    def __eq__(self, other: Any) -> Any:
        return elementwise("eq", self, other) if isinstance(other, Operand) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return elementwise("ne", self, other) if isinstance(other, Operand) else NotImplemented

    def __abs__(self) -> Value:
        return elementwise("abs", self)

    def __neg__(self) -> Value:
        return elementwise("neg", self)

    def __pow__(self, exponent: float) -> Value:
        return power(self, exponent)

    def __matmul__(self, other: Value) -> Value:
        return matmul(self, other)

    def __rmatmul__(self, other: Value) -> Value:
        return matmul(other, self)

    @property
    def T(self) -> Value:
        """The transpose of a matrix."""
        if len(self.shape) > 2:
            raise InputError(f".T would reverse all {len(self.shape)} axes; write .mT to swap the last two")
        return self.mT if len(self.shape) == 2 else self

    @property
    def mT(self) -> Value:
        """Each matrix of a batch, transposed."""
        rank = len(self.shape)
        if rank < 2:
            raise InputError(f".mT swaps the last two axes, but the tensor has {rank}; write a vector as 1xK or Kx1")
        return self.apply(table.TRANSPOSE, attrs=TransposeAttrs((*range(rank - 2), rank - 1, rank - 2)))

    def __getitem__(self, key: Any) -> Value:
        """As in numpy: integers, slices, `...`, None, and at most one tensor of indices."""
        from npuplan.ir.indexing import index  # on first use, to keep start-up short

        return index(self, key)

    def reshape(self, *shape: Any) -> Value:
        """As numpy's method: the extents one by one, or as one tuple."""
        return layout.reshape(self, _unpacked(shape))

    def transpose(self, *axes: Any) -> Value:
        """As numpy's method. With no axes, it reverses them."""
        return layout.transpose(self, _unpacked(axes) or None)

    def __iter__(self) -> NoReturn:
        raise InputError("a traced tensor cannot be unpacked; slice it, or use split(x, parts, axis)")

    def __bool__(self) -> bool:
        raise InputError("a traced tensor has no truth value; use where(condition, a, b)")

    def astype(self, dtype: str) -> Value:
        dtype = dtype if dtype in dtypes.BITS else dtypes.canonical(dtype)
        if dtype == self.dtype:
            stored = _stored(self)
            return self if stored is self else stored.written_as("cast", self)
        source = _stored(self) if promotion.is_whole(dtype) else self
        return source.apply(table.CAST, dtype=dtype).written_as("cast", self)

    def promoted(self, dtype: str) -> Value:
        """This value as an operand of `dtype`. Unlike `astype`, it loses nothing that float32 can hold."""
        if dtype == self.dtype:
            return self
        fits = dtypes.BITS[self.dtype] <= 8
        if dtype in promotion.NARROW_FLOATS and not fits:
            return self.apply(table.CAST, dtype=dtype, attrs=UNROUNDED)
        return self.astype(dtype)

    def written_as(self, name: str, *args: Any) -> Value:
        """The same step, as the result of the call `name(*args)`."""
        return Value(self.trace, self.index, self.dtype, self.shape, Call(name, args))

    def apply(
        self,
        primitive: Primitive[Any] | str,
        *others: Value,
        attrs: Iterable[Any] = (),
        dtype: str | None = None,
        shape: Shape | None = None,
    ) -> Value:
        """A step of a primitive, on this value and `others`. Nothing is promoted.

        A built-in primitive may be given by name. `dtype` and `shape` are for a primitive that has no rule for them,
        and default to this value's.
        """
        record = built_in(primitive) if isinstance(primitive, str) else primitive
        operands = (self, *others)
        if record.arity not in (None, len(operands)):
            raise InputError(f"{record.name} takes {record.arity} operands, not {len(operands)}")
        typed = _typed_attrs(record, attrs)
        if (shape is not None and record.shape) or (dtype is not None and record.dtype):
            raise InputError(f"{record.name} has a rule for the dtype or shape that was given; leave that argument out")
        if record.shape:
            shape = record.shape(operands, typed)
        elif shape is None:
            shape = self.shape
        if record.dtype:
            dtype = record.dtype([each.dtype for each in operands], typed)
        elif dtype is None:
            dtype = self.dtype
        step = Step(record.name, tuple(each.index for each in operands), dtype, typed, _if_custom(record))
        return self.trace.add(step, tuple(shape), Call(record.name, (*operands, *typed)))

    def agree(self, a: Num, b: Num) -> bool:
        """Whether two extents are equal. Run-time extents are taken to be, and checked in emitted code."""
        if a is not b and (isinstance(a, Expr) or isinstance(b, Expr)):
            if (a, b) not in self.trace.equal:
                self.trace.equal.append((a, b))
            return True
        return a == b

    def has_shape(self, shape: Shape) -> bool:
        """Whether the rank is the same and each extent agrees."""
        return len(self.shape) == len(shape) and all(map(self.agree, self.shape, shape))

    def axes(self, axes: int | Iterable[int]) -> tuple[int, ...]:
        """Axes checked against the rank, wrapped, sorted and without repeats."""
        rank = max(len(self.shape), 1)
        given = [axes] if isinstance(axes, int) else list(axes)
        for axis in given:
            if not -rank <= axis < rank:
                raise InputError(f"axis {axis} is outside rank {len(self.shape)}; use {-rank} to {rank - 1}")
        return tuple(sorted({axis % rank for axis in given})) if self.shape else ()


Operand = Value | int | float  # a run-time scalar passes for the number that it stands for
_TRACED = (Value, Scalar)


def _unpacked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    is_one_sequence = len(arguments) == 1 and isinstance(arguments[0], tuple | list)
    return tuple(arguments[0]) if is_one_sequence else arguments


def _if_custom(primitive: Primitive[Any]) -> Primitive[Any] | None:
    if primitive.name not in BUILT_IN:
        return primitive
    if BUILT_IN[primitive.name] is not primitive:
        raise InputError(f"{primitive.name!r} is a built-in primitive; give yours another name")
    return None


def _typed_attrs(primitive: Primitive[Any], attrs: Iterable[Any]) -> Any:
    try:
        typed = attrs if isinstance(attrs, primitive.attrs) else primitive.attrs(*attrs)
        hash(typed)
    except TypeError:
        fields = ", ".join(primitive.attrs._fields)
        raise InputError(
            f"{primitive.name} has the attributes ({fields}), which must be hashable; it was given {attrs!r:.80}"
        ) from None
    return typed


def elementwise(kind: str, *operands: Operand) -> Value:
    """Broadcast and promote the operands. For "where", the first is the condition and takes no part in promotion."""
    if not any(isinstance(each, Value) for each in operands) or not all(isinstance(each, Operand) for each in operands):
        raise InputError(f"{kind} takes tensors and plain numbers, at least one of them a tensor")
    if kind == "where" and not isinstance(operands[0], Value):
        raise InputError("the condition of where must be a tensor")
    operands = tuple(each if isinstance(each, _TRACED) else promotion.plain(each) for each in operands)
    result = _comparison(kind, *operands) if kind in COMPARISONS else _pointwise(kind, *operands)
    return result.written_as(kind, *operands)


def _pointwise(kind: str, *operands: Operand) -> Value:
    primitive = built_in(kind)
    values = [each for each in operands if isinstance(each, Value)]
    trace = values[0].trace
    data = operands[1:] if kind == "where" else operands
    tensor_dtypes = [each.dtype for each in data if isinstance(each, Value)]
    dtype = promotion.common_dtype(kind, tensor_dtypes, [each for each in data if not isinstance(each, Value)])
    inputs = [_stored(values[0])] if kind == "where" else []
    for each in data:
        if isinstance(each, Scalar):
            inputs.append(_scalar(trace, each, dtype, is_divisor=kind == "div" and each is data[-1]))
        elif not isinstance(each, Value):
            inputs.append(_constant(trace, promotion.constant(kind, each, dtype, trace.is_formula), dtype))
        elif primitive.is_comparison or kind == "rint":
            inputs.append(_stored(each).promoted(dtype))
        else:
            inputs.append(each.promoted(dtype))
    first, *others = inputs
    return first.apply(primitive, *others, attrs=_NO_ATTRS)


def _constant(trace: _Trace, value: Number, dtype: str) -> Value:
    is_negative_zero = value == 0 and math.copysign(1, value) < 0
    return trace.add(Step("const", (), dtype, ConstAttrs(value, is_negative_zero)), ())


def _scalar(trace: _Trace, scalar: Scalar, dtype: str, is_divisor: bool) -> Value:
    if dtype != "float32" and dtype not in promotion.NARROW_FLOATS:  # the kernel gets a float32
        scalar.needs_number()
    return trace.add(Step("scalar", (), dtype, scalar.as_operand(is_divisor)), ())


def _is_rounded(steps: Sequence[Step], index: int) -> bool:
    """Whether a 16-bit float step is known to hold 16-bit values, and is not part of a float32 chain."""
    step = steps[index]
    if step.primitive.family is Family.LAYOUT:
        moved = needed(steps, [index], [i for i in range(index) if steps[i].primitive.family is not Family.LAYOUT])
        return all(_is_rounded(steps, i) for i in moved if steps[i].primitive.family is not Family.LAYOUT)
    if step.kind == "gather":
        return _is_rounded(steps, step.inputs[0])
    return step.is_rounded


def _rounded(x: Value) -> Value:
    """`x` as its own dtype would hold it."""
    if x.dtype in promotion.NARROW_FLOATS and not _is_rounded(x.trace.steps, x.index):
        return x.apply(table.CAST)
    return x


def _stored(x: Value) -> Value:
    """A formula's float32 chain ends where the last bit can decide a result."""
    return _rounded(x) if x.trace.is_formula else x


def matmul(a: Value, b: Value) -> Value:
    """`a @ b`. Floats keep their dtype in name, but the float32 sums are rounded only where the chain ends.

    Integers give int32.
    """
    if not isinstance(a, Value) or not isinstance(b, Value):
        raise InputError("@ takes two tensors; to multiply by a number, write *")
    sums = _rounded(a).apply(table.MATMUL, _rounded(b))
    result = sums.promoted(a.dtype) if a.dtype in promotion.NARROW_FLOATS else sums
    return result.written_as("matmul", a, b)


def _comparison(kind: str, a: Operand, b: Operand) -> Value:
    """An integer is compared with any constant exactly, and in its own dtype."""
    if not isinstance(a, Value):
        return _comparison(_MIRRORED[kind], b, a)
    if isinstance(b, Value) or not promotion.is_whole(a.dtype):
        return _pointwise(kind, a, b)

    def compared(kind: str, bound: int) -> Value:
        return _pointwise(kind, a, bool(bound) if a.dtype == "bool" else bound)

    low, high = promotion.limits(a.dtype)
    if isinstance(b, int) and low <= b <= high:
        return compared(kind, b)
    if a.dtype == "bool" and isinstance(b, int):
        b = promotion.constant(kind, b, promotion.DEFAULT_INTEGER, rounds=False)
    if kind == "ne":
        return _pointwise("eq", _comparison("eq", a, b), False)
    wanted = promotion.satisfying(kind, a.dtype, b)
    if not wanted:
        return compared("lt", low)
    first = wanted[0]
    last = wanted[-1]
    if first == last:
        return compared("eq", first)
    if first == low:
        return compared("le", last)
    return compared("ge", first) if last == high else compared("ge", first) * compared("le", last)


def power(x: Operand, exponent: Operand) -> Value:
    """By squaring, so it holds for negative `x` too."""
    if (
        not isinstance(x, Value)
        or not isinstance(exponent, int | float)
        or not 0 < abs(exponent) <= MAX_EXPONENT
        or exponent % 0.5
    ):
        raise InputError(
            f"a power needs a tensor and a constant multiple of 0.5 up to {MAX_EXPONENT}; else write exp(y * log(x))"
        )
    exponent = promotion.plain(exponent)
    raised = _by_squaring(x.promoted(promotion.power_dtype(x.dtype, exponent)), abs(exponent))
    return (1.0 / raised if exponent < 0 else raised).written_as("pow", x, exponent)


def _by_squaring(x: Value, exponent: float) -> Value:
    if exponent <= 1:
        return x if exponent == 1 else elementwise("sqrt", x)
    remainder = exponent % 1 or exponent % 2  # a half first, then an odd one
    if remainder:
        return _by_squaring(x, remainder) * _by_squaring(x, exponent - remainder)
    return _by_squaring(x * x, exponent / 2)


def reduce(kind: str, x: Value, axes: int | Iterable[int] = -1, keepdims: bool = True) -> Value:
    """Reduce by "sum", "mean", "max" or "min". The step keeps the axes; dropping them is a separate "reshape"."""
    primitive = built_in(f"reduce_{kind}")
    chosen = x.axes(axes)
    operand = x.promoted(promotion.reduction_dtype(kind, x.dtype)) if x.trace.is_formula else x
    kept = operand.apply(primitive, attrs=ReduceAttrs(chosen)).written_as(primitive.name, x, *chosen)
    if keepdims:
        return kept
    return kept.apply(table.RESHAPE, shape=tuple(extent for axis, extent in enumerate(x.shape) if axis not in chosen))


def _function(kind: str) -> Callable[..., Value]:
    return functools.partial(elementwise, kind)


absolute = _function("abs")
cos = _function("cos")
erf = _function("erf")
exp = _function("exp")
log = _function("log")
maximum = _function("max")
minimum = _function("min")
relu = _function("relu")
rint = _function("rint")
rsqrt = _function("rsqrt")
sigmoid = _function("sigmoid")
sin = _function("sin")
sqrt = _function("sqrt")
tanh = _function("tanh")
where = _function("where")


def trace(
    function: Callable[..., Any], inputs: Iterable[tuple[str, str, Shape]], names: Sequence[str], operator: str = ""
) -> Graph:
    """Run `function` on one value per (name, dtype, shape). It returns a value or several, which take `names`.

    A `Tensor` in place of a value is a result that a hand-written kernel makes. The graph is verified and canonical.
    """
    record = _Trace()
    values = [record.add(Step("input", (), dtype, InputAttrs(name)), shape) for name, dtype, shape in inputs]
    returned = function(*values)
    results = tuple(
        record.add(Step("source", (), each.dtype, _NO_ATTRS), each.shape) if isinstance(each, Tensor) else each
        for each in (returned if isinstance(returned, tuple | list) else (returned,))
    )
    if not all(isinstance(each, Value) for each in results) or (record.is_formula and not results):
        raise InputError("the result must be a tensor computed from the inputs, or a tuple of such tensors")
    outputs = tuple(each.index for each in results)
    named = tuple(names[i] if i < len(names) else f"out{i}" for i in range(len(outputs)))
    traced = Graph(
        tuple(record.steps), tuple(record.shapes), outputs, named, tuple(record.equal), results, operator=operator
    )
    canonical = passes.canonicalise(traced.steps, outputs)
    if canonical is None:
        return traced
    shapes = tuple(record.shapes[origin] for origin in canonical.origins)
    return Graph(canonical.steps, shapes, canonical.outputs, named, traced.equal, results, traced, operator)
