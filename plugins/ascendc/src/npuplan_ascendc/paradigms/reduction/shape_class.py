"""A graph as the reduction schedules see it: steps, with floats as float32, over groups of kept and reduced axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from npuplan.expr import Num, var
from npuplan.graph import Step, needed
from npuplan.primitives import InputAttrs
from npuplan_ascendc.isa.reducers import WIDE
from npuplan_ascendc.paradigms.reduction.indirect import Part, Pick
from npuplan_ascendc.stock.reduction import Family


class Output(NamedTuple):
    name: str
    dtype: str
    step: int | None  # None: it has no elements


@dataclass(frozen=True)
class ShapeClass:
    """Groups are numbered from the outermost. A tile spans `kept_group` and `reduced_group`; the others are loops.

    Beside the graph's kinds of step there are "reduce" (attrs: sum, max or min), "share" (the scalar that makes a
    sum a mean; attrs: the groups summed, or none for the reduced ones), "fill" (attrs: the value of a reduction over
    nothing) and "total" (like "reduce", but across the kept groups). An "input" may also be a `Part` or a `Pick`.
    """

    steps: tuple[Step, ...]
    spans: tuple[frozenset[int], ...]  # the groups along which each step varies
    outputs: tuple[Output, ...]
    sizes: tuple[str, ...]  # each group's name; "" for a stand-in of extent 1
    reduced: frozenset[int]
    kept_group: int
    reduced_group: int
    along_rows: bool  # `reduced_group` is the innermost group; otherwise `kept_group` is
    stock_family: Family

    @property
    def inputs(self) -> list[int]:
        """The kernel's parameters."""
        return [i for i, step in enumerate(self.steps) if isinstance(step.attrs, InputAttrs)]

    @property
    def kept(self) -> frozenset[int]:
        return frozenset(range(len(self.sizes))) - self.reduced

    @property
    def results(self) -> list[int]:
        return [output.step for output in self.outputs if output.step is not None]

    @functools.cached_property
    def totals(self) -> list[int]:
        return [i for i in needed(self.steps, self.results) if self.steps[i].kind == "total"]

    @property
    def has_column_totals(self) -> bool:
        return any(map(self.has_reduced_axes, self.totals))

    @functools.cached_property
    def results_of_totals(self) -> list[int]:
        """The results that are written after the last tile."""
        return [i for i in self.results if not set(self.totals).isdisjoint(needed(self.steps, [i]))]

    @property
    def tile_results(self) -> list[int]:
        """The results of which each tile writes its part."""
        return [i for i in self.results if i not in self.results_of_totals]

    @property
    def tile_goals(self) -> list[int]:
        return self.tile_results + self.totals

    @functools.cached_property
    def parts(self) -> Mapping[int, Part]:
        return {i: step.attrs for i, step in enumerate(self.steps) if isinstance(step.attrs, Part)}

    @functools.cached_property
    def picks(self) -> Mapping[int, Pick]:
        return {i: step.attrs for i, step in enumerate(self.steps) if isinstance(step.attrs, Pick)}

    @property
    def indirect(self) -> list[Part | Pick]:
        return [*self.parts.values(), *self.picks.values()]

    @property
    def shares(self) -> dict[int, Num]:
        """The value of each "share"."""
        groups = {i: frozenset(step.attrs) or self.reduced for i, step in enumerate(self.steps) if step.kind == "share"}
        return {i: 1 / self.elements(summed) for i, summed in groups.items()}

    @functools.cached_property
    def depths(self) -> tuple[int, ...]:
        """How many reductions, one after another, each step waits for."""
        depths: list[int] = []
        for step in self.steps:
            before = max((depths[i] for i in step.inputs), default=0)
            depths.append(before + 1 if step.kind == "reduce" else before)
        return tuple(depths)

    @functools.cached_property
    def tensors(self) -> list[int]:
        """The steps that are copied from GM or to it."""
        loaded = [i for i in needed(self.steps, self.results) if self.steps[i].kind == "input" and i not in self.picks]
        return sorted(loaded, key=self.parameter) + self.results

    @functools.cached_property
    def reductions(self) -> list[int]:
        return [i for i in needed(self.steps, self.results) if self.steps[i].kind == "reduce"]

    @functools.cached_property
    def unread(self) -> Mapping[int, str]:
        """The name of the size of each input that is not copied whole."""
        return {i: f"{self.input_name(i)}_elements" for i in self.inputs if i not in self.tensors}

    @property
    def dtype(self) -> str:
        """What the reductions are computed in."""
        return next((self.steps[i].dtype for i in self.reductions), WIDE)

    @property
    def has_kept_axis(self) -> bool:
        return self.is_real(self.kept_group)

    @property
    def has_weights(self) -> bool:
        """Whether a tensor varies along a tile's reduced axis but not along its kept one."""
        spans = (self.spans[i] for i in self.tensors)
        return any(self.reduced_group in span and self.kept_group not in span for span in spans)

    @property
    def has_narrow_weights(self) -> bool:
        """Whether a 16-bit input is the same for every tile."""
        return any(self.widens_input(i) and self.kept.isdisjoint(self.spans[i]) for i in range(len(self.steps)))

    def widens_input(self, step: int) -> bool:
        """Whether the step casts an input from a 16-bit float to float32."""
        cast = self.steps[step]
        if cast.kind != "cast" or cast.dtype != WIDE:
            return False
        source = self.steps[cast.inputs[0]]
        return source.kind == "input" and source.dtype in ("float16", "bfloat16")

    def parameter(self, step: int) -> int:
        """The input that a loaded step is read from."""
        return self.parts[step].tensor if step in self.parts else step

    def input_name(self, step: int) -> str:
        return str(self.steps[step].attrs.name)

    def how(self, reduction: int) -> str:
        """Whether a reduction is a "sum", a "max" or a "min"."""
        return str(self.steps[reduction].attrs[0])

    def operand(self, reduction: int) -> int:
        return self.steps[reduction].inputs[0]

    def has_reduced_axes(self, step: int) -> bool:
        return not self.reduced.isdisjoint(self.spans[step])

    def has_every_axis(self, step: int) -> bool:
        return len(self.spans[step]) == len(self.sizes)

    def fills_tile(self, step: int) -> bool:
        """Whether the step varies along both of a tile's axes."""
        return {self.kept_group, self.reduced_group} <= self.spans[step]

    def is_real(self, group: int) -> bool:
        """Whether the group has axes, and is not a stand-in."""
        return bool(self.sizes[group])

    def real(self, groups: frozenset[int]) -> list[int]:
        """Those that are not stand-ins, outermost first."""
        return [group for group in sorted(groups) if self.is_real(group)]

    def loops_around(self, group: int) -> frozenset[int]:
        """The other real groups of the same kind, kept or reduced."""
        alike = self.reduced if group in self.reduced else self.kept
        return frozenset(self.real(alike - {group}))

    def extent(self, group: int) -> Num:
        return var(self.sizes[group]) if self.is_real(group) else 1

    def elements(self, groups: frozenset[int]) -> Num:
        return math.prod(self.extent(group) for group in sorted(groups))

    def stride(self, step: int, group: int) -> Num:
        inner = frozenset(self.real(frozenset(each for each in self.spans[step] if each > group)))
        if step in self.parts and inner:
            return self.elements(inner - {max(inner)}) * var(self.parts[step].pitch_size)
        return self.elements(inner)

    def offset(self, step: int, starts: Mapping[int, Num]) -> Num:
        span = self.spans[step]
        first = self.parts[step].first_column(self.extent(max(self.real(span)))) if step in self.parts else 0
        return first + sum(starts[group] * self.stride(step, group) for group in sorted(span) if group in starts)
