"""The schedules of a shape class: their tiling choices, the candidates of each, and when each is worth searching."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Expr, Num, align_up, ceil_div, maximum, minimum, negate, substitute
from npuplan.program import Kernel
from npuplan.target import Target
from npuplan_ascendc import knobs
from npuplan_ascendc.reduction import packing, resident, stock
from npuplan_ascendc.reduction.formula import Formula
from npuplan_ascendc.reduction.ports import Ports, parameters
from npuplan_ascendc.reduction.streamed import Stream
from npuplan_ascendc.reduction.tile import BLOCK, MAX_PITCH, MAX_REPEATS, Tile
from npuplan_ascendc.reduction.windows import Share, others, pieces
from npuplan_ascendc.transfer import MAX_ROWS, block

MAX_COLUMNS = 2**16  # more than any UB holds


class _Draft:
    """One schedule while it is written. `rule` is the vendor's tiling for it."""

    def __init__(self, name: str, formula: Formula, target: Target) -> None:
        self.k, self.formula, self.rule = (
            Builder(name, target),
            formula,
            stock.rules(formula, target).get(name, stock.Rule(0)),
        )
        for size in filter(None, formula.sizes):
            self.k.size(size)
        self.kept, self.reduced = formula.extent(formula.a), formula.extent(formula.r)
        self.buffers = knobs.buffers(self.k, self.rule.buffers)

    def unit(self, group: int) -> int:
        """Elements along `group` that are whole blocks in every tensor that has it, and in float32."""
        formula = self.formula
        return max([BLOCK, *(block(formula.steps[i].dtype) for i in formula.tensors if group in formula.spans[i])])

    def row_unit(self, group: int) -> int:
        """Without DataCopyPad, a tensor with one value per row moves only in whole blocks."""
        formula = self.formula
        ends = (
            i for i in formula.tensors if max(filter(formula.sizes.__getitem__, formula.spans[i]), default=-1) == group
        )
        return (
            1 if self.k.target.arch.facts["copy_pad"] else max((block(formula.steps[i].dtype) for i in ends), default=1)
        )

    def share(self, steps: int, multiple: int) -> Share:
        useful = pieces(self.formula, self.formula.a, multiple)
        return Share(self.k, self.formula, knobs.cores(self.k, steps, useful, self.rule.cores), multiple)

    def cut(
        self, name: str, group: int, length: Num, limit: Num, multiple: int, steps: int, most: Callable[[Num], Num]
    ) -> Num:
        """The knob for a tile's extent along `group`. Candidates cut `length` evenly, from the fewest pieces that fit
        to `most(fewest)`.
        """
        if not self.formula.sizes[group]:
            return 1 if name == "rows" else multiple
        high = minimum(align_up(self.formula.extent(group), multiple), maximum(limit // multiple, 1) * multiple)
        largest = minimum(knobs.largest(name), high)
        fewest = ceil_div(length, largest)

        def even(step: Expr) -> Num:
            return align_up(ceil_div(length, knobs.ladder(step, steps, fewest, most(fewest))), multiple)

        theirs = self.rule.chunk if group == self.formula.r else self.rule.tile
        vendor = None if theirs is None else minimum(align_up(maximum(minimum(theirs, length), 1), multiple), largest)
        kind = "reduced" if group == self.formula.r else "kept"
        help = f"a tile's extent along the innermost {kind} axis"
        return self.k.knob(name, multiple, high, (steps, even), multiple=multiple, stock=vendor, help=help)

    def tile_size(self, name: str, share: Share, limit: Num) -> Num:
        formula = self.formula
        if share.is_run:
            return self.cut(name, formula.a, share.length, limit, share.multiple, 7, lambda n: 4 * n + 8)
        each = ceil_div(share.cores, formula.elements(others(formula, formula.a)))
        return self.cut(name, formula.a, share.length, limit, share.multiple, 9, lambda n: 4 * maximum(n, each))

    def finish(self) -> Kernel:
        return knobs.finish(self.k, stock=self.rule.applies)


def _rows(d: _Draft) -> None:
    formula, share = d.formula, d.share(16, d.row_unit(d.formula.a))
    rows, pitch = d.tile_size("rows", share, MAX_REPEATS), align_up(d.reduced, d.unit(formula.r))
    d.k.require(d.reduced <= MAX_PITCH, f"rows of at most {MAX_PITCH} elements")
    tile = Tile.of(d.k, formula, (formula.a, formula.r), rows, d.reduced, pitch)
    resident.whole_tiles(Ports(tile, d.buffers, knobs.l2_bypass(d.k)), share, rows)


def _row_by_row(d: _Draft) -> None:
    formula, share = d.formula, d.share(16, 1)
    rows = d.tile_size("rows", share, MAX_ROWS) if d.k.target.arch.facts["copy_pad"] else 1
    tile = Tile.of(d.k, formula, (None, formula.r), 1, d.reduced, align_up(d.reduced, d.unit(formula.r)))
    resident.row_by_row(Ports(tile, d.buffers, knobs.l2_bypass(d.k), rows), share, rows)


def _packed(d: _Draft) -> None:
    formula, share = d.formula, d.share(16, d.unit(d.formula.a))
    limit = packing.MAX_ELEMENTS // d.reduced
    rows = d.tile_size("rows", share, limit)
    d.k.require(rows <= limit, f"tiles of at most {packing.MAX_ELEMENTS} elements")
    tile = Tile.of(d.k, formula, (formula.r, formula.a), d.reduced, rows, rows)
    resident.whole_tiles(packing.PackedPorts(tile, d.buffers, knobs.l2_bypass(d.k)), share, rows)


def _column_limits(formula: Formula) -> tuple[int, int]:
    """Of rows and columns. Inputs with one value per row are spread in strips."""
    per_row = any(formula.r in formula.spans[i] and formula.a not in formula.spans[i] for i in formula.tensors)
    return (MAX_REPEATS, MAX_PITCH) if per_row else (MAX_ROWS, MAX_COLUMNS)


def _columns(d: _Draft) -> None:
    formula, share, (most_rows, most_columns) = d.formula, d.share(12, d.unit(d.formula.a)), _column_limits(d.formula)
    columns = d.tile_size("columns", share, most_columns)
    d.k.require(d.reduced <= most_rows, f"a reduced axis of at most {most_rows} elements")
    tile = Tile.of(d.k, formula, (formula.r, formula.a), d.reduced, columns, columns)
    resident.whole_tiles(Ports(tile, d.buffers, knobs.l2_bypass(d.k)), share, columns)


def _pointwise(d: _Draft) -> None:
    share = d.share(16, d.unit(d.formula.a))
    columns = d.tile_size("columns", share, MAX_COLUMNS)
    tile = Tile.of(d.k, d.formula, (None, d.formula.a), 1, columns, columns)
    resident.whole_tiles(Ports(tile, d.buffers), share, columns)


def _stream(d: _Draft) -> None:
    """The schedules "streamed_" and "split_", then "row", "rows" or "columns"."""
    k, formula, (way, layout) = d.k, d.formula, d.k.name.split("_")
    a, r, cores, names = formula.a, formula.r, k.target.soc.vector_cores, ("rows", "columns")
    limits, units = (MAX_REPEATS, MAX_PITCH), (d.row_unit(a), d.unit(r))
    if layout == "row":
        limits, units = (1, MAX_COLUMNS), (1, d.unit(r))
    elif layout == "columns":
        most_rows, most_columns = _column_limits(formula)
        names, limits, units = names[::-1], (min(most_columns, 2048), most_rows), (d.unit(a), d.row_unit(r))
    size: Num = 1
    groups: Num = 1
    if way == "streamed":
        share = d.share(16 if layout == "row" else 8, units[0])
        size = size if layout == "row" else d.tile_size(names[0], share, limits[0])
    else:
        if layout != "row":
            each = maximum(cores // (2 * formula.elements(others(formula, a))), 1)
            size = d.cut(names[0], a, d.kept, limits[0], units[0], 6, lambda fewest: maximum(fewest, each))
        tiles, steps = pieces(formula, a, size), 24 if layout == "row" else 8
        most = maximum(cores // tiles, 2)
        candidates = (steps, lambda step: knobs.ladder(step, steps, 2, most))
        groups = k.knob(
            "groups",
            2,
            cores,
            candidates,
            stock=minimum(most, d.rule.cores),
            help="cores that share one tile's reduced axes",
        )
        k.block_dim = tiles * groups
        k.require(k.block_dim <= cores, f"at most {cores} blocks, since they wait for each other")
    # Cut into a multiple of the cores that share the axis, so that each takes as many chunks.
    sharing = ceil_div(groups, formula.elements(others(formula, r)))
    chunk = d.cut(names[1], r, ceil_div(d.reduced, sharing), limits[1], units[1], 5, lambda fewest: 4 * fewest + 2)
    if layout == "columns":
        tile = Tile.of(k, formula, (r, a), chunk, size, size)
    else:
        tile = Tile.of(k, formula, (None if layout == "row" else a, r), size, chunk, chunk)
    stream = Stream(Ports(tile, d.buffers), size, chunk)
    if way == "streamed":
        stream.on_own_cores(share)
    else:
        stream.on_shared_cores(groups)


def _writers(formula: Formula, target: Target) -> Iterator[tuple[str, Callable[[_Draft], None]]]:
    resident_axis, many_rows = len(formula.reduced) == 1, bool(formula.sizes[formula.a])
    # SyncAll needs no workspace of its own only where the cores are split.
    ways = ("streamed", "split")[: 1 + (target.arch.facts["split_cores"] and target.soc.vector_cores > 1)]
    if not formula.reductions:
        yield "pointwise", _pointwise
    elif formula.across:
        if resident_axis and many_rows:
            yield from [("packed", _packed)] * packing.can_pack(formula, target.arch)
            yield "rows", _rows
        yield from [("row_by_row", _row_by_row)] * resident_axis
        yield from ((f"{way}_{layout}", _stream) for layout in ("row", "rows")[: 1 + many_rows] for way in ways)
    else:
        yield from [("columns", _columns)] * resident_axis
        yield from ((f"{way}_columns", _stream) for way in ways)


def _fits(kernel: Kernel | None, target: Target, **sizes: Num) -> Num:
    """Whether the kernel is legal with its choices at their smallest, or as given."""
    if kernel is None:
        return 0
    legal = kernel.used()["UB"] <= target.soc.memories["UB"]
    for condition, _ in kernel.requires:
        legal &= condition
    return substitute(legal, {knob.name: knob.low for knob in kernel.knobs} | sizes)


def _worth(formula: Formula, target: Target, found: dict[str, Kernel]) -> dict[str, Num]:
    """When each schedule can win. The planner falls back on the others only if none of these is legal."""
    row, reduced, kept = formula.extent(formula.r), formula.elements(formula.reduced), formula.elements(formula.kept)
    cores = target.soc.vector_cores

    def fits(name: str, **sizes: Num) -> Num:
        return _fits(found.get(name), target, **sizes)

    if not formula.across:
        few = pieces(formula, formula.a, 64) < cores
        return {
            "columns": fits("columns"),
            "streamed_columns": negate(fits("columns", columns=64, buffers=2)),
            "split_columns": few & (reduced >= 256),
        }
    whole = fits("rows") | fits("row_by_row")
    split = (2 * kept <= cores) & (reduced >= 8192)
    short = (row <= MAX_PITCH) | negate(fits("streamed_row")) if "streamed_rows" in found else 0
    return {
        "packed": (row <= 32) | negate(whole),
        "rows": fits("rows"),
        "row_by_row": fits("row_by_row") & ((row > 256) | (kept <= 2 * cores) | negate(fits("rows"))),
        "streamed_row": negate(fits("rows") | fits("row_by_row", buffers=2)) & negate(short),
        "streamed_rows": negate(whole) & short,
        "split_row": split & negate(short),
        "split_rows": (reduced >= 2048) & (kept < 8 * cores) & short,
    }


def kernels(formula: Formula, target: Target) -> list[Kernel]:
    if not formula.results:
        k = Builder("empty", target)
        parameters(k, formula)
        return [k.finish()]
    found, refusals = {}, []
    for name, write in _writers(formula, target):
        try:
            write(draft := _Draft(name, formula, target))
            found[name] = draft.finish()
        except UnsupportedError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    worth = _worth(formula, target, found) if formula.reductions else {}
    return [replace(kernel, applies=worth.get(name, 1)) for name, kernel in found.items()]
