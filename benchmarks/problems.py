"""Random problems of every operator family, and how far a plan is from the best of its pinned schedules."""

import math
import random
from typing import NamedTuple

import npuplan

MAX_EXTENT = 16384
MAX_BATCH = 64
MODEL_ALIGNMENT = 16  # most extents in real models are multiples of this


class Call(NamedTuple):
    op: str
    inputs: list
    attrs: dict


def extent(rng, most, least=1):
    """Log-uniform; half are rounded up to a multiple of 16."""
    value = round(math.exp(rng.uniform(math.log(least), math.log(most))))
    unit = rng.choice([1, MODEL_ALIGNMENT])
    return math.ceil(value / unit) * unit


def calls(rng):
    """One random call of each operator, by family."""
    m = extent(rng, MAX_EXTENT)
    n = extent(rng, MAX_EXTENT, least=2)
    k = extent(rng, MAX_EXTENT, least=2)
    batch = extent(rng, MAX_BATCH)
    heads = rng.choice([1, 8, 32])
    depth = rng.choice([64, 128])
    queries = rng.choice([1, min(m, k)])

    matrix = f"float16:{m}x{n}"
    row = f"float16:{n}"
    batched = f"float16:{batch}x{m}x{n}"
    attended = [f"float16:{batch}x{length}x{heads}x{depth}" for length in (queries, k, k)]
    return {
        "elementwise": [
            Call("Add", [matrix, matrix], {}),
            Call("Gelu", [matrix], {}),
            Call("Cast", [matrix], {"dst_type": "float32"}),
            Call("SwiGlu", [f"float16:{m}x{2 * n}"], {}),
        ],
        "broadcast": [
            Call("Mul", [matrix, row], {}),
            Call("Add", [batched, f"float16:{m}x1"], {}),
        ],
        "reduction": [
            Call("ReduceSum", [matrix], {"axes": [1]}),
            Call("ReduceMax", [batched], {"axes": [1]}),
        ],
        "softmax and norms": [
            Call("Softmax", [matrix], {}),
            Call("RmsNorm", [matrix, row], {}),
            Call("LayerNorm", [matrix, row, row], {}),
            Call("DynamicQuant", [matrix], {}),
        ],
        "layout": [
            Call("Transpose", [batched], {"perm": rng.choice([[0, 2, 1], [1, 0, 2]])}),
            Call("Slice", [matrix], {"offsets": [0, n // 2], "size": [-1, n // 2]}),
            Call("Concat", [matrix, f"float16:{m}x{k}"], {"axis": 1}),
        ],
        "gather": [Call("Gather", [matrix, f"int32:{k}"], {})],
        "matmul": [
            Call("MatMul", [f"float16:{m}x{k}", f"float16:{k}x{n}"], {}),
            Call("BatchMatMul", [batched, f"float16:{batch}x{n}x{k}"], {}),
            Call("QuantBatchMatmul", [f"int8:{m}x{k}", f"int8:{n}x{k}", f"float32:{n}"], {"transpose_b": True}),
        ],
        "attention": [Call("FlashAttention", attended, {"causal": rng.random() < 0.5})],
    }


def cases(count, seed=0):
    """`count` random calls, taking the operators in turn."""
    rng = random.Random(seed)
    found = []
    while len(found) < count:
        found += [call for family in calls(rng).values() for call in family]
    return found[:count]


def gap_to_pinned(call, soc, cache="cold"):
    """By what share the plan scores worse than the best plan with a pinned schedule."""
    plan = npuplan.plan(call.op, call.inputs, soc, attrs=call.attrs, cache=cache)
    pinned = []
    for name in dict.fromkeys(kernel.name for kernel in plan.job.kernels):
        try:
            rival = npuplan.plan(call.op, call.inputs, soc, attrs=call.attrs, cache=cache, tiling={"schedule": name})
        except (npuplan.TilingError, npuplan.UnsupportedError):
            continue
        pinned.append(rival.score)
    return plan.score / min(pinned) - 1
