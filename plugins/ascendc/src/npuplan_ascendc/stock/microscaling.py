"""The vendor's tiling of DynamicMxQuant, from quant/dynamic_mx_quant/op_host/arch35 of hicann/ops-nn.

It gives each core one rectangle, in whole slices of a row, and cuts that into the largest tiles that fit UB twice.
The vendor searches for the most even rectangles; this rule cuts rows only if there are fewer of them than cores.
Its rules for the other axes are not modelled: there the columns are shared evenly among all cores.
"""

from npuplan import Target
from npuplan.expr import Num, ceil_div, minimum, where

_SLICE = 512  # elements
_SHORT_SLICE = 256  # if long slices would leave too many cores idle
_BUSY_SHARE = 0.75  # of the cores


def cores(target: Target, rows: Num, columns: Num) -> Num:
    available = target.soc.available_vector_cores
    is_small = rows * ceil_div(columns, _SLICE) <= available * _BUSY_SHARE
    return minimum(available, rows * ceil_div(columns, where(is_small, _SHORT_SLICE, _SLICE)))
