"""One forward pass on one device, recorded as the kernels that it launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from npuplan import InputError, Tensor
from npuplan.planning import Operand
from npuplan_model.deployment import BLOCK_TOKENS, Deployment, Group


def ceil_div(count: int, divisor: int) -> int:
    return -(-count // divisor)


def view(operand: Operand, *shape: int) -> Operand:
    """The same memory, or a part of it, under another shape."""
    return Operand(operand.name, Tensor(operand.tensor.dtype, shape))


@dataclass(frozen=True)
class Batch:
    """The work of one step on the busiest data-parallel group."""

    sequences: int
    new_tokens: int  # in each sequence
    cached_tokens: int = 0  # of each sequence, already in the KV cache
    is_decode: bool = False
    busy_groups: float = 1  # the tokens of all the groups, over those of this one

    @property
    def tokens(self) -> int:
        return self.sequences * self.new_tokens

    def keys(self, window: int | None = None) -> int:
        """The keys of one sequence that attention reads."""
        seen = self.cached_tokens if window is None else min(self.cached_tokens, window - 1)
        return seen + self.new_tokens


ONE_TOKEN = Batch(sequences=1, new_tokens=1)


class Kernel(NamedTuple):
    name: str  # its job in the model
    op: str
    reads: tuple[Operand | None, ...]  # None for an absent input
    writes: tuple[Operand, ...]
    attrs: tuple[tuple[str, Any], ...]


class Collective(NamedTuple):
    name: str
    op: str  # a kind that `npuplan.collectives` prices
    reads: tuple[Operand, ...]
    writes: tuple[Operand, ...]
    bytes_per_rank: int
    group: Group


class CacheUse(NamedTuple):
    """The KV cache that one layer keeps on one device."""

    bytes_per_token: int
    window: int | None  # the most tokens that a sequence needs


class Step:
    """What a block writes its kernels to. It also counts the weights and the KV cache that they declare."""

    def __init__(self, deployment: Deployment, batch: Batch, hidden_size: int) -> None:
        self.deployment = deployment
        self.batch = batch
        self.hidden_size = hidden_size
        self.tokens = batch.tokens
        self.dtype = deployment.dtype
        self.layout = deployment.layout
        self.tp = deployment.layout.tp
        self.launches: list[Kernel | Collective] = []
        self.caches: list[CacheUse] = []
        self.buffers: dict[str, int] = {}  # the bytes of each result that is larger than what is written to it
        self.experts = 0  # over all the devices; a block that --ep splits sets it
        self.parameters = 0
        self.weight_bytes = 0
        self._operands = 0
        self.hidden = self.given(self.tokens, hidden_size)  # what the layer before gave
        self.residual = self.given(self.tokens, hidden_size)
        self.inputs = (self.hidden, self.residual)

    def split(self, count: int, key: str) -> int:
        """One device's part of `count`, which is the value of `key` in the config."""
        if count % self.tp:
            raise InputError(f"--tp {self.tp} does not divide {key} ({count}); choose a --tp that does")
        return count // self.tp

    def tensor(self, *shape: int, dtype: str | None = None) -> Tensor:
        return Tensor(dtype or self.dtype, shape)

    def given(self, *shape: int, dtype: str | None = None) -> Operand:
        """An input that no kernel here has written, such as a table of positions."""
        return self._named(self.tensor(*shape, dtype=dtype))

    def constant(self, *shape: int, dtype: str | None = None) -> Operand:
        """What is kept beside the weights and is no parameter, such as their scales."""
        operand = self.given(*shape, dtype=dtype)
        self.weight_bytes += operand.bytes
        return operand

    def weight(self, *shape: int, dtype: str | None = None) -> Operand:
        """This device's part of a parameter. Declare each once."""
        operand = self.constant(*shape, dtype=dtype)
        self.parameters += operand.tensor.elements
        return operand

    def cache(self, heads: int, depth: int, window: int | None = None) -> Operand:
        """A paged cache that holds this step's keys: blocks x tokens x heads x depth."""
        token_bytes = self.given(heads, depth).bytes
        self.caches.append(CacheUse(token_bytes, window))
        keys = self.batch.keys(window)
        blocks = self.batch.sequences * ceil_div(keys, BLOCK_TOKENS)
        cache = self.given(blocks, BLOCK_TOKENS, heads, depth)
        return cache._replace(touched_bytes=self.batch.sequences * keys * token_bytes)

    def block_table(self, cache: Operand) -> Operand:
        sequences = self.batch.sequences
        return self.given(sequences, cache.tensor.shape[0] // sequences, dtype="int32")

    def launch(self, name: str, op: str, reads: Sequence[Operand | None], result: Tensor, **attrs: Any) -> Operand:
        """Launch the operator `op`, with inputs and attributes as for `npuplan.plan`."""
        return self.launch_many(name, op, reads, [result], **attrs)[0]

    def launch_many(
        self, name: str, op: str, reads: Sequence[Operand | None], results: Sequence[Tensor], **attrs: Any
    ) -> tuple[Operand, ...]:
        writes = tuple(map(self._named, results))
        self.launches.append(Kernel(name, op, tuple(reads), writes, tuple(attrs.items())))
        return writes

    def store(self, name: str, op: str, reads: Sequence[Operand], caches: Sequence[Operand]) -> None:
        """Launch a kernel that writes this step's tokens into `caches`, which are among its inputs."""
        names = {each.name for each in caches}
        unread = tuple(each._replace(touched_bytes=0) if each.name in names else each for each in reads)
        writes = tuple(
            each._replace(touched_bytes=view(each, self.tokens, *each.tensor.shape[2:]).bytes) for each in caches
        )
        self.launches.append(Kernel(name, op, unread, writes, ()))

    def in_buffer(self, x: Operand, rows: int) -> Operand:
        """`x` as the first rows of a buffer of `rows`, which was allocated for the worst case."""
        buffer = view(x, rows, *x.tensor.shape[1:])
        self.buffers[x.name] = buffer.bytes
        return buffer

    def copy(self, name: str, x: Operand) -> Operand:
        return self.launch(name, "TensorMove", [x], x.tensor)

    def cast(self, name: str, x: Operand, dtype: str) -> Operand:
        return self.launch(name, "Cast", [x], Tensor(dtype, x.tensor.shape), dst_type=dtype)

    def communicate(self, name: str, kind: str, group: Group, x: Operand, result: Tensor, size: int) -> Operand:
        """A collective over a group of devices, with `size` bytes as `npuplan.collectives` counts them."""
        if group.ranks == 1:
            return view(x, *result.shape)
        output = self._named(result)
        self.launches.append(Collective(name, kind, (x,), (output,), size, group))
        return output

    def all_reduce(self, name: str, x: Operand) -> Operand:
        """Sum the partial results of a tensor-parallel group."""
        return self.communicate(name, "AllReduce", self.layout.tp_group, x, x.tensor, x.bytes)

    def all_gather(self, name: str, x: Operand, group: Group) -> Operand:
        rows, *rest = x.tensor.shape
        gathered = Tensor(x.tensor.dtype, (rows * group.ranks, *rest))
        return self.communicate(name, "AllGather", group, x, gathered, x.bytes)

    def reduce_scatter(self, name: str, x: Operand, group: Group) -> Operand:
        """Sum `x` over a group, and give each device an equal part of the rows."""
        rows, *rest = x.tensor.shape
        part = view(x, ceil_div(rows, group.ranks), *rest)
        return self.communicate(name, "ReduceScatter", group, x, part.tensor, part.bytes)

    def _named(self, tensor: Tensor) -> Operand:
        self._operands += 1
        return Operand(f"t{self._operands}", tensor)
