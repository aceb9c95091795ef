"""How tensors pass along neighbouring kernels. A profile has no addresses, so this goes by dtypes and shapes."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan import Operator, Target
from npuplan.errors import Error
from npuplan.graph import Family, Graph, needed
from npuplan.planning import Operand, OperatorCall, OperatorSequence, find_operator
from npuplan.tensor import Tensor
from npuplan_profile.advice.calls import Calls, Places, Row
from npuplan_profile.pricing.dataflow import Contents

PLACEHOLDER = 2.0  # for a constant that a profile lacks, where the default of 1 would drop its step from the formula
_FUSABLE_FAMILIES = frozenset({Family.LEAF, Family.POINTWISE, Family.REDUCTION, Family.PRODUCT, Family.LAYOUT})
_LINEAR_STEPS = frozenset({"add", "sub", "neg", "cast", "reduce_sum", "reduce_mean"})
# PyTorch's backward pass of these reads their result, and not their input (its tools/autograd/derivatives.yaml).
_SAVE_RESULT = frozenset({"Relu", "Sigmoid", "Tanh", "Exp", "Sqrt", "Rsqrt", "Softmax", "LogSoftmax"})
_GUESSED_ATTRIBUTES = frozenset(
    {"offsets", "perm", "axis", "approximate"}
)  # beside constants; shapes do not settle them
_SQUARES = frozenset({"Pow", "Mul"})  # directly before a norm's reduction
_GATES = frozenset({"Silu", "Gelu", "Relu"})  # a gated unit multiplies their result by another tensor


@dataclass(frozen=True)
class Member:
    """A kernel that may be in a chain."""

    row: Row
    name: str  # of its operator
    operator: Operator
    attrs: dict[str, object]
    inputs: tuple[Tensor, ...]
    graph: Graph

    @property
    def outputs(self) -> list[Tensor]:
        return [Tensor(self.graph.steps[i].dtype, self.graph.shapes[i]) for i in self.graph.outputs]

    def has(self, family: Family) -> bool:
        return any(step.primitive.family is family for step in self.graph.steps)

    @property
    def is_linear(self) -> bool:
        """Whether its backward pass needs none of its large inputs. A product with one number counts as linear."""
        scales = sum(tensor.elements > 1 for tensor in self.inputs) == 1
        linear = _LINEAR_STEPS | {"mul", "div"} if scales else _LINEAR_STEPS
        moves = (Family.LEAF, Family.LAYOUT)
        return all(step.kind in linear or step.primitive.family in moves for step in self.graph.steps)


def member(row: Row, target: Target) -> Member | None:
    """None for a kernel that no formula takes in: a copy, a fill, attention, or an update in place."""
    if row.run is None or any(tensor.format != "ND" for tensor in row.writes):
        return None
    called, inputs = find_operator(row.run.op, row.run.inputs, target)
    if row.run.op == "Pow" and inputs[1].elements == 1:  # the power of any exponent is far more work than a norm's
        called, inputs = find_operator(None, inputs[:1], target, expr="x * x")
    attrs = {
        name: PLACEHOLDER if _is_constant(value) and value == 1 else value for name, value in row.run.attrs.items()
    }
    try:
        graph = called.graph(inputs, attrs)
    except Error:
        return None
    families = {step.primitive.family for step in graph.steps}
    is_attention = {Family.PRODUCT, Family.REDUCTION} <= families
    if families == {Family.LEAF} or not families <= _FUSABLE_FAMILIES or is_attention:
        return None
    reads_inputs = set(graph.inputs) <= set(needed(graph.steps, graph.outputs))
    if not reads_inputs or called.updates(graph):
        return None
    return Member(row, row.run.op, called, attrs, tuple(inputs), graph)


def _is_constant(attribute: object) -> bool:
    """A profile never shows the value of a float attribute."""
    return isinstance(attribute, float)


class Source(NamedTuple):
    """A tensor of a chain: the output at `place` of a member or, if it comes from outside, that member's input."""

    member: int
    place: int
    is_output: bool


@dataclass(frozen=True)
class Chain:
    """Each member reads an output of the one before. `sources` has the origin of each input of each member."""

    members: tuple[Member, ...]
    sources: tuple[tuple[Source, ...], ...]


def chain_from(members: Sequence[Member]) -> Chain:
    """As many of the first `members` as can be joined without doubt."""
    sources = [tuple(Source(0, place, is_output=False) for place in range(len(members[0].inputs)))]
    for index in range(1, len(members)):
        found = _sources(members, sources, index)
        if found is None:
            break
        sources.append(found)
    return Chain(tuple(members[: len(sources)]), tuple(sources))


def _tensor(members: Sequence[Member], source: Source) -> Tensor:
    owner = members[source.member]
    return owner.outputs[source.place] if source.is_output else owner.inputs[source.place]


def _is_view(first: Tensor, second: Tensor) -> bool:
    """Whether one only merges axes of the other. A scalar is too common a shape to show where it came from."""
    if first.elements == 1 and len(first.shape) < 2:
        return False
    cuts = [set(itertools.accumulate(each.shape, operator.mul, initial=1)) for each in (first, second)]
    return Contents.of(first) == Contents.of(second) and (cuts[0] <= cuts[1] or cuts[1] <= cuts[0])


def _sources(members: Sequence[Member], earlier: Sequence[Sequence[Source]], index: int) -> tuple[Source, ...] | None:
    inputs = members[index].inputs
    links = itertools.product(enumerate(members[index - 1].outputs), enumerate(inputs))
    link = next(((output, place) for (output, made), (place, read) in links if _is_view(made, read)), None)
    if link is None:
        return None
    output, linked_place = link
    sources = []
    for place, tensor in enumerate(inputs):
        if place == linked_place:
            sources.append(Source(index - 1, output, is_output=True))
            continue
        is_larger = tensor.elements > inputs[linked_place].elements
        reduced = _reduced_source(members, earlier) if is_larger else None
        if reduced and _tensor(members, reduced) == tensor:
            sources.append(reduced)
            continue
        if _spells_silu(members, earlier, index) and tensor == members[index - 1].inputs[0]:
            sources.append(earlier[index - 1][0])
            continue
        # It may be a tensor of the chain. Only a residual sum and a gated unit are taken to read one from outside.
        is_made_here = tensor.elements > 1 and any(tensor in each.outputs for each in members[: index - 1])
        if is_made_here and members[index].name != "Add" and not _is_gated(members, earlier, index):
            return None
        sources.append(Source(index, place, is_output=False))
    return tuple(sources)


def _spells_silu(members: Sequence[Member], sources: Sequence[Sequence[Source]], index: int) -> bool:
    """Whether a member is taken to be the product of x * sigmoid(x).

    If x comes from outside, two inputs also cover y * sigmoid(x). So that is assumed only before a second product.
    """
    if index < 1 or (members[index - 1].name, members[index].name) != ("Sigmoid", "Mul"):
        return False
    is_multiplied_again = any(each.name == "Mul" for each in members[index + 1 : index + 2])
    return sources[index - 1][0].is_output or is_multiplied_again


def _is_gated(members: Sequence[Member], sources: Sequence[Sequence[Source]], index: int) -> bool:
    """Whether a member multiplies an activation's result, as in silu(gate) * up."""
    follows_activation = members[index - 1].name in _GATES or _spells_silu(members, sources, index - 1)
    return members[index].name == "Mul" and follows_activation


def _reduced_source(members: Sequence[Member], sources: Sequence[Sequence[Source]]) -> Source | None:
    """What the last reduction so far read, before any square. A norm or a softmax comes back to that tensor."""
    reductions = [index for index in range(len(sources)) if members[index].has(Family.REDUCTION)]
    if not reductions:
        return None
    source = sources[reductions[-1]][0]
    if source.is_output and members[source.member].name in _SQUARES:
        return sources[source.member][0]
    return source


class Fusable(NamedTuple):
    sequence: OperatorSequence
    assumed: tuple[str, ...]


def fusable(chain: Chain, part: range, calls: Calls, starts: Places) -> Fusable:
    """The members in `part` as a sequence. `starts` are the places at which the whole chain begins."""
    operands: dict[Source, Operand] = {}
    inputs: list[Operand] = []
    sequence_calls = []
    outputs = []
    assumed = []
    for index in part:
        each = chain.members[index]
        sources = chain.sources[index]
        known = [operands[source].tensor for source in sources if source in operands]
        each = _in_shape_of(each, known)
        reads = []
        for source, tensor in zip(sources, each.inputs, strict=True):
            if source not in operands:
                operands[source] = Operand(f"x{len(inputs) + 1}", tensor)
                inputs.append(operands[source])
            reads.append(Operand(operands[source].name, tensor))
        writes = [Operand(f"y{index}_{place}", tensor) for place, tensor in enumerate(each.outputs)]
        for place, operand in enumerate(writes):
            operands[Source(index, place, is_output=True)] = operand
            if index == part[-1]:
                outputs.append(operand)
                continue
            reason = _why_kept(chain, part, Source(index, place, is_output=True), calls, starts)
            if reason:
                outputs.append(operand)
                assumed.append(f"{each.row.kernel.type}'s {operand.tensor} stays an output, as {reason}")
        sequence_calls.append(OperatorCall(each.operator, tuple(reads), tuple(writes), each.attrs))
        assumed += _unrecorded(each)
        if index > part.start and _spells_silu(chain.members, chain.sources, index):
            assumed.append("the Mul after Sigmoid reads Sigmoid's input, as in x * sigmoid(x)")
    sequence = OperatorSequence(tuple(inputs), tuple(sequence_calls), tuple(outputs))
    linked = "each kernel reads the result of the one before, and nothing else reads what the formula does not return"
    return Fusable(sequence, tuple(dict.fromkeys([linked, *assumed])))


def _unrecorded(each: Member) -> Iterator[str]:
    if each.name in ("Sub", "RealDiv") and each.inputs[0] == each.inputs[1]:
        yield f"the order of {each.row.kernel.type}'s operands is a guess"
    if each.name == "Pow" and len(each.inputs) == 1:
        yield "Pow's exponent is not recorded, and is taken to be 2"
    for name, value in each.attrs.items():
        if _is_constant(value) or name in _GUESSED_ATTRIBUTES:
            yield f"{each.row.kernel.type}'s {name}={value} is not recorded, so check it against the model"


def _in_shape_of(each: Member, known: Sequence[Tensor]) -> Member:
    """A kernel that works row by row, on its producer's shape. A reshape between the two would part their kernels."""
    whole = max(each.inputs, key=lambda tensor: tensor.elements)
    shape = next((tensor.shape for tensor in known if tensor.elements == whole.elements), whole.shape)
    others = [tensor for tensor in each.inputs if tensor.shape != whole.shape and tensor.elements > 1]
    needs_rows = bool(others) or each.has(Family.REDUCTION)
    if shape == whole.shape or each.has(Family.LAYOUT) or (needs_rows and shape[-1:] != whole.shape[-1:]):
        return each
    if any(tensor.shape != whole.shape[-1:] for tensor in others) or {"axes", "axis"} & each.attrs.keys():
        return each
    inputs = tuple(Tensor(one.dtype, shape) if one.shape == whole.shape else one for one in each.inputs)
    return replace(each, inputs=inputs, graph=each.operator.graph(inputs, each.attrs))


def _why_kept(chain: Chain, part: range, source: Source, calls: Calls, starts: Places) -> str | None:
    """Why an output of a member that is not the last must still be written, or None if it need not be."""
    members = chain.members
    producer = members[source.member]
    tensor = producer.outputs[source.place]
    readers = [index for index, sources in enumerate(chain.sources) if source in sources]
    later_outputs = [made for index in range(source.member + 1, part.stop) for made in members[index].outputs]
    is_newest = Contents.of(tensor) not in map(Contents.of, later_outputs)
    if any(index not in part for index in readers) or (is_newest and calls.is_read_after(starts + part[-1], tensor)):
        return "a later kernel may read it"
    if not readers and (calls.is_training or tensor.elements == producer.outputs[0].elements):
        return "a later kernel may read it"
    if _is_residual(members, source):
        return "the next residual sum may read it"
    needs_input = any(not members[i].is_linear and members[i].name not in _SAVE_RESULT for i in readers)
    if calls.is_training and (needs_input or producer.name in _SAVE_RESULT):
        return "the backward pass may read it"
    return None


def _is_residual(members: Sequence[Member], source: Source) -> bool:
    """Whether it is the last sum of two whole tensors before a norm."""
    if not _sums_whole_tensors(members[source.member]):
        return False
    later = itertools.takewhile(lambda each: not _sums_whole_tensors(each), members[source.member + 1 :])
    return any(step.kind == "reduce_mean" for each in later for step in each.graph.steps)


def _sums_whole_tensors(each: Member) -> bool:
    return each.name == "Add" and each.inputs[0].elements == each.inputs[1].elements > 1
