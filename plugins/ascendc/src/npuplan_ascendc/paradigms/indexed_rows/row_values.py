"""Computes a tile of whole rows: pointwise steps, sums along a row, and steps that move columns.

Every row is whole blocks, so a tile is dense, and the pointwise steps between two others are one call of the lowering.
"""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

from npuplan import UnsupportedError
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq
from npuplan.graph import Graph, Shape, Step, needed
from npuplan.primitives import CONSTANTS
from npuplan.program import View
from npuplan_ascendc import lowering
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.tiles import Piece
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES, REPEAT_BLOCKS, RowCalls
from npuplan_ascendc.tiles.sorting import EVEN_LANES, ODD_LANES

MOST_ROWS = 128  # of a tile. Our choice: whole repeats of any dtype, and within a call's 255 repeats
_SUM_DTYPE = "float32"
_WIDEST_SUM = 255 * BLOCK_LANES  # elements: a repeat steps from row to row, by at most 255 blocks
_SUMS = ("reduce_sum", "reduce_mean")
_ALTERNATE = "alternate"  # a step of our own: the even or the odd columns
_MOVES = ("slice", "split", "concat", _ALTERNATE)


def width_name(step: int) -> str:
    """The size that counts the elements in a row of a step."""
    return f"width{step}"


def with_alternate_columns(steps: Sequence[Step]) -> tuple[Step, ...]:
    """The steps, where each reshape to pairs, split in two and reshape back is one step with the split's attributes."""
    rewritten = list(steps)
    for i, step in enumerate(steps):
        if step.kind != "reshape":
            continue
        split = steps[step.inputs[0]]
        if split.kind == "split" and split.attrs.parts == 2 and steps[split.inputs[0]].kind == "reshape":
            rewritten[i] = Step(_ALTERNATE, steps[split.inputs[0]].inputs, step.dtype, split.attrs)
    return tuple(rewritten)


def _one_per_row(steps: Sequence[Step], computed: Sequence[int]) -> set[int]:
    """The sums, and the steps that read only sums and constants."""
    found: set[int] = set()
    for i in computed:
        tensors = {operand for operand in steps[i].inputs if steps[operand].kind not in CONSTANTS}
        if steps[i].kind in _SUMS or (tensors and tensors <= found):
            found.add(i)
    return found


def can_compute(steps: Sequence[Step], computed: Sequence[int]) -> bool:
    """Whether `RowValues` has calls for each of these steps. A value for each row may only feed pointwise steps."""
    per_row = _one_per_row(steps, computed)
    for i in computed:
        step = steps[i]
        if i in per_row and step.dtype != _SUM_DTYPE:
            return False
        if step.kind in lowering.POINTWISE and step.primitive.reads_operands:
            continue
        if step.kind not in ("input", *_SUMS, *_MOVES) or per_row.intersection(step.inputs):
            return False
    return True


def shared_inputs(
    graph: Graph, steps: Sequence[Step], computed: Sequence[int], token_shape: Shape
) -> frozenset[int] | None:
    """The inputs that are one row for all tokens. None unless every step keeps each token's row to itself."""
    last_axis = len(token_shape)
    token_ones = [extent == 1 for extent in token_shape]
    for i in computed:
        step = steps[i]
        shape = graph.shapes[i]
        is_along_rows = step.kind in (*_SUMS, *_MOVES)
        if (len(shape) > 1 or is_along_rows) and [extent == 1 for extent in shape[:-1]] != token_ones:
            return None
        if is_along_rows and graph.shapes[step.inputs[0]][:-1] != shape[:-1]:
            return None
        if step.kind in ("split", "concat") and step.attrs.axis != last_axis:
            return None
        if step.kind == _ALTERNATE and not _splits_neighbours(graph, graph.steps[i].inputs[0]):
            return None
        if step.kind in _SUMS and last_axis not in step.attrs.axes:
            return None
        if step.kind == "input" and not shape:
            return None
    return frozenset(i for i in computed if graph.steps[i].kind == "input" and len(graph.shapes[i]) == 1)


def _splits_neighbours(graph: Graph, split: int) -> bool:
    shape = graph.shapes[split]
    return bool(graph.steps[split].attrs.axis == len(shape) - 1 and shape[-1] == 1)


def require_widths(k: Builder, steps: Sequence[Step], computed: Sequence[int]) -> None:
    unit = lowering.granule([steps[i] for i in computed])
    per_row = _one_per_row(steps, computed)
    meaning = f"rows, and parts of rows, that are a multiple of {unit} elements"
    for i in computed:
        if steps[i].kind in ("input", *_MOVES) and i not in per_row:
            width = k.size(width_name(i))
            k.require(width > 0, "rows that are not empty")
            k.require(eq(width % unit, 0), meaning)
        if steps[i].kind in _SUMS:
            (operand,) = steps[i].inputs
            k.require(
                k.size(width_name(operand)) <= _WIDEST_SUM, f"at most {_WIDEST_SUM:,} elements in a row that is summed"
            )
        if steps[i].kind == "slice":
            k.require(steps[i].attrs.starts[-1] % unit == 0, meaning)


class RowValues:
    """The values of one tile of `rows` rows, in buffers for `most_rows`. Each is computed when it is first needed."""

    def __init__(
        self,
        k: Builder,
        steps: Sequence[Step],
        computed: Sequence[int],
        inputs: Mapping[int, View],
        rows: Num,
        most_rows: Num,
    ) -> None:
        self.k = k
        self.steps = steps
        self.rows = rows
        self.most_rows = most_rows
        self._per_row = _one_per_row(steps, computed)
        self._known = dict(inputs)
        self._row_calls = RowCalls(k, MOST_ROWS)

    def write(self, index: int, destination: View) -> None:
        """Compute a step into a view of the caller's."""
        step = self.steps[index]
        if index in self._known:
            self.k.DataCopy(destination, self._known[index], self.rows * self._width(index))
        elif step.kind in _SUMS:
            self._sum(step, destination)
        elif step.kind in _MOVES:
            self._move_columns(index, destination)
        else:
            self._pointwise(index, destination)

    def _width(self, index: int) -> Num:
        return 1 if index in self._per_row else self.k.size(width_name(index))

    def _room(self, index: int) -> Num:
        return MOST_ROWS if index in self._per_row else self.most_rows * self._width(index)

    def _value(self, index: int) -> View:
        if index not in self._known:
            step = self.steps[index]
            buffer = self.k.buf(f"{step.kind}_tile", step.dtype, self._room(index))
            self.write(index, buffer)
            self._known[index] = buffer
        return self._known[index]

    def _pointwise(self, index: int, destination: View) -> None:
        broadcast: Collection[int] = () if index in self._per_row else self._per_row
        others = [i for i, step in enumerate(self.steps) if step.kind not in lowering.POINTWISE]
        starts = {*others, *self._known, *broadcast}
        width = self._width(index)
        sources = {}
        for i in needed(self.steps, [index], starts):
            if i in starts:
                sources[i] = self._along_rows(self._value(i), width) if i in broadcast else self._value(i)
        scratch = lowering.Scratch(self.k, self._room(index))
        lowering.compute(self.k, scratch, self.steps, sources, {index: destination}, self.rows * width)

    def _move_columns(self, index: int, destination: View) -> None:
        k = self.k
        step = self.steps[index]
        width = self._width(index)
        if step.kind == "concat":
            start: Num = 0
            for part in step.inputs:
                k.DataCopy(destination[start], self._value(part), self._width(part), self.rows, dst_pitch=width)
                start += self._width(part)
            return
        (whole,) = step.inputs
        source = self._value(whole)
        if step.kind in ("slice", "split"):
            first = step.attrs.starts[-1] if step.kind == "slice" else step.attrs.part * width
            k.DataCopy(destination, source[first], width, self.rows, src_pitch=self._width(whole))
        else:
            arch = k.target.arch
            if not arch.supports("GatherMask", step.dtype):
                raise UnsupportedError(
                    f"pairs of columns need GatherMask of {step.dtype}, which architecture {arch.npu_arch} lacks"
                )
            pattern = EVEN_LANES if step.attrs.part == 0 else ODD_LANES
            k.GatherPattern(destination, source, pattern, repeats=1, count=self.rows * self._width(whole))

    @contextlib.contextmanager
    def _strips(self, width: Num) -> Iterator[Piece]:
        """The columns, as many at a time as one repeat covers."""
        with self.k.loop("strip", ceil_div(width, LANES)) as strip:
            yield Piece(*self.k.chunk("lane", strip, width, LANES))

    def _sum(self, step: Step, destination: View) -> None:
        k = self.k
        (operand,) = step.inputs
        tile = self._value(operand)
        width = self._width(operand)
        lane_sums = k.buf("lane_sums", _SUM_DTYPE, self.most_rows * LANES)
        k.Duplicate(lane_sums, 0, self.rows * LANES)
        strides = (REPEAT_BLOCKS, REPEAT_BLOCKS, width // BLOCK_LANES)
        with self._strips(width) as strip:
            k.Add(lane_sums, lane_sums, tile[strip.start], strip.count, repeats=self.rows, rep=strides)
        k.WholeReduceSum(destination, lane_sums, LANES, self.rows)
        if step.kind == "reduce_mean":
            k.Muls(destination, destination, 1 / width, self.rows)

    def _along_rows(self, values: View, width: Num) -> View:
        """A tile in which each row is filled with its value."""
        k = self.k
        blocks = self._row_calls.as_blocks(values, self.rows)
        tile = k.buf("broadcast_tile", _SUM_DTYPE, self.most_rows * width)
        strides = (width // BLOCK_LANES, 1)
        with self._strips(width) as strip:
            k.Muls(tile[strip.start], blocks, 1, strip.count, repeats=self.rows, blk=(1, 0), rep=strides)
        return tile
