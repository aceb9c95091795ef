"""The statements of a kernel program."""

from npuplan.ir.guards import field_conditions
from npuplan.ir.kernel import (
    BLOCK_BYTES,
    BLOCK_IDX,
    SUB_BLOCK_IDX,
    Block,
    Buffer,
    Call,
    Comment,
    Kernel,
    Knob,
    Let,
    Loop,
    QueueOp,
    Section,
    Statement,
    View,
    When,
    walk,
)
from npuplan.ir.labels import ConstantName, FlagName, Label, StageEnd, StageStart

__all__ = [
    "BLOCK_BYTES",
    "BLOCK_IDX",
    "SUB_BLOCK_IDX",
    "Block",
    "Buffer",
    "Call",
    "Comment",
    "ConstantName",
    "FlagName",
    "Kernel",
    "Knob",
    "Label",
    "Let",
    "Loop",
    "QueueOp",
    "Section",
    "StageEnd",
    "StageStart",
    "Statement",
    "View",
    "When",
    "field_conditions",
    "walk",
]
