"""Inputs of the output's shape, or single values: each core takes one run of elements, a tile at a time."""

from dataclasses import replace

from npuplan import Target
from npuplan.expr import Expr, Num, align_up, ceil_div
from npuplan.program import Kernel
from npuplan_ascendc import lowering, tiles
from npuplan_ascendc.paradigms.pointwise import hoisting, singles
from npuplan_ascendc.paradigms.pointwise.schedule_builder import ScheduleBuilder
from npuplan_ascendc.paradigms.pointwise.shape_class import ShapeClass
from npuplan_ascendc.stock import pointwise as stock
from npuplan_ascendc.tiles import Axis, Strided, knobs

CORE_GRANULE = 512  # elements, as in the vendor's tiling; each core then starts on a cache line whatever the dtype
_UNBOUNDED = 2**31  # elements; only UB limits a tile
# Candidates for the tile, our choice. More tiles cost calls and fewer cost overlap; the balance lies within a few
# doublings of the fewest that fit.
_TILE_STEPS = 18
_MOST_TILES_FACTOR = 8
_MOST_TILES_EXTRA = 12


def empty(shape_class: ShapeClass, target: Target) -> Kernel:
    builder = ScheduleBuilder("empty", shape_class, target)
    builder.declare(bypass=0)
    return tiles.finish(builder.k)


def _tile_knob(builder: ScheduleBuilder, per_core: Num) -> Expr:
    granule = builder.granule
    largest = knobs.largest("tile")

    def even_tile(step: Expr) -> Num:
        fewest = ceil_div(per_core, largest)
        tile_count = knobs.ladder(step, _TILE_STEPS, fewest, fewest * _MOST_TILES_FACTOR + _MOST_TILES_EXTRA)
        return align_up(ceil_div(per_core, tile_count), granule)

    return builder.k.knob(
        "tile",
        granule,
        _UNBOUNDED,
        (_TILE_STEPS, even_tile),
        multiple=granule,
        stock=stock.flat_tile([step.dtype for step in builder.steps], granule, largest, per_core),
        help="elements per tile",
    )


def flat(shape_class: ShapeClass, target: Target) -> Kernel:
    builder = ScheduleBuilder("flat", shape_class, target)
    k = builder.k
    core_granule = max(builder.stock_line or CORE_GRANULE, builder.granule)
    cores, buffers = builder.cores_and_buffers(ceil_div(builder.total, core_granule))
    per_core = align_up(ceil_div(builder.total, cores), core_granule)
    k.block_dim = ceil_div(builder.total, per_core)
    tile = _tile_knob(builder, per_core)
    builder.declare(knobs.l2_bypass(k))

    operands = hoisting.operands(shape_class, target.arch, repeats=lambda varies: False)
    streamed = [source for source in operands.direct if source.varies[0]]
    inputs = builder.in_streams(dict.fromkeys(streamed, tile), buffers)
    results = builder.out_streams(tile, buffers)
    scratch = lowering.Scratch(k, tile)
    values = singles.values(builder, scratch, operands)
    values |= singles.loaded(builder, scratch, [source for source in operands.direct if source not in streamed])

    with tiles.runs(k, Axis("tile", builder.total, tile), per_core) as run:
        with inputs.reading([Strided(builder.input_at(each, [run.start]), run.count) for each in streamed]) as loaded:
            values |= {source.step: view for source, view in zip(streamed, loaded, strict=True)}
            builder.compute(scratch, values, results, run.count)
        results.store([Strided(start, run.count) for start in builder.outputs_at([run.start])])
    return replace(tiles.finish(k), stock_reads_tiling=shape_class.stock_kind is not stock.Kind.TEMPLATE)
