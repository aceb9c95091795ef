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
from statistics import fmean

import numpy as np

from npuplan.errors import InputError
from npuplan_profile.sheet import MAX_US, TIME_COLUMNS, Sheet, is_blank, open_sheet
from npuplan_profile.summaries import ProfileColumns, is_profile_summary

Progress = Callable[[int, int], None]  # (bytes read, bytes in all)

MAX_KERNELS = 100_000  # distinct ones; our own limit, far above any model's
MARKS = (*TIME_COLUMNS, "subblockid")
_SAMPLED_CALLS = 8  # of each kernel, for its pipe times and clock
_BATCH = 20_000  # rows between two reports of progress
_FOLDER_LEVELS = 5  # searched for a profile, the given folder included; our own limit
_BLOCK_COUNT = re.compile(r"(\d{1,9})([.,]0*)?")  # a spreadsheet may have saved 48 as 48.0
# Our own choices for reading the chip's clock from its kernels.
_MIN_CLOCK_MHZ = 100
_MAX_CLOCK_MHZ = 10_000
_MAX_WEIGHT_US = 100  # so that no single long kernel decides
_WAVES_CLOCK_SHARE = 0.75  # halfway between one wave (1) and two (1/2)
# What tells one kernel from another: each field of `Kernel`, and its column's names in torch_npu, msprof and
# MindStudio Insight.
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
_PIPES = {"mac": "M", "vec": "V", "scalar": "S", "mte1": "MTE1", "mte2": "MTE2", "mte3": "MTE3", "fixpipe": "FIX"}
_PIPE_TIMES = ("time", "exetime")  # in the metrics PipeUtilization and PipelineExecuteUtilization
_SIDES = ("aic", "aiv", "")  # chips whose cores are not split leave the prefix out
_ARITHMETIC = {
    **{f"{side}mac{kind}ratio": "M" for side in ("aic", "") for kind in ("fp16", "int8")},
    **{f"{side}vec{kind}ratio": "V" for side in ("aiv", "") for kind in ("fp32", "fp16", "int32", "misc")},
}
_CYCLES_AND_TIME = (("aictotalcycles", "aicoretime"), ("totalcycles", "aicoretime"), ("aivtotalcycles", "aivtime"))
_COUNTERS = (
    *(name for pair in _CYCLES_AND_TIME for name in pair),
    *(f"{side}{pipe}{time}" for side in _SIDES for pipe in _PIPES for time in _PIPE_TIMES),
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
    untimed_calls: int = 0  # of `calls`; they are in neither `total_us` nor `median_us`
    hf32: bool = False  # whether its float32 products ran in HF32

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
    untimed: int = 0


def find_files(path: Path) -> list[Path]:
    """The file itself, or the one profile in a folder, which msprof may have cut into slices."""
    if not os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises for a name that is too long)
        return [path]
    listed = sorted(file for depth in range(_FOLDER_LEVELS) for file in path.glob("*/" * depth + "*.[cC][sS][vV]"))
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
    for file in find_files(Path(path)):
        with open_sheet(file, MARKS, "a kernel_details.csv or op_summary.csv, with Duration(us)") as sheet:
            _gather(sheet, groups, progress)
    kernels = tuple(_kernel(key, calls) for key, calls in groups.items())
    if not kernels:
        raise InputError(f"{path} has a header but no kernels")
    compute = [kernel for kernel in kernels if kernel.kind == "compute"]
    if compute and not any(kernel.input_shapes or kernel.output_shapes for kernel in compute):
        raise InputError(f"{path} was recorded without shapes. {_RECORD_SHAPES}")
    untimed = sum(kernel.untimed_calls for kernel in kernels)
    clock_mhz = _observed_clock(compute)
    single_wave = [kernel for kernel in compute if not _ran_in_waves(kernel, clock_mhz)]
    vector_cores = _most_vector_cores(single_wave)
    cube_cores = _most_cube_cores(single_wave)
    return Profile(str(path), kernels, untimed, clock_mhz, vector_cores, cube_cores)


def _gather(sheet: Sheet, groups: dict[tuple[str, ...], _Calls], progress: Progress | None) -> None:
    """Add a sheet's calls to `groups`."""
    places = [sheet.column(*names) for names in _IDENTITY.values()]
    place_of = dict(zip(_IDENTITY, places, strict=True))
    timed = sheet.column(*TIME_COLUMNS)
    named = sheet.column(*_NAME_COLUMNS)
    if sheet.column("subblockid", "ratedfreq") is not None:
        raise InputError(f"{sheet.path} comes from `msprof op`, which records no shapes. {_RECORD_SHAPES}")
    if place_of["input_shapes"] is None or timed is None:
        raise InputError(f"{sheet.path} was recorded without shapes. {_RECORD_SHAPES}")
    for name, column in (("type", "Type"), ("input_dtypes", "Input Data Types")):
        if place_of[name] is None:
            raise InputError(f"{sheet.path} lacks the column {column}; give the file as the profiler wrote it")
    present = [place for place in places if place is not None]
    counters = {name: place for name in _COUNTERS if (place := sheet.column(name)) is not None}
    # The loop below runs for every row, so what it needs is looked up once.
    identity = itemgetter(*present)
    width = len(sheet.header)
    scale = sheet.scale(timed)
    comma = sheet.decimal_comma
    settled: dict[tuple[str, ...], Callable[[float], None]] = {}  # kernels with all their samples, by their raw cells
    start = sheet.column(*_START_COLUMNS)
    columns = ProfileColumns(named, place_of["type"], place_of["core"], place_of["input_dtypes"], start, timed)

    def add_carefully(row: list[str]) -> None:
        if sheet.is_filler(row) or is_profile_summary(row, columns, sheet):
            return
        row = sheet.fitted(row, max(timed, *present) + 1)
        time = sheet.time(row, timed)
        key = tuple("" if place is None else _text(row[place]) for place in places)
        if key not in groups:
            if len(groups) == MAX_KERNELS:
                raise sheet.error(f"more than {MAX_KERNELS:,} distinct kernels; profile fewer steps")
            groups[key] = _Calls("" if named is None else row[named].strip())
        calls = groups[key]
        if time is None:
            calls.untimed += 1
        else:
            calls.times.append(time * scale)
        if len(calls.samples) < _SAMPLED_CALLS:
            calls.samples.append(_counters(sheet, row, counters))
        elif columns.has_core_or_tensors(row):  # or a summary's blank cells could pass for this kernel's
            settled[identity(row)] = calls.times.append

    size = os.fstat(sheet.file.fileno()).st_size
    while True:
        row = None
        for row in islice(sheet.rows, _BATCH):
            # The quick path, for one more call of a known kernel. Anything unusual is left to add_carefully.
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
            return
        if progress and size:
            progress(sheet.file.tell(), size)


def _text(cell: str) -> str:
    return "" if is_blank(cell) else cell.strip().strip("\"'“”").strip()


def _counters(sheet: Sheet, row: list[str], places: Mapping[str, int]) -> dict[str, float]:
    values = {}
    for name, place in places.items():
        with suppress(ValueError):  # a counter that cannot be read leaves a bound or the clock unknown, no more
            value = sheet.number(row[place])
            if value is not None and (value == 0 or 1e-9 < value < 1e18):
                values[name] = value * sheet.scale(place)
    return values


def _block_count(cell: str) -> int:
    match = _BLOCK_COUNT.fullmatch(cell)
    return int(match[1]) if match else 0


def _kernel(key: tuple[str, ...], calls: _Calls) -> Kernel:
    cells = dict(zip(_IDENTITY, key, strict=True))
    block_dim = _block_count(cells["block_dim"])
    times = np.frombuffer(calls.times)
    return Kernel(
        type=cells["type"],
        core=cells["core"].upper(),
        input_shapes=cells["input_shapes"],
        input_dtypes=cells["input_dtypes"],
        input_formats=cells["input_formats"],
        output_shapes=cells["output_shapes"],
        output_dtypes=cells["output_dtypes"],
        output_formats=cells["output_formats"],
        block_dim=block_dim,
        mix_block_dim=_block_count(cells["mix_block_dim"]),
        name=calls.name,
        calls=len(times) + calls.untimed,
        total_us=float(times.sum()),
        median_us=float(np.median(times)) if len(times) else 0.0,
        pipes_us=_pipes(calls.samples),
        clock_mhz=_clock(calls.samples, block_dim),
        untimed_calls=calls.untimed,
        hf32=cells["hf32"].upper() == "YES",
    )


def _pipes(samples: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each pipe's busy time: its mean over the sampled calls that have one."""
    names = sorted({name for sample in samples for name in sample})
    mean = {name: fmean(sample[name] for sample in samples if name in sample) for name in names}
    pipes: dict[str, float] = {}
    for name, pipe in _ARITHMETIC.items():
        if mean.get(name):
            core_time = mean.get("aivtime" if name.startswith("aiv") else "aicoretime", 0)
            pipes[pipe] = pipes.get(pipe, 0) + mean[name] * core_time
    for name, pipe in _PIPES.items():
        if busy := max(mean.get(f"{side}{name}{time}", 0) for side in _SIDES for time in _PIPE_TIMES):
            pipes[pipe] = busy
    return pipes


def _clock(samples: Sequence[Mapping[str, float]], block_dim: int) -> float | None:
    """The profiler derives each time from cycles summed over the blocks, so their ratio gives the clock back."""
    for cycles, time in _CYCLES_AND_TIME:
        counted = [sample for sample in samples if sample.get(cycles) and sample.get(time)]
        if counted and block_dim:
            return sum(each[cycles] for each in counted) / sum(each[time] for each in counted) / block_dim
    return None


def _observed_clock(kernels: Sequence[Kernel]) -> float | None:
    """The median of the kernels' clocks, weighted by time, since long kernels give the clock to the most digits."""
    clocks = sorted(
        (kernel.clock_mhz, kernel.median_us)
        for kernel in kernels
        if kernel.clock_mhz and _MIN_CLOCK_MHZ <= kernel.clock_mhz <= _MAX_CLOCK_MHZ
    )
    if not clocks:
        return None
    weights = np.cumsum([min(median_us, _MAX_WEIGHT_US) for _, median_us in clocks])
    clock_mhz, _ = clocks[int(np.searchsorted(weights, weights[-1] / 2))]
    return float(round(clock_mhz))


def _ran_in_waves(kernel: Kernel, clock_mhz: float | None) -> bool:
    """More blocks than cores run in waves, which shows as a fraction of the chip's clock."""
    return bool(clock_mhz and kernel.clock_mhz and kernel.clock_mhz < _WAVES_CLOCK_SHARE * clock_mhz)


def _most_vector_cores(kernels: Sequence[Kernel]) -> int | None:
    counts = [
        kernel.mix_block_dim if kernel.core == "MIX_AIC" else kernel.block_dim
        for kernel in kernels
        if kernel.core not in ("AI_CORE", "")
    ]
    return max(counts, default=0) or None


def _most_cube_cores(kernels: Sequence[Kernel]) -> int | None:
    counts = [kernel.block_dim for kernel in kernels if kernel.core in ("AI_CORE", "MIX_AIC")]
    return max(counts, default=0) or None
