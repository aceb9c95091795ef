"""For vector operators: broadcasting, rotary embedding and quantisation."""

from npuplan.op_library.broadcasting import BROADCAST_TO, broadcast_to
from npuplan.op_library.quantisation import quantise
from npuplan.op_library.quantisation_golden import quantised_rows
from npuplan.op_library.rotary import ROTARY_MODES, deinterleave, interleave, rotary, rotary_gradient

__all__ = [
    "BROADCAST_TO",
    "ROTARY_MODES",
    "broadcast_to",
    "deinterleave",
    "interleave",
    "quantise",
    "quantised_rows",
    "rotary",
    "rotary_gradient",
]
