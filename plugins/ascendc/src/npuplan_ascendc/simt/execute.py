"""Runs one block with its threads as numpy lanes. A mask says which are active, so both arms of a branch run."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from npuplan import dtypes
from npuplan.instruction import Array, Machine
from npuplan.program import Call
from npuplan_ascendc.isa import numerics
from npuplan_ascendc.simt import data_cache, program
from npuplan_ascendc.simt.limits import allowance, facts
from npuplan_ascendc.simt.memory import ATOMIC, READ, VERBS, WRITE, Access, Shared, Storage, Tensor, races
from npuplan_ascendc.simt.operations import ARITHMETIC, ATOMICS, COLLECTIVES, SHUFFLES
from npuplan_ascendc.simt.program import WARP, Body, Launch, Operand, Statement, registers, written

MAX_TRIPS = 100_000  # of a loop with no end of its own; past this it is taken to hang


class _Block:
    def __init__(self, core: Machine, launch: Launch) -> None:
        self.core = core
        self.launch = launch
        self.ids = np.arange(launch.warps * WARP)
        x, y, z = launch.dim3
        builtins = (
            *zip(program.THREAD_INDEX, (self.ids % x, self.ids // x % y, self.ids // (x * y)), strict=True),
            *zip(program.BLOCK_SHAPE, (x, y, z), strict=True),
            (program.BLOCK_INDEX, core.index),
            (program.GRID_SHAPE, core.cores[-1].index + 1),
        )
        self.builtins = {name: np.asarray(value, np.uint32) for name, value in builtins}
        self.builtins[program.LANE] = (self.ids % WARP).astype(np.int32)
        self.values: dict[Operand, Any] = {}
        self.logs: dict[object, list[Access]] = {}  # since the last barrier, for what some thread writes
        self.resumed: list[dict[str, Array]] = []  # per open loop, the lanes that broke out or skipped ahead

    def who(self, thread: int) -> str:
        index = ", ".join(str(self.builtins[name][thread]) for name in program.THREAD_INDEX[: len(self.launch.shape)])
        shown = f"({index})" if len(self.launch.shape) > 1 else index
        return f"thread {shown} (warp {thread // WARP}, lane {thread % WARP})"

    def report(self, check: str, source: str, thread: int, message: str, stop: bool = False) -> None:
        self.core.fault(check, f"{self.who(thread)} of block {self.core.index} {message}", source, stop)

    def stop(self, check: str, statement: Statement, lanes: Array, message: str) -> None:
        self.report(check, statement.source, int(lanes.argmax()), message, stop=True)

    def get(self, operand: Operand) -> Any:
        if operand not in self.values:
            number = self.builtins[operand.name] if operand.kind == "builtin" else operand.value
            self.values[operand] = np.asarray(number, dtypes.numpy_dtype(operand.dtype))
        return self.values[operand]

    def lanes(self, value: Array) -> Array:
        return value if value.ndim else np.full(len(self.ids), value)

    def run(self, body: Body, active: Array) -> Array:
        """Gives the lanes that reach the end of `body`."""
        for statement in body:
            kind = statement.kind
            args = [self.get(arg) for arg in statement.args]
            if kind == "if":
                arms = ((statement.body, active & args[0]), (statement.otherwise, active & ~args[0]))
                taken, other = (self.run(arm, lanes) if lanes.any() else lanes for arm, lanes in arms)
                active = taken | other
            elif kind in ("for", "forever"):
                active = self.loop(statement, args, active)
            elif kind in ("break", "continue", "return"):
                if kind != "return":
                    self.resumed[-1][kind] = self.resumed[-1][kind] | active
                return np.zeros_like(active)
            else:
                result = self.step(statement, args, active)
                if statement.result is not None:
                    self.values[statement.result] = result
            if kind in ("if", "for", "forever") and not active.any():
                break
        return active

    def loop(self, statement: Statement, bounds: list[Array], active: Array) -> Array:
        nobody = np.zeros_like(active)
        left = {"break": nobody, "continue": nobody}
        self.resumed.append(left)
        index = statement.result
        trips = 0
        if index is not None:
            self.values[index] = bounds[0]
        while True:
            if index is not None:
                going = self.values[index] < bounds[1]
                left["break"] = left["break"] | (active & ~going)
                active = active & going
            if not active.any():
                return self.resumed.pop()["break"]
            trips += 1
            if index is None and trips > MAX_TRIPS:
                self.stop("deadlock", statement, active, f"is still in this loop after {MAX_TRIPS:,} trips")
            active = self.run(statement.body, active) | left["continue"]
            left["continue"] = nobody
            if index is not None:
                following = self.values[index] + bounds[2]
                stuck = active & (following <= self.values[index])
                if stuck.any():
                    cause = f"its step is not positive, or {index.name} overflows {index.dtype}"
                    self.stop("deadlock", statement, stuck, f"never leaves this loop: {cause}")
                self.values[index] = following

    def step(self, statement: Statement, args: list[Any], active: Array) -> Any:
        kind = statement.kind
        dtype = statement.result.dtype if statement.result else ""
        if kind in ARITHMETIC or kind == "cast":
            return self.arithmetic(statement, dtype, args, active)
        if kind in ("load", "store") or kind in ATOMICS:
            return self.access(statement, args, active)
        if kind in SHUFFLES:
            return self.shuffle(statement, args, active)
        if kind in COLLECTIVES:
            return self.collective(statement, dtype, args, active)
        if statement.callee:
            self.values.update(zip(statement.callee.parameters, args, strict=True))
            self.run(statement.callee.body, active)
            return statement.callee.returned and self.get(statement.callee.returned)
        if kind == "assign":
            self.values[statement.args[0]] = np.where(active, args[1], args[0])
        elif kind == "syncthreads":
            absent = ~active[: self.launch.threads]
            if absent.any():
                waiting = f"never reaches this barrier, where {active.sum()} of {self.launch.threads} threads wait"
                self.stop("divergent-barrier", statement, absent, f"{waiting}; take it out of the branch or loop")
            self.report_races()
        return args[0] if kind == "declare" else None

    def arithmetic(self, statement: Statement, dtype: str, args: list[Any], active: Array) -> Any:
        kind = statement.kind
        if kind in ("quotient", "remainder"):
            zero = active & (args[1] == 0)
            if zero.any():
                self.stop("operand", statement, zero, "divides a whole number by zero")
        if kind == "cast" and "int" in dtype and dtypes.is_float(statement.args[0].dtype):
            # The chip saturates, and gives 0 for NaN (__float2int_rz in the SIMT API); numpy follows the host.
            return numerics.saturate(np.trunc(self.lanes(args[0]).astype(np.float64)), dtype)
        result = np.asarray(args[0] if kind == "cast" else ARITHMETIC[kind].run(*args))
        result = result.astype(dtypes.numpy_dtype(dtype), copy=False)
        if dtypes.is_float(dtype) and np.isinf(result).any():
            fresh = active & np.isinf(result) & ~np.any([self.lanes(np.isinf(arg)) for arg in args], axis=0)
            self.core.state["overflowed"] |= bool(fresh.any())
        return result

    def collective(self, statement: Statement, dtype: str, args: list[Any], active: Array) -> Any:
        """A vote or a reduction, which gives every lane of a warp the same result."""
        kind = statement.kind
        values = self.lanes(args[0]) if args else active
        per_warp = COLLECTIVES[kind](values.reshape(-1, WARP), active.reshape(-1, WARP))
        if kind == "reduce_add" and "int" in dtype:
            exact = COLLECTIVES[kind](values.astype(np.int64).reshape(-1, WARP), active.reshape(-1, WARP))
            overflowed = active & (exact != per_warp).repeat(WARP)
            if overflowed.any():
                message = f"gets a sum from reduce_add that overflows {dtype}, and the chip's result is undefined"
                self.report("operand", statement.source, int(overflowed.argmax()), message)
        return per_warp.astype(dtypes.numpy_dtype(dtype)).repeat(WARP)

    def check_shuffle(self, statement: Statement, operand: Array, width: int, active: Array) -> None:
        """The ranges on the vendor's pages. A delta is unsigned, so a negative one does not reverse the direction."""
        if statement.kind == "shfl_xor":
            wrong = (operand < 0) | (operand >= width)
            legal = f"from 0 to {width - 1}"
        else:
            wrong = operand < 0
            legal = "0 or more"
        if (wrong & active).any():
            thread = int((wrong & active).argmax())
            message = f"gives {operand[thread]} to {statement.kind}, which takes {legal}"
            self.report("operand", statement.source, thread, message)

    def shuffle(self, statement: Statement, args: list[Array], active: Array) -> Array:
        width = int(args[2])
        self.check_shuffle(statement, self.lanes(args[1]), width, active)
        place = self.ids % width
        wanted = SHUFFLES[statement.kind](place, args[1], width)
        # A lane that looks outside its group keeps its own value.
        inside = (wanted < width) & (wanted >= 0)
        origin = np.where(inside, self.ids - place + wanted, self.ids)
        idle = active & ~active[origin]
        if idle.any():
            thread = int(idle.argmax())
            message = f"shuffles from lane {origin[thread] % WARP}, which is not active, and gets garbage"
            self.report("inactive-lane", statement.source, thread, message)
        return self.lanes(args[0])[origin]

    def access(self, statement: Statement, args: list[Any], active: Array) -> Array | None:
        storage: Storage = args[0]
        how = {"load": READ, "store": WRITE}.get(statement.kind, ATOMIC)
        threads = np.flatnonzero(active)
        index = self.lanes(args[1])[threads].astype(np.int64)
        # As an unsigned number, a negative index is past the end too.
        if index.view(np.uint64).max() >= max(storage.length, 0):
            first = int(((index < 0) | (index >= storage.length)).argmax())
            message = f"{VERBS[how]} {storage.name}[{index[first]}], outside its {storage.length:,} elements"
            self.stop("out-of-bounds", statement, self.ids == threads[first], message)
        if how != WRITE:
            defined = storage.defined(index)
            if not defined.all():
                first = int(defined.argmin())
                message = f"{VERBS[how]} {storage.name}[{index[first]}], which nothing has written"
                self.stop("uninitialised", statement, self.ids == threads[first], message)
        operands = [self.lanes(arg)[threads] for arg in args[2:]]
        if storage.place in self.logs:
            stored = operands[0] if how == WRITE else None
            self.logs[storage.place].append(Access(storage, how, statement.source, threads, index, stored))
        if how != READ and _is_cached(storage):
            data_cache.of(self.core).store(storage.view, index)
        if how == WRITE:
            storage.store(index, operands[0], atomic=False)
            return None
        loaded = storage.load(index) if how == READ else _atomically(statement.kind, storage, index, operands)
        if how == READ and _is_cached(storage):
            self.check_fresh(statement, storage, threads, index, loaded)
        if len(threads) == len(self.ids):
            return loaded
        result = np.zeros(len(self.ids), loaded.dtype)
        result[threads] = loaded
        return result

    def check_fresh(self, statement: Statement, tensor: Tensor, threads: Array, index: Array, loaded: Array) -> None:
        stale = data_cache.of(self.core).load(tensor.view, index, loaded)
        if stale.any():
            first = int(stale.argmax())
            message = (
                f"reads {tensor.name}[{index[first]}], which changed after this core's threads loaded it, so their "
                "data cache may give the old value; copy it to UB first, or read it with an atomic"
            )
            self.report("cache", statement.source, int(threads[first]), message)

    def report_races(self) -> None:
        """Report the races since the last barrier."""
        for log in self.logs.values():
            for race in races(log):
                other = f"{self.who(race.earlier_thread)} {VERBS[race.earlier.how]} at {race.earlier.source}"
                what = f"{VERBS[race.later.how]} {race.later.storage.name}[{race.element}]"
                message = f"{what}, which {other}; put syncthreads between them, or use an atomic"
                self.report("thread-race", race.later.source, race.later_thread, message)
            log.clear()


def _is_cached(storage: Storage) -> TypeGuard[Tensor]:
    """Whether to follow the storage through the data cache. An input is taken not to change, unless it is updated."""
    if not isinstance(storage, Tensor):
        return False
    buffer = storage.view.buffer
    return buffer.is_updated or buffer.kind in ("output", "workspace")


def _atomically(kind: str, storage: Storage, index: Array, operands: list[Array]) -> Array:
    """Applies the updates in thread order, one of the orders that the chip may choose. Gives the old values."""
    combine = ATOMICS[kind].combine
    places, slots = np.unique(index, return_inverse=True)
    current = storage.load(places).copy()
    old = current[slots]
    if len(places) == len(index):
        current[slots] = combine(old, *operands)
    else:
        for thread, (slot, *values) in enumerate(zip(slots.tolist(), *operands, strict=True)):
            old[thread] = before = current[slot]
            current[slot] = combine(before, *values)
    storage.store(places, current, atomic=True)
    return old


def _scalar(core: Machine, parameter: Operand, value: float) -> Array:
    dtype = parameter.dtype
    if "int" in dtype and not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        message = f"{parameter.name} is {value:,}, which is no {dtype}; pass simt.Scalar(value, 'int64')"
        core.fault("operand", message, stop=True)
    return np.asarray(value).astype(dtypes.numpy_dtype(dtype))


def execute(core: Machine, call: Call, launch: Launch, *args: Any) -> None:
    function = launch.program
    block = _Block(core, launch)
    allowed = allowance(core.target, launch.bound)
    needed = registers(function) if core.first(call) else 0
    if needed > allowed:
        roomy = [threads for threads, count in facts(core.target).registers if count >= needed]
        fix = f"lower the bound to {roomy[-1]}" if roomy else "keep fewer values at once"
        message = f"needs about {needed} registers per thread, and a launch bound of {launch.bound} leaves {allowed}"
        core.fault("register-spill", f"{function.name} {message}; {fix}")
    with np.errstate(all="ignore"):
        for own, arg in zip(function.parameters, args, strict=False):
            block.values[own] = Tensor(own.name, core, arg) if own.memory else _scalar(core, own, arg)
        for own in function.shared:
            block.values[own] = Shared(own.name, own.dtype, int(own.value))
        block.logs = {block.values[pointer].place: [] for pointer in written(function)}
        block.run(function.body, block.ids < launch.threads)
    block.report_races()
