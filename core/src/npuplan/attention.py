"""For attention operators: their checks, their graph and their random inputs."""

from npuplan.ir.primitives.attention import ATTENTION, PACKED, Attention
from npuplan.op_library.attention import attention, describe, sample

__all__ = ["ATTENTION", "PACKED", "Attention", "attention", "describe", "sample"]
