"""Pointwise steps after a product: simulated without auto-sync, and compared with numpy in float64."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan

registry = npuplan.default_registry()
NEEDED = ("tool.sim", "arch.2201", "arch.3510", "arch.3002", "arch.3003", "arch.2002", "arch.1001")
pytestmark = pytest.mark.skipif(not all(map(registry.has, NEEDED)), reason=f"needs the plugins {NEEDED}")

A2, A5 = "Ascend910B2", "Ascend950PR_9579"
OLDER = ["Ascend310B1", "Ascend310P3", "Ascend910A"]
SMALL_TILES = {"base_m": 48, "base_n": 80, "cores": 1}
erf = np.vectorize(math.erf)
NUMPY = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + erf(x / math.sqrt(2))) / 2,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    **{name: getattr(np, name) for name in ("exp", "where", "maximum", "minimum")},
}
FORMULAS = {
    "relu(a @ b)": {},
    "a @ b * 0.5": {},
    "bias + a @ b": {"bias": "n"},
    "a @ b + residual": {"residual": "mn"},
    "gelu(a @ b + bias) * gate": {"bias": "n", "gate": "mn"},
}


def arrays_of(axes, dtype="float16", **extents):
    """One array for each name. `axes` spells its shape, with a letter or 1 for each axis."""
    rng = np.random.default_rng(0)
    shapes = {name: [extents.get(axis, 1) for axis in letters] for name, letters in axes.items()}
    return {name: rng.uniform(-1, 1, shape).astype(dtype) for name, shape in shapes.items()}


def check(formula, arrays, soc, tiling=None):
    plan = npuplan.plan(expr=formula, inputs=arrays, soc=soc, tiling=tiling)
    result = npuplan.sim.run(plan, list(arrays.values()), auto_sync=False)
    assert result.ok, f"{formula} {plan.schedule} {dict(plan.tiling)}\n{result}"
    wanted = eval(formula, NUMPY, {name: array.astype(float) for name, array in arrays.items()})
    assert result.outputs[0].shape == wanted.shape
    np.testing.assert_allclose(result.outputs[0].astype(float), wanted, rtol=2e-3, atol=2e-3, err_msg=formula)
    return plan


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("soc", [A2, A5])
@pytest.mark.parametrize("tiling", [{}, {"schedule": "tiles", **SMALL_TILES}, {**SMALL_TILES, "splits": 3, "cores": 2}])
def test_common_fusions(formula, soc, tiling):
    check(formula, arrays_of({"a": "mk", "b": "kn", **FORMULAS[formula]}, m=67, n=131, k=97), soc, tiling)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("soc", OLDER)
def test_common_fusions_on_older_chips(formula, soc):
    check(formula, arrays_of({"a": "mk", "b": "kn", **FORMULAS[formula]}, m=67, n=144, k=48), soc, SMALL_TILES)


OPERANDS = st.sampled_from(["1", "n", "1n", "m1", "mn", "q11", "q1n", "qm1", "qmn", "p1mn", "pq1n", "p111"])
TWO_OPERANDS = [
    "x - a @ b - y",
    "(a @ b - x) / (y + 2)",
    "x / (exp(a @ b * 0.1) + 1) * y",
    "maximum(x, a @ b) + minimum(a @ b, y)",
    "a @ b * (x * y)",
    "where(x > 0, a @ b, y)",
    "(a @ b + x) * (a @ b) * sigmoid(y) + x",
]


@pytest.mark.parametrize("soc", [A2, A5, *OLDER])
@pytest.mark.parametrize("formula", TWO_OPERANDS)
@settings(max_examples=6)
@given(data=st.data(), x=OPERANDS, y=OPERANDS)
def test_operands_of_every_broadcast_kind(soc, formula, data, x, y):
    if soc == "Ascend910A" and "where" in formula:
        pytest.skip("1001 cannot compare with a constant, in any kernel")
    a, b = data.draw(st.sampled_from([("mk", "kn"), ("qmk", "kn"), ("qmk", "qkn"), ("p1mk", "qkn")]))
    m = data.draw(st.sampled_from([1, 19, 50]))
    n = 80 if soc in OLDER else data.draw(st.sampled_from([1, 37, 80]))
    arrays = arrays_of({"a": a, "b": b, "x": x, "y": y}, p=2, q=3, m=m, n=n, k=32)
    schedule = "tiles" if soc in OLDER else data.draw(st.sampled_from(["tiles", "split_k"]))
    check(formula, arrays, soc, {"schedule": schedule, "cores": 1})


@pytest.mark.parametrize("soc", [A2, A5, "Ascend310B1", "KirinX90"])
def test_integer_sums_and_operands(soc):
    rng = np.random.default_rng(0)
    shapes = {"a": (40, 64), "b": (64, 70), "rows": (40, 1), "columns": (70,), "one": (1,), "all": (40, 70)}
    arrays = {
        name: rng.integers(-9, 9, shape, "int8" if name in ("a", "b") else "int32") for name, shape in shapes.items()
    }
    check("maximum(rows - a @ b * columns, one) + all", arrays, soc)


@pytest.mark.parametrize("soc", [A2, A5])
def test_a_factor_may_be_an_operand_and_k_may_be_zero(soc):
    check("a @ b + a", arrays_of({"a": "mk", "b": "kk"}, m=35, k=70), soc)
    empty = arrays_of({"a": "qmk", "b": "qkn", "residual": "mn"}, q=2, m=300, n=37, k=0)
    assert check("exp(a @ b) + residual", empty, soc).schedule == "empty"


@pytest.mark.parametrize("soc", [A2, A5])
def test_the_cube_works_alone_where_the_bias_table_and_fixpipe_suffice(soc):
    def core(formula, **operands):
        inputs = {"a": "float16:256x64", "b": "float16:64x256", **operands}
        plan = npuplan.plan(expr=formula, inputs=inputs, soc=soc, tiling={"schedule": "tiles"})
        return plan.job.kernels[plan.tiling_key].core

    assert core("a @ b") == core("x + a @ b", x="float16:256") == "cube"
    assert core("x + a @ b", x="float16:256x1") == core("x - a @ b", x="float16:256") == "mix"


def test_more_operands_get_smaller_bands_until_ub_is_full():
    def residuals(count):
        operands = {f"r{number}": "mn" for number in range(count)}
        return " + ".join(["a @ b", *operands]), arrays_of({"a": "mk", "b": "kn", **operands}, m=40, n=256, k=16)

    check(*residuals(12), A2, {"base_m": 48, "base_n": 256})
    assert check(*residuals(19), A2).schedule == "tiles"  # split_k needs one more band, and does not fit
    assert len(check(*residuals(24), A2).kernels) == 2
