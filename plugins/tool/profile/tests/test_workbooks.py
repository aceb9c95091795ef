"""Profiles and tables of calls in .xlsx workbooks."""

import csv
import zipfile

import pytest

import npuplan
from npuplan_profile import read_profile, read_table
from npuplan_profile.files import workbook

openpyxl = pytest.importorskip("openpyxl")

HEADER = ["Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Block Dim", "Input Shapes"]
HEADER += ["Input Data Types", "Step Id"]


def row(start, time, shape='"4096,1024"'):
    return ["算子", "Add", "AI_VECTOR_CORE", start, time, 48, shape, "FLOAT", 3]


ROWS = [*(row(100.5 * i, round(1.892 + i, 3)) for i in range(12)), row(2000, 49, "128")]
SUMMARY = [["Type", "Duration(us)"], ["Add", 7]]


def save(folder, sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for cells in rows:
            sheet.append(cells)
    book.save(folder / "kernel_details.xlsx")
    return folder / "kernel_details.xlsx"


CLEAN = [HEADER, *ROWS]
VARIANTS = {
    "clean": {"a": CLEAN},
    "numbers as text": {"a": [list(map(str, cells)) for cells in CLEAN]},
    "title, margin and total": {"a": [[], [None, "性能数据"], *([None, *cells] for cells in CLEAN), [None, "合计", 9]]},
    "text with decimal commas": {
        "a": [*CLEAN[:3], *(row(each[3], str(each[4]).replace(".", ",") + "0") for each in ROWS[2:-1]), ROWS[-1]]
    },
    "wrapped heading": {"a": [[cell.replace("(", "\n(") for cell in HEADER], *ROWS]},
    "other sheets": {"empty": [], "summary": SUMMARY, "old": CLEAN[:3], "data": CLEAN},
    "a named sheet and an extract": {"top": CLEAN[:3], "kernel_details": CLEAN},
    "one extent as a number": {"a": [*CLEAN[:-1], row(2000, 49, 128)]},
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_workbook_reads_as_its_csv(tmp_path, variant):
    save(tmp_path, VARIANTS[variant], hidden=["old"])
    found = read_profile(tmp_path)
    with (tmp_path / "kernel_details.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(CLEAN)
    assert found == read_profile(tmp_path)
    assert (found.rows, found.steps[0].step) == (13, 3)


def test_a_large_extent_is_trusted_if_other_shapes_kept_their_commas(tmp_path):
    profile = read_profile(save(tmp_path, {"a": [HEADER, row(0, 1, 4096), row(1, 1, "12,128")]}))
    assert [kernel.input_shapes for kernel in profile.kernels] == ["4096", "12,128"]


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({"a": [HEADER, row(0, 1, "8,8"), row(1, 1, 12128)]}, "row 3: the shape 12128 is stored as a number"),
        ({"a": [*CLEAN, row(0, 1, 12.128)]}, "the shape 12.128 is stored as a number"),
        ({"a": [[], [], HEADER, row(0, "fast")]}, "sheet 'a', row 4: 'fast' is not a time"),
        ({"a": [*CLEAN, row(0, "3,892")]}, "3,892 could be thousands or have three decimals"),
        ({"a": CLEAN, "b": CLEAN}, "2 sheets that could be meant"),
        ({"a": [["x", "y"]]}, "no visible sheet with a header row"),
    ],
)
def test_a_doubtful_workbook_is_refused_with_its_cause(tmp_path, sheets, message):
    with pytest.raises(npuplan.InputError, match=message):
        read_profile(save(tmp_path, sheets))


@pytest.mark.parametrize(("cell", "message"), [("XFD1048576", "save it as CSV"), ("ZZ40000", "span more than")])
def test_cells_far_apart_do_not_end_the_process(tmp_path, cell, message):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active[cell] = 1
    book.save(tmp_path / "far.xlsx")
    with pytest.raises(npuplan.InputError, match=message):
        read_profile(tmp_path / "far.xlsx")


def test_the_unpacked_size_is_limited(tmp_path):
    path = save(tmp_path, {"a": CLEAN})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("large", "")
        archive.getinfo("large").file_size = workbook.MAX_UNPACKED_BYTES
    with pytest.raises(npuplan.InputError, match="unpacks to more than 512 MiB"):
        read_profile(path)


def test_a_workbook_that_was_cut_short_is_refused(tmp_path):
    path = save(tmp_path, {"a": CLEAN})
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(npuplan.InputError, match=r"cannot read .* as an \.xlsx workbook"):
        read_profile(path)


def test_a_table_of_calls(tmp_path):
    table = [["Runs"], ["op", "inputs", "duration_us"], ["Add", "float16:8 float16:8", 2.5]]
    [entry] = read_table(save(tmp_path, {"notes": SUMMARY, "runs": table}))
    assert (entry.op, entry.inputs, entry.duration_us) == ("Add", ("float16:8", "float16:8"), 2.5)
    assert entry.place.endswith("sheet 'runs', row 3")
