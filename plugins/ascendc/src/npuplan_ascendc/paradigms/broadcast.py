"""The Broadcast paradigm. Equal shapes are its simplest case, so it shares the general method's schedules."""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm
from npuplan_ascendc.paradigms import pointwise


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [
        Paradigm("Broadcast", pointwise.normalise, pointwise.kernels, unverified=pointwise.ASSUMED, takes_scalars=True)
    ]
