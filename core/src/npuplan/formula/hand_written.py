"""The operator of a kernel that its author wrote with the builder."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from npuplan.errors import InputError
from npuplan.formula.fused import spec_of
from npuplan.ir import graph
from npuplan.ir.expr import Num, substitute, variables
from npuplan.ir.kernel import Buffer, Kernel, ScalarParameter
from npuplan.ir.tensor import Tensor, as_tensor
from npuplan.search.operator import Operator
from npuplan.search.paradigm import Paradigm, Problem


def kernel_operator(kernel: Kernel, inputs: Any) -> tuple[Operator, list[Tensor]]:
    declared = kernel.inputs
    if not inputs and all(isinstance(each.elements, int) for each in declared):
        inputs = [Tensor(each.dtype, each.extents) for each in declared]  # type: ignore[arg-type]
    if isinstance(inputs, Mapping | str) or len(inputs) != len(declared):
        wanted = ", ".join(f"'{each.dtype}:SHAPE'" for each in declared)
        raise InputError(f"{kernel.name} gets its sizes from its inputs; give them after it, as [{wanted}]")
    return _hand_written(kernel), [as_tensor(each) for each in inputs]


def _solved(declared: Num, given: Num) -> dict[str, Num]:
    """The value of the one size in `declared` that makes it `given`; nothing if it has none, or several."""
    names = variables(declared)
    if len(names) != 1:
        return {}
    at_zero = substitute(declared, {names[0]: 0})
    slope = substitute(declared, {names[0]: 1}) - at_zero
    return {names[0]: (given - at_zero) // (slope or 1)}


def _sizes(declared: Sequence[Buffer], shapes: Sequence[Sequence[Num]]) -> dict[str, Num]:
    """A declared shape gives sizes axis by axis.

    In a count, the sizes are the input's extents in order, if it has one for each; a lone size gives its length.
    """
    sizes: dict[str, Num] = {}
    for buffer, shape in zip(declared, shapes, strict=True):
        names = variables(buffer.elements)
        if buffer.shape is not None:
            for extent, given in zip(buffer.shape, shape, strict=False):
                sizes = _solved(extent, given) | sizes
        elif len(names) == 1:
            sizes.setdefault(names[0], math.prod(shape) // (substitute(buffer.elements, {names[0]: 1}) or 1))
        elif len(names) == len(shape):
            sizes = dict(zip(names, shape, strict=True)) | sizes
    return sizes


def _check_shape(buffer: Buffer, value: graph.Value, sizes: Mapping[str, Num]) -> None:
    if buffer.shape is None:
        return
    shape = tuple(substitute(extent, sizes) for extent in buffer.shape)
    if not all(map(value.agree, shape, value.shape)):
        raise InputError(f"{buffer.name} takes the shape {shape}, not {value.shape}")


@functools.lru_cache(maxsize=64)
def _hand_written(kernel: Kernel) -> Operator:
    inputs = kernel.inputs
    outputs = kernel.outputs

    def build(*values: graph.Value, **_scalars: float) -> list[Tensor]:
        sizes = _sizes(inputs, [each.shape for each in values])
        for buffer, value in zip(inputs, values, strict=True):
            if buffer.shape is not None and len(buffer.shape) != len(value.shape):
                raise InputError(f"{buffer.name} takes {len(buffer.shape)} axes, not the shape {value.shape}")
        for buffer in inputs + outputs:
            missing = [name for name in variables(buffer.elements) if name not in sizes]
            if missing:
                raise InputError(f"no input's shape gives {missing[0]}, a size of {buffer.name}; make it a number")
        for buffer, value in zip(inputs, values, strict=True):
            _check_shape(buffer, value, sizes)
            length = substitute(buffer.elements, sizes)
            given = math.prod(value.shape)
            if value.dtype != buffer.dtype or not value.agree(length, given):
                raise InputError(
                    f"{buffer.name} takes {length} elements of {buffer.dtype}, not {given} of {value.dtype}"
                )
        shapes = kernel.output_shapes([each.shape for each in values], sizes)
        return [Tensor(each.dtype, shape) for each, shape in zip(outputs, shapes, strict=True)]  # type: ignore[arg-type]

    def kernels(_: object, target: Any) -> list[Kernel]:
        if target.arch.npu_arch != kernel.npu_arch:
            raise InputError(f"{kernel.name} was built for architecture {kernel.npu_arch}; build it for this target")
        return [kernel]

    def golden(*_arrays: Any, **_scalars: float) -> None:
        raise InputError(f"{kernel.name} has no golden; give sim.run one with golden=")

    def normalise(traced: graph.Graph) -> Problem:
        return Problem((), _sizes(inputs, [traced.shapes[i] for i in traced.inputs]))

    spec = spec_of(
        kernel.name, "a hand-written kernel", [each.name for each in inputs], [each.name for each in outputs]
    )
    for output, entry in zip(outputs, spec["outputs"], strict=True):
        if output.updates:
            entry["updates"] = output.updates.name
    spec["attrs"] = {scalar.name: _attribute(scalar) for scalar in kernel.scalars}
    paradigm = Paradigm("HandWritten", normalise, kernels, takes_scalars=True, attributes=tuple(spec["attrs"]))
    return Operator(spec, build, golden, paradigm=paradigm)


def _attribute(scalar: ScalarParameter) -> dict[str, Any]:
    """As in op.json."""
    return {"type": "float"} if scalar.default is None else {"type": "float", "default": scalar.default}
