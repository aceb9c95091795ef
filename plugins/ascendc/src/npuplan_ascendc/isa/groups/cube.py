"""The cube calls that the paradigms use, and the core state, with which a product adds partial sums in GM."""

from npuplan import hookimpl
from npuplan.instruction import Instruction
from npuplan_ascendc.isa import state
from npuplan_ascendc.isa.cube import dequantise_rows, fixpipe, flags, loads, mmad, row_functions


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    modules = (dequantise_rows, fixpipe, flags, loads, mmad, row_functions, state)
    return [record for module in modules for record in module.records()]
