"""How a factor of a product reaches L1, one panel at a time.

An `Area` of a factor has its rows along m or n and its columns along k, however the factor is stored.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from npuplan.expr import Num, align_up
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import square
from npuplan_ascendc.tiles import copies
from npuplan_ascendc.tiles.cube import Cube, Panel
from npuplan_ascendc.tiles.matrices import Area, FractalMatrices, Matrices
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
    if isinstance(matrices, FractalMatrices):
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
