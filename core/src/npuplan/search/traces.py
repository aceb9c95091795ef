"""What is traced once for a shape class on a target: its kernels, their costs and their compiled searches."""

from __future__ import annotations

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from npuplan.target.resolve import Target

T = TypeVar("T")

MAX_SHAPE_CLASSES = 256  # kept over all targets; the one that was used longest ago makes room


class Traces:
    """The traces of one shape class. They refer to each other's kernels, so they are kept and dropped together."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave the first time that any thread asked for `key`."""
        if key not in self._made:
            with self._lock:
                if key not in self._made:
                    self._made[key] = make()
        return cast(T, self._made[key])


_LOCK = threading.Lock()
_BY_LAST_USE: OrderedDict[Hashable, tuple[weakref.ref[Target], Hashable]] = OrderedDict()


def traces_of(target: Target, shape_class: Hashable) -> Traces:
    """The traces of a shape class on a target. They stay valid for as long as the caller holds them."""
    with _LOCK:
        traces = target.traces.get(shape_class)
        if traces is None:
            traces = target.traces[shape_class] = Traces()
            _BY_LAST_USE[weakref.ref(traces)] = (weakref.ref(target), shape_class)
        else:
            _BY_LAST_USE.move_to_end(weakref.ref(traces))
        while len(_BY_LAST_USE) > MAX_SHAPE_CLASSES:
            _drop_oldest()
        return traces


def _drop_oldest() -> None:
    _, (target_reference, shape_class) = _BY_LAST_USE.popitem(last=False)
    target = target_reference()
    if target is not None:
        del target.traces[shape_class]
