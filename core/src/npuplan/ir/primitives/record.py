"""The record that says what one primitive of the graph means."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from npuplan.errors import InputError
from npuplan.ir.expr import Num

Shape = tuple[Any, ...]  # whole numbers, or expressions where an extent is known only at run time
Attrs = TypeVar("Attrs", bound=tuple[Any, ...])


def without_ones(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


class Family(enum.Enum):
    """How an element of the result depends on the operands."""

    LEAF = "leaf"  # it has no operands
    POINTWISE = "pointwise"  # on the element at the same place, after broadcasting
    REDUCTION = "reduction"  # on all elements along some axes
    PRODUCT = "product"  # on a row of one matrix and a column of another
    LAYOUT = "layout"  # it is a copy, from a place that the shapes and attributes give
    INDEX = "index"  # it is a copy, from a place that another tensor gives
    OTHER = "other"  # in some other way, as in a scan


class TensorType(Protocol):
    """What a rule may know of an operand."""

    dtype: str
    shape: Shape

    def agree(self, a: Num, b: Num) -> bool:
        """Whether two extents are equal. A rule asks this, since an extent may be known only at run time."""


class HasAttrs(Protocol):
    """A step of a graph."""

    @property
    def kind(self) -> str: ...

    @property
    def attrs(self) -> Any: ...


class NoAttrs(NamedTuple):
    """The attributes of a primitive that has none."""


def first_dtype(dtypes: Sequence[str], attrs: Any) -> str:
    return dtypes[0]


def first_shape(operands: Sequence[TensorType], attrs: Any) -> Shape:
    return operands[0].shape


def one_per_element(operands: Sequence[Shape], result: Shape, attrs: Any) -> int:
    return int(math.prod(result))


@dataclass(frozen=True, eq=False, repr=False)
class Primitive(Generic[Attrs]):
    """One kind of step. By default it has one operand, whose dtype and shape the result has too.

    A plugin defines its own primitive by making a record; it need not register it. Make the record once, at import.
    """

    name: str
    family: Family
    # The result in numpy. It takes the operands' arrays, then each attribute, then what `apply` was told by keyword.
    reference: Callable[..., Any] | None
    attrs: type[Attrs] = NoAttrs  # type: ignore[assignment]  # a NamedTuple class; its values must be hashable
    arity: int | None = 1  # the number of operands; None for one or more
    # The rules raise InputError for operands that do not fit. Where a rule is None, `apply` is told the answer.
    dtype: Callable[[Sequence[str], Attrs], str] | None = first_dtype
    shape: Callable[[Sequence[TensorType], Attrs], Shape] | None = first_shape
    # The arithmetic operations, from the operands' shapes and the result's. A multiply-add is two.
    operations: Callable[[Sequence[Shape], Shape, Attrs], int] = one_per_element
    commutative: bool = False  # whether swapping the two operands changes no bit of the result on the chip
    gives_floats: bool = False  # whether integer operands are converted to a float first
    is_comparison: bool = False
    reads_operands: bool = True  # False if it uses only their shapes
    updated_operand: int | None = None  # the place of an operand whose memory the result takes over

    def __repr__(self) -> str:
        return f"Primitive({self.name!r})"

    def attrs_of(self, step: HasAttrs) -> Attrs:
        """The attributes of a step of this primitive, with their type."""
        if step.kind != self.name:
            raise InputError(f"the step is {step.kind!r}, not {self.name!r}; check `step.kind` first")
        attrs: Attrs = step.attrs
        return attrs
