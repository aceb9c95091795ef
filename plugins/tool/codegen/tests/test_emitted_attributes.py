"""One package, called with several values of its attributes: the host built by g++, and the kernel run as a source."""

import numpy as np
import pytest

import npuplan
from npuplan import Operator, codegen
from npuplan.planning import find_operator


def step_of(p, g, *, lr, beta, step):
    if not 0 <= beta < 1:
        raise npuplan.InputError("beta must be from 0 to below 1")
    return p * (1 - lr) - g / (1 - beta**step) ** 0.5


def gemm(a, b, *, alpha):
    return (a @ b) * alpha - alpha / 2


def operator_of(name, paradigm, function, inputs, defaults):
    spec = {
        "name": name,
        "paradigms": [paradigm],
        "inputs": [{"name": each} for each in inputs],
        "outputs": [{"name": "y"}],
        "attrs": {key: {"type": type(value).__name__, "default": value} for key, value in defaults.items()},
    }
    return Operator(spec, function, function)


STEP = operator_of("Step", "Elementwise", step_of, "pg", {"lr": 0.1, "beta": 0.9, "step": 1})
GEMM = operator_of("ScaledProduct", "Contraction", gemm, "ab", {"alpha": 1.0})
EPSILONS = [{"epsilon": 0.0}, {"epsilon": 2.5}]
# The operator, its inputs' shapes, the attributes that it is emitted with, and those of each call.
CASES = [
    ("RmsNorm", [(9, 100), (100,)], {}, EPSILONS),
    ("LayerNorm", [(9, 100), (100,), (100,)], {}, EPSILONS),
    ("Muls", [(300,)], {}, [{"value": -0.3}, {"value": 1e3}]),
    ("FlashAttention", [(1, 2, 16, 32)] * 3, {"layout": "BNSD", "scale": 0.25}, [{"scale": 0.05}, {"scale": 0.6}]),
    (STEP, [(300,), (300,)], {}, [{"lr": 0.5, "beta": 0.75, "step": 3}, {"beta": 0.0, "step": 1000}]),
    (GEMM, [(20, 32), (32, 48)], {}, [{"alpha": -0.3}]),
]


@pytest.mark.emitted
@pytest.mark.parametrize("soc", ["Ascend910B2", "Ascend950PR_9589"])
def test_one_package_serves_several_values(build, soc):
    target = npuplan.resolve_target(soc)
    rng = np.random.default_rng(0)
    inputs = [[rng.normal(size=shape).astype("float16") for shape in shapes] for _, shapes, _, _ in CASES]
    packages = [
        codegen.emit(op, arrays, attrs=emitted, target=target)
        for (op, _, emitted, _), arrays in zip(CASES, inputs, strict=True)
    ]
    members = build(packages)

    launches = []
    wanted = []
    for (op, _, emitted, calls), arrays, member in zip(CASES, inputs, members, strict=True):
        operator, _ = find_operator(op, arrays, target, None)
        for called in calls:
            attrs = operator.attributes({**emitted, **called})
            launches.append(member.prepare(target.soc, arrays, attrs))
            outputs = operator.golden(*(array.astype(float) for array in arrays), **attrs)
            wanted.append(outputs[0] if isinstance(outputs, tuple) else outputs)
    answers = members[0].program.launch(target.soc, launches)
    for launch, answer, output in zip(launches, answers, wanted, strict=True):
        np.testing.assert_allclose(answer.arrays[0], output, rtol=3e-3, atol=3e-3, err_msg=launch.built.package.op)

    step = members[[package.op for package in packages].index("Step")]
    (refused,) = step.tile(target.soc, [[np.zeros(300, "float16")] * 2], {"lr": 0.1, "beta": 1.5, "step": 2})
    assert not refused.ok
    assert "beta < 1" in refused.log
