"""For products whose rows are in groups, each with its own weight: graph functions, and group_list as data."""

from npuplan.op_library.grouped import BY_GROUP, GROUPED_MATMUL, by_group, check_scaling, grouped_product, result_dtype
from npuplan.op_library.grouped_data import group_slices, sample

__all__ = [
    "BY_GROUP",
    "GROUPED_MATMUL",
    "by_group",
    "check_scaling",
    "group_slices",
    "grouped_product",
    "result_dtype",
    "sample",
]
