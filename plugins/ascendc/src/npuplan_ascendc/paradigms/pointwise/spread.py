"""Spreading a broadcast input over a tile, since no vector call broadcasts by itself."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from npuplan import dtypes, graph
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num
from npuplan.hardware import Arch
from npuplan.program import View
from npuplan_ascendc import lowering
from npuplan_ascendc.paradigms.pointwise.shape_class import own_extents

_CARRIERS = {1: "float16", 2: "int16", 4: "int32", 8: "int32"}  # by bytes of an element that a call does not take


def can_fill(arch: Arch, dtype: str) -> bool:
    return arch.supports("Duplicate", dtype) or dtypes.size(dtype) < 8


def can_gather(arch: Arch) -> bool:
    return arch.supports("Gather", "float32") and arch.supports("CreateVecIndex", "float32")


def _moved_as(arch: Arch, call: str, dtype: str) -> str:
    """The type in which `call` moves `dtype`: itself, the same bits, float16 for bytes, or halves of 64 bits."""
    if arch.supports(call, dtype):
        return dtype
    moved = _CARRIERS[dtypes.size(dtype)]
    return moved if arch.supports(call, moved) else moved.replace("int", "float")


def held_as(arch: Arch, call: str, dtype: str) -> str:
    """The dtype of the tile that spreading with `call` leaves."""
    return "float16" if dtypes.size(dtype) == 1 and not arch.supports(call, dtype) else dtype


def as_moved(arch: Arch, call: str, values: View) -> View:
    """Values that are already `held_as` the call wants, seen in the type that it moves."""
    return values.reinterpret(_moved_as(arch, call, values.dtype))


def movable(k: Builder, call: str, values: View, count: Num, most: Num) -> View:
    """`count` loaded values, of at `most` so many, in a type that `call` takes."""
    held = held_as(k.target.arch, call, values.dtype)
    if held != values.dtype:
        wide = k.buf(f"{values.name}_wide", held, most)
        k.Cast(wide, values.reinterpret("uint8") if values.dtype == "bool" else values, "NONE", count)
        values = wide
    return as_moved(k.target.arch, call, values)


def fill(k: Builder, tile: View, value: View, count: Num) -> None:
    """`count` copies of one `movable` value."""
    k.Duplicate(tile.reinterpret(value.dtype), k.GetValue(value), count)


class _Term(NamedTuple):
    """One axis's part of a lane's byte offset: `weight * floor(lane * inverse)`."""

    weight: Num
    inverse: Num  # of the elements inside the axis


def dense_strides(extents: Sequence[Num], varies: Sequence[bool]) -> list[Num]:
    """The strides, in elements, of a dense block that is broadcast to `extents`."""
    own = own_extents(extents, varies)
    return [math.prod(own[axis + 1 :]) if varying else 0 for axis, varying in enumerate(varies)]


def _terms(extents: Sequence[Num], element_strides: Sequence[Num], element_bytes: int) -> list[_Term]:
    """With q[a] = lane // (elements inside axis a), the index on a is q[a] - extent * q[a - 1]: linear in the q."""
    strides = [element_bytes * stride for stride in element_strides]
    terms = []
    for axis, weight in enumerate(strides):
        if axis + 1 < len(extents):
            weight -= strides[axis + 1] * extents[axis + 1]
        if weight != 0:
            terms.append(_Term(weight * 1.0, 1 / math.prod(extents[axis + 1 :])))
    return terms


def quotient(lane: graph.Value, inverse: graph.Value) -> graph.Value:
    """`floor(lane * inverse)`. The halves keep the quotient away from a tie, so that rounding it gives its floor."""
    return graph.rint((lane + 0.5) * inverse - 0.5)


def compute_lanes(
    k: Builder,
    scratch: lowering.Scratch,
    formula: Callable[..., graph.Value],
    scalars: Sequence[Num],
    offsets: View,
    count: Num,
    first: Num = 0.0,
) -> None:
    """Fill `offsets` with `formula(lane, *scalars)`, for lanes that count in float32 from `first`."""
    lane = offsets.reinterpret("float32")
    operands: list[View | Num] = [lane, *scalars]
    traced = graph.trace(formula, [(f"s{i}", "float32", ()) for i in range(len(operands))], ())
    k.CreateVecIndex(lane, first, count)
    lowering.compute(k, scratch, traced.steps, dict(enumerate(operands)), {traced.outputs[0]: offsets}, count)


def _compute_offsets(k: Builder, scratch: lowering.Scratch, terms: Sequence[_Term], offsets: View, count: Num) -> None:
    def formula(lane: graph.Value, *scalars: graph.Value) -> graph.Value:
        parts = []
        for term, weight, inverse in zip(terms, scalars[::2], scalars[1::2], strict=True):
            parts.append((lane if term.inverse == 1 else quotient(lane, inverse)) * weight)
        return sum(parts[1:], parts[0]).astype("int32")

    compute_lanes(k, scratch, formula, [scalar for term in terms for scalar in term], offsets, count)


class Table:
    """Byte offsets that spread a block over a dense tile. Every tile has the same, so they are computed once."""

    def __init__(
        self,
        k: Builder,
        scratch: lowering.Scratch,
        name: str,
        dtype: str,
        extents: Sequence[Num],
        strides: Sequence[Num],
        count: Num,
    ) -> None:
        """The tile has `extents`; along each, the block has one of `strides`. `count` elements of the tile are used."""
        arch = k.target.arch
        if not can_gather(arch):
            raise UnsupportedError(f"architecture {arch.npu_arch} has no Gather, which broadcasting {dtype} needs")
        held = held_as(arch, "Gather", dtype)
        size = dtypes.size(_moved_as(arch, "Gather", held))
        self.k = k
        self.lanes = dtypes.size(held) // size  # that one element takes
        if self.lanes > 1:
            extents = [*extents, self.lanes]
            strides = [*(stride * self.lanes for stride in strides), 1]
            scratch = lowering.Scratch(k, scratch.elements * self.lanes)
        offsets = k.buf(f"{name}_offsets", "int32", scratch.elements)
        self.offsets = offsets.reinterpret("uint32")
        terms = _terms(extents, strides, size)
        if terms:
            k.comment(f"Where each element of a tile lies in {name}. float32 is exact at these sizes.")
            _compute_offsets(k, scratch, terms, offsets, count * self.lanes)
        else:
            k.Duplicate(offsets, 0, count * self.lanes)

    def spread(self, tile: View, block: View, count: Num, first: Num = 0) -> None:
        """`block` is `movable`, and is read from its element `first` on."""
        base = first * self.lanes * dtypes.size(block.dtype)
        self.k.Gather(tile.reinterpret(block.dtype), block, self.offsets, base, count * self.lanes)
