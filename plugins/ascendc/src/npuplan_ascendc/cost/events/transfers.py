"""The bytes that a launch moves to and from GM, and which of them L2 serves.

Two transfers move the same bytes if they start at the same address. Others count as distinct, up to the tensor's size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npuplan import InputError, Target
from npuplan.instruction import Array
from npuplan.pricing import Transfer
from npuplan.program import Buffer, Call
from npuplan.timing import UNKNOWN_ADDRESS, gm_operands
from npuplan_ascendc.cost.chip_level import Footprint, Traffic, lost_share
from npuplan_ascendc.cost.events.blocks import Program
from npuplan_ascendc.cost.events.pipes import Core, Run
from npuplan_ascendc.cost.events.steps import Step, number

WINDOWS = 128  # our own choice: the distance between two reads is measured in this many parts of the traffic


class Moves(NamedTuple):
    """Every time that one step makes one transfer. The arrays have a row for each core that runs the step."""

    step: Step
    transfer: Transfer
    blocks: Array
    addresses: Array
    times: Array

    @property
    def bytes(self) -> float:
        return number(self.transfer.bytes) * self.addresses.size


def _address_places(program: Program) -> tuple[dict[int, list[int]], int]:
    """Where each call's addresses start in a core's `addresses`, by the call's identity, and how many there are."""
    calls = program.cores[0].calls
    distinct = dict(zip(map(id, calls), calls, strict=True))
    widths = {identity: len(gm_operands(call)) for identity, call in distinct.items() if isinstance(call, Call)}
    widths = {identity: width for identity, width in widths.items() if width}
    places = defaultdict(list)
    count = 0
    for identity in filter(widths.__contains__, map(id, calls)):
        places[identity].append(count)
        count += widths[identity]
    return places, count


def _address_table(program: Program, count: int) -> Array:
    """A row of addresses for each core."""
    table = np.full((len(program.cores), count), UNKNOWN_ADDRESS, np.int64)
    for row, core in zip(table, program.cores, strict=True):
        if len(core.addresses) not in (0, count):
            raise InputError(f"block {core.block} has {len(core.addresses)} addresses for {count} operands in GM")
        if core.addresses:
            row[:] = np.frombuffer(core.addresses, np.int64)
    return table


def _core_moves(core: Core, block_starts: Mapping[int, float]) -> Iterator[Moves]:
    program = core.program
    places, count = _address_places(program)
    table = _address_table(program, count)
    blocks = np.array([each.block for each in program.cores])
    offsets = np.array([[block_starts[each.block]] for each in program.cores])
    starts = defaultdict(list)
    for step, start in zip(program.work, core.starts, strict=False):
        if step.price:
            starts[step].append(start)
    for step, times in starts.items():
        assert step.price and isinstance(step.statement, Call)
        tensors = [view.buffer for view in gm_operands(step.statement)]
        for transfer in step.price.transfers:
            if transfer.tensor in tensors:
                columns = np.array(places[id(step.statement)][: len(times)]) + tensors.index(transfer.tensor)
                addresses = table[:, columns]
            else:
                addresses = np.full((len(blocks), len(times)), UNKNOWN_ADDRESS)
            if transfer.bytes:
                yield Moves(step, transfer, blocks, addresses, offsets + np.array(times))


def all_moves(run: Run, block_starts: Mapping[int, float]) -> list[Moves]:
    return [moves for core in run.cores for moves in _core_moves(core, block_starts)]


def fetching_cores(moves: list[Moves], cores: int) -> float:
    """How many cores share the reads evenly: all the bytes, over those of the block that reads most."""
    reads = [each for each in moves if not each.transfer.write]
    if not reads:
        return 1
    blocks = np.concatenate([each.blocks for each in reads])
    sizes = np.concatenate([np.full(len(each.blocks), each.bytes / len(each.blocks)) for each in reads])
    by_block = np.bincount(blocks, sizes)
    return min(float(by_block.sum() / by_block.max()), cores)


class Stream(NamedTuple):
    """The transfers of one tensor in one direction."""

    times: Array
    sizes: Array
    new: Array  # of each one's bytes, those that no earlier one moved
    previous: Array  # when its address was last used; its own time if never


def stream_of(tensor: Buffer, moves: list[Moves]) -> Stream:
    addresses = np.concatenate([each.addresses.ravel() for each in moves])
    times = np.concatenate([each.times.ravel() for each in moves])
    sizes = np.repeat([float(number(each.transfer.bytes)) for each in moves], [each.times.size for each in moves])
    order = np.lexsort((times, addresses))
    addresses = addresses[order]
    times = times[order]
    sizes = sizes[order]
    is_first = (addresses != np.roll(addresses, 1)) | (addresses == UNKNOWN_ADDRESS)
    is_first[0] = True
    firsts = np.flatnonzero(is_first)
    new = np.zeros_like(sizes)
    new[firsts] = np.maximum.reduceat(sizes, firsts)
    new *= min(number(tensor.bytes) / new.sum(), 1)
    return Stream(times, sizes, new, np.where(is_first, times, np.roll(times, 1)))


def _reread(reads: list[Stream], writes: list[Stream], target: Target) -> float:
    """The bytes that are read again after so many distinct others that L2 has lost them."""
    streams = reads + writes
    times = np.concatenate([each.times for each in streams])
    edges = np.quantile(times, np.linspace(0, 1, WINDOWS + 1)[1:-1])
    new = np.bincount(np.searchsorted(edges, times), np.concatenate([each.new for each in streams]), WINDOWS)

    def repeated(stream: Stream) -> Array:
        """Bytes by the window of their last use, and the window of this one."""
        pairs = np.searchsorted(edges, stream.previous) * WINDOWS + np.searchsorted(edges, stream.times)
        sizes = np.where(stream.new > 0, 0, stream.sizes)
        return np.bincount(pairs, sizes, WINDOWS**2).reshape(WINDOWS, WINDOWS)

    reread = sum(map(repeated, reads), np.zeros((WINDOWS, WINDOWS)))
    reused = sum(map(repeated, writes), reread)
    # [a, b]: the bytes of window b that are new since window a; summed over b, the distinct bytes since a.
    distances = np.cumsum(np.triu(new + np.cumsum(reused, axis=0), 1), axis=1)
    used = reread > 0
    pairs = zip(reread[used].tolist(), distances[used].tolist(), strict=True)
    return sum(size * number(lost_share(target, distance)) for size, distance in pairs)


def _written_first(moves: list[Moves]) -> set[Buffer]:
    """The tensors that are written before they are read. One that is updated in place is read first."""
    starts: dict[tuple[Buffer, bool], float] = defaultdict(lambda: np.inf)
    for each in moves:
        key = each.transfer.tensor, each.transfer.write
        starts[key] = min(starts[key], each.times.min())
    return {tensor for (tensor, write), start in starts.items() if write and start < starts.get((tensor, False), 0)}


def first_reads(moves: list[Moves], barriers: Sequence[float]) -> list[float]:
    """For each phase between barriers, the bytes that it is the first to read, of tensors that the caller gave."""
    scratch = _written_first(moves)
    inputs = defaultdict(list)
    for each in moves:
        if not each.transfer.write and each.transfer.tensor not in scratch:
            inputs[each.transfer.tensor].append(each)
    sizes = np.zeros(len(barriers) + 1)
    for tensor, listed in inputs.items():
        stream = stream_of(tensor, listed)
        phases = np.searchsorted(barriers, stream.times, side="right")
        sizes += np.bincount(phases, stream.sizes if tensor.bypass else stream.new, len(sizes))
    return [float(each) for each in sizes]


def traffic_of(moves: list[Moves], target: Target) -> Traffic:
    cached: dict[tuple[Buffer, bool], list[Moves]] = defaultdict(list)
    for each in moves:
        if not each.transfer.tensor.bypass:
            cached[each.transfer.tensor, each.transfer.write].append(each)
    reads = {tensor: stream_of(tensor, listed) for (tensor, write), listed in cached.items() if not write}
    writes = {tensor: stream_of(tensor, listed) for (tensor, write), listed in cached.items() if write}
    scratch = _written_first(moves)
    updated = [tensor for tensor in reads if tensor in writes and tensor not in scratch]
    footprint = Footprint(
        inputs=sum(float(stream.new.sum()) for tensor, stream in reads.items() if tensor not in scratch),
        outputs=sum(float(stream.new.sum()) for tensor, stream in writes.items() if tensor not in scratch),
        scratch=sum(float(stream.new.sum()) for tensor, stream in writes.items() if tensor in scratch),
        updated=sum(float(min(reads[tensor].new.sum(), writes[tensor].new.sum())) for tensor in updated),
        persistent=sum(float(stream.new.sum()) for tensor, stream in reads.items() if tensor.is_persistent),
    )
    may_miss = bool(reads) and lost_share(target, footprint.distinct) != 0
    loads = [each for each in moves if not each.transfer.write]
    stores = [each for each in moves if each.transfer.write]
    return Traffic(
        read=sum(each.bytes for each in loads),
        written=sum(each.bytes for each in stores),
        read_waste=sum(each.transfer.waste * each.times.size for each in loads),
        write_waste=sum(each.transfer.waste * each.times.size for each in stores),
        read_bypassing=sum(each.bytes for each in loads if each.transfer.tensor.bypass),
        written_bypassing=sum(each.bytes for each in stores if each.transfer.tensor.bypass),
        reread=_reread([*reads.values()], [*writes.values()], target) if may_miss else 0,
        footprint=footprint,
    )
