"""A compiled graph, and its runs on one device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import npuplan
from npuplan import InputError, Operator, Plan, Target, TargetError, Tensor
from npuplan.errors import unknown
from npuplan.instruction import Array
from npuplan.planning import Job
from npuplan.tensor import UNKNOWN_EXTENT, UNKNOWN_RANK, as_tensor, is_array
from npuplan_sim.device import Device
from npuplan_sim.graph_nodes import Edge, Node, infer
from npuplan_sim.graph_order import Order
from npuplan_sim.graph_time import GraphPlans, in_sequence
from npuplan_sim.inputs import as_array, auto_sync_on
from npuplan_sim.plan_run import launch_node
from npuplan_sim.reference import Reference
from npuplan_sim.results import FAILED, HEADLINES, INCONCLUSIVE, NOT_COMPARED, PASSED, Finding, Result, counted

if TYPE_CHECKING:
    from npuplan_sim.graph import Graph


@dataclass(frozen=True, eq=False)
class GraphResult:
    outputs: Mapping[str, Array] = field(repr=False)  # empty if a fault stopped the run
    nodes: Mapping[str, Result]  # in the order that they ran
    findings: tuple[Finding, ...]
    auto_sync: bool = True
    write_back_us: float = 0  # after `time_us`, to write to memory what the nodes have left in L2

    @property
    def ok(self) -> bool:
        return not self.findings and all(result.ok for result in self.nodes.values())

    @property
    def verdict(self) -> str:
        """As a `Result`'s. It is "passed" only if that is so for every node that has an output."""
        if not self.ok:
            return FAILED
        verdicts = {result.verdict for result in self.nodes.values() if any(each.size for each in result.outputs)}
        if verdicts <= {NOT_COMPARED}:
            return NOT_COMPARED
        return PASSED if verdicts == {PASSED} else INCONCLUSIVE

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for result in self.nodes.values() for note in result.notes)

    @property
    def time_us(self) -> float | None:
        """The nodes' predicted times added up, from a cold L2; None if the clock is unknown."""
        times = [result.plan.time_us if result.plan else None for result in self.nodes.values()]
        return None if None in times else sum(filter(None, times))

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "ok": self.ok,
            "time_us": self.time_us,
            "write_back_us": self.write_back_us,
            "notes": list(self.notes),
            "outputs": {name: str(as_tensor(array)) for name, array in self.outputs.items()},
            "nodes": {name: result.to_json() for name, result in self.nodes.items()},
            "findings": [*map(asdict, self.findings)],
            "auto_sync": self.auto_sync,
            "verdict": self.verdict,
        }

    def __str__(self) -> str:
        head = f"ran {counted(len(self.nodes), 'node')}: {HEADLINES[self.verdict]}"
        doubts = [
            f"node {name}: {each}"
            for name, result in self.nodes.items()
            for each in result.comparisons
            if not (each.ok and each.conclusive)
        ]
        doubts += [
            f"node {name}: no output was compared"
            for name, result in self.nodes.items()
            if result.verdict == NOT_COMPARED and any(each.size for each in result.outputs)
        ]
        return "\n".join([head, *doubts, *map(str, self.findings), *(f"note: {note}" for note in self.notes)])


class CompiledGraph:
    """`outputs` are the inferred tensors. `plans` has the nodes with static shapes; the rest are tiled at each run."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.target = target
        self._alone: dict[Node, Plan] = {}  # of the static nodes, each with a cold L2
        self._inputs = dict(graph.inputs)
        self._outputs = dict(graph.outputs)
        self._operators: dict[Node, Operator] = {}
        self._homes: dict[Edge, Edge] = {}  # by an output that updates a tensor: the edge that made the tensor
        self._tensors = {node: [tensor] for node, tensor in graph.inputs.items()}
        for node in graph.nodes.values():
            if node.op is not None:
                with node.blamed():
                    self._compile(node, target.registry.operator(node.op) if isinstance(node.op, str) else node.op)
        self.outputs = {name: self._tensor(edge) for name, edge in self._outputs.items()}
        self._static = in_sequence(self._alone, self._home, target).plans
        self.plans = {node.name: plan for node, plan in self._static.items()}

    def _tensor(self, edge: Edge) -> Tensor:
        tensors = self._tensors[edge.node]
        if edge.output not in range(len(tensors)):
            count = counted(len(tensors), "output")
            raise InputError(
                f"{edge.node.source}: {edge.node.name} has {count}, so it has no output {edge.output!r:.20}"
            )
        return tensors[edge.output]

    def _compile(self, node: Node, operator: Operator) -> None:
        operator, tensors = operator.called_with(edge and self._tensor(edge) for edge in node.operands)
        self._operators[node] = operator
        inferred = infer(operator, tensors, node.attrs)
        self._tensors[node] = inferred.outputs
        homes = [*map(self._home, node.inputs)]
        for output, updated in inferred.updates.items():
            if homes.count(homes[updated]) > 1:
                raise InputError("the same tensor is updated in place and is also another operand; give it once")
            self._homes[node[output]] = homes[updated]
        if not any(each.dynamic for each in tensors):
            self._alone[node] = self._plan(node, tensors)
        elif operator.paradigm:
            # An operator's own kernels say which chips they refuse, whatever the shapes turn out to be.
            job = Job.of(operator, inferred.symbolic_inputs, node.attrs, self.target)
            tuple(operator.paradigm.kernels(job.problem.shape_class, self.target))

    def _home(self, edge: Edge) -> Edge:
        return self._homes.get(edge, edge)

    def _plan(self, node: Node, tensors: Sequence[Tensor]) -> Plan:
        operator = self._operators[node]
        inputs = operator.with_gaps(tensors)
        return npuplan.plan(
            operator, inputs, target=self.target, attrs=node.attrs, tiling=node.tiling, needs_time=False
        )

    def _plans_for(self, feeds: Mapping[Edge, Array]) -> GraphPlans:
        tensors = {edge: as_tensor(array) for edge, array in feeds.items()}
        plans = {}
        for node in self._operators:
            with node.blamed():
                plan = self._static.get(node) or self._plan(node, [tensors[edge] for edge in node.inputs])
            plans[node] = plan
            tensors.update((node[place], tensor) for place, tensor in enumerate(plan.outputs))
        return in_sequence(plans, self._home, self.target, settled=self._static)

    def _feed(self, feeds: Mapping[str, Any]) -> dict[Edge, Array]:
        names = [node.name for node in self._inputs]
        if not isinstance(feeds, Mapping):
            raise InputError(f"feed the graph a dict of arrays, with the keys: {', '.join(names)}")
        for name in feeds.keys() - set(names):
            raise InputError(unknown("graph input", name, names))
        values = {}
        for node, declared in self._inputs.items():
            if not is_array(feeds.get(node.name)):
                raise InputError(f"the graph's input {node.name} needs an array of {declared}")
            array = as_array(feeds[node.name])
            given = as_tensor(array)
            if given.dtype != declared.dtype or not _shape_fits(given.shape, declared.shape):
                raise InputError(
                    f"the graph's input {node.name} is {declared}, not {given}; -1 marks an extent that varies"
                )
            values[node[0]] = array
        return values

    def run(
        self, feeds: Mapping[str, Any] | None = None, device: Device | None = None, *, auto_sync: bool | str = True
    ) -> GraphResult:
        """Simulate each node in turn, with every check on. A `device` keeps its overflow flag from run to run."""
        auto_sync = auto_sync_on(auto_sync)
        device = device or Device(self.target)
        if not isinstance(device, Device):
            raise InputError(f"the device is a sim.Device, not {device!r:.40}; the chip was chosen by compile")
        if device.target.soc != self.target.soc:
            raise TargetError("the graph was compiled for another chip than this device; give both the same target")
        values = self._feed({} if feeds is None else feeds)
        planned = self._plans_for(values)
        results = {}
        for node, plan in planned.plans.items():
            homes = [*map(self._home, node.inputs)]
            arrays = [values[edge] for edge in homes]
            with node.blamed():
                result = results[node] = launch_node(plan, Reference.of(plan, arrays), device, auto_sync)
            if not result.completed:
                break
            # An operator may write to its input, and later readers of that tensor see it.
            values.update(zip(homes, result.inputs, strict=True))
            values.update((node[i], array) for i, array in enumerate(result.outputs))
        order = Order({node: result.plan for node, result in results.items() if result.plan}, self._homes)
        findings = (*(each for result in results.values() for each in result.findings), *order.findings())
        completed = all(result.completed for result in results.values())
        outputs = {name: values[self._home(edge)] for name, edge in self._outputs.items() if completed}
        by_name = {node.name: result for node, result in results.items()}
        return GraphResult(outputs, by_name, findings, auto_sync, planned.write_back_us)


def _shape_fits(given: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    if declared == UNKNOWN_RANK:
        return True
    if len(given) != len(declared):
        return False
    return all(wanted in (UNKNOWN_EXTENT, extent) for extent, wanted in zip(given, declared, strict=True))
