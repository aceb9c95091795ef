"""What a call's price and a kernel's cost are made of. The chip model turns the one into the other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from npuplan.ir.expr import Expr, Num, substitute, var, variables
from npuplan.ir.kernel import Buffer, Kernel

if TYPE_CHECKING:
    from npuplan.target.resolve import Target


class Transfer(NamedTuple):
    """Bytes that one call moves to or from a GM tensor."""

    tensor: Buffer
    write: bool
    bytes: Num
    waste: Num = 0  # bytes that cross the bus with them, as misaligned rows take whole cache lines
    rows: Num = 1  # runs of adjacent bytes


@dataclass(frozen=True)
class Price:
    """One call on one core, in cycles."""

    busy: Num = 0  # on the call's own pipe
    latency: Num = 0  # until the result can be used; the pipe is free meanwhile
    issue: Num = 0  # on the scalar pipe
    transfers: tuple[Transfer, ...] = ()
    barrier: bool = False  # nothing overlaps across this call
    streams: bool = False  # it takes its operands over piece by piece, so it holds no buffer
    stall: Num = 0  # of `busy`, in a call that streams: what the calls before and after it cannot hide


STAND_IN = 1  # for a number that only the data gives, where a tiling must be chosen all the same


class Pricing:
    """What a price function may ask. Arguments of a call vary between iterations, so it reads them through this.

    A scalar that the kernel loads stays a variable. With `stand_in`, whatever is computed from one is `STAND_IN`.
    """

    def __init__(self, kernel: Kernel, target: Target, overheads: Mapping[str, Num], stand_in: bool = True) -> None:
        self.kernel = kernel
        self.target = target
        self.overheads = overheads
        self.block_dim = kernel.block_dim
        self.means: dict[str, Num] = {"block_idx": 0, "sub_block_idx": 0}
        self.mosts = dict(self.means)
        self.loaded: dict[str, str] = {}  # each variable that only the data gives -> the file:line that it is from
        self._stand_in = stand_in
        self._known_means: dict[Expr, Num] = {}
        self._known_mosts: dict[Expr, Num] = {}

    def mean(self, value: Num) -> Num:
        """The value averaged over iterations, tails included."""
        return self._or_stand_in(substitute(value, self.means, self._known_means))

    def most(self, value: Num) -> Num:
        """The value in a full tile, for tests of alignment."""
        return self._or_stand_in(substitute(value, self.mosts, self._known_mosts))

    def loaded_at(self, *values: Num) -> str | None:
        """The file:line of a load that any of `values` depends on."""
        if not self.loaded:
            return None
        return next((self.loaded[name] for name in variables(*values) if name in self.loaded), None)

    def unknown_share(self, source: str) -> Num:
        """How often a branch is taken, where that depends on the value that the file:line `source` loads."""
        name = f"share at {source}"
        self.loaded[name] = source
        return self._or_stand_in(var(name, real=True))

    def _or_stand_in(self, value: Num) -> Num:
        return STAND_IN if self._stand_in and self.loaded_at(value) else value

    def busy(self, price: Price, pipe: str) -> Num:
        """A call's time on its pipe, with what a stock kernel adds there."""
        return price.busy * (1 + self.overheads.get(f"{pipe.lower()}_extra", 0))

    def bind(self, variable: Expr, mean: Num, most: Num) -> None:
        name = variable.args[0]
        self.means[name] = substitute(mean, self.means, self._known_means)
        self.mosts[name] = substitute(most, self.mosts, self._known_mosts)


@dataclass(frozen=True)
class Estimate:
    """Cycles of one kernel, as expressions of its sizes and knobs."""

    cycles: Num
    pipes: Mapping[str, Num]  # busy time on the slowest core
    parts: Mapping[str, Num]  # "launch", "core" (the slowest core, had it the memory to itself), "memory", "L2"
    traffic: Mapping[str, Num]  # bytes over the chip: "read", "written", and of those "memory", which miss L2
    why_untimed: str | None = None  # if the figures hold stand-ins for loaded values, and so are no prediction
    # For pruning: {cycles: expressions that it is never below}. Without them, every schedule is searched in full.
    # They are kept under the cycles that they hold for, so a model that replaces `cycles` does not inherit them.
    floors: Mapping[Num, tuple[Num, ...]] = field(default_factory=dict)


def bound_of(parts: Mapping[str, float], pipes: Mapping[str, float]) -> str:
    """The longest part. If that is the core, its busiest pipe, or "latency" if even that pipe is mostly idle."""
    longest = max(parts, key=parts.__getitem__)
    if longest != "core":
        return longest
    busiest = max(pipes, key=pipes.__getitem__, default="latency")
    return busiest if pipes.get(busiest, 0) > parts["core"] / 2 else "latency"
