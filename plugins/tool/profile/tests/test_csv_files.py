"""Profiles as profilers write them and spreadsheets save them."""

import csv
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from profile_files import HEADER, ROWS, TOTAL, comma, row, save, text

import npuplan
from npuplan_profile import analyze, read_profile
from npuplan_profile.files.short_rows import ShortRows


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


@pytest.mark.parametrize("name", ["kernel_details_level0_noshapes", "OpBasicInfo_2025", "PipeUtilization_2025"])
def test_real_profiles_without_shapes(shared, name):
    with pytest.raises(npuplan.InputError, match="shapes. Record it again with .*record_shapes=True"):
        read_profile(shared / f"samples/profiles/{name}.csv")


def test_letter_case_and_spaces_do_not_split_a_kernel(tmp_path):
    usual = row("Add", 20)
    retyped = [cell.lower() for cell in row("Add", 30, shape="4096, 1024")]
    (kernel,) = read_profile(save(tmp_path, text([usual, retyped]))).kernels
    assert (kernel.type, kernel.calls, kernel.total_us) == ("Add", 2, 50)


@settings(max_examples=150)
@given(
    st.sampled_from([",", ";"]),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 3), st.sampled_from([*'",; \n\r1', '""', ""])), max_size=3),
)
def test_short_rows_read_as_whole_rows_do(tmp_path_factory, separator, edits):
    """The damage is in the last lines, after the kernels are known and the sheet has been found to suit."""
    content = text([*ROWS[:12], *[row("Mystery", 7)] * 14], delimiter=separator)
    for back, removed, inserted in edits:
        place = len(content) - back
        content = content[:place] + inserted + content[place + removed :]
    path = save(tmp_path_factory.getbasetemp(), content, "short_rows.csv")

    def read(suits):
        with mock.patch.object(ShortRows, "suits_sheet", return_value=suits):
            try:
                return read_profile(path)
            except npuplan.InputError as error:
                return str(error)

    assert read(suits=True) == read(suits=False)
