"""Keys: float32 numbers whose descending order is the order that is asked for.

The vendor does not say where Sort32 and MrgSort put a NaN, so no key is one. To make room for it at the top, NaN
becomes Inf, Inf becomes the largest float32, and that becomes the float32 below it.
"""

import math

from npuplan.builder import Builder
from npuplan.expr import Num, align_up
from npuplan.graph import Step
from npuplan.primitives import CastAttrs, InputAttrs
from npuplan.program import View
from npuplan_ascendc import lowering
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.tiles.sorting import bit_buffer, room

LARGEST = (2 - 2.0**-23) * 2.0**127  # float32
_NEXT_LARGEST = (2 - 2.0**-22) * 2.0**127
_MEANINGS = {_NEXT_LARGEST: LARGEST, LARGEST: math.inf, math.inf: math.nan}  # of the keys that stand for another


class Keys:
    """Makes and reads the keys of up to `elements` values."""

    def __init__(self, k: Builder, elements: Num, descending: bool) -> None:
        self.k = k
        self.descending = descending
        self.scratch = lowering.Scratch(k, room(elements))
        self.scratch.reserve_for_select()
        self.bits = bit_buffer(k, "bits", elements)

    @property
    def last_value(self) -> float:
        """A value that sorts after all others, which pads a line."""
        return -math.inf if self.descending else math.nan

    def convert(self, dst: View, src: View, count: Num) -> None:
        """A cast, or a copy if the dtypes are the same."""
        if dst.dtype == src.dtype:
            self.k.DataCopy(dst, src, align_up(count, LANES))
            return
        steps = (Step("input", (), src.dtype, InputAttrs("x")), Step("cast", (0,), dst.dtype, CastAttrs()))
        lowering.compute(self.k, self.scratch, steps, {0: src}, {1: dst}, count)

    def encode(self, keys: View, values: View, count: Num) -> None:
        k = self.k
        with k.stage("MakeKeys"):
            k.Mins(keys, values, _NEXT_LARGEST, count)
            k.Compares(self.bits, values, LARGEST, "LE", count, round_up=True)
            k.Select(keys, self.bits, keys, LARGEST, count)
            self.replace_nan(keys, keys, values, count)
            if not self.descending:
                k.Muls(keys, keys, -1.0, count)

    def replace_nan(self, dst: View, src: View, values: View, count: Num) -> None:
        """`src`, with Inf where `values` has NaN."""
        self.k.Compare(self.bits, values, values, "EQ", count, round_up=True)
        self.k.Select(dst, self.bits, src, math.inf, count)

    def decode(self, values: View, keys: View, count: Num) -> None:
        """The reverse of `encode`. It changes `keys`."""
        k = self.k
        with k.stage("RestoreValues"):
            if not self.descending:
                k.Muls(keys, keys, -1.0, count)
            so_far = keys
            for key, meaning in _MEANINGS.items():
                k.Compares(self.bits, keys, key, "LT", count, round_up=True)
                k.Select(values, self.bits, so_far, meaning, count)
                so_far = values
