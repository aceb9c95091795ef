"""The attributes of the built-in primitives. They hold no extents, so that one kernel serves many shapes."""

from __future__ import annotations

from typing import NamedTuple

from npuplan.ir.expr import Num


class InputAttrs(NamedTuple):
    name: str


class ConstAttrs(NamedTuple):
    value: bool | int | float
    is_negative_zero: bool = False  # -0.0 equals 0.0, so it needs a mark to be a step of its own


class ScalarAttrs(NamedTuple):
    """A number that is known only when the kernel is called. The host computes it, and passes it as a float32."""

    name: str  # of the real size that holds it
    value: Num  # an expression of the run-time attributes
    reciprocal: str = ""  # of a divisor: the size that holds 1 / value. The host checks that both are normal numbers


class FillAttrs(NamedTuple):
    value: bool | int | float


class CastAttrs(NamedTuple):
    # Promotion put the cast in. It changes the dtype in name only, so it must not round to 16 bits.
    unrounded: bool = False


UNROUNDED = CastAttrs(unrounded=True)


class ReduceAttrs(NamedTuple):
    axes: tuple[int, ...]  # sorted, counted from 0 and without repeats; the result keeps them, with the extent 1


class MatmulAttrs(NamedTuple):
    transpose_a: bool = False
    transpose_b: bool = False
    hf32: bool = False  # the factors are float32, and are rounded to HF32 first


class TransposeAttrs(NamedTuple):
    perm: tuple[int, ...]  # for each axis of the result, the operand's axis


class SliceAttrs(NamedTuple):
    starts: tuple[int, ...]  # the first index along each axis; the step's shape gives the lengths


class StridedSliceAttrs(NamedTuple):
    starts: tuple[int, ...]  # as a slice's
    steps: tuple[int, ...]  # from one index to the next; one at least is not 1, and a negative one goes backwards


class AxisAttrs(NamedTuple):
    axis: int  # counted from 0


class SplitAttrs(NamedTuple):
    axis: int
    parts: int  # of equal length
    part: int  # which of them this step is


class HeadsAttrs(NamedTuple):
    layout: str  # the axes of the tensor in memory: BNSD, BSND, BSH or SBH


class ScaleAttrs(NamedTuple):
    factor: Num  # a number, or an expression of run-time extents and attributes
