"""Calls into a golden. It is a plugin's or a user's code, so it may raise anything."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from npuplan import InputError
from npuplan.instruction import Array
from npuplan.registry import Blame, Registry


class Owner(Protocol):
    """The operator or kernel whose golden it is."""

    @property
    def name(self) -> str: ...


def widened(array: Array) -> Array:
    """An input as a golden takes it: floats as float64."""
    return array if array.dtype.kind in "iubc" else array.astype(np.float64)


def _own_copy(array: Array | None) -> Array | None:
    """A golden may change its arguments, as one for an update in place is apt to. Nothing else must see that."""
    if array is None:
        return None
    wide = widened(array)
    return wide.copy() if wide is array else wide


def takes(golden: Callable[..., Any], keyword: str) -> bool:
    try:
        return keyword in inspect.signature(golden).parameters
    except ValueError:  # a ufunc has no signature
        return False


def expected_of(
    golden: Callable[..., Any],
    arrays: Sequence[Array | None],
    attrs: Mapping[str, Any],
    owner: Owner,
    registry: Registry | None,
) -> tuple[Array, ...]:
    """The golden's outputs. If it raises, the refusal names its `owner` and that one's plugin."""
    try:
        inspect.signature(golden).bind(*arrays, **attrs)
    except TypeError as error:
        rule = f"the golden must take the kernel's {len(arrays)} inputs, in order"
        raise InputError(f"{owner.name}: {rule}: {error}") from None
    except ValueError:  # a ufunc has no signature
        pass
    with Blame(registry, "the golden of", owner), np.errstate(all="ignore"):
        values = golden(*map(_own_copy, arrays), **attrs)
        if values is None:
            return ()
        return tuple(map(np.asarray, values if isinstance(values, tuple) else (values,)))
