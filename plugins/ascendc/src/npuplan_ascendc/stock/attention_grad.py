"""The tiling of the vendor's FlashAttentionScoreGrad.

It is that of its template for long sequences on 2201 (SameAB, in hicann/ops-transformer), used here for every shape.
"""

from __future__ import annotations

from npuplan.expr import Num, align_down, ceil_div
from npuplan_ascendc.isa.cube.fractals import SIDE

_BLOCK = 512  # queries, and keys (SAMEAB_S1_BASE and SAMEAB_S2_BASE)
_USUAL_DEPTH = 128  # elements of a head; deeper heads take smaller blocks, which our kernel can keep in L1


def block_side(depth: Num) -> Num:
    return align_down(_BLOCK // ceil_div(depth, _USUAL_DEPTH), SIDE)
