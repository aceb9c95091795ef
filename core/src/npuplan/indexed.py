"""For operators that read or write rows by index: graph functions, their primitives, and parts of goldens."""

from npuplan.ir.primitives.indexed import PICK_ROWS, PLACE_ROWS, SCATTER_ROWS, SORTED_PLACES, SUM_PICKED
from npuplan.op_library.indexed import (
    one_for_each,
    pick_rows,
    place_rows,
    scatter_rows,
    sorted_places,
    split_columns,
    sum_picked,
    tokens_and_terms,
    weighted,
)
from npuplan.op_library.indexed_golden import as_rows, check_range, check_slots, sum_rows, write_slots

__all__ = [
    "PICK_ROWS",
    "PLACE_ROWS",
    "SCATTER_ROWS",
    "SORTED_PLACES",
    "SUM_PICKED",
    "as_rows",
    "check_range",
    "check_slots",
    "one_for_each",
    "pick_rows",
    "place_rows",
    "scatter_rows",
    "sorted_places",
    "split_columns",
    "sum_picked",
    "sum_rows",
    "tokens_and_terms",
    "weighted",
    "write_slots",
]
