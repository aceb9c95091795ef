"""Graph mode: operators joined by data and control edges, and the inference of their dtypes and shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from npuplan import Error, InputError, Operator, Target, Tensor, resolve_target
from npuplan.builder import source
from npuplan.expr import Expr, var
from npuplan.tensor import MAX_RANK, UNKNOWN_EXTENT, UNKNOWN_RANK, as_tensor

if TYPE_CHECKING:
    from npuplan_sim.graph_run import CompiledGraph

PIN_TO_CALLER = True
MAX_NODES = 10_000


@dataclass(frozen=True, eq=False)
class Node:
    """An operator, or with no `op` an input. As an operand it means its first output; `node[1]` is the next."""

    name: str
    source: str = field(repr=False)
    op: str | Operator | None = None
    inputs: tuple[Edge, ...] = field(default=(), repr=False)
    after: tuple[Node, ...] = field(default=(), repr=False)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    tiling: Mapping[str, Any] = field(default_factory=dict)

    __iter__ = None  # the number of outputs is known only once the graph is compiled

    def __getitem__(self, index: int) -> Edge:
        return Edge(self, index)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Refusals inside name this node and the line that added it."""
        try:
            yield
        except Error as error:
            raise type(error)(f"{self.source}: node {self.name}: {error}") from None


class Edge(NamedTuple):
    node: Node
    output: int


class Graph:
    """Nodes can use only earlier ones, so a graph has no cycles."""

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.inputs: dict[Node, Tensor] = {}
        self.outputs: dict[str, Edge] = {}

    def _enter(self, node: Node) -> Node:
        if node.name in self.nodes:
            raise InputError(
                f"{node.source}: the graph already has a node named {node.name!r:.80}; choose another name"
            )
        if len(self.nodes) == MAX_NODES:
            raise InputError(f"the graph has more than {MAX_NODES:,} nodes; run it in parts on one device")
        return self.nodes.setdefault(node.name, node)

    def _edge(self, given: Node | Edge) -> Edge:
        edge = given[0] if isinstance(given, Node) else given
        if not isinstance(edge, Edge) or self.nodes.get(edge.node.name) is not edge.node:
            raise InputError(
                f"{source()}: {given!r:.40} is not in this graph; give each operand as input() or add() gave it"
            )
        return edge

    def input(self, name: str, tensor: Any) -> Node:
        """A tensor that each run is fed. In its shape -1 is an unknown extent, and a lone -2 an unknown rank."""
        declared = as_tensor(tensor)
        self.inputs[node := self._enter(Node(name, source()))] = declared
        return node

    def add(
        self, op: str | Operator, *inputs: Node | Edge, attrs: Mapping[str, Any] | None = None,
        after: Node | Iterable[Node] = (), tiling: Mapping[str, Any] | None = None, name: str = "", **stray: Any,
    ) -> Node:  # fmt: skip
        """An operator. It runs once the nodes that give its `inputs` have, and those in `after`: its control edges."""
        if not isinstance(op, str | Operator):
            raise InputError(f"{source()}: give an operator's name or an Operator, not {op!r:.60}")
        if stray or not isinstance(attrs, Mapping | None) or not isinstance(tiling, Mapping | None):
            raise InputError(f"{source()}: give attributes and tiling as dicts, as in attrs={{'axis': 1}}")
        earlier = tuple(self._edge(each).node for each in ((after,) if isinstance(after, Node | Edge) else after))
        name = name or f"{op if isinstance(op, str) else op.name}_{len(self.nodes)}"
        edges = tuple(map(self._edge, inputs))
        return self._enter(Node(name, source(), op, edges, earlier, dict(attrs or {}), dict(tiling or {})))

    def output(self, *unnamed: Node | Edge, **results: Node | Edge) -> None:
        """What a run gives back, by name, as it is when every node has run."""
        if unnamed:
            raise InputError(f"{source()}: name each output, as in output(y=node)")
        self.outputs |= {name: self._edge(each) for name, each in results.items()}

    def compile(self, soc: str | None = None, *, target: Target | None = None, **where: Any) -> CompiledGraph:
        """Infer every shape, and tile each node whose shapes are known. `where` is as for `plan`."""
        from npuplan_sim.graph_run import CompiledGraph

        return CompiledGraph(self, target or resolve_target(soc, **where))


def _symbolic(tensors: Sequence[Tensor], rank: int) -> list[Tensor]:
    """Unknown extents as variables, and unknown ranks as `rank`."""
    shapes = ((UNKNOWN_EXTENT,) * rank if each.shape == UNKNOWN_RANK else each.shape for each in tensors)
    named: list[Any] = [
        tuple(var(f"input{i}_dim{axis}") if extent < 0 else extent for axis, extent in enumerate(shape))
        for i, shape in enumerate(shapes)
    ]
    return [Tensor(each.dtype, shape) for each, shape in zip(tensors, named, strict=True)]


def infer(operator: Operator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs for inputs that may be dynamic, and symbolic inputs that the operator accepts.

    An unknown rank is tried as every rank. An output keeps its shape only if that is the same for them all.
    """
    checked, found, refusals = operator.attributes(attrs), [], []
    unranked = any(each.shape == UNKNOWN_RANK for each in tensors)
    for rank in range(MAX_RANK if unranked else 0, -1, -1):
        try:
            found.append((operator.graph(inputs := _symbolic(tensors, rank), checked), inputs))
        except InputError as error:
            refusals.append(error)
    if not found:
        raise refusals[0]
    outputs = []
    for place, step in enumerate(found[0][0].outputs):
        shapes = {
            tuple(
                UNKNOWN_EXTENT if isinstance(extent, Expr) else extent for extent in graph.shapes[graph.outputs[place]]
            )
            for graph, _ in found
        }
        outputs.append(Tensor(found[0][0].steps[step].dtype, shapes.pop() if len(shapes) == 1 else UNKNOWN_RANK))
    return outputs, found[0][1]
