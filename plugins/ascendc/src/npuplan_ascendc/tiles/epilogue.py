"""The vector cores' part of a product: any pointwise graph of its sums, computed band by band and stored."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, substitute, var, where
from npuplan.program import View
from npuplan_ascendc import lowering
from npuplan_ascendc.tiles.copies import copy_in
from npuplan_ascendc.tiles.cube_vector_channels import my_rows
from npuplan_ascendc.tiles.epilogue_graph import EpilogueGraph, Varies
from npuplan_ascendc.tiles.epilogue_values import Band, BandValues, Room
from npuplan_ascendc.tiles.grids import Piece
from npuplan_ascendc.tiles.matrices import Area, Batches, Matrices
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, RowCalls, pitch_of
from npuplan_ascendc.tiles.stream_groups import InStreams, Slot, Transfer
from npuplan_ascendc.tiles.streams import OutStream

MAX_SIDE = 256  # columns that an epilogue takes at once; our choice: 256 by 256 sums fill the largest L0C
_MOST_BAND_ROWS = MAX_SIDE // 2  # a vector core's half of a tile
_LEAST_BAND = BLOCK_LANES * MAX_SIDE  # elements: the fewest rows of a band, of the widest tile
_LARGEST_BAND = 4 * _LEAST_BAND  # elements; our choice: a tile still has several bands, whose copies overlap

# Given some rows of a tile and their pitch in UB, it lends the sums of those rows. See `sums`.
Source = Callable[[Piece, Num], contextlib.AbstractContextManager[View]]


@dataclass(frozen=True)
class EpilogueTensors:
    """An epilogue's graph, with the GM tensor of each of its operands and of its output."""

    graph: EpilogueGraph
    operands: Sequence[Matrices]
    output: Matrices


class Epilogue:
    """Bands have so many `elements`; `band_elements` chooses them."""

    def __init__(self, k: Builder, tensors: EpilogueTensors, elements: Num) -> None:
        self.k = k
        self.elements = elements
        self._tensors = tensors
        self._calls = RowCalls(k, _MOST_BAND_ROWS)
        self._room = Room(lowering.Scratch(k, elements), lowering.Scratch(k, MAX_SIDE, "line"))
        self._results = OutStream(k, "result", tensors.output.view.dtype, elements, buffers=2)
        is_tile = [operand.varies == Varies.BY_ELEMENT for operand in tensors.graph.operands]
        slots = [
            Slot(matrices.view.name, matrices.view.dtype, elements if tile else MAX_SIDE)
            for matrices, tile in zip(tensors.operands, is_tile, strict=True)
        ]
        # One queue for all leaves event ids for the sums on every chip. Lines load too quickly to need two buffers.
        self._operands = InStreams(k, slots, buffers=2 if any(is_tile) else 1, shared=True)

    def run(self, area: Area, source: Source) -> None:
        """This vector core's rows of a tile."""
        k = self.k
        graph = self._tensors.graph
        with k.stage("Epilogue"):
            mine = my_rows(k, area.rows)
            pitch = k.let("pitch", pitch_of(area.columns))
            with self._calls.bands(mine.count, pitch, self.elements) as band:
                rows = Piece(mine.start + band.start, band.count)
                part = area._replace(top=k.let("top", area.top + rows.start), rows=rows.count)
                with source(rows, pitch) as sums, self._operands.reading(self._loads(part, pitch)) as operands:
                    loaded = {operand.step: view for operand, view in zip(graph.operands, operands, strict=True)}
                    loaded[graph.product] = sums
                    values = BandValues(self._calls, self._room, graph, Band(part.rows, part.columns, pitch), loaded)
                    with self._results.producing() as result:
                        values.compute(result)
                self._results.store(self._tensors.output.part(part), pitch)

    def _loads(self, area: Area, pitch: Num) -> list[Transfer]:
        def load_tile(matrices: Matrices, tile: View) -> None:
            part = matrices.part(area)
            copy_in(self.k, tile, part.start, part.columns, part.rows, part.pitch, pitch)

        return [
            functools.partial(load_tile, matrices) if operand.varies == Varies.BY_ELEMENT else matrices.part(area)
            for operand, matrices in zip(self._tensors.graph.operands, self._tensors.operands, strict=True)
        ]


@contextlib.contextmanager
def each_strip(k: Builder, area: Area) -> Iterator[tuple[Num, Area]]:
    """A tile in strips that an epilogue can take, each with its first column in the tile."""
    with k.loop("strip", ceil_div(area.columns, MAX_SIDE)) as strip:
        start, count = k.chunk("strip", strip, area.columns, MAX_SIDE)
        yield start, area._replace(left=area.left + start, columns=count)


def band_elements(k: Builder, graph: EpilogueGraph, sum_tiles: int, other_bytes: Num = 0) -> Num:
    """The largest band at which UB holds an epilogue, a source of `sum_tiles` bands, and `other_bytes`."""
    used = _ub_bytes_used(k.target, graph, sum_tiles)
    capacity = k.target.soc.memories["UB"]
    if substitute(used, {"elements": _LEAST_BAND}) > capacity:
        k.require(0, "steps after the product that fit in UB; move some of them into a second kernel")
    largest: Num = _LEAST_BAND
    for elements in range(2 * _LEAST_BAND, _LARGEST_BAND + 1, _LEAST_BAND):
        largest = where(substitute(used, {"elements": elements}) + other_bytes <= capacity, elements, largest)
    return largest


def _ub_bytes_used(target: Target, graph: EpilogueGraph, sum_tiles: int) -> Num:
    """A function of "elements". Only the lowering knows how much scratch it needs, so a trial kernel is traced."""
    k = Builder("trial", target)
    elements = var("elements")

    def tensor(step: int) -> Matrices:
        return Matrices(k.input("tensor", graph.steps[step].dtype, 1), Batches((), ()), 1, 1)

    sums = k.buf("sums", graph.steps[graph.product].dtype, sum_tiles * elements)
    tensors = EpilogueTensors(graph, [tensor(operand.step) for operand in graph.operands], tensor(graph.output))
    area = Area(0, 0, var("rows"), 0, var("columns"))
    Epilogue(k, tensors, elements).run(area, lambda rows, pitch: contextlib.nullcontext(sums))
    return k.finish().used()["UB"]
