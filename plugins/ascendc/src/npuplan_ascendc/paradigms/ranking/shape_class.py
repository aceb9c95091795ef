"""What the statements of a ranking kernel depend on."""

from __future__ import annotations

import enum
from dataclasses import dataclass

from npuplan.ranking import GroupAttrs
from npuplan_ascendc.tiles import Dataflow

WIDE_INTEGERS = ("int32", "int64")


class Role(enum.Enum):
    """What an output holds."""

    VALUES = "values"
    INDICES = "indices"
    SLOTS = "slots"  # the choices, numbered down each column in turn
    SCORES = "scores"  # every expert's, before the bias


@dataclass(frozen=True)
class Output:
    name: str
    dtype: str
    role: Role


@dataclass(frozen=True)
class Gating:
    """The steps around the top k of a mixture of experts. `bias` and `finished` are the places of inputs."""

    activation: str  # softmax or sigmoid
    bias: int | None
    groups: GroupAttrs | None
    finished: int | None
    epsilon: float | None  # added to the sum of a row's weights before they are divided by it; None if they are not
    scale: float


@dataclass(frozen=True)
class ShapeClass:
    inputs: Dataflow  # only the input steps; the first is ranked
    outputs: tuple[Output, ...]
    descending: bool
    gating: Gating | None
    strided: bool = False  # the axis is not the last, so neighbours in memory belong to different lines
    is_maximum: bool = False  # only the largest value of each line is kept
    empty: bool = False

    @property
    def dtype(self) -> str:
        return self.inputs.steps[0].dtype

    @property
    def key_dtype(self) -> str:
        """The dtype in which values are compared: float32, if that holds them all."""
        return self.dtype if self.dtype in WIDE_INTEGERS else "float32"

    def has(self, role: Role) -> bool:
        return any(output.role is role for output in self.outputs)
