"""Format: a tensor from ND to FRACTAL_NZ, or back. Tiles are rearranged in UB, so that both copies have long runs.

It may import the core's public modules, `isa`, `tiles` and `stock`, and no other paradigm.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from npuplan import Target, dtypes, hookimpl
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, minimum
from npuplan.formats import FRACTAL_NZ, FRACTAL_ROWS, ND, strip_width
from npuplan.graph import Graph
from npuplan.paradigm import Paradigm, Problem
from npuplan.program import Kernel
from npuplan_ascendc import tiles
from npuplan_ascendc.tiles import Axis, InStream, OutStream, knobs, waves
from npuplan_ascendc.tiles.matrices import Area, Batches, FractalMatrices, Matrices, rows_to_strips

# Our own choices: four of the largest tiles fit in the UB of every chip.
_MOST_ROW_BYTES = 512
_MOST_ROWS = 64
_CORE_STEPS = 8


class ShapeClass(NamedTuple):
    dtype: str
    to_nz: bool
    input_name: str
    output_name: str
    empty: bool


def normalise(graph: Graph) -> Problem | None:
    kinds = [step.kind for step in graph.steps]
    if kinds not in (["input", "to_nz"], ["input", "from_nz"]) or graph.outputs != (1,):
        return None
    x = graph.steps[0]
    *batches, rows, columns = graph.shapes[0]
    shape_class = ShapeClass(x.dtype, kinds[1] == "to_nz", x.attrs.name, graph.output_names[0], 0 in graph.shapes[0])
    return Problem(shape_class, {"batch": math.prod(batches), "rows": rows, "columns": columns})


class _Mover:
    """One tile's way through UB."""

    def __init__(self, k: Builder, plain: Matrices, fractal: FractalMatrices, elements: Num, buffers: Num) -> None:
        self.k = k
        self._plain = plain
        self._fractal = fractal
        self._width = strip_width(plain.view.dtype)
        self._loads = InStream(k, "source", plain.view.dtype, elements, buffers)
        self._stores = OutStream(k, "result", plain.view.dtype, elements, buffers)

    def to_nz(self, area: Area) -> None:
        k, width = self.k, self._width
        pitch = k.let("pitch", align_up(area.columns, width))
        height = k.let("height", align_up(area.rows, FRACTAL_ROWS))
        stored = self._fractal.strips(area._replace(rows=height))
        with self._loads.reading(self._plain.part(area), pitch, pad=0) as rows, self._stores.writing(stored) as strips:
            with k.when(area.rows < height, 0):
                halves = height * pitch * dtypes.size(strips.dtype) // dtypes.size("int16")
                k.Duplicate(strips.reinterpret("int16"), 0, halves)
            rows_to_strips(k, strips, rows, area, pitch, height)

    def to_nd(self, area: Area) -> None:
        k, width = self.k, self._width
        pitch = k.let("pitch", align_up(area.columns, width))
        stored = self._fractal.strips(area)
        with (
            self._loads.reading(stored) as strips,
            self._stores.writing(self._plain.part(area), pitch) as rows,
            k.loop("strip", stored.rows) as strip,
        ):
            k.DataCopy(rows[strip * width], strips[strip * area.rows * width], width, area.rows, width, pitch)


def _declare(k: Builder, shape_class: ShapeClass) -> tuple[Matrices, FractalMatrices]:
    batch, rows, columns = map(k.size, ("batch", "rows", "columns"))
    dtype = shape_class.dtype
    elements = {ND: batch * rows * columns, FRACTAL_NZ: batch * FractalMatrices.elements(dtype, rows, columns)}
    source, result = (ND, FRACTAL_NZ) if shape_class.to_nz else (FRACTAL_NZ, ND)
    views = {
        source: k.declare(shape_class.input_name, "input", "GM", dtype, elements[source], format=source),
        result: k.declare(shape_class.output_name, "output", "GM", dtype, elements[result], format=result),
    }
    batches = Batches((batch,), (True,))
    return Matrices(views[ND], batches, rows, columns), FractalMatrices(views[FRACTAL_NZ], batches, rows, columns)


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    k = Builder("empty" if shape_class.empty else "strips", target)
    plain, fractal = _declare(k, shape_class)
    if shape_class.empty:
        return [tiles.finish(k)]
    width = strip_width(shape_class.dtype)
    columns = waves.even_size(plain.columns, _MOST_ROW_BYTES // dtypes.size(shape_class.dtype), width)
    most_rows = minimum(align_up(plain.rows, FRACTAL_ROWS), _MOST_ROWS)
    heights = (_MOST_ROWS // FRACTAL_ROWS, lambda step: minimum((step + 1) * FRACTAL_ROWS, most_rows))
    rows = k.knob("tile_rows", FRACTAL_ROWS, most_rows, heights, multiple=FRACTAL_ROWS, help="rows of a tile")
    axes = [
        Axis("batch", plain.batches.count),
        Axis("row", plain.rows, rows),
        Axis("column", plain.columns, columns),
    ]
    tasks = tiles.tasks(axes)
    tiles.launch(k, tasks, knobs.cores(k, _CORE_STEPS, tasks, stock=tasks))
    mover = _Mover(k, plain, fractal, rows * columns, knobs.buffers(k))
    with tiles.dense(k, axes) as (batch, down, across):
        move = mover.to_nz if shape_class.to_nz else mover.to_nd
        move(Area(batch.start, down.start, down.count, across.start, across.count))
    return [tiles.finish(k)]


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [Paradigm("Format", normalise, kernels)]
