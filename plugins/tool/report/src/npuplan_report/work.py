"""Where a plan stands on its chip's roofline."""

import math
from typing import NamedTuple

from npuplan import Plan, dtypes

_MOVES = frozenset({"input", "const", "reshape", "split", "split_heads", "merge_heads"})
_REPEAT = 256  # bytes that a vector core takes per cycle


class Work(NamedTuple):
    unit: str  # cube or vector
    operations: float
    peak_per_cycle: float


def work(plan: Plan) -> Work:
    """A multiply-add is two operations of the cube; any other step is one vector operation per element."""
    graph, soc = plan.job.graph, plan.job.target.soc
    products = [(step, shape) for step, shape in zip(graph.steps, graph.shapes, strict=True) if step.kind == "matmul"]
    if products and plan.kernel.core != "vector":
        total = 0
        for step, shape in products:
            left = graph.shapes[step.inputs[0]]
            total += 2 * math.prod(shape) * left[-2 if step.attrs[0] and len(left) > 1 else -1]
        causal = any(step.kind == "causal_mask" for step in graph.steps)
        if causal:  # the masked triangle is never computed
            queries, keys = products[0][1][-2:]
            total = int(total * (1 - min(queries, keys) / (2 * max(keys, 1))))
        return Work("cube", total, 2 * math.prod(soc.cube_shape(plan.inputs[0].dtype) or ()) * soc.cube_cores)
    counts = (
        max(math.prod(graph.shapes[j]) for j in (i, *step.inputs[: step.kind.startswith("reduce")]))
        for i, step in enumerate(graph.steps)
        if step.kind not in _MOVES
    )
    narrowest = min((dtypes.size(step.dtype) for step in graph.steps), default=4)
    return Work("vector", sum(counts), _REPEAT / narrowest * soc.vector_cores)
