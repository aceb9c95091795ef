"""The vector cores' part of a gated product: from a row of sums in GM to a row of each output.

The peak needs a whole row, so the combined halves stay in UB between two passes over the columns.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, minimum
from npuplan.program import BLOCK_IDX, SUB_BLOCK_IDX, View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.paradigms.grouped.gate_class import HALVES, Gate
from npuplan_ascendc.paradigms.grouped.groups import Dealer
from npuplan_ascendc.paradigms.grouped.tensors import Tensors
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, waves
from npuplan_ascendc.tiles.cube_vector_channels import VECTOR_CORES
from npuplan_ascendc.tiles.epilogue_graph import Varies
from npuplan_ascendc.tiles.matrices import Area

_LARGEST_PIECE = 2048  # columns; our choice: its buffers take about a third of the smallest UB
_PIECE_UNIT = 128  # columns; the lowering can compute any dtype on multiples of this
_BUFFERS = 2  # so that one piece moves while another is computed


class GatedRows:
    """It declares both outputs."""

    def __init__(self, k: Builder, tensors: Tensors, gate: Gate) -> None:
        self.k = k
        self._tensors = tensors
        self._gate = gate
        self._graph = tensors.shape_class.epilogue
        steps = self._graph.steps
        self._width = tensors.n // HALVES
        size = waves.even_size(self._width, _LARGEST_PIECE, _PIECE_UNIT)
        room = align_up(self._width, _PIECE_UNIT)
        self._size = k.let("piece_size", size)
        self._half_room = k.let("half_room", room)
        self._result, self._scale = declare_outputs(k, tensors, gate)

        self._sums = InStream(k, "row_sums", tensors.shape_class.sum_dtype, HALVES * size, _BUFFERS)
        self._results = OutStream(k, "result", self._result.dtype, size, _BUFFERS)
        self._scales = OutStream(k, "row_scale", self._scale.dtype, _PIECE_UNIT, _BUFFERS)
        self._operands = dict(zip(self._graph.operands, tensors.operands, strict=True))
        self._lines = {
            operand: InStream(k, f"{matrices.view.name}_line", matrices.view.dtype, HALVES * room)
            for operand, matrices in self._operands.items()
            if operand.varies == Varies.BY_COLUMN
        }
        self._combined = k.buf("combined", steps[gate.combined].dtype, room)
        self._largest = k.buf("largest", steps[gate.peak].dtype, size)  # of each column of the pieces so far
        self._scratch = lowering.Scratch(k, size)

    def run(self, sums: View, blocks: Num) -> None:
        """This vector core's rows of every group."""
        k, groups = self.k, self._tensors.groups
        core = k.let("vector_core", BLOCK_IDX * VECTOR_CORES + SUB_BLOCK_IDX)
        cores = blocks * VECTOR_CORES
        dealer = Dealer(groups, "row", core, cores, planned_tasks=groups.rows)
        with groups.each() as group:
            share = dealer.share(group.rows.count)
            visited = minimum(dealer.waves, groups.busy) / groups.count
            with (
                k.when(share.waves > 0, visited),
                self._group_lines(group.number) as lines,
                dealer.tasks(share, visited) as task,
            ):
                row = k.let("row_of_x", group.rows.start + task.number)
                self._combine(sums[row * self._tensors.n], lines, self._scalars(row))
                self._quantise(row, self._factor(row))

    @contextlib.contextmanager
    def _group_lines(self, group: Num) -> Iterator[dict[int, View]]:
        """By step, the operands that vary by column. Each half starts on a whole block."""
        for operand, stream in self._lines.items():
            line = self._operands[operand].part(Area(group, 0, 1, 0, self._tensors.n))
            stream.load(Strided(line.start, self._width, HALVES, self._width), self._half_room)
        with tiles.consuming(self._lines.values()) as views:
            yield {operand.step: view for operand, view in zip(self._lines, views, strict=True)}

    def _scalars(self, row: Num) -> dict[int, Num]:
        """By step, the operands that have one value for a row."""
        return {
            operand.step: self.k.GetValue(matrices.part(Area(0, row, 1, 0, 1)).start)
            for operand, matrices in self._operands.items()
            if operand not in self._lines
        }

    def _pieces(self) -> contextlib.AbstractContextManager[Piece]:
        return tiles.along(self.k, Axis("column", self._width, self._size), loop="piece")

    def _compute(self, sources: dict[int, View | Num], step: int, result: View | str, count: Num) -> View:
        return lowering.compute(self.k, self._scratch, self._graph.steps, sources, {step: result}, count)[step]

    def _combine(self, sums: View, lines: dict[int, View], scalars: dict[int, Num]) -> None:
        """The first pass."""
        k, gate = self.k, self._gate
        with k.stage("CombineHalves"):
            k.Duplicate(self._largest, float("-inf"), self._size)
            with self._pieces() as piece:
                halves: dict[int, View] = {}
                with self._sums.reading(
                    Strided(sums[piece.start], piece.count, HALVES, self._width), self._size
                ) as both:
                    for half, step in enumerate(gate.halves):
                        columns = {index: line[half * self._half_room + piece.start] for index, line in lines.items()}
                        sources = {self._graph.product: both[half * self._size], **columns, **scalars}
                        halves[step] = self._compute(sources, gate.whole, "float32", piece.count)
                combined = self._compute({**halves}, gate.combined, self._combined[piece.start], piece.count)
                for view in halves.values():
                    self._scratch.give(view)
                magnitudes = self._compute({gate.combined: combined}, gate.magnitudes, "float32", piece.count)
                k.Max(self._largest, self._largest, magnitudes, piece.count)
                self._scratch.give(magnitudes)

    def _factor(self, row: Num) -> Num:
        """Store the row's scale, and give its factor."""
        k, gate = self.k, self._gate
        with k.stage("FindScale"):
            peak = self._scratch.take("float32")
            work = self._scratch.take("float32")
            k.ReduceMax(peak, self._largest, work, self._size)
            with self._scales.writing(Strided(self._scale[row], 1)) as scale:
                self._compute({gate.peak: peak}, gate.scale, scale, 1)
            factor: Num = k.GetValue(self._compute({gate.peak: peak}, gate.factor, work, 1))
            self._scratch.give(peak)
            self._scratch.give(work)
        return factor

    def _quantise(self, row: Num, factor: Num) -> None:
        """The second pass."""
        gate = self._gate
        with self.k.stage("Quantise"), self._pieces() as piece:
            destination = Strided(self._result[row * self._width + piece.start], piece.count)
            with self._results.writing(destination) as result:
                sources = {gate.combined: self._combined[piece.start], gate.factor: factor}
                self._compute(sources, gate.result, result, piece.count)


def declare_outputs(k: Builder, tensors: Tensors, gate: Gate) -> tuple[View, View]:
    """The rows, and their scales."""
    steps = tensors.shape_class.steps
    result_name, scale_name = tensors.shape_class.output_names
    result = k.output(result_name, steps[gate.result].dtype, tensors.m * (tensors.n // HALVES))
    return result, k.output(scale_name, steps[gate.scale].dtype, tensors.m)
