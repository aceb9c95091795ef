"""The cube calls that only sources and hand-written kernels use."""

from npuplan import hookimpl
from npuplan.instruction import Instruction
from npuplan_ascendc.isa.cube import fills, fixpipe_full, fractal_loads, image_loads, nz_copies


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    modules = (fills, fixpipe_full, fractal_loads, image_loads, nz_copies)
    return [record for module in modules for record in module.records()]
