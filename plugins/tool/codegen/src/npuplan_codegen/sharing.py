"""What the variants of a package share, so that no kernel and no search is printed twice."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan_codegen.design import Design, Variant
from npuplan_codegen.generic import generalised
from npuplan_codegen.interface import Interface, TensorParameter
from npuplan_codegen.names import Names
from npuplan_codegen.schedules import Schedule


class Use(NamedTuple):
    variant: Variant
    schedule: Schedule


@dataclass(frozen=True)
class SharedKernel:
    """One kernel header. It is a template if it serves several dtypes."""

    schedule: Schedule  # with the name and the function to print
    interface: Interface  # to describe it by
    arguments: dict[int, str]  # the template's, by each tiling key that it serves


class Searches(NamedTuple):
    printed: list[Schedule]  # each under the name of its function
    names: dict[int, str]  # of the function, by tiling key


def kernels(design: Design) -> list[SharedKernel]:
    groups: list[list[Use]] = []
    for use in _uses(design):
        group = next((group for group in groups if _can_share_kernel([*group, use])), None)
        if group is None:
            groups.append([use])
        else:
            group.append(use)
    names = _names(design, groups)
    return [_shared_kernel(group, name) for group, name in zip(groups, names, strict=True)]


def searches(design: Design) -> Searches:
    groups: dict[object, list[Use]] = {}
    for use in _uses(design):
        groups.setdefault((use.schedule.name, use.schedule.search), []).append(use)
    names = _names(design, list(groups.values()))
    named = list(zip(groups.values(), names, strict=True))
    return Searches(
        printed=[replace(group[0].schedule, name=name) for group, name in named],
        names={use.schedule.key: name for group, name in named for use in group},
    )


def _uses(design: Design) -> list[Use]:
    return [Use(variant, schedule) for variant in design.variants for schedule in variant.solution.schedules]


def _can_share_kernel(uses: Sequence[Use]) -> bool:
    is_one_schedule = len({use.schedule.name for use in uses}) == 1
    return is_one_schedule and generalised([use.schedule.function for use in uses]) is not None


def _names(design: Design, groups: Sequence[Sequence[Use]]) -> list[str]:
    """Each schedule's own name. Where several have the same, their dtypes are added."""
    counts = Counter(group[0].schedule.name for group in groups)
    unique = Names()
    names = []
    for group in groups:
        schedule = group[0].schedule
        suffix = design.label(*(use.variant for use in group)) if counts[schedule.name] > 1 else ""
        names.append(unique(schedule.key, schedule.name + suffix))
    return names


def _shared_kernel(uses: Sequence[Use], name: str) -> SharedKernel:
    first = uses[0]
    if len(uses) == 1:
        return SharedKernel(replace(first.schedule, name=name), first.variant.interface, {first.schedule.key: ""})
    generic = generalised([use.schedule.function for use in uses])
    assert generic is not None  # that is how they were grouped
    return SharedKernel(
        schedule=replace(first.schedule, name=name, function=generic.function),
        interface=_with_every_dtype([use.variant.interface for use in uses]),
        arguments={use.schedule.key: text for use, text in zip(uses, generic.arguments, strict=True)},
    )


def _with_every_dtype(interfaces: Sequence[Interface]) -> Interface:
    def joined(versions: Sequence[TensorParameter]) -> TensorParameter:
        return replace(versions[0], dtype=" or ".join(dict.fromkeys(each.dtype for each in versions)))

    inputs = tuple(map(joined, zip(*(each.inputs for each in interfaces), strict=True)))
    outputs = tuple(map(joined, zip(*(each.outputs for each in interfaces), strict=True)))
    return replace(interfaces[0], inputs=inputs, outputs=outputs)
