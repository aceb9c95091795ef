"""Products with pointwise steps after them, built by g++ and compared with numpy."""

import math

import numpy as np
import pytest

import npuplan
from npuplan import codegen

erf = np.vectorize(math.erf)
NUMPY = {"relu": lambda x: np.maximum(x, 0), "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2}
AXES = {"a": "mk", "b": "kn", "bias": "n", "residual": "mn", "gate": "mn", "rows": "m1"}
FORMULAS = {
    "relu(a @ b)": (),
    "a @ b * 0.5": (),
    "bias + a @ b": ("bias",),
    "a @ b + residual": ("residual",),
    "rows - gelu(a @ b + bias) * gate": ("rows", "bias", "gate"),
}
*SIMPLER_FORMULAS, RICHEST_FORMULA = FORMULAS
GROUPS = [
    pytest.param([RICHEST_FORMULA], id="richest"),
    pytest.param(SIMPLER_FORMULAS, id="simpler", marks=pytest.mark.emitted),
]
SHALLOW, DEEP = {"m": 37, "n": 80, "k": 48}, {"m": 19, "n": 16, "k": 16384}


def arrays_of(formula, extents):
    rng = np.random.default_rng(0)
    shapes = {name: [extents.get(axis, 1) for axis in AXES[name]] for name in ("a", "b", *FORMULAS[formula])}
    arrays = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    arrays["a"] /= math.sqrt(extents["k"])
    return {name: array.astype("float16") for name, array in arrays.items()}


def check(program, soc, formula, extents):
    """Gives the schedule that ran."""
    arrays = arrays_of(formula, extents)
    answer = program.run(soc, list(arrays.values()))
    wanted = eval(formula, NUMPY, {name: array.astype(float) for name, array in arrays.items()})
    np.testing.assert_allclose(answer.arrays[0], wanted, rtol=2e-3, atol=2e-3, err_msg=formula)
    return program.package.schedules[answer.key]


@pytest.mark.emitted
@pytest.mark.parametrize("soc", ["Ascend910B2", "Ascend950PR_9589"])
def test_static_packages(build, soc):
    target = npuplan.resolve_target(soc)
    cases = [(formula, extents) for formula in FORMULAS for extents in (SHALLOW, DEEP)]
    packages = [
        codegen.emit(expr=formula, inputs=arrays_of(formula, extents), target=target, name=f"Static{number}")
        for number, (formula, extents) in enumerate(cases)
    ]
    schedules = [check(program, target.soc, *case) for case, program in zip(cases, build(packages), strict=True)]
    assert schedules == ["tiles", "split_k"] * len(FORMULAS)


@pytest.mark.parametrize("formulas", GROUPS)
@pytest.mark.parametrize("soc", ["Ascend910B2", "Ascend950PR_9589"])
def test_dynamic_packages(build, soc, formulas):
    target = npuplan.resolve_target(soc)
    packages = []
    for number, formula in enumerate(formulas):
        operands = FORMULAS[formula]
        shapes = {name: ["1" if axis == "1" else "-1" for axis in AXES[name]] for name in ("a", "b", *operands)}
        inputs = {name: "float16:" + "x".join(shape) for name, shape in shapes.items()}
        packages.append(codegen.emit(expr=formula, inputs=inputs, target=target, name=f"Dynamic{number}"))
    for formula, program in zip(formulas, build(packages), strict=True):
        assert check(program, target.soc, formula, SHALLOW) == "tiles"
        assert check(program, target.soc, formula, DEEP) == "split_k"
