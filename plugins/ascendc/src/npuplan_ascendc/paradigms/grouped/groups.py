"""The groups of rows: as they are planned, for the price, and as group_list gives them, for the kernel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from npuplan.builder import Builder
from npuplan.expr import Num, ceil_div, eq, maximum, minimum, where
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.tiles import Piece
from npuplan_ascendc.tiles.epilogue import MAX_SIDE

TILE_HEIGHTS = range(SIDE, MAX_SIDE + 1, SIDE)  # every value of the knob base_m


def row_tiles_name(height: int) -> str:
    """The size that holds how many pieces of this height uneven groups are cut into."""
    return f"row_tiles_of_{height}"


class Group(NamedTuple):
    number: Num
    rows: Piece  # of x


@dataclass(frozen=True)
class Groups:
    k: Builder
    group_list: View
    counts: bool  # it holds each group's rows, not running totals
    uneven: bool  # as planned

    @property
    def count(self) -> Num:
        return self.k.size("groups")

    @property
    def rows(self) -> Num:
        """Of all groups."""
        return self.k.size("m")

    @property
    def busy(self) -> Num:
        """The planned groups that have rows."""
        return self.k.size("busy_groups")

    @property
    def longest(self) -> Num:
        """The most rows in a planned group."""
        return self.k.size("longest_group")

    def row_tiles(self, height: Num) -> Num:
        """The pieces of `height` rows that the planned groups are cut into."""
        if not self.uneven:
            short_rows = self.rows // self.count
            long_groups = self.rows % self.count
            short_groups = self.count - long_groups
            return short_groups * ceil_div(short_rows, height) + long_groups * ceil_div(short_rows + 1, height)
        tiles: Num = self.k.size(row_tiles_name(TILE_HEIGHTS[0]))
        for each in TILE_HEIGHTS[1:]:
            tiles = where(eq(height, each), self.k.size(row_tiles_name(each)), tiles)
        return tiles

    @contextlib.contextmanager
    def each(self) -> Iterator[Group]:
        """Every group in order, the empty ones too."""
        k = self.k
        rows_done = k.variable("rows_done")
        with k.loop("group", self.count) as group:
            start = k.let("group_start", k.GetValue(rows_done), mean=0, most=0)
            listed = k.GetValue(self.group_list[group])
            k.comment("Whatever group_list holds, a group stays inside x.")
            wanted = listed if self.counts else maximum(listed, 0) - start
            size = minimum(maximum(wanted, 0), self.rows - start)
            size = k.let("group_rows", size, mean=self.rows / self.busy, most=self.longest)
            k.SetValue(rows_done, start + size)
            yield Group(group, Piece(start, size))


class Share(NamedTuple):
    """One core's tasks in one group."""

    before: Num  # the tasks of all cores in the earlier groups
    first_wave: Num
    waves: Num


class Task(NamedTuple):
    wave: Num  # how many tasks this core has had before
    number: Num  # within its group


class Dealer:
    """Deals tasks round so many `cores`, of which this one is `core`. Each group goes on where the last one ended."""

    def __init__(self, groups: Groups, name: str, core: Num, cores: Num, planned_tasks: Num) -> None:
        self._k = groups.k
        self._name = name
        self._core = core
        self._cores = cores
        self._groups = groups.count
        self._dealt = groups.k.variable(f"{name}s_dealt")
        self._mean_waves = planned_tasks / cores
        self.waves = ceil_div(planned_tasks, cores)

    def share(self, tasks: Num) -> Share:
        """This core's part of the next group's tasks."""
        k, name = self._k, self._name
        before = k.let(f"{name}s_before", k.GetValue(self._dealt), mean=0, most=0)
        k.SetValue(self._dealt, before + tasks)
        first_wave = k.let("first_wave", self._taken(before), mean=0, most=0)
        return Share(before, first_wave, k.let(f"my_{name}s", self._taken(before + tasks) - first_wave))

    @contextlib.contextmanager
    def tasks(self, share: Share, visited: Num = 1) -> Iterator[Task]:
        """Each task of a share. `visited` is the fraction of the groups in which the kernel gets here."""
        k, name = self._k, self._name
        visits = visited * self._groups
        with k.loop(f"my_{name}", share.waves, self.waves / visits, self._mean_waves / visits) as turn:
            wave = k.let("wave", share.first_wave + turn, mean=0, most=0)
            yield Task(wave, k.let(name, wave * self._cores + self._core - share.before, mean=0, most=0))

    def _taken(self, tasks: Num) -> Num:
        """How many of the first so many tasks this core takes."""
        return (tasks + self._cores - 1 - self._core) // self._cores
