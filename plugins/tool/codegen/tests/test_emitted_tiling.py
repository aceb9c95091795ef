"""Emitted host code, built by g++: it finds the planner's tiling, and refuses what its kernel was not made for."""

import functools
import math
from dataclasses import replace

import numpy as np
import pytest

import npuplan
from npuplan import Tensor, codegen
from npuplan.expr import substitute
from npuplan.tensor import as_tensor
from npuplan_codegen.names import camel

REGISTRY = npuplan.default_registry()
SOCS = [soc for arch, soc in (("2201", "Ascend910B2"), ("3510", "Ascend950PR_9589")) if REGISTRY.has(f"arch.{arch}")]
SHAPES = 1000  # for each paradigm, over all its operators and chips
# By paradigm: the operator, its inputs with a letter for each run-time extent, the letters' limits, and options.
FAMILIES = {
    "Elementwise": [
        ("Gelu", ["float16:{a}x{b}"], (10**5, 10**4), {}),
        ("Cast", ["float32:{a}"], (10**10,), {"attrs": {"dst_type": "int8"}, "cache": "warm"}),
    ],
    "Broadcast": [
        ("Add", ["float16:{a}x{b}", "float16:{b}"], (10**5, 10**5), {}),
        ("Mul", ["float32:{a}x1x{c}", "float32:{b}x1"], (1000, 1000, 3000), {"tiling": {"buffers": 2}}),
    ],
    "Reduction": [
        ("RmsNorm", ["float16:{a}x{b}", "float16:{b}"], (10**5, 10**6), {}),
        ("ReduceSum", ["float32:{a}x{b}x{c}"], (300, 10**4, 10**4), {"attrs": {"axes": (1,)}}),
    ],
    "Contraction": [
        ("MatMul", ["float16:{a}x{b}", "float16:{b}x{c}"], (20000, 50000, 20000), {}),
        ("BatchMatMul", ["float32:{d}x{a}x{b}", "float32:{d}x{b}x{c}"], (3000, 3000, 3000, 64), {}),
    ],
    "Attention": [
        (
            "FlashAttention", ["float16:{a}x{b}x8x128", *["float16:{a}x{c}x2x128"] * 2], (32, 8192, 32768),
            {"attrs": {"causal": True}},
        ),
    ],
    "LayoutTransform": [
        ("Transpose", ["float16:{a}x{b}x{c}"], (300, 5000, 5000), {"attrs": {"perm": (0, 2, 1)}}),
        ("Concat", ["float32:{a}x{b}", "float32:{a}x{c}"], (10**5, 5000, 5000), {"attrs": {"axis": 1}}),
    ],
    "IndexGather": [("Gather", ["float16:{a}x{b}", "int32:{c}"], (10**5, 10**4, 10**5), {})],
}  # fmt: skip
# A vector search and a cube search run always. The others run with the marker `emitted`.
ALWAYS_SEARCHED = {("Ascend910B2", "Reduction"), ("Ascend950PR_9589", "Contraction")}
SEARCHES = [
    pytest.param(soc, family, marks=() if (soc, family) in ALWAYS_SEARCHED else pytest.mark.emitted)
    for soc in SOCS
    for family in FAMILIES
]


def need(*operators):
    if not SOCS or not all(REGISTRY.has(f"op.{each}") for each in operators):
        pytest.skip(f"needs {', '.join(operators)} and an architecture that emit supports")


def score_of(plan, answer):
    """What the planner says of the host's tiling, which it refuses if that is not legal."""
    kernel = plan.job.kernels[answer.key]
    knobs = {knob.name: answer.data.get(camel(knob.name), plan.tiling.get(knob.name)) for knob in kernel.knobs}
    if (answer.key, knobs) == (plan.tiling_key, dict(plan.tiling)):
        assert (answer.block_dim, answer.workspace) == (plan.block_dim, plan.workspace_bytes)
        return plan.score
    values = {**plan.job.problem.sizes, **knobs}
    assert answer.block_dim == substitute(kernel.block_dim, values)
    ((cycles, _),) = plan.job.space(kernel, plan.cache == "warm", frozenset(knobs)).best(values)
    return cycles * plan.job.handicap(kernel, knobs)


@pytest.mark.parametrize(("soc", "family"), SEARCHES)
def test_the_host_finds_the_planned_tiling_or_one_of_equal_cost(build, soc, family):
    cases, target, rng = FAMILIES[family], npuplan.resolve_target(soc), np.random.default_rng(0)
    need(*(case[0] for case in cases))
    unknown = dict.fromkeys("abcd", -1)
    packages = [codegen.emit(op, [x.format(**unknown) for x in xs], target=target, **more) for op, xs, _, more in cases]
    for (op, inputs, limits, options), program in zip(cases, build(packages), strict=True):
        plans = []
        for _ in range(math.ceil(SHAPES / len(SOCS) / len(cases))):
            extents = [int(2 * (limit / 2) ** rng.random()) for limit in limits]
            extents = [-(-n // 64) * 64 if rng.random() < 0.3 else n for n in extents]
            named = dict(zip("abcd", extents, strict=False))
            plans.append(npuplan.plan(op, [each.format(**named) for each in inputs], target=target, **options))
        for plan, answer in zip(
            plans, program.tile(target.soc, [p.inputs for p in plans], plans[0].attrs), strict=True
        ):
            assert answer.ok, (plan.inputs, answer.log)
            assert answer.outputs == list(plan.outputs)
            # The planner takes tilings that agree to the cycle as one.
            assert score_of(plan, answer) == pytest.approx(plan.score, abs=1), (plan.inputs, plan.tiling, answer)


@pytest.mark.parametrize("cores", [8, 40])
def test_with_fewer_cores_the_host_is_about_as_fast_as_a_plan_for_them(call, cores):
    """Their candidates differ a little, since the numbers of steps are those of the chip that was named."""
    target = npuplan.resolve_target(SOCS[0], cores=cores)
    for shape in ("3x100000", "1000x1000", "100000x64"):
        plan = npuplan.plan("Add", [f"float16:{shape}"] * 2, target=target)
        answer = call("Both", *plan.inputs, soc=target.soc)
        assert answer.block_dim <= cores
        assert score_of(plan, answer) == pytest.approx(plan.score, rel=0.02)


PACKAGES = {
    "Norm": ("RmsNorm", ["float16:-1x-1", "float16:-1"], {}),
    "Fixed": ("Add", ["float16:8x16", "float16"], {}),
    "Both": ("Add", ["float16:-1x-1", "float16:-1x-1"], {}),
    "AnyRank": ("Add", ["float32:-2", "float32:-2"], {}),
    "AnyRows": ("RmsNorm", ["float16:-2", "float16:64"], {}),
    "Halves": ("SwiGlu", ["float16:-2"], {}),
    "Turned": ("Transpose", ["float16:-1x-1x-1"], {"perm": (1, 0, 2)}),
    "Tanh": ("Gelu", ["float32:-1"], {"approximate": "tanh"}),
    "Joined": ("Concat", ["int8:-1x3", "int8:-1x3"], {}),
}


@pytest.fixture(scope="module")
def call(build):
    need(*(op for op, _, _ in PACKAGES.values()))
    target = npuplan.resolve_target(SOCS[0])
    packages = [codegen.emit(op, xs, target=target, attrs=attrs, name=n) for n, (op, xs, attrs) in PACKAGES.items()]
    programs = dict(zip(PACKAGES, build(packages), strict=True))

    def call(name, *inputs, soc=target.soc, run=False, **attrs):
        op, _, emitted = PACKAGES[name]
        attrs = {**REGISTRY.operator(op).attributes(emitted), **attrs}
        return programs[name].run(soc, inputs, attrs) if run else programs[name].tile(soc, [inputs], attrs)[0]

    return call


@pytest.mark.parametrize(
    ("name", "inputs", "attrs", "says"),
    [
        ("Norm", ["float32:4x64", "float16:64"], {}, "x has dtype"),
        ("Norm", ["float16:4x64", "float16:64"], {"epsilon": 3.402e38}, "must satisfy epsilon >="),
        ("Norm", ["float16:4x64", "float16:32"], {}, "gamma has shape [32], not [xDim1]"),
        ("Norm", ["float16:0x64", "float16:64"], {}, "no empty axis"),
        ("Norm", ["float16:2x4x64", "float16:64"], {}, "x has shape [2, 4, 64]"),
        ("Fixed", ["float16:16x8", "float16"], {}, "x1 has shape [16, 8], not [8, 16]"),
        ("Fixed", ["float16:8x16", "float16:16"], {}, "x2 has shape"),
        ("Both", ["float16:4x64", "float16:1x64"], {}, "x2 has shape [1, 64]"),
        ("Both", ["float16:1x64", "float16:4x64"], {}, "x2 has shape [4, 64]"),
        ("AnyRank", ["float32:2x3", "float32:3x2"], {}, "same leading extents"),
        ("AnyRank", ["float32:2x0", "float32:2x0"], {}, "no empty axis"),
        ("AnyRows", ["float16:64x32", "float16:64"], {}, "x has shape"),
        ("AnyRows", ["float16", "float16:64"], {}, "x has shape"),
        ("Halves", ["float16:4x33"], {}, "must satisfy Mod(xLast1, 2) == 0"),
        ("Turned", ["float16:2x3x4"], {"perm": (0, 2, 1)}, "perm to be [1, 0, 2]"),
        ("Tanh", ["float32:8"], {"approximate": "none"}, "approximate to be tanh"),
        ("Joined", [f"int8:{2**46}x3"] * 2, {}, "more than 2^48 elements"),
    ],
)
def test_tiling_refuses_what_the_kernel_was_not_made_for(call, name, inputs, attrs, says):
    tensors = [
        Tensor(dtype, tuple(map(int, filter(None, x.split("x"))))) for dtype, _, x in (s.partition(":") for s in inputs)
    ]
    answer = call(name, *tensors, **attrs)
    assert not answer.ok
    assert says in answer.log


def test_tiling_refuses_a_smaller_chip(call):
    soc = npuplan.resolve_target(SOCS[0]).soc
    tile = functools.partial(call, "Fixed", as_tensor("float16:8x16"), as_tensor("float16:1"))
    assert tile(soc=soc).ok
    assert "fewer cores" in tile(soc=replace(soc, vector_cores=soc.vector_cores - 1)).log


@pytest.mark.parametrize(
    ("name", "inputs", "outputs"),
    [
        ("Norm", ["float16:-1x64", "float16:64"], ["float16:-1x64", "float32:-1x1"]),
        ("Norm", ["float16:-2", "float16:-2"], ["float16:-1x-1", "float32:-1x1"]),
        ("Halves", ["float16:4x-1"], ["float16:4x-1"]),
        ("Joined", ["int8:-1x3", "int8:5x3"], ["int8:-1x3"]),
        ("Joined", ["int8:0x3", "int8:5x3"], ["int8:5x3"]),
        ("AnyRows", ["float16:-2", "float16:64"], ["float16:-2", "float32:-2"]),
        ("AnyRows", ["float16:3x-1x64", "float16:64"], ["float16:3x-1x64", "float32:3x-1x1"]),
    ],
)
def test_inference_passes_unknown_shapes_on(call, name, inputs, outputs):
    assert [*map(str, call(name, *map(as_tensor, inputs)).outputs)] == outputs


@pytest.mark.parametrize("leading", [(), (1,), (5,), (2, 1, 3), (2,) * 7])
def test_one_package_serves_every_rank(call, leading):
    x = np.random.default_rng(0).uniform(-2, 2, (*leading, 64)).astype("float16")
    y, rstd = call("AnyRows", x, np.ones(64, "float16"), run=True).arrays
    wanted = ((x.astype(float) ** 2).mean(-1, keepdims=True) + 1e-6) ** -0.5
    np.testing.assert_allclose(rstd, wanted, rtol=1e-5)
    np.testing.assert_allclose(y, x * wanted, atol=4e-3)
    a = np.arange(math.prod(leading), dtype="float32").reshape(leading)
    np.testing.assert_array_equal(call("AnyRank", a, a, run=True).arrays[0], 2 * a, strict=True)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 5, 7), (5, 1, 7), (5, 7, 1)])
def test_a_run_time_extent_may_be_one(call, shape):
    x = np.arange(math.prod(shape), dtype="float16").reshape(shape)
    np.testing.assert_array_equal(call("Turned", x, run=True).arrays[0], x.swapaxes(0, 1), strict=True)
