"""The LayoutTransform paradigm: Transpose, Slice and Concat, which move elements and compute nothing."""

from npuplan import hookimpl
from npuplan.paradigm import Paradigm


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    # Imported here, since every plan loads this package for its instructions.
    from npuplan_ascendc.layout.schedules import kernels
    from npuplan_ascendc.layout.shapes import normalise

    return [Paradigm("LayoutTransform", normalise, kernels, general=True)]
