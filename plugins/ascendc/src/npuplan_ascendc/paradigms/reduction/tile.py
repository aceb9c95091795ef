"""A tile in UB: its extents, the shapes that a value can have on it, and scratch buffers for each shape."""

from __future__ import annotations

import copy
import enum
from collections.abc import Mapping

from npuplan.builder import Builder
from npuplan.expr import Num, either, where
from npuplan.program import View
from npuplan_ascendc import lowering
from npuplan_ascendc.isa.reducers import LANES, WIDE
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.lowering import Scratch
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.tiles.copies import block

# In elements of float32.
BLOCK_ELEMENTS = block(WIDE)
MAX_STRIDE = 255 * BLOCK_ELEMENTS  # from one repeat to the next: the field counts blocks in a uint8
MAX_PITCH = MAX_REPEATS * LANES  # of a row that one call covers
MAX_ROW = MAX_PITCH + LANES  # of a one-row tile, whose first repeat is where the others are folded
_REDUCE_WORK_ELEMENTS = 512  # our own choice: room to fold one row, or for the work buffer of ReduceSum


class ValueShape(enum.IntEnum):
    """The directions of a tile along which a value varies. A value is only ever spread to a later shape."""

    SCALAR = enum.auto()
    PER_ROW = enum.auto()
    PER_COLUMN = enum.auto()
    FULL = enum.auto()


class Tile:
    """`rows` x `columns` of the groups `row_group` and `column_group`, the rows `pitch` elements apart.

    A tile with no row group is one row, whose per-row values reach the vector calls as scalars. Padding is computed
    on like any element, but is never reduced or stored.
    """

    fuses = False  # whether `compute` spreads its sources and can end in a reduction

    def __init__(
        self,
        k: Builder,
        shape_class: ShapeClass,
        row_group: int | None,
        column_group: int,
        rows: Num,
        columns: Num,
        pitch: Num,
    ) -> None:
        self.k = k
        self.shape_class = shape_class
        self.row_group = row_group
        self.column_group = column_group
        self.rows = rows
        self.columns = columns
        self.pitch = pitch
        self.recasts = False  # whether 16-bit weights are cast at each use, to save the room for a wider copy

        # Spreading and folding take two calls for each strip of LANES columns, or two a row and one for its tail.
        calls_a_row = where(shape_class.extent(column_group) % LANES > 0, 3, 2)
        self.call_per_row = either(pitch > MAX_STRIDE, rows * calls_a_row * LANES < 2 * pitch)

        self.row_blocks = Scratch(k, (rows + BLOCK_ELEMENTS) * BLOCK_ELEMENTS, "row_blocks")
        self.reduce_work = Scratch(k, _REDUCE_WORK_ELEMENTS, "reduce_work")
        overrun = LANES if self.in_repeats else 0  # a row is spread in whole repeats
        per_column = "tile" if self.is_one_row else "column_values"
        self.scratch = {
            ValueShape.SCALAR: Scratch(k, self.capacity(ValueShape.SCALAR), "value"),
            ValueShape.PER_ROW: Scratch(k, self.capacity(ValueShape.PER_ROW), "row_values"),
            ValueShape.PER_COLUMN: Scratch(k, self.capacity(ValueShape.PER_COLUMN), per_column),
            ValueShape.FULL: Scratch(k, self.capacity(ValueShape.FULL) + overrun, "tile"),
        }

    def cut(self, counts: Mapping[int, Num]) -> Tile:
        """The same buffers, with these extents, by group, in use."""
        part = copy.copy(self)
        part.columns = counts.get(self.column_group, self.columns)
        if self.row_group is not None:
            part.rows = counts.get(self.row_group, self.rows)
        return part

    @property
    def is_one_row(self) -> bool:
        return self.row_group is None

    @property
    def widest(self) -> ValueShape:
        return ValueShape.PER_COLUMN if self.is_one_row else ValueShape.FULL

    @property
    def in_repeats(self) -> bool:
        """Whether rows are reduced or spread in repeat form, which limits the tile to MAX_REPEATS x MAX_PITCH."""
        if self.fuses:
            return False
        if self.shape_class.along_rows:
            return self.row_group == self.shape_class.kept_group
        return any(self.shape(step) == ValueShape.PER_ROW for step in self.shape_class.tensors)

    @property
    def computes_padding(self) -> bool:
        """Whether calls run on from one row to the next. Registers are masked at the end of each row."""
        return not (self.fuses or self.is_one_row)

    @property
    def computed_columns(self) -> Num:
        """The columns that calls compute on. Those of the padding must repeat real ones, or they could overflow."""
        return self.pitch if self.computes_padding else self.columns

    def shape(self, step: int) -> ValueShape:
        span = self.shape_class.spans[step]
        if self.column_group in span:
            return ValueShape.FULL if self.row_group in span else ValueShape.PER_COLUMN
        return ValueShape.PER_ROW if self.row_group in span else ValueShape.SCALAR

    def count(self, shape: ValueShape) -> Num:
        """The elements that a call computes, for a value of this shape."""
        if shape == ValueShape.FULL:
            return self.rows * self.pitch
        if shape == ValueShape.PER_COLUMN:
            return self.computed_columns
        return self.rows if shape == ValueShape.PER_ROW else 1

    def capacity(self, shape: ValueShape) -> Num:
        """The elements of a buffer for it. A comparison rounds its count up to whole repeats, so it needs slack."""
        granule = lowering.granule(self.shape_class.steps)
        slack = granule if granule > LANES else 0
        elements = self.pitch if shape == ValueShape.PER_COLUMN else self.count(shape)
        return elements + slack

    def compute(
        self,
        shape: ValueShape,
        sources: Mapping[int, View | Num],
        wanted: Mapping[int, View | str],
        reduction: int | None = None,
    ) -> dict[int, View]:
        """Pointwise steps on values of one shape, as `lowering.compute`. Only a fusing tile takes a `reduction`."""
        return lowering.compute(self.k, self.scratch[shape], self.shape_class.steps, sources, wanted, self.count(shape))
