"""The tiling of the vendor's grouped products, inferred from their host code (hicann/ops-transformer, gmm/).

GroupedMatmul and GroupedMatmulSwigluQuant both take one size of tile, whatever the groups, which the host cannot
see. The rules that need the attribute tuning_config are left out.
"""

from __future__ import annotations

from collections.abc import Mapping

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up
from npuplan_ascendc.stock.matmul import Product, Tile, tiling_of

_TILE = Tile(rows=128, columns=256)
_LARGE_TILE = Tile(rows=256, columns=256)  # on the register-based chips (arch35/grouped_no_quant_matmul_tiling.cpp)


def tiling(longest_group: Product, target: Target) -> Mapping[str, Num]:
    """The knobs that the vendor is known to set."""
    facts = target.arch.facts
    is_quantised = dtypes.BITS[longest_group.dtype] <= 8
    if not facts.split_cores or (facts.register_vector and is_quantised):  # the code that we read is for neither
        return {}
    tile = (_LARGE_TILE if facts.register_vector else _TILE).clipped(longest_group)
    return tiling_of(longest_group, target, Tile(tile.rows, align_up(tile.columns, longest_group.column_unit)))
