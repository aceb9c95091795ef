import math

import numpy as np
import pytest

from npuplan.expr import substitute, where
from npuplan.ir.evaluate import compile_exprs


def every_tiling(job, kernel, cache, most):
    """Score and knobs of each legal tiling of one kernel; a knob with no real upper end stops at `most[name]`."""
    names = [knob.name for knob in kernel.knobs]
    space = job.space(kernel, cache == "warm", frozenset(names))
    sizes, columns = dict(job.problem.sizes), {}
    rows = 1
    for knob in kernel.knobs:
        low, high = compile_exprs([knob.low, knob.high], columns)({**sizes, **columns})
        stop = min(int(np.max(high)), most.get(knob.name, math.inf))
        first = -(-int(np.min(low)) // knob.multiple) * knob.multiple
        values = np.arange(first, max(stop, first) + 1, knob.multiple, dtype=float)
        assert rows * len(values) <= 2e7, f"too many tilings for brute force; bound {knob.name} with most="
        columns = {name: np.repeat(column, len(values)) for name, column in columns.items()}
        columns[knob.name], rows = np.tile(values, rows), rows * len(values)
    price = compile_exprs([where(space.legal, space.cycles * space.handicap, math.inf)], names)
    for start in range(0, rows, 8192):
        part = {name: column[start : start + 8192] for name, column in columns.items()}
        with np.errstate(all="ignore"):
            yield np.atleast_1d(price({**sizes, **part})[0]), part


@pytest.fixture(scope="session")
def brute_force():
    """brute_force(plan, most={}) -> (score, tiling): the best of every legal tiling of every schedule."""

    def search(plan, most=None, schedules=None):
        job, best = plan.job, (math.inf, {})
        capacity = job.target.soc.memories["UB"]
        for kernel in job.kernels:
            if schedules is None or kernel.name in schedules:
                bounds = {k.name: capacity for k in kernel.knobs if substitute(k.high, job.problem.sizes) == 2**31}
                for cycles, knobs in every_tiling(job, kernel, plan.cache, bounds | (most or {})):
                    i = cycles.argmin()
                    if cycles[i] < best[0]:
                        best = float(cycles[i]), {"schedule": kernel.name, **{n: int(v[i]) for n, v in knobs.items()}}
        return best

    return search
