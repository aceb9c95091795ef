"""For operators that read or write rows by index: graph functions, their primitives, and indices as data."""

from npuplan.ir.index_data import (
    as_rows,
    cache_sampler,
    check_range,
    check_slots,
    random_slots,
    random_values,
    sum_rows,
    write_slots,
)
from npuplan.ir.indexed import (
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
from npuplan.ir.primitives.indexed import PICK_ROWS, PLACE_ROWS, SCATTER_ROWS, SORTED_PLACES, SUM_PICKED

__all__ = [
    "PICK_ROWS",
    "PLACE_ROWS",
    "SCATTER_ROWS",
    "SORTED_PLACES",
    "SUM_PICKED",
    "as_rows",
    "cache_sampler",
    "check_range",
    "check_slots",
    "one_for_each",
    "pick_rows",
    "place_rows",
    "random_slots",
    "random_values",
    "scatter_rows",
    "sorted_places",
    "split_columns",
    "sum_picked",
    "sum_rows",
    "tokens_and_terms",
    "weighted",
    "write_slots",
]
