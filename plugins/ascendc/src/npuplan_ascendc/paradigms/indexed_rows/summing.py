"""The schedule of a `RowSum`. A tile's totals stay in UB while its terms are loaded, a copy for each row."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npuplan import Target
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, every, maximum, minimum
from npuplan.graph import Step, before_reshapes
from npuplan.primitives import NoAttrs
from npuplan.program import Kernel, View
from npuplan_ascendc import lowering
from npuplan_ascendc.paradigms.indexed_rows.sum_class import SUM_DTYPE, Pick, RowSum
from npuplan_ascendc.stock import indexed_rows as stock
from npuplan_ascendc.tiles import (
    Axis,
    InStream,
    InStreams,
    OutStream,
    Piece,
    Slot,
    Strided,
    along,
    dense,
    finish,
    knobs,
)
from npuplan_ascendc.tiles.copies import MAX_ROWS, block, copy_in

# How finely tilings are searched. These are our choices.
_CORE_STEPS = 5
_WAVES = (1, 2, 4, 8)  # tiles for each core, at least
_NARROWEST_CUT = 512  # elements of a row that are worth a core of their own
_MOST_BUFFERS = 4


class _Tiling(NamedTuple):
    buffers: Num
    columns: Num
    terms: Num
    rows: Num


def kernel(shape_class: RowSum, target: Target) -> Kernel:
    k = Builder("empty" if shape_class.empty else "sum_rows", target)
    tensors = shape_class.flow.declare_inputs(k)
    (output,) = shape_class.flow.declare_outputs(k, k.size("tokens") * k.size("width"))
    if shape_class.empty:
        return k.finish()
    _Schedule(k, shape_class, tensors, output).emit()
    return finish(k)


def _tiling(k: Builder, shape_class: RowSum) -> _Tiling:
    tokens, top_k, width = k.size("tokens"), k.size("top_k"), k.size("width")
    vendor = stock.row_sum(shape_class.operator, k.target, top_k)
    useful_cores = tokens * ceil_div(width, _NARROWEST_CUT)
    stock_cores = stock.cores(shape_class.operator, k.target, tokens)
    k.block_dim = cores = knobs.cores(k, _CORE_STEPS, useful_cores, stock_cores)
    buffers = k.knob(
        "buffers", 1, _MOST_BUFFERS, [2, _MOST_BUFFERS], stock=vendor.buffers, help="copies of the picked rows' buffer"
    )

    # Rows are cut only where they do not fit, or are too few for the cores.
    unit = lowering.granule(shape_class.flow.steps)
    cuts_to_fit = ceil_div(width, knobs.largest("columns"))
    cuts = [cuts_to_fit, maximum(2 * cuts_to_fit, cores // tokens)]
    widths = [align_up(ceil_div(width, cut), unit) for cut in cuts]
    columns = k.knob(
        "columns",
        unit,
        align_up(width, unit),
        widths,
        multiple=unit,
        stock=widths[0],
        help="elements of a row per tile",
    )

    most_terms = knobs.even_tile(top_k, knobs.largest("terms"), cores=1, waves=1)
    stock_terms = minimum(vendor.terms, most_terms)
    terms = k.knob("terms", 1, top_k, [1, most_terms], stock=stock_terms, help="terms of a token that load together")

    cores_per_strip = maximum(cores // ceil_div(width, columns), 1)
    tallest = minimum(knobs.largest("rows"), MAX_ROWS)
    heights = [knobs.even_tile(tokens, tallest, cores_per_strip, waves) for waves in _WAVES]
    rows = k.knob("rows", 1, minimum(tokens, MAX_ROWS), heights, stock=1, help="tokens per tile")
    return _Tiling(buffers, columns, terms, rows)


class _Tile(NamedTuple):
    tokens: Piece
    columns: Piece


class _Term(NamedTuple):
    """One term of one token of a tile."""

    row: Num  # the token, counted within the tile
    number: Num  # among the token's terms
    offset: Num  # of its picked rows, in their buffers


class _Schedule:
    def __init__(self, k: Builder, shape_class: RowSum, tensors: dict[int, View], output: View) -> None:
        self.k = k
        self.shape_class = shape_class
        self.tensors = tensors
        self.output = output
        self.tokens = k.size("tokens")
        self.top_k = k.size("top_k")
        self.width = k.size("width")
        self.tiling = tiling = _tiling(k, shape_class)

        def slots(inputs: Sequence[int], elements: Num) -> list[Slot]:
            return [Slot(tensors[i].name, tensors[i].dtype, elements) for i in inputs]

        tile_elements = tiling.rows * tiling.columns
        double = minimum(tiling.buffers, 2)
        tables = [pick.table for pick in shape_class.picks]
        self.picked = InStreams(k, slots(tables, tile_elements * tiling.terms), tiling.buffers, shared=True)
        self.addends = InStreams(k, slots(shape_class.addends, tile_elements), double, shared=True)
        self.results = OutStream(k, output.name, output.dtype, tile_elements, double)
        self.totals = k.buf("totals", SUM_DTYPE, tile_elements)
        self.scratch = lowering.Scratch(k, tiling.columns)
        self.weight_streams: dict[int, InStream] = {}
        self.weights: dict[int, View] = {}
        for weight in shape_class.weights:
            tensor = tensors[weight.tensor]
            elements = align_up(tiling.rows * self.top_k, block(tensor.dtype))
            self.weight_streams[weight.step] = InStream(k, tensor.name, tensor.dtype, elements)
            self.weights[weight.step] = k.buf("weights", SUM_DTYPE, elements)

    def emit(self) -> None:
        k = self.k
        axes = [Axis("token", self.tokens, self.tiling.rows), Axis("column", self.width, self.tiling.columns)]
        with dense(k, axes) as pieces:
            tile = _Tile(*pieces)
            with k.stage("start_tile"):
                self._load_weights(tile)
                self.addends.load([functools.partial(self._load_addend, i, tile) for i in self.shape_class.addends])
                k.Duplicate(self.totals, 0, tile.tokens.count * self.tiling.columns)
            with along(k, Axis("term", self.top_k, self.tiling.terms), "batch") as terms:
                with k.stage("pick_rows"):
                    picks = self.shape_class.picks
                    self.picked.load([functools.partial(self._pick, pick, tile, terms) for pick in picks])
                with k.stage("add_terms"):
                    self._add_terms(tile, terms)
            with k.stage("finish_tile"):
                self._finish_tile(tile)

    def _rectangle(self, tensor: View, tile: _Tile) -> Strided:
        start = tensor[tile.tokens.start * self.width + tile.columns.start]
        return Strided(start, tile.columns.count, tile.tokens.count, self.width)

    def _load_addend(self, addend: int, tile: _Tile, loaded: View) -> None:
        source = self._rectangle(self.tensors[addend], tile)
        copy_in(self.k, loaded, source.start, source.columns, source.rows, source.pitch, self.tiling.columns)

    def _load_weights(self, tile: _Tile) -> None:
        """They go through UB to be widened, since the scalar unit does not convert every dtype."""
        steps = self.shape_class.flow.steps
        count = tile.tokens.count * self.top_k
        for weight in self.shape_class.weights:
            source = Strided(self.tensors[weight.tensor][tile.tokens.start * self.top_k], count)
            results = {before_reshapes(steps, weight.step): self.weights[weight.step]}
            scratch = lowering.Scratch(self.k, self.weights[weight.step].buffer.elements)
            with self.weight_streams[weight.step].reading(source) as loaded:
                lowering.compute(self.k, scratch, steps, {weight.tensor: loaded}, results, count)

    def _index(self, pick: Pick, tile: _Tile, term: _Term) -> Num:
        token = tile.tokens.start + term.row
        position = term.number * self.tokens + token if pick.term_major else token * self.top_k + term.number
        index: Num = self.k.GetValue(self.tensors[pick.indices][position])
        return index

    @contextlib.contextmanager
    def _kept_terms(self, tile: _Tile, terms: Piece) -> Iterator[tuple[_Term, Num]]:
        """Each term that is not dropped, with the index that says so."""
        k = self.k
        with k.loop("row", tile.tokens.count) as row, k.loop("j", terms.count) as j:
            term = _Term(row, terms.start + j, (row * self.tiling.terms + j) * self.tiling.columns)
            index = self._index(self.shape_class.dropping, tile, term)
            with k.when(every(index >= 0, index < k.size("capacity")), share=1):
                yield term, index

    def _pick(self, pick: Pick, tile: _Tile, terms: Piece, picked: View) -> None:
        with self._kept_terms(tile, terms) as (term, dropping_index):
            index = dropping_index if pick.drops else self._index(pick, tile, term)
            source = self.tensors[pick.table][index * self.width + tile.columns.start]
            copy_in(self.k, picked[term.offset], source, tile.columns.count)

    def _add_terms(self, tile: _Tile, terms: Piece) -> None:
        k = self.k
        shape_class = self.shape_class
        accumulation = Step("add", (shape_class.total, shape_class.term), SUM_DTYPE, NoAttrs())
        steps = (*shape_class.flow.steps, accumulation)
        with self.picked.consuming() as picked, self._kept_terms(tile, terms) as (term, _):
            total = self.totals[term.row * self.tiling.columns]
            sources: dict[int, View | Num] = {shape_class.total: total}
            for pick, rows in zip(shape_class.picks, picked, strict=True):
                sources[pick.step] = rows[term.offset]
            for step, weights in self.weights.items():
                sources[step] = k.GetValue(weights[term.row * self.top_k + term.number])
            lowering.compute(k, self.scratch, steps, sources, {steps.index(accumulation): total}, tile.columns.count)

    def _finish_tile(self, tile: _Tile) -> None:
        shape_class = self.shape_class
        flow = shape_class.flow
        with (
            self.results.writing(self._rectangle(self.output, tile), self.tiling.columns) as results,
            self.addends.consuming() as addends,
            self.k.loop("row", tile.tokens.count) as row,
        ):
            start = row * self.tiling.columns
            sources = {step: rows[start] for step, rows in zip(shape_class.addends, addends, strict=True)}
            sources[shape_class.total] = self.totals[start]
            wanted = {flow.outputs[0]: results[start]}
            lowering.compute(self.k, self.scratch, flow.steps, sources, wanted, tile.columns.count)
