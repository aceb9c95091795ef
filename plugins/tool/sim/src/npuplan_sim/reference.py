"""What a kernel's outputs should be on given inputs, and how far from that a right kernel may be."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from npuplan import InputError, Operator, Plan, PluginError, dtypes
from npuplan.golden import Transcript, erf, gelu
from npuplan.graph import Family
from npuplan.instruction import Array
from npuplan_sim import limits, rounded_factors
from npuplan_sim.goldens import Owner, expected_of, takes, widened
from npuplan_sim.precision import CHUNK, Comparison, Rules, compare_chunks, compare_whole
from npuplan_sim.results import Result
from npuplan_sim.standards import EXACT, QUANTISED, TOLERANCES

GOLDEN_BYTES = 8 * 3  # per element of the largest value: float64, and numpy's temporaries
FLOAT32_ROUNDING = 2.0**-24
FLOAT32_LEAST_NORMAL = 2.0**-126
CHAIN_ROUNDINGS = 16  # allowed to a chain of steps; a sum of n terms gathers about sqrt(n)
PROBE_DIRECTIONS = 3  # one random direction may miss by chance
FIT_ERROR = 4e-6  # of the fitted polynomials that kernels use for erf and gelu
_FITTED = (erf, gelu)
# Outside sums, only these steps can turn rounded intermediate values into a small result.
_CANCELLING = frozenset({"add", "sub", "log", "tanh", "erf"})
_EXPONENTIAL = frozenset({"exp", "sigmoid"})


@dataclass(frozen=True, eq=False)
class Reference:
    """A golden on one set of inputs. With a `plan`, what is known of its kernel makes the judging tighter."""

    owner: Owner
    golden: Callable[..., Any]
    arrays: Sequence[Array]
    plan: Plan | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    gross_only: bool = False

    @classmethod
    def of(cls, plan: Plan, arrays: Sequence[Array], golden: Callable[..., Any] | None = None) -> Reference:
        if golden:
            return cls(plan.kernel, golden, arrays, plan, plan.attrs)
        return cls(plan.job.operator, plan.job.operator.golden, arrays, plan, plan.attrs)

    @cached_property
    def piecewise(self) -> bool:
        return self.plan is not None and self.golden is self.plan.job.operator.golden and is_piecewise(self.plan)

    @cached_property
    def expected(self) -> tuple[Array, ...]:
        """The whole outputs, or none where the golden goes piece by piece."""
        if self.piecewise:
            return ()
        expected = self._evaluate(self.arrays)
        if self.plan and self.golden is self.plan.job.operator.golden:
            for tensor, each in zip(self.plan.outputs, expected, strict=False):
                if each.shape != tensor.shape:
                    raise InputError(f"{self.owner.name}'s golden gives shape {each.shape} for the output {tensor}")
        return expected

    def comparisons(self, result: Result, saturated: bool) -> Iterator[Comparison]:
        if not self.piecewise:
            self._check_count(self.expected, result)
        for index, (name, actual) in enumerate(zip(result.output_names, result.outputs, strict=True)):
            rules = Rules(
                self._standard,
                saturated,
                self.gross_only,
                self._cancellation,
                partial(self._operand_size, actual),
                partial(self._noise, index, actual),
                allowance=rounded_factors.allowance(self.plan.job.graph, self.arrays) if self.plan else None,
            )
            if self.piecewise:
                comparison = compare_chunks(name, actual, self._pieces(index, result), rules)
            else:
                comparison = compare_whole(name, actual, self.expected[index], rules)
            yield replace(comparison, conclusive=True) if self._is_constant and actual.size else comparison

    def _evaluate(self, arrays: Sequence[Array]) -> tuple[Array, ...]:
        registry = self.plan.job.target.registry if self.plan else None
        slots = self.plan.job.operator.with_gaps(arrays) if self.plan else arrays
        return expected_of(self.golden, slots, self.attrs, self.owner, registry)

    def _check_count(self, expected: Sequence[Array], result: Result) -> None:
        if len(expected) != len(result.outputs):
            counts = f"{len(expected)} outputs, and the kernel has {len(result.outputs)}"
            raise InputError(f"{self.owner.name}: the golden gives {counts}")

    def _pieces(self, index: int, result: Result) -> Iterator[Array]:
        flats = [each.reshape(-1) for each in self.arrays]
        for start in range(0, flats[0].size, CHUNK):
            inputs = [each[start : start + CHUNK] for each in flats]
            expected = self._evaluate(inputs)
            self._check_count(expected, result)
            if expected[index].shape != inputs[0].shape:
                shapes = f"{expected[index].shape} for inputs of shape {inputs[0].shape}"
                raise InputError(f"{self.owner.name}'s golden gives shape {shapes}")
            yield expected[index]

    @cached_property
    def _kinds(self) -> frozenset[str]:
        return frozenset(step.kind for step in self.plan.job.graph.steps) if self.plan else frozenset()

    @property
    def _is_constant(self) -> bool:
        """Whether no other inputs would give other outputs, so that zeros are all there is to show."""
        if not self.arrays:
            return True
        return self.plan is not None and ("fill" in self._kinds or "ControlFlow" in self.plan.job.operator.labels)

    @property
    def _standard(self) -> str:
        if self.plan is None:
            return ""
        if self.plan.job.operator.spec.get("exact"):
            return EXACT
        if "top_indices" in self._kinds:
            return ""  # its integers are indices, and one that is off by one is wrong
        return QUANTISED if any(dtypes.is_float(each.dtype) for each in self.plan.job.inputs) else ""

    @cached_property
    def _in_float32(self) -> bool:
        """Whether every intermediate value is known to be float32, as in the kernels that the paradigms write."""
        if self.plan is None or self.plan.job.operator.paradigm:
            return False
        if self.plan.job.operator.labels >= {"Contraction", "Reduction"}:
            return False  # attention rounds its weights to 16 bits for the cube unit
        graph = self.plan.job.graph
        inner_casts = (step for i, step in enumerate(graph.steps) if step.kind == "cast" and i not in graph.outputs)
        return not any(step.dtype in ("float16", "bfloat16") for step in inner_casts)

    @property
    def _cancellation(self) -> float | None:
        if not self._in_float32:
            return None
        return TOLERANCES["float32"].cancellation if self._kinds & _CANCELLING else 0.0

    def _operand_size(self, actual: Array, places: Array) -> Array:
        """The least size among the inputs that line up with the output, element for element; 0 if none does."""
        aligned = [each for each in self.arrays if each.size == actual.size and each.dtype.kind not in "iubc"]
        if not aligned:
            return np.zeros(places.size)
        least: Array = np.min([np.abs(widened(each.flat[places])) for each in aligned], axis=0)
        return least

    def _noise(self, index: int, actual: Array, places: Array, wanted: Array, partly_right: bool) -> Iterator[Array]:
        """Errors that a right kernel may have at these places, the cheapest estimate first."""
        if self._kinds & _EXPONENTIAL:
            # exp(89) overflows float32, so a quotient by it is 0 where the golden is subnormal.
            yield FLOAT32_LEAST_NORMAL * (1 + self._operand_size(actual, places))
        if self.plan:
            fitted = FIT_ERROR if "erf" in self._kinds else self.plan.job.operator.spec.get("approximation_error", 0)
            if fitted:
                yield fitted * self._operand_size(actual, places)
        if not self._rounds_once:
            yield from self._probes(index, places, wanted, actual.size, self._rounding(actual, partly_right))

    @property
    def _rounds_once(self) -> bool:
        """Whether the kernel is one addition or subtraction, whose result is right to the last bit however small."""
        if not (self.plan and self._in_float32):
            return False
        work = [step.kind for step in self.plan.job.graph.steps if step.kind not in ("input", "cast")]
        return work in (["add"], ["sub"]) and all(dtypes.is_float(each.dtype) for each in self.plan.job.inputs)

    def _rounding(self, actual: Array, partly_right: bool) -> float:
        """The relative error that the kernel's intermediate values may have."""
        errors = [FLOAT32_ROUNDING * max(CHAIN_ROUNDINGS, math.sqrt(self._terms(actual)))]
        # It may round to its inputs' 16 bits. That is coarse enough to explain a whole output of zeros, and must not.
        if not self._in_float32 and (partly_right or self.gross_only):
            narrow = [TOLERANCES[name] for name in {each.dtype.name for each in self.arrays} & {"float16", "bfloat16"}]
            errors += [each.cancellation if self.gross_only else each.rtol for each in narrow]
        return max(errors)

    def _probes(self, index: int, places: Array, wanted: Array, size: int, step: float) -> Iterator[Array]:
        """How far the golden moves when its inputs move by the kernel's rounding error. No kernel can do better.

        A formula's kernel must take the steps that its author wrote, so there the result of each step moves too.
        """
        arrays = [each.flat[places] for each in self.arrays] if self.piecewise else self.arrays
        for direction in range(PROBE_DIRECTIONS):
            for signed_step in (step, -step):
                nudge = partial(_nudged, step=signed_step, rng=np.random.default_rng(direction))
                try:
                    moved = self._evaluate_nudged(arrays, nudge)[index]
                except (InputError, PluginError):
                    return  # the golden takes only certain values, such as whole numbers
                if moved.size == (places.size if self.piecewise else size):
                    yield np.abs((moved if self.piecewise else moved.flat[places]).astype(np.float64) - wanted)

    def _evaluate_nudged(self, arrays: Sequence[Array], nudge: Callable[[Array], Array]) -> tuple[Array, ...]:
        nudged = [*map(nudge, arrays)]
        if not (self.plan and isinstance(self.owner, Operator) and self.owner.spec.get("fused")):
            return self._evaluate(nudged)

        def step(function: Callable[..., Any], *operands: Any) -> Array:
            value = nudge(np.asarray(function(*operands)))
            if function in _FITTED:
                return np.asarray(value + FIT_ERROR * np.clip(operands[0], -1, 1))
            return value

        formula = Transcript(self.plan.job.graph)
        formula.lines = [line._replace(function=partial(step, line.function)) for line in formula.lines]
        return formula.evaluate(nudged)

    def _terms(self, actual: Array) -> int:
        """About how many values are summed for one element."""
        terms = max((each.size for each in self.arrays), default=0) // actual.size
        if self.plan and self._kinds & {"reduce_sum", "reduce_mean", "matmul"}:
            return max([terms, *(extent for each in self.plan.job.inputs for extent in each.shape)])
        return terms


def _nudged(array: Array, step: float, rng: np.random.Generator) -> Array:
    """Each float made larger or smaller, at random, by the share `step`."""
    if array.dtype.kind in "iubc":
        return array
    return np.asarray(widened(array) * rng.choice([1 - step, 1 + step], array.shape))


def is_piecewise(plan: Plan) -> bool:
    """Whether each output element comes from the same element of each input, so the golden can go piece by piece."""
    operator = plan.job.operator
    if operator.paradigm or not (plan.job.inputs and plan.outputs and operator.labels <= {"Elementwise", "Broadcast"}):
        return False
    # A step that is told its shape, as a slice or a broadcast is, has a golden that needs the tensors' shapes.
    primitives = (step.primitive for step in plan.job.graph.steps if step.inputs)
    if any(primitive.family is Family.LAYOUT or primitive.shape is None for primitive in primitives):
        return False
    shapes = {each.shape for each in (*plan.job.inputs, *plan.outputs)}
    return len(shapes) == 1 and plan.outputs[0].elements > CHUNK


def require_memory(plan: Plan, piecewise: bool) -> None:
    """Refuse a plan whose simulation and golden do not fit this machine."""
    size = sum(each.elements * dtypes.size(each.dtype) for each in plan.job.inputs)
    size += sum(limits.tensor_bytes(each.dtype, each.elements) for each in plan.outputs)
    if not piecewise:
        size += sum(each.elements * np.dtype(np.float64).itemsize for each in plan.job.inputs)
        size += GOLDEN_BYTES * max((math.prod(shape) for shape in plan.job.graph.shapes), default=0)
    limits.require(size)


def judged(result: Result, reference: Reference, overflow_mode: str) -> Result:
    """The result with its outputs compared, unless a fault stopped the kernel."""
    if not result.completed:
        return result
    if takes(reference.golden, "kernel_outputs"):  # it follows the kernel where rounding decides a choice
        outputs = tuple(each.copy() for each in result.outputs)
        reference = replace(reference, attrs={**reference.attrs, "kernel_outputs": outputs})
    return replace(result, comparisons=tuple(reference.comparisons(result, overflow_mode == "saturation")))
