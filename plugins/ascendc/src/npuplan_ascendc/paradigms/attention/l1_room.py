"""How the cube core shares L1 between the queries, the weights, and the panels of keys and values."""

from __future__ import annotations

from npuplan.expr import Num, maximum, minimum, where
from npuplan_ascendc.tiles.cube_vector_channels import SLOTS

PANEL_BUFFERS = 3  # for keys and values together: one of each in use, and one that loads
_QUERY_SHARE = 8  # our choice: queries have a second buffer if one takes no more than L1 divided by this


def query_buffers(l1_elements: int, rows: Num, score_depth: Num) -> Num:
    return where(rows * score_depth * _QUERY_SHARE <= l1_elements, 2, 1)


def most_whole_keys(l1_elements: int, rows: Num, score_depth: Num) -> Num:
    """The keys of a step, if panels hold them whole beside any tile of up to `rows` queries."""
    one_buffer = rows * score_depth
    two_buffers = 2 * minimum(one_buffer, l1_elements // _QUERY_SHARE)  # a lower tile may have the second
    return (l1_elements - maximum(one_buffer, two_buffers)) // (PANEL_BUFFERS * score_depth + SLOTS * rows)
