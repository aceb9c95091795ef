"""The calls that are read from a profile's rows, and from tables of runs."""

import dataclasses
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from profile_files import ROWS, TABLE, needs, planning, row, save, text

import npuplan
from npuplan_profile import analyze, read_runs
from npuplan_profile.pricing.runs import slots


def test_mindspores_dtypes_and_formats():
    found = slots("8,4,16,16;3;5;7", "FLOAT16_;INT32_;FLOAT_;INT_", "FRAC_NZ_;DEFAULT_;ND_;NCHW_", assumed := [])
    assert list(map(str, found)) == ["float16:64x128", "int32:3", "float32:5", "int32:7"]
    assert len(assumed) == 1


def test_slots():
    assumed = []
    found = slots("2,8,4,16,16;;;3,5", "FLOAT16;FLOAT;DT_UNDEFINED;INT8", "FORMAT_FRACTAL_NZ;ND;NULL;NCL", assumed)
    assert [tensor and str(tensor) for tensor in found] == ["float16:2x64x128", "float32", None, "int8:3x5"]
    assert assumed == ["FRACTAL_NZ float16:2x8x4x16x16 read as float16:2x64x128"]


def test_a_table_of_runs(tmp_path):
    [run] = read_runs(save(tmp_path, TABLE))
    assert dataclasses.astuple(run)[:6] == (
        "Softmax",
        (("float16", (8, 16), "ND"),),
        {"axis": 0},
        4.5,
        "cold",
        "Ascend910B2",
    )
    for old, new in (("4.5", "0"), ("8x16", "8y16"), (":0}", ":0"), (",,", ",hot,")):
        with pytest.raises(npuplan.InputError, match="line 2"):
            read_runs(save(tmp_path, TABLE.replace(old, new)))


@pytest.mark.parametrize(
    "added", ["合计,,,,,9", ",平均,,,,9", ",,,,,9", ",Max,,,,9", "Total,-,-,,,9", "910B2,Softmax Total,,,,9"]
)
def test_a_summary_row_is_never_a_run(tmp_path, added):
    assert read_runs(save(tmp_path, (TABLE + added).encode("gbk"))) == read_runs(save(tmp_path, TABLE))


@planning
def test_a_profile_as_runs(tmp_path):
    runs = read_runs(save(tmp_path))
    assert [(r.op, r.duration_us, r.calls, r.clock_mhz) for r in runs] == [
        ("Add", 26, 12, 1800),
        ("Add", 3.25, 1, 1800),
    ]


@planning
@settings(max_examples=100)
@given(st.data())
def test_any_operator_reads_any_slots_or_says_why_not(tmp_path_factory, data):
    shapes = st.lists(st.sampled_from(["0", "1", "2", "16", "128", "-1", str(2**40)]), max_size=5).map(",".join)
    tensors = st.tuples(
        shapes, st.sampled_from(["FLOAT16", "INT64", "DT_UNDEFINED"]), st.sampled_from(["ND", "FRACTAL_NZ"])
    )
    op = data.draw(st.sampled_from(npuplan.default_registry().names("op")))
    cells = [
        ";".join(part)
        for _ in range(2)
        for part in zip(*data.draw(st.lists(tensors, min_size=1, max_size=4)), strict=True)
    ]
    content = text([ROWS[0], [op, op, *ROWS[0][2:5], *cells, *ROWS[0][11:]]])
    result = analyze(save(tmp_path_factory.getbasetemp(), content, "fuzz.csv"), "910B2")
    assert all(each.reason or each.stock_us > 0 for each in result.kernels)


def test_the_measured_runs(shared):
    assert len(read_runs(shared / "measurements/kernels.csv")) == 603


@needs("arch.2201", "op.QuantBatchMatmul")
@pytest.mark.parametrize("has_reader", [False, True])
def test_an_absent_input_keeps_its_place(tmp_path, has_reader):
    installed = npuplan.default_registry()
    reader = (lambda inputs, outputs: (inputs, {})) if has_reader else None
    operator = dataclasses.replace(installed.operator("QuantBatchMatmul"), read_row=reader)
    registry = SimpleNamespace(has=installed.has, operator=lambda name: operator)
    cells = row("QuantBatchMatmul", 9)
    cells[5:11] = ['"64,128;128,64;64;;64"', "INT8;INT8;FLOAT;DT_UNDEFINED;INT32", "", '"64,64"', "FLOAT16", "ND"]
    [run] = read_runs(save(tmp_path, text([cells])), registry)
    assert run.inputs[3:] == (None, npuplan.Tensor("int32", (64,)))
    assert npuplan.plan(run.op, run.inputs, "910B2").inputs == run.inputs
