"""Moves within UB between a tile of whole rows and dense tiles of their parts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npuplan import dtypes, graph
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, ceil_div, where
from npuplan.hardware import Arch
from npuplan.program import View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.isa.rules import REPEAT
from npuplan_ascendc.paradigms.pointwise import spread
from npuplan_ascendc.paradigms.pointwise.parts import Part, Rowed, Strand
from npuplan_ascendc.tiles import Axis
from npuplan_ascendc.tiles.gathering import require_reach

_HALF_WORD_BITS = 16
PADDING = 128  # elements after a tile: GatherMask and comparisons work on whole repeats
_EVEN_ELEMENTS = 1  # GatherMask's built-in pattern; the next one takes the odd elements


class Box(NamedTuple):
    """Rows in UB: `groups` of `rows` each. Every group has the room of a full tile's."""

    groups: Num
    rows: Num


def used_rows(full: Box, tile: Box, varies: Sequence[bool] = (True, True)) -> Num:
    """From a tensor's first row in a tile to its last one."""
    by_group, by_row = varies
    if by_group and by_row:
        return (tile.groups - 1) * full.rows + tile.rows
    if by_group:
        return tile.groups
    return tile.rows if by_row else 1


def in_tile(tensor: Rowed) -> tuple[bool, bool]:
    """Whether a tensor varies by group and by row. With one leading axis, both say the same."""
    by_row = tensor.varies[-1]
    by_group = tensor.varies[-2] if len(tensor.varies) > 1 else by_row
    return by_group, by_row


def _row_strides(full: Box, tensor: Rowed, width: Num) -> Box:
    """Elements from one group to the next and from one row to the next; 0 where the tensor is broadcast."""
    by_group, by_row = in_tile(tensor)
    group = width * full.rows if by_row else width
    return Box(group if by_group else 0, width if by_row else 0)


class Splitter:
    """Takes parts out of loaded rows. With `aligned` parts, copies of whole blocks replace most of the slow Gathers."""

    def __init__(self, k: Builder, scratch: lowering.Scratch, full: Box, aligned: bool) -> None:
        self.k = k
        self.arch = k.target.arch
        self.scratch = scratch
        self.full = full
        self.aligned = aligned
        self._tables: dict[int, spread.Table] = {}  # by step
        self._shared_tables: dict[tuple[object, ...], spread.Table] = {}

    def prepare(self, strand: Strand) -> None:
        """Compute the offsets that the strand's Gathers need. They are the same in every tile."""
        for part in filter(self._needs_gather, strand.reads):
            tensor = part.tensor
            strides = (*_row_strides(self.full, tensor, tensor.width), part.stride)
            key = (tensor.dtype, strand.length, strides)
            if key not in self._shared_tables:
                extents = [*self.full, strand.length]
                count = self.full.groups * self.full.rows * strand.length
                table = spread.Table(self.k, self.scratch, "part", tensor.dtype, extents, strides, count)
                self._shared_tables[key] = table
            self._tables[part.step] = self._shared_tables[key]
            require_reach(self.k, tensor.dtype, used_rows(self.full, self.full, in_tile(tensor)) * tensor.width)

    def _has(self, call: str, dtype: str) -> bool:
        return dtypes.size(dtype) in (2, 4) and self.arch.supports(call, "float32", True)

    def _is_every_other(self, part: Part) -> bool:
        return part.stride == 2 and part.spans_row and self._has("GatherMask", part.tensor.dtype)

    def _needs_gather(self, part: Part) -> bool:
        is_broadcast = not all(in_tile(part.tensor))
        if is_broadcast and not (self.aligned and self._has("Copy", part.tensor.dtype)):
            return True
        return not (part.is_whole_row or self._is_every_other(part) or (self.aligned and part.stride == 1))

    def take(self, part: Part, length: Num, loaded: View, tile: Box) -> View:
        """A dense tile of one part: `loaded` itself, or scratch that the caller gives back."""
        k = self.k
        tensor = part.tensor
        is_broadcast = not all(in_tile(tensor))
        own_rows = used_rows(self.full, tile, in_tile(tensor))
        if part.is_whole_row and not is_broadcast:
            return loaded
        if part.step in self._tables:
            dense = self.scratch.take(spread.held_as(self.arch, "Gather", tensor.dtype))
            rows = spread.movable(k, "Gather", loaded, own_rows * tensor.width, loaded.buffer.elements)
            self._tables[part.step].spread(dense, rows, used_rows(self.full, tile) * length, part.start)
            return dense
        dense = self.scratch.take(tensor.dtype)
        if part.stride == 2:
            picked = self.scratch.take(tensor.dtype) if is_broadcast else dense
            repeats = ceil_div(own_rows * tensor.width, REPEAT // dtypes.size(tensor.dtype))
            pair = (spread.as_moved(self.arch, "GatherMask", each) for each in (picked, loaded))
            k.GatherPattern(*pair, _EVEN_ELEMENTS + part.start, repeats)
            if is_broadcast:
                self._repeat(dense, picked, _row_strides(self.full, tensor, length), length, tile)
                self.scratch.give(picked)
        elif is_broadcast:
            self._repeat(dense, loaded[part.start], _row_strides(self.full, tensor, tensor.width), length, tile)
        else:
            k.DataCopy(dense, loaded[part.start], length, own_rows, tensor.width, length)
        return dense

    def _repeat(self, dense: View, source: View, strides: Box, length: Num, tile: Box) -> None:
        """A call's repeats run along the longer side of the tile, and a loop along the shorter."""
        k = self.k
        block = tiles.block(dense.dtype)
        is_tall = self.full.rows >= self.full.groups

        def outer_and_inner(box: Box) -> tuple[Num, Num]:
            return where(is_tall, box.groups, box.rows), where(is_tall, box.rows, box.groups)

        lines, repeats = outer_and_inner(tile)
        source_line, source_repeat = outer_and_inner(strides)
        dense_line, dense_repeat = outer_and_inner(Box(self.full.rows * length, length))
        strips = Axis("strip", length, REPEAT // dtypes.size(dense.dtype))
        with k.loop("line", lines) as line, tiles.along(k, strips, loop="strip") as strip:
            to = spread.as_moved(self.arch, "Copy", dense[line * dense_line + strip.start])
            origin = spread.as_moved(self.arch, "Copy", source[line * source_line + strip.start])
            k.Copy(to, origin, strip.count, repeats=repeats, rep=(dense_repeat // block, source_repeat // block))


def _can_pack(arch: Arch, dtype: str) -> bool:
    has_casts = "NONE" in arch.cast_modes("int16", "float32") and "RINT" in arch.cast_modes("float32", "int32")
    has_shifts = arch.supports("ShiftLeft", "int32") and arch.supports("ShiftRight", "uint32")
    return dtypes.BITS[dtype] == _HALF_WORD_BITS and has_casts and has_shifts


class Joiner:
    """Puts the parts of one output's rows together. They wait side by side in one buffer."""

    def __init__(
        self, k: Builder, scratch: lowering.Scratch, lengths: Mapping[Part, Num], most_rows: Num, aligned: bool
    ) -> None:
        """`most_rows` is a knob, or a straight line in one."""
        self.k = k
        self.scratch = scratch
        self.lengths = lengths
        self.tensor = next(iter(lengths)).tensor
        self.starts: dict[Part, Num] = {}
        end: Num = 0
        for part, length in lengths.items():
            self.starts[part] = end
            end += align_up(most_rows * length, PADDING)
        room = most_rows * self.tensor.width + len(lengths) * PADDING
        self.parts = k.buf("parts", self.tensor.dtype, room)
        is_pair = len(lengths) == 2 and all(part.stride == 2 and part.spans_row for part in lengths)
        self.copies = aligned and all(part.stride == 1 for part in lengths)
        self.interleaves = aligned and is_pair and k.target.arch.supports("Interleave", self.tensor.dtype)
        self.packs = is_pair and not self.interleaves and _can_pack(k.target.arch, self.tensor.dtype)
        if not (self.copies or self.interleaves or self.packs):
            require_reach(k, self.tensor.dtype, room)
            self.offsets = self._offsets(scratch, most_rows)

    def home(self, part: Part) -> View:
        """Where the part's values are to be computed."""
        return self.parts[self.starts[part]]

    def join(self, tile: View, rows: Num) -> None:
        k = self.k
        if self.copies:
            for part, length in self.lengths.items():
                k.DataCopy(tile[part.start], self.home(part), length, rows, length, self.tensor.width)
        elif self.interleaves:
            even, odd = self.lengths
            count = rows * self.lengths[even]
            k.Interleave(tile, tile[count], self.home(even), self.home(odd), count)
        elif self.packs:
            self._pack(tile, rows)
        else:
            moved = (spread.as_moved(k.target.arch, "Gather", each) for each in (tile, self.parts))
            k.Gather(*moved, self.offsets.reinterpret("uint32"), 0, rows * self.tensor.width)

    def _pack(self, tile: View, rows: Num) -> None:
        """Each pair of 16-bit elements is made as one 32-bit integer, in a third of a Gather's time."""
        k = self.k
        even, odd = self.lengths
        count = rows * self.lengths[even]
        low = self.scratch.take("int32")
        pairs = tile.reinterpret("int32")
        for part, word in ((even, low), (odd, pairs)):
            k.Cast(word.reinterpret("float32"), self.home(part).reinterpret("int16"), "NONE", count)
            k.Cast(word, word.reinterpret("float32"), "RINT", count)
            k.ShiftLeft(word, word, _HALF_WORD_BITS, count)
        k.ShiftRight(low.reinterpret("uint32"), low.reinterpret("uint32"), _HALF_WORD_BITS, count)
        k.Add(pairs, pairs, low, count)
        self.scratch.give(low)

    def _offsets(self, scratch: lowering.Scratch, rows: Num) -> View:
        """For each element of a tile of whole rows, the byte at which it waits."""
        k = self.k
        arch = k.target.arch
        size = dtypes.size(self.tensor.dtype)
        if not spread.can_gather(arch) or size not in (2, 4):
            raise UnsupportedError(f"architecture {arch.npu_arch} has no Gather to join parts of {self.tensor.dtype}")
        width = self.tensor.width
        scalars = [width * 1.0, 1 / width]
        for part, length in self.lengths.items():
            scalars += [part.start * 1.0, length * 1.0, (length - 1) * 1.0, self.starts[part] * 1.0]

        def formula(lane: graph.Value, row_width: graph.Value, inverse: graph.Value, *rest: graph.Value) -> graph.Value:
            row = spread.quotient(lane, inverse)
            column = lane - row * row_width
            terms = []
            for number, part in enumerate(self.lengths):
                start, length, last, home = rest[4 * number : 4 * number + 4]
                nearest = graph.minimum(graph.maximum(graph.rint((column - start) / part.stride), 0.0), last)
                is_own = graph.maximum(1.0 - abs(column - start - nearest * part.stride), 0.0)
                terms.append(is_own * (row * length + nearest + home))
            return (sum(terms[1:], terms[0]) * size).astype("int32")

        k.comment("Where each element of a tile of whole rows lies among the parts. float32 is exact at these sizes.")
        offsets = k.buf("join_offsets", "int32", rows * width + PADDING)
        # The scratch has the size of a part, so the offsets are computed in pieces.
        piece_size = scratch.elements // PADDING * PADDING
        with tiles.along(k, Axis("lanes", rows * width, piece_size), loop="piece") as piece:
            spread.compute_lanes(k, scratch, formula, scalars, offsets[piece.start], piece.count, piece.start * 1.0)
        return offsets
