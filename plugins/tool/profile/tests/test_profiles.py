import contextlib
import csv
import dataclasses
import io
import json
import re
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import npuplan
from npuplan.cli import main
from npuplan.registry import Registry
from npuplan_profile import analyze, read_profile, read_runs
from npuplan_profile.pricing.runs import slots

COLUMNS = (
    "Name,Type,Accelerator Core,Duration(us),Block Dim,Input Shapes,Input Data Types,Input Formats,"
    "Output Shapes,Output Data Types,Output Formats,aiv_time(us),aiv_total_cycles,aiv_vec_time(us),aiv_mte2_time(us)"
)
HEADER = COLUMNS.split(",")


def needs(*entry_points):
    present = all(map(npuplan.default_registry().has, entry_points))
    return pytest.mark.skipif(not present, reason=f"needs {', '.join(entry_points)}")


planning = needs("arch.2201", "arch.3510", "op.Add")


def row(op, time, shape="4096,1024", core="AI_VECTOR_CORE", blocks=48, clock=1800, vec=0.1, mte2=0.9, out=None):
    tensors = [f'"{shape};{shape}"', "DT_BF16;DT_BF16", "ND;NCHW", f'"{out or shape}"', "DT_BF16", "ND"]
    counters = [f"{time:.3f}", str(round(time * blocks * clock)), f"{time * vec:.3f}", f"{time * mte2:.3f}"]
    return [f"{op}_1", op, core, f"{time:.3f}", str(blocks), *tensors, *counters]


# More calls than are sampled, so that both the careful and the quick path read some.
ROWS = [
    *(row("Add", 20.5 + i) for i in range(12)),
    row("Add", 3.25, "128", blocks=1),
    *[row("Mystery", 1892.92)] * 10,
    row("Cast", 100, core="AI_CPU", blocks=1),
    row("Dropout", 50, core="DSA_SQE", blocks=1),
    ["hcom_allReduce__0", "hcom_allReduce_", "HCCL", "7000.5", "0", *["N/A"] * 10],
]
TOTAL = 312 + 3.25 + 18929.2 + 100 + 50 + 7000.5


def text(rows=ROWS, header=HEADER, number=str, **dialect):
    out = io.StringIO()
    body = ([number(cell) if re.fullmatch(r"\d+\.\d+", cell) else cell for cell in each] for each in rows)
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows([header, *body])
    return out.getvalue()


def save(folder, content=None, name="kernel_details.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    content = text() if content is None else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def comma(cell):
    return cell.replace(".", ",")


def test_rows_are_gathered_into_distinct_kernels(tmp_path):
    profile = read_profile(save(tmp_path))
    add = profile.kernels[0]
    assert (add.calls, add.total_us, add.median_us, add.input_shapes) == (12, 312, 26, "4096,1024;4096,1024")
    assert [kernel.kind for kernel in profile.kernels] == [*["compute"] * 3, "ai_cpu", "other", "communication"]
    assert (profile.rows, profile.clock_mhz, profile.vector_cores, profile.cube_cores) == (26, 1800, 48, None)


VARIANTS = {
    "bom and crlf": "\ufeff" + text(lineterminator="\r\n"),
    "semicolons and decimal commas": text(delimiter=";", number=comma),
    "quoted decimal commas": text(number=comma),
    "thousands": text(number=lambda cell: f"{float(cell):,}"),
    "european thousands": text(delimiter=";", number=lambda c: f"{float(c):,}".translate({44: ".", 46: ","})),
    "tabs": text(delimiter="\t"),
    "all quoted": text(quoting=csv.QUOTE_ALL),
    "upper-case header": text(header=[cell.upper() for cell in HEADER]),
    "title in gbk": "性能数据,,\n\n".encode("gbk") + text().encode(),
    "utf-16": text().encode("utf-16"),
    "separator hint": "sep=;\n" + text(delimiter=";"),
    "empty rows": text([[], *ROWS[:10], [""] * 15, *ROWS[10:], []]),
    "totals, units and a second header": text(
        [["", "", "", "us", *[""] * 7, "us"], *ROWS, HEADER, ["Total", "", "", "9"]]
    ),
    "trailing separators": text([[*each, ""] for each in ROWS]),
    "columns reversed": text([each[::-1] for each in ROWS], HEADER[::-1]),
    "unsplit cores": text(
        header=[*HEADER[:11], "aicore_time(us)", "total_cycles", "vec_exe_time(us)", "mte2_exe_time(us)"]
    ),
    "insight in chinese": text(
        header=[
            "名称",
            "类型",
            "加速器核",
            "时长(μs)",
            "Block数量",
            "输入Shapes",
            "输入数据类型",
            "输入格式",
            *HEADER[8:],
        ]
    ).encode("gbk"),
    "op_summary": text(header=["Op Name", "OP Type", "Task Type", "Task Duration(us)", "Block Num", *HEADER[5:]]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_everyday_variants_read_as_the_clean_file(tmp_path, variant):
    clean = read_profile(save(tmp_path))
    assert read_profile(save(tmp_path, VARIANTS[variant])) == clean


def test_a_kernel_is_not_taken_for_a_total_or_a_note(tmp_path):
    assert read_profile(save(tmp_path, text([[name, *ROWS[0][1:]] for name in ("Sum", "#1")]))).rows == 2


def summary(*cells, rest=""):
    return [*cells, "26395.95", *[rest] * 11]


SUMMARIES = [
    *(summary(label, "", "") for label in ("合计", "总计:", "平均", "Total", "Average", "Sum", "Total time (us)", "")),
    summary("前向", "", ""),
    summary("", "Add 汇总", ""),
    summary("", "Add", ""),
    summary("", "", "AI_VECTOR_CORE"),
    summary("Subtotal", "Add", "AI_VECTOR_CORE"),
    summary("Mean", "N/A", "N/A", rest="N/A"),
    summary("Total", "Total", "Total", rest="Total"),
    summary("0", "0", "0", rest="0"),
    summary("Average", "#DIV/0!", "#DIV/0!", rest="#DIV/0!"),
    summary("Add_1Add_1", "AddAdd", "AI_VECTOR_COREAI_VECTOR_CORE", rest="NDND"),
    ["合计", "", "", "9"],
]


@pytest.mark.parametrize("encoding", ["utf-8", "gbk"])
@pytest.mark.parametrize("added", SUMMARIES, ids=lambda cells: ascii(cells[:3]))
def test_a_summary_row_is_never_a_kernel(tmp_path, added, encoding):
    clean = read_profile(save(tmp_path))
    content = text([added, *ROWS[:11], added, *ROWS[11:], added])
    assert read_profile(save(tmp_path, content.encode(encoding))) == clean


@pytest.mark.parametrize(
    "kernel",
    [
        *([name, name, *ROWS[0][2:]] for name in ("Total", "Mean", "合计")),
        ["Sum", "ReduceSum", "AI_VECTOR_CORE", "7", *[""] * 11],
        ["total", "total", "AI_VECTOR_CORE", "7", *[""] * 11],
        ["total_norm_kernel", "Triton", "", "7", *[""] * 11],
        ["Average", "Triton", "MIX_AIV", "7", *["N/A"] * 11],
        ["trans_TransData_0", "N/A", "N/A", "7", *["N/A"] * 11],
    ],
    ids=lambda cells: ascii(cells[:3]),
)
def test_a_kernel_is_never_a_summary(tmp_path, kernel):
    content = text([[*each, "1.5"] for each in (ROWS[0], kernel)], [*HEADER, "Start Time(us)"])
    assert read_profile(save(tmp_path, content)).rows == 2


def test_a_row_that_may_be_either_is_refused(tmp_path):
    with pytest.raises(npuplan.InputError, match="line 28: 'forward' has a time but no core or shapes"):
        read_profile(save(tmp_path, text([*ROWS, summary("forward", "", "")])))


@pytest.mark.parametrize("calls", [1, 10_000])
def test_gbk_reads_like_utf8_in_a_file_of_any_size(tmp_path, calls):
    content = text([*[ROWS[0]] * calls, ["算子", "自定义", *ROWS[0][2:]]])
    profile = read_profile(save(tmp_path, content.encode("gbk")))
    assert (profile.kernels[1].name, profile.kernels[1].type) == ("算子", "自定义")
    assert profile == read_profile(save(tmp_path, content))


def test_a_large_utf16_file_is_refused(tmp_path):
    with pytest.raises(npuplan.InputError, match="UTF-8"):
        read_profile(save(tmp_path, text(ROWS * 200).encode("utf-16")))


def test_a_blank_cell_is_not_a_zero(tmp_path):
    blank = [*ROWS[0][:3], "", *ROWS[0][4:11], *[""] * 4]
    never = ["Idle", "Idle", *blank[2:]]
    path = save(tmp_path, text([ROWS[0], blank, never]))
    add, idle = analyze(path).kernels
    assert (add.calls, add.measured_us, add.total_us, idle.measured_us) == (2, 20.5, 20.5, None)
    kernel = read_profile(path).kernels[0]
    assert (kernel.median_us, kernel.pipes_us, kernel.clock_mhz) == (20.5, {"V": 2.05, "MTE2": 18.45}, 1800)


def test_mindspores_dtypes_and_formats():
    found = slots("8,4,16,16;3;5;7", "FLOAT16_;INT32_;FLOAT_;INT_", "FRAC_NZ_;DEFAULT_;ND_;NCHW_", assumed := [])
    assert list(map(str, found)) == ["float16:64x128", "int32:3", "float32:5", "int32:7"]
    assert len(assumed) == 1


def test_a_time_column_in_another_unit_is_converted(tmp_path):
    profile = read_profile(save(tmp_path, text().replace("Duration(us)", "Duration (ms)")))
    assert profile.kernels[0].total_us == 312_000


def timed(*cells):
    return [[*ROWS[0][:3], cell, *ROWS[0][4:]] for cell in cells]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (text([]), "no kernels"),
        ("a,b\n1,2\n", "no header row"),
        (text().encode("utf-16-le"), "UTF-8"),
        (text([each[:5] for each in ROWS], HEADER[:5]), "record_shapes=True"),
        (text([[*each[:5], *["N/A"] * 10] for each in ROWS]), "record_shapes=True"),
        (text([each[:1] + each[2:] for each in ROWS], HEADER[:1] + HEADER[2:]), "lacks the column Type"),
        (text([*ROWS, ROWS[0][:6]]), "line 28: 6 cells .* cut short"),
        (text([*ROWS, [*ROWS[0], "7"]]), "line 28: 16 cells"),
        *[(text(ROWS + timed(cell)), "line 28: .* is not a time") for cell in ("-1", "inf", "fast", "1e300", "1,5")],
        (text(timed("1,892", "49")), "could be thousands"),
        ("x" * (2 << 20), "line of over"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(npuplan.InputError, match=message):
        read_profile(save(tmp_path, content))


def test_rows_without_a_time_are_counted_and_reported(tmp_path):
    result = analyze(save(tmp_path, text(ROWS + timed("N/A", "nan"))))
    assert (result.rows, result.total_us) == (28, pytest.approx(TOTAL))
    assert "2 rows have no duration" in result.notes[0]


def test_folders(tmp_path):
    with pytest.raises(npuplan.InputError, match="holds no kernel_details"):
        read_profile(tmp_path)
    for i in range(2):
        save(tmp_path, name=f"rank0/PROF_1/mindstudio_profiler_output/op_summary_slice_{i}_2025.csv")
    assert read_profile(tmp_path).rows == 52
    save(tmp_path, name="rank0/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    assert read_profile(tmp_path).rows == 26
    save(tmp_path, name="rank1/ASCEND_PROFILER_OUTPUT/kernel_details.csv")
    with pytest.raises(npuplan.InputError, match="holds 2 profiles"):
        read_profile(tmp_path)


def test_progress_runs_to_the_end_of_the_file(tmp_path):
    path, seen = save(tmp_path, text(ROWS * 1000)), []
    assert read_profile(path, lambda done, size: seen.append(done / size)).rows == 26_000
    assert 0 < seen[0] < seen[-1] == 1


def test_blocks_that_ran_in_waves_are_not_taken_for_cores(tmp_path):
    profile = read_profile(save(tmp_path, text([*ROWS, row("Waves", 40, blocks=96, clock=900)])))
    assert (profile.vector_cores, profile.clock_mhz) == (48, 1800)


def test_slots():
    assumed = []
    found = slots("2,8,4,16,16;;;3,5", "FLOAT16;FLOAT;DT_UNDEFINED;INT8", "FORMAT_FRACTAL_NZ;ND;NULL;NCL", assumed)
    assert [tensor and str(tensor) for tensor in found] == ["float16:2x64x128", "float32", None, "int8:3x5"]
    assert assumed == ["FRACTAL_NZ float16:2x8x4x16x16 read as float16:2x64x128"]


@planning
def test_totals_account_for_every_row(tmp_path):
    result = analyze(save(tmp_path), "Ascend910B2")
    everything = (*result.kernels, *result.set_apart)
    assert (result.rows, sum(each.calls for each in everything)) == (26, 26)
    assert result.total_us == pytest.approx(TOTAL) == sum(each.total_us for each in everything)
    assert (result.communication_us, result.ai_cpu_us, result.other_us) == (7000.5, 100, 50)
    assert result.modelled_share == pytest.approx(315.25 / (315.25 + 18929.2))
    assert not any("--soc" in note for note in result.notes)


@planning
def test_planned_kernels_agree_with_plan_and_the_rest_follow_them(tmp_path):
    *planned, mystery = analyze(save(tmp_path), "Ascend910B2").kernels
    assert [each.saving_us for each in planned] == sorted((each.saving_us for each in planned), reverse=True)
    for each in planned:
        stock, best = (npuplan.plan("Add", each.inputs, "910B2", cache="warm", stock=flag) for flag in (True, False))
        assert (each.stock_us, each.best_us, each.tiling) == (stock.time_us, best.time_us, best.tiling)
        assert 0 <= each.saving_us <= each.calls * (each.stock_us - each.overhead_us - each.best_us) + 1e-9
        assert each.saving_us <= max(0, each.total_us - each.calls * each.best_us) + 1e-9
    assert (mystery.reason, mystery.bound, mystery.saving_us) == ("no plugin", "MTE2", None)


@planning
def test_a_row_that_reads_as_another_output_is_not_planned(tmp_path):
    [add] = analyze(save(tmp_path, text([row("Add", 9, out="4096,2")])), "910B2").kernels
    assert add.stock_us is None
    assert "not among the profile's outputs" in add.reason


@planning
def test_a_broken_operator_plugin_is_reported(tmp_path):
    result = analyze(save(tmp_path), "910B2", registry=Registry({"op.Mystery": SimpleNamespace()}))
    assert "op.Mystery" in result.notes[0]


@planning
def test_the_chip_is_checked_against_the_profile(tmp_path):
    path = save(tmp_path)
    unnamed = analyze(path)
    assert "Ascend910B2" in unnamed.candidates
    assert not {"Ascend910B1", "Ascend910B3"} & set(unnamed.candidates)
    assert unnamed.modelled_share == 0
    assert "48 vector cores, which contradicts Ascend910B3" in analyze(path, "910B3").notes[0]
    with pytest.raises(npuplan.TargetError, match="--on also needs --soc.*Ascend910B2"):
        analyze(path, on="910B3")


@planning
def test_predictions_are_at_the_observed_clock(tmp_path):
    result = analyze(save(tmp_path, text([row("Add", 20, clock=900)])), "910B2")
    [add] = result.kernels
    assert add.stock_us == npuplan.plan("Add", add.inputs, "910B2", cache="warm", stock=True, clock_mhz=900).time_us
    assert "observed 900 MHz" in result.notes[0]
    assert "Its cores alone fit" in analyze(save(tmp_path, text([row("Add", 20, clock=700)]))).notes[0]


@planning
def test_projection(tmp_path):
    large = "65536,1024"  # three such tensors take 252 us to move
    rows = [row("Add", 20), row("Copy", 400, large), row("Both", 350, large, vec=0.8), row("Cached", 320)]
    rows += [row("Math", 300, vec=0.9, mte2=0.1), row("Few", 200, blocks=2, vec=1), ROWS[-1]]
    result = analyze(save(tmp_path, text(rows)), "910B2", ["910B2", "950DT_9581"])
    here, there = (npuplan.resolve_target(name).soc for name in ("910B2", "950DT_9581"))
    cores = 48 * 1800 / (there.vector_cores * there.clock_mhz)
    add = result.kernels[0]
    stock = npuplan.plan("Add", add.inputs, there.name, cache="warm", stock=True)
    assert {k.type: (k.projected_us[there.name], k.projection[there.name]) for k in result.kernels} == {
        "Add": (pytest.approx(20 * stock.time_us / add.stock_us), "planned"),
        "Copy": (pytest.approx(400 * here.bandwidth_gbps / there.bandwidth_gbps), "scaled by memory bandwidth"),
        "Both": (pytest.approx(350 * 0.8 / 0.9 * cores), "scaled by cores and clock"),
        "Cached": (pytest.approx(320 * cores), "scaled by cores and clock"),
        "Math": (pytest.approx(300 * cores), "scaled by cores and clock"),
        "Few": (pytest.approx(200 * 1800 / there.clock_mhz), "scaled by cores and clock"),
    }
    same, other = result.projections
    assert (same.calibration, other.calibration) == (add.calibration, stock.calibration)
    assert (same.compute_us, same.total_us) == pytest.approx((1590, result.total_us))
    assert other.total_us == pytest.approx(sum(k.projected_us[there.name] for k in result.kernels) + 7000.5)
    assert (other.planned_share, other.scaled_share) == pytest.approx((20 / 1590, 1570 / 1590))


@planning
@needs("tool.report")
@pytest.mark.parametrize("on", ["--on 910B3 --on 950PR_9589", "--on 910B3,950PR_9589"])
def test_every_chip_of_on_is_compared(tmp_path, on):
    words = ["analyze", str(save(tmp_path)), "--soc", "910B2", *on.split()]
    header = CliRunner().invoke(main, [*words, "--csv", "-"]).stdout.splitlines()[0]
    table = CliRunner().invoke(main, words).stdout
    assert all(f"projected_us {soc}" in header and f"\n{soc} " in table for soc in ("Ascend910B3", "Ascend950PR_9589"))


@planning
def test_what_would_mislead_is_refused_or_noted(tmp_path):
    path = save(tmp_path, text([row("Add", 9000), row("Mystery", 5)]))
    with pytest.raises(npuplan.TargetError, match="--soc"):
        analyze(path, config={"format_version": 1})
    result = analyze(path, "910B2")
    assert "over twice the predicted time: 1." in result.notes[0]
    assert not analyze(save(tmp_path, text([row("Add", 1)]), "quick.csv"), "910B2").notes
    assert result.kernels[0].inputs == result.kernels[1].inputs
    assert "soc.2201.acme" in analyze(path, registry=Registry({"soc.2201.acme": SimpleNamespace()})).notes[0]
    with pytest.raises(npuplan.InputError, match="workbook; save it as CSV"):
        analyze(save(tmp_path, b"PK", "profile.xlsx"))


@planning
@needs("tool.report")
def test_the_command_prints_a_table_json_and_safe_csv(tmp_path):
    path = save(tmp_path, text([*ROWS, row("=1+1", 5), row("a;@b\x1b[2J", 4)]))

    def run(*args):
        return CliRunner().invoke(main, ["analyze", str(path), "--soc", "910B2", *args], color=True)

    table = run("--on", "950PR_9589").stdout
    assert all(word in table for word in ("headroom", "Mystery", "scaled by cores", "communication"))
    assert "\x1b" not in table
    assert json.loads(run("--json").stdout) == analyze(path, "910B2").to_json()
    assert run("--csv", str(tmp_path / "out.csv")).exit_code == 0
    written = list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8-sig"))))
    assert {"'=1+1", "a;'@b\x1b[2J"} < {each["type"] for each in written}
    assert sum(float(each["total_us"]) for each in written) == pytest.approx(TOTAL + 9)
    assert run("--csv", str(path)).exit_code == 2
    assert read_profile(path).rows == 28
    assert run("--csv", str(tmp_path / "x"), "--html", str(tmp_path / "x")).exit_code == 2


TABLE = 'soc,op,inputs,attrs,cache,duration_us\nAscend910B2,Softmax,float16:8x16,"{""axis"":0}",,4.5\n'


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


PIECES = st.sampled_from(['"', ",", ";", "\n", "\r", "\0", "-1", "0", "1e999", "9" * 30, "N/A", "²", "FRACTAL_NZ", ""])


@planning
@settings(max_examples=200)
@given(
    st.sampled_from([text(ROWS[10:14]), TABLE]),
    st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES | st.text()), max_size=4),
)
def test_a_damaged_file_gives_a_result_or_our_error(tmp_path_factory, content, edits):
    for place, length, piece in edits:
        at = int(place * len(content))
        content = content[:at] + piece + content[at + length :]
    path = save(tmp_path_factory.getbasetemp(), content, "fuzz.csv")
    with contextlib.suppress(npuplan.Error):
        assert all(run.duration_us > 0 for run in read_runs(path))
    with contextlib.suppress(npuplan.Error):
        result = analyze(path, "910B2", "950PR_9589")
        assert json.dumps(result.to_json(), allow_nan=False) and str(result)
        assert 0 <= result.modelled_share <= 1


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


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("kernel_details_cann83_pipe.csv", (596, 222_268, 1650, 40, 20)),
        ("kernel_details_2023_arithmetic.csv", (515, 378_496, 1850, 48, 24)),
        ("op_summary_cann9_blocknum.csv", (20, 259, 1800, 40, None)),
    ],
)
def test_real_profiles(shared, name, facts):
    a = analyze(shared / "samples/profiles" / name)
    assert (a.rows, a.total_us, a.clock_mhz, a.vector_cores, a.cube_cores) == pytest.approx(facts, abs=1)


@pytest.mark.parametrize("name", ["kernel_details_level0_noshapes", "OpBasicInfo_2025", "PipeUtilization_2025"])
def test_real_profiles_without_shapes(shared, name):
    with pytest.raises(npuplan.InputError, match="shapes. Record it again with .*record_shapes=True"):
        read_profile(shared / f"samples/profiles/{name}.csv")


@needs("arch.2201", "op.FlashAttentionScore", "op.MatMulV3", "op.RmsNorm", "op.SwiGlu", "op.Add", "op.Slice")
def test_most_of_a_training_step_is_planned(shared):
    result = analyze(shared / "samples/profiles/kernel_details_cann83_pipe.csv", "Ascend910B4")
    assert result.modelled_share >= 0.6
    assert {each.reason for each in result.kernels} <= {None, "no plugin"}


def test_the_measured_runs(shared):
    assert len(read_runs(shared / "measurements/kernels.csv")) == 603


def test_only_files_need_the_report_plugin(tmp_path, monkeypatch):
    monkeypatch.setattr("npuplan.plugins.tools.default_registry", partial(Registry, installed=False))
    args = ["analyze", str(save(tmp_path))]
    assert "26 rows" in CliRunner().invoke(main, args).stdout
    assert "plugins/tool/report" in CliRunner().invoke(main, [*args, "--html", str(tmp_path / "page.html")]).stderr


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
