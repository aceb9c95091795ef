"""One simulated core: the `Machine` that instruction records run on.

Reading uninitialised bytes is no fault until they change a result. So a call that reads some is first run in trials,
on other garbage, and then for real. The bytes that it writes differently are tainted.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from npuplan import Target
from npuplan.expr import Expr, substitute
from npuplan.instruction import Array, Dims
from npuplan.program import BLOCK_BYTES, Buffer, Call, View
from npuplan_sim import state as core_state
from npuplan_sim.data_cache import DataCache
from npuplan_sim.events import EventIds
from npuplan_sim.global_memory import GlobalStore
from npuplan_sim.log import KernelStopped, Log
from npuplan_sim.pipes import FIX, MTE3, Pipes
from npuplan_sim.races import check_access
from npuplan_sim.regions import UNSIGNED, IndexedRegion, Region, repeated_byte
from npuplan_sim.storage import MAX_REGIONS, WIDTHS, Origin, Ref, Slot, numpy_dtype

if TYPE_CHECKING:
    from npuplan_sim.queues import Queue

# The tainted bits of each byte that each trial flips: all, which makes garbage a NaN, and then only the sign.
_TRIAL_FLIPS = (0xFF, 0x80)
_ATOMICS = {"add": np.add, "max": np.maximum, "min": np.minimum}
_ANY_ADDRESS = 1  # as an alignment, in bytes


class BoundCall(NamedTuple):
    """A call of the program, with what its instruction record says of it."""

    call: Call
    pipe: int
    execute: Callable[..., Any]
    strict: bool  # an uninitialised read is reported at once, with no trials


class _Body(NamedTuple):
    """The statements nested in the current call, and the values in scope there, by name."""

    run: Callable[[], Iterator[None]]
    scope: Mapping[str, Any]


class _UninitialisedRead(Exception):
    """The current call must be run again, in trials."""


class Core(Pipes):
    bound_call: BoundCall  # the current one
    cores: Sequence[Core]  # all of the launch
    ordered_vector_calls: bool  # by the hardware, or by the barriers of auto-sync
    handles: dict[Buffer, Ref | Queue]
    same_place: Callable[[Ref], Ref] | None = None  # `own` for a source, whose cores each declare their buffers
    returned: list[Any] | None = None  # the scalars that its calls have given, if the launch keeps them
    _body: _Body

    def __init__(
        self, log: Log, target: Target, state: core_state.Registers, kind: str, index: int, member: int, members: int
    ) -> None:
        super().__init__(log, kind, index, member, members)
        self.target = target
        self.state = state
        self.cache = DataCache()
        self.trial = 0
        self.polls = False  # the current call's read of GM is a wait for the write that it sees
        self.bypasses_cache = False  # the current call's access to GM goes round the data cache
        self._origin: Origin | None = None  # set while a call is run again
        self._trial_writes: list[list[Array]] = []  # what each trial wrote, in order

    def start(self, cores: Sequence[Core], has_tpipe: bool, auto_sync: bool) -> None:
        """Set up what holds when the kernel's first line runs."""
        rules = self.target.arch.facts.sync
        self.cores = cores
        self.scalar_auto_sync = auto_sync and rules.auto_sync_covers(self.kind)
        self.ordered_vector_calls = auto_sync or rules.ordered_vector_pipe
        if has_tpipe:
            self.open_tpipe()
        else:
            self.has_tpipe = False
            self.events = EventIds(rules, has_tpipe=False)

    def open_tpipe(self) -> None:
        """What TPipe's constructor does: it takes its event ids and resets the registers."""
        self.has_tpipe = True
        self.events = EventIds(self.target.arch.facts.sync, has_tpipe=True)
        self.reset_state()

    def reset_state(self) -> None:
        core_state.reset(self.state, self.target.arch, self.kind)

    def flush_data_cache(self, address: int | None) -> None:
        self.cache.flush(address)

    # Running a call

    def step(self, bound_call: BoundCall, *args: Any) -> Any:
        """Run one call, and give its scalar result."""
        self.tick += 1
        self.bound_call = bound_call
        self.call, self.pipe, execute, _ = bound_call
        try:
            return execute(self, self.call, *args)
        except _UninitialisedRead:
            return self._run_with_trials(execute, args)

    def note_returned(self, scalar: Any) -> Any:
        if self.returned is not None:
            self.returned.append(scalar)
        return scalar

    def blocking(self, bound_call: BoundCall, *args: Any) -> Generator[None, None, Any]:
        """`step` for a call that can wait."""
        try:
            return (yield from self.step(bound_call, *args))
        except _UninitialisedRead:
            # It has been through its waits once already.
            return self._run_with_trials(lambda *given: self._run_without_waiting(bound_call.execute(*given)), args)

    def region(
        self, bound_call: BoundCall, body: Callable[[], Iterator[None]], scope: Mapping[str, Any], *args: Any
    ) -> Any:
        """`step` for a call that has statements nested in it."""
        self._body = _Body(body, scope)
        return self.step(bound_call, *args)

    def run_body(self) -> None:
        outer = self.bound_call
        self._run_without_waiting(self._body.run())
        self.bound_call = outer
        self.call = outer.call
        self.pipe = outer.pipe

    def _run_without_waiting(self, program: Iterator[None]) -> None:
        for _ in program:
            self.fault("deadlock", "this call waits where nothing can wake it", stop=True)

    def value(self, value: Any) -> Any:
        scope = self._body.scope
        if isinstance(value, View):
            return scope[value.name].at(value.dtype, self.value(value.offset))
        return substitute(value, scope) if isinstance(value, Expr) else value

    def own(self, operand: Ref) -> Ref:
        """The same place in this core's copy of the operand's buffer."""
        if self.same_place:
            return self.same_place(operand)
        mine = self.handles[operand.buffer]
        if not isinstance(mine, Ref):
            raise TypeError(f"{operand.buffer.name} is a queue, which has no fixed place on another core")
        return Ref(mine.buffer, mine.store, operand.dtype, operand.start, mine.low, mine.high, mine.generation)

    # Uninitialised bytes

    def _run_with_trials(self, execute: Callable[..., Any], args: Sequence[Any]) -> Any:
        call = self.call
        overflow_flags = {name: self.state[name] for name in ("overflow", "overflowed")}
        trial_results = []
        self.muted = True
        try:
            for trial in range(len(_TRIAL_FLIPS)):
                self.trial = trial
                self._trial_writes.append([])
                trial_results.append(execute(self, call, *args))
        except KernelStopped:
            self.muted = False
            self._trial_writes.clear()
            execute(self, call, *args)  # if this stops too, the garbage was not the cause
            self._report_uninitialised(f"{call.name} at {call.source} uses them as an address", stop=True)
        self.muted = False
        self.state.update(overflow_flags)

        result = execute(self, call, *args)
        if any(result != other for other in trial_results):
            self._report_uninitialised(f"they decide the scalar of {call.name} at {call.source}")
        self._origin = None
        self._trial_writes.clear()
        return result

    def _report_uninitialised(self, effect: str, stop: bool = False) -> None:
        origin = self._origin or Origin("", "")
        message = f"reads bytes of {origin.buffer} that nothing wrote, and {effect}"
        self.fault("uninitialised", message, origin.source, stop)

    def _tainted_values(self, ref: Ref, values: Array, taint: Array) -> Array:
        """What a read of tainted bytes gives: other garbage in a trial, and else the bytes as they are."""
        if self._origin is None:
            self._origin = ref.store.origin or Origin(self.call.source, ref.buffer.name)
            if not self.bound_call.strict:
                raise _UninitialisedRead
            self._report_uninitialised(f"{self.call.name} at {self.call.source} uses them")
            self._origin = None
        if not self.muted:
            return values
        flips = taint.dtype.type(repeated_byte(_TRIAL_FLIPS[self.trial], taint.itemsize))
        flipped: Array = values.view(taint.dtype) ^ (taint & flips)
        return flipped.view(values.dtype)

    def _taint_from_trials(self, values: Array, width: int) -> Array | None:
        """How the values of a write differ from those of the same write in the trials. None if they do not."""
        unsigned = UNSIGNED[width]
        first, second = (values.view(unsigned) ^ writes.pop(0).view(unsigned) for writes in self._trial_writes)
        taint = np.where(first, first, second)
        return taint if np.count_nonzero(taint) else None

    def written(self, src: Ref, index: Array) -> Array:
        region = self._indexed_region(src, index, "reads")
        store = src.store
        defined = np.ones(region.shape, bool)
        if not region.index.size:
            return defined
        if store.open_to_pointers:
            store.adopt_raw_writes(region)
        taint = store.current_taint()
        if taint is not None:
            defined = region.take(taint, UNSIGNED[region.width]) == 0
        return defined & store.written(region) if type(store) is GlobalStore else defined

    def undefine(self, dst: Ref, shape: Dims, strides: Dims | None = None, align: int = BLOCK_BYTES) -> None:
        region = self._strided_region(dst, shape, strides, "writes", align)
        store = dst.store
        if region.high > region.low and not self.muted:
            if type(store) is Slot:
                check_access(self, dst.buffer, store, region, True)
            bits = region.take(store.data, UNSIGNED[region.width])
            store.set_taint(region, np.maximum(~bits, 1))

    # Finding an operand's bytes. `does` is "reads" or "writes", as messages say it.

    def _check_place(self, ref: Ref, region: Region, does: str, align: int) -> None:
        store = ref.store
        name = ref.buffer.name
        if ref.generation != store.generation:
            self.fault("use-after-free", f"{does} {name} after FreeTensor at {store.freed_at} gave it back", stop=True)
        is_empty = region.high == region.low
        if not is_empty and not ref.low <= region.low <= region.high <= ref.high:
            first, end, size = ((byte - ref.low) // region.width for byte in (region.low, region.high, ref.high))
            self.fault("bounds", f"{does} elements {first} to {end - 1} of {name}, which has {size}", stop=True)
        if (store.base + ref.start) % align:
            place = f"{name} at byte {ref.address} of {ref.buffer.memory}"
            self.fault("misaligned", f"{does} {place}, which is not a multiple of {align}")

    def _strided_region(self, ref: Ref, shape: Dims, strides: Dims | None, does: str, align: int) -> Region:
        store = ref.store
        dtype = ref.dtype
        if type(store) is GlobalStore:
            region = Region(ref.start, WIDTHS[dtype], shape, strides)
            # A read may run on into the padding that the allocator adds.
            end = store.data.size if does == "reads" else ref.high
            if not ref.low <= region.low <= region.high <= end:
                self._check_place(ref, region, does, _ANY_ADDRESS)
            return region

        key = (ref.start, ref.high, dtype, shape, strides)
        cached = store.regions.get(key)
        is_aligned = not (store.base + ref.start) % align
        if cached and is_aligned and ref.generation == store.generation and cached.low >= ref.low:
            return cached
        region = Region(ref.start, WIDTHS[dtype], shape, strides)
        self._check_place(ref, region, does, align)
        if region.high > region.low:
            if len(store.regions) >= MAX_REGIONS:
                store.regions.clear()
            region.array = region.take(store.data, numpy_dtype(dtype))
            store.regions[key] = region
        return region

    def _indexed_region(self, ref: Ref, index: Array, does: str) -> IndexedRegion:
        region = IndexedRegion(ref.start, WIDTHS[ref.dtype], np.asarray(index, np.intp))
        self._check_place(ref, region, does, _ANY_ADDRESS)
        return region

    # Reads and writes

    def read(self, src: Ref, shape: Dims, strides: Dims | None = None, align: int = BLOCK_BYTES) -> Array:
        return self._load(src, self._strided_region(src, shape, strides, "reads", align))

    def gather(self, src: Ref, index: Array) -> Array:
        return self._load(src, self._indexed_region(src, index, "reads"))

    def write(self, dst: Ref, values: Array, strides: Dims | None = None, align: int = BLOCK_BYTES) -> None:
        self._store(dst, self._strided_region(dst, values.shape, strides, "writes", align), values, atomic=False)

    def scatter(self, dst: Ref, index: Array, values: Array, atomic: bool = False) -> None:
        region = self._indexed_region(dst, index, "writes")
        self._store(dst, region, np.broadcast_to(values, region.shape), atomic)

    def read_coherent(self, src: Ref, count: int = 1) -> Array:
        self.polls = self.bypasses_cache = True
        values = self.read(src, (count,))
        self.polls = self.bypasses_cache = False
        return values

    def write_coherent(self, dst: Ref, values: Array) -> None:
        self.bypasses_cache = True
        self._store(dst, self._strided_region(dst, values.shape, None, "writes", _ANY_ADDRESS), values, atomic=True)
        self.bypasses_cache = False

    def _load(self, ref: Ref, region: Region) -> Array:
        store = ref.store
        if region.high == region.low:
            return np.empty(region.shape, numpy_dtype(ref.dtype))
        if type(store) is GlobalStore:
            if store.tracked or region.high > store.size:
                store.check_read(self, region)
            values = region.take(store.data, numpy_dtype(ref.dtype))
            store_taint = store.taint
        else:
            check_access(self, ref.buffer, store, region, False)
            values = region.array if type(region) is Region else region.take(store.data, numpy_dtype(ref.dtype))
            if region.high > store.defined_bytes:
                store.recover_contents()
            store_taint = store.current_taint() if region.high > store.defined_bytes else None
            if store_taint is not None and store.open_to_pointers:
                store.adopt_raw_writes(region)
        if store_taint is None:
            return values
        taint = region.take(store_taint, UNSIGNED[region.width])
        return self._tainted_values(ref, values, taint) if np.count_nonzero(taint) else values

    def _store(self, ref: Ref, region: Region, values: Array, atomic: bool) -> None:
        if region.high == region.low:
            return
        store = ref.store
        values = values.astype(numpy_dtype(ref.dtype), copy=False)
        taint = None
        if self._origin is not None:
            if self.muted:
                self._trial_writes[-1].append(values.copy())
                return
            taint = self._taint_from_trials(values, region.width) if self._trial_writes else None
            if taint is not None:
                store.origin = self._origin

        if type(store) is GlobalStore:
            if self.state["dma_atomic"] and self.pipe in (MTE3, FIX):
                values = self._atomic_result(store, region, values)
                atomic = True
            store.write(self, region, values, atomic)
            if atomic and taint is None:
                return  # the old bytes are part of the result, so they keep their taint
        else:
            is_shared = ref.buffer.memory == "L1" and self.kind == "vector"  # by the two vector cores of a block
            changes = not is_shared or region.take(store.data, values.dtype).tobytes() != values.tobytes()
            check_access(self, ref.buffer, store, region, True, changes)
            if type(region) is Region:
                region.array[...] = values
            else:
                region.put(store.data, values.dtype, values)
        store.set_taint(region, taint)

    def _atomic_result(self, store: GlobalStore, region: Region, values: Array) -> Array:
        """What an atomic copy leaves in GM. It works in the dtype that was set, whatever the copy's."""
        operation, dtype = self.state["dma_atomic"]
        store.prepare_atomic(self, region)
        old = np.ascontiguousarray(region.take(store.data, values.dtype)).reshape(-1)
        new = np.ascontiguousarray(values).reshape(-1)
        if old.nbytes % WIDTHS[dtype]:
            self.fault("dtype", f"{old.nbytes} bytes are not whole {dtype}s, the dtype of the atomic", stop=True)
        result: Array = _ATOMICS[operation](old.view(numpy_dtype(dtype)), new.view(numpy_dtype(dtype)))
        return result.view(values.dtype).reshape(values.shape)
