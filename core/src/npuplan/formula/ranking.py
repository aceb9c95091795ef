"""The functions of a formula that sort and select. Indices are int64, as in numpy."""

from collections.abc import Callable, Mapping
from typing import Any

from npuplan.errors import InputError
from npuplan.ir import ranking
from npuplan.ir.graph import Value


def _ranked(usage: str, x: Any, numbers: tuple[Any, ...], flag: Any) -> Value:
    """Only an input is ranked: the order of computed values would depend on their rounding."""
    if not isinstance(x, Value) or x.call is not None:
        raise InputError(f"in {usage}, x must be an input; compute it in a formula of its own")
    if not all(type(each) is int for each in numbers) or not isinstance(flag, bool):
        raise InputError(f"write {usage}")
    return x


def _argmax(x: Any, axis: Any = -1, keepdims: Any = True) -> Value:
    return ranking.argmax(_ranked("argmax(x, axis=-1, keepdims=True)", x, (axis,), keepdims), axis, keepdims, "int64")


def _topk(x: Any, k: Any, axis: Any = -1, largest: Any = True) -> tuple[Value, Value]:
    return ranking.topk(_ranked("topk(x, 8, axis=-1, largest=True)", x, (k, axis), largest), k, axis, largest, "int64")


def _argsort(x: Any, axis: Any = -1, descending: Any = False) -> Value:
    checked = _ranked("sort(x, axis=-1, descending=False)", x, (axis,), descending)
    return ranking.top_indices(checked, None, axis, descending, "int64")


def _sort(x: Any, axis: Any = -1, descending: Any = False) -> Value:
    indices = _argsort(x, axis, descending)
    return ranking.take_along(x, indices, axis)


RANKINGS: Mapping[str, Callable[..., Any]] = {"argmax": _argmax, "topk": _topk, "argsort": _argsort, "sort": _sort}
