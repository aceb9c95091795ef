"""Schedules that find only the largest value of each line, and so need no sort.

ReduceMax gives a pair: the largest value, or the first NaN, and then its first position.
"""

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.cube.row_functions import LANES
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.paradigms.ranking.keys import Keys
from npuplan_ascendc.paradigms.ranking.lines import Lines, Reader, Results
from npuplan_ascendc.paradigms.ranking.resident import CORE_STEPS
from npuplan_ascendc.paradigms.ranking.shape_class import Role, ShapeClass
from npuplan_ascendc.stock import ranking as stock
from npuplan_ascendc.tiles import Axis, InStream, OutStream, Piece, Strided, knobs
from npuplan_ascendc.tiles.row_calls import BLOCK_LANES
from npuplan_ascendc.tiles.sorting import EVEN_LANES, ODD_LANES, THIRD_OF_FOUR_LANES, WORD_BYTES, pitch_of, room

_PAIR = 2  # words
_MAX_REDUCED = MAX_REPEATS * LANES  # values of one ReduceMax
_REDUCE_SCRATCH = _PAIR * (MAX_REPEATS + LANES)  # words: a pair for each repeat, and the levels above those
_TILES = (1024, 2048, 4096, 8192, 12288)  # values of a piece of one line; our own choice


def whole_rows(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("max_rows", target)
    lines = Lines.declare(k, shape_class)
    k.block_dim, buffers = knobs.cores_and_buffers(k, CORE_STEPS, lines.count, stock.maximum_cores(target, lines.count))
    rows = lines.tile_knob(k)
    pitch = pitch_of(lines.length)
    k.require(pitch <= _MAX_REDUCED, f"at most {_MAX_REDUCED:,} values in a line")
    keys = Keys(k, rows * pitch, descending=True)
    reader = Reader(k, lines, keys, rows, pitch, buffers)
    results = Results(k, lines, keys, rows)
    key_dtype = shape_class.key_dtype
    pair_words = _PAIR * dtypes.size(key_dtype) // WORD_BYTES
    index_lanes = ODD_LANES if pair_words == _PAIR else THIRD_OF_FOUR_LANES
    pairs = k.buf("pairs", key_dtype, _PAIR * rows)
    scratch = k.buf("reduce_scratch", key_dtype, _REDUCE_SCRATCH)
    words = k.buf("words", "float32", room(rows))
    with lines.tiles_of(k, rows) as which:
        with reader.reading(which, Piece(0, lines.length)) as values, k.loop("line", which.count) as line:
            k.ReduceMax(pairs[line * _PAIR], values[line * pitch], scratch, lines.length, with_index=True)
        for role in results.streams:
            dtype, lanes = (key_dtype, EVEN_LANES) if role is Role.VALUES else ("int32", index_lanes)
            k.GatherPattern(words.reinterpret(dtype), pairs.reinterpret(dtype), lanes, 1, which.count * pair_words)
            results.write(role, words.reinterpret(dtype), which.start, which.count)
    return tiles.finish(k, applies=pitch <= _MAX_REDUCED, stock=lines.length <= stock.MAXIMUM_TILE)


class _Pieces:
    """Finds the pair of each piece of a line, and then the line's from those."""

    def __init__(self, k: Builder, lines: Lines, buffers: Num) -> None:
        self.k = k
        self.tile = k.knob(
            "tile", LANES, _MAX_REDUCED, _TILES, multiple=LANES, stock=stock.MAXIMUM_TILE, help="values of a piece"
        )
        self.axis = Axis("piece", lines.length, self.tile)
        k.require(self.axis.pieces <= _MAX_REDUCED, f"at most {_MAX_REDUCED:,} pieces in a line")
        keys = Keys(k, self.tile, descending=True)
        self.reader = Reader(k, lines, keys, 1, self.tile, buffers)
        self.results = Results(k, lines, keys, BLOCK_LANES)
        self.maxima = k.buf("maxima", "float32", self.axis.pieces)
        self.scratch = k.buf("reduce_scratch", "float32", _REDUCE_SCRATCH)
        self.best = k.buf("best", "float32", LANES)

    def reduce(self, pair: View, line: Num, piece: Piece) -> None:
        with self.reader.reading(Piece(line, 1), piece) as values:
            self.k.ReduceMax(pair, values, self.scratch, piece.count, with_index=True)

    def combine(self, pairs: View, line: Num) -> None:
        k = self.k
        with k.stage("CombinePieces"):
            k.GatherPattern(self.maxima, pairs, EVEN_LANES, 1, self.axis.pieces * _PAIR)
            k.ReduceMax(self.best, self.maxima, self.scratch, self.axis.pieces, with_index=True)
            self.results.write(Role.VALUES, self.best, line, 1)
            index = self.best.reinterpret("int32")
            piece = k.let("best_piece", k.GetValue(index[1]), 0)
            position = k.GetValue(pairs.reinterpret("int32")[piece * _PAIR + 1])
            k.Duplicate(index, piece * self.tile + position, BLOCK_LANES)
            self.results.write(Role.INDICES, index, line, 1)


def _streamed(shape_class: ShapeClass, target: Target) -> Kernel:
    """One core goes along each line."""
    k = Builder("max_streamed", target)
    lines = Lines.declare(k, shape_class)
    k.block_dim = knobs.cores_for_tiles(k, lines.count, stock.maximum_cores(target, lines.count))
    pieces = _Pieces(k, lines, knobs.buffers(k, stock.maximum_buffers(target)))
    pairs = k.buf("pairs", "float32", pieces.axis.pieces * _PAIR)
    with k.spread("line", lines.count) as line:
        with tiles.along(k, pieces.axis) as piece:
            pieces.reduce(pairs[piece.start // pieces.tile * _PAIR], line, piece)
        pieces.combine(pairs, line)
    is_stock = stock.streams_maximum(target, lines.count, lines.length)
    return tiles.finish(k, applies=lines.length > _TILES[0], stock=is_stock)


def _shared(shape_class: ShapeClass, target: Target) -> Kernel:
    """The cores share the pieces of all lines, and exchange their pairs through the workspace."""
    k = Builder("max_shared", target)
    lines = Lines.declare(k, shape_class)
    useful = lines.count * ceil_div(lines.length, _TILES[0])
    k.block_dim = knobs.cores(k, CORE_STEPS, useful, stock=lines.count * ceil_div(lines.length, stock.MAXIMUM_TILE))
    pieces = _Pieces(k, lines, knobs.buffers(k))
    line_words = pieces.axis.pieces * _PAIR
    exchanged = k.workspace("piece_pairs", "float32", lines.count * line_words)
    mine = OutStream(k, "pair", "float32", BLOCK_LANES, buffers=2)
    everyones = InStream(k, "pairs", "float32", line_words)
    with tiles.dense(k, [Axis("line", lines.count), pieces.axis]) as (line, piece):
        place = line.start * line_words + piece.start // pieces.tile * _PAIR
        with mine.writing(Strided(exchanged[place], _PAIR)) as pair:
            pieces.reduce(pair, line.start, piece)
    k.SyncAll()
    with (
        k.spread("row", lines.count) as row,
        everyones.reading(Strided(exchanged[row * line_words], line_words)) as pairs,
    ):
        pieces.combine(pairs, row)
    is_stock = stock.shares_maximum(target, lines.count, lines.length)
    return tiles.finish(k, applies=lines.length > _TILES[0], stock=is_stock)


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    return [schedule(shape_class, target) for schedule in (whole_rows, _streamed, _shared)]
