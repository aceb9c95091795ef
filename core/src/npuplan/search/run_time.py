"""A problem traced with some attributes as run-time arguments, and the checks that make that safe."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from npuplan.ir import dtypes
from npuplan.ir.expr import Expr, Num, substitute, variables
from npuplan.ir.graph import Graph
from npuplan.ir.kernel import Kernel
from npuplan.ir.primitives.table import CONSTANTS, SCALAR
from npuplan.ir.promotion import rounded
from npuplan.ir.scalars import NeedsNumberError, Recording, variable_of
from npuplan.ir.step import Step
from npuplan.ir.tensor import Tensor
from npuplan.search.operator import Operator
from npuplan.search.paradigm import Paradigm, Problem


@dataclass(frozen=True)
class RunTime:
    """The attributes that a job's kernels take at run time. Some of its sizes are expressions of their variables."""

    variables: Mapping[str, str]  # by attribute
    values: Mapping[str, float]  # as they were given, by variable
    conditions: tuple[Num, ...] = ()  # the host must refuse a call unless all of them hold

    def at_given_values(self, sizes: Mapping[str, Num]) -> dict[str, Num]:
        return {name: substitute(size, self.values) for name, size in sizes.items()}

    @property
    def accepts_given_values(self) -> bool:
        """Also as float32, in which the vendor's framework passes them. What depends on an extent is left open."""
        passed = {name: _as_passed(value) for name, value in self.values.items()}
        return all(substitute(each, values) != 0 for each in self.conditions for values in (self.values, passed))


ALL_FIXED = RunTime(variables={}, values={})


class Traced(NamedTuple):
    graph: Graph
    problem: Problem
    run_time: RunTime


def _as_passed(value: float) -> float:
    return value if isinstance(value, int) else rounded(value, "float32")


def candidates(operator: Operator, attrs: Mapping[str, Any]) -> list[str]:
    """The attributes that are numbers, and not one of a few choices."""
    specs = operator.spec.get("attrs", {})
    numbers = [name for name, spec in specs.items() if spec["type"] in ("float", "int") and "choices" not in spec]
    return [name for name in numbers if attrs[name] is not None]


def trace(
    operator: Operator, inputs: Sequence[Tensor], attrs: Mapping[str, Any], names: Collection[str], paradigm: Paradigm
) -> Traced:
    """With the attributes `names` as run-time scalars. It raises if the operator or the paradigm needs a number."""
    recording = Recording()
    scalars = {name: recording.attribute(name, attrs[name]) for name in names}
    graph = operator.graph(inputs, {**attrs, **scalars})
    hash(graph.equal)  # raises if a scalar was taken for an extent
    problem = paradigm.normalise(graph)
    if problem is None or recording.needs_number:
        raise NeedsNumberError

    sizes = {**problem.sizes, **_scalar_sizes(graph)}
    for name in paradigm.attributes:
        sizes[name] = scalars[name].expr if name in scalars else attrs[name]
        recording.require_float32(sizes[name])
    if not recording.values.keys() <= set(variables(*sizes.values())):  # it chose the kernel, which never reads it
        raise NeedsNumberError

    conditions = dict.fromkeys((*recording.conditions, *paradigm.conditions(sizes)))
    run_time = RunTime(
        variables={name: variable_of(name) for name in names},
        values=recording.values,
        conditions=tuple(each for each in conditions if each != 1),
    )
    return Traced(graph, Problem(problem.shape_class, sizes), run_time)


def _scalar_sizes(graph: Graph) -> dict[str, Num]:
    sizes: dict[str, Num] = {}
    for step in graph.steps:
        if step.kind == "scalar":
            scalar = SCALAR.attrs_of(step)
            sizes[scalar.name] = scalar.value
            if scalar.reciprocal:
                sizes[scalar.reciprocal] = 1 / scalar.value
    return sizes


def kernel_conditions(kernels: Sequence[Kernel], sizes: Mapping[str, Num], run_time: RunTime) -> Iterator[Num]:
    """What the kernels require of run-time scalars. It raises if a tiling depends on one, as that may be fixed."""
    scalars = {name: size for name, size in sizes.items() if not run_time.values.keys().isdisjoint(variables(size))}
    for kernel in kernels:
        tiling = [kernel.block_dim, kernel.applies, kernel.workspace, *kernel.used().values()]
        tiling += [value for knob in kernel.knobs for value in (knob.low, knob.high, knob.candidate)]
        for condition, _meaning in kernel.requires:
            if isinstance(condition, Expr) and scalars.keys() >= set(variables(condition)):
                yield substitute(condition, scalars)
            else:
                tiling.append(condition)
        if not scalars.keys().isdisjoint(variables(*tiling)):
            raise NeedsNumberError


def same_computation(fixed: Graph, symbolic: Graph, values: Mapping[str, float]) -> bool:
    """Whether a graph with run-time scalars is, at `values`, the one that was traced on plain numbers.

    They differ if `build` told a scalar from a number in some way that the scalar cannot notice, as `type()` does.
    """
    numbers: dict[Any, int] = {}  # equal subgraphs get one number

    def outputs(graph: Graph) -> list[int]:
        found: list[int] = []
        for step, shape in zip(graph.steps, graph.shapes, strict=True):
            key = _with_values(step, values), shape, tuple(found[i] for i in step.inputs)
            found.append(numbers.setdefault(key, len(numbers)))
        return [found[i] for i in graph.outputs]

    return fixed.equal == symbolic.equal and outputs(fixed.as_traced) == outputs(symbolic.as_traced)


def _with_values(step: Step, values: Mapping[str, float]) -> Step:
    """A step without its operands, and with its number rounded to its dtype."""
    if step.kind in CONSTANTS and dtypes.is_float(step.dtype):
        return Step("const", (), step.dtype, _rounded_at(step.attrs.value, values, step.dtype))
    if step.kind == "scale":
        return Step("scale", (), step.dtype, _rounded_at(step.attrs.factor, values, step.dtype))
    return step._replace(inputs=())


def _rounded_at(value: Num, values: Mapping[str, float], dtype: str) -> Num:
    known = substitute(value, values)
    return known if isinstance(known, Expr) else rounded(known, dtype)
