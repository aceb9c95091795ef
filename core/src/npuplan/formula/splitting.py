"""From a formula that is no single kernel to a sequence of formulas that are."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from npuplan.errors import Error, InputError, UnsupportedError
from npuplan.formula.dataflow import Dataflow
from npuplan.formula.fused import formula_operator
from npuplan.formula.parser import is_input_name
from npuplan.formula.partition import NoKernelError, Piece, partition
from npuplan.formula.printer import formula_text
from npuplan.ir.graph import Graph
from npuplan.search import routing
from npuplan.search.l2 import Operand
from npuplan.search.sequence import OperatorCall, OperatorSequence
from npuplan.search.traces import traces_of
from npuplan.target.resolve import Target

_CACHED_FORMULAS = 64  # for each target; our choice


def split(graph: Graph, target: Target) -> OperatorSequence:
    """As few kernels as the search finds. `UnsupportedError` names a step that no kernel of this chip can take."""
    cached = traces_of(target, split).once("sequences", dict[Graph, OperatorSequence])
    sequence = cached.get(graph.as_traced)
    if sequence is None:
        sequence = _Splitter(Dataflow(graph), target).sequence()
        if len(cached) >= _CACHED_FORMULAS:
            cached.clear()
        cached[graph.as_traced] = sequence
    return sequence


class _Splitter:
    def __init__(self, flow: Dataflow, target: Target) -> None:
        self.flow = flow
        self.target = target
        self.inputs = {i: step.attrs.name for i, step in enumerate(flow.steps) if step.kind == "input"}
        self.refusals: dict[Piece, Error] = {}
        self._routed: set[Piece] = set()

    def sequence(self) -> OperatorSequence:
        """Routing a piece is quick and planning it is not, so only the chosen ones are planned."""
        while True:
            try:
                pieces = partition(self.flow, self._may_be_kernel)
            except NoKernelError as error:
                raise UnsupportedError(str(self.refusals[error.piece])) from None
            refused = [piece for piece in pieces if not self._has_plan(piece)]
            if not refused:
                return self._sequence_of(pieces)
            for piece in refused:
                if piece.is_copy:  # no other piece can take its place
                    raise self.refusals[piece]

    def _may_be_kernel(self, piece: Piece) -> bool:
        if piece not in self._routed:
            self._routed.add(piece)
            try:
                call = self._unnamed_call(piece)
                graph = call.planned_operator.graph([each.tensor for each in call.reads], {})
                routing.choose(call.planned_operator, graph, self.target.registry)
            except (UnsupportedError, InputError) as error:  # the latter if the text is too long
                self.refusals[piece] = error
        return piece not in self.refusals

    def _has_plan(self, piece: Piece) -> bool:
        try:
            self._unnamed_call(piece).job(self.target).plans({})
        except UnsupportedError as error:
            self.refusals[piece] = error
        return piece not in self.refusals

    def _unnamed_call(self, piece: Piece) -> OperatorCall:
        """With names by place, so that pieces of the same form share their traces."""
        parameters = {read: f"x{place}" for place, read in enumerate(piece.reads)}
        return self._call(piece, parameters, reads=list(parameters.values()), writes=[""] * len(piece.results))

    def _call(
        self, piece: Piece, parameters: dict[int, str], reads: Sequence[str], writes: Sequence[str]
    ) -> OperatorCall:
        text = formula_text(self.flow, parameters, piece.results)
        operator, _ = formula_operator(text, {name: self.flow.stored(i) for i, name in parameters.items()})
        return OperatorCall(operator, self._operands(reads, piece.reads), self._operands(writes, piece.results))

    def _operands(self, names: Sequence[str], steps: Sequence[int]) -> tuple[Operand, ...]:
        return tuple(Operand(name, self.flow.stored(i)) for name, i in zip(names, steps, strict=True))

    def _free_names(self, stem: str) -> Iterator[str]:
        return (name for name in (f"{stem}{i}" for i in itertools.count(1)) if name not in self.inputs.values())

    def _sequence_of(self, pieces: Sequence[Piece]) -> OperatorSequence:
        flow = self.flow
        tensor_names = self._free_names("t")
        view_names = self._free_names("view")
        names = dict(self.inputs)  # of the tensors in GM, by step
        copies: dict[int, str] = {}  # of the outputs that are inputs, or views of them
        calls = []
        for piece in pieces:
            reads = [names[flow.viewed(i)] for i in piece.reads]
            parameters = {
                i: name if flow.viewed(i) == i and is_input_name(name) else next(view_names)
                for i, name in zip(piece.reads, reads, strict=True)
            }
            writes = [next(tensor_names) for _ in piece.results]
            written = copies if piece.is_copy else names
            written.update(zip(piece.results, writes, strict=True))
            calls.append(self._call(piece, parameters, reads, writes))
        results = [copies.get(i) or names[flow.viewed(i)] for i in flow.outputs]
        inputs = self._operands(list(self.inputs.values()), list(self.inputs))
        return OperatorSequence(inputs, tuple(calls), self._operands(results, flow.outputs))
