"""Tasks dealt to the cube cores in waves: each block takes one task of each wave."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, minimum
from npuplan.program import BLOCK_IDX
from npuplan_ascendc.tiles.grids import Piece


def even_size(whole: Num, size: Num, unit: int = 1) -> Num:
    """The smallest multiple of `unit` that cuts `whole` into no more pieces than `size` does."""
    return align_up(ceil_div(whole, ceil_div(whole, size)), unit)


def launch(k: Builder, tasks: Num) -> Num:
    """The knob `cores`. It launches the fewest blocks that need no more waves than so many cores would."""
    most = k.target.soc.available_cube_cores
    cores = k.knob("cores", 1, most, [minimum(tasks, most)], help="the most cube cores to launch")
    k.block_dim = even_size(tasks, cores)
    return cores


@contextlib.contextmanager
def deal(k: Builder, name: str, tasks: Num, blocks: Num) -> Iterator[tuple[Num, Num]]:
    """Each wave in which this block has a task, and the number of that task."""
    with k.loop("wave", ceil_div(tasks - BLOCK_IDX, blocks), ceil_div(tasks, blocks), tasks / blocks) as wave:
        yield wave, k.let(name, wave * blocks + BLOCK_IDX)


def piece(k: Builder, name: str, index: Num, whole: Num, size: Num, waves: Num) -> Piece:
    """Piece `index` of an axis. It is priced for the slowest core, which has a full piece in one of its `waves`."""
    start = k.let(f"{name}_start", index * size)
    full = minimum(size, whole)
    mean = whole / ceil_div(whole, size)
    count = k.let(f"{name}_count", minimum(size, whole - start), mean + (full - mean) / waves, full)
    return Piece(start, count)
