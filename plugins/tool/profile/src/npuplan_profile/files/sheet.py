"""Tables as profilers write them and spreadsheets save them: the sheet, header, separator and decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from npuplan.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

# Our own limits, far above what a profiler or a spreadsheet writes.
MAX_TITLE_LINES = 50  # in which the header must come
MAX_LINE = 1 << 20  # characters
MAX_US = 1e12  # of one call
TIME_COLUMNS = ("duration", "taskduration", "时长")
_TENSOR_COLUMNS = ("inputshapes", "inputshape", "输入shapes", "输入shape", "inputs")  # a summary's sheet has none
_PROFILE_SHEETS = ("kernel_details", "op_summary")  # a spreadsheet names a sheet after the CSV file that it opened
_HEAD_LINES = 2000  # read ahead, to find the header and the decimal mark
_BLOCK_BYTES = 1 << 20  # decoded at once, so that a file of any size takes little memory
_OTHER_LINE_ENDS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"  # to str.splitlines; to CSV they are text
_ENCODINGS = ("utf-8", "gb18030")  # GB18030 contains GBK, which Chinese Excel saves
_UNITS = {"us": 1.0, "µs": 1.0, "μs": 1.0, "ms": 1e3, "ns": 1e-3, "s": 1e6, "微秒": 1.0, "毫秒": 1e3}
_BLANKS = frozenset({"", "n/a", "na", "#n/a", "nan", "null", "none", "-", "--", "/", "\N{EM DASH}"})
_THOUSANDS_SPACE = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3})")
_DOT = re.compile(r"(\d+|\d{1,3}(,\d{3})+)(\.\d*)?([eE][-+]?\d+)?")
_COMMA = re.compile(r"(\d+|\d{1,3}(\.\d{3})+)(,\d*)?([eE][-+]?\d+)?")


def is_blank(cell: str) -> bool:
    return cell.strip().lower() in _BLANKS


def plain_text(cell: str) -> str:
    """A recorded text without the quotes that profilers put round shapes; "" for N/A and its like."""
    return "" if is_blank(cell) else cell.strip().strip("\"'“”").strip()


def _heading(cell: str) -> tuple[str, float]:
    """A column's name without case, spacing or unit, and the microseconds in that unit."""
    words = re.findall(r"[^\W_]+", cell.lower())
    if len(words) > 1 and words[-1] in _UNITS:
        unit = words.pop()
        return "".join(words), _UNITS[unit]
    return "".join(words), 1.0


def _split_lines(text: str) -> list[str]:
    """Lines with their ends, which are only CR, LF and CRLF."""
    if any(mark in text for mark in _OTHER_LINE_ENDS):
        return io.StringIO(text, newline="").readlines()
    return text.splitlines(keepends=True)  # twice as fast


class _NoHeaderError(InputError):
    """In a workbook, another sheet may have the header."""


class Sheet:
    """The rows under the first line that has one of the `marks` among several columns."""

    def __init__(
        self, path: Path, file: BinaryIO, marks: Collection[str], expected: str, tab: str | None = None
    ) -> None:
        self.path, self.file = path, file
        self.tab = tab  # its name in the workbook at `path`, whose cells `file` holds as CSV
        lines = chain.from_iterable(self._blocks_of_lines())
        head = list(islice(lines, _HEAD_LINES))
        for skipped, line in enumerate(head[:MAX_TITLE_LINES]):
            separator = max(",;\t|", key=line.count)
            self.header = next(csv.reader([line.replace("\0", "?")], delimiter=separator, skipinitialspace=True), [])
            self._headings = [_heading(cell) for cell in self.header]
            if len(self.header) > 1 and any(name in marks for name, _ in self._headings):
                self.unparsed_lines = skipped + 1  # taken so far, but not by `rows`
                break
        else:
            if not head:
                raise _NoHeaderError(f"{path} is empty")
            if "\0" in head[0]:
                raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
            raise _NoHeaderError(f"{path} has no header row of {expected}")
        self.separator = separator
        self.first_lines = head[self.unparsed_lines :]
        self.lines = chain(self.first_lines, lines)
        self.rows = self.parse(self.lines)
        timed = self.column(*TIME_COLUMNS)
        times = []
        if timed is not None:
            times = [row[timed] for row in self.parse(self.first_lines) if len(row) > timed]
        self.decimal_comma = self._has_decimal_comma(times, separator)

    def parse(self, lines: Iterable[str]) -> Reader:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True)

    def _blocks_of_lines(self) -> Iterator[list[str]]:
        from bs4 import UnicodeDammit  # slow to import, and `npuplan --help` loads this module

        while block := self.file.read(_BLOCK_BYTES) + self.file.readline(MAX_LINE):
            text = UnicodeDammit(block, user_encodings=_ENCODINGS).unicode_markup or ""
            lines = _split_lines(text)
            if max(map(len, lines), default=0) >= MAX_LINE:
                raise InputError(f"{self.path} has a line of over {MAX_LINE:,} characters; is it a CSV file?")
            yield lines

    def _has_decimal_comma(self, cells: list[str], separator: str) -> bool:
        if self.tab is not None:  # a workbook's numbers come with a point, which says nothing of its text
            cells = [cell if "," in cell else re.sub(r"\.\d*", "", cell) for cell in cells]
        dots, commas = ([cell for cell in map(str.strip, cells) if mark.fullmatch(cell)] for mark in (_DOT, _COMMA))
        if len(dots) != len(commas):
            return len(commas) > len(dots)
        # Every time reads either way, like 1,892. Profilers write three decimals on each, and never group thousands.
        marked = [cell for cell in commas if not cell.isdigit()]
        grouping = "." if separator == ";" else ","
        ambiguous = [cell for cell in marked if grouping in cell]
        if len(marked) < len(commas) and ambiguous:
            raise InputError(
                f"{self.path}: the time {ambiguous[0]} could be thousands or have three decimals; "
                "save the times with no thousands separator"
            )
        return any("," in cell for cell in marked)

    def column(self, *names: str) -> int | None:
        """The place of the column that has one of these names, in the form that `_heading` gives."""
        places = [i for i, (name, _) in enumerate(self._headings) if name in names]
        if len(places) > 1:
            raise InputError(f"{self.path} has the column {self.header[places[1]]!r:.60} twice; keep one")
        return places[0] if places else None

    def scale(self, place: int) -> float:
        """Microseconds per unit of a column of times."""
        return self._headings[place][1]

    def number(self, cell: str) -> float | None:
        """A figure, zero or more, or None for a blank. Raises ValueError for anything else."""
        digits = self.digits(cell)
        return None if digits is None else float(digits)

    def digits(self, cell: str) -> str | None:
        """As `number`, but still text, with a decimal point and no thousands separators."""
        if is_blank(cell):
            return None
        text = _THOUSANDS_SPACE.sub("", cell.strip())
        # A workbook's numbers come with a point, whatever mark the numbers that it stores as text have.
        comma = self.decimal_comma and (self.tab is None or "," in text)
        if not (_COMMA if comma else _DOT).fullmatch(text):
            raise ValueError(cell)
        return text.replace(".", "").replace(",", ".") if comma else text.replace(",", "")

    def time(self, row: list[str], place: int) -> float | None:
        """The time in a cell, in its column's unit."""
        try:
            if (value := self.number(row[place])) is None or value * self.scale(place) < MAX_US:
                return value
        except ValueError:
            pass
        mark = "comma" if self.decimal_comma else "point"
        raise self.error(f"{row[place]!r:.40} is not a time; this file's times are numbers with a decimal {mark}")

    def is_filler(self, row: list[str]) -> bool:
        """Whether a row is empty, a note, a row of units, or the header again."""
        cells = [cell.strip() for cell in row if cell.strip()]
        if len(cells) < 2 or (cells[0].startswith("#") and len(cells) < len(self.header) / 2):
            return True
        if all(cell.strip("()[]") in ("us", "µs", "μs", "%", "-") for cell in cells):
            return True
        return [_heading(cell) for cell in row[:3]] == self._headings[:3]

    def fitted(self, row: list[str], least: int) -> list[str]:
        """A row of at least `least` cells, padded or trimmed to the header's width."""
        width = len(self.header)
        if len(row) < least or any(cell.strip() for cell in row[width:]):
            cause = "was the file cut short?" if len(row) < width else "put quotes round cells that hold the separator"
            raise self.error(f"{len(row)} cells under a header of {width}; {cause}")
        return (row + [""] * width)[:width]

    @property
    def place(self) -> str:
        """The file, and the line that was read last."""
        line = self.unparsed_lines + self.rows.line_num
        return f"{self.path}, line {line}" if self.tab is None else f"{self.path}, sheet {self.tab!r:.40}, row {line}"

    def error(self, message: str) -> InputError:
        return InputError(f"{self.place}: {message}")


@contextmanager
def open_sheet(path: Path, marks: Collection[str], expected: str) -> Iterator[Sheet]:
    """A CSV file, or the one sheet of an .xlsx workbook that has the header."""
    if path.suffix.lower() in (".xls", ".xlsb", ".ods", ".et"):
        raise InputError(f"{path} is a workbook; save it as CSV UTF-8 or as .xlsx")
    try:
        with ExitStack() as stack:
            if path.suffix.lower() in (".xlsx", ".xlsm"):
                yield _workbook_sheet(path, marks, expected, stack)
            else:
                yield Sheet(path, stack.enter_context(path.open("rb")), marks, expected)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file, or has a quote that is never closed: {error}") from None


def _workbook_sheet(path: Path, marks: Collection[str], expected: str, stack: ExitStack) -> Sheet:
    from npuplan_profile.files.workbook import unpack_workbook  # only a workbook needs it

    sheets = []
    for tab, text_file in stack.enter_context(unpack_workbook(path)).items():
        with suppress(_NoHeaderError):
            sheets.append(Sheet(path, stack.enter_context(text_file.open("rb")), marks, expected, tab))
    if not sheets:
        raise InputError(f"{path} has no visible sheet with a header row of {expected}")
    sheets = [sheet for sheet in sheets if sheet.column(*_TENSOR_COLUMNS) is not None] or sheets
    for prefix in _PROFILE_SHEETS:
        sheets = [sheet for sheet in sheets if str(sheet.tab).lower().startswith(prefix)] or sheets
    if len(sheets) > 1:
        raise InputError(
            f"{path} has {len(sheets)} sheets that could be meant, such as {sheets[0].tab!r:.40} and "
            f"{sheets[1].tab!r:.40}; hide or delete all but one, or save that one as CSV UTF-8"
        )
    return sheets[0]
