"""The vector calls that the paradigms use."""

from npuplan import hookimpl
from npuplan.instruction import Instruction
from npuplan_ascendc.isa import (
    copies,
    fused,
    gather,
    overflow_flag,
    pointwise,
    rearranging,
    reductions,
    scalar_access,
    selection,
    sync,
)


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    modules = (copies, fused, gather, overflow_flag, pointwise, rearranging, reductions, scalar_access, selection, sync)
    return [record for module in modules for record in module.records()]
