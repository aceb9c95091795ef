"""Packages of the project form are built and run, with auto-sync off, from shape inference to their goldens.

A dynamic package runs with its host's tiling, and then with each of its schedules.
"""

import itertools
from typing import Any, NamedTuple

import pytest
from emitted_cases import REGISTRY, SOCS, Case, arrays_for, emit_dynamic, emit_static, examples_of, mismatches

import npuplan
from npuplan import UnsupportedError
from npuplan.expr import substitute
from npuplan_codegen.names import camel

pytestmark = pytest.mark.skipif(not REGISTRY.has("tool.sim"), reason="needs the simulator's inputs and tolerances")
SYSTEM_WORKSPACE = 2**24  # bytes
EVERY_TILING = 10**6
CASE_NUMBERS = itertools.count()
OPERATORS_PER_PROGRAM = 10  # enough to share the cost of the headers, and few enough to spread over the workers

# One case of each paradigm. Each is emitted with static and with dynamic shapes, as those of OTHER_KERNELS are.
EACH_PARADIGM = [
    Case("Add", ["bfloat16:37x1", "float32:1x515"]),
    Case("Softmax", ["float16:60x24"]),
    Case("MatMul", ["bfloat16:1x520", "bfloat16:520x40", "float32:40"]),
    Case("Transpose", ["int8:100x75"]),
    Case("Gather", ["int8:40x3", "uint32:70"]),
    Case("x * sigmoid(x) + y", {"x": "float16:37x200", "y": "float16:200"}),
]
# Dtypes, shape classes and formulas that the operators' examples leave out.
OTHER_KERNELS = [
    Case("Add", ["int64:1003"] * 2),
    Case("Add", ["int8:7x333", "int8:333"]),
    Case("Add", ["float16:4099", "float16"]),
    Case("Add", ["float16:0x8"] * 2),
    Case("MatMul", ["float32:72x37", "float32:72x50"], {"transpose_a": True}),
    Case("QuantBatchMatmul", ["int8:100x40", "int8:100x70", "float32:70"], {"transpose_a": True}),
    Case("TensorMove", ["float32:4099"]),
    Case("ZerosLike", ["float32:4099"]),
    Case("Transpose", ["float32:67x45"]),
    Case("Transpose", ["int64:5x7x9"], {"perm": [2, 0, 1]}),
    Case("where(x > y, erf(x), tanh(y)) * 2", {"x": "float32:1003", "y": "bfloat16:1003"}),
    Case("(x - mean(x)) / (max(abs(x)) + 1)", {"x": "float32:20x300"}),
    Case("sum(x * y, axis=0, keepdims=False)", {"x": "float16:50x72", "y": "float16:50x72"}),
]
OTHER_STATIC_KERNELS = [
    Case("Mul", ["int64:515"] * 2),
    Case("Cast", ["float32:1003"], {"dst_type": "int8"}),
    Case("Cast", ["int8:1003"], {"dst_type": "bfloat16"}),
    Case("Cast", ["float16:1003"], {"dst_type": "bool"}),
    Case("Cast", ["int64:1003"], {"dst_type": "float32"}),
    Case("RmsNorm", ["bfloat16:3x4096", "bfloat16:4096"]),
    Case("MatMul", ["float16:16x0", "float16:0x16"]),
]
# The dtypes that only 3510 has.
NARROW_FLOAT_KERNELS = [
    Case("DynamicMxQuant", ["float16:5x150"]),
    Case("DynamicMxQuant", ["bfloat16:9x512"], {"round_mode": "round"}),
    Case("DynamicMxQuant", ["float32:9x70"], {"round_mode": "floor"}),
    Case("DynamicMxQuant", ["float32:2x71x70"], {"axis": 1}),
    Case(
        "QuantBatchMatmul",
        ["float4_e2m1:150x20", "float4_e2m1:150x40", "float8_e8m0:3x40x2", "float8_e8m0:3x20x2"],
        {"transpose_a": True},
    ),
    Case("QuantBatchMatmul", ["float8_e5m2:19x70", "float8_e4m3fn:70x40", "float32:40"]),
]
# Tilings of a product that no small example's search reaches.
SMALL_TILES = {"base_m": 32, "base_n": 64, "l1_k": 32, "cores": 3}
PRODUCT_TILINGS = [
    {"schedule": "tiles", "base_m": 16, "base_n": 320, "l1_k": 32, "a_span": 3},
    SMALL_TILES | {"base_m": 64, "cores": 5, "b_span": 2, "tail_parts": 2},
    SMALL_TILES | {"schedule": "resident_a", "held_tiles": 2, "run_tiles": 4},
    {"schedule": "resident_b", "base_m": 32, "base_n": 96, "held_tiles": 3, "run_tiles": 2, "cores": 3},
    SMALL_TILES | {"pass_k": 64, "l1_k": 64, "k_parts": 2, "held_tiles": 2, "run_tiles": 4},
]


class Run(NamedTuple):
    plan: Any
    arrays: list
    launch: Any


def installed_plans(cases, soc):
    return [case.plan(soc) for case in cases if case.is_formula or REGISTRY.has(f"op.{case.op}")]


def operator_groups():
    """The installed operators, a few of one paradigm at a time. One that has no output leaves nothing to compare."""
    by_paradigm = {}
    for operator in REGISTRY.operators():
        if operator.spec["outputs"]:
            by_paradigm.setdefault(operator.spec["paradigms"][0], []).append(operator)
    for operators in by_paradigm.values():
        for start in range(0, len(operators), OPERATORS_PER_PROGRAM):
            group = operators[start : start + OPERATORS_PER_PROGRAM]
            yield pytest.param(group, id=f"{group[0].spec['paradigms'][0].lower()}{start // OPERATORS_PER_PROGRAM}")


def host_answer(job, key, knobs, hosts_data):
    """What the host would pass for these knobs of a schedule. The attributes stay as they are in `hosts_data`."""
    kernel = job.kernels[key]
    values = {**job.problem.sizes, **knobs}
    local_memory = REGISTRY.tool("simt").local_memory(kernel, job.target) or 0
    return {
        "data": hosts_data | {camel(name): value for name, value in values.items()},
        "key": key,
        "block_dim": int(substitute(kernel.block_dim, values)),
        "workspace": int(substitute(SYSTEM_WORKSPACE + kernel.workspace, values)),
        "local_memory": int(substitute(local_memory, values)),
        "schedule_mode": 1,
    }


def tilings_of(plan, package, hosts_data, run_slowest):
    """Each schedule's best tiling. Its slowest one makes the most trips of its loops, so it runs once for a dtype."""
    job = plan.job
    for key, name in package.schedules.items():
        schedule = (plan.paradigm, name, plan.inputs[0].dtype)
        ranked = job.space(job.kernels[key]).best(job.problem.sizes, 1 if schedule in run_slowest else EVERY_TILING)
        chosen = ranked[:1]
        if len(ranked) > 1:
            chosen.append(ranked[-1])
            run_slowest.add(schedule)
        for _, knobs in chosen:
            yield host_answer(job, key, knobs, hosts_data)


def hosts_launch(plan, built, arrays):
    launch = built.prepare(plan.job.target.soc, arrays, plan.attrs)
    answer = launch.answer
    assert answer.outputs == list(plan.outputs)
    if built.package.plan:
        assert answer.key == plan.tiling_key
        assert (answer.block_dim, answer.workspace) == (plan.block_dim, plan.workspace_bytes)
    return launch


def emitted(emit, plans):
    """Each plan with its package, which has an operator type of its own."""
    return [(plan, emit(plan, name=f"{plan.job.operator.name}Case{next(CASE_NUMBERS)}")) for plan in plans]


def check(build, plans_and_packages, every_schedule=True):
    """Build the packages as one program, and run it."""
    plans, packages = zip(*plans_and_packages, strict=True)
    members = build(packages)
    soc = plans[0].job.target.soc
    found = []
    runs = []
    run_slowest = set()
    for plan, built in zip(plans, members, strict=True):
        arrays = arrays_for(plan)
        wrong = mismatches(plan, arrays, built.golden(arrays))
        found += [f"the emitted golden of {built.package.op}: {each}" for each in wrong]
        first = hosts_launch(plan, built, arrays)
        runs.append(Run(plan, arrays, first))
        if every_schedule and built.package.plan is None:
            tilings = tilings_of(plan, built.package, first.answer.data, run_slowest)
            runs += [Run(plan, arrays, built.prepare(soc, arrays, plan.attrs, each)) for each in tilings]
    answers = members[0].program.launch(soc, [run.launch for run in runs])
    for run, answer in zip(runs, answers, strict=True):
        package = run.launch.built.package
        wrong = mismatches(run.plan, run.arrays, answer.arrays)
        found += [f"{package.op} {package.schedules[answer.key]} {answer.data}: {each}" for each in wrong]
    assert not found, "\n".join(found)


def chips_and_emitters():
    """Plain pytest runs each chip and each kind of shape once."""
    emitters = (emit_dynamic, emit_static)
    always = list(zip(SOCS, emitters, strict=False))
    for pair in itertools.product(SOCS, emitters):
        yield pytest.param(*pair, marks=() if pair in always else pytest.mark.emitted)


@pytest.mark.parametrize(("soc", "emit"), list(chips_and_emitters()))
def test_a_kernel_of_each_paradigm(build, soc, emit):
    check(build, emitted(emit, installed_plans(EACH_PARADIGM, soc)), every_schedule=False)


@pytest.mark.emitted
@pytest.mark.parametrize("soc", SOCS)
def test_other_dtypes_shapes_and_formulas(build, soc):
    static = emitted(emit_static, installed_plans(OTHER_KERNELS + OTHER_STATIC_KERNELS, soc))
    dynamic = emitted(emit_dynamic, installed_plans(OTHER_KERNELS + EACH_PARADIGM, soc))
    check(build, static + dynamic)


@pytest.mark.emitted
@pytest.mark.skipif(not REGISTRY.has("op.QuantBatchMatmul"), reason="needs QuantBatchMatmul")
@pytest.mark.parametrize("soc", SOCS)
def test_deep_panels_cut_tiles_and_resident_factors(build, soc):
    inputs = ["int8:75x203", "int8:203x341", "float32:341"]
    plans = [npuplan.plan("QuantBatchMatmul", inputs, soc=soc, tiling=tiling) for tiling in PRODUCT_TILINGS]

    def emit_pinned(plan, name):
        return emit_static(plan, name=name, tiling={"schedule": plan.schedule, **plan.tiling})

    check(build, emitted(emit_pinned, plans))


@pytest.mark.emitted
@pytest.mark.skipif(not REGISTRY.has("op.MatMul") or "Ascend910B2" not in SOCS, reason="needs MatMul on 2201")
def test_factors_that_are_converted_first(build):
    tiling = {"schedule": "converted"}
    both_and_one = (["float16:67x523", "float16:523x131"], ["float16:37x128", "float16:128x23", "float16:23"])
    plans = [npuplan.plan("MatMul", inputs, soc="Ascend910B2", tiling=tiling) for inputs in both_and_one]
    check(build, emitted(lambda plan, name: emit_static(plan, name=name, tiling=tiling), plans))


@pytest.mark.emitted
@pytest.mark.skipif(not REGISTRY.has("arch.3510"), reason="needs architecture 3510")
def test_float8_and_float4(build):
    plans = installed_plans(NARROW_FLOAT_KERNELS, "Ascend950PR_9589")
    check(build, emitted(emit_static, plans) + emitted(emit_dynamic, plans))


@pytest.mark.emitted
@pytest.mark.parametrize("operators", list(operator_groups()))
@pytest.mark.parametrize("soc", SOCS)
def test_every_schedule_of_every_example(build, soc, operators):
    """test_emitted_sources.py runs the static kernels, but not those of operators that only a graph can call."""
    plans = []
    for case in (case for operator in operators for case in examples_of(operator)):
        try:
            plans.append(case.plan(soc))
        except UnsupportedError:
            continue  # the conformance tests say which operators a chip lacks
    if not plans:
        pytest.skip(f"{soc} has none of these operators")
    graph_only = [plan for plan in plans if not plan.job.operator.spec.get("aclnn", True)]
    dynamic = [(plan, package) for plan, package in emitted(emit_dynamic, plans) if package]
    check(build, emitted(emit_static, graph_only) + dynamic)
