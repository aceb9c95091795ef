"""What one call asks of any chip: the bytes that it touches, and the cube's operations."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from npuplan import Plan, Target, dtypes
from npuplan.attention import Attention
from npuplan.errors import Error
from npuplan.expr import substitute
from npuplan.graph import Family, Graph
from npuplan.tensor import Tensor
from npuplan_profile.files.reader import Kernel
from npuplan_profile.pricing.runs import Run, slots


@dataclass(frozen=True)
class Use:
    """One tensor of a call."""

    tensor: Tensor  # as the profile records it, with any padding
    touched_bytes: int
    is_persistent: bool = False  # a weight or a cache, which no kernel just before this one wrote
    updates: int | None = None  # of an output: the place in `Demand.reads` of the input that it overwrites


@dataclass(frozen=True)
class Demand:
    reads: tuple[Use, ...] = ()
    writes: tuple[Use, ...] = ()
    cube_operations: float = 0  # a multiply-add is two
    cube_dtype: str | None = None
    has_plain_weight: bool = False  # one that a warm plan takes for data, as it is k by n, dense and not quantised

    @property
    def touched_bytes(self) -> int:
        """An update in place moves its bytes twice."""
        return self.read_bytes + self.written_bytes

    @property
    def read_bytes(self) -> int:
        return sum(use.touched_bytes for use in self.reads)

    @property
    def written_bytes(self) -> int:
        return sum(use.touched_bytes for use in self.writes)

    @property
    def persistent_bytes(self) -> int:
        return sum(use.touched_bytes for use in self.reads if use.is_persistent)


def of_plan(recorded: Run, plan: Plan) -> Demand:
    """`plan` is of the same call, but may leave out the padding that `recorded` has."""
    graph = plan.job.graph
    tensors = [tensor for tensor in recorded.inputs if tensor]
    buffers = plan.kernel.inputs
    cached = _cache_bytes(graph)
    weights = set(_weights(graph))
    reads = []
    for place, (tensor, planned, buffer) in enumerate(zip(tensors, plan.job.inputs, buffers, strict=True)):
        most = planned.nbytes * cast(float, substitute(buffer.read_share, plan.values))
        touched = min(most, cached.get(place, most), plan.traffic["read"])
        reads.append(Use(tensor, int(touched), buffer.is_persistent or place in weights))
    updated = plan.job.operator.updates(graph)
    writes = [
        Use(tensor, int(min(planned.nbytes, plan.traffic["written"])), updates=updated.get(place))
        for place, (tensor, planned) in enumerate(zip(recorded.outputs, plan.outputs, strict=True))
    ]
    operations = 0.0
    dtype = None
    if plan.kernel.core != "vector":
        for index, step in enumerate(graph.steps):
            if step.primitive.family is Family.PRODUCT or isinstance(step.attrs, Attention):
                operations += graph.operations(index) * _unmasked_share(step.attrs)
                dtype = graph.steps[step.inputs[0]].dtype
    has_plain_weight = any(place in weights and not buffer.is_persistent for place, buffer in enumerate(buffers))
    return Demand(tuple(reads), tuple(writes), operations, dtype, has_plain_weight)


def _weights(graph: Graph) -> Iterator[int]:
    """The second factor of x @ w. A gradient of a weight is x.T @ dy, in which neither is one.

    A batched factor may be an activation. It is a weight or a cache if it outweighs the other tensors, as in decoding.
    """
    for index, step in enumerate(graph.steps):
        if step.kind != "matmul" or step.attrs.transpose_a:
            continue
        first, second = step.inputs[:2]
        x_size, w_size, y_size = (math.prod(graph.shapes[i]) for i in (first, second, index))
        if len(graph.shapes[second]) == 2 or w_size > x_size + y_size:
            yield second


def _cache_bytes(graph: Graph) -> dict[int, int]:
    """By input, the bytes of attention's keys and values that lie within the sequences' lengths."""
    touched = {}
    for step in graph.steps:
        call = step.attrs
        if not isinstance(call, Attention):
            continue
        tokens = 0
        for queries, keys in zip(call.query_lengths, call.key_lengths, strict=True):
            tokens += min(keys, queries + call.window - 1) if call.window else keys
        depths = {"key": call.depth, "value": call.value_depth, "key_rope": call.rope_depth}
        # In reverse, so that a tensor that is both key and value has the key's depth, which is the greater.
        for role, source in reversed(list(zip(call.roles, step.inputs, strict=True))):
            if role in depths:
                elements = cast(int, tokens * call.key_heads * depths[role])
                touched[source] = dtypes.nbytes(graph.steps[source].dtype, elements)
    return touched


def _unmasked_share(attrs: object) -> float:
    """The triangle of scores that a causal mask hides need not be computed."""
    if not (isinstance(attrs, Attention) and attrs.causal):
        return 1
    lengths = list(zip(attrs.query_lengths, attrs.key_lengths, strict=True))
    seen = [(queries, min(keys, attrs.window or keys)) for queries, keys in lengths]
    scores = sum(queries * keys for queries, keys in seen)
    visible = sum(min(queries, keys) * (keys - min(queries, keys) / 2) for queries, keys in seen)
    return visible / scores if scores else 1


def of_row(kernel: Kernel, target: Target) -> Demand:
    """Of a kernel with no plan: each of its tensors once, but for tables and caches, of which it uses a part.

    Those are known by their size: the measured time was too short to move them.
    """
    try:
        inputs = slots(kernel.input_shapes, kernel.input_dtypes, "", [])
        outputs = slots(kernel.output_shapes, kernel.output_dtypes, "", [])
    except Error:
        return Demand()
    if kernel.copies_view:  # its first input is all the storage, of which it reads as much as it writes
        inputs = outputs
    most = _movable_bytes(kernel.median_us, target)

    def uses(tensors: list[Tensor | None]) -> tuple[Use, ...]:
        return tuple(Use(tensor, tensor.nbytes) for tensor in tensors if tensor and tensor.nbytes <= most)

    return Demand(uses(inputs), uses(outputs))


def _movable_bytes(time_us: float, target: Target) -> float:
    soc = target.soc
    if not (soc.bytes_per_us and soc.clock_mhz):
        return math.inf
    through_memory = soc.memories.get("L2", 0) + time_us * soc.bytes_per_us
    through_l2 = time_us * soc.clock_mhz * target.params.chip.get("l2_bytes_per_cycle", math.inf)
    return float(min(through_memory, through_l2))
