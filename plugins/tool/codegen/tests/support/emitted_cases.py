"""Calls to emit packages for, inputs for them, and the judge of their outputs. Nothing here names an operator."""

import contextlib
import itertools
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

import npuplan
from npuplan import InputError, Tensor, UnsupportedError, codegen, dtypes

REGISTRY = npuplan.default_registry()
SOCS = [soc for arch, soc in (("2201", "Ascend910B2"), ("3510", "Ascend950PR_9589")) if REGISTRY.has(f"arch.{arch}")]
UNKNOWN = -1


class Case(NamedTuple):
    """`op` is an operator's name, or a formula if `inputs` is a dict."""

    op: str
    inputs: Any
    attrs: Any = None

    @property
    def is_formula(self):
        return isinstance(self.inputs, dict)

    def plan(self, soc):
        if self.is_formula:
            return npuplan.plan(expr=self.op, inputs=self.inputs, soc=soc)
        return npuplan.plan(self.op, self.inputs, attrs=self.attrs, soc=soc)


def examples_of(operator):
    """Its first example, and each other one that no earlier operator of the same paradigms has.

    Operators such as Sin and Cos differ only in their steps, which the first example shows.
    """
    earlier = itertools.takewhile(lambda each: each.name != operator.name, REGISTRY.operators())
    covered = [example for each in earlier if each.labels == operator.labels for example in each.spec["examples"]]
    first, *others = operator.spec["examples"]
    examples = [first, *(example for example in others if example not in covered)]
    return [Case(operator.name, example["inputs"], example.get("attrs")) for example in examples]


def _emit(plan, unknown_extents, options):
    inputs = [
        Tensor(tensor.dtype, tuple(UNKNOWN if extent in unknown_extents else extent for extent in tensor.shape))
        for tensor in plan.job.inputs
    ]
    operator = plan.job.operator
    return codegen.emit(operator, operator.with_gaps(inputs), target=plan.job.target, attrs=plan.attrs, **options)


def emit_static(plan, **options):
    return _emit(plan, (), options)


def variable_extents(plan):
    """An extent of 1 may broadcast and one of 0 leaves no work, so only the larger ones may be -1."""
    return sorted({extent for tensor in plan.job.inputs for extent in tensor.shape if extent > 1})


def emit_dynamic(plan, **options):
    """With -1 for every extent that the operator need not know. None if it must know them all."""
    if not variable_extents(plan):
        return None
    with contextlib.suppress(InputError, UnsupportedError):
        return _emit(plan, variable_extents(plan), options)
    package = None
    unknown_extents = []
    for extent in variable_extents(plan):
        try:
            package = _emit(plan, [*unknown_extents, extent], options)
        except (InputError, UnsupportedError):
            continue
        unknown_extents.append(extent)
    return package


def arrays_for(plan):
    """Random values of the present inputs, from the operator's `sample` or within the ranges of its op.json."""
    from npuplan_sim.inputs import random

    rng = np.random.default_rng(0)
    operator = plan.job.operator
    if operator.sample:
        made = zip(operator.sample(rng, plan.inputs, plan.attrs), plan.inputs, strict=True)
        return [np.asarray(array).astype(dtypes.numpy_dtype(tensor.dtype)) for array, tensor in made if tensor]
    tensors = plan.job.inputs
    specs = operator.input_specs(len(tensors))
    return [random(rng, tensor, spec.get("range")) for tensor, spec in zip(tensors, specs, strict=True)]


def mismatches(plan, arrays, outputs):
    """A line for each output that is not the golden's, as `npuplan run` judges it."""
    from npuplan_sim.reference import Reference

    assert [np.shape(each) for each in outputs] == [tensor.shape for tensor in plan.outputs]
    result = SimpleNamespace(outputs=outputs, output_names=[f"output {i}" for i in range(len(outputs))])
    comparisons = Reference.of(plan, arrays).comparisons(result, saturated=False)
    return [str(each) for each in comparisons if not each.ok]
