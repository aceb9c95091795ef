"""`run`: plan an operator, simulate its kernel and compare the outputs with the golden."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import npuplan
from npuplan import InputError, Plan, Tensor, dtypes
from npuplan.builder import Builder
from npuplan.errors import unknown
from npuplan.instruction import Array
from npuplan.program import Kernel
from npuplan.registry import Blame
from npuplan.tensor import is_absent, is_array, tensor_text
from npuplan_sim import inputs as data
from npuplan_sim import limits, plan_run
from npuplan_sim.arguments import checked_values, evaluator
from npuplan_sim.device import Device
from npuplan_sim.reference import GOLDEN_BYTES, Reference, is_piecewise, judged, require_memory
from npuplan_sim.results import PASSED, Result

_OPTIONS = ("expr", "attrs", "tiling", "cache", "stock")
_WHERE = ("target", "config", "cores", "ub_size", "clock_mhz", "baseline", "registry")
REDRAWS = 32  # tries for random inputs whose right outputs are not all zero; half of them do for a Relu of one element
REDRAW_ELEMENTS = 4096  # larger tensors are all zeros by design, not by chance
# A generated kernel of only these steps has no intermediate value that the wide inputs could overflow.
_BOUNDED_STEPS = frozenset({"input", "const", "fill", "add", "sub", "neg", "abs", "max", "min", "relu", "reduce_max"})


def run(
    op: Any = None,
    inputs: Any = (),
    soc: str | None = None,
    arch: str | int | None = None,
    *,
    seed: int = 0,
    device: Device | None = None,
    overflow_mode: str | None = None,
    values: Mapping[str, Any] | None = None,
    golden: Callable[..., Any] | None = None,
    auto_sync: bool | str = True,
    **options: Any,
) -> Result:
    """Simulate `op` with every check on, and judge its outputs.

    `op` is what `npuplan.plan` takes, with the same `options`; or a `Plan`; or a `Kernel`, with its sizes and knobs in
    `values` and optionally a `golden`. An input given as an array is used; one given as a spec, or left out, is random.
    `auto_sync` says whether the kernel is built with the compiler's `--cce-auto-sync` on.
    """
    auto_sync = data.auto_sync_on(auto_sync)
    where = {name: options.pop(name) for name in _WHERE if name in options}
    if device and (soc or arch or where or overflow_mode):
        raise InputError("a device has its own target and overflow mode; give one or the other")
    _check_arguments(op, seed, values, golden, options)
    if isinstance(op, Plan) and not (soc or arch or where):
        where = {"target": op.job.target}
    device = device or Device(soc, arch=arch, overflow_mode=overflow_mode, **where)
    if inputs is None:
        inputs = ()
    elif isinstance(inputs, str) or hasattr(inputs, "dtype"):
        inputs = [inputs]
    rng = np.random.default_rng(seed)
    try:
        if isinstance(op, Kernel):
            return _run_kernel(op, data.listed(inputs, op), device, rng, checked_values(op, values), golden, auto_sync)
        plan = op
        if not isinstance(op, Plan):
            plan = npuplan.plan(op, inputs, target=device.target, needs_time=False, **options)
        return _run_plan(plan, inputs, device, rng, golden, auto_sync)
    except MemoryError:
        raise InputError("this machine ran out of memory; simulate a smaller shape") from None


def _check_arguments(op: object, seed: object, values: object, golden: object, options: Mapping[str, Any]) -> None:
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0, not {seed!r:.80}")
    for name in options.keys() - set(_OPTIONS):
        raise InputError(unknown("option", name, (*_OPTIONS, *_WHERE, "values", "golden", "seed", "auto_sync")))
    if isinstance(op, Plan | Kernel) and options:
        fix = "give its sizes and knobs in `values`" if isinstance(op, Kernel) else "give the operator instead"
        raise InputError(f"{', '.join(options)} cannot change a {type(op).__name__}; {fix}")
    if not (golden is None or callable(golden)):
        raise InputError("the golden is a function from the inputs to the outputs; to judge arrays, use sim.compare")
    if values and not isinstance(op, Kernel | Builder):
        raise InputError("`values` are for a Kernel; pin an operator's tiling with `tiling`")


def _run_kernel(
    kernel: Kernel,
    given: list[Any],
    device: Device,
    rng: np.random.Generator,
    values: Mapping[str, Any],
    golden: Callable[..., Any] | None,
    auto_sync: bool,
) -> Result:
    number = evaluator(kernel, values)
    given = given or [Tensor(each.dtype, tuple(map(number, each.extents))) for each in kernel.inputs]
    specs = [npuplan.tensor.as_tensor(each) for each in given]
    golden_bytes = GOLDEN_BYTES if golden else 0
    limits.require(sum(each.elements * (dtypes.size(each.dtype) + golden_bytes) for each in specs))

    def draw() -> list[Array]:
        pairs = zip(given, specs, strict=True)
        return [data.as_array(each) if is_array(each) else data.random(rng, spec) for each, spec in pairs]

    def launch(arrays: Sequence[Array], on: Device) -> Result:
        return on.launch(kernel, arrays, values, auto_sync=auto_sync)

    def attempt(reference: Reference, on: Device) -> Result:
        return judged(launch(reference.arrays, on), reference, on.overflow_mode)

    if golden is None:
        return launch(draw(), device)
    drawn = [i for i, each in enumerate(given) if not is_array(each)]
    scalars = {scalar.name: values[scalar.name] for scalar in kernel.scalars}
    reference = Reference(kernel, golden, draw(), attrs=scalars)
    spare = _copy_of(device)
    result = attempt(reference, device)
    return with_wide_inputs(result, reference, drawn, rng, lambda wide: attempt(wide, spare))


def _run_plan(
    plan: Plan, given: Any, device: Device, rng: np.random.Generator, golden: Callable[..., Any] | None, auto_sync: bool
) -> Result:
    operator = plan.job.operator
    require_memory(plan, golden is None and is_piecewise(plan))
    given = _in_order(plan, given)
    drawn = [i for i, each in enumerate(given) if not is_array(each)]
    reference = Reference.of(plan, _arrays(plan, given, rng), golden)
    is_small = sum(each.elements for each in (*plan.job.inputs, *plan.outputs)) <= REDRAW_ELEMENTS
    if drawn and is_small and not _has_values(reference):
        redrawn = (Reference.of(plan, _arrays(plan, given, rng), golden) for _ in range(REDRAWS))
        reference = next(filter(_has_values, redrawn), reference)
    if not operator.spec.get("aclnn", True):
        return plan_run.run_alone(plan, reference, device, auto_sync)
    spare = _copy_of(device)
    result = plan_run.launch(plan, reference, device, auto_sync)
    widen = [i for i in drawn if _may_be_wide(_input_spec(plan, i), sampled=operator.sample is not None)]
    if result.verdict == PASSED and not _may_overflow(plan):
        widen = []
    return with_wide_inputs(result, reference, widen, rng, lambda wide: plan_run.launch(plan, wide, spare, auto_sync))


def _in_order(plan: Plan, given: Any) -> list[Any]:
    """The inputs that are present."""
    specs = plan.job.operator.spec["inputs"]
    if isinstance(given, Mapping):
        given = [given[spec["name"]] for spec in specs]
    inputs = list(given) or list(plan.inputs)
    while len(inputs) > len(plan.inputs) and is_absent(inputs[-1]):
        inputs.pop()
    if len(inputs) != len(plan.inputs):
        raise InputError(f"the plan takes {len(plan.inputs)} inputs, not {len(inputs)}")
    for place, (each, tensor) in enumerate(zip(inputs, plan.inputs, strict=True)):
        if is_absent(each) != (tensor is None):
            raise InputError(f"the plan's input {place} is {tensor or 'absent'}; plan again for these inputs")
    return [each for each in inputs if not is_absent(each)]


def _input_spec(plan: Plan, index: int) -> Mapping[str, Any]:
    return plan.job.operator.input_specs(len(plan.job.inputs))[index]


def _sampled(plan: Plan, sample: Callable[..., Iterable[Any]], rng: np.random.Generator) -> list[Array]:
    """Inputs from the operator's own `sample` function. It has the gaps of absent inputs on both sides."""
    tensors = plan.job.inputs
    with Blame(plan.job.target.registry, "the sample function of", plan.job.operator), np.errstate(all="ignore"):
        made = enumerate(sample(rng, plan.inputs, plan.attrs))
        arrays = [np.asarray(each) for place, each in made if place not in plan.job.operator.absent]
        if [each.shape for each in arrays] != [each.shape for each in tensors]:
            raise ValueError(f"it must give one array for each of {', '.join(map(tensor_text, plan.inputs))}")
        pairs = zip(arrays, tensors, strict=True)
        return [array.astype(dtypes.numpy_dtype(tensor.dtype), copy=False) for array, tensor in pairs]


def _arrays(plan: Plan, given: Sequence[Any], rng: np.random.Generator) -> list[Array]:
    if plan.job.operator.sample and not all(map(is_array, given)):
        made = _sampled(plan, plan.job.operator.sample, rng)
        given = [mine if is_array(mine) else theirs for mine, theirs in zip(given, made, strict=True)]
    return [
        data.as_array(each) if is_array(each) else data.random(rng, tensor, _input_spec(plan, i).get("range"))
        for i, (each, tensor) in enumerate(zip(given, plan.job.inputs, strict=True))
    ]


def _has_values(reference: Reference) -> bool:
    """Whether each right output has a finite element that is not zero, so that a kernel that writes zeros fails."""
    numbers = [each.astype(np.complex128) for each in reference.expected if each.size and each.dtype.kind not in "OSU"]
    return all((np.isfinite(each) & (each != 0)).any() for each in numbers)


def _may_be_wide(spec: Mapping[str, Any], sampled: bool) -> bool:
    return bool(spec.get("wide", "range" not in spec and not sampled))


def _may_overflow(plan: Plan) -> bool:
    operator = plan.job.operator
    kinds = {step.kind for step in plan.job.graph.steps}
    if operator.spec.get("exact") and "cast" not in kinds:
        return False
    return operator.paradigm is not None or not kinds <= _BOUNDED_STEPS


def _copy_of(device: Device) -> Device:
    """A device in the same state, so that the wide inputs leave no overflow flag on the caller's."""
    return copy.deepcopy(device, {id(device.target): device.target})


def with_wide_inputs(
    result: Result,
    reference: Reference,
    candidates: Sequence[int],
    rng: np.random.Generator,
    attempt: Callable[[Reference], Result],
) -> Result:
    """Run a kernel that has not failed again, with large values among its random inputs. A failure is the result.

    The first run cannot hold those values: beside them, the rest of a row would vanish from a sum or a softmax.
    """
    arrays = data.with_wide_values(reference.arrays, candidates, rng) if result.ok and result.comparisons else None
    if arrays is None:
        return _noting_overflow(result)
    wide = attempt(replace(reference, arrays=arrays, gross_only=True))
    if not wide.ok:
        note = (
            f"the kernel fails only on the second set of random inputs, which has values up to {data.WIDEST:g}; "
            "look for an overflow, or give inputs of your own if such values cannot occur"
        )
        return _noting_overflow(replace(wide, wide_inputs=True, notes=(*wide.notes, note)))
    pairs = zip(result.comparisons, wide.comparisons, strict=True)
    comparisons = tuple(replace(first, conclusive=first.conclusive or second.conclusive) for first, second in pairs)
    return _noting_overflow(replace(result, comparisons=comparisons, wide_inputs=True))


def _noting_overflow(result: Result) -> Result:
    if result.overflowed and result.comparisons:
        return replace(result, notes=(*result.notes, "a result overflowed, or became NaN"))
    return result
