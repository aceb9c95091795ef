"""FA, flash attention: both products on the cube core, and a running softmax between them on its vector cores.

It may import the core's public modules, `isa`, `tiles` and `stock`, and no other paradigm.
"""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm
from npuplan_ascendc.paradigms.attention.schedules import kernels
from npuplan_ascendc.paradigms.attention.shape_class import normalise, scale_conditions

LABELS = frozenset({"Contraction", "Reduction", "Broadcast"})
ASSUMED = (
    "two steps of lag are enough for the cube and vector cores to overlap wholly",
    "where UB has a path to L1, kernels are compiled with ENABLE_CV_COMM_VIA_SSBUF, which selects it",
)


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [
        Paradigm(
            "FA",
            normalise,
            kernels,
            combines=LABELS,
            unverified=ASSUMED,
            takes_scalars=True,
            conditions=scale_conditions,
        )
    ]
