import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

import npuplan
from npuplan import resolve_target
from npuplan.cli import main
from npuplan.registry import default_registry
from npuplan_profile import calibrate
from npuplan_profile.calibration.scaffold import SCAFFOLD
from npuplan_profile.pricing.runs import Run

NEEDS = ("arch.2201", "arch.3510", "op.Add", "op.Exp", "paradigm.Elementwise")
pytestmark = pytest.mark.skipif(not all(map(default_registry().has, NEEDS)), reason=f"needs {', '.join(NEEDS)}")

SOC = "Ascend910B3"
SIZES = [int(size) for size in np.geomspace(500, 3e8, 30)]


def timed(path, target, noise=0.03, outliers=0):
    """A table of the stock times that `target` predicts, with noise."""
    rng = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["op", "inputs", "duration_us"])
        for i, size in enumerate(SIZES):
            for op, inputs in (("Add", [f"float16:{size}"] * 2), ("Exp", [f"float32:{size}"])):
                time = npuplan.plan(op, inputs, stock=True, target=target).time_us * rng.lognormal(0, noise)
                table.writerow([op, " ".join(inputs), time * (8 if outliers and i % 10 == 3 else 1)])
    return path


def changed(soc, **maps):
    return resolve_target(soc, config={"format_version": 1, **maps})


def test_known_parameters_are_recovered_from_noisy_timings_with_outliers(tmp_path):
    chip = resolve_target(SOC).params.chip
    truth = {"read_efficiency": 0.6 * chip["read_efficiency"], "block_cycles": 5 * chip["block_cycles"]}
    result = calibrate(timed(tmp_path / "runs.csv", changed(SOC, chip_param_overrides=truth), outliers=True), SOC)
    found = result.config["chip_param_overrides"]
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=0.1)
    assert result.after.median < 0.05 < 0.3 < result.before.median
    assert len(result.changes) <= 8
    assert resolve_target(SOC, config=result.config).calibration == "measured"
    assert result.config["timed"] == result.timed
    assert npuplan.plan("BatchMatMul", ["float16:2x64x64"] * 2, SOC, config=result.config).calibration == "architecture"


def test_a_vector_coefficient_is_recovered_and_unused_ones_are_left_alone(tmp_path):
    slow = {"Exp": {"model_params": {"float32tofloat32": {"k": 0.9, "b": 28.0376}}}}
    result = calibrate(timed(tmp_path / "runs.csv", changed(SOC, api_param_overrides=slow)), SOC)
    found = result.config["api_param_overrides"]
    assert found["Exp"]["model_params"]["float32tofloat32"]["k"] == pytest.approx(0.9, rel=0.1)
    assert list(found["Exp"]["model_params"]) == ["float32tofloat32"]
    assert "Div" not in found


def test_a_unit_so_slow_that_it_becomes_the_bottleneck_is_found(tmp_path):
    slow = {"Add": {"model_params": {"float16tofloat16": {"k": 0.6, "b": 22.2173}}}}
    result = calibrate(timed(tmp_path / "runs.csv", changed(SOC, api_param_overrides=slow)), SOC)
    found = result.config["api_param_overrides"]["Add"]["model_params"]["float16tofloat16"]
    assert found["k"] == pytest.approx(0.6, rel=0.1)


def run(*arguments):
    return CliRunner().invoke(main, ["calibrate", *map(str, arguments)])


def test_timings_that_the_model_already_predicts_write_nothing(tmp_path):
    result = run(timed(tmp_path / "runs.csv", resolve_target(SOC), noise=0), "--soc", SOC, "-o", tmp_path / "perf.json")
    assert (result.exit_code, (tmp_path / "perf.json").exists()) == (1, False)
    assert "nothing was written" in result.output


@pytest.mark.skipif(not default_registry().has("tool.scaffold"), reason="needs tool.scaffold")
def test_a_soc_that_is_not_installed_gets_a_config_that_binds_it(tmp_path):
    like, config = "Ascend950PR_9599", tmp_path / "perf.json"
    runs = timed(tmp_path / "runs.csv", changed(like, chip_param_overrides={"read_efficiency": 0.4}))
    assert "--like" in run(runs, "--soc", "Acme1", "-o", config).output
    result = run(runs, "--soc", "Acme1", "--like", like, "-o", config, "--json")
    written = json.loads(config.read_text())
    assert json.loads(result.stdout)["config"] == written
    assert (written["npu_arch"], written["soc_versions"]) == ("3510", ["Acme1"])
    assert written["chip_param_overrides"]["read_efficiency"] == pytest.approx(0.4, rel=0.1)


def test_the_config_that_it_started_from_is_carried_along(tmp_path):
    given = {"format_version": 1, "stock_overrides": {"Softmax": {"setup_cycles": 123}}}
    runs = timed(tmp_path / "runs.csv", changed(SOC, chip_param_overrides={"read_efficiency": 0.4}))
    assert calibrate(runs, SOC, config=given).config["stock_overrides"]["Softmax"] == {"setup_cycles": 123}


def test_too_few_rows_are_refused_with_the_reason_that_others_were_skipped(tmp_path):
    runs = tmp_path / "runs.csv"
    runs.write_text(f"op,inputs,soc,duration_us\nExp,float16:64,{SOC},2\nExp,float16:64,Ascend910B1,2\n")
    result = run(runs, "--soc", SOC, "-o", tmp_path / "perf.json")
    assert result.exit_code == 2
    assert "at least 5 shapes" in result.output
    assert "measured on Ascend910B1" in result.output


def test_an_existing_config_is_not_overwritten(tmp_path):
    (config := tmp_path / "perf.json").write_text("mine")
    result = run(tmp_path / "runs.csv", "--soc", SOC, "-o", config)
    assert (result.exit_code, config.read_text()) == (2, "mine")
    assert "--force" in result.output


def slower_runs(op, shapes, factor=1.0, calls=1):
    """Runs that take longer than the stock times of today."""
    plans = [npuplan.plan(op, inputs, SOC, stock=True, cache="warm") for inputs in shapes]
    return [Run(op, plan.inputs, {}, plan.time_us * factor, calls=calls) for plan in plans]


def product(rows, width=4096):
    return [f"float16:{rows}x4096", f"float16:4096x{width}"]


def time_of(op, inputs, config=None):
    return npuplan.plan(op, inputs, SOC, stock=True, cache="warm", config=config).time_us


@pytest.mark.skipif(not default_registry().has("op.MatMul"), reason="needs op.MatMul")
def test_a_fit_on_decode_leaves_prefill_and_other_paradigms_alone_and_a_second_fit_keeps_it():
    decode = [product(rows, width) for rows in (1, 8, 16) for width in (1024, 4096, 16384)]
    config = calibrate(slower_runs("MatMul", decode, factor=1.5), SOC).config
    assert time_of("MatMul", product(4), config) == pytest.approx(1.5 * time_of("MatMul", product(4)), rel=0.1)
    for op, inputs in (("MatMul", product(2048)), ("Exp", ["float16:4096x4096"])):
        assert time_of(op, inputs, config) == time_of(op, inputs)

    vectors = [[f"float32:{size}"] for size in SIZES[::4]]
    both = calibrate(slower_runs("Exp", vectors, factor=2), SOC, config=config).config
    assert time_of("Exp", vectors[3], both) > 1.5 * time_of("Exp", vectors[3])
    assert time_of("MatMul", product(4), both) == time_of("MatMul", product(4), config)
    assert time_of("MatMul", product(2048), both) == time_of("MatMul", product(2048))


def test_a_fit_that_mends_the_long_kernels_is_kept_although_the_median_rises():
    """Memory bounds both groups, so no fit can slow one alone."""
    short = slower_runs("Exp", [[f"float32:{int(size)}"] for size in np.geomspace(1e8, 2e8, 12)])
    long = slower_runs("Exp", [[f"float32:{int(size)}"] for size in np.geomspace(4e9, 8e9, 6)], factor=2)
    result = calibrate(short + long, SOC)
    assert result.after.median > result.before.median
    assert result.after.time_weighted < result.before.time_weighted
    assert result.config is not None


def test_the_error_is_weighted_by_the_time_of_all_calls():
    runs = slower_runs("Exp", [[f"float32:{size}"] for size in SIZES[:10:2]])
    often = slower_runs("Exp", [["float32:4096"]], factor=2, calls=10**6)
    assert calibrate(runs + often, SOC).before.time_weighted == pytest.approx(0.5, abs=0.001)


@pytest.mark.skipif(not default_registry().has("tool.scaffold"), reason="needs tool.scaffold")
def test_a_new_socs_plugin_covers_what_its_config_does():
    like = "Ascend950PR_9599"
    limited = {"format_version": 1, "chip_param_overrides": {"launch_cycles": 90000}, "covers": {"Broadcast": {}}}
    files = SCAFFOLD.load(default_registry()).new_soc("Acme1", like=like, config=limited).files
    (binding,) = (json.loads(text) for name, text in files.items() if name.endswith("perf.json"))
    target = resolve_target("Acme1", "3510", config=binding, cores=8, ub_size=131072)
    covered = npuplan.plan("Add", ["float16:64x64", "float16:64x1"], target=target)
    other = npuplan.plan("Exp", ["float16:64"], target=target)
    assert covered.job.target.params.chip["launch_cycles"] == 90000
    assert other.job.target.params.chip == resolve_target(like).params.chip
