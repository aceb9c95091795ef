"""The schedules of a shape class: the tile that each one has, and which of them the vendor would use."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from npuplan import Target
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, either, every, negate, substitute
from npuplan.program import Kernel
from npuplan_ascendc.isa.rules import MAX_REPEATS
from npuplan_ascendc.lowering.registers import NotFusableError
from npuplan_ascendc.paradigms.reduction import packing, resident
from npuplan_ascendc.paradigms.reduction.axes import refuse
from npuplan_ascendc.paradigms.reduction.queues import Queues, declare_tensors
from npuplan_ascendc.paradigms.reduction.registers import can_fuse
from npuplan_ascendc.paradigms.reduction.schedule_builder import ScheduleBuilder, Side
from npuplan_ascendc.paradigms.reduction.shape_class import ShapeClass
from npuplan_ascendc.paradigms.reduction.streamed import Passes
from npuplan_ascendc.paradigms.reduction.tile import MAX_PITCH, MAX_ROW, Tile
from npuplan_ascendc.stock import reduction as stock
from npuplan_ascendc.tiles import knobs
from npuplan_ascendc.tiles.copies import MAX_ROWS

# Our own choices, in elements.
_MAX_COLUMNS = 2**16  # where no call limits a row: more float32 than any UB holds
_MAX_CHUNKED_COLUMNS = 2048  # a chunk of columns leaves the rest of UB to its rows


class _Candidates(NamedTuple):
    """How many values of each knob the search tries. Our own choices, which tests hold to brute force."""

    cores: int = 1
    tiles: int = 1
    chunks: int = 1


_RESIDENT = _Candidates(cores=64, tiles=8)
_RESIDENT_COARSE = _Candidates(cores=32, tiles=8)
_RESIDENT_COLUMNS = _Candidates(cores=64, tiles=6)
_STREAMED_ROW = _Candidates(cores=24, chunks=6)
_STREAMED_ROWS = _Candidates(cores=12, tiles=5, chunks=5)
_STREAMED_COLUMNS = _Candidates(cores=14, tiles=5, chunks=6)
_SPLIT_ROW = _Candidates(chunks=7)
_SPLIT_ROWS = _Candidates(tiles=6, chunks=4)
_SPLIT_COLUMNS = _Candidates(tiles=6, chunks=7)
# With several reduced axes the rows are mostly short, so more of the candidates go to the kept axis.
_STREAMED_SHORT_ROWS = _Candidates(cores=64, tiles=5, chunks=3)
_SPLIT_SHORT_ROWS = _Candidates(tiles=24, chunks=3)


class _Limits(NamedTuple):
    rows: int
    columns: int


def _limits(builder: ScheduleBuilder) -> _Limits:
    """Of a tile. Calls that take one repeat per row reach less far than a copy does."""
    shape_class = builder.shape_class
    if not builder.fused and (shape_class.along_rows or shape_class.has_weights):
        return _Limits(MAX_REPEATS, MAX_PITCH)
    return _Limits(MAX_ROWS, _MAX_COLUMNS)


def _whole_rows(builder: ScheduleBuilder, row_group: int | None, rows: Num, longest: int) -> Tile:
    length = builder.reduced_extent
    builder.require_size(length <= longest, f"rows of at most {longest} elements")
    pitch = align_up(length, builder.column_multiple(builder.reduced_group))
    return builder.tile(row_group, builder.reduced_group, rows, length, pitch)


def _rows(builder: ScheduleBuilder) -> None:
    limits = _limits(builder)
    partition = builder.partition(_RESIDENT.cores, builder.row_multiple(builder.kept_group))
    rows = builder.tile_size(Side("rows", limits.rows, partition.multiple, _RESIDENT.tiles), partition)
    tile = _whole_rows(builder, builder.kept_group, rows, limits.columns)
    resident.whole_tiles(Queues(tile, builder.buffers, knobs.l2_bypass(builder.k)), partition, rows)


def _row_by_row(builder: ScheduleBuilder) -> None:
    partition = replace(builder.partition(_RESIDENT_COARSE.cores, multiple=1), balanced=True)
    rows = builder.tile_size(Side("rows", MAX_ROWS, 1, _RESIDENT_COARSE.tiles), partition)
    tile = _whole_rows(builder, None, 1, MAX_ROW)
    resident.row_by_row(Queues(tile, builder.buffers, knobs.l2_bypass(builder.k), rows), partition, rows)


def _single_row(builder: ScheduleBuilder) -> None:
    partition = builder.partition(_RESIDENT.cores, multiple=1, every_pair=True)
    tile = _whole_rows(builder, builder.kept_group if builder.fused else None, 1, MAX_ROW)
    resident.whole_tiles(Queues(tile, builder.buffers, knobs.l2_bypass(builder.k)), partition, 1)


def _long_row(builder: ScheduleBuilder) -> None:
    """One row at a time. The weights stay in 16 bits and are cast for each row, which leaves room for a longer one."""
    partition = builder.partition(_RESIDENT.cores, multiple=1, every_pair=True)
    tile = _whole_rows(builder, None, 1, MAX_ROW)
    tile.recasts = True
    resident.whole_tiles(Queues(tile, builder.buffers, knobs.l2_bypass(builder.k)), partition, 1)


def _transposed(builder: ScheduleBuilder, row_length: Num) -> None:
    limit = packing.MAX_ELEMENTS // row_length
    partition = builder.partition(_RESIDENT.cores, builder.column_multiple(builder.kept_group))
    rows = builder.tile_size(Side("rows", limit, partition.multiple, _RESIDENT.tiles), partition)
    builder.require_size(rows <= limit, f"tiles of at most {packing.MAX_ELEMENTS} elements")
    tile = builder.tile(builder.reduced_group, builder.kept_group, row_length, rows, rows)
    resident.whole_tiles(packing.PackedQueues(tile, builder.buffers, knobs.l2_bypass(builder.k)), partition, rows)


def _packed(builder: ScheduleBuilder) -> None:
    _transposed(builder, builder.reduced_extent)


def _padded(builder: ScheduleBuilder) -> None:
    """Transposes whole blocks of each row, as the vendor's instruction must."""
    _transposed(builder, align_up(builder.reduced_extent, builder.column_multiple(builder.reduced_group)))


def _columns(builder: ScheduleBuilder) -> None:
    limits = _limits(builder)
    multiple = builder.column_multiple(builder.kept_group)
    partition = builder.partition(_RESIDENT_COLUMNS.cores, multiple, every_pair=True)
    columns = builder.tile_size(Side("columns", limits.columns, multiple, _RESIDENT_COLUMNS.tiles), partition)
    builder.require_size(builder.reduced_extent <= limits.rows, f"a reduced axis of at most {limits.rows} elements")
    tile = builder.tile(builder.reduced_group, builder.kept_group, builder.reduced_extent, columns, columns)
    resident.whole_tiles(Queues(tile, builder.buffers, knobs.l2_bypass(builder.k)), partition, columns)


def _pointwise(builder: ScheduleBuilder) -> None:
    partition = builder.partition(_RESIDENT_COARSE.cores, builder.column_multiple(builder.kept_group))
    columns = builder.tile_size(Side("columns", _MAX_COLUMNS, partition.multiple, _RESIDENT_COARSE.tiles), partition)
    tile = builder.tile(None, builder.kept_group, 1, columns, columns)
    resident.whole_tiles(Queues(tile, builder.buffers), partition, columns)


def _chunked(builder: ScheduleBuilder, candidates: _Candidates, split: bool, one_row: bool = False) -> None:
    """The reduced axes come in chunks. If they are `split`, several cores share the chunks of each tile."""
    kept_group = builder.kept_group
    reduced_group = builder.reduced_group
    along_rows = builder.shape_class.along_rows
    limits = _limits(builder)
    builder.is_last_resort = builder.shape_class.has_column_totals  # which stay in UB, however small the chunk
    if along_rows:
        longest = MAX_ROW if one_row and not builder.fused else limits.columns
        kept = Side("rows", limits.rows, 1 if one_row else builder.row_multiple(kept_group), candidates.tiles)
        reduced = Side("columns", longest, builder.column_multiple(reduced_group), candidates.chunks)
    else:
        widest = min(limits.columns, _MAX_CHUNKED_COLUMNS)
        kept = Side("columns", widest, builder.column_multiple(kept_group), candidates.tiles)
        reduced = Side("rows", limits.rows, builder.row_multiple(reduced_group), candidates.chunks)

    def passes(size: Num, chunk: Num) -> Passes:
        if along_rows:
            row_group = None if one_row and not builder.fused else kept_group
            tile = builder.tile(row_group, reduced_group, size, chunk, chunk)
        else:
            tile = builder.tile(reduced_group, kept_group, chunk, size, size)
        return Passes(Queues(tile, builder.buffers), size, chunk)

    if split:
        size, chunk, groups = builder.split(None if one_row else kept, reduced)
        passes(size, chunk).on_shared_cores(groups)
    else:
        partition = builder.partition(candidates.cores, kept.multiple)
        size = 1 if one_row else builder.tile_size(kept, partition)
        passes(size, builder.chunk_size(reduced)).on_own_cores(partition)


def _streamed_rows(builder: ScheduleBuilder) -> None:
    _chunked(builder, _STREAMED_SHORT_ROWS if len(builder.shape_class.reduced) > 1 else _STREAMED_ROWS, split=False)


def _split_rows(builder: ScheduleBuilder) -> None:
    _chunked(builder, _SPLIT_SHORT_ROWS if len(builder.shape_class.reduced) > 1 else _SPLIT_ROWS, split=True)


def _split_columns(builder: ScheduleBuilder) -> None:
    _chunked(builder, _SPLIT_COLUMNS if builder.shape_class.has_kept_axis else _SPLIT_ROW, split=True)


_SCHEDULES: dict[str, Callable[[ScheduleBuilder], None]] = {
    "pointwise": _pointwise,
    "packed": _packed,
    "padded": _padded,
    "rows": _rows,
    "row_by_row": _row_by_row,
    "single_row": _single_row,
    "long_row": _long_row,
    "streamed_row": lambda builder: _chunked(builder, _STREAMED_ROW, split=False, one_row=True),
    "split_row": lambda builder: _chunked(builder, _SPLIT_ROW, split=True, one_row=True),
    "streamed_rows": _streamed_rows,
    "split_rows": _split_rows,
    "columns": _columns,
    "streamed_columns": lambda builder: _chunked(builder, _STREAMED_COLUMNS, split=False),
    "split_columns": _split_columns,
}


def _schedule_names(shape_class: ShapeClass, target: Target, fused: bool, rules: stock.Rules) -> list[str]:
    """Those that the shape class and the chip allow, in the order of their tiling keys."""
    if not shape_class.reductions:
        return ["pointwise"]
    facts = target.arch.facts
    can_be_resident = len(shape_class.reduced) == 1
    can_split = facts.split_cores and target.soc.vector_cores > 1  # elsewhere SyncAll needs a workspace of its own
    if shape_class.totals:
        if not facts.split_cores:
            raise refuse("its reductions are over different axes, which needs the SyncAll of 2201 or V35")
        can_split = False
    if shape_class.along_rows:
        can_loop_over_rows = can_be_resident and not (shape_class.totals or shape_class.picks)
        many_rows = shape_class.has_kept_axis
        one_row = not (fused and many_rows)  # in registers, a tile of rows is as good when it has only one
        can_pack = can_be_resident and many_rows and packing.can_pack(shape_class, target.arch)
        vendor = rules if facts.copy_pad else {}  # three schedules exist only where a stock kernel uses them
        allowed = {
            "packed": can_pack,
            "padded": can_pack and "padded" in vendor,
            "rows": can_be_resident and many_rows,
            "row_by_row": can_loop_over_rows and many_rows and one_row and "row_by_row" in vendor,
            "single_row": can_be_resident and one_row,
            "long_row": can_be_resident and "long_row" in vendor and shape_class.has_narrow_weights,
            "streamed_row": one_row,
            "split_row": one_row and can_split,
            "streamed_rows": many_rows,
            "split_rows": many_rows and can_split,
        }
    else:
        allowed = {"columns": can_be_resident, "streamed_columns": True, "split_columns": can_split}
    return [name for name, is_allowed in allowed.items() if is_allowed]


def _build(shape_class: ShapeClass, target: Target, rules: stock.Rules) -> Iterable[Kernel]:
    """Either every schedule is fused or none is, so fused ones are built all at once."""
    if can_fuse(shape_class, target.arch):
        with contextlib.suppress(NotFusableError):
            return list(_supported(shape_class, target, rules, fused=True))
    return _supported(shape_class, target, rules, fused=False)


def _supported(shape_class: ShapeClass, target: Target, rules: stock.Rules, fused: bool) -> Iterator[Kernel]:
    """The schedules that the chip has the calls for."""
    names = _schedule_names(shape_class, target, fused, rules)
    refusals = []
    for name in names:
        builder = ScheduleBuilder(name, shape_class, target, fused, rules.get(name, stock.Rule(applies=0)))
        try:
            _SCHEDULES[name](builder)
            yield builder.finish()
        except NotFusableError:
            raise
        except UnsupportedError as error:
            refusals.append(error)
    if len(refusals) == len(names):
        raise refusals[0]


def _stock_rules(shape_class: ShapeClass, target: Target) -> stock.Rules:
    sizes = stock.Sizes(
        along_rows=shape_class.along_rows,
        has_kept_axis=shape_class.has_kept_axis,
        inner_kept=shape_class.extent(shape_class.kept_group),
        outer_kept=shape_class.elements(shape_class.loops_around(shape_class.kept_group)),
        inner_reduced=shape_class.extent(shape_class.reduced_group),
        reduced=shape_class.elements(shape_class.reduced),
        input_dtype=shape_class.steps[shape_class.tensors[0]].dtype,
        reduced_as=shape_class.dtype if shape_class.reductions else None,
    )
    return stock.rules(shape_class.stock_family, sizes, target)


def _smallest_tiling_is_legal(kernel: Kernel, target: Target, buffers: Num) -> Num:
    legal = every(kernel.used()["UB"] <= target.soc.memories["UB"], *(met for met, _ in kernel.requires))
    return substitute(legal, {knob.name: knob.low for knob in kernel.knobs} | {"buffers": buffers})


def _with_overwritable(kernel: Kernel, shape_class: ShapeClass, target: Target) -> Kernel:
    """Each element of an input with every axis has one reader, whose last pass loads it and then stores there.

    Other inputs are shared between tiles or cores. With no DataCopyPad, a row's copy reaches into the next row.
    """
    pairs = zip(shape_class.inputs, kernel.inputs, strict=True)
    if not shape_class.results:
        tensors = list(kernel.inputs)
    elif target.arch.facts.copy_pad:
        axes = set(shape_class.real(shape_class.kept | shape_class.reduced))
        indirect = {each.tensor for each in shape_class.indirect}
        indirect |= {pick.indices for pick in shape_class.picks.values()}
        tensors = [tensor for step, tensor in pairs if axes <= shape_class.spans[step] and step not in indirect]
    else:
        tensors = []
    return replace(kernel, overwritable=tuple((tensor, 1) for tensor in tensors))


def kernels(shape_class: ShapeClass, target: Target) -> Iterator[Kernel]:
    if not shape_class.results:
        k = Builder("empty", target)
        declare_tensors(k, shape_class)
        yield _with_overwritable(k.finish(), shape_class, target)
        return
    rules = _stock_rules(shape_class, target)
    earlier_is_stock: Num = 0
    for kernel in _build(shape_class, target, rules):
        buffers = rules.get(kernel.name, stock.Rule()).buffers
        is_stock = every(kernel.stock, _smallest_tiling_is_legal(kernel, target, buffers), negate(earlier_is_stock))
        yield _with_overwritable(replace(kernel, stock=is_stock), shape_class, target)
        earlier_is_stock = either(earlier_is_stock, is_stock)
