"""The shipped cost model against published measurements, and against what no chip can do."""

import importlib
import itertools
import json
import math
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import npuplan
from npuplan import dtypes, resolve_target
from npuplan.calls import CostModel
from npuplan.hookspecs import hookimpl
from npuplan.registry import Registry, default_registry

NEEDS = ("arch.2201", "arch.3510", "arch.2002", "tool.profile", "op.Add", "op.MatMul", "op.Softmax", "op.Transpose")
pytestmark = pytest.mark.skipif(not all(map(default_registry().has, NEEDS)), reason="needs every first-party plugin")

SOCS = ["Ascend910B2", "Ascend910B4", "Ascend910_9362", "Ascend950PR_9579", "Ascend950DT_9582", "Ascend310P3"]


ROOT = Path(__file__).parents[1]
STOCK_ROWS = 1346  # of the two tables that the bindings are fitted on


@pytest.fixture(scope="module")
def benchmarks():
    """The modules of the accuracy benchmark, which are scripts and no package."""
    folder = ROOT / "benchmarks"
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        names = ("measured", "fitting", "scores", "shipped_values", "best_plans")
        yield SimpleNamespace(**{name: importlib.import_module(name) for name in names})
    for script in folder.glob("*.py"):
        sys.modules.pop(script.stem, None)


@pytest.fixture(scope="module")
def measured(benchmarks):
    return benchmarks.measured


def test_at_most_one_fitted_value_ships_for_every_eight_rows(benchmarks):
    values = []
    for path in ROOT.glob("plugins/arch/*/src/*/bindings.json"):
        configs = json.loads(path.read_text("utf-8"))
        if "timed" in configs[0]:
            values += benchmarks.shipped_values.names(configs[0]["npu_arch"], configs)
    assert 0 < len(values) <= STOCK_ROWS / 8


def test_each_published_add_tiling_is_within_15_percent(measured, shared):
    rows = [row for row in measured.example_rows(shared / "measurements") if row.op == "Add"]
    assert len(rows) == 10
    assert [row.plan().time_us for row in rows] == pytest.approx([row.duration_us for row in rows], rel=0.15)


def test_pinned_tilings_rank_as_measured_where_they_differ_by_a_tenth(measured, shared):
    timed = [(row, row.plan().time_us) for row in measured.example_rows(shared / "measurements")]
    pairs = [
        (fast, slow, predicted_fast < predicted_slow)
        for (fast, predicted_fast), (slow, predicted_slow) in itertools.permutations(timed, 2)
        if fast.problem == slow.problem and slow.duration_us > 1.1 * fast.duration_us
    ]
    assert len(pairs) >= 18
    assert [pair for pair in pairs if not pair[2]] == []


def test_the_shipped_bindings_fit_the_stock_rows_and_the_best_plan_is_never_slower(measured, shared):
    """These rows were fitted on, so this catches stale bindings; benchmarks/accuracy.py gives the honest error."""
    rows = measured.stock_rows(shared / "measurements")
    assert len(rows) == STOCK_ROWS
    errors = {}
    for row in rows[::3]:  # tracing every kernel takes over a minute
        stock = row.plan()
        # An inexact schedule of the vendor's competes only if it is pinned.
        pins = {"schedule": stock.schedule} if stock.kernel.why_inexact else {}
        (best,) = stock.job.plans(pins, row.cache)
        assert best.cycles <= stock.cycles - stock.overhead_cycles + 1, row
        assert stock.overhead_cycles >= -1e-6, row
        errors.setdefault(row.family, []).append(abs(stock.time_us / row.duration_us - 1))
    everything = np.concatenate(list(errors.values()))
    assert np.median(everything) <= 0.10
    assert everything.mean() <= 0.18
    assert {family: np.median(wrong) for family, wrong in errors.items() if np.median(wrong) > 0.2} == {}


@pytest.mark.parametrize(
    ("tiling", "slowdown", "reason"),
    [
        ({"cores": 2}, 1, "leaves cores idle"),
        ({"cores": 2}, 2, "Unexplained: we price the measured kernel too low"),
        ({"cores": 2}, 0.7, "Unexplained: we price the measured kernel too high"),
        (None, 1, "Unexplained: no schedule"),
    ],
)
def test_a_gain_has_a_reason_only_if_the_measured_kernel_is_priced_right(benchmarks, tiling, slowdown, reason):
    measured = benchmarks.measured
    inputs = ("float32:4194304",)
    time_us = slowdown * npuplan.plan("Abs", inputs, "Ascend910B2", cache="cold", tiling={"cores": 2}).time_us
    kind = measured.PINNED if tiling else measured.UNPINNED
    row = measured.Row(kind, "test", "elementwise", "Ascend910B2", "Abs", inputs, {}, "cold", time_us, tiling, "abs")
    (compared,) = benchmarks.best_plans.comparisons([row])
    assert reason in compared.reason
    if tiling:
        assert compared.price == pytest.approx(1 / slowdown)
        assert compared.price * compared.gain == pytest.approx(compared.ratio)


@pytest.fixture(scope="module")
def elementwise_fit(benchmarks, measured):
    if not measured.FOLDER.is_dir():
        pytest.skip("needs the measurements")
    rows = [row for row in measured.stock_rows(measured.FOLDER) if row.op in ("Add", "Mul", "Cast", "Sigmoid", "Gelu")]
    return benchmarks.fitting.Fit.of("2201", [row for row in rows if row.soc.startswith("Ascend910")])


def test_elementwise_rows_are_predicted_by_fits_that_never_saw_their_shapes(elementwise_fit):
    predicted, _ = elementwise_fit.predicted("shape")
    assert np.median(np.abs(predicted / elementwise_fit.model.measured - 1)) <= 0.12


def test_the_fit_predicts_what_a_plan_with_its_config_prints(elementwise_fit):
    fit = elementwise_fit
    targets = fit.targets
    printed = [row.plan(targets[row.soc]).time_us for row in fit.rows]
    assert fit.moves.any()
    assert printed == pytest.approx(fit.model.predict(fit.moves), rel=0.01)


def test_the_times_of_a_source_left_out_have_no_effect_on_its_prediction(elementwise_fit, monkeypatch):
    model = elementwise_fit.model
    left_out = elementwise_fit.groups("source") == "glm5-serving"
    before = model.fit(~left_out)
    monkeypatch.setattr(model, "measured", np.where(left_out, 7 * model.measured, model.measured))
    assert np.array_equal(model.fit(~left_out), before)
    assert not np.array_equal(model.fit(), before)


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_no_plan_beats_the_memory_bandwidth(soc, cache):
    chip = resolve_target(soc).soc
    for rows in (1 << 8, 1 << 12, 3 << 12, 1 << 14, 1 << 17):
        x = f"float16:{rows}x4096"
        for op, inputs, attrs in [("Add", [x, x], {}), ("Softmax", [x], {}), ("Transpose", [x], {"perm": [1, 0]})]:
            plan = npuplan.plan(op, inputs, soc, attrs=attrs, cache=cache)
            read, written = (
                sum(math.prod(t.shape) * dtypes.size(t.dtype) for t in side) for side in (plan.inputs, plan.outputs)
            )
            least = max(read + written - chip.memories["L2"], read if cache == "cold" else 0)
            assert plan.time_us >= least / chip.bandwidth_gbps / 1e3, plan


@pytest.mark.parametrize("soc", SOCS)
@pytest.mark.parametrize("size", [256, 2048, 8192])
def test_no_matmul_beats_the_cube(soc, size):
    chip = resolve_target(soc).soc
    plan = npuplan.plan("MatMul", [f"float16:{size}x{size}"] * 2, soc, cache="warm")
    assert plan.cycles >= size**3 / math.prod(chip.cube_shape("float16")) / chip.cube_cores


def test_calibration_says_where_the_figures_come_from():
    expected = {"Ascend910B2": "measured", "Ascend910_9362": "architecture", "Ascend950PR_9599": "architecture"}
    expected |= {"Ascend310P3": "measured", "Ascend310P1": "architecture"}
    assert {soc: resolve_target(soc).calibration for soc in expected} == expected
    unmeasured = [name for name in ("1001", "3002", "3003", "3113") if default_registry().has(f"arch.{name}")]
    assert {resolve_target(arch=name).calibration for name in unmeasured} <= {"none"}


def slow_record(soc, api, **fields):
    record = {**resolve_target(soc).params.api[api]["model_params"]["float16tofloat16"], **fields}
    return {"api_param_overrides": {api: {"model_params": {"float16tofloat16": record}}}}


@pytest.mark.parametrize(("soc", "suffix"), [("Ascend910B2", ""), ("Ascend950PR_9589", "V2")])
def test_every_kind_of_override_reaches_a_plan(soc, suffix):
    def pipes(stock=False, **maps):
        tiling = {} if stock else {"cores": 8, "tile": 4096, "buffers": 2}
        plan = npuplan.plan(
            "Abs", ["float16:1048576"], soc, tiling=tiling, stock=stock, config={"format_version": 1, **maps}
        )
        return {**plan.pipes, **plan.parts, "overhead": plan.overhead_cycles}

    plain = pipes()
    assert pipes(**slow_record(soc, "Abs", k=1.0))["V"] >= 1048576 / 8
    assert pipes(**slow_record(soc, "Store", a=1.0))["MTE3"] >= 2 * 1048576 / 8
    assert pipes(ascir_model_overrides={f"Abs{suffix}": f"Exp{suffix}"})["V"] > 2 * plain["V"]
    redirected = {"ascendc_model_overrides": {f"Load{suffix}": f"Store{suffix}"}}
    assert pipes(**redirected, **slow_record(soc, "Store", a=1.0))["MTE2"] >= 2 * 1048576 / 8
    assert pipes(chip_param_overrides={"read_efficiency": 0.1})["memory"] > 3 * plain["memory"]
    for scope in ("default", "Elementwise", "Abs"):
        assert pipes(True, stock_overrides={scope: {"setup_cycles": 1e6}})["overhead"] > 0.99e6


@pytest.mark.parametrize("formula", [lambda target, node: 1 / 0, lambda target, node: {"VEC": -1}])
def test_a_formula_that_fails_gives_an_error_and_no_plan(formula):
    class Plugin:
        @hookimpl
        def npuplan_register_cost_models(self):
            return [CostModel("Faulty", formula)]

    config = {"format_version": 1, "ascir_model_overrides": {"Abs": "Faulty"}}
    target = resolve_target("Ascend910B2", config=config, registry=Registry({"model.faulty": Plugin()}))
    for _ in range(2):
        with pytest.raises(npuplan.errors.CostError, match="Faulty"):
            npuplan.plan("Abs", ["float16:4096"], target=target)


@pytest.mark.parametrize("npu_arch", ["2201", "3510"])
def test_every_parameter_is_documented(npu_arch):
    page = (Path(__file__).parents[1] / "docs/reference/cost-parameters.md").read_text("utf-8")
    baseline = default_registry().arch(npu_arch).baseline
    assert [name for name in (*baseline["chip"], *baseline["stock"]["default"]) if f"`{name}`" not in page] == []


@pytest.mark.parametrize("soc", SOCS)
def test_a_plan_lies_inside_its_error_band(soc):
    plan = npuplan.plan("Exp", ["float16:1048576"], soc)
    low, high = plan.band_us
    assert low <= plan.time_us <= high
    assert low < high
