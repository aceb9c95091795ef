"""The ways from a tile of sums in L0C, through an epilogue, to the output. `choose` gives the shortest one.

drain = choose(target, graph)(cube, tensors, height, width)
with drain.running(), <each tile> as (wave, area), drain.tile(wave, area) as bias:
    <multiply, starting from the bias>
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up
from npuplan.program import View
from npuplan_ascendc.isa.cube import checks
from npuplan_ascendc.isa.cube.fractals import SIDE
from npuplan_ascendc.isa.cube.loads import loads_bias
from npuplan_ascendc.tiles.cube import STAGING_BYTES, Cube, has_fixpipe, order
from npuplan_ascendc.tiles.cube_vector_channels import SLOTS, Channel, workspace_slots
from npuplan_ascendc.tiles.epilogue import MAX_SIDE, Epilogue, EpilogueTensors, band_elements, each_strip
from npuplan_ascendc.tiles.epilogue_graph import EpilogueGraph, Varies
from npuplan_ascendc.tiles.matrices import Area
from npuplan_ascendc.tiles.product_tiling import LONG_SIDE
from npuplan_ascendc.tiles.row_calls import pitch_of
from npuplan_ascendc.tiles.streams import Stream
from npuplan_ascendc.tiles.sums import FractalSums, StoredSums
from npuplan_ascendc.tiles.views import Strided

_BIAS_BUFFERS = 2  # in L1
_BIAS_L1_BYTES = _BIAS_BUFFERS * LONG_SIDE * 4  # the most that the bias of a candidate tile takes
_BIAS_TABLE_UNIT = 32  # elements: a bias starts on 128 bytes (the vendor's page for Mmad)


class Drain:
    """For tiles of up to `height` by `width`."""

    core = "mix"  # the kind of kernel that it needs

    def __init__(self, cube: Cube, tensors: EpilogueTensors, height: Num, width: Num) -> None:
        self.k = cube.k
        self.cube = cube

    def running(self) -> contextlib.AbstractContextManager[None]:
        """Encloses the loop over the tiles."""
        return contextlib.nullcontext()

    def tile(self, wave: Num, area: Area) -> contextlib.AbstractContextManager[View | None]:
        """Encloses the products of one tile, and gives the bias that they start from, if any."""
        raise NotImplementedError


class CubeOnly(Drain):
    """The bias table adds a value for each column, and Fixpipe rounds."""

    core = "cube"

    def __init__(self, cube: Cube, tensors: EpilogueTensors, height: Num, width: Num) -> None:
        super().__init__(cube, tensors, height, width)
        self._output = tensors.output
        self._bias = tensors.operands[0] if tensors.operands else None
        if self._bias is not None:
            elements = align_up(width, _BIAS_TABLE_UNIT)
            self._in_l1 = Stream(self.k, "bias1", "C1", self._bias.view.dtype, elements, _BIAS_BUFFERS)
            self._table = Stream(self.k, "bias_table", "C2", cube.sums.dtype, elements)

    @staticmethod
    def computes(target: Target, graph: EpilogueGraph) -> bool:
        steps = graph.steps
        sum_dtype = steps[graph.product].dtype
        output = steps[graph.output]
        written = ("float32", "float16", "bfloat16") if sum_dtype == "float32" else (sum_dtype,)
        if not has_fixpipe(target) or output.dtype not in written:
            return False
        last = graph.before_exact_casts(output.inputs[0] if output.kind == "cast" else graph.output)
        if last == graph.product:
            return True
        if steps[last].kind != "add" or len(graph.operands) != 1:
            return False
        (bias,) = graph.operands
        dtype = steps[bias.step].dtype
        return (
            set(map(graph.before_exact_casts, steps[last].inputs)) == {graph.product, bias.step}
            and bias.varies == Varies.BY_COLUMN
            and dtypes.is_float(dtype) == dtypes.is_float(sum_dtype)
            and checks.takes(target.arch, "CopyNdToNz", dtype)
            and loads_bias(target, dtype)
        )

    @contextlib.contextmanager
    def tile(self, wave: Num, area: Area) -> Iterator[View | None]:
        if self._bias is None:
            yield None
        else:
            with self._in_l1.producing() as row:
                self.k.CopyNdToNz(row, self._bias.part(area).start, 1, area.columns, area.columns, 1)
            with self._in_l1.consuming() as row, self._table.producing() as bias:
                self.k.LoadBias(bias, row, area.columns)
            with self._table.consuming() as bias:
                yield bias
        self.cube.drain(self._output.part(area))


class ThroughWorkspace(Drain):
    """Fixpipe writes the sums to slots in GM. The vector pipe reads one while the cube works on the next tile."""

    def __init__(self, cube: Cube, tensors: EpilogueTensors, height: Num, width: Num) -> None:
        super().__init__(cube, tensors, height, width)
        k = self.k
        elements = band_elements(k, tensors.graph, StoredSums.TILES, k.declared_bytes("UB"))
        self._epilogue = Epilogue(k, tensors, elements)
        self._sums = StoredSums(k, cube.sums.dtype, elements)
        self._slots = workspace_slots(k, "slots", cube.sums.dtype, height * pitch_of(width))
        self._pitch = k.let("slot_pitch", pitch_of(width))
        self._slot_size = height * self._pitch
        self._channel = Channel(k, "sums", 0, "FIX", "MTE2") if k.target.arch.facts.split_cores else None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if self._channel is None:
            yield
            return
        with self.k.section("vector"):
            self._channel.open()
        yield
        with self.k.section("cube"):
            self._channel.close()

    @contextlib.contextmanager
    def tile(self, wave: Num, area: Area) -> Iterator[None]:
        k = self.k
        slot = k.let("slot", wave % SLOTS)
        start = self._slots[k.let("slot_start", slot * self._slot_size)]
        stored = Strided(start, area.columns, area.rows, self._pitch)
        if self._channel is None:  # one core has both pipes
            yield
            order(k, "MTE2_FIX")
            self.cube.drain(stored)
            order(k, "FIX_MTE2")
            self._finish(area, start)
            return
        with k.section("cube"):
            yield
            with self._channel.writing(slot):
                self.cube.drain(stored)
        with k.section("vector"), self._channel.reading(slot):
            self._finish(area, start)

    def _finish(self, area: Area, sums: View) -> None:
        with each_strip(self.k, area) as (first, strip):
            self._epilogue.run(strip, self._sums.tile(sums[first], strip.columns, self._pitch))


class ThroughUb(Drain):
    """On chips without Fixpipe, the vector pipe copies the whole tile from L0C to UB."""

    def __init__(self, cube: Cube, tensors: EpilogueTensors, height: Num, width: Num) -> None:
        super().__init__(cube, tensors, height, width)
        k = self.k
        k.require(width <= MAX_SIDE, f"tiles of at most {MAX_SIDE} columns")
        self._fractals = k.buf("fractals", cube.sums.dtype, height * width)
        elements = band_elements(k, tensors.graph, FractalSums.TILES, self._fractals.buffer.bytes + STAGING_BYTES)
        self._epilogue = Epilogue(k, tensors, elements)
        self._sums = FractalSums(k, cube.sums.dtype, elements)

    @contextlib.contextmanager
    def tile(self, wave: Num, area: Area) -> Iterator[None]:
        k = self.k
        yield
        order(k, "M_V")
        k.CopyAccumulator(self._fractals, self.cube.sums, align_up(area.rows, SIDE) * align_up(area.columns, SIDE))
        order(k, "V_M")
        self._epilogue.run(area, self._sums.tile(self._fractals, area.rows, area.columns))


def l1_bytes(drain_type: type[Drain], graph: EpilogueGraph) -> int:
    """What the panels must leave of L1."""
    return _BIAS_L1_BYTES if drain_type is CubeOnly and graph.operands else 0


def choose(target: Target, graph: EpilogueGraph) -> type[Drain]:
    if CubeOnly.computes(target, graph):
        return CubeOnly
    return ThroughWorkspace if has_fixpipe(target) else ThroughUb
