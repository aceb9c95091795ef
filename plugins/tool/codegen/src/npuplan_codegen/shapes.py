"""The shapes that a package takes: which extents are fixed, which are read at run time, and what ties them together."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npuplan import InputError, Operator, PluginError, Target, Tensor, UnsupportedError
from npuplan.expr import Expr, Num, substitute, var, variables
from npuplan.graph import Shape
from npuplan.planning import Job
from npuplan.tensor import MAX_ELEMENTS, MAX_RANK, UNKNOWN_EXTENT, UNKNOWN_RANK
from npuplan_codegen.cpp_printer import variable_name
from npuplan_codegen.kernel import function

LEAD = var("leading")  # the product of all but the last few extents of an input whose rank is unknown

# The constants below are our own choices.
_MAX_TRAILING_AXES = 3  # that stay apart when the leading axes of an unknown rank are merged
_SAMPLE_EXTENTS = (64, 1024, 8, 16384, 2)  # tried in this order for every unknown extent
_MAX_ATTRIBUTE_FACTOR = 1024  # a larger attribute is not taken for a divisor of an extent, such as a count of heads
# Two traces are compared at one point, where all extents differ. The leading axes take distinct primes.
_LEADING_EXTENTS = (2, 3, 5, 7, 11, 13, 17, 19)
_FIRST_MULTIPLIER = 23  # the other extents are multiples of the unit, from the next prime upwards
_EXTENT_UNIT = math.factorial(7)  # has many small divisors, so that most divisions are exact


class Place(NamedTuple):
    """Where an extent is read."""

    input_index: int
    axis: int


@dataclass(frozen=True)
class Shapes:
    """`job` is traced on symbolic extents. `flat` says that only the inputs' numbers of elements matter."""

    job: Job
    flat: bool = False

    @property
    def inputs(self) -> list[Shape]:
        return [tensor.shape for tensor in self.job.inputs]

    @property
    def outputs(self) -> list[Shape]:
        return _output_shapes(self.job)

    @property
    def unknowns(self) -> dict[str, Place]:
        """Each extent that is read at run time, with the place where it first appears."""
        found: dict[str, Place] = {}
        for index, shape in enumerate(self.inputs):
            for axis, extent in enumerate(shape):
                if isinstance(extent, Expr):
                    found.setdefault(variable_name(extent), Place(index, axis))
        return found

    def samples(self) -> Iterator[dict[str, int]]:
        """Run-time extents that meet every assumption, for a trial plan and for the package's own tests."""
        for extent in dict.fromkeys(self._candidate_extents()):
            extents = dict.fromkeys(self.unknowns, extent)
            with contextlib.suppress(ZeroDivisionError):
                extents = self._with_derived(extents)
            if self._accepts(extents):
                yield extents

    def _with_derived(self, extents: Mapping[str, int]) -> dict[str, int]:
        """An extent that must equal a formula of others, such as tokens * top_k, takes that formula's value."""
        derived = dict(extents)
        for left, right in self.job.graph.equal:
            for extent, formula in ((left, right), (right, left)):
                if isinstance(extent, Expr) and extent.op == "var":
                    value = substitute(formula, derived)
                    assert isinstance(value, int)  # every variable has a value
                    derived[variable_name(extent)] = value
        return derived

    def _candidate_extents(self) -> list[int]:
        attributes = self.job.attrs.values()
        factor = math.prod(value for value in attributes if type(value) is int and 1 < value <= _MAX_ATTRIBUTE_FACTOR)
        divisible = [extent * factor for extent in _SAMPLE_EXTENTS]
        required = [right for _, right in self.job.graph.equal if isinstance(right, int) and right > 0]
        fixed = {extent for extent in _all_extents(self.job.inputs) if isinstance(extent, int) and extent > 0}
        return [*_SAMPLE_EXTENTS, *divisible, *required, *sorted(fixed)]

    def _accepts(self, extents: Mapping[str, int]) -> bool:
        try:
            agree = all(substitute(left, extents) == substitute(right, extents) for left, right in self.job.graph.equal)
            return agree and all(math.prod(at(shape, extents)) <= MAX_ELEMENTS for shape in self.inputs)
        except ZeroDivisionError:
            return False


def at(shape: Shape, extents: Mapping[str, Num]) -> Shape:
    """`shape`, with these values for its variables."""
    return tuple(substitute(extent, extents) for extent in shape)


def trace(operator: Operator, given: Sequence[Tensor], attrs: Mapping[str, object], target: Target) -> Shapes:
    """Trace the operator on inputs whose extents (-1) or rank (-2) may be unknown."""
    if any(tensor.shape == UNKNOWN_RANK for tensor in given):
        job = _trace_any_rank(operator, given, attrs, target)
    else:
        job = _trace_unified(operator, given, attrs, target)
    if job.problem.sizes:
        return Shapes(job)

    # With no sizes, all that may be left open is the arrangement of a fixed number of elements.
    required = {left: right for left, right in job.graph.equal if isinstance(right, int)}
    counts = [math.prod(tensor.shape) for tensor in job.inputs]
    if not variables(*counts):
        return Shapes(job, flat=_ignores_shapes(job))
    if all(count in required for count in counts):
        vectors = [Tensor(tensor.dtype, (required[count],)) for tensor, count in zip(job.inputs, counts, strict=True)]
        flat_job = Job.of(operator, vectors, attrs, target)
        if _ignores_shapes(flat_job):
            return Shapes(flat_job, flat=True)
    return Shapes(job)


def _ignores_shapes(job: Job) -> bool:
    """Whether a kernel with no sizes is chosen, with the same outputs, however its inputs' elements are arranged."""

    def same_with(leading: Shape) -> bool:
        other = _retraced(job, [Tensor(tensor.dtype, (*leading, tensor.elements)) for tensor in job.inputs])
        return other.problem == job.problem and _output_shapes(other) == _output_shapes(job)

    try:
        return all(same_with(leading) for leading in ((), (1,), (1, 1)))
    except Exception:  # an operator's `build` may fail in any way on a rank that it does not expect
        return False


def _retraced(job: Job, inputs: list[Tensor]) -> Job:
    return Job.of(job.operator, inputs, job.attrs, job.target)


def _output_shapes(job: Job) -> list[Shape]:
    return [job.graph.shapes[step] for step in job.graph.outputs]


def _all_extents(tensors: Sequence[Tensor]) -> list[Num]:
    return [extent for tensor in tensors for extent in tensor.shape]


def _trace_unified(operator: Operator, given: Sequence[Tensor], attrs: Mapping[str, object], target: Target) -> Job:
    """Give each -1 a variable, then trace again until extents that must agree are one variable, or a number."""
    checked = operator.attributes(attrs)
    tensors = [_with_variables(f"input{i}", tensor) for i, tensor in enumerate(given)]
    try:
        while True:
            unknowns = variables(*_all_extents(tensors))
            aliases = (_alias(left, right, unknowns) for left, right in operator.graph(tensors, checked).equal)
            alias = next(filter(None, aliases), None)
            if alias is None:
                return Job.of(operator, tensors, attrs, target)
            tensors = [Tensor(tensor.dtype, at(tensor.shape, alias)) for tensor in tensors]
    except (TypeError, PluginError) as error:
        # Python raises a TypeError where the operator needs a number and gets a variable.
        cause = error.__cause__ if isinstance(error, PluginError) else error
        if not unknowns or not isinstance(cause, TypeError):
            raise
        raise UnsupportedError(f"{operator.name} needs to know an extent that is -1 ({cause}); give it") from error


def _with_variables(name: str, tensor: Tensor) -> Tensor:
    shape: Shape = tuple(
        var(f"{name}_dim{axis}") if extent == UNKNOWN_EXTENT else extent for axis, extent in enumerate(tensor.shape)
    )
    return Tensor(tensor.dtype, shape)


def _alias(left: Num, right: Num, order: list[str]) -> dict[str, Num] | None:
    """The substitution that makes two plain extents equal. A number is kept, or else the earlier variable."""
    symbolic = [extent for extent in (left, right) if isinstance(extent, Expr)]
    if not symbolic or any(extent.op != "var" or extent is LEAD for extent in symbolic):
        return None
    replaced = max(symbolic, key=lambda extent: order.index(variable_name(extent)))
    kept = right if replaced is left else left
    return {variable_name(replaced): kept}


def _trace_any_rank(operator: Operator, given: Sequence[Tensor], attrs: Mapping[str, object], target: Target) -> Job:
    """An unknown rank is served by merging leading axes, if that gives the same kernel and sizes at every rank."""
    trailing_counts = range(_MAX_TRAILING_AXES + 1)
    failures = []
    for trailing in trailing_counts:
        merged: Shape = (LEAD, *[UNKNOWN_EXTENT] * trailing)
        tensors = [Tensor(tensor.dtype, merged) if tensor.shape == UNKNOWN_RANK else tensor for tensor in given]
        try:
            job = _trace_unified(operator, tensors, attrs, target)
        except (InputError, UnsupportedError) as error:
            failures.append(error)
            continue
        with contextlib.suppress(InputError, UnsupportedError):
            if all(_merges(job, leading) for leading in range(MAX_RANK - trailing + 1)):
                return job
    if len(failures) == len(trailing_counts):  # at every rank, so the fault lies elsewhere
        raise failures[0]
    raise UnsupportedError(
        f"the kernel of {operator.name} depends on its inputs' rank; write -1 for each axis, as in float16:-1x-1"
    )


def _merges(job: Job, count: int) -> bool:
    """Whether `count` leading axes compute what their product does."""
    axes = tuple(var(f"lead_axis{i}") for i in range(count))

    def unmerged(shape: Shape) -> Shape:
        return tuple(part for extent in shape for part in (axes if extent is LEAD else (extent,)))

    other = _retraced(job, [Tensor(tensor.dtype, unmerged(tensor.shape)) for tensor in job.inputs])
    if _output_shapes(other) != [unmerged(shape) for shape in _output_shapes(job)]:
        return False
    if count == 0:  # a lone row has a shape class of its own, but the general one takes it too
        return True

    unknowns = variables(*_all_extents(job.inputs))
    point: dict[str, Num] = {name: _EXTENT_UNIT * (_FIRST_MULTIPLIER + i) for i, name in enumerate(unknowns)}
    point.update(zip(map(variable_name, axes), _LEADING_EXTENTS, strict=False))
    point[variable_name(LEAD)] = math.prod(_LEADING_EXTENTS[:count])
    if _sizes_at(job, point) != _sizes_at(other, point) or _equalities_at(job, point) != _equalities_at(other, point):
        return False
    return job.problem.shape_class == other.problem.shape_class or _kernel_code(job) == _kernel_code(other)


def _sizes_at(job: Job, point: Mapping[str, Num]) -> dict[str, Num]:
    return {name: substitute(size, point) for name, size in job.problem.sizes.items()}


def _equalities_at(job: Job, point: Mapping[str, Num]) -> set[tuple[Num, Num]]:
    return {(substitute(left, point), substitute(right, point)) for left, right in job.graph.equal}


def _kernel_code(job: Job) -> list[str]:
    """The kernels' text. Shape classes that only number an axis differently give the same."""
    parameters = [f"tensor{i}" for i in range(len(job.inputs) + len(job.graph.outputs))]
    knobs = [knob.name for kernel in job.kernels for knob in kernel.knobs]
    fields = {name: name for name in (*job.problem.sizes, *knobs)}
    return [function(kernel, job.target, parameters, known={}, fields=fields).body for kernel in job.kernels]
