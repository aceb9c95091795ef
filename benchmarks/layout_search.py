"""The layout search on random small problems: its gap to brute force, and its time beside a flat Add's."""

import argparse
import functools
import math
import random
import runpy
import time
import timeit
from pathlib import Path

import numpy as np

import npuplan

SOCS = ("Ascend910B2", "Ascend950PR_9579", "Ascend310P3")
EXTENTS = (2, 3, 5, 9, 16, 17, 32, 37, 64, 67, 131, 256, 509, 2003)
every_tiling = runpy.run_path(str(Path(__file__).parents[1] / "plugins/ascendc/tests/conftest.py"))["every_tiling"]


def problem(rng):
    dtype, shape = rng.choice(("int8", "float16", "float32", "int64")), rng.choices(EXTENTS, k=rng.randint(2, 4))
    most = rng.choice((30_000, 100_000))
    while math.prod(shape) > most:
        shape[shape.index(max(shape))] //= 2
    x, axes = npuplan.Tensor(dtype, tuple(shape)), range(len(shape))
    op = rng.choice(("Transpose", "Transpose", "Transpose", "Slice", "Concat"))
    if op == "Transpose":
        return op, [x], {"perm": rng.sample(axes, len(shape))}
    if op == "Slice":
        return op, [x], {"size": [rng.choice((n, rng.randint(1, n))) for n in shape]}
    axis = rng.choice(axes)
    return op, [x, npuplan.Tensor(dtype, (*shape[:axis], 33, *shape[axis + 1 :]))], {"axis": axis}


def warm_ms(*args, **options):
    plan = functools.partial(npuplan.plan, *args, **options)
    return 1e3 * min(timeit.repeat(plan, timer=time.process_time, number=1, repeat=10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rng, gaps, times = random.Random(args.seed), [], []
    while len(gaps) < args.problems:
        (op, inputs, attrs), soc = problem(rng), rng.choice(SOCS)
        try:
            plan = npuplan.plan(op, inputs, soc=soc, attrs=attrs)
        except npuplan.UnsupportedError:
            continue
        best = min(
            cycles.min() for kernel in plan.job.kernels for cycles, _ in every_tiling(plan.job, kernel, "cold", {})
        )
        gaps.append(plan.cycles / best - 1)
        times.append(warm_ms(op, inputs, soc=soc, attrs=attrs))
    add = warm_ms("Add", ["float16:4096x4096"] * 2, soc=SOCS[0])
    gaps = np.array(gaps)
    near = (f"within {gap:.1%} of brute force: {np.mean(gaps <= gap):.1%}" for gap in (0.005, 0.02))
    print(*near, f"worst gap: {gaps.max():.1%}", sep="\n")
    for name, ms in (
        ("median", np.median(times)),
        ("95th percentile", np.quantile(times, 0.95)),
        ("worst", max(times)),
    ):
        print(f"warm plan, {name}: {ms:.2f} ms, {ms / add:.1f} times a flat Add's")


if __name__ == "__main__":
    main()
