"""msprof's op_summary and torch_npu's kernel_details, read in one pass into their distinct kernels."""

from __future__ import annotations

import os
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from npuplan.errors import InputError
from npuplan_profile.sheet import MAX_US, Sheet, is_blank, open_sheet

Progress = Callable[[int, int], None]  # (bytes read, bytes in all)

MAX_KERNELS = 100_000
MARKS = ("duration", "taskduration", "subblockid")
_SAMPLED_CALLS = 8  # of each kernel, for its pipe times and clock
_BATCH = 20_000
# What tells one kernel from another: each field of `Kernel`, and its column's names.
_IDENTITY = {
    "type": ("type", "optype"),
    "core": ("acceleratorcore", "tasktype"),
    "input_shapes": ("inputshapes",),
    "input_dtypes": ("inputdatatypes",),
    "input_formats": ("inputformats",),
    "output_shapes": ("outputshapes",),
    "output_dtypes": ("outputdatatypes",),
    "output_formats": ("outputformats",),
    "block_dim": ("blockdim", "blocknum"),
    "mix_block_dim": ("mixblockdim", "mixblocknum"),
}
_PIPES = {"mac": "M", "vec": "V", "scalar": "S", "mte1": "MTE1", "mte2": "MTE2", "mte3": "MTE3", "fixpipe": "FIX"}
_SIDES = ("aic", "aiv", "")  # chips whose cores are not split leave the prefix out
_ARITHMETIC = {"aicmacfp16ratio": "M", "aicmacint8ratio": "M"} | {
    f"aivvec{kind}ratio": "V" for kind in ("fp32", "fp16", "int32", "misc")
}
_COUNTERS = (
    *("aicoretime", "aivtime", *(f"{side}totalcycles" for side in _SIDES)),
    *(f"{side}{pipe}time" for side in _SIDES for pipe in _PIPES),
    *_ARITHMETIC,
)
_RECORD_SHAPES = (
    "Record it again with torch_npu.profiler.profile(record_shapes=True, experimental_config="
    "_ExperimentalConfig(profiler_level=ProfilerLevel.Level1)), or with msprof --task-time=l1"
)


@dataclass(frozen=True)
class Kernel:
    """All the calls of one operator type on one set of shapes. The texts are the profile's, `;` between tensors."""

    type: str
    core: str
    input_shapes: str
    input_dtypes: str
    input_formats: str
    output_shapes: str
    output_dtypes: str
    output_formats: str
    block_dim: int
    mix_block_dim: int
    name: str  # of its first call
    calls: int
    total_us: float
    median_us: float
    pipes_us: Mapping[str, float] = field(hash=False)  # busy time per call, where the profile has it
    clock_mhz: float | None  # as its counters imply

    @property
    def kind(self) -> str:
        """One of "compute" (on the AI cores), "communication", "ai_cpu" and "other"."""
        if self.core in ("HCCL", "COMMUNICATION") or (self.type or self.name).lower().startswith("hcom"):
            return "communication"
        if self.core.replace("_", "") == "AICPU":
            return "ai_cpu"
        return "compute" if not self.core or self.core.startswith(("AI", "MIX")) else "other"


@dataclass(frozen=True)
class Profile:
    """A profile's distinct kernels, and what they show of the chip."""

    path: str
    kernels: tuple[Kernel, ...]
    untimed_rows: int
    clock_mhz: float | None
    vector_cores: int | None  # the most that any kernel ran on at once
    cube_cores: int | None

    @property
    def rows(self) -> int:
        return sum(kernel.calls for kernel in self.kernels)


@dataclass
class _Calls:
    name: str
    times: array[float] = field(default_factory=lambda: array("d"))
    samples: list[dict[str, float]] = field(default_factory=list)


def find_files(path: Path) -> list[Path]:
    """The file itself, or the one profile in a folder, which msprof may have cut into slices."""
    if not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises for a name that is too long)
        return [path]
    listed = sorted(file for depth in range(5) for file in path.glob("*/" * depth + "*.[cC][sS][vV]"))
    for prefix in ("kernel_details", "op_summary"):  # torch_npu keeps both of one run
        files = [file for file in listed if file.name.lower().startswith(prefix)]
        slices = [re.search(r"_slice_\d+", file.name) for file in files]
        numbers = {found[0] for found in slices if found}
        if len(files) == 1 or (len(numbers) == len(files) > 1 and len({file.parent for file in files}) == 1):
            return files
        if files:
            raise InputError(f"{path} holds {len(files)} profiles; name one, such as {files[0]} or {files[1]}")
    raise InputError(f"{path} holds no kernel_details*.csv or op_summary*.csv; with msprof, run --export=on first")


def read_profile(path: str | os.PathLike[str], progress: Progress | None = None) -> Profile:
    """Read a profile, or the folder that holds one."""
    groups: dict[tuple[str, ...], _Calls] = {}
    untimed = 0
    for file in find_files(Path(path)):
        with open_sheet(file, MARKS, "a kernel_details.csv or op_summary.csv, with Duration(us)") as sheet:
            untimed += _gather(sheet, groups, progress)
    kernels = tuple(_kernel(key, calls) for key, calls in groups.items())
    if not kernels:
        raise InputError(f"{path} has a header but no kernels")
    compute = [kernel for kernel in kernels if kernel.kind == "compute"]
    if compute and not any(kernel.input_shapes or kernel.output_shapes for kernel in compute):
        raise InputError(f"{path} was recorded without shapes. {_RECORD_SHAPES}")
    return Profile(str(path), kernels, untimed, *_chip(compute))


def _gather(sheet: Sheet, groups: dict[tuple[str, ...], _Calls], progress: Progress | None) -> int:
    """Add a sheet's rows to `groups`, and count those that have no time."""
    places = [sheet.column(*names) for names in _IDENTITY.values()]
    timed, named = sheet.column("duration", "taskduration"), sheet.column("name", "opname")
    if sheet.column("subblockid", "ratedfreq") is not None:
        raise InputError(f"{sheet.path} comes from `msprof op`, which records no shapes. {_RECORD_SHAPES}")
    if places[2] is None or timed is None:
        raise InputError(f"{sheet.path} was recorded without shapes. {_RECORD_SHAPES}")
    for place, column in ((places[0], "Type"), (places[3], "Input Data Types")):
        if place is None:
            raise InputError(f"{sheet.path} lacks the column {column}; give the file as the profiler wrote it")
    present = [place for place in places if place is not None]
    counters = {name: place for name in _COUNTERS if (place := sheet.column(name)) is not None}
    identity, width, scale, comma = itemgetter(*present), len(sheet.header), sheet.scale(timed), sheet.decimal_comma
    settled: dict[tuple[str, ...], Callable[[float], None]] = {}  # kernels with all their samples, by their raw cells
    untimed = 0

    def add_carefully(row: list[str]) -> None:
        nonlocal untimed
        if sheet.is_filler(row):
            return
        row = sheet.fitted(row, max(timed, *present) + 1)
        time = sheet.time(row, timed)
        key = tuple("" if place is None else _text(row[place]) for place in places)
        if key not in groups:
            if len(groups) == MAX_KERNELS:
                raise sheet.error(f"more than {MAX_KERNELS:,} distinct kernels; profile fewer steps")
            groups[key] = _Calls("" if named is None else row[named].strip())
        calls = groups[key]
        calls.times.append((time or 0.0) * scale)
        untimed += time is None
        if len(calls.samples) < _SAMPLED_CALLS:
            calls.samples.append(_counters(sheet, row, counters))
        else:
            settled[identity(row)] = calls.times.append

    size = os.fstat(sheet.file.fileno()).st_size
    while True:
        row = None
        for row in islice(sheet.rows, _BATCH):
            if len(row) == width and (add := settled.get(identity(row))):
                try:
                    cell = row[timed]
                    time = float(cell.replace(".", "x").replace(",", ".") if comma else cell)
                    if 0 <= time < MAX_US:
                        add(time * scale)
                        continue
                except ValueError:
                    pass
            add_carefully(row)
        if row is None:
            return untimed
        if progress and size:
            progress(sheet.file.buffer.tell(), size)


def _text(cell: str) -> str:
    return "" if is_blank(cell) else cell.strip().strip("\"'“”").strip()


def _counters(sheet: Sheet, row: list[str], places: Mapping[str, int]) -> dict[str, float]:
    values = {}
    for name, place in places.items():
        with suppress(ValueError):  # a counter that cannot be read leaves a bound or the clock unknown, no more
            if (value := sheet.number(row[place])) and 1e-9 < value < 1e18:
                values[name] = value * sheet.scale(place)
    return values


def _kernel(key: tuple[str, ...], calls: _Calls) -> Kernel:
    op, core, ins, in_dtypes, in_formats, outs, out_dtypes, out_formats = key[:8]
    block_dim, mix_block_dim = (int(n[1]) if (n := re.fullmatch(r"(\d{1,9})([.,]0*)?", t)) else 0 for t in key[8:])
    names = {name for sample in calls.samples for name in sample}
    mean = {name: sum(sample.get(name, 0) for sample in calls.samples) / len(calls.samples) for name in sorted(names)}
    pipes: dict[str, float] = {}
    for name, pipe in _ARITHMETIC.items():
        if name in mean:
            pipes[pipe] = pipes.get(pipe, 0) + mean[name] * mean.get("aicoretime" if pipe == "M" else "aivtime", 0)
    for name, pipe in _PIPES.items():
        if busy := max(mean.get(f"{side}{name}time", 0) for side in _SIDES):
            pipes[pipe] = busy
    # The profiler derives each time from cycles summed over the blocks, so their ratio gives the clock back.
    side = "aic" if "aicoretime" in mean else "aiv"
    cycles = mean.get(f"{side}totalcycles") or mean.get("totalcycles")
    time = mean.get("aicoretime") or mean.get("aivtime")
    clock = cycles / time / block_dim if cycles and time and block_dim else None
    times = np.frombuffer(calls.times)
    return Kernel(
        op, core.upper(), ins, in_dtypes, in_formats, outs, out_dtypes, out_formats, block_dim, mix_block_dim,
        calls.name, len(times), float(times.sum()), float(np.median(times)), pipes, clock,
    )  # fmt: skip


def _chip(kernels: Sequence[Kernel]) -> tuple[float | None, int | None, int | None]:
    """The clock, and the most vector and cube cores in use."""
    # Long kernels give the clock to the most digits.
    clocks = sorted((k.clock_mhz, k.median_us) for k in kernels if k.clock_mhz and 100 <= k.clock_mhz <= 10_000)
    weights = np.cumsum([min(weight, 100) for _, weight in clocks])
    clock = float(round(clocks[int(np.searchsorted(weights, weights[-1] / 2))][0])) if clocks else None
    # More blocks than cores run in waves, which shows as a fraction of the clock.
    single = [k for k in kernels if not (clock and k.clock_mhz and k.clock_mhz < 0.75 * clock)]
    vector = [k.mix_block_dim if k.core == "MIX_AIC" else k.block_dim for k in single if k.core not in ("AI_CORE", "")]
    cube = [k.block_dim for k in single if k.core in ("AI_CORE", "MIX_AIC")]
    return clock, max(vector, default=0) or None, max(cube, default=0) or None
