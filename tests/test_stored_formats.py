"""Files as a release wrote them. They are never edited: a later format must open them, or migrate them."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import npuplan
from npuplan.cli import main

STORED = Path(__file__).with_name("stored")
pytestmark = pytest.mark.skipif(
    not all(map(npuplan.default_registry().has, ("arch.3510", "op.Abs"))), reason="needs the full set"
)


@pytest.mark.parametrize("file", sorted(STORED.glob("*/*.json")), ids=lambda file: f"{file.parent.name}/{file.name}")
def test_a_stored_file_still_opens_as_its_kind(file):
    result = CliRunner().invoke(main, ["check", str(file)])
    assert f"a valid {file.stem} file" in result.stdout, result.output


def test_a_stored_config_still_takes_effect():
    where = {"soc": "Ascend950PR_9589", "config": STORED / "1/perf-config.json"}
    assert npuplan.api_cost("Abs", "float16", (1000,), **where)["VEC"] == pytest.approx(32)
    plan = npuplan.plan("Abs", ["float16:1000"], **where)
    assert plan.band_us == pytest.approx((0.9 * plan.time_us, 1.2 * plan.time_us))
    assert plan.parts["launch"] >= 3000


CALIBRATED = STORED / "1-calibrated/perf-config.json"  # `calibrate` wrote it for made-up times of a slower chip


@pytest.mark.skipif(not all(map(npuplan.default_registry().has, ("op.MatMul", "op.Softmax"))), reason="needs them")
@pytest.mark.parametrize(
    ("op", "inputs"),
    [("Add", ["float16:1024x4096"] * 2), ("Softmax", ["float32:1024x1024"]), ("MatMul", ["float16:4096x4096"] * 2)],
)
def test_a_calibrated_config_still_slows_its_kernels_and_gives_their_band(op, inputs):
    usual, slower = (npuplan.plan(op, inputs, "Ascend910B3", stock=True, config=each) for each in (None, CALIBRATED))
    assert slower.time_us > 1.15 * usual.time_us
    assert slower.calibration == "measured"
    assert slower.band_us == pytest.approx((0.956 * slower.time_us, 1.061 * slower.time_us))


@pytest.mark.skipif(not npuplan.default_registry().has("op.Softmax"), reason="needs op.Softmax")
def test_an_operator_takes_its_stored_overheads_whatever_the_bindings_give_it():
    config = json.loads(CALIBRATED.read_text())
    with_them = npuplan.plan("Softmax", ["float32:1024x1024"], "Ascend910B3", stock=True, config=config)
    config["stock_overrides"]["Softmax"] = dict.fromkeys(config["stock_overrides"]["Softmax"], 0)
    without = npuplan.plan("Softmax", ["float32:1024x1024"], "Ascend910B3", stock=True, config=config)
    assert with_them.overhead_cycles > without.overhead_cycles


@pytest.mark.skipif(not npuplan.default_registry().has("op.Softmax"), reason="needs op.Softmax")
def test_a_calibrated_config_does_not_pay_twice_for_the_start_of_its_kernels():
    later_terms = dict.fromkeys(("tiling_setup_cycles", "tiling_read_cycles", "warm_block_cycles"), 5000)
    below = {"format_version": 1, "stock_overrides": {"default": later_terms}}
    stored = json.loads(CALIBRATED.read_text())

    def cycles(*configs):
        return npuplan.plan("Softmax", ["float32:64x1024"], "910B3", stock=True, cache="warm", config=configs).cycles

    assert cycles(below, stored) == cycles(stored) < cycles(below)
