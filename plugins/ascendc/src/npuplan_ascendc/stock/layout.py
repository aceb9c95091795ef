"""Which schedule the vendor's Transpose, Slice and Concat follow, and with what tiling.

The rules and their constants are inferred from the vendor's public tiling code and from measurements.
docs/reference/layout.md lists them, with their sources.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from npuplan import Target, dtypes
from npuplan.expr import (
    Num,
    align_down,
    align_up,
    ceil_div,
    either,
    eq,
    every,
    floor,
    maximum,
    minimum,
    negate,
    power,
    where,
)
from npuplan.program import BLOCK_BYTES
from npuplan_ascendc.tiles.copies import block

_UNLIMITED = 2**40  # more cores or elements than any chip has

# Slice and Concat. The bytes that are worth another core follow the block dims in sample profiles.
_SLICE_CORE_BYTES = 4096
_CONCAT_CORE_BYTES = 98304
_PACKED_INPUTS = 8  # our assumption: a Concat of more inputs copies their runs

# Transpose on every chip.
_PACKED_BYTES = 8192  # of the largest matrix that shares a tile with others

# Transpose on register-based chips, from `conversion/transpose` of hicann/ops-math.
_THREADED_BYTES = 4_000_000  # a smaller tensor goes to SIMT threads
_THREADED_CORE_BYTES = 128  # worth another core of threads
_LONG_RUN_ELEMENTS = 32  # from here on, runs are copied as they are
_GATHER_SIDE_ELEMENTS = 184
_GATHER_TILE_BYTES = 32768  # its Gather needs tiles this large, which only 1-byte elements reach
_BUSY_CORES_PERCENT = 90  # tiles are narrowed until this many cores have one

# Transpose on the other chips, from CANN's TIK transpose.
STOCK_SIDE_ELEMENTS = 64  # a side of the matrix takes in no more axes at this length
_TILE_ROWS = 128
_TILE_ROW_BYTES = 480
_BATCHED_ELEMENTS = 65280  # of the largest matrix that is transposed whole
_THIN_BYTES = 128  # a shorter side is packed with its neighbours
_THIN_TILE_ELEMENTS = 4096
_STRIP_ELEMENTS = 64  # of a side, for each core that shares it
_STRIDED_RUN_BYTES = 128  # aligned runs from this length move by one strided copy
_LONE_RUN_BYTES = 256  # longer unaligned runs move one at a time
_SHORT_RUN_TILES_IN_UB = 16  # a tile of shorter runs takes this part of UB


@dataclass(frozen=True)
class Rule:
    """The vendor follows a schedule where `guard` holds. Each schedule reads the choices that it has."""

    guard: Num = 0
    cores: Num | None = None  # None launches every core, even an idle one
    buffers: int = 1
    rows: Num | None = None  # of a tile; None is taken to be chosen well
    cols: Num | None = None
    tile: Num = _UNLIMITED  # elements
    reads_tiling: bool = True  # see `Kernel.stock_reads_tiling`


# By schedule. The first that holds, in the schedules' order, is the vendor's; one that is not named never holds.
Rules = Mapping[str, Rule]


@dataclass(frozen=True)
class Matrices:
    """A transpose as a batch of matrices. A side's length is the product of its extents, innermost first."""

    batches: Num
    rows: Num
    cols: Num
    row_extents: Sequence[Num]
    col_extents: Sequence[Num]


@dataclass(frozen=True)
class Transpose:
    """A transpose whose axes are merged as far as they can be."""

    dtype: str
    elements: Num
    order: tuple[int, ...]  # the permutation, without a last axis that is kept
    keeps_last_axis: bool
    width: Num  # of a run: the kept last axis, or 1
    outermost_stride: Num  # in the source, of the output's outermost axis
    matrix: Matrices
    stock_matrix: Matrices  # with sides of `STOCK_SIDE_ELEMENTS`

    @property
    def is_batch_of_small_matrices(self) -> Num:
        return every(self.order[0] == 0, self.outermost_stride * dtypes.size(self.dtype) <= _PACKED_BYTES)


def _rules(**by_schedule: Rule) -> Rules:
    return defaultdict(Rule, by_schedule)


def slice_rules(dtype: str, elements: Num, width: Num) -> Rules:
    size = dtypes.size(dtype)
    runs = elements // maximum(width, 1)
    cores = maximum(runs, ceil_div(elements * size, _SLICE_CORE_BYTES))
    return _rules(packed=Rule(width * size < BLOCK_BYTES), runs=Rule(1, cores, buffers=2, reads_tiling=False))


def concat_rules(dtype: str, elements: Num, widths: Sequence[Num]) -> Rules:
    size = dtypes.size(dtype)
    cores = ceil_div(elements * size, _CONCAT_CORE_BYTES)
    packs = every(minimum(*widths) * size < BLOCK_BYTES, len(widths) <= _PACKED_INPUTS)
    return _rules(packed=Rule(packs), runs=Rule(1, cores, buffers=2))


def transpose_rules(problem: Transpose, target: Target) -> Rules:
    if target.arch.facts.register_vector:
        return _register_based(problem, target)
    if problem.keeps_last_axis:
        return _kept_last_axis(problem, target)
    return _moved_last_axis(problem, target)


def threaded_cores(dtype: str, elements: Num) -> Num:
    """The cores that a transpose in SIMT asks for."""
    return ceil_div(elements * dtypes.size(dtype), _THREADED_CORE_BYTES)


def _register_based(problem: Transpose, target: Target) -> Rules:
    size, matrix, side = dtypes.size(problem.dtype), problem.matrix, _GATHER_SIDE_ELEMENTS
    gathers: Num = 0
    if size == 1 and not problem.keeps_last_axis:
        tiles = matrix.batches * ceil_div(matrix.rows, side) * ceil_div(matrix.cols, side)
        tile_bytes = minimum(matrix.rows, side) * minimum(matrix.cols, side)
        gathers = every(tile_bytes >= _GATHER_TILE_BYTES, 2 * tiles >= target.soc.available_vector_cores)
    has_threads = target.arch.facts.simt is not None
    small = every(has_threads, problem.elements * size < _THREADED_BYTES, negate(gathers))
    large = every(negate(small), negate(gathers))
    short_runs = every(large, problem.width < _LONG_RUN_ELEMENTS)
    rows, cols = _nddma_tile(problem, target)
    return _rules(
        packed=Rule(every(short_runs, problem.is_batch_of_small_matrices)),
        threads=Rule(small),
        blocks=Rule(gathers, _UNLIMITED, buffers=2, rows=side, cols=side),
        scattered_runs=Rule(every(large, problem.width >= _LONG_RUN_ELEMENTS), buffers=2),
        nddma=Rule(short_runs, _UNLIMITED, rows=rows, cols=cols),
    )


def _whole_axes(length: Num, extents: Sequence[Num]) -> Num:
    """The volume of those inner axes that a tile's side of `length` takes whole."""
    volumes = itertools.accumulate(extents[:-1], operator.mul)
    return maximum(1, *(where(volume <= length, volume, 1) for volume in volumes))


def _nddma_tile(problem: Transpose, target: Target) -> tuple[Num, Num]:
    """Rows and columns: a square that fills UB, made lower as far as the number of waves allows."""
    matrix, width, cores = problem.matrix, problem.width, target.soc.available_vector_cores
    room = target.soc.memories["UB"] // dtypes.size(problem.dtype)
    cols = minimum(matrix.cols, maximum(math.isqrt(room) // width, 1))
    cols = align_down(cols, _whole_axes(cols, matrix.col_extents))
    rows = maximum(room // (cols * width), 1)
    # A tile that takes all the rows spends the rest of UB on columns.
    cols = where(rows < matrix.rows, cols, minimum(matrix.cols, room // (matrix.rows * width)))
    row_multiple = _whole_axes(rows, matrix.row_extents)
    col_tiles = matrix.batches * ceil_div(matrix.cols, cols)
    row_tiles = ceil_div(matrix.rows, align_down(rows, row_multiple))
    tiles = col_tiles * row_tiles
    row_tiles = where(tiles > cores, ((tiles // cores + 1) * cores - 1) // col_tiles, row_tiles)
    # With too few tiles, columns are narrowed; or rows, if a tile takes all the columns.
    wanted = ceil_div(cores * _BUSY_CORES_PERCENT, 100 * matrix.batches)
    row_tiles = where(cols < matrix.cols, row_tiles, maximum(row_tiles, minimum(wanted, matrix.rows)))
    cols = minimum(cols, ceil_div(matrix.cols, ceil_div(wanted, row_tiles)))
    return align_up(ceil_div(matrix.rows, row_tiles), row_multiple), cols


def _even(extent: Num, strips: Num, most: int) -> Num:
    """The side of a tile that cuts each strip into equal pieces."""
    share = ceil_div(extent, strips)
    return ceil_div(share, ceil_div(share, most))


def _thin_tile(matrix: Matrices, cores: Num, guard: Num) -> Rule:
    """A short side is taken whole, and the cores share the other."""
    rows, cols = matrix.rows, matrix.cols
    share = minimum(ceil_div(matrix.batches * rows * cols, cores), _THIN_TILE_ELEMENTS)
    wide = rows < cols
    return Rule(guard, rows=where(wide, rows, ceil_div(share, cols)), cols=where(wide, ceil_div(share, rows), cols))


def _unaligned_tile(matrix: Matrices, cores: Num, most_cols: int, guard: Num) -> Rule:
    """Cores take whole matrices if there are enough, and else strips of one side."""
    many_rows = matrix.rows >= _STRIP_ELEMENTS * cores
    many_cols = matrix.cols >= _STRIP_ELEMENTS * cores
    by_rows = either(many_rows, every(negate(many_cols), matrix.rows >= matrix.cols))
    strips = where(either(many_cols, many_rows), cores, cores // matrix.batches)
    strips = where(matrix.batches >= cores, 1, strips)
    rows = _even(matrix.rows, where(by_rows, strips, 1), _TILE_ROWS)
    cols = _even(matrix.cols, where(by_rows, 1, strips), most_cols)
    return Rule(guard, rows=rows, cols=cols)


def _moved_last_axis(problem: Transpose, target: Target) -> Rules:
    size = dtypes.size(problem.dtype)
    unit = block(problem.dtype)
    cores, matrix = target.soc.available_vector_cores, problem.stock_matrix
    rows, cols = matrix.rows, matrix.cols
    if size == 1:
        return _rules(
            gather=_thin_tile(matrix, cores, minimum(rows, cols) < unit // 2),
            blocks_by_row=Rule(1, rows=_even(rows, 1, 2 * unit), cols=_even(cols, 1, unit)),
        )
    # Whole blocks have a kernel of their own if the tensor is one matrix, or a batch of low 16-bit ones.
    rank = len(problem.order)
    swaps_last_two = problem.order[-2:] == (rank - 1, rank - 2)
    low_batch = every(size == 2, swaps_last_two, rows <= _TILE_ROWS, rows * cols < _BATCHED_ELEMENTS)
    aligned = every(eq(rows % unit, 0), eq(cols % unit, 0), either(rank == 2, low_batch))
    tile_cols = _TILE_ROW_BYTES // size
    packs = problem.is_batch_of_small_matrices
    if size == 8:
        area = _TILE_ROWS * tile_cols
        gather = Rule(1, rows=maximum(area // cols, _TILE_ROWS), cols=maximum(area // rows, tile_cols))
    else:
        gather = _thin_tile(matrix, cores, every(minimum(rows, cols) * size < _THIN_BYTES, negate(aligned)))
        packs = every(packs, minimum(problem.matrix.rows, problem.matrix.cols) * size < _THIN_BYTES)
    return _rules(
        packed=Rule(packs),
        gather=gather,
        blocks=Rule(aligned, rows=_TILE_ROWS, cols=tile_cols),
        blocks_by_row=_unaligned_tile(matrix, cores, tile_cols, negate(aligned)),
    )


def _kept_last_axis(problem: Transpose, target: Target) -> Rules:
    ub_bytes = target.soc.memories["UB"]
    run_bytes = problem.width * dtypes.size(problem.dtype)
    aligned = eq(problem.width % block(problem.dtype), 0)
    strided = every(aligned, run_bytes >= _STRIDED_RUN_BYTES)
    # One strided copy takes all of the innermost axis of the output or of the source: the longer, if it fits UB.
    output_runs = problem.matrix.row_extents[0]
    source_runs = problem.matrix.col_extents[0]
    prefers_source = either(source_runs >= output_runs, output_runs * run_bytes > ub_bytes)
    scatters = every(strided, source_runs * run_bytes <= ub_bytes, prefers_source)
    one_by_one = every(negate(aligned), run_bytes > _LONE_RUN_BYTES)
    side = maximum(floor(power(ub_bytes / _SHORT_RUN_TILES_IN_UB / run_bytes, 0.5)), 1)
    square = Rule(rows=side, cols=side)
    return _rules(
        scattered_runs=Rule(scatters),
        runs=Rule(
            either(every(strided, negate(scatters)), one_by_one), tile=where(one_by_one, problem.width, _UNLIMITED)
        ),
        gather=replace(square, guard=every(negate(aligned), negate(one_by_one))),
        turned_runs=replace(square, guard=every(negate(strided), negate(one_by_one))),
    )
