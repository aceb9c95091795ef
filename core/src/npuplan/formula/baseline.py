"""What fusion saves: the time of a formula's parts, each as a kernel of its own."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from npuplan.errors import Error, TilingError, UnsupportedError
from npuplan.formula import unfused
from npuplan.formula.fused import fused_operator
from npuplan.formula.patterns import MATMUL
from npuplan.ir.tensor import Tensor
from npuplan.search.planner import Job
from npuplan.search.result import Frozen, Plan


def _alone(plan: Plan, part: unfused.Part) -> float:
    """The cycles of a part as a kernel of its own: the built-in operator's, or its own steps' if those are fewer."""
    whole = plan.job.graph.as_traced
    target = plan.job.target
    tensors = [Tensor(whole.steps[i].dtype, whole.shapes[i]) for i in part.reads]
    cache = plan.cache if any(i in whole.inputs for i in part.reads) else "warm"
    names = [f"x{i}" for i in range(len(tensors))]
    own = fused_operator(
        part.name, names, functools.partial(unfused.replay, whole, part), tensors, multiplies_or_moves=True
    )
    cycles = Job.of(own, tensors, {}, target).plans({}, cache)[0].cycles
    if part.spelling and part.spelling.operator != MATMUL and unfused.reduces_only_rows(whole, part):
        # The operator may not be installed, or may not take these inputs.
        with contextlib.suppress(Error):
            built_in = Job.of(target.registry.operator(part.name), tensors, part.spelling.attrs, target)
            cycles = min(cycles, built_in.plans({}, cache)[0].cycles)
    return cycles


def _separate(plan: Plan, parts: Sequence[unfused.Part]) -> list[Frozen]:
    cycles: dict[int, float] = {}
    for part in parts:
        try:
            cycles[part.result] = _alone(plan, part)
        except (UnsupportedError, TilingError):
            fewer = unfused.merged(parts, part, plan.job.graph.as_traced.outputs)
            if len(fewer) == len(parts):
                return [Frozen(step=plan.op, cycles=plan.cycles)]
            return _separate(plan, fewer)
    return [Frozen(step=part.name, cycles=cycles[part.result]) for part in parts]


def saving(plan: Plan) -> Mapping[str, Any]:
    """Each call of a fused plan as a kernel of its own, at its best tiling, with its inputs in L2 where they fit."""
    parts = _separate(plan, unfused.parts(plan.job.graph.as_traced))
    separate = sum(part["cycles"] for part in parts) or plan.cycles
    saved = {
        "saved_cycles": separate - plan.cycles,
        "saved_us": plan.clock_mhz and (separate - plan.cycles) / plan.clock_mhz,
    }
    return Frozen(kernels=len(parts), steps=tuple(parts), separate_cycles=separate, **saved)
