"""What every form of a package is printed from: the operator, traced and solved for each set of dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from npuplan import InputError, Target, UnsupportedError
from npuplan_codegen.golden import Golden, combined
from npuplan_codegen.interface import Interface, TensorParameter
from npuplan_codegen.names import pascal
from npuplan_codegen.schedules import Schedule, Solution
from npuplan_codegen.shapes import Shapes

_MAX_LABELS = 3  # in one name; our own choice, since it is also part of a file's name


@dataclass(frozen=True)
class Variant:
    """The operator for one set of dtypes."""

    index: int
    shapes: Shapes
    interface: Interface
    solution: Solution
    golden: Golden | None

    @property
    def input_dtypes(self) -> tuple[str, ...]:
        return tuple(tensor.dtype for tensor in self.interface.inputs)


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
        goldens = [variant.golden for variant in self.variants if variant.golden]
        return combined(goldens) if goldens else None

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

    def versions(self, tensor: TensorParameter) -> list[TensorParameter]:
        """A tensor of `interface`, as each variant has it."""
        place = next(place for place, each in enumerate(self.interface.tensors) if each is tensor)
        return [variant.interface.tensors[place] for variant in self.variants]

    def dtypes(self, tensor: TensorParameter) -> list[str]:
        """The dtype of a tensor of `interface`, in each variant."""
        return [version.dtype for version in self.versions(tensor)]

    def label(self, *variants: Variant) -> str:
        """A name in C++ for some variants: those of their inputs' dtypes that tell them from the others, if any."""
        varying = [tensor for tensor in self.interface.inputs if len(set(self.dtypes(tensor))) > 1]
        distinct = dict.fromkeys(tuple(self.dtypes(tensor)) for tensor in varying)
        labels = ["".join(pascal(dtypes[variant.index]) for dtypes in distinct) for variant in variants]
        return "Or".join(labels) if len(labels) <= _MAX_LABELS else f"{labels[0]}AndOthers"


def check_alike(traces: Sequence[Shapes]) -> None:
    """Refuse sets of dtypes that cannot be the variants of one package."""
    first = traces[0]
    seen = set()
    for each in traces:
        dtypes = ", ".join(tensor.dtype for tensor in each.job.inputs)
        if dtypes in seen:
            raise InputError(f"the dtypes {dtypes} are listed twice; give each set once")
        seen.add(dtypes)
        same_shapes = (each.inputs, each.outputs, each.flat) == (first.inputs, first.outputs, first.flat)
        if not same_shapes or each.job.graph.equal != first.job.graph.equal:
            raise UnsupportedError(
                f"{each.job.operator.name} takes or gives other shapes for {dtypes} than for the first dtypes; "
                "emit a package for each, under its own --name"
            )
