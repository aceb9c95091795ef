"""The schedule `max_columns`: the largest value of each line, along an axis that is not the last.

A tile has some rows of neighbouring lines. Each of its places keeps the best key that it has seen in any tile, and
where. At the end the rows are folded into one.
"""

import math

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, maximum, minimum, total, where
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.paradigms.ranking.keys import Keys
from npuplan_ascendc.paradigms.ranking.lines import Lines, Results
from npuplan_ascendc.paradigms.ranking.shape_class import Role, ShapeClass
from npuplan_ascendc.stock import ranking as stock
from npuplan_ascendc.tiles import Axis, InStream, Strided, knobs
from npuplan_ascendc.tiles.sorting import divide_lanes, whole_power

_WIDTHS = (64, 128, 256, 512, 1024, 2048)  # lines side by side; our own choice
_TILE_VALUES = 4096  # our own choice: the largest power of two for which all the buffers fit UB
_MAX_FOLDS = int(math.log2(_TILE_VALUES // LANES))
_EXACT_POSITIONS = 2**24  # that a float32 counts


class _Best:
    """The best key at each place of a tile of `rows`, and its position along the axis."""

    def __init__(self, k: Builder, bits: View, rows: Num, width: Num) -> None:
        self.k = k
        self.bits = bits
        self.rows = rows
        self.width = width
        self.size = rows * width
        self.keys = k.buf("best_keys", "float32", _TILE_VALUES)
        self.positions = k.buf("best_positions", "float32", _TILE_VALUES)
        self.row_numbers = k.buf("row_numbers", "float32", _TILE_VALUES)
        numbers = self.row_numbers.reinterpret("int32")
        with k.stage("NumberRows"):
            divide_lanes(k, numbers, self.positions.reinterpret("int32"), self.keys, width, self.size)
            k.Cast(self.row_numbers, numbers, "RINT", self.size)

    def reset(self) -> None:
        self.k.Duplicate(self.keys, -math.inf, self.size)
        self.k.Duplicate(self.positions, 0.0, self.size)

    def update(self, keys: View, first_row: Num, count: Num) -> None:
        self.k.Compare(self.bits, self.keys, keys, "GE", count)
        self.k.Select(self.positions, self.bits, self.positions, first_row, count)
        self.k.Max(self.keys, self.keys, keys, count)

    def fold(self, winners: View) -> None:
        """Halves the rows until one is left. A key that loses gives up its position, so the least one is right."""
        k = self.k
        k.Add(self.positions, self.positions, self.row_numbers, self.size)
        folds = k.let("folds", total(where(self.rows > 2**each, 1, 0) for each in range(_MAX_FOLDS)))
        with k.loop("fold", folds) as fold:
            half = k.let("half_size", whole_power(2, folds - 1 - fold, _MAX_FOLDS - 1) * self.width)
            mean = (self.size - self.width) / maximum(folds, 1)
            count = k.let("folded", minimum(half, self.size - half), mean, _TILE_VALUES // 2)
            k.Max(winners, self.keys, self.keys[half], count)
            for start in (0, half):
                k.Compare(self.bits, self.keys[start], winners, "GE", count)
                k.Select(self.positions[start], self.bits, self.positions[start], math.inf, count)
            k.Min(self.positions, self.positions, self.positions[half], count)
            k.DataCopy(self.keys, winners, count)


def kernel(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("max_columns", target)
    lines = Lines.declare(k, shape_class)
    k.require(lines.length <= _EXACT_POSITIONS, "at most 2^24 values along an axis that is not the last")
    stock_width = stock.maximum_columns(target, lines.outer, lines.inner, _WIDTHS)
    width = k.knob("columns", LANES, _WIDTHS[-1], _WIDTHS, multiple=LANES, stock=stock_width, help="lines in a tile")
    axes = [Axis("outer", lines.outer), Axis("line", lines.inner, width)]
    k.block_dim = knobs.cores_for_tiles(k, tiles.tasks(axes), stock=tiles.tasks(axes))
    rows = minimum(_TILE_VALUES // width, lines.length)
    keys = Keys(k, _TILE_VALUES, descending=True)
    stream = InStream(k, "x", lines.x.dtype, _TILE_VALUES, buffers=2)
    results = Results(k, lines, keys, width)
    values = k.buf("values", "float32", _TILE_VALUES)
    tile_keys = k.buf("keys", "float32", _TILE_VALUES)
    best = _Best(k, keys.bits, rows, width)
    with tiles.dense(k, axes) as (outer, which):
        first_line = k.let("first_line", outer.start * lines.inner + which.start)
        best.reset()
        with k.stage("FindMaxima"), tiles.along(k, Axis("part", lines.length, rows)) as part:
            start = lines.x[lines.start(first_line, part.start, lines.length)]
            with stream.reading(Strided(start, which.count, part.count, lines.inner), width, pad=0) as tile:
                keys.convert(values, tile, part.count * width)
            keys.encode(tile_keys, values, part.count * width)
            best.update(tile_keys, part.start, part.count * width)
        with k.stage("FoldRows"):
            best.fold(tile_keys)
        with k.stage("WriteMaxima"):
            if shape_class.has(Role.VALUES):
                keys.decode(values, best.keys, width)
                results.write(Role.VALUES, values, first_line, which.count)
            indices = tile_keys.reinterpret("int32")
            k.Cast(indices, best.positions, "RINT", which.count)
            results.write(Role.INDICES, indices, first_line, which.count)
    return tiles.finish(k)
