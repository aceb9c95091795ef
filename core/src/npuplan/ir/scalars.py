"""Attributes whose values are known only when a kernel is called, and an operator's arithmetic on them.

A `Scalar` stands in for a number while `build` is traced. Its arithmetic is an expression, which the host evaluates.
A comparison is decided at the attributes' given values, and its outcome becomes a condition for the host to check.
Any other use needs the number itself, so the trace is given up and the attribute stays a constant.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

from npuplan.ir.expr import Expr, Num, either, eq, every, negate, power, substitute, var, variables, where
from npuplan.ir.primitives.attrs import ScalarAttrs

# Our own round numbers just inside float32's normal range, which is 2^-126 to 2^128.
_LARGEST = 3.4e38
_LEAST_DIVISOR = 1e-37
_LARGEST_DIVISOR = 1e37
_PREFIX = "attr_"  # of an attribute's variable, to tell it from an extent's
_SUFFIX = "_scalar"  # of a size's name, to tell it from a paradigm's own


class NeedsNumberError(Exception):
    """A run-time scalar was used where only a constant will do."""


def variable_of(attribute: str) -> str:
    """The name of the variable that stands for an attribute."""
    return _PREFIX + attribute


class Recording:
    """What one trace has assumed of its run-time attributes."""

    def __init__(self) -> None:
        self.values: dict[str, float] = {}  # as given, by variable
        self.conditions: dict[Num, None] = {}
        self.needs_number = False  # stays set if `build` catches the exception
        self._size_names: dict[Num, str] = {}

    def attribute(self, name: str, value: float) -> Scalar:
        self.values[variable_of(name)] = value
        return Scalar(var(variable_of(name), real=True), self, is_whole=isinstance(value, int))

    def require(self, condition: Num) -> None:
        self.conditions[condition] = None

    def require_float32(self, value: Num) -> None:
        self.require(_within(value, _LARGEST))

    def decide(self, condition: Num) -> bool:
        """Whether a condition holds at the given values. The host checks that every call agrees."""
        holds = bool(substitute(condition, self.values))
        self.require(condition if holds else negate(condition))
        return holds

    def size_name(self, value: Num) -> str:
        """The size that brings a value to the kernel. It is named after the attributes in it."""
        if value not in self._size_names:
            attributes = [name.removeprefix(_PREFIX) for name in variables(value) if name in self.values]
            stem = "_".join(attributes) + _SUFFIX
            name = stem
            number = 1
            while name in self._size_names.values():
                number += 1
                name = f"{stem}{number}"
            self._size_names[value] = name
        return self._size_names[value]


def _within(value: Num, size: float) -> Num:
    """False for NaN."""
    return every(value >= -size, value <= size)


class Scalar:
    """A number that is an expression of run-time attributes."""

    __slots__ = ("expr", "is_whole", "recording")
    __array_ufunc__ = None  # so that numpy leaves `np.float64(2) * scalar` to this class

    def __init__(self, expr: Expr, recording: Recording, is_whole: bool) -> None:
        self.expr = expr
        self.recording = recording
        self.is_whole = is_whole

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(value, float)` must take the same branch as it does in a plan."""
        return int if self.is_whole else float

    def as_operand(self, is_divisor: bool) -> ScalarAttrs:
        """The attributes of the step that brings this value to a tensor."""
        recording = self.recording
        name = recording.size_name(self.expr)
        if not is_divisor:
            recording.require_float32(self.expr)
            return ScalarAttrs(name, self.expr)
        recording.require(_within(self.expr, _LARGEST_DIVISOR))
        recording.require(either(self.expr >= _LEAST_DIVISOR, self.expr <= -_LEAST_DIVISOR))
        return ScalarAttrs(name, self.expr, reciprocal=f"inverse_{name}")

    def _result(self, value: Num, is_whole: bool) -> Scalar | float:
        if isinstance(value, Expr):
            return Scalar(value, self.recording, is_whole)
        return int(value) if is_whole else float(value)  # the attributes have cancelled

    def _arithmetic(self, function: Callable[[Num, Num], Num], a: Any, b: Any) -> Any:
        if not _are_numbers(a, b):
            return NotImplemented
        return self._result(function(_expression(a), _expression(b)), isinstance(a, int) and isinstance(b, int))

    def _quotient(self, dividend: Any, divisor: Any) -> Any:
        if not _are_numbers(dividend, divisor):
            return NotImplemented
        self.recording.require(negate(eq(_expression(divisor), 0)))
        return self._result(_expression(dividend) / _expression(divisor), is_whole=False)

    def _power(self, base: Any, exponent: Any) -> Any:
        if not _are_numbers(base, exponent):
            return NotImplemented
        if not isinstance(exponent, int):  # Python's result would be complex
            self.recording.require(_expression(base) >= 0)
        is_whole = isinstance(base, int) and isinstance(exponent, int) and exponent >= 0
        return self._result(power(_expression(base), _expression(exponent)), is_whole)

    def _compare(self, function: Callable[[Num, Num], Num], other: Any) -> Any:
        if not _are_numbers(other):
            return NotImplemented
        return self.recording.decide(function(self.expr, _expression(other)))

    def __add__(self, other: Any) -> Any:
        return self._arithmetic(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return self._arithmetic(operator.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return self._arithmetic(operator.sub, self, other)

    def __rsub__(self, other: Any) -> Any:
        return self._arithmetic(operator.sub, other, self)

    def __mul__(self, other: Any) -> Any:
        return self._arithmetic(operator.mul, self, other)

    def __rmul__(self, other: Any) -> Any:
        return self._arithmetic(operator.mul, other, self)

    def __truediv__(self, other: Any) -> Any:
        return self._quotient(self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self._quotient(other, self)

    def __pow__(self, other: Any) -> Any:
        return self._power(self, other)

    def __rpow__(self, other: Any) -> Any:
        return self._power(other, self)

    def __neg__(self) -> Any:
        return self._result(-self.expr, self.is_whole)

    def __abs__(self) -> Any:
        return self._result(where(self.expr < 0, -self.expr, self.expr), self.is_whole)

    def __lt__(self, other: Any) -> Any:
        return self._compare(operator.lt, other)

    def __le__(self, other: Any) -> Any:
        return self._compare(operator.le, other)

    def __gt__(self, other: Any) -> Any:
        return self._compare(operator.gt, other)

    def __ge__(self, other: Any) -> Any:
        return self._compare(operator.ge, other)

    def __eq__(self, other: Any) -> Any:
        is_equal = self._compare(eq, other)
        if is_equal is True:  # the trace holds for this one value
            self.needs_number()
        return is_equal

    def __bool__(self) -> bool:
        return self != 0

    def needs_number(self, *_args: Any) -> NoReturn:
        self.recording.needs_number = True
        raise NeedsNumberError

    __float__ = __int__ = __index__ = __hash__ = __repr__ = __format__ = __getattr__ = needs_number
    __round__ = __trunc__ = __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = needs_number


def _are_numbers(*values: Any) -> bool:
    return all(isinstance(each, int | float | Expr) for each in values)


def _expression(number: Any) -> Num:
    if isinstance(number, Scalar):
        return number.expr
    if isinstance(number, Expr):  # a run-time extent
        return number
    return int(number) if isinstance(number, int) else float(number)  # a bool or a numpy float becomes plain


def is_run_time(value: object) -> bool:
    """Whether an attribute, or a number that is computed from one, is known only when the kernel is called."""
    return isinstance(value, Scalar)
