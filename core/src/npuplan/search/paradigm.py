"""A paradigm is one family of schedules: it turns a graph into a shape class, and a shape class into kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from npuplan.ir.expr import Num
from npuplan.ir.graph import Graph
from npuplan.ir.kernel import Kernel

if TYPE_CHECKING:
    from npuplan.target.resolve import Target


class Problem(NamedTuple):
    """The kernels depend only on `shape_class`, so each is traced once; `sizes` fill in their variables."""

    shape_class: Hashable
    sizes: Mapping[str, Num]


@dataclass(frozen=True, eq=False)
class Paradigm:
    """`normalise` runs for every plan and gives None for a graph that is not of this family. It may compare an
    extent with 0 or 1, but not judge its size, for it may be known only at run time: that is `Kernel.applies`.
    """

    name: str  # the label that routes here
    normalise: Callable[[Graph], Problem | None]
    kernels: Callable[[Any, Target], Iterable[Kernel]]  # a generator is run only as far as a plan needs
    combines: frozenset[str] = frozenset()  # instead of its name: labels that must all be present, with the formula
    general: bool = False  # a schedule of the general method, not an entry of the routing table
    adapters: tuple[str, ...] = ("ascendc",)
    unverified: tuple[str, ...] = ()  # what the schedules assume of the hardware
    # Whether `normalise` takes "scalar" steps, as `lowering` does. If not, an emitted package fixes every attribute.
    takes_scalars: bool = False
    # From a problem's sizes: what must hold of those that depend on run-time attributes. The host checks it.
    conditions: Callable[[Mapping[str, Num]], Sequence[Num]] = lambda sizes: ()
    attributes: tuple[str, ...] = ()  # float attributes that the kernels read directly, as real sizes of the same names
    stock_like: str = ""  # a paradigm whose stock overheads apply here too, as the vendor's kernels share their code
