"""Graph mode: operators joined by data and control edges."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from npuplan import InputError, Operator, Target, Tensor, resolve_target
from npuplan.builder import source
from npuplan.tensor import as_tensor
from npuplan_sim.graph_nodes import Edge, Node

if TYPE_CHECKING:
    from npuplan_sim.graph_run import CompiledGraph

PIN_TO_CALLER = True
MAX_NODES = 10_000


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
        node = self._enter(Node(name, source()))
        self.inputs[node] = declared
        return node

    def add(
        self,
        op: str | Operator,
        *inputs: Node | Edge | None,
        attrs: Mapping[str, Any] | None = None,
        after: Node | Iterable[Node] = (),
        tiling: Mapping[str, Any] | None = None,
        name: str = "",
        **stray: Any,
    ) -> Node:
        """An operator. It runs once the nodes that give its `inputs` have, and those in `after`: its control edges."""
        if not isinstance(op, str | Operator):
            raise InputError(f"{source()}: give an operator's name or an Operator, not {op!r:.60}")
        if stray or not isinstance(attrs, Mapping | None) or not isinstance(tiling, Mapping | None):
            raise InputError(f"{source()}: give attributes and tiling as dicts, as in attrs={{'axis': 1}}")
        controls = (after,) if isinstance(after, Node | Edge) else after
        earlier = tuple(self._edge(each).node for each in controls)
        name = name or f"{op if isinstance(op, str) else op.name}_{len(self.nodes)}"
        edges = tuple(None if each is None else self._edge(each) for each in inputs)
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
