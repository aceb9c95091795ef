"""The files of the one profile in a folder, and whether a file is a database."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from npuplan.errors import InputError

_SQLITE_MAGIC = b"SQLite format 3\0"
_FOLDER_LEVELS = 5  # searched for a profile, the given folder included; our own limit
# One run can leave several of these, so the first pattern that matches decides.
_PATTERNS = (
    "kernel_details*.csv",
    "op_summary*.csv",
    "ascend_*_profiler*.db",
    "msprof_*.db",
    "kernel_details*.xlsx",
    "op_summary*.xlsx",
)


def find_files(path: Path) -> list[Path]:
    """The file itself, or the one profile in a folder, which msprof may have cut into slices."""
    if not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises for a name that is too long)
        return [path]
    listed = sorted(file for depth in range(_FOLDER_LEVELS) for file in path.glob("*/" * depth + "*.*"))
    for pattern in _PATTERNS:
        files = [file for file in listed if fnmatchcase(file.name.lower(), pattern)]
        if len(files) == 1 or (pattern.endswith(".csv") and _are_slices(files)):
            return files
        if files:
            raise InputError(f"{path} holds {len(files)} profiles; name one, such as {files[0]} or {files[1]}")
    databases = [file for file in listed if file.suffix.lower() == ".db"]
    if len(databases) == 1:  # under whatever name; a profiler's raw output has many, and none of them is a profile
        return databases
    raise InputError(
        f"{path} holds no kernel_details*.csv, op_summary*.csv, ascend_pytorch_profiler*.db or msprof_*.db; "
        "with msprof, run --export=on first"
    )


def is_database(path: Path) -> bool:
    if not os.path.isfile(path):  # noqa: PTH113  (a pipe cannot be read twice; Path.is_file raises for a long name)
        return False
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() == ".db" or file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC
    return False


def _are_slices(files: list[Path]) -> bool:
    slices = [re.search(r"_slice_\d+", file.name) for file in files]
    numbers = {found[0] for found in slices if found}
    return len(numbers) == len(files) > 1 and len({file.parent for file in files}) == 1
