"""The schedule `sort_rows`: a tile holds whole lines, and each is sorted in UB."""

from npuplan import Target
from npuplan.builder import Builder
from npuplan.program import Kernel
from npuplan_ascendc import tiles
from npuplan_ascendc.paradigms.ranking.keys import Keys
from npuplan_ascendc.paradigms.ranking.lines import EntryWriter, Lines, Reader, pruned_length, written_size
from npuplan_ascendc.paradigms.ranking.shape_class import ShapeClass
from npuplan_ascendc.stock import ranking as stock
from npuplan_ascendc.tiles import Piece, knobs
from npuplan_ascendc.tiles.sorting import MAX_PITCH, Sorter, pitch_of, room

CORE_STEPS = 6  # candidates for the number of cores; our own choice


def kernel(shape_class: ShapeClass, target: Target) -> Kernel:
    k = Builder("sort_rows", target)
    lines = Lines.declare(k, shape_class)
    k.block_dim, buffers = knobs.cores_and_buffers(k, CORE_STEPS, lines.count, stock_cores=lines.count)
    rows = lines.tile_knob(k)
    pitch = pitch_of(lines.length)
    ordered = pruned_length(k, lines.kept, pitch, stock=0)
    size = rows * pitch
    converted = size + written_size(lines, rows, lines.kept) if shape_class.strided else size
    keys = Keys(k, converted, shape_class.descending)
    sorter = Sorter(k, "sort", size)
    values = k.buf("values", "float32", room(size))
    reader = Reader(k, lines, keys, rows, pitch, buffers)
    writer = EntryWriter(k, lines, keys, rows, pitch, lines.kept)
    sorter.number(pitch, lines.length)
    if shape_class.strided:
        k.Duplicate(sorter.entries, 0.0, sorter.entries.buffer.elements)
    with lines.tiles_of(k, rows) as which:
        count = which.count * pitch
        reader.read(values, which, Piece(0, lines.length))
        with k.when(lines.length < pitch):
            sorter.pad(values, count, keys.last_value)
        keys.encode(sorter.keys, values, count)
        entries = sorter.sort(which.count, pitch, ordered)
        writer.write(entries, which, Piece(0, lines.kept))
    is_stock = 0 if shape_class.is_maximum else stock.sorts_in_ub(lines.length, lines.kept, shape_class.strided)
    return tiles.finish(k, applies=pitch <= MAX_PITCH, stock=is_stock)
