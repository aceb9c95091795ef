"""Tiles of whole rows, for graphs that slice or join the last axis. Rows move as they lie, and are cut in UB.

A tile is groups of rows over the last two leading axes, such as tokens by heads. An input that is broadcast along
one of them is loaded once for the tile.
"""

import functools
import math
from collections.abc import Callable, Sequence

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_up, ceil_div, eq, every, maximum, minimum, where
from npuplan.program import BLOCK_BYTES, Kernel, View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.paradigms.pointwise.parts import Part, PartsClass, Rowed, Section, Strand, rows_of
from npuplan_ascendc.paradigms.pointwise.rearranging import PADDING, Box, Joiner, Splitter, in_tile, used_rows
from npuplan_ascendc.paradigms.pointwise.schedule_builder import compute_into, even_share
from npuplan_ascendc.paradigms.pointwise.shape_class import own_extents
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Axis, InStreams, OutStreams, Piece, Slot, Strided, Transfer, knobs
from npuplan_ascendc.tiles.copies import MAX_ROWS, copy_in, copy_out
from npuplan_ascendc.tiles.padding import fill_padding

_CORE_STEPS = 12  # candidates; our choice
_ROW_STEPS = 4
_SHARING_GROUPS = 8  # that share one load of an input which varies only by row; our choice, as more save little


def is_aligned(parts: PartsClass) -> Num:
    """Whether every row and every run within one is whole blocks."""
    conditions = []
    for section in parts.sections:
        tensors = (*section.inputs, *section.outputs)
        block = BLOCK_BYTES // min(dtypes.size(tensor.dtype) for tensor in tensors)
        positions = [tensor.width for tensor in tensors if tensor.width != 1]
        for strand in section.strands:
            positions.append(strand.length)
            positions += [part.start for part in (*strand.reads, *strand.writes) if part.stride == 1]
        conditions += [eq(position % block, 0) for position in positions]
    return every(*dict.fromkeys(conditions))


def _largest(slot_lists: Sequence[Sequence[Slot]]) -> list[Slot]:
    """Slots that serve each of several sections."""
    return [
        slots[0]._replace(elements=functools.reduce(maximum, (slot.elements for slot in slots)))
        for slots in zip(*slot_lists, strict=True)
    ]


class WholeRows:
    """The sections run one after another. They share the scratch, and their queues if their dtypes are alike."""

    def __init__(self, parts: PartsClass, target: Target, aligned: bool) -> None:
        self.k = k = Builder("whole_rows" if aligned else "gathered_rows", target)
        self.parts = parts
        self.aligned = aligned
        for name in parts.size_names:
            k.size(name)
        all_rows = maximum(*map(rows_of, parts.sections), 1)
        stock_buffers = 1 if parts.stock_is_serial else 2
        stock_cores = all_rows
        if parts.stock_is_serial:
            stock_cores = stock.serial_cores(all_rows, maximum(parts.sections[0].extents[-1], 1))
        self.cores, self.buffers = knobs.cores_and_buffers(k, _CORE_STEPS, all_rows, stock_cores, stock_buffers)
        self.rows = self._rows_knob(all_rows)
        bypass = knobs.l2_bypass(k)
        self.inputs = parts.dataflow.declare_inputs(k, dict.fromkeys(self._read_once(), bypass))
        sizes = {each.place: rows_of(section) * each.width for section in parts.sections for each in section.outputs}
        self.outputs = parts.dataflow.declare_outputs(k, *(sizes[place] for place in sorted(sizes)))
        longest = maximum(*(strand.length for section in parts.sections for strand in section.strands), 1)
        self.scratch = lowering.Scratch(k, self.rows * longest + PADDING)

    def _rows_knob(self, all_rows: Num) -> Expr:
        largest = minimum(knobs.largest("rows"), MAX_ROWS, all_rows)
        group_rows = self.parts.sections[0].extents[-1]

        def in_whole_groups(rows: Num) -> Num:
            return where(rows > group_rows, minimum(align_up(rows, group_rows), largest), rows)

        stock_rows = in_whole_groups(stock.share(all_rows, largest, 1, self.cores))
        if self.parts.stock_is_serial:
            stock_rows = minimum(stock_rows, stock.serial_rows(all_rows, maximum(group_rows, 1), self.cores))
        return self.k.knob(
            "rows",
            1,
            minimum(all_rows, MAX_ROWS),
            (_ROW_STEPS, lambda step: in_whole_groups(even_share(step, _ROW_STEPS, all_rows, largest, 1, self.cores))),
            stock=stock_rows,
            help="the most rows in a tile",
        )

    def _read_once(self) -> list[int]:
        """The inputs of which each element is in one tile."""
        tensors = [tensor for section in self.parts.sections for tensor in section.inputs]
        indices = [tensor.place for tensor in tensors]
        return [tensor.place for tensor in tensors if all(tensor.varies) and indices.count(tensor.place) == 1]

    def overwritable(self) -> list[View]:
        """A tile is loaded before it is stored. Among several sections, an output's name says which input it is."""
        found = []
        for section in self.parts.sections:
            names = [self.parts.dataflow.output_names[tensor.place] for tensor in section.outputs]
            for tensor in section.inputs:
                is_own = len(self.parts.sections) == 1 or self.parts.dataflow.steps[tensor.place].attrs.name in names
                if is_own and tensor.place in self._read_once():
                    found.append(self.inputs[tensor.place])
        return found

    def kernel(self, applies: Num, is_stock: Num) -> Kernel:
        k = self.k
        if self.aligned:
            k.require(is_aligned(self.parts), f"rows and parts of rows that are whole {BLOCK_BYTES}-byte blocks")
        walks = [_Walk(self, section) for section in self.parts.sections]
        tiles.launch(k, maximum(*(tiles.tasks(walk.axes) for walk in walks), 1), self.cores)
        alike: dict[tuple[tuple[str, ...], ...], list[_Walk]] = {}
        for walk in walks:
            slot_dtypes = tuple(tuple(slot.dtype for slot in slots) for slots in (walk.in_slots, walk.out_slots))
            alike.setdefault(slot_dtypes, []).append(walk)
        one_queue = True if len(alike) > 1 else None
        for sharing in alike.values():
            inputs = InStreams(k, _largest([walk.in_slots for walk in sharing]), self.buffers, one_queue)
            results = OutStreams(k, _largest([walk.out_slots for walk in sharing]), self.buffers, one_queue)
            for walk in sharing:
                walk.emit(inputs, results)
        return tiles.finish(k, applies, is_stock)


class _Walk:
    """The tiles of one section."""

    def __init__(self, schedule: WholeRows, section: Section) -> None:
        self.schedule = schedule
        self.k = schedule.k
        self.section = section
        self.name = schedule.outputs[section.outputs[0].place].name
        # Where an input varies only by row, as cos does in BNSD, a tile takes the same few rows of several groups.
        shares_rows = any(in_tile(tensor) == (False, True) for tensor in section.inputs)
        has_lone_values = any(tensor.width == 1 and all(in_tile(tensor)) for tensor in section.inputs)
        self.is_strided = schedule.aligned and shares_rows and not has_lone_values
        is_broadcast = not all(all(in_tile(tensor)) for tensor in section.inputs)
        self.longest_side = MAX_REPEATS if schedule.aligned and is_broadcast else MAX_ROWS
        extents = section.extents if len(section.extents) > 1 else (1, *section.extents)
        *outer, self.group_count, self.group_rows = extents
        self.full = self._full_tile()
        self.axes = [Axis(f"outer{axis}", extent) for axis, extent in enumerate(outer)]
        self.axes += [Axis("group", self.group_count, self.full.groups), Axis("row", self.group_rows, self.full.rows)]
        self.in_slots = [self._slot(schedule.inputs[tensor.place].name, tensor) for tensor in section.inputs]
        self.out_slots = [self._slot(schedule.outputs[tensor.place].name, tensor) for tensor in section.outputs]

    def _full_tile(self) -> Box:
        most = self.schedule.rows
        sharing = minimum(self.group_count, _SHARING_GROUPS, most) if self.is_strided else 1
        pieces = ceil_div(self.group_rows, minimum(most // sharing, self.longest_side))
        rows = ceil_div(self.group_rows, pieces)
        if self.group_count == 1:
            return Box(1, rows)
        groups = minimum(most // rows, self.group_count, self.longest_side)
        return Box(groups if self.is_strided else where(pieces > 1, 1, groups), rows)

    def _slot(self, name: str, tensor: Rowed) -> Slot:
        """Its size is a straight line in the knob, as `knobs.largest` needs."""
        by_group, by_row = in_tile(tensor)
        most = self.schedule.rows
        if by_row or (by_group and self.is_strided):
            return Slot(name, tensor.dtype, most * tensor.width + PADDING)
        further_groups = most * tensor.width // self.group_rows if by_group else 0
        return Slot(name, tensor.dtype, further_groups + tensor.width + PADDING)

    def emit(self, inputs: InStreams, results: OutStreams) -> None:
        k = self.k
        schedule = self.schedule
        section = self.section
        sources = [(schedule.inputs[tensor.place], tensor) for tensor in section.inputs]
        targets = [(schedule.outputs[tensor.place], tensor) for tensor in section.outputs]
        with k.stage(f"make_{self.name}"):
            splitter = Splitter(k, schedule.scratch, self.full, schedule.aligned)
            for strand in section.strands:
                splitter.prepare(strand)
            joiners = self._joiners()
            with tiles.dense(k, self.axes) as pieces:
                tile = Box(pieces[-2].count, pieces[-1].count)
                with inputs.reading([self._transfer(*each, pieces, self._load) for each in sources]) as loaded:
                    self._tile(splitter, joiners, dict(zip(section.inputs, loaded, strict=True)), results, tile)
                results.store([self._transfer(*each, pieces, self._store) for each in targets])

    def _joiners(self) -> dict[Rowed, Joiner]:
        """For each output whose rows have several parts."""
        lengths: dict[Rowed, dict[Part, Num]] = {}
        for strand in self.section.strands:
            for part in strand.writes:
                if not part.is_whole_row:
                    lengths.setdefault(part.tensor, {})[part] = strand.length
        schedule = self.schedule
        return {
            tensor: Joiner(self.k, schedule.scratch, each, schedule.rows, schedule.aligned)
            for tensor, each in lengths.items()
        }

    def _transfer(self, gm: View, tensor: Rowed, pieces: Sequence[Piece], copy: Callable[..., None]) -> Transfer:
        """`copy` is given the tile, its place in GM, and the geometry of `copy_in`."""
        own = own_extents(self.section.extents, tensor.varies)
        corner = [piece.start for piece in pieces[-len(own) :]]
        first_row = sum(corner[axis] * math.prod(own[axis + 1 :]) for axis in range(len(own)) if tensor.varies[axis])
        width = tensor.width
        start = gm[first_row * width]
        tile = Box(pieces[-2].count, pieces[-1].count)
        if self.is_strided and all(in_tile(tensor)):
            pitches = self.group_rows * width, self.full.rows * width
            return lambda ub: copy(ub, start, tile.rows * width, tile.groups, *pitches)
        return Strided(start, used_rows(self.full, tile, in_tile(tensor)) * width)

    def _load(self, ub: View, gm: View, *geometry: Num) -> None:
        copy_in(self.k, ub, gm, *geometry)

    def _store(self, ub: View, gm: View, *geometry: Num) -> None:
        copy_out(self.k, gm, ub, *geometry)

    def _tile(
        self,
        splitter: Splitter,
        joiners: dict[Rowed, Joiner],
        loaded: dict[Rowed, View],
        results: OutStreams,
        tile: Box,
    ) -> None:
        with results.producing() as empty:
            whole = dict(zip(self.section.outputs, empty, strict=True))
            for strand in self.section.strands:
                homes = [
                    whole[part.tensor] if part.is_whole_row else joiners[part.tensor].home(part)
                    for part in strand.writes
                ]
                self._strand(splitter, strand, loaded, homes, tile)
            for tensor, joiner in joiners.items():
                joiner.join(whole[tensor], used_rows(self.full, tile))

    def _strand(
        self, splitter: Splitter, strand: Strand, loaded: dict[Rowed, View], homes: Sequence[View], tile: Box
    ) -> None:
        scratch = self.schedule.scratch
        with self.k.stage(f"split_for_{self.name}"):
            dense = {part: splitter.take(part, strand.length, loaded[part.tensor], tile) for part in strand.reads}
        if self.is_strided:  # only then can several groups have fewer rows than they have room for
            used, room = tile.rows * strand.length, self.full.rows * strand.length
            for view in dense.values():
                fill_padding(self.k, view, tile.groups, used, room, share=1 / self.axes[-1].pieces)
        values: dict[int, View | Num] = {part.step: view for part, view in dense.items()}
        steps = [part.step for part in strand.writes]
        count = used_rows(self.full, tile) * strand.length
        with self.k.stage(f"compute_{self.name}"):
            compute_into(
                self.k, scratch, self.schedule.parts.steps, values, list(zip(steps, homes, strict=True)), count
            )
        for part, view in dense.items():
            if view is not loaded[part.tensor]:
                scratch.give(view)
