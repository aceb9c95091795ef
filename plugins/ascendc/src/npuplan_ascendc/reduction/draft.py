"""One schedule while it is written: its tiling choices, and the candidates that the search tries for each."""

from __future__ import annotations

from collections.abc import Callable

from npuplan.builder import Builder
from npuplan.expr import Expr, Num, align_up, ceil_div, maximum, minimum
from npuplan.program import Kernel
from npuplan.target import Target
from npuplan_ascendc import knobs
from npuplan_ascendc.reduction import stock
from npuplan_ascendc.reduction.formula import Formula
from npuplan_ascendc.reduction.registers import RegisterTile
from npuplan_ascendc.reduction.tile import BLOCK, Tile
from npuplan_ascendc.reduction.windows import Share, others, pieces
from npuplan_ascendc.transfer import block


class Draft:
    """`fused` says whether tiles of several rows are computed in registers."""

    def __init__(self, name: str, formula: Formula, target: Target, fused: bool) -> None:
        self.k, self.formula, self.fused = Builder(name, target), formula, fused
        self.rule = stock.rules(formula, target).get(name, stock.Rule(0))
        for size in filter(None, formula.sizes):
            self.k.size(size)
        self.kept, self.reduced = formula.extent(formula.a), formula.extent(formula.r)
        self.buffers = knobs.buffers(self.k, self.rule.buffers)

    def tile(self, groups: tuple[int | None, int], rows: Num, columns: Num, pitch: Num) -> Tile:
        kind = RegisterTile if self.fused and groups[0] is not None else Tile
        return kind.of(self.k, self.formula, groups, rows, columns, pitch)

    def unit(self, group: int) -> int:
        """Elements along `group` that are whole blocks in every tensor that has it, and in float32."""
        formula = self.formula
        return max([BLOCK, *(block(formula.steps[i].dtype) for i in formula.tensors if group in formula.spans[i])])

    def row_unit(self, group: int) -> int:
        """Without DataCopyPad, a tensor with one value per row moves only in whole blocks."""
        formula = self.formula
        ends = [i for i in formula.tensors if formula.real(formula.spans[i])[-1:] == [group]]
        if self.k.target.arch.facts["copy_pad"] or not ends:
            return 1
        return max(block(formula.steps[i].dtype) for i in ends)

    def share(self, steps: int, multiple: int) -> Share:
        """The knob `cores`."""
        useful = pieces(self.formula, self.formula.a, multiple)
        steps = steps if isinstance(useful, Expr) else 1
        return Share(self.k, self.formula, knobs.cores(self.k, steps, useful, self.rule.cores), multiple)

    def groups(self, steps: int, tiles: Num) -> Num:
        """The knob `groups`, for a reduced axis that is split over cores."""
        k, cores = self.k, self.k.target.soc.vector_cores
        most = maximum(cores // tiles, 2)
        useful = maximum(minimum(most, pieces(self.formula, self.formula.r, 1024 if self.formula.across else BLOCK)), 2)
        candidates = (steps, lambda step: knobs.ladder(step, steps, 2, useful))
        groups = k.knob("groups", 2, cores, candidates, stock=most, help="cores that share one tile's reduced axes")
        k.block_dim = tiles * groups
        k.require(k.block_dim <= cores, f"at most {cores} blocks, since they wait for each other")
        return groups

    def cut(
        self, name: str, group: int, length: Num, limit: Num, multiple: int, steps: int, most: Callable[[Num], Num]
    ) -> Num:
        """The knob for a tile's extent along `group`.

        Its candidates cut `length` evenly, from the fewest pieces that fit up to `most(fewest)` pieces.
        """
        if not self.formula.sizes[group]:
            return 1 if name == "rows" else multiple
        high = minimum(align_up(self.formula.extent(group), multiple), maximum(limit // multiple, 1) * multiple)
        largest = minimum(knobs.largest(name), high)
        fewest = ceil_div(length, largest)

        def even(step: Expr) -> Num:
            return align_up(ceil_div(length, knobs.ladder(step, steps, fewest, most(fewest))), multiple)

        kind, theirs = ("reduced", self.rule.chunk) if group == self.formula.r else ("kept", self.rule.tile)
        vendor = minimum(maximum(theirs // multiple, 1) * multiple, align_up(length, multiple), largest)
        meaning = f"a tile's extent along the innermost {kind} axis"
        return self.k.knob(name, multiple, high, (steps, even), multiple=multiple, stock=vendor, help=meaning)

    def tile_size(self, name: str, share: Share, limit: Num, steps: int = 8) -> Num:
        """The knob for a tile's extent along the kept axis."""
        formula = self.formula
        if share.is_run:
            return self.cut(name, formula.a, share.length, limit, share.multiple, steps, lambda n: 4 * n + 8)
        each = ceil_div(share.cores, formula.elements(others(formula, formula.a)))
        return self.cut(name, formula.a, share.length, limit, share.multiple, steps, lambda n: 4 * maximum(n, each))

    def finish(self) -> Kernel:
        return knobs.finish(self.k, stock=self.rule.applies)
