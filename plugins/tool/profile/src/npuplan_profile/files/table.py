"""Tables of calls, which `sweep` plans and `calibrate` fits."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from npuplan.errors import InputError
from npuplan.registry import default_registry
from npuplan_profile.files.folders import find_files, is_database
from npuplan_profile.files.rows import MARKS
from npuplan_profile.files.sheet import Sheet, is_blank, open_sheet
from npuplan_profile.files.summaries import is_table_summary

_EXPECTED = "a table with the columns op and inputs"
_TEXT_COLUMNS = ("op", "inputs", "attrs", "soc", "cache", "source", "expr", "emittedtiling")
_TENSOR = re.compile(r"\w+:\d")


@dataclass(frozen=True)
class Entry:
    """One row, with its cells parsed but not judged."""

    place: str  # the file and the line
    op: str
    inputs: tuple[str, ...]
    attrs: Mapping[str, Any] | str = field(hash=False)  # the cell's text, if that is no JSON object
    soc: str | None
    cache: str | None
    duration_us: float | None
    source: str
    expr: str = ""  # a formula, whose inputs are then NAME=TENSOR
    tiling: Mapping[str, Any] | str | None = field(default=None, hash=False)  # emitted_tiling, read as `attrs` is


def is_table(path: Path) -> bool:
    """Whether a file is a table of calls, and not a profile."""
    file = find_files(path)[0]
    if is_database(file):
        return False
    expected = "a profile, or of a table with the columns op, inputs and duration_us"
    with open_sheet(file, ("op", *MARKS), expected) as sheet:
        return sheet.column("op") is not None


def read_table(path: Path) -> Iterator[Entry]:
    """The rows under the columns op and inputs, and the optional ones that `Entry` names."""
    is_profile = InputError(f"{path} is a profile, not {_EXPECTED}; `npuplan analyze --on` compares chips on it")
    if is_database(path):
        raise is_profile
    with open_sheet(path, ("op", *MARKS), _EXPECTED) as sheet:
        places = {name: sheet.column(name) for name in _TEXT_COLUMNS}
        if sheet.column("inputshapes") is not None:
            raise is_profile
        if places["op"] is None or places["inputs"] is None:
            raise InputError(f"{path} needs the columns op and inputs")
        timed = sheet.column("duration")
        row = None
        for row in _records(sheet, places["op"], places["inputs"]):
            cells = {name: "" if i is None or is_blank(row[i]) else row[i].strip() for name, i in places.items()}
            time = None if timed is None else (sheet.time(row, timed) or 0) * sheet.scale(timed)
            yield Entry(
                place=sheet.place,
                op=cells["op"],
                inputs=tuple(re.findall(r"[^\s;]+", cells["inputs"])),
                attrs=_json_object(cells["attrs"]),
                soc=cells["soc"] or None,
                cache=cells["cache"].lower() or None,
                duration_us=time or None,
                source=cells["source"],
                expr=cells["expr"],
                tiling=_json_object(cells["emittedtiling"]) if cells["emittedtiling"] else None,
            )
    if row is None:
        raise InputError(f"{path} has a header but no rows")


def _records(sheet: Sheet, op: int, inputs: int) -> Iterator[list[str]]:
    """Every row of data, as wide as the header. An operator or tensors alone in a row are a case, not a note."""
    for row in sheet.rows:
        name, tensors = (row[i].strip() if i < len(row) else "" for i in (op, inputs))
        if sheet.is_filler(row):
            is_case = default_registry().has(f"op.{name}") or (not name and bool(_TENSOR.match(tensors)))
        else:
            is_case = not is_table_summary(row, op, inputs)
        if is_case:
            yield sheet.fitted(row, 0)


def _json_object(cell: str) -> Mapping[str, Any] | str:
    try:
        value = json.loads(cell or "{}")
    except (ValueError, RecursionError):
        return cell
    return value if isinstance(value, dict) else cell
