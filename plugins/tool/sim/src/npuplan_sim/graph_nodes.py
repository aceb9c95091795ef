"""The nodes and edges of graph mode, and the inference of a node's dtypes and shapes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npuplan import Error, InputError, Operator, Tensor
from npuplan.expr import Expr, var
from npuplan.graph import Graph
from npuplan.tensor import MAX_RANK, UNKNOWN_EXTENT, UNKNOWN_RANK


@dataclass(frozen=True, eq=False)
class Node:
    """An operator, or with no `op` an input. As an operand it means its first output; `node[1]` is the next."""

    name: str
    source: str = field(repr=False)
    op: str | Operator | None = None
    operands: tuple[Edge | None, ...] = field(default=(), repr=False)  # None for an absent input
    after: tuple[Node, ...] = field(default=(), repr=False)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    tiling: Mapping[str, Any] = field(default_factory=dict)

    __iter__ = None  # the number of outputs is known only once the graph is compiled

    @property
    def inputs(self) -> tuple[Edge, ...]:
        """The operands that are present."""
        return tuple(edge for edge in self.operands if edge is not None)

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


def _symbolic(tensor: Tensor, index: int, rank: int) -> Tensor:
    """Input `index` with its unknown extents as variables, and an unknown rank as `rank`."""
    shape = (UNKNOWN_EXTENT,) * rank if tensor.shape == UNKNOWN_RANK else tensor.shape
    extents: list[Any] = [var(f"input{index}_dim{axis}") if each < 0 else each for axis, each in enumerate(shape)]
    return Tensor(tensor.dtype, tuple(extents))


def _output_shape(graph: Graph, place: int) -> tuple[int, ...]:
    shape = graph.shapes[graph.outputs[place]]
    return tuple(UNKNOWN_EXTENT if isinstance(extent, Expr) else extent for extent in shape)


class Inference(NamedTuple):
    outputs: list[Tensor]
    symbolic_inputs: list[Tensor]  # that the operator accepts
    updates: Mapping[int, int]  # as `Operator.updates` gives them


def infer(operator: Operator, tensors: Sequence[Tensor], attrs: Mapping[str, Any]) -> Inference:
    """The outputs for inputs that may be dynamic.

    An unknown rank is tried as every rank. An output keeps its shape only if that is the same for them all.
    """
    checked = operator.attributes(attrs)
    highest_rank = MAX_RANK if any(each.shape == UNKNOWN_RANK for each in tensors) else 0
    graphs = []
    accepted = []
    refusals = []
    for rank in range(highest_rank, -1, -1):
        inputs = [_symbolic(tensor, index, rank) for index, tensor in enumerate(tensors)]
        try:
            graphs.append(operator.graph(inputs, checked))
        except InputError as error:
            refusals.append(error)
        else:
            accepted.append(inputs)
    if not graphs:
        raise refusals[0]

    first = graphs[0]
    outputs = []
    for place, step in enumerate(first.outputs):
        shapes = {_output_shape(graph, place) for graph in graphs}
        shape = shapes.pop() if len(shapes) == 1 else UNKNOWN_RANK
        outputs.append(Tensor(first.steps[step].dtype, shape))
    return Inference(outputs, accepted[0], operator.updates(first))
