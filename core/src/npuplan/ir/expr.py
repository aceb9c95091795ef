"""The one expression type behind costs, constraints, addresses and candidate tilings.

Every function here takes plain numbers too, and folds what it can, so formulas are written once.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, Union, cast, overload

from npuplan.errors import InputError
from npuplan.ir.operations import OPERATIONS, Gives

Num = Union[int, float, "Expr"]
Function = TypeVar("Function", bound=Callable[..., Num])

_QUOTIENTS = ("div", "floordiv", "ceildiv")


def _methods(build: Callable[[Num, Num], Num]) -> tuple[Callable[[Expr, Num], Num], Callable[[Expr, Num], Num]]:
    """An operator's method and its mirror image."""
    return build, lambda a, b: build(b, a)


class NotKnownError(InputError, TypeError):
    """Python asked for the truth of an expression."""


class Expr:
    """An immutable node. Equal expressions are one object, so `is` compares them and common parts are shared.

    `op` is "var" (args: name, real, multiple), "sum" (constant, weight, term, weight, term, ...; see `terms_of`),
    or a key of `OPERATIONS`, whose args are its operands. `real` is false when the value is always whole.
    """

    __slots__ = ("__weakref__", "args", "op", "real")
    op: str
    args: tuple[Any, ...]
    real: bool

    __add__, __radd__ = _methods(lambda a, b: _add(a, b))  # noqa: PLW0108  (it is defined below)
    __sub__, __rsub__ = _methods(lambda a, b: _add(a, _multiply(b, -1)))
    __mul__, __rmul__ = _methods(lambda a, b: _multiply(a, b))  # noqa: PLW0108  (it is defined below)
    __truediv__, __rtruediv__ = _methods(lambda a, b: _apply("div", a, b))
    __floordiv__, __rfloordiv__ = _methods(lambda a, b: _apply("floordiv", a, b))
    __mod__, __rmod__ = _methods(lambda a, b: _apply("mod", a, b))
    __lt__, __gt__ = _methods(lambda a, b: _apply("lt", a, b))
    __le__, __ge__ = _methods(lambda a, b: _apply("le", a, b))
    __and__, __rand__ = _methods(lambda a, b: _logic("and", (a, b), decisive=False))
    __or__, __ror__ = _methods(lambda a, b: _logic("or", (a, b), decisive=True))

    def __neg__(self) -> Num:
        return self * -1

    def __bool__(self) -> bool:
        raise NotKnownError(f"{self!r:.80} is not known yet; use where() or the builder's when()")

    def __repr__(self) -> str:
        return str(self.args[0]) if self.op == "var" else f"{self.op}{self.args}"


class Handle(Expr):
    """An expression in a wrapper with operators of its own. The functions here give a handle for a handle."""

    __slots__ = ()

    def apply(self, function: Callable[..., Num], args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Num:
        """Call `function` with no handle in its arguments, and wrap the result."""
        raise NotImplementedError


def _keeps_handles(function: Function) -> Function:
    @functools.wraps(function)
    def keeping(*args: Any, **keywords: Any) -> Num:
        for each in (*args, *keywords.values()) if keywords else args:
            if isinstance(each, Handle):
                return each.apply(function, args, keywords)
        return function(*args, **keywords)

    return cast(Function, keeping)


def is_real(value: Num) -> bool:
    return value.real if isinstance(value, Expr) else not isinstance(value, int)


class _Entry(weakref.ref[Expr]):
    """A weak reference to a node, which knows its place in the table."""

    __slots__ = ("key",)
    key: tuple[Any, ...]


class _NodeTable:
    """Every node that is in use. With a WeakValueDictionary, making a node takes twice as long."""

    def __init__(self) -> None:
        self._entries: dict[tuple[Any, ...], _Entry] = {}
        self._lock = threading.RLock()  # without it, two threads could each keep their own node for one expression

    def node(self, op: str, args: tuple[Any, ...], real: bool) -> Expr:
        key = (op, args, *map(type, args))  # 1 and 1.0 are equal, but only one is whole
        with self._lock:
            entry = self._entries.get(key)
            node = None if entry is None else entry()
            if node is None:
                node = Expr()
                node.op = op
                node.args = args
                node.real = real
                entry = self._entries[key] = _Entry(node, self._forget)
                entry.key = key
            return node

    def _forget(self, entry: _Entry) -> None:
        with self._lock:
            if self._entries.get(entry.key) is entry:
                del self._entries[entry.key]


_node = _NodeTable().node


def var(name: str, real: bool = False, multiple: int = 1) -> Expr:
    """A named unknown. Saying what it is a `multiple` of lets rounding fold away."""
    return _node("var", (name, real, multiple), real)


def terms_of(node: Expr) -> Iterator[tuple[Any, Expr]]:
    """The weight and the expression of each term of a "sum". Its constant is `node.args[0]`."""
    return zip(node.args[1::2], node.args[2::2], strict=True)


def _factor_and_rest(value: Num) -> tuple[Any, Any]:
    """Split into a constant factor and the rest, which is None for a plain number."""
    if not isinstance(value, Expr):
        return value, None
    if value.op == "sum" and len(value.args) == 3:
        constant, weight, term = value.args
        if not constant:
            return weight, term
    return 1, value


def total(values: Iterable[Num]) -> Num:
    """A sum with like terms collected, so that a chain of linear costs stays one multiply and one add."""
    terms = tuple(values)
    for each in terms:
        if isinstance(each, Handle):
            return each.apply(_total, (terms,), {})
    if len(terms) == 1 and isinstance(terms[0], Expr):
        return terms[0]
    return _total(terms)


def _add(a: Num, b: Num) -> Num:
    """Many sums only add a whole 0. A real 0.0 may make the other operand real, so it takes the long way."""
    if type(a) is int and a == 0:
        return b
    if type(b) is int and b == 0:
        return a
    return _total((a, b))


def _total(values: Iterable[Num]) -> Num:
    constant: Any = 0
    weights: dict[Expr, Any] = {}
    for value in values:
        if not isinstance(value, Expr):
            constant += value
        elif value.op != "sum":
            weights[value] = weights.get(value, 0) + 1
        else:
            constant += value.args[0]
            for weight, term in terms_of(value):
                weights[term] = weights.get(term, 0) + weight
    args = [constant or 0]  # 0.0 would make a whole sum real
    real = not isinstance(args[0], int)
    for term, weight in weights.items():
        if weight:
            args += weight, term
            real = real or term.real or not isinstance(weight, int)
    match args:
        case [_]:
            return cast(Num, constant)
        case [0, 1, only_term]:
            return cast(Num, only_term)
    return _node("sum", tuple(args), real)


def _multiply(a: Num, b: Num) -> Num:
    if type(b) is int and b == 1 and isinstance(a, Expr):
        return a
    if type(a) is int and a == 1 and isinstance(b, Expr):
        return b
    left_factor, left = _factor_and_rest(a)
    right_factor, right = _factor_and_rest(b)
    weight: int | float = left_factor * right_factor
    if left is None and right is None:
        return weight
    term: Expr
    if left is None or right is None:
        term = right if left is None else left
    # A count of chunks times their mean length is the whole.
    elif left.op == "div" and left.args[1] is right:
        return _multiply(left.args[0], weight)
    elif right.op == "div" and right.args[1] is left:
        return _multiply(right.args[0], weight)
    else:
        term = _node("mul", (left, right), left.real or right.real)
    if weight == 0:
        return 0
    if weight == 1:
        return term
    return _node("sum", (0, weight, term), term.real or is_real(weight))


def multiple_of(value: Num) -> int:
    """A number that the whole `value` is certainly a multiple of; 0 for zero."""
    if not isinstance(value, Expr):
        return abs(value) if isinstance(value, int) else 1
    if value.real:
        return 1
    if value.op == "var":
        _name, _real, multiple = value.args
        return int(multiple)
    if value.op == "sum":
        return math.gcd(value.args[0], *(weight * multiple_of(term) for weight, term in terms_of(value)))
    if value.op == "mul":
        return math.prod(map(multiple_of, value.args))
    if value.op == "where":
        _condition, *arms = value.args
        return math.gcd(*map(multiple_of, arms))
    if value.op in ("min", "max", "mod"):
        return math.gcd(*map(multiple_of, value.args))
    return 1


def _apply(op: str, *args: Num) -> Num:
    """An operation of one or two operands."""
    operation = OPERATIONS[op]
    first = args[0]
    last = args[-1]
    if not isinstance(first, Expr) and not isinstance(last, Expr):
        return operation.fold(*args)  # type: ignore[no-any-return]
    simpler = _simplified(op, first, last)
    if simpler is not None:
        return simpler
    if operation.gives is Gives.OPERANDS:
        return _node(op, args, is_real(first) or is_real(last))
    return _node(op, args, operation.gives is Gives.REAL)


def _simplified(op: str, a: Num, b: Num) -> Num | None:
    """A simpler form of `a op b`, where there is one."""
    if op in ("min", "max"):
        is_repeated = a is b or (isinstance(a, Expr) and a.op == op and b in a.args)
        return a if is_repeated else None
    if a is b and op == "lt":
        return 0
    if a is b and (op in ("le", "eq") or op in _QUOTIENTS):
        return 1
    if a == 0 and (op == "mod" or op in _QUOTIENTS):
        return 0
    if op == "div" and not isinstance(b, Expr):
        return a * (1 / b)
    if op == "pow" and b == 1:
        return a
    if isinstance(b, int) and b > 0 and not is_real(a):
        if op == "mod" and multiple_of(a) % b == 0:
            return 0
        if op in ("floordiv", "ceildiv"):
            weight, term = _factor_and_rest(a)
            if weight % b == 0:
                return cast(Num, term * (weight // b))
    return None


@_keeps_handles
def ceil_div(a: Num, b: Num) -> Num:
    return _apply("ceildiv", a, b)


@_keeps_handles
def ceil(a: Num) -> Num:
    return _apply("ceildiv", a, 1)


@_keeps_handles
def floor(a: Num) -> Num:
    return _apply("floordiv", a, 1)


@_keeps_handles
def eq(a: Num, b: Num) -> Num:
    return _apply("eq", a, b)


@_keeps_handles
def negate(condition: Num) -> Num:
    return _apply("eq", condition, 0)


@_keeps_handles
def log2(a: Num) -> Num:
    return _apply("log2", a)


@_keeps_handles
def power(a: Num, b: Num) -> Num:
    return _apply("pow", a, b)


@_keeps_handles
def minimum(*values: Num) -> Num:
    return functools.reduce(functools.partial(_apply, "min"), dict.fromkeys(values))


@_keeps_handles
def maximum(*values: Num) -> Num:
    return functools.reduce(functools.partial(_apply, "max"), dict.fromkeys(values))


@overload
def align_up(a: int, unit: int) -> int: ...
@overload
def align_up(a: Num, unit: Num) -> Num: ...
@_keeps_handles
def align_up(a: Num, unit: Num) -> Num:
    return a if a % unit == 0 and not is_real(a) else ceil_div(a, unit) * unit


@_keeps_handles
def align_down(a: Num, unit: Num) -> Num:
    return a if a % unit == 0 and not is_real(a) else a // unit * unit


@_keeps_handles
def where(condition: Num, then: Num, otherwise: Num) -> Num:
    if not isinstance(condition, Expr):
        return then if condition else otherwise
    if then == otherwise:
        return then
    return _node("where", (condition, then, otherwise), is_real(then) or is_real(otherwise))


def _logic(op: str, conditions: Iterable[Num], decisive: bool) -> Num:
    """`decisive` is the value of a condition that settles the result: false for "and", true for "or"."""
    open_ones = []
    for condition in dict.fromkeys(conditions):
        if isinstance(condition, Expr):
            open_ones.append(condition)
        elif bool(condition) == decisive:
            return int(decisive)
    if not open_ones:
        return int(not decisive)
    return functools.reduce(lambda a, b: _node(op, (a, b), real=False), open_ones)


@_keeps_handles
def every(*conditions: Num) -> Num:
    return _logic("and", conditions, decisive=False)


@_keeps_handles
def either(*conditions: Num) -> Num:
    return _logic("or", conditions, decisive=True)


def substitute(value: Num, values: Mapping[str, Num], done: dict[Expr, Num] | None = None) -> Num:
    """`value` with variables replaced by name. With every variable given, this evaluates it."""
    if not isinstance(value, Expr):
        return value
    done = {} if done is None else done
    if value not in done:
        if value.op == "var":
            return values.get(value.args[0], value)
        args = [substitute(arg, values, done) if isinstance(arg, Expr) else arg for arg in value.args]
        done[value] = value if tuple(args) == value.args else _rebuilt(value.op, args)
    return done[value]


def _rebuilt(op: str, args: list[Any]) -> Num:
    """The operation on new operands, folded where it can be."""
    match op:
        case "sum":
            constant, *rest = args
            return _total([constant, *(weight * term for weight, term in zip(rest[::2], rest[1::2], strict=True))])
        case "mul":
            return cast(Num, args[0] * args[1])
        case "where":
            return where(*args)
        case "and":
            return every(*args)
        case "or":
            return either(*args)
    return _apply(op, *args)


def nodes(values: Iterable[Num], seen: dict[Expr, None] | None = None) -> dict[Expr, None]:
    """Every node under `values` once, operands before their users."""
    seen = {} if seen is None else seen
    for value in values:
        if isinstance(value, Expr) and value not in seen:
            nodes(value.args, seen)
            seen[value] = None
    return seen


def variables(*values: Num) -> list[str]:
    return [node.args[0] for node in nodes(values) if node.op == "var"]
