"""Contraction: a matrix product on the cube cores, and any pointwise steps after it.

It may import the core's public modules, `isa`, `tiles` and `stock`, and no other paradigm.
"""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm
from npuplan_ascendc.paradigms.matmul.schedules import kernels
from npuplan_ascendc.paradigms.matmul.shape_class import normalise

ASSUMED = (
    "Fixpipe writes rows whose length is not a multiple of 16, which the vendor's source allows and its page does not",
    "with unit flags, emptying L0C overlaps wholly with the products before and after it",
)


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [Paradigm("Contraction", normalise, kernels, unverified=ASSUMED, takes_scalars=True)]
