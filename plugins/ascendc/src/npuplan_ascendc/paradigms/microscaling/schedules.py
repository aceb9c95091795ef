"""Two schedules: "rows" where the groups lie along the last axis, and "columns" where they lie along another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from npuplan import Target, UnsupportedError, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil, ceil_div, eq, maximum, minimum, power, where
from npuplan.microscaling import GROUP, PAIR, QuantAttrs
from npuplan.program import Kernel, View
from npuplan_ascendc import tiles
from npuplan_ascendc.isa.mx_quant import PASS, available
from npuplan_ascendc.stock import microscaling as stock
from npuplan_ascendc.tiles import Axis, Dataflow, InStream, OutStream, Strided, knobs

# Our own choices: the candidates cut a tensor into an eighth of a tile for each core, a quarter, and so on.
_TILE_STEPS = 10
_FEWEST_TILES_PER_CORE = 1 / 8
_BUFFERS = 2
_MAX_TILE = 2**16  # elements; more than fit UB


class ShapeClass(NamedTuple):
    dataflow: Dataflow
    attrs: QuantAttrs
    strided: bool  # neighbours in memory belong to different groups
    empty: bool


class _Tensors:
    """The sizes, and the tensors in GM. The outputs are seen as bytes."""

    def __init__(self, k: Builder, shape_class: ShapeClass) -> None:
        self.outer = k.size("outer")
        self.length = k.size("length")
        self.inner = k.size("inner")
        self.pairs = ceil_div(self.length, PAIR)
        self._dst_type = shape_class.attrs.dst_type
        (self.x,) = shape_class.dataflow.declare_inputs(k).values()
        lines = self.outer * self.inner
        y, scales = shape_class.dataflow.declare_outputs(k, lines * self.length, lines * self.pairs * 2)
        self._y = y.reinterpret("uint8")
        self.scales = scales.reinterpret("uint8")

    def y_bytes(self, elements: Num) -> Num:
        return dtypes.nbytes(self._dst_type, elements)

    def y_part(self, start: Num, columns: Num, rows: Num, pitch: Num) -> Strided:
        return Strided(self._y[self.y_bytes(start)], self.y_bytes(columns), rows, self.y_bytes(pitch))


class _Streams:
    """The queues for a tile of so many elements."""

    def __init__(self, k: Builder, tensors: _Tensors, elements: Num) -> None:
        self._k = k
        self.x = InStream(k, "x", tensors.x.dtype, elements, _BUFFERS)
        self.y = OutStream(k, "y", "uint8", tensors.y_bytes(elements), _BUFFERS)
        self.scales = OutStream(k, "scale", "uint8", elements // GROUP, _BUFFERS)

    @contextlib.contextmanager
    def computing(self, source: Strided, pitch: Num) -> Iterator[tuple[View, View, View]]:
        """Load `source`, and give the tiles of y, of the scales' codes and of x."""
        with self._k.stage("CopyIn"):
            self.x.load(source, pitch)
        with (
            self._k.stage("Compute"),
            self.x.consuming() as x,
            self.y.producing() as y,
            self.scales.producing() as codes,
        ):
            yield y, codes, x


def _tile_knob(k: Builder, name: str, unit: int, size_for: Callable[[Num], Num], stock_tiles: Num, meaning: str) -> Num:
    """`size_for` gives the size that cuts the tensor into so many tiles."""
    cores = k.target.soc.available_vector_cores

    def fitting(tile_count: Num) -> Num:
        return minimum(align_up(size_for(tile_count), unit), knobs.largest(name))

    candidates = (_TILE_STEPS, lambda step: fitting(ceil(cores * _FEWEST_TILES_PER_CORE * power(2, step))))
    return k.knob(name, unit, _MAX_TILE, candidates, multiple=unit, stock=fitting(stock_tiles), help=meaning)


def _launch(k: Builder, axes: list[Axis], stock_cores: Num) -> None:
    tasks = tiles.tasks(axes)
    k.block_dim = minimum(knobs.cores_for_tiles(k, tasks, stock_cores), tasks)


def _rows(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("rows", target)
    tensors = _Tensors(k, shape_class)
    # Rows of whole pairs need no padding, so they are one long row.
    is_flat = eq(tensors.length % PAIR, 0)
    height = where(is_flat, 1, tensors.outer)
    length = where(is_flat, tensors.outer * tensors.length, tensors.length)
    padded = align_up(length, PAIR)

    def size_for(tile_count: Num) -> Num:
        row_part = ceil_div(padded, maximum(tile_count // height, 1))
        return ceil_div(height, tile_count) * row_part

    stock_cores = stock.cores(target, tensors.outer, tensors.length)
    tile = _tile_knob(k, "tile", PASS, size_for, stock_cores, "elements of a tile, with the padding of its rows")
    width = minimum(tile, padded)
    axes = [Axis("row", height, tile // width), Axis("column", length, width)]
    _launch(k, axes, stock_cores)
    streams = _Streams(k, tensors, tile)
    scratch = k.buf("factors", "uint32", tile // GROUP)
    length = k.let("row_length", length)
    row_scales = k.let("row_scales", 2 * ceil_div(length, PAIR))

    with tiles.dense(k, axes) as (rows, columns):
        start = k.let("start", rows.start * length + columns.start)
        pitch = k.let("pitch", align_up(columns.count, PAIR))
        source = Strided(tensors.x[start], columns.count, rows.count, length)
        with streams.computing(source, pitch) as (y, codes, x):
            attrs = shape_class.attrs
            k.MxQuantRows(y, codes, x, scratch, rows.count, columns.count, attrs.dst_type, attrs.round_mode)
        with k.stage("CopyOut"):
            streams.y.store(tensors.y_part(start, columns.count, rows.count, length), tensors.y_bytes(pitch))
            k.comment("A tile is whole rows or a part of one, so its scales lie together.")
            first_scale = rows.start * row_scales + columns.start // GROUP
            streams.scales.store(Strided(tensors.scales[first_scale], rows.count * pitch // GROUP))
    return tiles.finish(k)


def _columns(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("columns", target)
    tensors = _Tensors(k, shape_class)
    inner = tensors.inner
    bands = tensors.outer * tensors.pairs

    def size_for(tile_count: Num) -> Num:
        return ceil_div(inner, maximum(tile_count // bands, 1))

    stock_cores = target.soc.available_vector_cores
    width = _tile_knob(k, "columns", PAIR, size_for, stock_cores, f"columns of a tile of {PAIR} rows")
    axes = [Axis("outer", tensors.outer), Axis("row", tensors.length, PAIR), Axis("column", inner, width)]
    _launch(k, axes, stock_cores)
    streams = _Streams(k, tensors, PAIR * width)

    with tiles.dense(k, axes) as (matrix, rows, columns):
        start = k.let("start", (matrix.start * tensors.length + rows.start) * inner + columns.start)
        pitch = k.let("pitch", align_up(columns.count, PAIR))
        source = Strided(tensors.x[start], columns.count, rows.count, inner)
        with streams.computing(source, pitch) as (y, codes, x):
            attrs = shape_class.attrs
            k.MxQuantColumns(y, codes, x, rows.count, columns.count, attrs.dst_type, attrs.round_mode)
        with k.stage("CopyOut"):
            streams.y.store(tensors.y_part(start, columns.count, rows.count, inner), tensors.y_bytes(pitch))
            band = matrix.start * tensors.pairs + rows.start // PAIR
            streams.scales.store(Strided(tensors.scales[2 * (band * inner + columns.start)], 2 * columns.count))
    return tiles.finish(k)


def kernels(shape_class: ShapeClass, target: Target) -> list[Kernel]:
    dst_type = shape_class.attrs.dst_type
    if not available(target, dst_type):
        raise UnsupportedError(f"architecture {target.arch.npu_arch} has no {dst_type}; quantise to int8 on this chip")
    if shape_class.empty:
        k = Builder("empty", target)
        _Tensors(k, shape_class)
        return [k.finish()]
    return [_columns(shape_class, target) if shape_class.strided else _rows(shape_class, target)]
