"""The schedules of a shape class, and when each is worth searching."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, ceil_div, either, every, maximum, minimum, negate, substitute
from npuplan.program import Kernel
from npuplan.target import Target
from npuplan_ascendc import knobs
from npuplan_ascendc.reduction import packing, resident, stock
from npuplan_ascendc.reduction.draft import Draft
from npuplan_ascendc.reduction.formula import Formula
from npuplan_ascendc.reduction.ports import Ports, parameters
from npuplan_ascendc.reduction.registers import NotFusableError, can_fuse
from npuplan_ascendc.reduction.streamed import Stream
from npuplan_ascendc.reduction.tile import LANES, MAX_PITCH, MAX_REPEATS, MAX_ROW
from npuplan_ascendc.reduction.windows import others, pieces
from npuplan_ascendc.transfer import MAX_ROWS


def _limits(d: Draft) -> tuple[int, int]:
    """Of a tile's rows and columns. Calls that take one repeat per row reach less far than a copy does."""
    formula = d.formula
    per_row = any(formula.r in formula.spans[i] and formula.a not in formula.spans[i] for i in formula.tensors)
    return (MAX_REPEATS, MAX_PITCH) if (formula.across or per_row) and not d.fused else (MAX_ROWS, 2**16)


def _rows(d: Draft) -> None:
    formula, share, (most_rows, most_columns) = d.formula, d.share(48, d.row_unit(d.formula.a)), _limits(d)
    rows = d.tile_size("rows", share, most_rows)
    d.k.require(d.reduced <= most_columns, f"rows of at most {most_columns} elements")
    tile = d.tile((formula.a, formula.r), rows, d.reduced, align_up(d.reduced, d.unit(formula.r)))
    resident.whole_tiles(Ports(tile, d.buffers, knobs.l2_bypass(d.k)), share, rows)


def _row_by_row(d: Draft) -> None:
    formula, share = d.formula, replace(d.share(32, 1), balanced=True)
    rows = d.tile_size("rows", share, MAX_ROWS)
    d.k.require(d.reduced <= MAX_ROW, f"rows of at most {MAX_ROW} elements")
    tile = d.tile((None, formula.r), 1, d.reduced, align_up(d.reduced, d.unit(formula.r)))
    resident.row_by_row(Ports(tile, d.buffers, knobs.l2_bypass(d.k), rows), share, rows)


def _single_row(d: Draft) -> None:
    share = d.share(32, 1)
    d.k.require(d.reduced <= MAX_ROW, f"rows of at most {MAX_ROW} elements")
    tile = d.tile((None, d.formula.r), 1, d.reduced, align_up(d.reduced, d.unit(d.formula.r)))
    resident.whole_tiles(Ports(tile, d.buffers, knobs.l2_bypass(d.k)), share, 1)


def _packed(d: Draft) -> None:
    """Also the schedule "padded", which transposes whole blocks of each row, as the vendor's instruction must."""
    formula = d.formula
    height = align_up(d.reduced, d.unit(formula.r)) if d.k.name == "padded" else d.reduced
    share, limit = d.share(32, d.unit(formula.a)), packing.MAX_ELEMENTS // height
    rows = d.tile_size("rows", share, limit)
    d.k.require(rows <= limit, f"tiles of at most {packing.MAX_ELEMENTS} elements")
    tile = d.tile((formula.r, formula.a), height, rows, rows)
    resident.whole_tiles(packing.PackedPorts(tile, d.buffers, knobs.l2_bypass(d.k)), share, rows)


def _columns(d: Draft) -> None:
    formula, share, (most_rows, most_columns) = d.formula, d.share(32, d.unit(d.formula.a)), _limits(d)
    columns = d.tile_size("columns", share, most_columns)
    d.k.require(d.reduced <= most_rows, f"a reduced axis of at most {most_rows} elements")
    tile = d.tile((formula.r, formula.a), d.reduced, columns, columns)
    resident.whole_tiles(Ports(tile, d.buffers, knobs.l2_bypass(d.k)), share, columns)


def _pointwise(d: Draft) -> None:
    share = d.share(32, d.unit(d.formula.a))
    columns = d.tile_size("columns", share, 2**16)
    resident.whole_tiles(Ports(d.tile((None, d.formula.a), 1, columns, columns), d.buffers), share, columns)


def _stream(d: Draft) -> None:
    """The schedules "streamed_" and "split_", then "row", "rows" or "columns"."""
    formula, (way, layout) = d.formula, d.k.name.split("_")
    a, r, names, limits = formula.a, formula.r, ("rows", "columns"), _limits(d)
    units = (d.row_unit(a), d.unit(r))
    if layout == "row":
        limits, units = (1, MAX_ROW), (1, d.unit(r))
    elif layout == "columns":
        names, limits, units = names[::-1], (min(limits[1], 2048), limits[0]), (d.unit(a), d.row_unit(r))
    size: Num = 1
    groups: Num = 1
    if way == "streamed":
        share = d.share(24 if layout == "row" else 12, units[0])
        size = size if layout == "row" else d.tile_size(names[0], share, limits[0], 5)
    else:
        if layout != "row":
            each = d.k.target.soc.vector_cores // (2 * formula.elements(others(formula, a)))
            size = d.cut(names[0], a, d.kept, limits[0], units[0], 8, lambda fewest: maximum(fewest, each))
        groups = d.groups(32 if layout == "row" else 12, pieces(formula, a, size))
    # Cut into a multiple of the cores that share the axis, so that each takes as many chunks.
    length = ceil_div(d.reduced, ceil_div(groups, formula.elements(others(formula, r))))
    chunk = d.cut(names[1], r, length, limits[1], units[1], 6, lambda fewest: 3 * fewest + 4)
    if layout == "columns":
        tile = d.tile((r, a), chunk, size, size)
    else:
        tile = d.tile((None if layout == "row" else a, r), size, chunk, chunk)
    stream = Stream(Ports(tile, d.buffers), size, chunk)
    if way == "streamed":
        stream.on_own_cores(share)
    else:
        stream.on_shared_cores(groups)


def _writers(formula: Formula, target: Target, fused: bool) -> Iterator[tuple[str, Callable[[Draft], None]]]:
    resident_axis, many_rows = len(formula.reduced) == 1, bool(formula.sizes[formula.a])
    # SyncAll needs no workspace of its own only where the cores are split.
    ways = ("streamed", "split")[: 1 + (target.arch.facts["split_cores"] and target.soc.vector_cores > 1)]
    vendor = stock.rules(formula, target) if target.arch.facts["copy_pad"] else {}  # these never win a search
    if not formula.reductions:
        yield "pointwise", _pointwise
    elif formula.across:
        if resident_axis and many_rows:
            if packing.can_pack(formula, target.arch):
                yield "packed", _packed
                yield from [("padded", _packed)] * ("padded" in vendor)
            yield "rows", _rows
        if resident_axis and not (fused and many_rows):
            yield "single_row", _single_row
            yield from [("row_by_row", _row_by_row)] * (many_rows and "row_by_row" in vendor)
        yield from ((f"{way}_{layout}", _stream) for layout in ("row", "rows")[: 1 + many_rows] for way in ways)
    else:
        yield from [("columns", _columns)] * resident_axis
        yield from ((f"{way}_columns", _stream) for way in ways)


def _fits(kernel: Kernel | None, target: Target, **sizes: Num) -> Num:
    """Whether the kernel is legal with its choices at their smallest, or as given."""
    if kernel is None:
        return 0
    legal = every(kernel.used()["UB"] <= target.soc.memories["UB"], *(met for met, _ in kernel.requires))
    return substitute(legal, {knob.name: knob.low for knob in kernel.knobs} | sizes)


def _worth_down(formula: Formula, cores: int, fits: Callable[..., Num]) -> dict[str, Num]:
    """When each schedule that reduces down columns can win."""
    reduced, strips = formula.elements(formula.reduced), pieces(formula, formula.a, LANES)
    split = every(fits("split_columns", columns=2 * LANES), strips < cores, reduced >= 128)
    streamed = negate(every(split, reduced >= 2048, strips * 8192 <= reduced * cores))
    if any(map(formula.streams, formula.results)):
        roomy = fits("columns", columns=minimum(LANES, align_up(formula.extent(formula.a), 16)), buffers=2)
        whole = fits("columns")
        streamed = every(streamed, negate(either(roomy, every(split, whole))))
    else:  # the input is read once either way, and chunks overlap their copies
        whole = every(fits("columns"), reduced < 128)
        streamed = every(streamed, either(reduced > 32, negate(whole)))
    return {"columns": whole, "streamed_columns": streamed, "split_columns": split}


def _worth_across(formula: Formula, cores: int, fits: Callable[..., Num]) -> dict[str, Num]:
    """When each schedule that reduces along rows can win."""
    row, reduced, kept = formula.extent(formula.r), formula.elements(formula.reduced), formula.elements(formula.kept)
    whole = either(fits("rows"), fits("single_row"))
    short = every(fits("streamed_rows"), either(row <= 2048, negate(fits("streamed_row"))))
    few = either(kept <= cores, every(kept <= 4 * cores, row > 256))
    deep = either(every(reduced >= 2048, kept < 8 * cores), every(reduced >= 4 * row, kept < 128 * cores))
    return {
        "packed": either(every(row <= 32, negate(few)), every(negate(whole), fits("packed"))),
        "rows": every(fits("rows"), negate(every(fits("single_row"), kept <= cores, row > 4096))),
        "single_row": every(fits("single_row"), either(few, row > 1024, negate(fits("rows")))),
        "row_by_row": 0,
        "padded": 0,
        "streamed_row": negate(either(fits("rows", buffers=2), fits("single_row", buffers=2), short)),
        "streamed_rows": every(negate(whole), short),
        "split_row": every(2 * kept <= cores, reduced >= 8192, negate(short)),
        "split_rows": every(short, deep),
    }


def _write(formula: Formula, target: Target, fused: bool) -> dict[str, Kernel]:
    """The schedules that the chip has the calls for."""
    found, refusals = {}, []
    for name, write in _writers(formula, target, fused):
        try:
            write(draft := Draft(name, formula, target, fused))
            found[name] = draft.finish()
        except NotFusableError:
            return _write(formula, target, fused=False)
        except UnsupportedError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    return found


def kernels(formula: Formula, target: Target) -> list[Kernel]:
    if not formula.results:
        k = Builder("empty", target)
        parameters(k, formula)
        return [k.finish()]
    found = _write(formula, target, can_fuse(formula, target.arch))

    def fits(name: str, **tiling: Num) -> Num:
        return _fits(found.get(name), target, **tiling)

    # The planner tries the other schedules only if none of these is legal.
    worth = (_worth_across if formula.across else _worth_down)(formula, target.soc.vector_cores, fits)
    rules, chosen = stock.rules(formula, target), []
    taken: Num = 0  # whether an earlier schedule is the vendor's
    for name, kernel in found.items():
        buffers = rules[name].buffers if name in rules else 1
        vendor = every(kernel.stock, fits(name, buffers=buffers), negate(taken))
        chosen.append(replace(kernel, applies=worth.get(name, 1), stock=vendor))
        taken = either(taken, vendor)
    return chosen
