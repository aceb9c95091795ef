"""The calls in the rows of msprof's op_summary and torch_npu's kernel_details, read in one pass."""

from __future__ import annotations

import math
import os
import re
from array import array
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Context, Decimal
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from npuplan.errors import InputError
from npuplan_profile.files.sheet import MAX_US, TIME_COLUMNS, Sheet, open_sheet, plain_text
from npuplan_profile.files.short_rows import ShortRows
from npuplan_profile.files.summaries import ProfileColumns, is_profile_summary
from npuplan_profile.records.calls import (
    MAX_START_NS,
    NS_PER_US,
    RECORD_SHAPES,
    SAMPLED_CALLS,
    UNKNOWN,
    Calls,
    Catalogue,
    Identity,
    Progress,
    Sample,
)
from npuplan_profile.records.counters import COUNTERS, is_reading

MARKS = (*TIME_COLUMNS, "subblockid")
_BATCH = 20_000  # rows between two reports of progress
_EXACT = Context(prec=40)  # digits; the caller's own context may keep fewer than a start time has
_WHOLE_NUMBER = re.compile(r"(\d{1,9})([.,]0*)?")  # a spreadsheet may have saved 48 as 48.0
_PROFILERS_STARTS = re.compile(r"(?:[1-8]?[0-9]{1,15}\.[0-9]{3}\t? )*")  # each followed by a space
# The profiler's tab keeps a start time as text, so it still has its point where other numbers got a decimal comma.
_KEPT_AS_TEXT = re.compile(r"\d+\.\d+\t|\d{4,}\.\d+\s*")
# Each field of `Identity`, and its column's names in torch_npu, msprof and MindStudio Insight.
_IDENTITY = {
    "type": ("type", "optype", "类型"),
    "core": ("acceleratorcore", "tasktype", "acccore", "加速器核"),
    "input_shapes": ("inputshapes", "inputshape", "输入shapes", "输入shape"),
    "input_dtypes": ("inputdatatypes", "输入数据类型"),
    "input_formats": ("inputformats", "输入格式"),
    "output_shapes": ("outputshapes", "输出shapes"),
    "output_dtypes": ("outputdatatypes", "输出数据类型"),
    "output_formats": ("outputformats", "输出格式"),
    "block_dim": ("blockdim", "blocknum", "block数量"),
    "mix_block_dim": ("mixblockdim", "mixblocknum"),
    "hf32": ("hf32eligible",),
}
_NAME_COLUMNS = ("name", "opname", "名称")
_START_COLUMNS = ("starttime", "taskstarttime", "开始时间")
_LANE_COLUMNS = ("deviceid", "streamid", "stepid")


def read_rows(path: str, files: Sequence[Path], progress: Progress | None) -> Calls:
    """The calls in the files that make up one profile."""
    log = _Log(path)
    for file in files:
        with open_sheet(file, MARKS, "a kernel_details.csv or op_summary.csv, with Duration(us)") as sheet:
            _SheetReader(sheet, log).read(progress)
    return log.calls()


class _Log:
    """The calls so far. A lane is a device, a stream and a step, which many calls share."""

    def __init__(self, path: str) -> None:
        self.catalogue = Catalogue(path)
        self.kernel = array("i")
        self.duration_us = array("d")
        self.start_ns = array("q")
        self.lane = array("i")
        self.lanes: dict[tuple[int, ...], int] = {}

    def calls(self) -> Calls:
        lane = np.frombuffer(self.lane, np.int32)
        devices, streams, steps = np.array(list(self.lanes), np.int32).reshape(-1, len(_LANE_COLUMNS)).T
        return Calls(
            self.catalogue.listings,
            kernel=np.frombuffer(self.kernel, np.int32),
            duration_us=np.frombuffer(self.duration_us),
            start_ns=np.frombuffer(self.start_ns, np.int64),
            device=devices[lane],
            stream=streams[lane],
            step=steps[lane],
        )


class _SheetReader:
    """Adds one sheet's calls to a log."""

    def __init__(self, sheet: Sheet, log: _Log) -> None:
        self._sheet = sheet
        self._log = log
        self._places = {field: sheet.column(*names) for field, names in _IDENTITY.items()}
        timed = sheet.column(*TIME_COLUMNS)
        if sheet.column("subblockid", "ratedfreq") is not None:
            raise InputError(f"{sheet.path} comes from `msprof op`, which records no shapes. {RECORD_SHAPES}")
        if self._places["input_shapes"] is None or timed is None:
            raise InputError(f"{sheet.path} was recorded without shapes. {RECORD_SHAPES}")
        for field, column in (("type", "Type"), ("input_dtypes", "Input Data Types")):
            if self._places[field] is None:
                raise InputError(f"{sheet.path} lacks the column {column}; give the file as the profiler wrote it")
        self._columns = ProfileColumns(
            name=sheet.column(*_NAME_COLUMNS),
            type=self._places["type"],
            core=self._places["core"],
            dtypes=self._places["input_dtypes"],
            start=sheet.column(*_START_COLUMNS),
            duration=timed,
        )
        present = [place for place in self._places.values() if place is not None]
        self._least_width = max(timed, *present) + 1
        self._counters = {name: place for name in COUNTERS if (place := sheet.column(name)) is not None}
        self._lane_places = [sheet.column(name) for name in _LANE_COLUMNS]
        self._short_rows = _short_rows(sheet, present, [timed, self._columns.start, *self._lane_places])
        self._rows = iter(self._short_rows or sheet.rows)
        self._width = self._short_rows.width if self._short_rows else len(sheet.header)
        self._identity_cells = itemgetter(*{min(place, self._width - 1) for place in present})
        self._lane_cells = _cells([place for place in self._lane_places if place is not None])
        self._start_cell = _cells([] if self._columns.start is None else [self._columns.start])
        self._settled: dict[object, int] = {}  # kernels that have all their samples, by their raw cells
        self._lanes: dict[object, int] = {}  # by their raw cells
        self._starts: list[str] = []  # the cells of this batch, which are faster to convert together
        self._shapes = _NumericShapes(sheet)

    def read(self, progress: Progress | None) -> None:
        size = os.fstat(self._sheet.file.fileno()).st_size
        while self._read_batch():
            self._log.start_ns.extend(self._start_times())
            self._starts.clear()
            if progress and size:
                progress(self._sheet.file.tell(), size)
        self._shapes.check()

    def _read_batch(self) -> bool:
        """Whether there were any more rows."""
        # The loop below runs for every row, so what it needs is looked up once.
        timed = self._columns.duration
        width = self._width
        scale = self._sheet.scale(timed)
        comma = self._sheet.decimal_comma
        settled, identity_cells = self._settled.get, self._identity_cells
        lanes, lane_cells = self._lanes, self._lane_cells
        start_cell = self._start_cell
        add_kernel, add_duration = self._log.kernel.append, self._log.duration_us.append
        add_lane, add_start = self._log.lane.append, self._starts.append
        row = None
        for row in islice(self._rows, _BATCH):
            # The quick path, for one more call of a known kernel. Anything unusual is left to _add_carefully.
            if len(row) == width and (kernel := settled(identity_cells(row))) is not None:
                try:
                    cell = row[timed]
                    time_us = float(cell.replace(".", "x").replace(",", ".") if comma else cell) * scale
                    if 0.0 <= time_us < MAX_US:
                        lane = lanes.get(lane_cells(row))
                        add_lane(self._new_lane(row) if lane is None else lane)
                        add_kernel(kernel)
                        add_duration(time_us)
                        add_start(start_cell(row))
                        continue
                except ValueError:
                    pass
            self._add_carefully(row)
        return row is not None

    def _add_carefully(self, as_read: list[str]) -> None:
        sheet, log, columns = self._sheet, self._log, self._columns
        row = self._short_rows.whole() if self._short_rows else as_read
        is_regular = self._short_rows.stands_for(as_read, row) if self._short_rows else len(row) == self._width
        if sheet.is_filler(row) or is_profile_summary(row, columns, sheet):
            return
        row = sheet.fitted(row, self._least_width)
        time = sheet.time(row, columns.duration)
        kernel = log.catalogue.number(self._identity(row), "" if columns.name is None else row[columns.name].strip())
        samples = log.catalogue.listings[kernel].samples
        if len(samples) < SAMPLED_CALLS:
            samples.append(Sample(len(log.kernel), self._read_counters(row)))
        elif is_regular and columns.has_core_or_tensors(row):  # or a summary's blank cells could pass for this kernel's
            self._settled[self._identity_cells(as_read)] = kernel
        log.kernel.append(kernel)
        log.duration_us.append(math.nan if time is None else time * sheet.scale(columns.duration))
        log.lane.append(self._new_lane(row))
        self._starts.append(self._start_cell(row))

    def _identity(self, row: list[str]) -> Identity:
        cells = {field: "" if place is None else plain_text(row[place]) for field, place in self._places.items()}
        return Identity(
            type=cells["type"],
            core=cells["core"].upper(),
            input_shapes=self._shapes.text(cells["input_shapes"]),
            input_dtypes=cells["input_dtypes"],
            input_formats=cells["input_formats"],
            output_shapes=self._shapes.text(cells["output_shapes"]),
            output_dtypes=cells["output_dtypes"],
            output_formats=cells["output_formats"],
            block_dim=_whole_number(cells["block_dim"], 0),
            mix_block_dim=_whole_number(cells["mix_block_dim"], 0),
            hf32=cells["hf32"].upper() == "YES",
        )

    def _new_lane(self, row: list[str]) -> int:
        ids = tuple(UNKNOWN if place is None else _whole_number(row[place], UNKNOWN) for place in self._lane_places)
        lane = self._log.lanes.setdefault(ids, len(self._log.lanes))
        self._lanes[self._lane_cells(row)] = lane
        return lane

    def _read_counters(self, row: list[str]) -> dict[str, float]:
        values = {}
        for name, place in self._counters.items():
            with suppress(ValueError):  # a counter that cannot be read leaves a bound or the clock unknown, no more
                value = self._sheet.number(row[place])
                if value is not None and is_reading(value):
                    values[name] = value * self._sheet.scale(place)
        return values

    def _start_times(self) -> array[int]:
        """The start times of this batch, in nanoseconds."""
        if self._columns.start is None:
            return array("q", [UNKNOWN]) * len(self._starts)
        unit_ns = round(self._sheet.scale(self._columns.start) * NS_PER_US)
        text = " ".join(self._starts) + " "
        if unit_ns == NS_PER_US and not self._sheet.decimal_comma and _PROFILERS_STARTS.fullmatch(text):
            starts_ns = np.fromstring(text.replace(".", ""), np.int64, sep=" ")
            if len(starts_ns) == len(self._starts):
                return array("q", starts_ns.tobytes())
        return array("q", [self._start_time(cell, unit_ns) for cell in self._starts])

    def _start_time(self, cell: str, unit_ns: int) -> int:
        try:
            digits = cell.strip() if _KEPT_AS_TEXT.fullmatch(cell) else self._sheet.digits(cell)
            start_ns = UNKNOWN if digits is None else _EXACT.multiply(Decimal(digits), unit_ns)
        except (ValueError, ArithmeticError):  # the call is then left out of the timeline, and a note says so
            return UNKNOWN
        return round(start_ns) if start_ns < MAX_START_NS else UNKNOWN


def _short_rows(sheet: Sheet, of_kernel: Sequence[int], of_call: Sequence[int | None]) -> ShortRows | None:
    """None unless the sheet is laid out as profilers do. The arguments are the places of the columns that are read."""
    last_of_call = max(place for place in of_call if place is not None)
    later = sorted(place for place in of_kernel if place > last_of_call)
    if len(later) < 2 or later != list(range(later[0], later[-1] + 1)):
        return None
    rows = ShortRows(sheet, range(later[0], later[-1] + 1))
    return rows if rows.suits_sheet() else None


def _cells(places: Sequence[int]) -> Callable[[list[str]], Any]:
    """A function that takes these cells from a row: one cell as it is, several as a tuple, and none as ""."""
    return itemgetter(*places) if places else lambda row: ""


def _whole_number(cell: str, default: int) -> int:
    match = _WHOLE_NUMBER.fullmatch(cell.strip())
    return int(match[1]) if match else default


class _NumericShapes:
    """Shapes that a workbook holds as numbers. 12128 may be one extent, or "12,128" read with a thousands separator."""

    _NUMBER = re.compile(r"\d+\.\d+|\d(\.\d+)?e\+\d+")  # as `workbook` writes a cell that is not text
    _LIKE_THOUSANDS = re.compile(r"\d+(,\d{3,})+")
    _LEAST_GROUPED = 1000

    def __init__(self, sheet: Sheet) -> None:
        self._sheet = sheet
        self._doubt: InputError | None = None
        self._commas_survived = False  # a shape that looks like thousands is still text, so none was converted

    def text(self, cell: str) -> str:
        if self._sheet.tab is None:
            return cell
        if self._LIKE_THOUSANDS.fullmatch(cell):
            self._commas_survived = True
        if not self._NUMBER.fullmatch(cell):
            return cell
        extent = cell.removesuffix(".0")
        error = self._sheet.error(
            f"the shape {extent:.40} is stored as a number, so it may have lost its commas; "
            "give the profiler's CSV file, or import the columns of shapes as text"
        )
        if not extent.isdigit():
            raise error
        if float(extent) >= self._LEAST_GROUPED:
            self._doubt = self._doubt or error
        return extent

    def check(self) -> None:
        """Call this after the last row."""
        if self._doubt and not self._commas_survived:
            raise self._doubt
