"""`calibration` and the error band are true of this kind of kernel on this chip, and equal chips get equal times."""

import csv
import itertools
import json

import pytest

import npuplan

NEEDS = ("arch.2201", "arch.3510", "arch.2002", "op.MatMul", "op.Gather", "op.Exp", "op.BatchMatMul")
pytestmark = pytest.mark.skipif(not all(map(npuplan.default_registry().has, NEEDS)), reason="needs the full set")
X = "float16:1024x1024"
INPUTS = {"MatMul": [X, X], "Add": [X, X], "Exp": [X], "Softmax": [X], "Gather": [X, "int32:64"]}


def plan(op, soc, **options):
    return npuplan.plan(op, INPUTS[op], soc, **options)


@pytest.mark.parametrize(
    ("op", "soc", "wanted"),
    [
        ("MatMul", "Ascend910B2", "measured"),
        ("MatMul", "Ascend910B3", "measured"),
        ("Softmax", "Ascend910B3", "architecture"),
        ("MatMul", "Ascend910_9381", "architecture"),
        ("MatMul", "Ascend950PR_9599", "architecture"),
        ("MatMul", "Ascend950PR_9579", "architecture"),  # only quantised products were timed there
        ("MatMul", "Ascend310P3", "none"),
        ("Exp", "Ascend310P3", "measured"),
        ("Exp", "Ascend910B2", "architecture"),
        ("Gather", "Ascend910B2", "architecture"),
        ("Gather", "Ascend950PR_9579", "none"),
    ],
)
def test_the_label_is_of_this_kind_of_kernel_on_this_chip(op, soc, wanted):
    planned = plan(op, soc)
    assert planned.calibration == wanted
    assert (planned.band_us is None) == (wanted == "none")


def test_each_timed_operator_is_measured_on_its_soc_and_on_no_other(shared):
    with (shared / "measurements" / "kernels.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    timed = {(row["op"], row["soc"]): row for row in rows}
    for (op, soc), row in timed.items():
        if op in INPUTS:
            assert (
                npuplan.plan(op, row["inputs"].split(), soc, attrs=json.loads(row["attrs"])).calibration == "measured"
            )
    for op, soc in itertools.product(("MatMul", "Softmax"), {row["soc"] for row in rows}):
        assert (plan(op, soc).calibration == "measured") == ((op, soc) in timed)


@pytest.mark.parametrize("resized", [{"cores": 8}, {"ub_size": 65536}, {"clock_mhz": 900}])
def test_a_resized_chip_was_not_timed(resized):
    assert plan("Softmax", "Ascend910B2", **resized).calibration == "architecture"


def test_a_hand_written_kernel_takes_no_credit_from_its_name():
    k = npuplan.Builder("Add", "Ascend910B2")
    k.DataCopy(k.buf("ub", "float16", 64), k.input("x", "float16", 64), 64)
    planned = npuplan.plan(k.finish(), soc="Ascend910B2", config={"format_version": 1, "calibration": "measured"})
    assert (planned.calibration, planned.band_us) == ("none", None)


def test_a_config_without_timed_covers_the_paradigms_of_its_bands():
    config = {"format_version": 1, "calibration": "measured", "error_band": {"Reduction": [0.9, 1.1]}}
    assert plan("Softmax", "Ascend950PR_9599", config=config).calibration == "measured"
    assert plan("MatMul", "Ascend950PR_9599", config=config).calibration == "architecture"


def test_a_fit_on_one_operator_says_less_of_its_paradigm_and_nothing_of_others():
    config = {"format_version": 1, "calibration": "measured", "timed": {"Contraction": ["BatchMatMul"]}}
    assert plan("MatMul", "Ascend310P3", config=config).calibration == "architecture"
    assert plan("Gather", "Ascend310P3", config=config).calibration == "none"


def test_socs_with_the_same_hardware_have_the_same_parameters():
    groups = {}
    for soc in npuplan.default_registry().socs():
        on_chip = sorted((name, size) for name, size in soc.memories.items() if name != "GM")
        hardware = (soc.npu_arch, soc.vector_cores, soc.cube_cores, soc.clock_mhz, soc.bandwidth_gbps, *on_chip)
        params = npuplan.resolve_target(soc.name, soc.npu_arch).params
        groups.setdefault(hardware, {})[soc.name] = (params.api, params.instructions, params.chip, params.stock)
    assert any({"Ascend910B2", "Ascend910_9381", "Ascend910_9382"} <= group.keys() for group in groups.values())
    for group in groups.values():
        first, *others = group
        assert [name for name in others if group[name] != group[first]] == []


def test_the_same_hardware_gets_the_same_stock_time():
    inputs = ["float16:4096x1x128", "float16:4096x128x64"]
    one, other = (npuplan.plan("BatchMatMul", inputs, soc, stock=True) for soc in ("910_9381", "910_9382"))
    assert one.time_us == other.time_us
