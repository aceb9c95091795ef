"""Pruning never rules out a winner: a bound holds for every tiling, whatever the chip model and its parameters."""

import itertools
import math
import random
import runpy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan.expr import ceil_div, maximum, minimum, substitute, var, variables, where
from npuplan.ir.evaluate import compile_exprs
from npuplan.ir.kernel import Knob
from npuplan.search import pruning, selection
from npuplan.search.bounds import ROUNDING_ERROR, Bounds

PROBLEMS = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "problems.py"))
REGISTRY = npuplan.default_registry()
SOCS = [soc for arch, soc in (("2201", "Ascend910B2"), ("3510", "Ascend950PR_9589")) if REGISTRY.has(f"arch.{arch}")]

SIZE, TILE, CORES = var("size"), var("tile"), var("cores")
MAX_TILE = 6
KNOBS = [
    Knob("tile", 1, MAX_TILE, 1, var("tile_step"), 1, 1, None, ""),
    Knob("cores", 1, TILE + 1, 1, var("cores_step"), 1, 1, None, ""),
]
OPERATIONS = [
    lambda a, b: a + b,
    lambda a, b: a - b,
    lambda a, b: a * b,
    lambda a, b: a / b,
    lambda a, b: a // b,
    lambda a, b: a % b,
    lambda a, b: where(a < b, a, b + 1),
    lambda a, b: where(SIZE < 4, a, b),
    ceil_div,
    minimum,
    maximum,
]
TREES = st.recursive(
    st.sampled_from([SIZE, TILE, TILE, CORES, CORES, -2, 1, 3, 0.5]),
    lambda operand: st.tuples(st.sampled_from(OPERATIONS), operand, operand),
    max_leaves=8,
)


def built(tree):
    if not isinstance(tree, tuple):
        return tree
    operation, left, right = tree
    return operation(built(left), built(right))


@settings(max_examples=1000)
@given(TREES, st.integers(0, 9))
def test_bounds_hold_of_any_expression_with_any_signs(tree, size):
    tilings = [{"tile": tile, "cores": cores} for tile in range(1, MAX_TILE + 1) for cores in range(1, tile + 2)]
    bounds = Bounds(KNOBS, lambda value: bool({"tile", "cores"} & set(variables(value))))
    try:
        expression = built(tree)
        values = [substitute(expression, {"size": size, **tiling}) for tiling in tilings]
    except ZeroDivisionError:
        return
    found = bounds.least(expression), bounds.most(expression), bounds.may_hold(expression <= min(values))
    try:
        least, most, may_hold, premise = (substitute(each, {"size": size}) for each in (*found, bounds.premise))
    except ZeroDivisionError:  # the planner takes this as no bound
        return
    if premise:
        assert least <= min(values) + 1e-6
        assert most >= max(values) - 1e-6
        assert may_hold


def test_a_count_of_tiles_cancels_their_mean_length():
    tiles = ceil_div(SIZE, TILE)
    bounds = Bounds(KNOBS, lambda value: "tile" in variables(value))
    cycles = tiles * (2 * (SIZE / tiles) + 30)
    assert substitute(bounds.least(cycles), {"size": 60}) == 2 * 60 + 30 * 60 / MAX_TILE


def problems(count, seed):
    found = [call for call in PROBLEMS["cases"](count, seed) if REGISTRY.has(f"op.{call.op}")]
    if not found or not SOCS:
        pytest.skip("needs operators and an architecture")
    return found


def with_other_parameters(soc, rng):
    """A third party's chip: each cost parameter is between a tenth of ours and ten times ours."""

    def scaled(value):
        if isinstance(value, Mapping):
            return {name: scaled(each) for name, each in value.items()}
        return value * 10 ** rng.uniform(-1, 1)

    params = npuplan.resolve_target(soc).params
    config = {
        "format_version": 1,
        "chip_param_overrides": scaled(params.chip),
        "instruction_overrides": scaled(params.instructions),
        "api_param_overrides": {api: {"model_params": scaled(row["model_params"])} for api, row in params.api.items()},
    }
    return npuplan.resolve_target(soc, config=config)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("parameters", ["ours", "others"])
def test_no_candidate_is_faster_than_its_bound(soc, parameters):
    """With any number of a schedule's first knobs chosen, as in the loops of the emitted search."""
    rng = random.Random(f"{soc} {parameters}")
    target = npuplan.resolve_target(soc) if parameters == "ours" else with_other_parameters(soc, rng)
    informative = 0
    for call in problems(20, rng.random()):
        job = npuplan.plan(call.op, call.inputs, target=target, attrs=call.attrs).job
        for kernel in rng.sample(job.kernels, min(2, len(job.kernels))):
            space, estimate = job.space(kernel), job.estimate(kernel)
            chosen = [knob.name for knob in kernel.knobs[: rng.randrange(len(kernel.knobs))]]
            is_open = pruning.depends_on_free_knobs(kernel, chosen)
            bound = maximum(0, *pruning.least_cycles(kernel, target.soc, estimate, is_open))
            cycles, *knobs = np.broadcast_arrays(*space.price(job.problem.sizes))
            if cycles.min() == math.inf:
                continue
            legal = cycles < math.inf
            tilings = {name: values[legal].astype(float) for name, values in zip(space.tiling, knobs, strict=True)}
            with np.errstate(all="ignore"):
                (least,) = compile_exprs([bound], tilings)({**job.problem.sizes, **tilings})
            assert not np.any(least > cycles[legal] * (1 + ROUNDING_ERROR)), (call, kernel.name, chosen)
            if np.any(least > cycles[legal] / 2):
                informative += 1
    assert informative >= 5


def test_a_chip_model_that_changes_the_cycles_inherits_no_bound():
    call = problems(1, seed=0)[0]
    plan = npuplan.plan(call.op, call.inputs, SOCS[0], attrs=call.attrs)
    ours, is_open = plan.job.estimate(plan.kernel), pruning.depends_on_free_knobs(plan.kernel)
    assert pruning.least_cycles(plan.kernel, plan.job.target.soc, ours, is_open)
    assert pruning.least_cycles(plan.kernel, plan.job.target.soc, replace(ours, cycles=ours.cycles / 2), is_open) == ()


def test_a_schedule_is_skipped_only_if_it_has_no_legal_tiling():
    skipped = 0
    for soc, call in itertools.product(SOCS, problems(100, seed=1)):
        job = npuplan.plan(call.op, call.inputs, soc, attrs=call.attrs).job
        for kernel in job.kernels:
            if not selection.may_be_legal(job, kernel):
                skipped += 1
                assert job.space(kernel).best(job.problem.sizes) == [], (soc, call, kernel.name)
    assert skipped


def test_no_pinned_schedule_beats_the_plan_by_a_hundredth():
    for soc, call in itertools.product(SOCS, problems(100, seed=2)):
        assert PROBLEMS["gap_to_pinned"](call, soc) <= 0.01, (soc, call)
