"""The tilings of the vendor's matrix products, inferred from its MatMulV3 host code (hicann/ops-nn).

The constants come from there. MatMul, BatchMatMul and QuantBatchMatmul share these rules.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from npuplan import Target, dtypes
from npuplan.expr import Num, align_down, align_up, ceil_div, either, eq, every, maximum, minimum, negate, where
from npuplan_ascendc.isa.cube.fractals import SIDE, square
from npuplan_ascendc.tiles.cube import largest_base_k

_SHORT_SIDE = 128  # elements, of the usual tile
_LONG_SIDE = 256
_SMALLEST_SIDE = 64
_WIDEST_SHARE = 512  # columns for one core, in QuantBatchMatmulV3 (quant_batch_matmul_v3_basic_tiling.cpp)
_SPLIT_DEPTH = 384  # elements of k for each core, from which k is split
_GREAT_DEPTH = 27392  # elements of k in all, from which it is always cut
_GRADIENT_DEPTH = 1000  # elements of k, from which a small weight gradient is split
_BALANCED_CORES = 24  # the last wave is balanced only on so many cores
_BALANCED_WAVES = 4  # and under so many waves
_CACHE_LINE_BYTES = 512
_LEAST_PANEL_BYTES = 256  # of k in a row of a panel (GetStepK in quant_batch_matmul_v3_basic_tiling.cpp)
_BASE_K_BYTES = 256  # the most of k in a row of one Mmad
_MOST_L1_K = 4096  # elements; the limit of our own schedule
_L1_PANELS = 4  # each factor has half of L1, in two buffers
_ALIGNED_ROW_BYTES = 256  # a factor whose rows are multiples of this is not converted to FRACTAL_NZ
_SHORT_ROW_BYTES = (32, 64, 96, 128, 160, 192, 224, 384)  # nor is one with such rows
_LONGEST_ROW = 65535  # elements; a longer one is always converted
_MANY_ROWS = 8192  # over which short float32 rows are converted too
_STREAM_BYTES = 8192  # of k, from which the register-based chips split it
_FLOAT32_STREAM_SIDE = 32  # elements, of the tiles that they count for that; other dtypes take the long side


class Product(NamedTuple):
    dtype: str
    transpose_a: bool
    transpose_b: bool
    has_bias: bool
    batch: Num
    m: Num
    n: Num
    k: Num
    column_unit: int = SIDE  # a tile's columns start on a multiple of this
    depth_unit: int = SIDE  # and its panels on a multiple of this
    is_fractal: bool = False  # B is stored in FRACTAL_NZ


class Tile(NamedTuple):
    rows: Num
    columns: Num

    def count_in(self, product: Product) -> Num:
        """Such tiles in one matrix of the result."""
        return ceil_div(product.m, self.rows) * ceil_div(product.n, self.columns)

    def clipped(self, product: Product) -> Tile:
        return Tile(minimum(self.rows, align_up(product.m, SIDE)), minimum(self.columns, align_up(product.n, SIDE)))


_SQUARE = Tile(_SHORT_SIDE, _SHORT_SIDE)
_WIDE = Tile(_SHORT_SIDE, _LONG_SIDE)
_TALL = Tile(_LONG_SIDE, _SHORT_SIDE)
_SMALLEST = Tile(_SMALLEST_SIDE, _SMALLEST_SIDE)


def _select(condition: Num, chosen: Tile, other: Tile) -> Tile:
    return Tile(where(condition, chosen.rows, other.rows), where(condition, chosen.columns, other.columns))


def converts(dtype: str, rows: Num, columns: Num, hf32: bool) -> Num:
    """Whether the vector cores first rewrite a factor in FRACTAL_NZ. The sizes are those of the stored matrix."""
    row_bytes = columns * dtypes.size(dtype)
    is_listed = either(*(eq(row_bytes, size) for size in _SHORT_ROW_BYTES))
    is_unaligned = negate(either(eq(row_bytes % _ALIGNED_ROW_BYTES, 0), is_listed))
    is_worthwhile: Num = 1
    if dtype == "float32":  # the cube is slower, and hides most copies
        is_narrow = row_bytes < _CACHE_LINE_BYTES
        is_worthwhile = where(is_narrow, every(rows > _MANY_ROWS, columns > 1), hf32)
    return either(every(is_unaligned, is_worthwhile), columns > _LONGEST_ROW)


def _streams_k(product: Product, cores: Num) -> Num:
    """The rule of the register-based chips (arch35/matmul_v3_basic_streamk_tiling.cpp)."""
    side = _FLOAT32_STREAM_SIDE if product.dtype == "float32" else _LONG_SIDE
    few_tiles = Tile(side, side).count_in(product) <= cores // 2
    return every(few_tiles, align_up(product.k, _LONG_SIDE) * dtypes.size(product.dtype) >= _STREAM_BYTES)


def splits_k(product: Product, target: Target) -> Num:
    cores = target.soc.available_cube_cores
    can_split = every(eq(product.batch, 1), dtypes.is_float(product.dtype))
    if target.arch.facts.register_vector:
        is_quantised = dtypes.BITS[product.dtype] <= 8  # such products have a tiler of their own
        return every(can_split, not is_quantised, _streams_k(product, cores))
    few_tiles = _SQUARE.count_in(product) < cores // 2
    only_b_transposed = product.transpose_b and not product.transpose_a
    deep = product.k >= (_GREAT_DEPTH if only_b_transposed else cores * _SPLIT_DEPTH)
    weight_gradient = every(
        product.transpose_a,
        not product.transpose_b,
        product.k >= _GRADIENT_DEPTH,
        product.m <= _LONG_SIDE,
        product.n <= _LONG_SIDE,
    )
    # From that depth on it also splits a result that is too small to be cut along m and n alone.
    very_deep = every(product.k >= _GREAT_DEPTH, _SQUARE.count_in(product) <= cores)
    return every(can_split, either(every(few_tiles, deep), very_deep, weight_gradient))


def takes_passes(product: Product, target: Target) -> Num:
    """Whether a core adds up a deep product in passes over k, because the result is too large for `splits_k`."""
    if target.arch.facts.register_vector or not dtypes.is_float(product.dtype):
        return 0
    return every(eq(product.batch, 1), product.k >= _GREAT_DEPTH, negate(splits_k(product, target)))


def sums_whole_k(product: Product, target: Target) -> Num:
    """Whether one core sums all of k for a tile at once."""
    return negate(either(splits_k(product, target), takes_passes(product, target)))


def _cut_for_cores(product: Product, tile: Tile, cores: Num) -> Tile:
    """The tile, with one side made shorter so that more cores get one."""

    def share(whole: Num, parts: Num, most: Num) -> Num:
        return minimum(align_up(maximum(whole // maximum(parts, 1), 1), SIDE), most)

    down = ceil_div(product.m, tile.rows)
    across = ceil_div(product.n, tile.columns)
    narrower = Tile(tile.rows, share(product.n, cores // down, tile.columns))
    shorter = Tile(share(product.m, cores // across, tile.rows), tile.columns)
    cuts_columns = down < across if product.transpose_b else 0
    return _select(cuts_columns, narrower, shorter).clipped(product)


def _small_tile(product: Product, cores: Num) -> Tile:
    """Of a few tiles, each cut so as to occupy the cores, the first that loads least on a core."""

    def load(tile: Tile) -> Num:
        return (tile.rows + tile.columns) * ceil_div(tile.count_in(product), cores)

    tried = [_WIDE]
    if product.transpose_b:
        tried = [_SMALLEST, _SQUARE, _WIDE]
    elif dtypes.size(product.dtype) > 1:  # the square tile's rows of B would otherwise be a quarter of a cache line
        tried = [_WIDE, _SQUARE]
    best, *others = (_cut_for_cores(product, tile, cores) for tile in tried)
    least = load(best)
    for tile in others:
        best = _select(load(tile) < least, tile, best)
        least = minimum(load(tile), least)
    return best


def _tile(product: Product, cores: Num) -> Tile:
    m, n, batch = product.m, product.n, product.batch
    is_tall = every(product.transpose_a or product.transpose_b, m > n, n < cores * _SHORT_SIDE)
    if product.transpose_a and product.transpose_b:
        is_tall = 1
    usual = _select(is_tall, _TALL, _WIDE)
    is_small = either(batch * usual.count_in(product) < cores, every(batch < cores, minimum(m, n) < _LONG_SIDE))
    tile = _select(is_small, _small_tile(product, cores), usual.clipped(product))
    # With few waves, rows are cut finer until the last wave is full.
    tiles = tile.count_in(product)
    balanced_rows = align_up(ceil_div(m, align_up(tiles, cores) // ceil_div(n, tile.columns)), SIDE)
    is_balanced = every(
        eq(cores, _BALANCED_CORES),
        not product.transpose_a,
        eq(batch, 1),
        eq(tile.rows * tile.columns, _SHORT_SIDE * _LONG_SIDE),
        tiles < _BALANCED_WAVES * cores,
    )
    return Tile(where(is_balanced, balanced_rows, tile.rows), tile.columns)


def _decoding_tile(product: Product, cores: Num) -> Tile:
    """For a few rows and int8 weights in FRACTAL_NZ: an equal share of the columns for each core, if that fits."""
    share = align_up(ceil_div(product.n, cores), square(product.dtype))
    columns = where(share > _WIDEST_SHARE, _LONG_SIDE, maximum(share, _SMALLEST_SIDE))
    return Tile(_SMALLEST_SIDE, columns).clipped(product)


def _l1_k(product: Product, target: Target, tile: Tile) -> Num:
    """The deepest panel whose rows are whole cache lines, or half of one if the tile is too wide for that."""
    unit = square(product.dtype)
    width = dtypes.size(product.dtype)
    fitting = target.soc.memories["L1"] // (_L1_PANELS * width) // align_up(maximum(tile.rows, tile.columns), unit)
    line = _CACHE_LINE_BYTES // width
    deepest = maximum(align_down(fitting, line), _LEAST_PANEL_BYTES // width)
    l1_k = minimum(deepest, align_up(product.k, unit), _MOST_L1_K)
    if not product.has_bias:
        return l1_k
    # Both factors of a square tile could fill their halves of L1, and the bias needs room too.
    leaving_room = maximum(align_down(fitting - 1, _BASE_K_BYTES // width), unit)
    return where(eq(tile.rows, tile.columns), minimum(l1_k, leaving_room), l1_k)


def _base_k(product: Product, fitting_l0: Num) -> Num:
    """The usual depth of an Mmad, or twice that if it fits and the rows of B are aligned."""
    width = dtypes.size(product.dtype)
    deep = _BASE_K_BYTES // width
    is_aligned = 1 if product.transpose_b else eq(product.n * width % _ALIGNED_ROW_BYTES, 0)
    return where(every(is_aligned, fitting_l0 >= deep), deep, minimum(deep // 2, fitting_l0))


def tiling(product: Product, target: Target, split: bool) -> Mapping[str, Num]:
    """The knobs that the vendor is known to set."""
    facts = target.arch.facts
    # The register-based chips' tiler balances its last wave, as the search does. Older chips' is not public.
    if facts.register_vector or not facts.split_cores:
        return {}
    cores = target.soc.available_cube_cores
    tile = _WIDE.clipped(product) if split else _tile(product, cores)
    if product.is_fractal and product.dtype == "int8" and not split:
        is_decoding = every(product.m <= _SMALLEST_SIDE, eq(product.batch, 1))
        tile = _select(is_decoding, _decoding_tile(product, cores), tile)
    tile = Tile(tile.rows, align_up(tile.columns, product.column_unit))
    splits = maximum(minimum(cores, ceil_div(product.k, _SPLIT_DEPTH)), 2)  # each core takes all of the result
    part = product._replace(k=ceil_div(product.k, splits)) if split else product
    return {**tiling_of(part, target, tile), "splits": splits}


def tiling_of(product: Product, target: Target, tile: Tile) -> Mapping[str, Num]:
    """The knobs that follow from the tile."""
    l1_k = _l1_k(product, target, tile)
    if product.depth_unit > SIDE:
        l1_k = align_up(l1_k, product.depth_unit)
    fitting_l0 = largest_base_k(target, product.dtype, tile.rows, tile.columns)
    return {
        "base_m": tile.rows,
        "base_n": tile.columns,
        "l1_k": l1_k,
        "base_k": minimum(_base_k(product, fitting_l0), l1_k),
        "buffers": 2,
    }
