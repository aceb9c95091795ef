"""The operations of an expression: one row each, for folding, Python, numpy, the kernel's text and C++."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Precedence(enum.IntEnum):
    """How tightly an operation binds. Python and C++ agree on this order."""

    CHOICE = enum.auto()
    OR = enum.auto()
    AND = enum.auto()
    COMPARISON = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    UNARY = enum.auto()
    ATOM = enum.auto()


def bracketed(code: str, precedence: int, least: int) -> str:
    """`code`, as an operand in a place that needs a precedence of at least `least`."""
    return code if precedence >= least else f"({code})"


class Gives(enum.Enum):
    CONDITION = "0 or 1"
    WHOLE = "a whole number"
    REAL = "a real number"
    OPERANDS = "a whole number if the operands are whole"


class Operation(NamedTuple):
    """In `python` and `numpy`, {0} stands for the first operand, which must be a name or in brackets."""

    fold: Callable[..., Any]  # its value on plain numbers
    gives: Gives
    python: str  # on plain numbers, with the names of PYTHON_SCOPE
    numpy: str  # on float64 arrays, with numpy's functions
    text: str  # in a kernel's text form: a symbol, or a function's name if it binds as an atom
    cpp: str  # in C++: a symbol, or a function's name.
    precedence: Precedence = Precedence.ATOM
    commutative: bool = False
    python_on_names: str = ""  # a faster form than `python`, which repeats its operands


def _arithmetic(fold: Callable[..., Any], symbol: str, ufunc: str, precedence: Precedence) -> Operation:
    return Operation(
        fold,
        Gives.REAL if symbol == "/" else Gives.OPERANDS,
        python=f"{{0}} {symbol} {{1}}",
        numpy=f"{ufunc}({{0}}, {{1}})",
        text=symbol,
        cpp=symbol,
        precedence=precedence,
        commutative=symbol in ("+", "*"),
    )


def _comparison(holds: Callable[[Any, Any], Any], symbol: str) -> Operation:
    source = f"{{0}} {symbol} {{1}}"
    return Operation(
        lambda a, b: int(holds(a, b)), Gives.CONDITION, source, source, symbol, symbol, Precedence.COMPARISON
    )


def _extreme(fold: Callable[..., Any], ufunc: str, wins: str) -> Operation:
    name = fold.__name__
    return Operation(
        fold,
        Gives.OPERANDS,
        python=f"{name}({{0}}, {{1}})",
        numpy=f"{ufunc}({{0}}, {{1}})",
        text=name,
        cpp=name.title(),
        commutative=True,
        python_on_names=f"{{0}} if {{0}} {wins} {{1}} else {{1}}",
    )


# numpy's own // and % on floats are several times slower than floor(a / b).
OPERATIONS: Mapping[str, Operation] = {
    "add": _arithmetic(operator.add, "+", "add", Precedence.SUM),
    "sub": _arithmetic(operator.sub, "-", "subtract", Precedence.SUM),
    "mul": _arithmetic(operator.mul, "*", "multiply", Precedence.PRODUCT),
    "div": _arithmetic(operator.truediv, "/", "divide", Precedence.PRODUCT),
    "floordiv": Operation(
        lambda a, b: int(a // b),
        Gives.WHOLE,
        python="int({0} // {1})",
        numpy="floor({0} / {1})",
        text="//",
        cpp="FloorDiv",
        precedence=Precedence.PRODUCT,
    ),
    "ceildiv": Operation(
        lambda a, b: int(-(-a // b)),
        Gives.WHOLE,
        python="-int(-{0} // {1})",
        numpy="ceil({0} / {1})",
        text="ceil_div",
        cpp="CeilDiv",
    ),
    "mod": Operation(
        operator.mod,
        Gives.OPERANDS,
        python="{0} % {1}",
        numpy="{0} - floor({0} / {1}) * {1}",
        text="%",
        cpp="Mod",
        precedence=Precedence.PRODUCT,
    ),
    "min": _extreme(min, "minimum", wins="<"),
    "max": _extreme(max, "maximum", wins=">"),
    "lt": _comparison(operator.lt, "<"),
    "le": _comparison(operator.le, "<="),
    "eq": _comparison(operator.eq, "=="),
    "and": Operation(
        lambda a, b: int(bool(a and b)),
        Gives.CONDITION,
        python="bool({0} and {1})",
        numpy="logical_and({0}, {1})",
        text="and",
        cpp="&&",
        precedence=Precedence.AND,
    ),
    "or": Operation(
        lambda a, b: int(bool(a or b)),
        Gives.CONDITION,
        python="bool({0} or {1})",
        numpy="logical_or({0}, {1})",
        text="or",
        cpp="||",
        precedence=Precedence.OR,
    ),
    "where": Operation(
        lambda condition, then, otherwise: then if condition else otherwise,
        Gives.OPERANDS,
        python="{1} if {0} else {2}",
        numpy="where({0}, {1}, {2})",
        text="if",
        cpp="?",
        precedence=Precedence.CHOICE,
    ),
    "log2": Operation(
        math.log2, Gives.REAL, python="scalar_log2({0})", numpy="log2({0})", text="log2", cpp="std::log2"
    ),
    "pow": Operation(
        lambda a, b: float(a) ** b,
        Gives.REAL,
        python="float({0}) ** {1}",
        numpy="power({0}, {1}, dtype=float)",
        text="pow",
        cpp="std::pow",
    ),
}
PYTHON_SCOPE: Mapping[str, Any] = {"scalar_log2": math.log2, "inf": math.inf, "nan": math.nan}
CONDITIONS = frozenset(name for name, operation in OPERATIONS.items() if operation.gives is Gives.CONDITION)
