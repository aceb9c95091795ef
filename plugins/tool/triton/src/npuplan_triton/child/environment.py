"""The environment variables of the child process. Triton is not imported here, since they must be set first."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

PROGRAMS = "bin"  # the folder of the stand-ins for CANN's programs
# Settings of the user's that would interpret the kernel, call the real last step, or write dumps.
_UNSET = ("TRITON_INTERPRET", "BISHENG_LLC_LIBRARY", "MLIR_ENABLE_DUMP", "MLIR_DUMP_PATH", "TRITON_REPRODUCER_PATH")


def set_variables(scratch: Path) -> None:
    programs = scratch / PROGRAMS
    for name in _UNSET:
        os.environ.pop(name, None)
    os.environ.update(
        PATH=f"{programs}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        BISHENG_INSTALL_PATH=str(programs),
        TRITON_CACHE_DIR=str(scratch / "cache"),
        TRITON_DUMP_DIR=str(scratch / "dump"),
        TMPDIR=str(scratch),  # a compile that is killed cannot remove its own files
    )
    tempfile.tempdir = str(scratch)
