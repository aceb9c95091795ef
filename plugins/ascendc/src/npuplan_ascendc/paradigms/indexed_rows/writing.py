"""The schedule of `RowWrites`. A tile of tokens is loaded, and perhaps computed. Each row leaves by its own copy."""

from __future__ import annotations

from dataclasses import replace

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Num, align_up, ceil_div, every, minimum
from npuplan.program import Kernel, View
from npuplan_ascendc.paradigms.indexed_rows import ranking, row_values
from npuplan_ascendc.paradigms.indexed_rows.row_values import RowValues, width_name
from npuplan_ascendc.paradigms.indexed_rows.write_class import RowWrites, Write, capacity_name
from npuplan_ascendc.stock import indexed_rows as stock
from npuplan_ascendc.tiles import (
    Axis,
    CopyStream,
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
from npuplan_ascendc.tiles.copies import MAX_ROWS, block, copy_out

# These are our choices.
_CORE_STEPS = 8
_WAVES = (1, 2, 3, 4, 8, 16)  # tiles for each core, at least
_LONGEST_COPY = 16384  # bytes of a row; a longer row is cut, so that any row fits UB


def kernel(shape_class: RowWrites, target: Target) -> Kernel:
    name = "compute_rows" if shape_class.computed else "copy_rows"
    k = Builder("empty" if shape_class.empty else name, target)
    schedule = _Schedule(k, shape_class)
    if not shape_class.empty:
        schedule.emit()
    # A table may be updated in place unless the rows come from it.
    read = {*shape_class.computed, *(write.rows for write in shape_class.writes)}
    updated = [write.table for write in shape_class.writes if write.table is not None]
    tables = [schedule.tensors[table] for table in updated if table not in read]
    return replace(finish(k), overwritable=tuple((table.buffer, True) for table in tables))


class _Schedule:
    def __init__(self, k: Builder, shape_class: RowWrites) -> None:
        self.k = k
        self.shape_class = shape_class
        self.tokens = k.size("tokens")
        self.top_k = k.size("top_k") if shape_class.writes[0].table is None else 1  # slots for each token
        flow = shape_class.flow
        self.tensors = flow.declare_inputs(k)
        elements = {write.step: k.size(capacity_name(write)) * self._width(write.rows) for write in shape_class.writes}
        outputs = flow.declare_outputs(k, *(elements.get(step, self.tokens * self.top_k) for step in flow.outputs))
        for step, tensor in zip(flow.outputs, outputs, strict=True):
            self.tensors[step if step in elements else shape_class.slots] = tensor

    def _width(self, step: int) -> Num:
        return self.k.size(width_name(step))

    def emit(self) -> None:
        k = self.k
        shape_class = self.shape_class
        tokens = self.tokens
        k.block_dim = cores = knobs.cores(k, _CORE_STEPS, tokens, stock.cores(shape_class.operator, k.target, tokens))
        tokens_per_core = ceil_div(tokens, cores)
        vendor = stock.row_write(shape_class.operator, tokens_per_core)
        buffers = knobs.buffers(k, vendor.buffers)
        most_rows = row_values.MOST_ROWS if shape_class.computed else MAX_ROWS
        tallest = minimum(knobs.largest("rows"), most_rows)
        heights = [knobs.even_tile(tokens, tallest, cores, waves) for waves in _WAVES]
        stock_rows = knobs.even_tile(tokens, minimum(vendor.rows, tallest), cores, waves=1)
        rows = k.knob("rows", 1, minimum(tokens, most_rows), heights, stock=stock_rows, help="tokens per tile")

        if shape_class.sorted_keys is not None:
            ranking.rank(k, self.tensors[shape_class.sorted_keys], self.tensors[shape_class.slots], tokens * self.top_k)
        if shape_class.computed:
            self._compute_rows(rows, buffers)
        else:
            self._copy_rows(rows, buffers)

    def _copy_rows(self, rows: Num, buffers: Num) -> None:
        k = self.k
        with dense(k, [Axis("token", self.tokens, rows)]) as (tokens,):
            for write in self.shape_class.writes:
                source = self.tensors[write.rows]
                width = self._width(write.rows)
                k.require(width > 0, "rows that are not empty")
                padded_row = align_up(width, block(source.dtype))
                pitch = minimum(padded_row, _LONGEST_COPY // dtypes.size(source.dtype))
                stream = CopyStream(k, source.name, source.dtype, rows * pitch, buffers)
                with k.stage(f"write_{source.name}"), along(k, Axis("column", width, pitch), "part") as columns:
                    start = source[tokens.start * width + columns.start]
                    stream.load(Strided(start, columns.count, tokens.count, width), pitch)
                    with stream.consuming() as tile:
                        self._store(write, tile, pitch, tokens, columns)

    def _compute_rows(self, rows: Num, buffers: Num) -> None:
        k = self.k
        shape_class = self.shape_class
        steps = shape_class.flow.steps
        row_values.require_widths(k, steps, shape_class.computed)
        inputs = [i for i in shape_class.computed if steps[i].kind == "input"]
        streamed = [i for i in inputs if i not in shape_class.shared]
        slots = [Slot(self.tensors[i].name, steps[i].dtype, rows * self._width(i)) for i in streamed]
        streams = InStreams(k, slots, buffers)
        with k.stage("load_shared_rows"):
            shared = {i: self._repeated(i, rows) for i in inputs if i in shape_class.shared}
        with dense(k, [Axis("token", self.tokens, rows)]) as (tokens,):
            with k.stage("load_rows"):
                starts = {i: self.tensors[i][tokens.start * self._width(i)] for i in streamed}
                streams.load([Strided(start, tokens.count * self._width(i)) for i, start in starts.items()])
            with streams.consuming() as loaded:
                known = shared | dict(zip(streamed, loaded, strict=True))
                values = RowValues(k, steps, shape_class.computed, known, tokens.count, rows)
                for write in shape_class.writes:
                    table = self.tensors[write.step if write.table is None else write.table]
                    width = self._width(write.rows)
                    results = OutStream(k, f"new_{table.name}", table.dtype, rows * width, buffers)
                    with k.stage(f"compute_{table.name}"), results.producing() as tile:
                        values.write(write.rows, tile)
                    with k.stage(f"write_{table.name}"), results.consuming() as tile:
                        self._store(write, tile, width, tokens, Piece(0, width))

    def _repeated(self, step: int, rows: Num) -> View:
        """A tile in which every row is the same input."""
        k = self.k
        tensor = self.tensors[step]
        width = self._width(step)
        tile = k.buf(f"{tensor.name}_tile", tensor.dtype, rows * width)
        stream = InStream(k, tensor.name, tensor.dtype, width)
        with stream.reading(Strided(tensor, width)) as loaded, k.loop("row", rows) as row:
            k.DataCopy(tile[row * width], loaded, width)
        return tile

    def _store(self, write: Write, tile: View, pitch: Num, tokens: Piece, columns: Piece) -> None:
        """Copy each row of a tile to each of its slots that the table has."""
        k = self.k
        capacity = k.size(capacity_name(write))
        stored_share = minimum(capacity / (self.tokens * self.top_k), 1)
        with k.loop("row", tokens.count) as row, k.loop("j", self.top_k) as j:
            slot = k.GetValue(self.tensors[self.shape_class.slots][(tokens.start + row) * self.top_k + j])
            with k.when(every(slot >= 0, slot < capacity), stored_share):
                destination = self.tensors[write.step][slot * self._width(write.rows) + columns.start]
                copy_out(k, destination, tile[row * pitch], columns.count)
