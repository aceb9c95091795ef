"""The general method: split over cores, split within UB, list the buffers."""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm
from npuplan_ascendc.paradigms import pointwise


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [
        Paradigm(
            "Elementwise",
            pointwise.normalise,
            pointwise.kernels,
            general=True,
            unverified=pointwise.ASSUMED,
            takes_scalars=True,
        )
    ]
