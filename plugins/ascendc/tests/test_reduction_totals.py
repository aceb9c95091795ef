"""Reduction kernels that read parts of rows, pick by an index, or also reduce across the rows."""

import numpy as np
import pytest

import npuplan
from npuplan.graph import reduce

sim = pytest.importorskip("npuplan_sim")
A2 = "Ascend910B4"
V35 = "Ascend950PR_9579"
GRAD = "float16:2x9x150 float16:2x9x150 float32:2x9 float16:150"
CHUNKS = {"cores": 2, "columns": 64}


def plan(op, inputs, soc=A2, **options):
    registry = npuplan.default_registry()
    if not all(map(registry.has, (f"op.{op}", "arch.2201", "arch.3510", "arch.2002"))):
        pytest.skip(f"needs {op} and three architectures")
    return npuplan.plan(op, inputs.split(), soc=soc, **options)


def check(planned, arrays=None):
    result = sim.run(planned, arrays, auto_sync=False)
    assert result.ok, f"{planned.schedule} {dict(planned.tiling)}\n{result}"


@pytest.mark.parametrize(
    ("op", "inputs", "soc", "tiling"),
    [
        ("RmsNormGrad", GRAD, A2, {"schedule": "rows", "cores": 2, "rows": 4}),
        ("RmsNormGrad", GRAD, A2, {"schedule": "streamed_row", **CHUNKS}),
        ("RmsNormGrad", GRAD, V35, {"schedule": "streamed_rows", "rows": 4, **CHUNKS}),
        ("CrossEntropyLoss", "bfloat16:150x3 int64:150 float32:3", A2, {"schedule": "packed", "cores": 2}),
        ("CrossEntropyLoss", "float16:2x7x70 int32:2x70", V35, {"schedule": "columns", "cores": 3}),
        ("DequantSwigluQuant", "int32:3x262 float32:262 float32:3", A2, {"schedule": "streamed_row", **CHUNKS}),
    ],
)
def test_a_core_takes_several_tiles_with_tails(op, inputs, soc, tiling):
    check(plan(op, inputs, soc, tiling=tiling))


def test_no_rows_give_a_zero_gradient():
    check(plan("RmsNormGrad", "float16:0x70 float16:0x70 float32:0x1 float16:70"))


def test_a_formula_takes_slices_and_a_total():
    def formula(x):
        return reduce("max", reduce("mean", x[:, 3:40] * x[:, 50:87], 1), 0)

    check(npuplan.plan(formula, ["float32:21x90"], soc=A2, tiling={"schedule": "rows", "cores": 2}))


def test_a_vocabulary_beyond_ub_is_streamed():
    assert plan("CrossEntropyLoss", "bfloat16:4096x151936 int64:4096").schedule.startswith("streamed")


def test_a_target_outside_the_classes_is_reported():
    planned = plan("CrossEntropyLoss", "float32:2x5 int64:2")
    with pytest.raises(npuplan.InputError, match="from 0 to 4"):
        sim.run(planned, [np.zeros((2, 5), np.float32), np.array([1, 5])])


def test_totals_need_cores_that_can_wait_for_each_other():
    with pytest.raises(npuplan.UnsupportedError, match="SyncAll"):
        plan("RmsNormGrad", "float16:4x64 float16:4x64 float32:4x1 float16:64", "Ascend310P3")


def test_a_gradient_beyond_ub_is_refused_for_its_totals():
    with pytest.raises(npuplan.Error, match="my_totals"):
        plan("RmsNormGrad", "float16:4x65536 float16:4x65536 float32:4 float16:65536")


@pytest.mark.parametrize("p", [float("inf"), "-inf", 0])
def test_orders_that_are_not_sums_of_powers(p):
    x = np.array([[0, -3, 2], [1, 4, -5]], np.float32)
    planned = plan("LpNorm", "float32:2x3", attrs={"p": p, "axes": [1]})
    (norms,) = sim.run(planned, [x]).outputs
    np.testing.assert_array_equal(norms, np.linalg.norm(x, float(p), axis=1))
