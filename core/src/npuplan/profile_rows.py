"""For `Operator.read_row`: an operator's inputs and attributes, from a row of a profile."""

from npuplan.op_library.profile_rows import (
    first_input,
    optional_slot,
    optional_slots,
    ranked_axis,
    read_gate,
    read_grouped_product,
    read_linear,
    read_product,
    reduced_axes,
    slot,
    weight_format,
)

__all__ = [
    "first_input",
    "optional_slot",
    "optional_slots",
    "ranked_axis",
    "read_gate",
    "read_grouped_product",
    "read_linear",
    "read_product",
    "reduced_axes",
    "slot",
    "weight_format",
]
