"""The vendor's WeightQuantBatchMatmulV2 on chips whose UB has no path to L1, from its host code (hicann/ops-nn).

The constants come from weight_quant_batch_matmul_v2_tiling_msd.cpp.
"""

from __future__ import annotations

from collections.abc import Mapping

from npuplan import Target
from npuplan.expr import Num, align_up, ceil_div, eq, every, maximum, minimum, where
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.stock import matmul
from npuplan_ascendc.stock.matmul import Product

MOST_DIGIT_ROWS = 64  # of x
_UNIT = 32  # elements, of which k and n must be multiples
_WIDE_UNIT = 256  # elements, of a core's columns if the rows of the weight run along n
_DEEPEST_WHOLE = 13696  # elements of k that are not split
_DEEPEST_PART = 12288
_MOST_K = 65535  # elements: the most that the operator takes


def uses_digits(product: Product, per_tensor: bool) -> Num:
    is_aligned = every(eq(product.k % _UNIT, 0), eq(product.n % _UNIT, 0))
    return every(not per_tensor, product.m <= MOST_DIGIT_ROWS, is_aligned, product.k <= _MOST_K)


def digits_tiling(product: Product, target: Target, is_fractal: bool) -> Mapping[str, Num]:
    """For the product of the digits and the weights. Each core takes all rows, and an equal share of the columns."""
    unit = _UNIT if is_fractal or product.transpose_b else _WIDE_UNIT
    share = align_up(maximum(product.n // target.soc.available_cube_cores, 1), unit)
    columns = align_up(ceil_div(share, ceil_div(share, _WIDE_UNIT)), _UNIT)
    columns = minimum(columns, align_up(product.n, product.column_unit))
    splits = where(product.k > _DEEPEST_WHOLE, ceil_div(product.k, _DEEPEST_PART), 1)
    tile = matmul.Tile(align_up(product.m, SIDE), columns)
    return {**matmul.tiling_of(product, target, tile), "splits": minimum(splits, target.soc.available_cube_cores)}
