"""Kernel bodies whose tiles hold the whole reduced axis, so that every input is read once."""

from npuplan.expr import Num
from npuplan_ascendc.paradigms.reduction.queues import Queues
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.paradigms.reduction.totals import Totals
from npuplan_ascendc.paradigms.reduction.values import Values
from npuplan_ascendc.paradigms.reduction.windows import Partition, Window


def whole_tiles(queues: Queues, partition: Partition, size: Num) -> None:
    """Each call works on a whole tile, of `size` along the kept axis."""
    shape_class = queues.shape_class
    shared = _shared_values(queues)
    totals = Totals(queues, partition.cores)
    with totals.accumulating(), partition.windows(size) as window:
        window |= _whole_reduced_axis(shape_class)
        values = Values(queues.tile.cut(window.counts), shared.nodes(shape_class.tile_goals), shared)
        queues.load(values, values.missing_inputs(), window)
        values.reduce_all()
        totals.add(values, shape_class.totals, window)
        queues.store(values, shape_class.tile_results, window)
    shared.set_goals(())


def row_by_row(queues: Queues, partition: Partition, size: Num) -> None:
    """`size` rows are copied at a time, and computed one after another."""
    shape_class = queues.shape_class
    shared = _shared_values(queues)
    with partition.windows(size) as window:
        window |= _whole_reduced_axis(shape_class)
        values = Values(queues.tile, shared.nodes(shape_class.results), shared)
        inputs = queues.fetch(values.missing_inputs(), window)
        with queues.writing(shape_class.results, window) as results:
            with queues.k.loop("row", window.counts[shape_class.kept_group]) as row:
                rows = inputs | results
                for step in rows:
                    if shape_class.kept_group in shape_class.spans[step]:
                        rows[step] = rows[step][row * queues.row_pitch(step)]
                for step in inputs:
                    values.hold(values.node(step), rows[step])
                values.reduce_all()
                values.write({step: rows[step] for step in results})
            for step in inputs:
                queues.release(step)
    shared.set_goals(())


def _whole_reduced_axis(shape_class: ShapeClass) -> Window:
    group = shape_class.reduced_group
    return Window({}, {group: shape_class.extent(group) if shape_class.reductions else 1})


def _shared_values(queues: Queues) -> Values:
    """What is the same for every tile, made once."""
    shape_class = queues.shape_class
    values = Values(queues.tile)
    goals = values.nodes(shape_class.tile_goals)
    values.goals = values.invariants(goals, lambda step: shape_class.kept.isdisjoint(shape_class.spans[step]))
    if values.goals:
        queues.k.comment("Inputs that every tile shares.")
    queues.loaded_once = values.missing_inputs()
    queues.load(values, queues.loaded_once, _whole_reduced_axis(shape_class))
    for node in values.goals:
        values.make(node)
    return values
