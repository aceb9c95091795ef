"""One step of a graph: a primitive applied to earlier steps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from npuplan.errors import UnsupportedError, unknown
from npuplan.ir.primitives.attrs import UNROUNDED
from npuplan.ir.primitives.record import Primitive
from npuplan.ir.primitives.table import BUILT_IN


class Step(NamedTuple):
    """It holds no extents, so equal steps on new shapes reuse one traced kernel."""

    kind: str  # the name of its primitive
    inputs: tuple[int, ...]
    dtype: str
    attrs: Any = ()  # of the primitive's class `attrs`; `primitive.attrs_of(step)` gives them with that type
    custom: Primitive[Any] | None = None  # the primitive, if a plugin defines it

    @property
    def primitive(self) -> Primitive[Any]:
        return self.custom or built_in(self.kind)

    @property
    def is_rounded(self) -> bool:
        """Whether it surely holds values of its dtype. Any other 16-bit float step may be held in float32."""
        return self.kind == "input" or (self.kind == "cast" and self.attrs != UNROUNDED)


def built_in(kind: str) -> Primitive[Any]:
    """The built-in primitive of this name."""
    if kind not in BUILT_IN:
        raise UnsupportedError(unknown("step", kind, BUILT_IN))
    return BUILT_IN[kind]


def before_reshapes(steps: Sequence[Step], index: int) -> int:
    """The step that holds the same elements in the same order, before any reshape."""
    while steps[index].kind == "reshape":
        (index,) = steps[index].inputs
    return index


def needed(steps: Sequence[Step], results: Iterable[int], sources: Collection[int] = ()) -> list[int]:
    """The steps whose values `results` depend on, in order, stopping at `sources`."""
    wanted = set(results)
    for i in reversed(range(len(steps))):
        if i in wanted and i not in sources and _reads_operands(steps[i]):
            wanted.update(steps[i].inputs)
    return sorted(wanted)


def _reads_operands(step: Step) -> bool:
    # A paradigm may rewrite a graph into steps of its own, which have no record.
    primitive = step.custom or BUILT_IN.get(step.kind)
    return primitive is None or primitive.reads_operands
