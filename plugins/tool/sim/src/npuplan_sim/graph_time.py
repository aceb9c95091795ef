"""A graph's nodes as a sequence of operators, so that each is planned for what the earlier ones leave in L2."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

from npuplan import Plan, Target, Tensor
from npuplan.planning import CacheState, Operand, OperatorCall, OperatorSequence
from npuplan_sim.graph_nodes import Edge, Node


class GraphPlans(NamedTuple):
    plans: dict[Node, Plan]
    write_back_us: float


def in_sequence(
    alone: Mapping[Node, Plan], home: Callable[[Edge], Edge], target: Target, settled: Collection[Node] = ()
) -> GraphPlans:
    """`alone` has each node's plan, in order. `home` gives the edge that made a tensor. `settled` nodes keep theirs."""
    nodes = list(alone)
    plans = dict(alone)

    def operands(edges: Iterable[Edge], tensors: Iterable[Tensor]) -> tuple[Operand, ...]:
        names = (f"{edge.node.name}[{edge.output}]" for edge in map(home, edges))
        return tuple(map(Operand, names, tensors))

    def call_of(node: Node) -> OperatorCall:
        plan = alone[node]
        outputs = (node[place] for place in range(len(plan.outputs)))
        reads = operands(node.inputs, plan.job.inputs)
        call = OperatorCall(plan.job.operator, reads, operands(outputs, plan.outputs), plan.attrs)
        return call.within(plan.traffic) if plan.traffic else call

    def time_us(index: int, state: CacheState) -> float | None:
        node = nodes[index]
        if node not in settled:
            (plans[node],) = alone[node].job.plans(node.tiling, state)
        return plans[node].time_us

    sequence = OperatorSequence(inputs=(), calls=tuple(map(call_of, nodes)), outputs=())
    return GraphPlans(plans, sequence.carry(target, time_us).write_back_us)
