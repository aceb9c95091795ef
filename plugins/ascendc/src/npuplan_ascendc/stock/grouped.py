"""The tiling of the vendor's grouped products, inferred from their host code (hicann/ops-transformer, gmm/).

GroupedMatmul and GroupedMatmulSwigluQuant both take tiles of 128 by 256, whatever the groups, which the host cannot
see. The rules that need the attribute tuning_config are left out.
"""

from __future__ import annotations

from collections.abc import Mapping

from npuplan import Target
from npuplan.expr import Num, align_up
from npuplan_ascendc.stock.matmul import Product, Tile, tiling_of

_TILE = Tile(rows=128, columns=256)


def tiling(longest_group: Product, target: Target) -> Mapping[str, Num]:
    """The knobs that the vendor is known to set."""
    facts = target.arch.facts
    if facts.register_vector or not facts.split_cores:  # the code that we read is for neither
        return {}
    tile = _TILE.clipped(longest_group)
    return tiling_of(longest_group, target, Tile(tile.rows, align_up(tile.columns, longest_group.column_unit)))
