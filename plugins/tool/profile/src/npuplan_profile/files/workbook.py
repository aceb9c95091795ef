"""The sheets of an .xlsx workbook as CSV files.

python-calamine holds a sheet as one dense rectangle, and ends its process if that does not fit in memory. Two cells far
apart are enough. So it runs in a child process with limits, and this file is that child's program.
"""

from __future__ import annotations

import csv
import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# Our own limits. A profile of 48 columns takes about 2 kB a row when it is unpacked.
MAX_UNPACKED_BYTES = 512 << 20
MAX_SHEETS = 200
MAX_CELLS = 20_000_000  # in the rectangles that the sheets' cells span
_MAX_MEMORY_BYTES = 3 << 30
_MAX_SECONDS = 300
_REFUSED = 3  # the child's exit status when it has printed a cause


@contextmanager
def unpack_workbook(path: Path) -> Iterator[dict[str, Path]]:
    """A temporary CSV file for each visible sheet, by the sheet's name. Line n holds row n."""
    from npuplan.errors import InputError  # the child starts faster without npuplan

    with tempfile.TemporaryDirectory(prefix="npuplan-") as folder, path.open("rb") as file:
        command = [sys.executable, __file__, folder]
        try:
            child = subprocess.run(command, stdin=file, capture_output=True, timeout=_MAX_SECONDS, check=False)
        except subprocess.TimeoutExpired:
            raise InputError(f"{path} was not read within {_MAX_SECONDS} s; save it as CSV UTF-8") from None
        if child.returncode:
            crashed = "the reader stopped, most likely for lack of memory"
            cause = json.loads(child.stdout) if child.returncode == _REFUSED else crashed
            raise InputError(f"cannot read {path} as an .xlsx workbook; save it as CSV UTF-8 ({cause:.120})")
        yield {name: _sheet_file(Path(folder), number) for number, name in enumerate(json.loads(child.stdout))}


def _sheet_file(folder: Path, number: int) -> Path:
    return folder / f"{number}.csv"


def _write_sheets(folder: Path) -> list[str]:
    """Write the sheets of the workbook on standard input, and return their names."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    file = sys.stdin.buffer
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB")
    file.seek(0)
    workbook = CalamineWorkbook.from_filelike(file)
    names = [
        sheet.name
        for sheet in workbook.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
    ]
    if len(names) > MAX_SHEETS:
        raise ValueError(f"it has more than {MAX_SHEETS} sheets")
    cells = 0
    characters = 0
    for number, name in enumerate(names):
        sheet = workbook.get_sheet_by_name(name)
        last_row, last_column = sheet.end or (0, 0)
        cells += (last_row + 1) * (last_column + 1)
        if cells > MAX_CELLS:
            raise ValueError(f"its sheets span more than {MAX_CELLS:,} cells")
        with _sheet_file(folder, number).open("w", encoding="utf-8", newline="") as out:
            writer = csv.writer(out)
            for row in sheet.iter_rows() if sheet.end else ():
                characters += writer.writerow(map(_one_line, row))
                if characters > MAX_UNPACKED_BYTES:  # one long text can fill any number of cells
                    raise ValueError(f"its cells hold more than {MAX_UNPACKED_BYTES >> 20} MiB of text")
    return names


def _one_line(cell: object) -> object:
    """A number stays a float, so it is written with a decimal point, which digits stored as text do not have."""
    return cell.replace("\r", " ").replace("\n", " ") if isinstance(cell, str) else cell


def _main() -> int:
    with suppress(ImportError, ValueError, OSError):  # not every system has these limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    try:
        names = _write_sheets(Path(sys.argv[1]))
    except BaseException as error:  # a panic in the library is no Exception
        json.dump(str(error) or type(error).__name__, sys.stdout)
        return _REFUSED
    json.dump(names, sys.stdout)
    return 0


if __name__ == "__main__":
    sys.exit(_main())
