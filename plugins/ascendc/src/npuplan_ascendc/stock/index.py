"""The tiling of the vendor's Gather.

For chips with SIMT it follows index/gather_v2/op_host/arch35/gather_v2_tiling.cpp in hicann/ops-nn. The kernel for
the other chips is not published, so that part is our assumption.
"""

from npuplan import Target, dtypes
from npuplan.expr import Num, align_down, ceil_div, eq, every, maximum, where
from npuplan.program import BLOCK_BYTES

_MOST_THREADS = 2048  # in a block of SIMT
_INDEX_BYTES = 8192  # of UB, kept for the indices
_BUFFERS = 2
# Bytes of the widest word that a row is made of -> bytes from which such rows move by DMA.
_SHORTEST_COPIED_ROW = {1: 218, 2: 360, 4: 620, 8: 2048}
_TABLE_CORE_ELEMENTS = 1024  # of the output, worth another core that gathers from a table in UB
_SCALAR_CORE_ELEMENTS = 256  # the same, for a core whose scalar unit reads each element


def tile_elements(target: Target, dtype: str) -> Num:
    tile_bytes = align_down((target.soc.memories["UB"] - _INDEX_BYTES) // _BUFFERS, BLOCK_BYTES)
    return maximum(tile_bytes, BLOCK_BYTES) // dtypes.size(dtype)


def tile_rows(target: Target, dtype: str, columns: Num) -> Num:
    """Without SIMT, a row at a time: in a profile of Ascend910B4, MTE2 spends about one load's latency on each."""
    return maximum(tile_elements(target, dtype) // columns, 1) if target.arch.facts.simt else 1


def copies_rows(target: Target, dtype: str, rows: Num, row_elements: Num) -> Num:
    """Whether rows move by DMA. With SIMT at hand, they must be long, and enough for half of the cores."""
    if not target.arch.facts.simt:
        return True
    row_bytes = row_elements * dtypes.size(dtype)
    shortest: Num = 0
    for word, length in _SHORTEST_COPIED_ROW.items():
        shortest = where(eq(row_bytes % word, 0), length, shortest)
    return every(row_bytes >= shortest, rows >= target.soc.vector_cores // 2)


def threads(target: Target, elements: Num, fewest: int) -> Num:
    """In a block. They are halved, down to the `fewest` that we have a kernel for, until half of the cores work."""
    chosen: Num = fewest
    count = fewest
    while count < _MOST_THREADS:
        count *= 2
        chosen = where(ceil_div(elements, count) >= target.soc.vector_cores // 2, count, chosen)
    return chosen


def table_cores(elements: Num) -> Num:
    return ceil_div(elements, _TABLE_CORE_ELEMENTS)


def scalar_cores(elements: Num) -> Num:
    return ceil_div(elements, _SCALAR_CORE_ELEMENTS)
