"""What runs after tracing: a check of every step, and rewrites that give one graph for several spellings.

No rewrite changes a value. None reads an extent, so the result is cached by the steps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npuplan.errors import InputError
from npuplan.ir import dtypes
from npuplan.ir.primitives.attrs import UNROUNDED, CastAttrs, ConstAttrs
from npuplan.ir.primitives.record import Family
from npuplan.ir.primitives.table import CONSTANTS
from npuplan.ir.promotion import NARROW_FLOATS, rounded
from npuplan.ir.step import Step

_CACHED_GRAPHS = 1024  # our own choice: four for each shape class that the planner keeps
_WIDE = "float32"  # the dtype of a product's sums
_ROUNDED = CastAttrs()


class Canonical(NamedTuple):
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    origins: tuple[int, ...]  # for each step, a traced step of the same shape


def verify(steps: Sequence[Step]) -> None:
    """Refuse a step that does not agree with the record of its primitive."""
    for index, step in enumerate(steps):
        primitive = step.primitive
        if not all(0 <= operand < index for operand in step.inputs):
            raise InputError(f"step {index} ({step.kind}) reads a step that does not come before it")
        if primitive.arity not in (None, len(step.inputs)):
            raise InputError(f"{step.kind} takes {primitive.arity} operands, not {len(step.inputs)}")
        if not isinstance(step.attrs, primitive.attrs):
            raise InputError(f"the attributes of {step.kind} must be {primitive.attrs.__name__}, not {step.attrs!r}")
        if step.dtype not in dtypes.BITS:
            raise InputError(f"{step.kind} gives {step.dtype!r}, which is no dtype; use a name such as float32")
        if primitive.dtype:
            dtype = primitive.dtype([steps[operand].dtype for operand in step.inputs], step.attrs)
            if dtype != step.dtype:
                raise InputError(f"{step.kind} of these operands gives {dtype}, not {step.dtype}; add a cast")


@functools.lru_cache(maxsize=_CACHED_GRAPHS)
def canonicalise(steps: tuple[Step, ...], outputs: tuple[int, ...]) -> Canonical | None:
    """The verified steps in canonical form, or None if they have that form already."""
    verify(steps)
    rewriter = _Rewriter()
    places: list[int] = []
    for origin, step in enumerate(steps):
        places.append(rewriter.rewrite(step._replace(inputs=tuple(places[i] for i in step.inputs)), origin))
    results = [rewriter.stored(places[output]) for output in outputs]
    canonical = _without_dead_steps(rewriter.steps, results, rewriter.origins)
    if (canonical.steps, canonical.outputs) == (steps, outputs):
        return None
    verify(canonical.steps)
    return canonical


class _Rewriter:
    """The new steps, built in order. A rule sees a step whose operands are canonical already."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.origins: list[int] = []
        self.after_product: set[int] = set()  # the products, and the steps that depend on one

    def rewrite(self, step: Step, origin: int) -> int:
        for rule in _RULES:
            replacement = rule(self, step, origin)
            if replacement is not None:
                return replacement
        return self.add(step, origin)

    def add(self, step: Step, origin: int) -> int:
        # Equal constants and equal casts have equal shapes, so one of each is enough.
        if (step.kind in CONSTANTS or step.kind == "cast") and step in self.steps:
            return self.steps.index(step)
        index = len(self.steps)
        self.steps.append(step)
        self.origins.append(origin)
        if step.primitive.family is Family.PRODUCT or self.after_product.intersection(step.inputs):
            self.after_product.add(index)
        return index

    def unrounded_sums(self, index: int) -> int | None:
        """The float32 value behind a step that follows a product and is 16 bits wide in name only."""
        step = self.steps[index]
        if index in self.after_product and step.kind == "cast" and step.attrs == UNROUNDED:
            (source,) = step.inputs
            if self.steps[source].dtype == _WIDE:
                return source
        return None

    def cast(self, index: int, dtype: str) -> int:
        return self.rewrite(Step("cast", (index,), dtype, _ROUNDED), self.origins[index])

    def widened(self, index: int) -> int:
        step = self.steps[index]
        if step.dtype not in NARROW_FLOATS:
            return index
        if step.kind in CONSTANTS:
            return self.add(step._replace(dtype=_WIDE), self.origins[index])
        return self.cast(index, _WIDE)

    def stored(self, index: int) -> int:
        """An output is where a product's float32 chain is rounded."""
        return index if self.unrounded_sums(index) is None else self.cast(index, self.steps[index].dtype)


def _keep_sums_wide(graph: _Rewriter, step: Step, origin: int) -> int | None:
    """The 16-bit steps after a product become float32 steps, as an operator would write them."""
    sums = [index for index in map(graph.unrounded_sums, step.inputs) if index is not None]
    if not sums:
        return None
    if step.kind == "cast":
        return sums[0] if step.dtype == _WIDE else graph.add(step._replace(inputs=(sums[0],)), origin)
    if step.dtype not in NARROW_FLOATS or step.custom:
        return None
    wide = graph.rewrite(step._replace(inputs=tuple(map(graph.widened, step.inputs)), dtype=_WIDE), origin)
    return graph.add(Step("cast", (wide,), step.dtype, UNROUNDED), origin)


def _merge_casts(graph: _Rewriter, step: Step, origin: int) -> int | None:
    """A value that is rounded already is not rounded again, and a cast by way of float32 is one cast."""
    if step.kind != "cast" or step.attrs == UNROUNDED:
        return None
    (middle,) = step.inputs
    first = graph.steps[middle]
    if first.dtype == step.dtype and first.is_rounded:
        return middle
    if first.kind != "cast" or first.attrs == UNROUNDED:
        return None
    (source,) = first.inputs
    given = graph.steps[source]
    if given.is_rounded and given.dtype in NARROW_FLOATS and first.dtype == _WIDE:
        return graph.cast(source, step.dtype)
    return None


def _multiply_by_reciprocal(graph: _Rewriter, step: Step, origin: int) -> int | None:
    """x / 8 is x * 0.125. Only the reciprocal of a power of two is exact."""
    if step.kind != "div":
        return None
    dividend, divisor = step.inputs
    constant = graph.steps[divisor]
    if constant.kind != "const" or not _has_exact_reciprocal(constant.attrs.value, step.dtype):
        return None
    reciprocal = graph.add(constant._replace(attrs=ConstAttrs(1 / constant.attrs.value)), graph.origins[divisor])
    return graph.rewrite(step._replace(kind="mul", inputs=(dividend, reciprocal)), origin)


def _has_exact_reciprocal(value: float, dtype: str) -> bool:
    """Whether it is a power of two, and both it and its reciprocal are normal numbers of the dtype."""
    mantissa, _exponent = math.frexp(abs(value))
    if mantissa != 0.5:
        return False
    # bfloat16 has the exponents of float32.
    least_normal = float(np.finfo(np.float16 if dtype == "float16" else np.float32).smallest_normal)
    return least_normal <= abs(value) <= 1 / least_normal and rounded(1 / value, dtype) == 1 / value


def _order_operands(graph: _Rewriter, step: Step, origin: int) -> int | None:
    """In a commutative step, what comes from a product is on the left and a constant is on the right."""
    if not step.primitive.commutative:
        return None
    left, right = step.inputs
    product_is_right = right in graph.after_product and left not in graph.after_product
    constant_is_left = graph.steps[left].kind in CONSTANTS and graph.steps[right].kind not in CONSTANTS
    if product_is_right or constant_is_left:
        return graph.add(step._replace(inputs=(right, left)), origin)
    return None


def _absorb_transposes(graph: _Rewriter, step: Step, origin: int) -> int | None:
    """A transposed factor is an attribute of the product: the cube unit transposes as it loads."""
    if step.kind != "matmul":
        return None
    a, b = step.inputs
    if _swaps_last_axes(graph.steps[a]):
        attrs = step.attrs._replace(transpose_a=not step.attrs.transpose_a)
        return graph.rewrite(step._replace(inputs=(*graph.steps[a].inputs, b), attrs=attrs), origin)
    if _swaps_last_axes(graph.steps[b]):
        attrs = step.attrs._replace(transpose_b=not step.attrs.transpose_b)
        return graph.rewrite(step._replace(inputs=(a, *graph.steps[b].inputs), attrs=attrs), origin)
    return None


def _swaps_last_axes(step: Step) -> bool:
    if step.kind != "transpose":
        return False
    rank = len(step.attrs.perm)
    return bool(step.attrs.perm == (*range(rank - 2), rank - 1, rank - 2))


# Each gives the index of what replaces a step, or None. The first that applies is taken.
_RULES: tuple[Callable[[_Rewriter, Step, int], int | None], ...] = (
    _keep_sums_wide,
    _merge_casts,
    _multiply_by_reciprocal,
    _order_operands,
    _absorb_transposes,
)


def _without_dead_steps(steps: Sequence[Step], outputs: Sequence[int], origins: Sequence[int]) -> Canonical:
    """The inputs always stay, since they are the kernel's parameters."""
    live = {*outputs, *(i for i, step in enumerate(steps) if step.kind == "input")}
    for i in reversed(range(len(steps))):
        if i in live:
            live.update(steps[i].inputs)
    places = {old: new for new, old in enumerate(sorted(live))}
    return Canonical(
        tuple(steps[old]._replace(inputs=tuple(places[i] for i in steps[old].inputs)) for old in places),
        tuple(places[output] for output in outputs),
        tuple(origins[old] for old in places),
    )
