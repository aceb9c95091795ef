"""The schedule `max_columns`: the largest value of each line, along an axis that is not the last.

A tile has some rows of neighbouring lines. Each of its places keeps the best key that it has seen in any tile, and
where. At the end the rows are folded into one.
"""

import math

from npuplan import Target, dtypes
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

    def __init__(self, k: Builder, bits: View, dtype: str, rows: Num, width: Num) -> None:
        self.k = k
        self.bits = bits
        self.rows = rows
        self.width = width
        self.size = rows * width
        self.keys = k.buf("best_keys", dtype, _TILE_VALUES)
        self.positions = k.buf("best_positions", "float32", _TILE_VALUES)
        self.row_numbers = k.buf("row_numbers", "float32", _TILE_VALUES)
        self.lowest = -math.inf if dtype == "float32" else -(2 ** (dtypes.BITS[dtype] - 1))
        self.gaps = None if k.target.arch.supports("Compare", dtype) else k.buf("gaps", dtype, _TILE_VALUES)
        numbers = self.row_numbers.reinterpret("int32")
        with k.stage("NumberRows"):
            divide_lanes(k, numbers, self.positions.reinterpret("int32"), self.keys, width, self.size)
            k.Cast(self.row_numbers, numbers, "RINT", self.size)

    def reset(self) -> None:
        self.k.Duplicate(self.keys, self.lowest, self.size)
        self.k.Duplicate(self.positions, 0.0, self.size)

    def _mark_at_least(self, keys: View, others: View, count: Num) -> None:
        """Without a comparison of integers, a key is at least another if their maximum is no different from it."""
        k = self.k
        if self.gaps is None:
            k.Compare(self.bits, keys, others, "GE", count)
            return
        as_floats = self.gaps.reinterpret("float32")
        k.Max(self.gaps, keys, others, count)
        k.Sub(self.gaps, self.gaps, keys, count)
        k.Cast(as_floats, self.gaps, "RINT", count)
        k.Compares(self.bits, as_floats, 0.0, "EQ", count)

    def update(self, keys: View, first_row: Num, count: Num) -> None:
        self._mark_at_least(self.keys, keys, count)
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
                self._mark_at_least(self.keys[start], winners, count)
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
    is_encoded = shape_class.key_dtype == "float32"  # integers are their own keys
    values = k.buf("values", shape_class.key_dtype, _TILE_VALUES)
    tile_keys = k.buf("keys", "float32", _TILE_VALUES) if is_encoded else values
    best = _Best(k, keys.bits, shape_class.key_dtype, rows, width)
    with tiles.dense(k, axes) as (outer, which):
        first_line = k.let("first_line", outer.start * lines.inner + which.start)
        best.reset()
        with k.stage("FindMaxima"), tiles.along(k, Axis("part", lines.length, rows)) as part:
            start = lines.x[lines.start(first_line, part.start, lines.length)]
            with stream.reading(Strided(start, which.count, part.count, lines.inner), width, pad=0) as tile:
                keys.convert(values, tile, part.count * width)
            if is_encoded:
                keys.encode(tile_keys, values, part.count * width)
            best.update(tile_keys, part.start, part.count * width)
        with k.stage("FoldRows"):
            best.fold(tile_keys)
        with k.stage("WriteMaxima"):
            if not is_encoded:
                results.write(Role.VALUES, best.keys, first_line, which.count)
            elif shape_class.has(Role.VALUES):
                keys.decode(values, best.keys, width)
                results.write(Role.VALUES, values, first_line, which.count)
            indices = tile_keys.reinterpret("int32")
            k.Cast(indices, best.positions, "RINT", which.count)
            results.write(Role.INDICES, indices, first_line, which.count)
    return tiles.finish(k)
