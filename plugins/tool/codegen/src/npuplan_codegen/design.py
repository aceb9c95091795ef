"""What every form of a package is printed from: the operator, traced and solved for each set of dtypes."""

from __future__ import annotations

from dataclasses import dataclass

from npuplan import Target
from npuplan_codegen.golden import Golden
from npuplan_codegen.interface import Interface
from npuplan_codegen.schedules import Schedule, Solution
from npuplan_codegen.shapes import Shapes


@dataclass(frozen=True)
class Variant:
    """The operator for one set of dtypes."""

    index: int
    shapes: Shapes
    interface: Interface
    solution: Solution
    golden: Golden | None


@dataclass(frozen=True)
class Design:
    """The variants have the same names, shapes and attributes, so the first one speaks for all in those."""

    variants: tuple[Variant, ...]
    expr: str | None = None  # the formula, if the operator was given as one
    namespace: str | None = None  # of torch.ops, if one was asked for

    @property
    def interface(self) -> Interface:
        return self.variants[0].interface

    @property
    def shapes(self) -> Shapes:
        return self.variants[0].shapes

    @property
    def golden(self) -> Golden | None:
        return self.variants[0].golden

    @property
    def target(self) -> Target:
        return self.shapes.job.target

    @property
    def dynamic(self) -> bool:
        """Whether the host searches for a tiling at run time."""
        return bool(self.shapes.unknowns)

    @property
    def schedules(self) -> tuple[Schedule, ...]:
        """Those of every variant, in the order of their tiling keys."""
        return tuple(schedule for variant in self.variants for schedule in variant.solution.schedules)
