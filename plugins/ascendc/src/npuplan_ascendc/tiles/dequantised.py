"""A factor of whole numbers, which the vector cores turn into floats for the cube, panel by panel.

They leave a panel in the cube's Nz layout: in L1 where UB has a path to it, and else in a slot in GM.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, minimum
from npuplan.formats import strip_width
from npuplan.program import View
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.tiles import copies, weight_bands
from npuplan_ascendc.tiles.cube import Panel
from npuplan_ascendc.tiles.cube_vector_channels import (
    SLOTS,
    VECTOR_CORES,
    Channel,
    has_direct_paths,
    my_rows,
    workspace_slots,
)
from npuplan_ascendc.tiles.factors import Factor, Panels
from npuplan_ascendc.tiles.grids import Axis, along
from npuplan_ascendc.tiles.matrices import Area, FractalMatrices, Matrices
from npuplan_ascendc.tiles.stream_groups import InStreams, Slot
from npuplan_ascendc.tiles.streams import InStream, OutStream, Stream
from npuplan_ascendc.tiles.views import Strided
from npuplan_ascendc.tiles.weight_bands import Band, Lines

_BAND_COLUMNS = 256  # the most that one vector core converts at once; our choice: the side of the largest tile
_BUFFERS = 2


@dataclass(frozen=True)
class Scales:
    """The tensors that turn a weight into floats."""

    scale: View
    offset: View | None
    group_size: int  # elements along k that share a scale; 0 for all of them
    per_tensor: bool

    @property
    def depth_unit(self) -> int:
        """Panels and bands that start on a multiple of this, and are no longer, lie in one group."""
        return math.gcd(self.group_size, _BAND_COLUMNS) if self.group_size else SIDE


class _Converter:
    """The vector cores' part. Its areas are of the weight as it is stored; `k_in_rows` says that this is k by n."""

    def __init__(self, k: Builder, weight: Matrices | FractalMatrices, scales: Scales, k_in_rows: bool) -> None:
        self.k = k
        self._weight = weight
        self._scales = scales
        self._k_in_rows = k_in_rows
        dtype = scales.scale.dtype
        self._bands = weight_bands.choose(k, weight.view.dtype, scales.offset is not None)
        self._whole_numbers = InStream(k, "weights", "int8", self._bands.elements, _BUFFERS)
        self._results = OutStream(k, "strips", dtype, self._bands.elements + _BAND_COLUMNS, _BUFFERS)
        self._tensors = [scales.scale] if scales.offset is None else [scales.scale, scales.offset]
        slots = [Slot(tensor.name, dtype, weight_bands.LINE) for tensor in self._tensors]
        self._lines = InStreams(k, slots, _BUFFERS, shared=True)

    def convert(self, panel: View, panel_rows: Num, area: Area) -> None:
        """This vector core's share of an area, into a panel whose strips are `panel_rows` long."""
        k = self.k
        scales = self._scales
        elements, pitch_unit = self._bands.elements, self._bands.pitch_unit
        step_columns = _BAND_COLUMNS
        if scales.group_size and not self._k_in_rows:
            step_columns = scales.depth_unit
        step_rows = VECTOR_CORES * (elements // align_up(minimum(area.columns, step_columns), pitch_unit))
        if scales.group_size and self._k_in_rows:
            step_rows = math.gcd(scales.depth_unit, VECTOR_CORES * elements // _BAND_COLUMNS)
        lines_serve_all_rows = scales.per_tensor or (self._k_in_rows and not scales.group_size)

        with along(k, Axis("step_columns", area.columns, step_columns), "across") as columns:
            pitch = k.let("band_pitch", align_up(columns.count, pitch_unit))
            column = area._replace(left=area.left + columns.start, columns=columns.count)
            shared = self._reading_lines(column) if lines_serve_all_rows else contextlib.nullcontext()
            with shared as shared_lines, along(k, Axis("step_rows", area.rows, step_rows), "down") as rows:
                mine = my_rows(k, rows.count)
                first = rows.start + mine.start
                band = column._replace(top=area.top + first, rows=mine.count)
                own = contextlib.nullcontext(shared_lines) if shared_lines else self._reading_lines(band)
                with k.when(mine.count > 0, 1), own as lines:
                    self._convert_band(panel[columns.start * panel_rows + first * SIDE], panel_rows, band, pitch, lines)

    @property
    def _row_step(self) -> int | None:
        """As in `Lines`."""
        if self._scales.per_tensor:
            return 0
        if self._k_in_rows:
            return None
        return SIDE if self._scales.group_size else 1

    def _line_source(self, tensor: View, area: Area) -> Strided:
        scales = self._scales
        if scales.per_tensor:
            return Strided(tensor, 1)
        if self._k_in_rows:
            group = area.top // scales.group_size if scales.group_size else 0
            return Strided(tensor[group * self._weight.columns + area.left], area.columns)
        if not scales.group_size:
            return Strided(tensor[area.top], area.rows)
        # The copy fills each row's block with its one value (the vendor's page for DataCopyPad).
        groups = ceil_div(self._weight.columns, scales.group_size)
        return Strided(tensor[area.top * groups + area.left // scales.group_size], 1, area.rows, groups)

    @contextlib.contextmanager
    def _reading_lines(self, area: Area) -> Iterator[Lines]:
        sources = [self._line_source(tensor, area) for tensor in self._tensors]
        count = area.rows * SIDE if self._row_step == SIDE else sources[0].columns
        with self._lines.reading(sources) as loaded:
            yield self._bands.prepare(Lines.of(loaded, self._row_step), count)

    def _load_band(self, tile: View, band: Area, pitch: Num) -> None:
        k = self.k
        dtype = self._weight.view.dtype
        per_byte = dtypes.BITS["int8"] // dtypes.BITS[dtype]

        def load(destination: View, source: Strided) -> None:
            gm_pitch = None if source.pitch is None else source.pitch // per_byte
            row_bytes = source.columns // per_byte
            start = source.start.reinterpret("int8")
            copies.copy_in(k, destination, start, row_bytes, source.rows, gm_pitch, pitch // per_byte, pad=0)

        if isinstance(self._weight, Matrices):
            load(tile, self._weight.part(band))
            return
        width = strip_width(dtype)
        # A group of int4 may be half a strip wide. A band that starts with the second half ends there too.
        skipped = band.left % width if self._scales.group_size else 0
        with k.loop("strip", ceil_div(band.columns, width)) as strip:
            start = self._weight.strips(band._replace(left=band.left - skipped + strip * width)).start
            load(tile[strip * (width // per_byte)], Strided(start[skipped], width - skipped, band.rows, width))

    def _convert_band(self, destination: View, panel_rows: Num, band: Area, pitch: Num, lines: Lines) -> None:
        with self._whole_numbers.producing() as tile:
            self._load_band(tile, band, pitch)
        with self._whole_numbers.consuming() as tile, self._results.producing() as strips:
            self._bands.convert(strips, tile, lines, Band(band.rows, band.columns, pitch))
        with self._results.consuming() as strips:
            count = ceil_div(band.columns, SIDE)
            self.k.DataCopy(destination, strips, band.rows * SIDE, count, (band.rows + 1) * SIDE, panel_rows * SIDE)


class DequantisedFactor(Factor):
    """The vector cores `prepare` each panel that the cube core loads. It is `transposed` if its rows run along k."""

    def __init__(
        self,
        k: Builder,
        panels: Panels,
        weight: Matrices | FractalMatrices,
        scales: Scales,
        transposed: bool,
        channel: int,
    ) -> None:
        self.k = k
        self._transposed = transposed
        self._depth = panels.depth
        self._pitch = panels.depth if transposed else panels.side
        self._size = panels.side * panels.depth
        self._converter = _Converter(k, weight, scales, transposed)
        self._loaded_slot: Num = 0
        self._stream: Stream | None = None
        dtype = scales.scale.dtype
        if has_direct_paths(k.target):
            self._slots = k.buf("weight_panels", dtype, SLOTS * self._size, "B1")
            self._channel = Channel(k, "weights", channel, "MTE3", "MTE1")
        else:
            self._slots = workspace_slots(k, "weight_slots", dtype, self._size)
            self._channel = Channel(k, "weights", channel, "MTE3", "MTE2")
            self._stream = Stream(k, "b1", "B1", dtype, self._size, panels.buffers)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Encloses the loop over the tiles."""
        with self.k.section("cube"):
            self._channel.open()
        yield
        with self.k.section("vector"):
            self._channel.close()

    def _slot(self, area: Area) -> Num:
        return self.k.let("weight_slot", area.left // self._depth % SLOTS)

    def _stored(self, area: Area) -> Area:
        return area.transposed() if self._transposed else area

    def prepare(self, area: Area) -> None:
        slot = self._slot(area)
        with self._channel.writing(slot), self.k.stage("Dequantise"):
            self._converter.convert(self._slots[slot * self._size], self._pitch, self._stored(area))

    def load(self, area: Area) -> None:
        self._loaded_slot = self._slot(area)
        if self._stream is None:
            return
        stored = self._stored(area)
        strip_pitch = self._pitch * SIDE
        source = self._slots[self._loaded_slot * self._size]
        with self._stream.producing() as panel, self._channel.reading(self._loaded_slot):
            strips = ceil_div(stored.columns, SIDE)
            self.k.DataCopy(panel, source, stored.rows * SIDE, strips, strip_pitch, strip_pitch)

    @contextlib.contextmanager
    def consuming(self) -> Iterator[Panel]:
        if self._stream is None:
            with self._channel.reading(self._loaded_slot):
                yield Panel(self._slots[self._loaded_slot * self._size], self._pitch, self._transposed)
        else:
            with self._stream.consuming() as panel:
                yield Panel(panel, self._pitch, self._transposed)
