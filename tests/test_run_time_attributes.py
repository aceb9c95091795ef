"""Operators traced with their attributes as run-time scalars."""

import math
from dataclasses import replace

import numpy as np
import pytest

import npuplan
from npuplan import Builder, InputError, Operator, graph
from npuplan.expr import substitute
from npuplan.planning import Job, find_operator
from npuplan.program import Call, walk

SOCS = ["Ascend910B2", "Ascend950PR_9589"]


def operator_of(build, defaults, golden=None, paradigm="Broadcast", inputs=("x",)):
    spec = {
        "name": "Mine",
        "paradigms": [paradigm],
        "inputs": [{"name": name} for name in inputs],
        "outputs": [{"name": "y"}],
        "attrs": {name: {"type": type(value).__name__, "default": value} for name, value in defaults.items()},
    }
    return Operator(spec, build, golden or build)


def job_of(op, inputs=("float32:300",), soc=SOCS[0], **attrs):
    target = npuplan.resolve_target(soc)
    operator, tensors = find_operator(op, list(inputs), target, None)
    return Job.of(operator, tensors, attrs, target).with_run_time_attributes()


def values_of(job, attrs):
    return {**job.run_time.values, **{job.run_time.variables[name]: value for name, value in attrs.items()}}


def accepts(job, **attrs):
    return all(substitute(condition, values_of(job, attrs)) for condition in job.run_time.conditions)


def assert_right(job, **attrs):
    """The job's own kernels, called with other attributes."""
    assert accepts(job, **attrs)
    called = replace(job, attrs={**job.attrs, **attrs}, run_time=replace(job.run_time, values=values_of(job, attrs)))
    (plan,) = called.plans({})
    assert plan.kernel in job.kernels
    result = npuplan.sim.run(plan)
    assert result.ok, result


def calls_of(job):
    return [[each.name for each in walk(kernel.body) if isinstance(each, Call)] for kernel in job.kernels]


def adam(p, g, *, lr, beta, decay, step):
    if not 0 <= beta < 1:
        raise InputError("beta must be from 0 to below 1")
    return p * (1 - lr * decay) - (g * (1 - beta)) / (1 - beta**step) ** 0.5 * lr


ADAM = operator_of(adam, {"lr": 0.5, "beta": 0.9, "decay": 0.1, "step": 1}, inputs=("p", "g"))


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("shapes", [("float32:300", "float32:300"), ("bfloat16:20x33", "bfloat16:20x1")])
def test_arithmetic_on_attributes_costs_no_vector_call(soc, shapes):
    job = job_of(ADAM, shapes, soc)
    assert set(job.run_time.variables) == {"lr", "beta", "decay", "step"}
    assert calls_of(job) == calls_of(Job.of(ADAM, job.inputs, {}, job.target))
    assert_right(job, lr=0.03, beta=0.999, decay=2.0, step=17)


def test_a_comparison_becomes_a_condition():
    job = job_of(ADAM, ["float32:300"] * 2)
    assert accepts(job, beta=0.0)
    for refused in ({"beta": 1.0}, {"beta": -0.5}, {"step": 0}, {"lr": math.nan}, {"lr": 1e39}):
        assert not accepts(job, **refused)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize(
    ("op", "inputs", "given", "called"),
    [
        ("RmsNorm", ["float16:9x100", "float16:100"], {}, {"epsilon": 0.7}),
        ("Muls", ["float16:300"], {}, {"value": -0.3}),
        ("FlashAttention", ["float16:1x2x16x32"] * 3, {"layout": "BNSD", "scale": 0.25}, {"scale": 0.6}),
    ],
)
def test_one_kernel_serves_other_values(soc, op, inputs, given, called):
    assert_right(job_of(op, inputs, soc, **given), **called)


def test_attention_keeps_its_range_of_scales():
    job = job_of("FlashAttention", ["float16:1x2x16x32"] * 3, layout="BNSD", scale=0.25, num_heads=2)
    assert set(job.run_time.variables) == {"scale"}
    assert not accepts(job, scale=0.0)
    assert not accepts(job, scale=2.0**21)


@pytest.mark.parametrize("soc", SOCS)
def test_an_epilogue_takes_scalars(soc):
    def gemm(a, b, c, *, alpha, beta):
        return alpha * (a @ b) + c / beta

    op = operator_of(gemm, {"alpha": 1.0, "beta": 2.0}, paradigm="Contraction", inputs="abc")
    assert_right(job_of(op, ["float16:20x32", "float16:32x48", "float16:48"], soc), alpha=0.3, beta=-7.0)


@pytest.mark.parametrize("soc", SOCS)
def test_scalars_are_compared_selected_and_divided(soc):
    def build(x, *, limit, fill):
        return graph.where(x / limit > 1, fill, graph.maximum(fill - x, limit)) + fill / (x * x + 1)

    def golden(x, *, limit, fill):
        return np.where(x / limit > 1, fill, np.maximum(fill - x, limit)) + fill / (x * x + 1)

    job = job_of(operator_of(build, {"limit": 2.0, "fill": 0.0}, golden), ["float16:300"], soc)
    assert_right(job, limit=0.3, fill=5.0)
    assert not accepts(job, limit=0.0)


def swallowing(x, *, a, b):
    try:
        return x * float(a) + b
    except Exception:
        return x * 2.0 + a * 0 + b


@pytest.mark.parametrize(
    "build",
    [
        lambda x, *, a, b: x * math.sqrt(a) + b,
        lambda x, *, a, b: x * np.sqrt(a) + b,
        lambda x, *, a, b: x * float(f"{a}") + b,
        lambda x, *, a, b: x * {2.0: 3.0}[a] + b,
        lambda x, *, a, b: x**a + b,
        lambda x, *, a, b: (x + x if a == 2 else x * a) + b,
        lambda x, *, a, b: (x * a if type(a) is float else x + a) + b,
        lambda x, *, a, b: (x if a > 1 else -x) + b,
        lambda x, *, a, b: graph.full_like(x, a) * x + b,
        swallowing,
    ],
)
def test_an_attribute_whose_number_is_needed_stays_fixed(build):
    assert set(job_of(operator_of(build, {"a": 2.0, "b": 0.5})).run_time.variables) == {"b"}


def test_a_test_of_the_type_takes_the_branch_of_a_plan():
    job = job_of(operator_of(lambda x, *, a: x + a if isinstance(a, float) and a > 5 else x * a, {"a": 2.0}))
    assert accepts(job, a=5.0)
    assert not accepts(job, a=6.0)


def test_a_bound_that_float32_crosses_leaves_the_attribute_fixed():
    assert not job_of(operator_of(lambda x, *, a: x * a if a <= 0.1 else x, {"a": 0.1})).run_time.variables


def test_integer_arithmetic_takes_constants():
    assert not job_of("Muls", ["int32:300"], value=3).run_time.variables
    assert not job_of(operator_of(lambda x, *, a: x * a, {"a": 2}), ["int32:300"]).run_time.variables


def test_a_paradigm_that_does_not_ask_for_scalars_gets_none():
    op = operator_of(lambda x, *, a: x * a, {"a": 2.0})
    own = replace(npuplan.default_registry().paradigm("Elementwise"), takes_scalars=False)
    assert not job_of(replace(op, paradigm=own)).run_time.variables


def scaling_kernel(default=None, blocks=lambda alpha: 1):
    k = Builder("scaling", SOCS[0])
    x = k.input("x", "float32", 64)
    y = k.output("y", "float32", 64)
    alpha = k.scalar("alpha", default)
    k.require(alpha > 0, "a positive alpha")
    k.block_dim = blocks(alpha)
    tile = k.buf("tile", "float32", 64)
    k.DataCopy(tile, x, 64)
    k.PipeBarrier("ALL")
    k.Muls(tile, tile, 1 - alpha, 64)
    k.PipeBarrier("ALL")
    k.DataCopy(y, tile, 64)
    return k.finish()


def scaled(x, alpha):
    return x * (1 - alpha)


def test_a_kernel_takes_a_scalar():
    kernel = scaling_kernel(default=0.25)
    assert npuplan.sim.run(kernel, soc=SOCS[0], golden=scaled).ok
    assert npuplan.sim.run(kernel, soc=SOCS[0], golden=scaled, values={"alpha": 3}).ok
    plan = npuplan.plan(kernel, soc=SOCS[0], attrs={"alpha": 3.0})
    assert npuplan.sim.run(plan, golden=lambda x, alpha: x * -2).ok
    job = job_of(kernel, [])
    assert accepts(job, alpha=7.0)
    assert not accepts(job, alpha=0.0)


def test_a_scalar_with_no_default_must_be_given():
    with pytest.raises(InputError, match="needs the attribute alpha"):
        npuplan.plan(scaling_kernel(), soc=SOCS[0])
    with pytest.raises(InputError, match="needs a value for alpha"):
        npuplan.sim.run(scaling_kernel(), soc=SOCS[0])


def test_a_scalar_that_decides_the_tiling_stays_fixed():
    assert not job_of(scaling_kernel(0.25, blocks=npuplan.expr.ceil), []).run_time.variables


@pytest.mark.parametrize(("name", "default"), [("x", 1), ("a b", 1), ("alpha", "1"), ("alpha", math.nan)])
def test_a_bad_scalar_is_refused(name, default):
    k = Builder("bad", SOCS[0])
    k.input("x", "float32", 64)
    with pytest.raises(npuplan.Error, match=r"identifier|finite number"):
        k.scalar(name, default)
