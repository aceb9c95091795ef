"""The error of a product that rounds its factors by definition: HF32, and quantised weights as 16-bit floats.

A golden does not round them, so a right kernel differs from it by more than its output's tolerance where sums cancel.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npuplan.graph import Graph, Step, interpret
from npuplan.instruction import Array

# The largest relative error of one rounding. HF32's is for the chips that keep the fewest bits.
_ROUNDINGS = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-11}
# In units of that error times the root of the sum of the squared terms. The standard deviation is under 0.82 units,
# with both factors rounded and every value just above a power of two, and about 0.6 for values that are spread out.
_ALLOWED_UNITS = 3
_KEEPS_ERRORS = frozenset({"add", "cast", "reshape", "transpose"})


def _rounds_factors(steps: Sequence[Step], step: Step) -> bool:
    return step.kind == "matmul" and (step.attrs.hf32 or steps[step.inputs[1]].kind == "dequantise")


def allowance(graph: Graph, arrays: Sequence[Array]) -> Array | None:
    """For each element of the output, flat. None unless the graph is such a product, with at most a bias after it."""
    steps = graph.steps
    products = [index for index, step in enumerate(steps) if _rounds_factors(steps, step)]
    if len(products) != 1 or len(graph.outputs) != 1:
        return None
    product = steps[products[0]]
    later = steps[products[0] + 1 :]
    if not {step.kind for step in later} <= _KEEPS_ERRORS:
        return None
    a, b = interpret(replace(graph, outputs=product.inputs), arrays)
    assert product.primitive.reference is not None
    with np.errstate(all="ignore"):
        spread = np.sqrt(product.primitive.reference(a * a, b * b, *product.attrs))
    for step in later:
        if step.kind == "transpose":
            spread = spread.transpose(step.attrs.perm)
    if spread.shape != graph.shapes[graph.outputs[0]]:
        return None
    rounding = _ROUNDINGS[steps[product.inputs[1]].dtype]
    allowed: Array = np.where(np.isfinite(spread), _ALLOWED_UNITS * rounding * spread, 0).ravel()
    return allowed
