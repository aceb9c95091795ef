"""GroupedContraction: a product in which each group of rows has its own weight, and the steps after it.

It may import the core's public modules and the layers below the paradigms, but no other paradigm.
"""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm
from npuplan_ascendc.paradigms.grouped.schedules import kernels
from npuplan_ascendc.paradigms.grouped.shape_class import normalise

ASSUMED = (
    "Fixpipe and unit flags behave as in the paradigm Contraction",
    "the scalar unit's reads of group_list are priced as cache hits",
)


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    # The vendor builds both families on its Matmul API.
    return [
        Paradigm(
            "GroupedContraction", normalise, kernels, unverified=ASSUMED, takes_scalars=True, stock_like="Contraction"
        )
    ]
