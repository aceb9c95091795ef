"""A graph engine may run nodes in any order that the edges allow, so nodes that share state must be tied by edges."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from npuplan import Plan
from npuplan_sim.graph_nodes import Edge, Node
from npuplan_sim.plan_run import flag_calls
from npuplan_sim.results import Finding


class Order:
    """Of the nodes that have run. `homes` has, for an output that updates a tensor, the edge that made the tensor."""

    def __init__(self, plans: Mapping[Node, Plan], homes: Mapping[Edge, Edge]) -> None:
        self._plans = plans
        self._homes = homes
        # A set of nodes is an integer with a bit for each: a long chain would make real sets quadratic in memory.
        self._bits = {node: 1 << i for i, node in enumerate(plans)}
        self._before: dict[Node, int] = {}
        for node in plans:
            self._before[node] = self._bits[node]
            for earlier in (*node.after, *(edge.node for edge in node.inputs)):
                self._before[node] |= self._before.get(earlier, 0)

    def findings(self) -> Iterator[Finding]:
        yield from self._around_the_flag()
        yield from self._around_updates()

    def _unordered(self, node: Node, others: list[Node], does: str) -> Iterator[Finding]:
        for other in others:
            if not (self._before[node] & self._bits[other] or self._before[other] & self._bits[node]):
                message = f"{node.name} {does}, and no edge orders it with {other.name}; add one with after="
                yield Finding("unordered", message, node.source, "")
                return

    def _around_the_flag(self) -> Iterator[Finding]:
        users = [node for node, plan in self._plans.items() if flag_calls(plan)]
        relevant = [
            node for node, plan in self._plans.items() if node in users or "ControlFlow" not in plan.job.operator.labels
        ]
        for user in users:
            yield from self._unordered(user, relevant, "uses the overflow flag")

    def _around_updates(self) -> Iterator[Finding]:
        readers: dict[Edge, list[Node]] = {}
        for node in self._plans:
            for edge in node.inputs:
                readers.setdefault(self._homes.get(edge, edge), []).append(node)
        for output, home in self._homes.items():
            if output.node in self._plans:
                yield from self._unordered(output.node, readers[home], f"updates {home.node.name} in place")
