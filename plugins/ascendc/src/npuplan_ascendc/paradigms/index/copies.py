"""Gather without SIMT: a DMA copy per row, the vector unit's Gather on a table in UB, or the scalar unit."""

from npuplan import Target, dtypes
from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_down, align_up, ceil_div, eq, every, maximum, minimum
from npuplan.hardware import Arch
from npuplan.program import Kernel, View
from npuplan_ascendc.paradigms.index.shape_class import Gather, ShapeClass
from npuplan_ascendc.stock import index as stock
from npuplan_ascendc.tiles import (
    Axis,
    CopyStream,
    InStream,
    OutStream,
    Strided,
    consuming,
    dense,
    finish,
    indexed,
    knobs,
)
from npuplan_ascendc.tiles.copies import MAX_ROWS, block, copy_in, copy_out
from npuplan_ascendc.tiles.gathering import require_reach

# How finely tiles are searched. These are our choices, which the tests compare with brute force.
_FEW_CORES = 16  # with so few numbers of cores to try, the search has time for finer tiles
_ROW_STEPS = 6
_FINE_ROW_STEPS = 18
_ROW_CUT_RATIOS = (4,)  # pieces of a row, to the fewest that are needed
_FINE_ROW_CUT_RATIOS = (4, 8, 16)
_TABLE_WAVES = (1, 2, 3, 4, 8)
_SCALAR_WAVES = (1, 2)


def _source_row(k: Builder, gather: Gather, row: Num) -> Num:
    """The row of x that output `row` copies."""
    if gather.outer == 1:
        return k.let("source_row", indexed(k, gather.indices, row, gather.extent))
    index = indexed(k, gather.indices, row % gather.count, gather.extent)
    return k.let("source_row", row // gather.count * gather.extent + index)


def _tile_knob(k: Builder, whole: Num, cores: Num, waves: tuple[int, ...], unit: int, meaning: str) -> Num:
    lengths = [knobs.even_tile(whole, knobs.largest("tile"), cores, each, unit) for each in waves]
    return k.knob("tile", unit, align_up(whole, unit), lengths, multiple=unit, stock=lengths[0], help=meaning)


def _row_tile_knobs(k: Builder, gather: Gather, buffers: Num) -> tuple[Num, Num]:
    """The rows and the columns of a tile."""
    dtype, cores = gather.x.dtype, k.block_dim
    unit = block(dtype)
    fine = k.target.soc.vector_cores <= _FEW_CORES
    padded_row = align_up(gather.inner, unit)
    room = align_down(k.target.soc.memories["UB"] // dtypes.size(dtype) // buffers, unit)

    # Rows are cut only where they do not fit, or are too few for the cores.
    cuts_to_fit = ceil_div(padded_row, room)
    cores_per_row = maximum(cores // gather.rows, 1)
    cuts = [cuts_to_fit, maximum(cuts_to_fit + 1, cores_per_row), maximum(cuts_to_fit + 2, 2 * cores_per_row)]
    ratios = _FINE_ROW_CUT_RATIOS if fine else _ROW_CUT_RATIOS
    cuts += [ratio * maximum(cuts_to_fit, cores_per_row) for ratio in ratios]
    widths = [align_up(ceil_div(gather.inner, cut), unit) for cut in cuts]
    stock_width = minimum(padded_row, stock.tile_elements(k.target, dtype))
    width = k.knob(
        "columns", unit, padded_row, widths, multiple=unit, stock=stock_width, help="elements of a row per tile"
    )

    tallest = minimum(maximum(room // width, 1), MAX_ROWS)
    cores_per_strip = maximum(cores // ceil_div(gather.inner, width), 1)
    rows_per_core = ceil_div(gather.rows, cores_per_strip)
    steps = _FINE_ROW_STEPS if fine else _ROW_STEPS

    def candidate(step: Expr) -> Num:
        return knobs.even_tile(gather.rows, tallest, cores_per_strip, knobs.ladder(step, steps, 1, rows_per_core))

    stock_height = minimum(stock.tile_rows(k.target, dtype, width), rows_per_core)
    most_rows = minimum(gather.rows, MAX_ROWS)
    return k.knob("rows", 1, most_rows, (steps, candidate), stock=stock_height, help="rows per tile"), width


def rows(shape_class: ShapeClass, target: Target) -> Kernel:
    """The scalar unit reads each index and starts that row's copy. A tile of rows leaves in one copy."""
    k = Builder("rows", target)
    gather = Gather.declare(k, shape_class)
    dtype, inner = shape_class.dtype, gather.inner
    blocks = gather.rows * ceil_div(inner, block(dtype))
    k.block_dim = knobs.cores(k, target.soc.vector_cores, blocks, stock=gather.rows)
    buffers = knobs.double_buffers(k, stock=2)
    height, width = _row_tile_knobs(k, gather, buffers)
    aligned = target.arch.facts.copy_pad or eq(inner % block(dtype), 0)
    k.require(aligned, "rows of whole 32-byte blocks, since the chip has no DataCopyPad")

    stream = CopyStream(k, "rows", dtype, height * width, buffers)
    with dense(k, [Axis("row", gather.rows, height), Axis("column", inner, width)]) as (tile_rows, columns):
        with stream.producing() as tile, k.loop("r", tile_rows.count) as row:
            source = _source_row(k, gather, tile_rows.start + row)
            copy_in(k, tile[row * width], gather.x[source * inner + columns.start], columns.count)
        start = gather.y[tile_rows.start * inner + columns.start]
        stream.store(Strided(start, columns.count, tile_rows.count, inner), tile_pitch=width)
    return finish(k, applies=aligned, stock=every(aligned, stock.copies_rows(target, dtype, gather.rows, inner)))


def table_dtype(shape_class: ShapeClass, arch: Arch) -> str | None:
    """The type that `table` moves the elements as. None where that schedule does not exist."""
    narrows_indices = shape_class.index_dtype == "int32" or arch.cast_modes(shape_class.index_dtype, "int32")
    computes_offsets = all(arch.supports(call, "int32") for call in ("Mins", "Maxs", "Muls", "Add"))
    if not (shape_class.single_elements and narrows_indices and computes_offsets):
        return None
    for dtype in (shape_class.dtype, *arch.dtypes("Gather")):
        if arch.supports("Gather", dtype) and dtypes.size(dtype) == dtypes.size(shape_class.dtype):
            return dtype
    return None


def _byte_offsets(k: Builder, gather: Gather, offsets: View, wrap: View, indices: View, count: Num) -> None:
    if indices.dtype != "int32":
        k.Cast(offsets, indices, "NONE", count)
        indices = offsets
    k.comment("Add the extent to negative indices, then scale them to byte offsets.")
    k.Mins(wrap, indices, 0, count)
    k.Maxs(wrap, wrap, -1, count)
    k.Muls(wrap, wrap, -gather.extent, count)
    k.Add(offsets, indices, wrap, count)
    k.Muls(offsets, offsets, dtypes.size(gather.x.dtype), count)


def table(shape_class: ShapeClass, target: Target, carrier: str) -> Kernel:
    """The whole axis is in UB, as elements of type `carrier`, and the vector unit picks from it."""
    k = Builder("table", target)
    gather = Gather.declare(k, shape_class)
    unit = max(block(carrier), block("int32"))
    useful_cores = gather.outer * ceil_div(gather.count, unit)
    k.block_dim = knobs.cores(k, target.soc.vector_cores, useful_cores, stock.table_cores(gather.rows))
    buffers = knobs.buffers(k, stock=1)
    cores_per_table = maximum(k.block_dim // gather.outer, 1)
    tile = _tile_knob(k, gather.count, cores_per_table, _TABLE_WAVES, unit, "indices per tile")
    any_length = target.arch.facts.copy_pad or shape_class.one_table
    output_aligned = any_length or eq(gather.count % unit, 0)
    k.require(output_aligned, "output rows of whole 32-byte blocks, since the chip has no DataCopyPad")
    input_aligned = any_length or eq(gather.extent % block(carrier), 0)
    k.require(input_aligned, "input rows of whole 32-byte blocks, since the chip has no DataCopyPad")
    within_reach = require_reach(k, carrier, gather.extent)

    tables = InStream(k, "x", carrier, gather.extent, buffers)
    index_tiles = InStream(k, "indices", shape_class.index_dtype, tile, buffers)
    results = OutStream(k, "y", carrier, tile, buffers)
    offsets = k.buf("offsets", "int32", tile)
    wrap = k.buf("wrap", "int32", tile)
    with dense(k, [Axis("row", gather.outer), Axis("index", gather.count, tile)], "item") as (row, piece):
        tables.load(Strided(gather.x.reinterpret(carrier)[row.start * gather.extent], gather.extent))
        index_tiles.load(Strided(gather.indices[piece.start], piece.count))
        with consuming([tables, index_tiles]) as (values, indices), results.producing() as result:
            _byte_offsets(k, gather, offsets, wrap, indices, piece.count)
            k.Gather(result, values, offsets.reinterpret("uint32"), 0, piece.count)
        results.store(Strided(gather.y.reinterpret(carrier)[row.start * gather.count + piece.start], piece.count))
    fits_ub = gather.extent * dtypes.size(carrier) < target.soc.memories["UB"]
    legal = every(output_aligned, input_aligned, within_reach, fits_ub)
    return finish(k, applies=legal, stock=legal)


def scalar(shape_class: ShapeClass, target: Target) -> Kernel:
    """The scalar unit fetches each element. It suits any shape on any chip, and wins where rows are tiny."""
    k = Builder("scalar", target)
    gather = Gather.declare(k, shape_class)
    elements, inner = gather.elements, gather.inner
    unit = block(shape_class.dtype)
    word = f"int{8 * dtypes.size(shape_class.dtype)}"  # a float in a register might lose a NaN's payload
    k.block_dim = knobs.cores(k, target.soc.vector_cores, ceil_div(elements, unit), stock.scalar_cores(elements))
    tile = _tile_knob(k, elements, k.block_dim, _SCALAR_WAVES, unit, "elements per tile")
    gathered = k.buf("gathered", word, tile)
    with dense(k, [Axis("element", elements, tile)], "tile_index") as (piece,):
        with k.loop("e", piece.count) as i:
            element = k.let("element", piece.start + i)
            source = _source_row(k, gather, element // inner)
            k.SetValue(gathered[i], k.GetValue(gather.x.reinterpret(word)[source * inner + element % inner]))
        copy_out(k, gather.y.reinterpret(word)[piece.start], gathered, piece.count)
    return finish(k)
