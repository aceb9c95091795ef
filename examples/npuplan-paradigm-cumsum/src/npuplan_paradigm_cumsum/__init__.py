"""The Scan paradigm, and Cumsum: the running sum along the last axis."""

import math
from typing import Any

import numpy as np

from npuplan import Operator, Target, UnsupportedError, dtypes, hookimpl
from npuplan.builder import Builder
from npuplan.expr import Num, maximum
from npuplan.graph import Graph, Value
from npuplan.paradigm import Paradigm, Problem
from npuplan.primitives import Family, Primitive
from npuplan.program import Kernel, View
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.tiles import Axis, Dataflow, Strided

SUM_DTYPES = ("float32", "int32")
SUM_BYTES = 4
TILES = (128, 256, 512, 1024, 2048, 4096)  # elements; the lowering can compute any dtype on multiples of 128


def golden(x: Any) -> Any:
    return np.cumsum(np.atleast_1d(x), axis=-1).reshape(x.shape)


CUMSUM = Primitive[Any]("cumsum", Family.OTHER, reference=golden)


def build(x: Value) -> Value:
    wide = "float32" if dtypes.is_float(x.dtype) else x.dtype
    return x.astype(wide).apply(CUMSUM).astype(x.dtype)


def normalise(graph: Graph) -> Problem | None:
    """Takes one running sum, with any pointwise steps before and after it."""
    others = [step for step in graph.steps if step.kind not in lowering.POINTWISE]
    if [step.kind for step in others] != ["input", CUMSUM.name] or len(graph.outputs) != 1:
        return None
    if others[-1].dtype not in SUM_DTYPES:
        return None
    *outer, length = graph.shapes[graph.inputs[0]] or (1,)
    sizes = {"rows": 0, "length": 1} if length == 0 else {"rows": math.prod(outer), "length": length}
    return Problem(Dataflow.of(graph), {**sizes, **tiles.input_sizes(graph)})


class TileScan:
    """Hillis and Steele's scan: add the tile to itself, shifted by 1, 2, 4, ... elements."""

    def __init__(self, k: Builder, dtype: str, size: Num) -> None:
        self.k = k
        self.size = size
        self.padded = k.buf("padded", dtype, 2 * size)  # zeros for a shift to read, and then the sums
        self.sums = self.padded[size]
        self.shifted = k.buf("shifted", dtype, size)
        self.offsets = k.buf("offsets", "int32", size)
        k.CreateVecIndex(self.offsets, 0, size)
        k.Muls(self.offsets, self.offsets, SUM_BYTES, size)

    def start_row(self) -> None:
        self.k.Duplicate(self.padded, 0, 2 * self.size)

    def add_up(self, values: View, count: Num) -> View:
        """The sums of the row's next `count` values. Only a row's last tile may be short."""
        k = self.k
        carry = k.GetValue(self.sums[self.size - 1])
        k.Adds(self.sums, values, 0, count)
        for shift in (2**level for level in range(int(math.log2(TILES[-1])))):
            with k.when(shift < self.size):
                base = (self.size - shift) * SUM_BYTES
                k.Gather(self.shifted, self.padded, self.offsets.reinterpret("uint32"), base, count)
                k.Add(self.sums, self.sums, self.shifted, count)
        k.Adds(self.sums, self.sums, carry, count)
        return self.sums


def kernels(flow: Dataflow, target: Target) -> list[Kernel]:
    """Each core takes whole rows, and goes along a row tile by tile."""
    if not (target.arch.facts.copy_pad and target.arch.supports("Gather", "float32")):
        raise UnsupportedError(f"a scan needs DataCopyPad and Gather; architecture {target.arch.npu_arch} lacks one")
    k = Builder("row_by_row", target)
    rows, length = k.size("rows"), k.size("length")
    k.block_dim = tiles.knobs.cores(k, steps=8, useful=maximum(rows, 1), stock=maximum(rows, 1))
    buffers = tiles.knobs.buffers(k)
    size = k.knob("tile", TILES[0], TILES[-1], TILES, multiple=TILES[0], help="elements per tile")
    [(x_step, x)] = flow.declare_inputs(k).items()
    [y] = flow.declare_outputs(k, rows * length)
    [(scan_step, step)] = [(i, step) for i, step in enumerate(flow.steps) if step.primitive is CUMSUM]
    source = tiles.InStream(k, x.name, x.dtype, size, buffers)
    result = tiles.OutStream(k, y.name, y.dtype, size, buffers)
    values = k.buf("values", step.dtype, size)
    scratch = lowering.Scratch(k, size)
    scan = TileScan(k, step.dtype, size)
    with tiles.dense(k, [Axis("row", rows)], name="task") as (row,):
        scan.start_row()
        with tiles.along(k, Axis("column", length, size)) as piece:
            at, count = row.start * length + piece.start, piece.count
            with source.reading(Strided(x[at], count)) as loaded, result.writing(Strided(y[at], count)) as tile:
                lowering.compute(k, scratch, flow.steps, {x_step: loaded}, {step.inputs[0]: values}, count)
                known = {x_step: loaded, scan_step: scan.add_up(values, count)}
                lowering.compute(k, scratch, flow.steps, known, {flow.outputs[0]: tile}, count)
    return [tiles.finish(k)]


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [Paradigm("Scan", normalise, kernels)]


npuplan_register_ops = Operator.hook(__file__, build, golden)
