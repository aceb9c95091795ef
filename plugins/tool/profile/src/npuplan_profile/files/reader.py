"""A profile in any of its file formats, read into its distinct kernels and its timeline."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from npuplan.errors import InputError
from npuplan_profile.files.folders import find_files, is_database
from npuplan_profile.files.rows import MARKS, read_rows
from npuplan_profile.records import counters
from npuplan_profile.records.calls import RECORD_SHAPES, Progress
from npuplan_profile.records.grouping import group_calls
from npuplan_profile.records.kernel import Kernel
from npuplan_profile.records.timeline import Span, build_timeline

__all__ = ["MARKS", "Kernel", "Profile", "Progress", "Span", "find_files", "read_profile"]


@dataclass(frozen=True)
class Profile:
    """A profile's distinct kernels, when they ran, and what they show of the chip."""

    path: str
    kernels: tuple[Kernel, ...]
    untimed_rows: int
    clock_mhz: float | None
    vector_cores: int | None  # the most that any kernel ran on at once
    cube_cores: int | None
    soc: str | None = None  # as the file names it, which may be a whole family; see `families.named_socs`
    # A place in `kernels` for each call, in the order that they started, device after device. None with no start times.
    order: NDArray[np.int32] | None = field(default=None, compare=False, repr=False)
    # A number for the stream of each call in `order`. Two devices never share one.
    streams: NDArray[np.int32] | None = field(default=None, compare=False, repr=False)
    timeline: Span | None = None  # of all calls, on the device that took longest
    steps: tuple[Span, ...] = ()  # one for each device and step id
    notes: tuple[str, ...] = ()  # for the user: what was ignored, or cannot be known
    devices: int = 1  # whose calls are added up, if there is a `timeline`

    @property
    def rows(self) -> int:
        return sum(kernel.calls for kernel in self.kernels)


def read_profile(path: str | os.PathLike[str], progress: Progress | None = None) -> Profile:
    """Read a profile (CSV, .xlsx or the profiler's .db), or the folder that holds one."""
    files = find_files(Path(path))
    if is_database(files[0]):
        from npuplan_profile.files.database import read_database  # only a database needs sqlite3

        calls = read_database(files[0], progress)
    else:
        calls = read_rows(str(path), files, progress)
    if not calls.listings:
        raise InputError(f"{path} has a header but no kernels")
    grouping = group_calls(calls)
    kernels = grouping.kernels
    compute = [kernel for kernel in kernels if kernel.kind == "compute"]
    if compute and not any(kernel.has_shapes for kernel in compute):
        raise InputError(f"{path} was recorded without shapes. {RECORD_SHAPES}")
    # MoE dispatch and combine are not compute, but they too show the cores and the clock.
    on_ai_cores = [kernel for kernel in kernels if kernel.work in ("compute", "communication") and not kernel.is_hccl]
    clock_mhz = counters.observed_clock(on_ai_cores)
    single_wave = counters.single_wave(on_ai_cores, clock_mhz)
    timeline = build_timeline(calls, kernels, grouping.kernel_of_call)
    return Profile(
        str(path),
        kernels,
        untimed_rows=sum(kernel.untimed_calls for kernel in kernels),
        clock_mhz=clock_mhz,
        vector_cores=counters.most_vector_cores(single_wave),
        cube_cores=counters.most_cube_cores(single_wave),
        soc=calls.soc,
        order=timeline.order,
        streams=timeline.streams,
        timeline=timeline.whole,
        steps=timeline.steps,
        notes=(*_kernel_notes(kernels), *timeline.notes),
        devices=timeline.devices,
    )


def _kernel_notes(kernels: Sequence[Kernel]) -> list[str]:
    notes = []
    ignored = [kernel for kernel in kernels if kernel.counters_ignored]
    if ignored:
        notes.append(
            f"Kernels whose pipe counters exceed their time, and are ignored: {len(ignored):,}, "
            f"such as {ignored[0].type:.60}."
        )
    duplicates = [kernel for kernel in kernels if kernel.duplicate]
    if duplicates:
        notes.append(
            f"Rows that repeat a collective as the kernel that ran it: {sum(each.calls for each in duplicates):,}. "
            f"Their {sum(each.total_us for each in duplicates):,.0f} us count as other time, not as communication."
        )
    fused = [kernel for kernel in kernels if kernel.also_communicates]
    if fused:
        notes.append(
            f"Kernels such as {fused[0].type:.60} both compute and communicate. Their "
            f"{sum(each.total_us for each in fused):,.0f} us count as compute, and are not scaled to other chips."
        )
    return notes
