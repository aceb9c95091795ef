"""Warm plans of shapes that the process has not seen, for every operator family."""

import math
import random
import statistics
from functools import partial

import numpy as np
from timing import SOCS, best, markdown, ratio, seconds, timed, verdict

import npuplan

WARM_UP, SHAPES = 100, 100


def extent(rng, most, least=1):
    """Log-uniform; half are rounded up to a multiple of 16, as models' are."""
    value, step = round(math.exp(rng.uniform(math.log(least), math.log(most)))), rng.choice([1, 16])
    return -(-value // step) * step


def calls(rng):
    """One random call of each operator: {(family, target in seconds): [(op, inputs, attrs)]}."""
    m, n, k, batch = extent(rng, 16384), extent(rng, 16384, 2), extent(rng, 16384, 2), extent(rng, 64)
    x, row, cube = f"float16:{m}x{n}", f"float16:{n}", f"float16:{batch}x{m}x{n}"
    heads, depth, queries = rng.choice([1, 8, 32]), rng.choice([64, 128]), rng.choice([1, min(m, k)])
    attended = [f"float16:{batch}x{length}x{heads}x{depth}" for length in (queries, k, k)]
    return {
        ("elementwise", 1e-3): [
            ("Add", [x, x], {}),
            ("Gelu", [x], {}),
            ("Cast", [x], {"dst_type": "float32"}),
            ("SwiGlu", [f"float16:{m}x{2 * n}"], {}),
        ],
        ("broadcast", 1e-3): [("Mul", [x, row], {}), ("Add", [cube, f"float16:{m}x1"], {})],
        ("reduction", 1e-3): [("ReduceSum", [x], {"axes": [1]}), ("ReduceMax", [cube], {"axes": [1]})],
        ("softmax and norms", 1e-3): [
            ("Softmax", [x], {}),
            ("RmsNorm", [x, row], {}),
            ("LayerNorm", [x, row, row], {}),
            ("DynamicQuant", [x], {}),
        ],
        ("layout", 1e-3): [
            ("Transpose", [cube], {"perm": rng.choice([[0, 2, 1], [1, 0, 2]])}),
            ("Slice", [x], {"offsets": [0, n // 2], "size": [-1, n // 2]}),
            ("Concat", [x, f"float16:{m}x{k}"], {"axis": 1}),
        ],
        ("gather", 1e-3): [("Gather", [x, f"int32:{k}"], {})],
        ("matmul", 3e-3): [
            ("MatMul", [f"float16:{m}x{k}", f"float16:{k}x{n}"], {}),
            ("BatchMatMul", [cube, f"float16:{batch}x{n}x{k}"], {}),
            ("QuantBatchMatmul", [f"int8:{m}x{k}", f"int8:{n}x{k}", f"float32:{n}"], {"transpose_b": True}),
        ],
        ("attention", 3e-3): [("FlashAttention", attended, {"causal": rng.random() < 0.5})],
    }


def cases(count, seed=0):
    """`count` random calls, taking the operators in turn."""
    rng, found = random.Random(seed), []
    while len(found) < count:
        found += [call for family in calls(rng).values() for call in family]
    return found[:count]


def measure(family, soc, draws):
    """Each new call's time at first sight, and at best: first sight may include tracing a new shape class."""
    plans = [
        partial(npuplan.plan, op, inputs, soc, attrs=attrs) for draw in draws for op, inputs, attrs in draw[family]
    ]
    split = len(plans) * WARM_UP // len(draws)
    for plan in plans[:split]:
        plan()
    first = [timed(plan) for plan in plans[split:]]
    again = [[timed(plan) for plan in plans[split:]] for _ in range(3)]
    return first, [min(each) for each in zip(*again, strict=True)]


def report(seed=0):
    rng, rows, values = random.Random(seed), [], np.ones(1000)
    draws = [calls(rng) for _ in range(WARM_UP + SHAPES)]
    unit = best(lambda: [np.add(values, values).size for _ in range(1000)], 20)
    for family in draws[0]:
        name, target = family
        for soc in SOCS:
            first, warm = measure(family, soc, draws)
            median, worst = statistics.median(first), max(warm)
            times = [f"{seconds(each)} ({ratio(each / unit)})" for each in (median, worst)]
            outcome = f"≤ {seconds(target)}: {verdict(max(median, worst) <= target)}"
            rows.append((name, soc.removeprefix("Ascend"), *times, outcome, seconds(max(first))))
    header = ("family", "SoC", "median", "worst", "target", "slowest first sight")
    return f"{markdown(header, rows)}\n\nRatios are to 1,000 numpy additions of 1,000 floats: {seconds(unit)}."
