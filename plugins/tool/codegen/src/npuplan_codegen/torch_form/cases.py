"""What the stand-alone program and the tests run: inputs for each set of dtypes, and the results that they must give.

The program has no numpy, so it draws the same inputs itself, and holds some elements of each right output.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from npuplan import InputError, Tensor, dtypes
from npuplan.operator import HAND_WRITTEN
from npuplan.planning import Job
from npuplan.tools import Tool
from npuplan_codegen.design import Variant
from npuplan_codegen.interface import TensorParameter
from npuplan_codegen.shapes import at
from npuplan_codegen.torch_form.checking import Input, Tolerance, draw
from npuplan_codegen.torch_form.element_types import ELEMENT_TYPES, OPAQUE

# The constants below are our own choices.
MAX_GOLDEN_ELEMENTS = 2**25  # of any one value in the golden, which holds it in float64: 256 MiB
_MAX_HELD_ELEMENTS = 512  # of each right output, in the program's source
_MAX_LISTED_VALUES = 4096  # of an input that is written out, since not every value in its range is legal
_SEED = 0
_INDEX_DTYPES = ("int32", "uint32", "int64", "uint64")
_QUANTISED = Tolerance(absolute=1)  # a float that lies near a tie may round to either integer
_FLOAT_RANGE = (-5, 5)  # as in the vendor's precision standard
_INTEGER_RANGE = (-100, 100)  # fits a byte, and a product of two fits 16 bits


class FloatTolerance(Protocol):
    @property
    def rtol(self) -> float: ...

    @property
    def cancellation(self) -> float: ...


class Standards(Protocol):
    """What the torch form needs of the simulator."""

    @property
    def TOLERANCES(self) -> Mapping[str, FloatTolerance]: ...


STANDARDS = Tool[Standards]("sim")


@dataclass(frozen=True)
class Expected:
    """Some elements of a right output."""

    places: tuple[int, ...]
    bits: tuple[int, ...]
    has_nan: bool  # anywhere in the output


@dataclass(frozen=True)
class Case:
    inputs: tuple[Input, ...]
    tolerances: tuple[Tolerance, ...]
    expected: tuple[Expected, ...] = ()
    why_unchecked: str = ""  # if the program cannot run the case alone
    is_legal: bool = True  # false if the user must say which values the inputs may have


def case_of(variant: Variant, golden: Callable[..., Sequence[Any]] | None) -> Case:
    """`golden` is the package's own. The case has the shapes that the variant was planned for."""
    job = variant.shapes.job
    sample = variant.solution.sample
    is_large = max(math.prod(at(shape, sample)) for shape in job.graph.shapes) > MAX_GOLDEN_ELEMENTS
    tensors = [Tensor(each.dtype, at(each.shape, sample)) for each in variant.interface.inputs]
    is_sampled = job.operator.sample is not None and not is_large
    inputs = _sampled(job, tensors) if is_sampled else tuple(map(_in_range, tensors, _ranges(variant)))
    case = Case(inputs, tuple(_tolerance(variant, output) for output in variant.interface.outputs))

    if golden is None:
        return replace(case, why_unchecked="the kernel has no golden")
    if not is_sampled and _may_take_indices(job):
        return replace(case, why_unchecked="not every value of the inputs may be legal", is_legal=False)
    if is_large:
        return replace(case, why_unchecked="the tensors are too large for a built-in case")
    if any(ELEMENT_TYPES[each.dtype].encoding == OPAQUE for each in variant.interface.tensors):
        return replace(case, why_unchecked="the program cannot draw complex numbers")
    return replace(case, expected=_results(variant, inputs, golden))


def _may_take_indices(job: Job) -> bool:
    """Whether random integers could make the kernel read or write outside its tensors."""
    if job.operator.sample:
        return True
    has_no_op_json = job.paradigm.name == HAND_WRITTEN and "examples" not in job.operator.spec
    return has_no_op_json and any(tensor.dtype in _INDEX_DTYPES for tensor in job.inputs)


def _results(variant: Variant, inputs: Sequence[Input], golden: Callable[..., Sequence[Any]]) -> tuple[Expected, ...]:
    values = [draw(index, each) for index, each in enumerate(inputs)]
    try:
        results = golden(*(each.copy() for each in values))
    except Exception as error:  # it is the user's code
        raise InputError(f"the golden fails on random inputs ({type(error).__name__}: {error}); mend it") from error
    outputs = variant.interface.outputs
    sizes = [math.prod(at(output.shape, variant.solution.sample)) for output in outputs]
    given = [result.size for result in results]
    if given != sizes:
        raise InputError(f"the golden gives outputs of {given} elements, but the kernel gives {sizes}; mend it")
    expected = []
    for output, result in zip(outputs, results, strict=True):
        before = None if output.updates is None else values[output.updates]
        expected.append(_expected(result, before))
    return tuple(expected)


def _sampled(job: Job, tensors: Sequence[Tensor]) -> tuple[Input, ...]:
    operator = job.operator
    assert operator.sample is not None
    made = operator.sample(np.random.default_rng(_SEED), operator.with_gaps(tensors), job.attrs)
    arrays = [np.asarray(each) for place, each in enumerate(made) if place not in operator.absent]
    return tuple(map(_like, arrays, tensors))


def _ranges(variant: Variant) -> list[Sequence[float] | None]:
    """The range that op.json gives each of the kernel's inputs."""
    operator = variant.shapes.job.operator
    specs = operator.spec["inputs"]
    places = [place for place, each in enumerate(operator.with_gaps(variant.interface.inputs)) if each is not None]
    return [specs[min(place, len(specs) - 1)].get("range") for place in places]


def _in_range(tensor: Tensor, bounds: Sequence[float] | None) -> Input:
    shape = tuple(map(int, tensor.shape))
    dtype = dtypes.numpy_dtype(tensor.dtype)
    if dtype.kind == "b":
        return Input(tensor.dtype, shape, 0, 1)
    if dtype.kind not in "iu":
        low, high = bounds or _FLOAT_RANGE
        return Input(tensor.dtype, shape, low, high)
    low, high = bounds or _INTEGER_RANGE
    limits = np.iinfo(dtype)
    return Input(tensor.dtype, shape, max(math.ceil(low), limits.min), min(math.floor(high), limits.max))


def _like(array: Any, tensor: Tensor) -> Input:
    """An input like one from the operator's own `sample` function. Indices may have to differ, so they are listed."""
    if not array.size or array.dtype.kind == "c":
        return _in_range(tensor, None)
    drawn = _in_range(tensor, (float(array.min()), float(array.max())))
    if array.dtype.kind in "iu" and array.size <= _MAX_LISTED_VALUES:
        return drawn._replace(values=tuple(array.reshape(-1).tolist()))
    return drawn


def _tolerance(variant: Variant, output: TensorParameter) -> Tolerance:
    job = variant.shapes.job
    if job.operator.spec.get("exact") and not variant.shapes.flat:
        return Tolerance()
    uses_hf32 = any(step.kind == "matmul" and step.attrs.hf32 for step in job.graph.steps)
    precision = "float16" if uses_hf32 else output.dtype  # HF32 has about float16's bits of fraction
    standard = STANDARDS.load(job.target.registry).TOLERANCES.get(precision)
    if standard:
        return Tolerance(standard.rtol, standard.cancellation)
    from_floats = any(dtypes.is_float(each.dtype) for each in variant.interface.inputs)
    return _QUANTISED if from_floats and output.dtype == "int8" else Tolerance()


def _expected(result: Any, before: Any | None) -> Expected:
    """`before` is what an output that is updated in place held. Few elements may change, so those get a share."""
    bits = _bits(result)
    places = _spread(np.arange(bits.size))
    if before is not None:
        places = np.union1d(places, _spread(np.flatnonzero(bits != _bits(before))))
    has_nan = bool(np.isnan(result).any())
    if has_nan:  # its sign differs between machines, and the same command must write the same bytes
        bits = np.where(np.isnan(result).reshape(-1), _bits(np.array(np.nan, result.dtype)), bits)
    return Expected(tuple(places.tolist()), tuple(bits[places].tolist()), has_nan)


def _bits(array: Any) -> Any:
    return np.ascontiguousarray(array).reshape(-1).view(f"uint{8 * array.dtype.itemsize}")


def _spread(places: Any) -> Any:
    """The first, the last, and others at random, since even steps could all fall in one column."""
    if places.size <= _MAX_HELD_ELEMENTS:
        return places
    picks = draw(0, Input("int64", (_MAX_HELD_ELEMENTS - 2,), 0, places.size - 1))
    return places[np.union1d(picks, [0, places.size - 1])]
