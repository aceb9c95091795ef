"""Whether Triton-Ascend is installed and whole, which is checked without importing it."""

from __future__ import annotations

import csv
import platform
import sys
from importlib import metadata
from pathlib import Path

from npuplan import PluginError

# As in the extra `triton` of the root's pyproject.toml.
VERSION = "3.6.0.post4"
_MACHINES = ("x86_64", "aarch64")
_NEWEST_PYTHON = (3, 14)
_REQUIREMENT = f"triton-ascend=={VERSION}"


def _distribution(name: str) -> metadata.Distribution | None:
    try:
        return metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return None


def _recorded_sizes(distribution: metadata.Distribution | None) -> dict[str, int]:
    """The bytes of each file of the package `triton`, as the distribution shipped it."""
    record = distribution.read_text("RECORD") if distribution else None
    rows = csv.reader((record or "").splitlines())
    return {path: int(size) for path, _, size in rows if size and path.startswith("triton/")}


def _damaged_file(ascend: metadata.Distribution) -> str | None:
    """A file that installing or uninstalling the distribution `triton` has overwritten or removed."""
    upstream = _recorded_sizes(_distribution("triton"))
    for name, size in _recorded_sizes(ascend).items():
        path = Path(str(ascend.locate_file(name)))
        if not path.exists():
            return name
        if upstream.get(name, size) != size and path.stat().st_size == upstream[name]:
            return name
    return None


def _how_to_install() -> str:
    if sys.platform != "linux" or platform.machine() not in _MACHINES:
        return (
            f"it exists only for Linux on {' and '.join(_MACHINES)}, not for {platform.system()} on "
            f"{platform.machine()}; use a Linux container or WSL"
        )
    if sys.version_info[:2] > _NEWEST_PYTHON:
        newest = ".".join(map(str, _NEWEST_PYTHON))
        return f"it exists only for Python {newest} and older; install npuplan[triton] with such a Python"
    return 'install the extra npuplan[triton] (1.2 GB): in your clone of npuplan, run  pip install ".[triton]"'


def check_installation() -> None:
    ascend = _distribution("triton-ascend")
    if ascend is None:
        raise PluginError(f"a Triton kernel needs the compiler triton-ascend; {_how_to_install()}")
    if ascend.version != VERSION:
        raise PluginError(
            f"npuplan reads the output of triton-ascend {VERSION}, not of {ascend.version}; "
            f"run  pip install {_REQUIREMENT}  here, or in an environment of its own"
        )
    damaged = _damaged_file(ascend)
    if damaged:
        raise PluginError(
            f"triton-ascend is damaged: it shares files with the package triton, which overwrote or removed {damaged}; "
            f"run  pip install --force-reinstall --no-deps {_REQUIREMENT}  (with uv, start the command with uv)"
        )
