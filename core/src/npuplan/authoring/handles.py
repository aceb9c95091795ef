"""The scalars, tensors and queues that an author holds. They refuse what Python would get silently wrong."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NoReturn

import numpy as np

from npuplan.authoring.mistakes import dtype_of, refuse
from npuplan.authoring.packed import as_bytes
from npuplan.ir.expr import Expr, Handle, Num, eq, is_real, negate, nodes, substitute
from npuplan.ir.kernel import Buffer, View
from npuplan.ir.operations import CONDITIONS

PIN_TO_CALLER = True
QUEUE_CALLS = {
    "AllocTensor": "alloc(queue)",
    "EnQue": "enque(tensor)",
    "DeQue": "deque(queue)",
    "FreeTensor": "free(tensor)",
}
_UNKNOWN = "this value is not known yet, while the kernel is written"
_NO_NUMBER = "a tensor is no number; read one with k.GetValue(tensor)"


def plain(given: Any) -> Any:
    """`given` as a kernel program holds it, with no handle left inside."""
    if isinstance(given, Expr):
        return substitute(given, {}, {each: each.value for each in nodes([given]) if isinstance(each, Scalar)})
    if isinstance(given, Tensor):
        return View(given.buffer, given.name, given.dtype, given.offset)
    if type(given) in (tuple, list):
        return type(given)(map(plain, given))
    if isinstance(given, Queue):
        return given.buffer
    return given.item() if isinstance(given, np.generic) else given


def handle(value: Any) -> Any:
    """The reverse of `plain`."""
    if isinstance(value, View):
        return Tensor(value.buffer, value.name, value.dtype, value.offset)
    if type(value) is tuple:
        return tuple(map(handle, value))
    if isinstance(value, Expr):
        return Scalar(plain(value))
    return Queue(value) if isinstance(value, Buffer) else value


def describe(value: Any) -> str:
    if isinstance(value, View | Buffer):
        return f"the tensor {value.buffer.name}" if isinstance(value, View) else f"the queue {value.name}"
    return "a computed number" if isinstance(value, Expr) else f"{value!r:.40}"


def number(what: str, given: Any, whole: bool = False) -> Num:
    value = plain(given)
    if not isinstance(value, int | float | Expr):
        refuse(f"{what} is a number, not {describe(value)}")
    if whole and is_real(value):
        refuse(f"{what} is a whole number, and this one may have a fraction; divide with // or npuplan.expr.ceil_div")
    return value


def _refusal(message: str) -> Callable[..., NoReturn]:
    return lambda *_: refuse(message)


def _arithmetic(name: str) -> Callable[..., Any]:
    def method(self: Scalar, *other: Any) -> Any:
        others = [number("the other operand", each) for each in other]
        if name in ("__truediv__", "__floordiv__", "__mod__") and others == [0]:
            refuse("this divides by zero")
        return handle(getattr(self.value, name)(*others))

    return method


def _is_npuplan(caller: FrameType) -> bool:
    """npuplan's own code folds and looks up expressions, so to it == and hash are about the node, not its value."""
    return str(caller.f_globals.get("__name__")).startswith(("npuplan.", "npuplan_ascendc."))


def _comparison(equal: bool) -> Callable[[Scalar, Any], Any]:
    def method(self: Scalar, other: Any) -> Any:
        if _is_npuplan(sys._getframe(1)):
            return (self is other) == equal
        same = eq(self.value, number("the other operand", other))
        return handle(same if equal else negate(same))

    return method


class Scalar(Handle):
    """A size, a knob, a loop's index or anything computed from them. Unlike an `Expr`'s, its == compares values."""

    __slots__ = ("value",)

    def __init__(self, value: Expr) -> None:
        self.value = value
        self.op = value.op
        self.args = value.args
        self.real = value.real

    def apply(self, function: Callable[..., Num], args: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        return handle(function(*plain(args), **{name: plain(each) for name, each in keywords.items()}))

    def __hash__(self) -> int:
        if not _is_npuplan(sys._getframe(1)):
            refuse(f"{_UNKNOWN}, so no set or dict can look it up; use `with k.when(value == ...)` for each case")
        return object.__hash__(self)

    __add__, __radd__, __sub__, __rsub__ = map(_arithmetic, ("__add__", "__radd__", "__sub__", "__rsub__"))
    __mul__, __rmul__, __mod__, __rmod__ = map(_arithmetic, ("__mul__", "__rmul__", "__mod__", "__rmod__"))
    __truediv__, __rtruediv__, __neg__ = map(_arithmetic, ("__truediv__", "__rtruediv__", "__neg__"))
    __floordiv__, __rfloordiv__ = map(_arithmetic, ("__floordiv__", "__rfloordiv__"))
    __lt__, __le__, __gt__, __ge__ = map(_arithmetic, ("__lt__", "__le__", "__gt__", "__ge__"))
    __eq__ = _comparison(equal=True)
    __ne__ = _comparison(equal=False)
    __bool__ = _refusal(f"{_UNKNOWN}; use `with k.when(...)`, & and |, or npuplan.expr's where, minimum and maximum")
    __index__ = _refusal(f"{_UNKNOWN}; loop with `with k.loop(name, count) as i`, and round with // or ceil_div")
    __pow__ = __rpow__ = __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __xor__ = __invert__ = __abs__ = (
        _refusal("a kernel's scalars have + - * / // % and comparisons; npuplan.expr adds negate, power and more")
    )

    def __and__(self, other: Any) -> Any:
        return self._logic("__and__", other)

    def __or__(self, other: Any) -> Any:
        return self._logic("__or__", other)

    __rand__, __ror__ = __and__, __or__

    def _logic(self, name: str, other: Any) -> Any:
        if type(other) is int and (other not in (0, 1) or self.op not in CONDITIONS):
            refuse("& and | join conditions, each in brackets, and do not work on bits; use % and //")
        return _arithmetic(name)(self, other)


class Tensor(View):
    def __getitem__(self, offset: Any) -> Tensor:
        if isinstance(offset, slice | tuple):
            refuse("a tensor is flat: tensor[start] is a view from that element on, and each call takes its own count")
        return Element(self.buffer, self.name, self.dtype, self.offset + number("an offset", offset, whole=True))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, int | float | Expr | np.number):
            refuse(_NO_NUMBER)
        return isinstance(other, View) and vars(self) == vars(other)

    __hash__ = View.__hash__

    def reinterpret(self, dtype: str) -> View:
        return Tensor(**vars(View.reinterpret(as_bytes(self), dtype_of(dtype))))

    __setitem__ = _refusal("write one element with k.SetValue(tensor[i], value), and many with k.Duplicate or a copy")
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = _refusal(
        "tensors have no operators; call an instruction, as in k.Add(dst, a, b, count), or take a view with tensor[i]"
    )
    __lt__ = __le__ = __gt__ = __ge__ = __iter__ = _refusal(_NO_NUMBER)


class Element(Tensor):
    """What `tensor[i]` gives. It looks like one element, but it is the view that starts there."""

    __bool__ = _refusal(_NO_NUMBER)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Element) and not _is_npuplan(sys._getframe(1)):
            refuse(_NO_NUMBER)
        return super().__eq__(other)

    __hash__ = View.__hash__


class Queue:
    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(self.buffer, name):
            refuse(f"a queue has no methods; use the builder's {', '.join(QUEUE_CALLS.values())}")
        return handle(getattr(self.buffer, name))

    __getitem__ = _refusal("a queue is no tensor; take one from it with k.alloc or k.deque")
