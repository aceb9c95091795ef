"""The vector calls that only sources and hand-written kernels use."""

from npuplan import hookimpl
from npuplan.instruction import Instruction
from npuplan_ascendc.isa import compound, high_level, mutex, quantising, scalar_atomics, workspace_sync


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    modules = (compound, high_level, mutex, quantising, scalar_atomics, workspace_sync)
    return [record for module in modules for record in module.records()]
