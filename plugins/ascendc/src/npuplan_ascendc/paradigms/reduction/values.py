"""The values of the steps on one tile, each made when it is first needed and released after its last use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from npuplan.expr import Num
from npuplan.program import View
from npuplan_ascendc.paradigms.reduction import folding, spreading
from npuplan_ascendc.paradigms.reduction.tile import Tile, ValueShape

_CONSTANT_KINDS = ("const", "scalar", "share", "fill")
Release = Callable[[View], None]


class Node(NamedTuple):
    """A step's value, in its own shape or spread to a wider one."""

    step: int
    shape: ValueShape


class Values:
    """One scope, such as a loop's body. `goals` are what it has yet to make; what it borrows it never releases."""

    def __init__(self, tile: Tile, goals: Iterable[Node] = (), borrowed: Values | None = None) -> None:
        self.tile = tile
        self.shape_class = tile.shape_class
        self.steps = tile.shape_class.steps
        self.goals = list(goals)
        self.held: dict[Node, View | Num] = dict(borrowed.held) if borrowed else {}
        self._release: dict[Node, Release] = {}

    def node(self, step: int) -> Node:
        """The step in its own shape."""
        return Node(step, self.tile.shape(step))

    def nodes(self, steps: Iterable[int]) -> list[Node]:
        return [self.node(step) for step in steps]

    def operand(self, reduction: int) -> Node:
        step = self.shape_class.operand(reduction)
        is_taken_as_it_is = self.tile.fuses or self.steps[reduction].kind == "total"
        return self.node(step) if is_taken_as_it_is else Node(step, self.tile.widest)

    def hold(self, node: Node, value: View | Num, release: Release | None = None) -> None:
        self.held[node] = value
        if release:
            self._release[node] = release

    def hold_scratch(self, node: Node, view: View) -> None:
        self.hold(node, view, self.tile.scratch[node.shape].give)

    def _is_constant(self, node: Node) -> bool:
        return self.steps[node.step].kind in _CONSTANT_KINDS

    def _is_missing(self, node: Node) -> bool:
        return node not in self.held and not self._is_constant(node)

    def _is_spread(self, node: Node) -> bool:
        return node.shape != self.tile.shape(node.step)

    def _is_cheap_cast(self, step: int) -> bool:
        """Whether the step widens an input, and doing it again costs less than storing it. In registers it does."""
        if not self.shape_class.widens_input(step):
            return False
        if self.tile.recasts:
            return self.shape_class.kept.isdisjoint(self.shape_class.spans[step])
        return self.tile.k.target.arch.facts.register_vector

    def _sources(self, node: Node) -> list[Node]:
        if self._is_spread(node):
            return [self.node(node.step)]
        if self.steps[node.step].kind in ("reduce", "total"):
            return [self.operand(node.step)]
        # Registers take a vector as it is, and spread it as they load.
        takes_vectors = self.tile.fuses and node.shape == ValueShape.FULL
        return [
            source if takes_vectors and source.shape != ValueShape.SCALAR else Node(source.step, node.shape)
            for source in self.nodes(self.steps[node.step].inputs)
        ]

    def needed(self, roots: Iterable[Node], stop: Callable[[Node], bool] = lambda node: False) -> list[Node]:
        """All that `roots` need, in order, down to the values that are held or at which to `stop`."""
        found: set[Node] = set()
        stack = list(roots)
        while stack:
            node = stack.pop()
            if node in found:
                continue
            found.add(node)
            if node not in self.held and not stop(node):
                stack += self._sources(node)
        return sorted(found)

    def missing_inputs(self) -> list[int]:
        """The inputs that the goals need and that are not held yet."""
        missing = [node for node in self.needed(self.goals) if node not in self.held and not self._is_spread(node)]
        return [node.step for node in missing if self.steps[node.step].kind == "input"]

    def invariants(self, roots: Iterable[Node], is_invariant: Callable[[int], bool]) -> list[Node]:
        """What `roots` need of the steps that a loop does not change. It can be made once, before the loop."""

        def is_hoisted(node: Node) -> bool:
            # Widening a long row at each use saves the room for a wider copy.
            is_long_row = self.tile.is_one_row and self.tile.shape(node.step) == self.tile.widest
            if self.steps[node.step].kind == "total":
                return False
            return is_invariant(node.step) and not (is_long_row and self._is_cheap_cast(node.step))

        return [node for node in self.needed(roots, is_hoisted) if is_hoisted(node) and not self._is_constant(node)]

    def set_goals(self, goals: Iterable[Node]) -> None:
        """Take new goals, and release what they do not need."""
        self.goals = list(goals)
        self._release_all_but(self.goals)

    def _release_all_but(self, roots: Iterable[Node]) -> None:
        live = set(self.needed(roots))
        for node in [node for node in self._release if node not in live]:
            view = self.held.pop(node)
            assert isinstance(view, View)
            self._release.pop(node)(view)

    def make(self, node: Node) -> View | Num:
        if node in self.held:
            return self.held[node]
        if self._is_spread(node):
            source = self.node(node.step)
            vector = self._make_view(source)
            if source.shape == ValueShape.SCALAR:
                self.hold(node, self.tile.k.GetValue(vector))
            else:
                self.hold_scratch(node, spreading.spread(self.tile, vector, source.shape))
        elif self.steps[node.step].kind == "reduce":
            self.hold_scratch(node, self.reduce(node.step))
        else:
            self._compute({node.step: None}, node.shape)
        self._release_all_but([*self.goals, node])
        return self.held[node]

    def _make_view(self, node: Node) -> View:
        value = self.make(node)
        assert isinstance(value, View)
        return value

    def reduce(self, step: int) -> View:
        """This tile's part of a reduction, in a scratch vector."""
        if self.tile.fuses:
            return self._compute({}, ValueShape.FULL, step)[step]
        operand = self.operand(step)
        source = self._make_view(operand)
        needed_later = self.needed(self.goals, stop=lambda node: node == self.node(step))
        may_overwrite = operand in self._release and operand not in needed_later
        return folding.reduce(self.tile, step, source, may_overwrite)

    def reduce_all(self) -> None:
        """Make every reduction that the goals need."""
        for node in self.nodes(self.shape_class.reductions):
            if node in self.needed(self.goals):
                self.make(node)

    def write(self, results: Mapping[int, View]) -> None:
        """Compute goals into the caller's buffers."""
        for shape in sorted({self.tile.shape(step) for step in results}):
            alike = {step: view for step, view in results.items() if self.tile.shape(step) == shape}
            self._compute(alike, shape)
            self.set_goals(node for node in self.goals if node.step not in alike)

    def _prepare_run(self, roots: list[Node], shape: ValueShape) -> list[Node]:
        """Make what a run of pointwise calls of one shape starts from. Gives the run's nodes, with those sources."""

        def is_outside(node: Node) -> bool:
            return node.shape != shape or self._is_spread(node) or self.steps[node.step].kind == "reduce"

        while True:
            run = self.needed(roots, is_outside)
            waiting = [node for node in run if is_outside(node) and self._is_missing(node)]
            if not waiting:
                return run
            # Spreading comes last, so that no tile is taken up while an earlier reduction runs.
            unspread = [node for node in self.nodes(each.step for each in waiting) if node not in self.held]
            self.make((unspread or waiting)[0])

    def _compute(
        self, results: Mapping[int, View | None], shape: ValueShape, reduction: int | None = None
    ) -> dict[int, View]:
        """One run of pointwise calls, perhaps ending in a `reduction`.

        A result with no view is held in scratch, as is each value of the run that later goals use.
        """
        roots = [Node(step, shape) for step in results]
        if reduction is not None:
            roots.append(self.operand(reduction))
        run = self._prepare_run(roots, shape)

        worth_keeping = {node for node in run if self._is_missing(node) and not self._is_cheap_cast(node.step)}
        finished = worth_keeping if reduction is None else worth_keeping | {self.node(reduction)}
        later_goals = [node for node in self.goals if results.get(node.step) is None]
        used_later = self.needed(later_goals, stop=lambda node: node in finished)
        wanted: dict[int, View | str] = {
            node.step: self.steps[node.step].dtype for node in used_later if node in worth_keeping
        }
        wanted |= {step: self.steps[step].dtype if view is None else view for step, view in results.items()}

        sources = {node.step: self.held[node] for node in run if node in self.held}
        shares = self.shape_class.shares
        sources |= {node.step: shares[node.step] for node in run if self.steps[node.step].kind == "share"}
        views = self.tile.compute(shape, sources, wanted, reduction)
        for step, want in wanted.items():
            if isinstance(want, str):
                self.hold_scratch(Node(step, shape), views[step])
        return views
