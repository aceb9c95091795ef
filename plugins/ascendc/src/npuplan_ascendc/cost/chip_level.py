"""The chip level of cost: launch, and the L2 and memory that all cores share.

The closed form gives it expressions, and the event scheduler gives it numbers.
docs/explanation/cost-model.md explains it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from npuplan import Target
from npuplan.expr import Num, maximum, minimum, total
from npuplan.pricing import Carried

VECTOR_SIDE = "AIV "  # before the name of a pipe of the vector cores, in a mixed kernel
_ARITHMETIC_PIPES = ("V", "M")
# The vector cores of a cube kernel copy to our own workspace, which says nothing of the vendor's kernel.
_VECTOR_KERNEL_OVERHEADS = ("row_cycles", "mte3_extra")


class Footprint(NamedTuple):
    """The distinct bytes that pass through L2."""

    inputs: Num
    outputs: Num
    scratch: Num  # written, and then read
    updated: Num = 0  # read and then written in place, so among both `inputs` and `outputs`
    persistent: Num = 0  # of `inputs`: weights and caches

    @property
    def distinct(self) -> Num:
        return self.inputs + self.outputs + self.scratch - self.updated


class Traffic(NamedTuple):
    """Bytes over all cores."""

    read: Num
    written: Num
    read_waste: Num  # what crosses the bus beside them
    write_waste: Num
    read_bypassing: Num  # of `read`, what skips L2
    written_bypassing: Num
    reread: Num  # what is read again after L2 has lost it
    footprint: Footprint


class CoreTime(NamedTuple):
    """The slowest core, had it the memory to itself."""

    block: Num  # one block
    waves: Num  # all its blocks, one after another
    busy: Mapping[str, Num]  # of one block, by pipe
    drain: Num  # what is left to do once the last bytes have arrived from GM


class Shape(NamedTuple):
    """How a kernel is launched."""

    core: str  # vector, cube or mix
    blocks: Num
    fetching: Num  # how many cores share the reads evenly
    warm: bool | Carried
    reads_tiling: bool = True  # of a stock kernel: see `Kernel.stock_reads_tiling`


class ChipTime(NamedTuple):
    cycles: Num
    parts: dict[str, Num]
    traffic: dict[str, Num]
    fetching: Num  # cycles: the least that the reads from memory take
    fixed: Num  # the cycles of the launch that overlap with nothing


def own_pipe(name: str) -> str:
    """A pipe's name without the kind of core before it."""
    return name.removeprefix(VECTOR_SIDE)


def block_cores(target: Target, core: str) -> int:
    """How many blocks of a vector, cube or mix kernel run at once."""
    return target.soc.vector_cores if core == "vector" else target.soc.cube_cores


def overheads_for(core: str, stock: Mapping[str, Num]) -> Mapping[str, Num]:
    """Those of a stock kernel's overheads that apply to this kind of kernel."""
    if core == "vector":
        return stock
    return {name: value for name, value in stock.items() if name not in _VECTOR_KERNEL_OVERHEADS}


def _ramp(size: Num, room: Num, span: Num) -> Num:
    """0 while `size` fits the room, and 1 once it exceeds that by the share `span`."""
    return minimum(maximum((size / room - 1) / span, 0), 1)


def lost_share(target: Target, working_set: Num) -> Num:
    """The share of a working set that is gone when it is next read.

    A sweep pushes out the lines that it needs next, so all are lost soon after they stop fitting.
    """
    capacity = target.soc.memories.get("L2", 0)
    if not capacity:
        return 1
    chip = target.params.chip
    return _ramp(working_set, capacity * chip["l2_resident_share"], chip.get("l2_miss_span", 1))


def _evictable_share(target: Target, inputs: Num) -> Num:
    """How much of `evicted_share` applies: small inputs stay in L2 whatever runs between two launches."""
    capacity = target.soc.memories.get("L2", 0)
    if not capacity:
        return 1
    return _ramp(inputs, capacity * target.params.chip["l2_kept_share"], span=1)


class _Misses(NamedTuple):
    """The bytes that L2 does not serve."""

    fetched: Num  # read from memory
    flushed: Num  # written to memory


def _stale(target: Target, persistent: Num) -> Num:
    """Of weights and caches, the bytes that are not in L2. They were last used a whole step ago."""
    stale: Num = persistent * target.params.chip.get("persistent_miss_share", 0)
    return stale


def _misses_beside(footprint: Footprint, lost: Num, stale: Num) -> _Misses:
    """Where the share `lost` of all data misses, and so do `stale` bytes of the inputs."""
    written = footprint.outputs + footprint.scratch
    # Each line that is brought in pushes out at most one that was written earlier.
    return _Misses(
        fetched=footprint.inputs * lost + stale * (1 - lost),
        flushed=written * lost + minimum(written, stale) * (1 - lost),
    )


def _warm_misses(target: Target, footprint: Footprint, evicted: Num) -> _Misses:
    """Of the inputs and of what is written. `evicted` is the share of all its data that a stock kernel has lost."""
    evicted *= _evictable_share(target, footprint.inputs)
    lost = evicted + (1 - evicted) * lost_share(target, footprint.distinct)
    return _misses_beside(footprint, lost, _stale(target, footprint.persistent))


def _carried_misses(target: Target, footprint: Footprint, carried: Carried) -> _Misses:
    """In a sequence, which knows what is absent. Weights that it has not seen miss as those of a warm kernel do."""
    absent = minimum(carried.fetched, footprint.inputs)
    persistent = minimum(absent, footprint.persistent)
    lost = lost_share(target, footprint.distinct)
    own = _misses_beside(footprint, lost, _stale(target, persistent))
    return _Misses(
        fetched=own.fetched + (absent - persistent) * (1 - lost),
        flushed=maximum(own.flushed, carried.flushed),
    )


def _cold_misses(target: Target, footprint: Footprint) -> _Misses:
    """What was written last is still in L2 when the kernel ends."""
    spilled = maximum(1 - target.soc.memories.get("L2", 0) / (footprint.distinct + 1), 0)
    return _Misses(fetched=footprint.inputs, flushed=(footprint.outputs + footprint.scratch) * spilled)


def _misses(target: Target, shape: Shape, traffic: Traffic, evicted: Num) -> _Misses:
    footprint = traffic.footprint
    if isinstance(shape.warm, Carried):
        first = _carried_misses(target, footprint, shape.warm)
    elif shape.warm:
        first = _warm_misses(target, footprint, evicted)
    else:
        first = _cold_misses(target, footprint)
    scratch_lost = lost_share(target, footprint.distinct if shape.core == "vector" else footprint.scratch)
    return _Misses(
        fetched=traffic.read_bypassing + first.fetched + traffic.reread + footprint.scratch * scratch_lost,
        flushed=traffic.written_bypassing + first.flushed,
    )


def _setup_cycles(shape: Shape, stock: Mapping[str, Num]) -> Num:
    """What a stock kernel does before its work. Cores that read one address are served in turn."""
    cycles: Num = stock.get("setup_cycles", 0) + stock.get("block_cycles", 0) * shape.blocks
    waiting_blocks = maximum(shape.blocks - 1, 0)
    if shape.reads_tiling:
        cycles += stock.get("tiling_setup_cycles", 0) + stock.get("tiling_read_cycles", 0) * waiting_blocks
    if shape.warm:  # the other kernels of a model have replaced its code in the cores' caches
        cycles += stock.get("warm_block_cycles", 0) * waiting_blocks
    return cycles


def _peak_bytes_per_cycle(target: Target) -> Num:
    soc = target.soc
    if soc.bytes_per_us and soc.clock_mhz:
        return soc.bytes_per_us / soc.clock_mhz
    assumed: Num = target.params.chip["memory_bytes_per_cycle"]
    return assumed


def chip_time(target: Target, shape: Shape, core: CoreTime, traffic: Traffic, stock: Mapping[str, Num]) -> ChipTime:
    """`stock` holds a stock kernel's overheads. Each `+ 1` in a divisor keeps it above zero for an empty tensor."""
    chip = target.params.chip
    read = traffic.read
    written = traffic.written
    fetched, flushed = _misses(target, shape, traffic, minimum(stock.get("evicted_share", 0), 1))

    peak = _peak_bytes_per_cycle(target)
    with_waste = fetched * (1 + traffic.read_waste / (read + 1))
    # The tiles beside a cube core's own use the rest of its lines, so only the core waits for them.
    delivered, asked = (with_waste, fetched) if shape.core == "vector" else (fetched, with_waste)
    memory = delivered / (peak * chip["read_efficiency"])
    fetching = memory
    writing = flushed * (1 + traffic.write_waste / (written + 1)) / (peak * chip["write_efficiency"])
    memory += writing
    # Few cores cannot keep the memory full, and just enough of them still leave gaps.
    requested = asked / chip["core_fetch_bytes_per_cycle"] / shape.fetching
    if shape.core != "vector":
        requested /= chip.get("cube_fetch_factor", 1)
    slower = maximum(memory, requested)
    faster = minimum(memory, requested)
    memory = (slower + chip["knee_share"] * faster * faster / (slower + 1)) * (1 + stock.get("memory_extra", 0))
    l2 = (read + written + total([traffic.read_waste, traffic.write_waste])) / chip["l2_bytes_per_cycle"]
    # A core's loads run in order, so those that hit L2 queue behind those that miss.
    hits: Num = 0
    if shape.warm or shape.core != "vector":
        hits = core.busy.get("MTE2", 0) * maximum(1 - fetched / (read + 1), 0)
    queued = memory + chip["hit_queue_share"] * hits
    computing = core.waves
    if shape.core != "vector":
        queued = maximum(queued - writing, memory)  # Fixpipe's stores are not in the queue of the loads
        # The misses come together, in the waves that are the first to read a factor, and the cube then waits.
        computing += chip.get("first_read_share", 0) * minimum(fetching, core.waves)

    # The memory idles while the last tile is finished, and in part whenever a core waits for a free buffer.
    waiting = core.block - maximum(*core.busy.values(), 0)
    shared = maximum(queued, l2) + maximum(core.drain, chip["stall_share"] * waiting)
    arithmetic = maximum(0, *(busy for pipe, busy in core.busy.items() if own_pipe(pipe) in _ARITHMETIC_PIPES))
    serial = stock.get("serial_share", 0) * minimum(arithmetic, memory)
    serial += stock.get("lockstep_share", 0) * minimum(core.waves, maximum(memory, l2))

    # Blocks start one after another, and the first ones keep the memory busy meanwhile.
    dispatch = chip["block_cycles"] * shape.blocks
    fixed = chip["launch_cycles"] + (0 if shape.warm else chip["cold_start_cycles"])
    setup = _setup_cycles(shape, stock)
    return ChipTime(
        cycles=fixed + setup + maximum(dispatch + computing, shared) + serial,
        parts={"launch": fixed + dispatch, "core": core.waves, "memory": memory, "L2": l2},
        traffic={"read": read, "written": written, "memory": fetched + flushed},
        fetching=fetching,
        fixed=fixed,
    )
