"""Sorts the lines of a tile in UB: Sort32 makes runs of 32 entries, and each level of MrgSort joins four runs.

An entry is a key and its position, in two 32-bit words.
"""

import math

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, eq, maximum, minimum, total, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.isa.sorting import ENTRY_WORDS, MAX_LISTS, RUN
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES

WORD_BYTES = 4
_BITS_PER_BYTE = 8
_RUNS = (32, 128, 512, 2048)  # the entries of a run before each level; a list of MrgSort holds at most 4,095
MAX_PITCH = _RUNS[-1] * MAX_LISTS
EVEN_LANES = 1  # GatherMask's built-in patterns, from its page
ODD_LANES = 2
THIRD_OF_FOUR_LANES = 5
ALL_LANES = 7


def room(elements: Num) -> Num:
    """The elements of a buffer that is compared, since a comparison reads whole repeats."""
    return elements + LANES


def bit_buffer(k: Builder, name: str, elements: Num) -> View:
    return k.buf(name, "uint8", elements // _BITS_PER_BYTE + LANES)


def pitch_of(length: Num) -> Num:
    """The keys from one line to the next."""
    return align_up(length, RUN)


def whole_power(base: int, exponent: Num, most: int) -> Num:
    """For an exponent up to `most`. The scalar unit has no instruction for a power."""
    power: Num = base**most
    for each in reversed(range(most)):
        power = where(eq(exponent, each), base**each, power)
    return power


def divide_lanes(k: Builder, quotients: View, remainders: View, spare: View, divisor: Num, count: Num) -> None:
    """Each lane's number, divided by `divisor`. Adding a half keeps the float quotient away from whole numbers."""
    numbers = remainders.reinterpret("float32")
    divisors = spare.reinterpret("float32")
    products = spare.reinterpret("int32")
    k.CreateVecIndex(numbers, 0.5, count)
    k.Duplicate(divisors, divisor, count)
    k.Div(numbers, numbers, divisors, count)
    k.Cast(quotients, numbers, "FLOOR", count)
    k.CreateVecIndex(remainders, 0, count)
    k.Muls(products, quotients, divisor, count)
    k.Sub(remainders, remainders, products, count)


def split_entries(k: Builder, dst: View, entries: View, lanes: int, lines: Num, pitch: Num, kept: Num) -> None:
    """Packs the keys (`EVEN_LANES`) or the positions (`ODD_LANES`) of each line's first `kept` entries."""
    step = pitch * ENTRY_WORDS // BLOCK_LANES
    k.GatherPattern(dst, entries.reinterpret(dst.dtype), lanes, lines, kept * ENTRY_WORDS, src_rep=step)


class Sorter:
    """For tiles of up to `size` keys. The caller fills `keys`; `positions` go with them into the entries."""

    def __init__(self, k: Builder, name: str, size: Num) -> None:
        self.k = k
        self.size = size
        self.keys = k.buf(f"{name}_keys", "float32", room(size))
        self.positions = k.buf(f"{name}_positions", "int32", room(size))
        self.is_real = bit_buffer(k, f"{name}_is_real", size)
        self._half = ENTRY_WORDS * room(size)
        self.entries = k.buf(f"{name}_entries", "float32", 2 * self._half)  # a level merges one half into the other

    def number(self, pitch: Num, length: Num) -> View:
        """Numbers each line's positions from 0, and marks the first `length` as real. Gives each key's line.

        That result is overwritten by the next sort.
        """
        k = self.k
        lines = self.entries.reinterpret("int32")
        with k.stage("NumberKeys"):
            divide_lanes(k, lines, self.positions, self.keys, pitch, self.size)
            k.Cast(self.keys, self.positions, "RINT", self.size)
            k.Compares(self.is_real, self.keys, length, "LT", self.size, round_up=True)
        return lines

    def pad(self, values: View, count: Num, value: float = -math.inf) -> None:
        """Overwrites what lies between the lines. It sorts last, since it also has the last positions."""
        self.k.Select(values, self.is_real, values, value, count)

    def sort(self, lines: Num, pitch: Num, kept: Num, longest: int = MAX_PITCH) -> View:
        """The entries, `pitch` to a line, of which the first `kept` of each line are in order."""
        k = self.k
        k.require(pitch <= longest, f"at most {longest:,} values of a line in one tile")
        runs = lines * (pitch // RUN)
        levels = [run for run in _RUNS if run < longest]
        with k.stage("SortKeys"):
            with k.loop("batch", ceil_div(runs, MAX_REPEATS)) as batch:
                first, count = k.chunk("run", batch, runs, MAX_REPEATS)
                positions = self.positions.reinterpret("uint32")[first * RUN]
                k.Sort32(self.entries[first * RUN * ENTRY_WORDS], self.keys[first * RUN], positions, count)
            for level, run in enumerate(levels):
                with k.when(pitch > run):
                    self._merge(self._after(level + 1), self._after(level), lines, pitch, run, kept)
        return self._after(k.let("merge_levels", total(where(pitch > run, 1, 0) for run in levels)))

    def _after(self, levels: Num) -> View:
        return self.entries[levels % 2 * self._half]

    def _merge(self, dst: View, src: View, lines: Num, pitch: Num, run: int, kept: Num) -> None:
        """Only the first `kept` entries of a run can be among the first `kept` of its line."""
        k = self.k
        groups = ceil_div(pitch, MAX_LISTS * run)
        longest = minimum(run, kept)
        merged = pitch // run * longest + minimum(pitch % run, longest)
        with k.loop("line", lines) as line, k.loop("group", groups) as group:
            first = k.let("first_entry", line * pitch + group * MAX_LISTS * run)
            lists = []
            lengths = []
            for i in range(MAX_LISTS):
                length = minimum(maximum(pitch - (group * MAX_LISTS + i) * run, 0), longest)
                length = k.let("listed", length, merged / (groups * MAX_LISTS), longest)
                lists.append(src[(first + where(length > 0, i * run, 0)) * ENTRY_WORDS])
                lengths.append(length)
            k.MrgSort(dst[first * ENTRY_WORDS], tuple(lists), tuple(lengths))
