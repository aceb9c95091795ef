"""How a factor of a product reaches L1, one panel at a time.

An `Area` of a factor has its rows along m or n and its columns along k, however the factor is stored.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan.expr import Num, align_up, ceil_div, either, eq, minimum, negate
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import square
from npuplan_ascendc.tiles import copies
from npuplan_ascendc.tiles.cube import Cube, Panel
from npuplan_ascendc.tiles.matrices import Area, ConvertedMatrices, FractalMatrices, Matrices
from npuplan_ascendc.tiles.streams import Stream

POSITIONS = {"a": "A1", "b": "B1"}


class Panels(NamedTuple):
    """A factor's room in L1."""

    name: str  # "a" or "b"
    side: Num  # the most of m or n in a panel
    depth: Num  # the most of k
    buffers: Num


class Factor:
    """One way into L1. Each `load` is followed by one `consuming`."""

    def load(self, area: Area) -> None:
        """Start to bring a panel in."""
        raise NotImplementedError

    def consuming(self) -> contextlib.AbstractContextManager[Panel]:
        """The oldest panel that was loaded. Its room is free again when the block ends."""
        raise NotImplementedError


def copy_panel(cube: Cube, panel: View, matrices: Matrices | FractalMatrices, stored: Area, pitch: Num) -> None:
    """An area of a matrix in GM to strips of `pitch` rows in L1."""
    if isinstance(matrices, ConvertedMatrices):
        with cube.k.when(matrices.is_converted):
            copy_panel(cube, panel, matrices.fractals, stored, pitch)
        with cube.k.when(negate(matrices.is_converted)):
            cube.fetch(panel, matrices.part(stored), pitch)
    elif isinstance(matrices, FractalMatrices):
        copies.copy_blocks(cube.k, panel, matrices.strips(stored), pitch * copies.block(panel.dtype))
    else:
        cube.fetch(panel, matrices.part(stored), pitch)


class StoredFactor(Factor):
    """A factor that the cube core copies from GM, in ND or FRACTAL_NZ. It is `transposed` if its rows run along k."""

    def __init__(self, cube: Cube, panels: Panels, matrices: Matrices | FractalMatrices, transposed: bool) -> None:
        self._cube = cube
        self._matrices = matrices
        self._transposed = transposed
        self._pitch = panels.depth if transposed else panels.side
        dtype = matrices.view.dtype
        elements = align_up(panels.side, square(dtype)) * panels.depth
        self._stream = Stream(cube.k, f"{panels.name}1", POSITIONS[panels.name], dtype, elements, panels.buffers)

    def load(self, area: Area) -> None:
        stored = area.transposed() if self._transposed else area
        with self._stream.producing() as panel:
            copy_panel(self._cube, panel, self._matrices, stored, self._pitch)

    @contextlib.contextmanager
    def consuming(self) -> Iterator[Panel]:
        with self._stream.consuming() as panel:
            yield Panel(panel, self._pitch, self._transposed)


class Stay(NamedTuple):
    """Where a step lies in the run of steps that one panel serves."""

    is_first: Num
    is_last: Num
    share: Num  # of all steps, those that are a first


class KeptFactor(StoredFactor):
    """A factor whose panels serve several steps each."""

    def load_at_first(self, stay: Stay, area: Area) -> None:
        with self._cube.k.when(stay.is_first, stay.share):
            StoredFactor.load(self, area)

    def take(self) -> Panel:
        """The oldest panel that was loaded. The caller must `release` it."""
        return Panel(self._stream.take(), self._pitch, self._transposed)

    def release(self, panel: Panel) -> None:
        self._stream.release(panel.view)

    @contextlib.contextmanager
    def keeping(self, stay: Stay) -> Iterator[Panel]:
        """One step's use of a panel."""
        k = self._cube.k
        with k.when(stay.is_first, stay.share):
            panel = self.take()
        yield panel
        with k.when(stay.is_last, stay.share):
            self.release(panel)


class DeepFactor(KeptFactor):
    """A factor whose panels span several steps of `step_depth`, in tiles that sum all `depth` elements of k."""

    def __init__(
        self,
        cube: Cube,
        panels: Panels,
        matrices: Matrices | FractalMatrices,
        transposed: bool,
        step_depth: Num,
        depth: Num,
    ) -> None:
        super().__init__(cube, panels, matrices, transposed)
        self._panels = panels
        self._step_depth = step_depth
        self._depth = depth
        self._offset: Num = 0
        self._stay = Stay(1, 1, 1)

    def load(self, area: Area) -> None:
        k, name, deepest, depth = self._cube.k, self._panels.name, self._panels.depth, self._depth
        loads = ceil_div(depth, deepest)
        in_panel = area.left // self._step_depth % (deepest // self._step_depth)
        self._offset = k.let(f"{name}_offset", in_panel * self._step_depth, mean=0, most=0)
        is_last = either(self._offset + self._step_depth >= deepest, area.left + self._step_depth >= depth)
        self._stay = Stay(eq(self._offset, 0), is_last, loads / ceil_div(depth, self._step_depth))
        count = k.let(f"{name}_depth", minimum(deepest, depth - area.left), depth / loads, minimum(deepest, depth))
        self.load_at_first(self._stay, area._replace(columns=count))

    @contextlib.contextmanager
    def consuming(self) -> Iterator[Panel]:
        with self.keeping(self._stay) as panel:
            yield panel.starting_at(0, self._offset)
