"""The kernel program: buffers, loops and Ascend C calls over symbolic sizes.

It is what gets priced, simulated and emitted. `npuplan.ir.builder` writes it.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from npuplan.ir import dtypes
from npuplan.ir.expr import Expr, Num, align_up, maximum, substitute, total, var
from npuplan.ir.formats import ND

BLOCK_BYTES = 32  # bytes: on-chip buffers start and end on a block
BLOCK_IDX = var("block_idx")  # in a kernel for both kinds of core: the cube core's, on its vector cores too
SUB_BLOCK_IDX = var("sub_block_idx")  # which of a cube core's vector cores


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    kind: str  # input, output, workspace; queue, buf, static; register, variable; reserved
    memory: str  # GM, UB, L1, L0A, L0B, L0C, BT; REG
    dtype: str
    elements: Num
    position: str = ""  # the TPosition
    copies: Num = 1
    address: Num = 0  # bytes, for a static tensor
    bypass: Num = 0  # GM: whether accesses skip L2
    source: str = ""  # file:line of its declaration
    shape: tuple[Num, ...] | None = None  # of an input or an output, if its author gave one
    format: str = ND  # of an input or an output; `elements` counts the padding of FRACTAL_NZ too
    is_updated: bool = False  # of an input: whether an output is this same memory
    updates: Buffer | None = None  # of an output: the input whose memory it is. Calls name only that input.
    read_share: Num = 1  # of an input: the most of it that a launch reads, however often
    is_persistent: bool = False  # of an input: a weight or a cache, which no kernel just before this one wrote

    @property
    def extents(self) -> tuple[Num, ...]:
        """The shape as it was declared; one axis if that was by a count."""
        return (self.elements,) if self.shape is None else self.shape

    @property
    def bytes(self) -> Num:
        """One copy, padded to whole blocks."""
        return align_up(dtypes.nbytes(self.dtype, self.elements), BLOCK_BYTES)


class Update(NamedTuple):
    """An output that is an input, changed in place. Each is a place among the tensors of its kind."""

    output: int
    input: int


@dataclass(frozen=True)
class View:
    """A tensor handle, `offset` elements of `dtype` into it. Each use of a queue gets a handle with its own name."""

    buffer: Buffer
    name: str
    dtype: str
    offset: Num = 0

    def __getitem__(self, offset: Num) -> View:
        return replace(self, offset=self.offset + offset)

    def reinterpret(self, dtype: str) -> View:
        common = math.gcd(dtypes.BITS[self.dtype], dtypes.BITS[dtype], 8)
        before = dtypes.BITS[self.dtype] // common
        after = dtypes.BITS[dtype] // common
        return replace(self, dtype=dtype, offset=self.offset * before // after)


@dataclass(frozen=True)
class Let:
    """A named scalar. Pricing sees `mean` in its place, and `most` where alignment matters."""

    var: Expr
    value: Num
    mean: Num
    most: Num


@dataclass(frozen=True)
class Loop:
    """`var` runs from 0 below `count`. Pricing sees `busiest` iterations on the slowest core and `mean` on average."""

    var: Expr
    count: Num
    body: Block
    busiest: Num
    mean: Num


@dataclass(frozen=True)
class When:
    """Pricing takes the body to run for this `share` of the visits, which the author has `stated` or not."""

    condition: Num
    body: Block
    share: Num
    stated: bool = False


@dataclass(frozen=True)
class Section:
    """Work for only one kind of core, "cube" or "vector", in a kernel that runs on both."""

    core: str
    body: Block


@dataclass(frozen=True)
class QueueOp:
    action: str  # AllocTensor, EnQue, DeQue or FreeTensor
    view: View
    source: str


@dataclass(frozen=True, eq=False)
class Call:
    """One instruction, its arguments bound by name. One with a `body` prices, runs and spells that body itself."""

    name: str
    args: Mapping[str, Any]
    source: str  # file:line of the statement that wrote it
    result: Expr | None = None
    body: Block = ()

    @property
    def on_chip(self) -> list[View]:
        """The operands, its body's included, that lie in a buffer which pipes can share."""
        args = (arg for each in (self, *self.body) if isinstance(each, Call) for arg in each.args.values())
        return [arg for arg in args if isinstance(arg, View) and arg.buffer.memory not in ("GM", "REG")]


@dataclass(frozen=True)
class Comment:
    text: str


Statement = Let | Loop | When | Section | QueueOp | Call | Comment
Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Knob:
    """One tiling choice. Every multiple of `multiple` from `low` to `high` is legal if the kernel then fits.

    The search tries `candidate` with `step` from 0 below `steps`; it may use the sizes and earlier knobs, as may
    `stock`, the vendor's choice (None: the vendor is taken to choose well).

    A knob that `refines` another stays at `low` when the caller pins only the other.
    """

    name: str
    low: Num
    high: Num
    multiple: int
    step: Expr
    steps: int
    candidate: Num
    stock: Num | None
    help: str
    flag: bool = False
    refines: str | None = None


class StockCall(NamedTuple):
    """A vector call that the vendor's kernel makes and ours does not. It is priced in a stock plan, and never run."""

    api: str
    elements: Num  # of float32
    times: Num = 1


class ScalarParameter(NamedTuple):
    """A float that the caller gives. In the program it is the real variable of this name."""

    name: str
    default: float | None


@dataclass(frozen=True)
class RoundTrips:
    """Of tiles from the slowest cube core to its vector cores, and back."""

    number: Num
    at_once: int  # how many may be under way


@dataclass(frozen=True, eq=False)
class Kernel:
    name: str
    npu_arch: str
    core: str  # vector, cube or mix
    block_dim: Num
    buffers: tuple[Buffer, ...]  # GM ones in the order of the entry's parameters
    body: Block
    knobs: tuple[Knob, ...] = ()
    requires: tuple[tuple[Num, str], ...] = ()  # conditions of a legal tiling, each with what it means
    applies: Num = 1  # from the sizes alone: whether this schedule can serve them; never a guess at its speed
    stock: Num = 1  # from the sizes alone: whether the vendor's kernel follows this schedule
    sweeps: tuple[tuple[Buffer, Num, Num], ...] = ()  # (tensor, times it is read through, bytes between those times)
    # (input, condition on the sizes): an output of its shape may be written over it, as no element is read after that
    overwritable: tuple[tuple[Buffer, Num], ...] = ()
    scalars: tuple[ScalarParameter, ...] = ()
    conventions: tuple[tuple[Num, str], ...] = ()  # conditions that decide between tilings of about equal cost
    round_trips: RoundTrips | None = None
    stock_work: tuple[tuple[str, Num], ...] = ()  # (stock overhead, how often the vendor's slowest core pays it)
    stock_reads_tiling: bool = (
        True  # whether the vendor's kernel starts by reading more than a few words of tiling data
    )
    stock_calls: tuple[StockCall, ...] = ()  # on the busiest core
    why_inexact: str | None = None  # how its results can be wrong; no search takes it, unless it is pinned by name
    why_no_stock: str | None = None  # why the vendor's kernel cannot be priced wherever this schedule is its stand-in

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if buffer.kind == "input")

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(buffer for buffer in self.buffers if buffer.kind == "output")

    def free_knobs(self, pinned: Collection[str]) -> list[Knob]:
        """Those that are left to the search."""
        free = [knob for knob in self.knobs if knob.name not in pinned]
        return [replace(knob, steps=1, candidate=knob.low) if knob.refines in pinned else knob for knob in free]

    def output_shapes(self, input_shapes: Sequence[tuple[Num, ...]], sizes: Mapping[str, Num]) -> list[tuple[Num, ...]]:
        """An output that was declared by a count has the shape of the first input of that count, or else is flat."""
        given = dict(zip(self.inputs, input_shapes, strict=True))
        shapes = []
        for output in self.outputs:
            alike = [tensor for tensor in given if tensor.elements == output.elements]
            if output.updates:
                shapes.append(given[output.updates])
            elif output.shape is not None:
                shapes.append(tuple(substitute(extent, sizes) for extent in output.shape))
            elif alike:
                shapes.append(given[alike[0]])
            else:
                shapes.append((substitute(output.elements, sizes),))
        return shapes

    @property
    def workspace(self) -> Num:
        """Bytes of GM that the kernel needs beside the system's own workspace."""
        return total(buffer.bytes for buffer in self.buffers if buffer.kind == "workspace")

    def used(self) -> dict[str, Num]:
        """Bytes taken in each on-chip memory."""
        used: dict[str, Num] = {}
        for buffer in self.buffers:
            if buffer.memory in ("GM", "REG"):
                continue
            before = used.get(buffer.memory, 0)
            size = buffer.copies * buffer.bytes
            if buffer.kind == "static":
                used[buffer.memory] = maximum(before, buffer.address + size)
            else:
                used[buffer.memory] = before + size
        return used


def walk(block: Block) -> Iterator[Statement]:
    """Every statement, in program order."""
    for statement in block:
        yield statement
        yield from walk(getattr(statement, "body", ()))
