"""The kernel builder, as paradigms use it. `npuplan.Builder` adds checks for kernels written by hand."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from npuplan.errors import InputError, unknown
from npuplan.ir import dtypes, labels
from npuplan.ir import kernel as program
from npuplan.ir.expr import Expr, Num, ceil_div, eq, is_real, minimum, multiple_of, var, variables, where
from npuplan.ir.guards import field_guards
from npuplan.ir.kernel import BLOCK_IDX, Block, Buffer, Call, Kernel, Knob, Statement, View

if TYPE_CHECKING:
    from npuplan.target.resolve import Target

PIN_TO_CALLER = True
# The memory of each of Ascend C's TPositions.
MEMORIES = {
    "VECIN_VECOUT": "UB",
    "VECIN": "UB",
    "VECOUT": "UB",
    "VECCALC": "UB",
    "A1": "L1",
    "B1": "L1",
    "C1": "L1",
    "A2": "L0A",
    "B2": "L0B",
    "CO1": "L0C",
    "C2": "BT",
}


def source() -> str:
    """The user's file and line: the nearest frame outside the builder and modules that set PIN_TO_CALLER."""
    frame = sys._getframe(1)
    while frame.f_back and (frame.f_code.co_filename == contextlib.__file__ or "PIN_TO_CALLER" in frame.f_globals):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


class Builder:
    """Records a kernel. An instruction is a method of its Ascend C name: `k.Add(z, x, y, count)`."""

    _guards_worst_case = True  # see `field_guards`

    def __init__(self, name: str, target: Target, core: str = "vector") -> None:
        self.name = name
        self.target = target
        self.core = core
        self.block_dim: Num = 1
        self._buffers: list[Buffer] = []
        self._knobs: list[Knob] = []
        self._requires: list[tuple[Num, str]] = []
        self._conventions: list[tuple[Num, str]] = []
        self._sweeps: list[tuple[Buffer, Num, Num]] = []
        self._block: list[Statement] = []
        self._names = {"block_idx", "sub_block_idx", "block_dim"}
        self._varying = {"block_idx", "sub_block_idx"}

    def fresh(self, name: str) -> str:
        """`name`, numbered if it is taken."""
        numbered = name
        number = 1
        while numbered in self._names:
            number += 1
            numbered = f"{name}{number}"
        self._names.add(numbered)
        return numbered

    def size(self, name: str, real: bool = False) -> Expr:
        """One of the problem's sizes, known when the shapes are."""
        self._names.add(name)
        return var(name, real)

    def knob(
        self,
        name: str,
        low: Num,
        high: Num,
        candidates: Sequence[Num] | tuple[int, Callable[[Expr], Num]],
        *,
        multiple: int = 1,
        stock: Num | None = None,
        help: str = "",
        flag: bool = False,
        refines: str | None = None,
    ) -> Expr:
        """A tiling choice. `candidates` are a list of values, or (steps, a function from the step to a value)."""
        step = var(f"{name}_step")
        given: Sequence[Any] = candidates
        if callable(given[-1]):
            steps, value_at = given
            candidate = value_at(step)
        else:
            steps = len(given)
            candidate = given[-1]
            for i in reversed(range(steps - 1)):
                candidate = where(eq(step, i), given[i], candidate)
        self._names.add(name)
        self._knobs.append(Knob(name, low, high, multiple, step, steps, candidate, stock, help, flag, refines))
        return var(name, multiple=multiple)

    def require(self, condition: Num, meaning: str) -> None:
        """Tilings that break `condition` are illegal; `meaning` says what it asks for."""
        self._requires.append((condition, meaning))

    def prefer(self, condition: Num, meaning: str) -> None:
        """A tiling that breaks `condition` is chosen only if it is predicted to be measurably faster."""
        self._conventions.append((condition, meaning))

    def sweeps(self, tensor: View, times: Num, distance: Num) -> None:
        """The chip reads through `tensor` this many times, `distance` bytes apart; other rereads hit L2."""
        self._sweeps.append((tensor.buffer, times, distance))

    def declare(self, name: str, kind: str, place: str, dtype: str, elements: Num, **more: Any) -> View:
        """Storage of any kind; `place` is a TPosition, GM or REG."""
        if place not in MEMORIES and place not in ("GM", "REG"):
            raise InputError(f"{source()}: {unknown('position', place, MEMORIES)}")
        dtype = dtypes.canonical(dtype)
        buffer = Buffer(
            self.fresh(name), kind, MEMORIES.get(place, place), dtype, elements, place, source=source(), **more
        )
        self._buffers.append(buffer)
        return View(buffer, buffer.name, dtype)

    def input(self, name: str, dtype: str, elements: Num, bypass: Num = 0) -> View:
        return self.declare(name, "input", "GM", dtype, elements, bypass=bypass)

    def output(self, name: str, dtype: str, elements: Num, bypass: Num = 0) -> View:
        return self.declare(name, "output", "GM", dtype, elements, bypass=bypass)

    def workspace(self, name: str, dtype: str, elements: Num) -> View:
        return self.declare(name, "workspace", "GM", dtype, elements)

    def queue(self, name: str, position: str, dtype: str, elements: Num, buffers: Num = 1) -> Buffer:
        """A TQue with `buffers` buffers."""
        return self.declare(name, "queue", position, dtype, elements, copies=buffers).buffer

    def buf(self, name: str, dtype: str, elements: Num, position: str = "VECCALC") -> View:
        """A TBuf."""
        return self.declare(name, "buf", position, dtype, elements)

    def static(self, name: str, dtype: str, elements: Num, address: Num, position: str = "VECCALC") -> View:
        """A tensor at a fixed address. A kernel with neither queues nor TBufs has no TPipe."""
        return self.declare(name, "static", position, dtype, elements, address=address)

    def variable(self, name: str) -> View:
        """An int64 that each core keeps from one iteration to the next, with SetValue and GetValue. It starts at 0."""
        view = self.declare(name, "variable", "REG", "int64", 1)
        self.SetValue(view, 0)
        return view

    def _queue_op(self, action: str, view: View) -> View:
        self._block.append(program.QueueOp(action, view, source()))
        return view

    def _handle(self, queue: Buffer, suffix: str) -> View:
        return View(queue, self.fresh(queue.name.removesuffix("_queue") + suffix), queue.dtype)

    def alloc(self, queue: Buffer) -> View:
        return self._queue_op("AllocTensor", self._handle(queue, "_next"))

    def enque(self, view: View) -> None:
        self._queue_op("EnQue", view)

    def deque(self, queue: Buffer) -> View:
        return self._queue_op("DeQue", self._handle(queue, "_local"))

    def free(self, view: View) -> None:
        self._queue_op("FreeTensor", view)

    def comment(self, text: str) -> None:
        self._block.append(program.Comment(text))

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """The block is emitted as a function of this name. Like the next two, this changes no result and no time."""
        self._block.append(labels.StageStart(str(name)))
        yield
        self._block.append(labels.StageEnd(str(name)))

    def name_flag(self, name: str, id: int) -> None:
        """The emitted kernel calls the cross-core flag with this id by `name`."""
        self._block.append(labels.FlagName(str(name), id))

    def name_constant(self, name: str, value: float) -> None:
        """The emitted kernel calls this float by `name`, wherever it is an operand."""
        self._block.append(labels.ConstantName(str(name), value))

    def _variable(self, name: str, real: bool = False, multiple: int = 1) -> Expr:
        name = self.fresh(name)
        self._varying.add(name)
        return var(name, real, multiple)

    def let(self, name: str, value: Num, mean: Num | None = None, most: Num | None = None) -> Num:
        """Name a scalar. Where it varies between iterations and affects the cost, give its `mean` and its `most`."""
        if not isinstance(value, Expr) or (value.op == "var" and mean is None):
            return value
        named = self._variable(name, is_real(value), multiple_of(value))
        if self._varying.isdisjoint(variables(value)):
            self._varying.remove(named.args[0])
        self._block.append(program.Let(named, value, value if mean is None else mean, value if most is None else most))
        return named

    @contextlib.contextmanager
    def _nested(self, close: Callable[[Block], Statement]) -> Iterator[None]:
        outer = self._block
        self._block = []
        yield
        outer.append(close(tuple(self._block)))
        self._block = outer

    @contextlib.contextmanager
    def loop(self, name: str, count: Num, busiest: Num | None = None, mean: Num | None = None) -> Iterator[Expr]:
        index = self._variable(name)
        slowest = count if busiest is None else busiest
        with self._nested(lambda body: program.Loop(index, count, body, slowest, slowest if mean is None else mean)):
            yield index

    @contextlib.contextmanager
    def spread(self, name: str, count: Num, interleave: bool = False) -> Iterator[Num]:
        """This core's share of `count` items: one balanced run, or every block_dim-th item."""
        cores = self.block_dim
        first = BLOCK_IDX if interleave else BLOCK_IDX * (count // cores) + minimum(BLOCK_IDX, count % cores)
        first = self.let(f"first_{name}", first)
        mine = self.let(f"my_{name}s", ceil_div(count - BLOCK_IDX, cores))
        with self.loop("i", mine, ceil_div(count, cores), count / cores) as i:
            yield self.let(name, first + i * (cores if interleave else 1), (count - 1) / 2)

    def chunk(self, name: str, index: Num, whole: Num, size: Num) -> tuple[Num, Num]:
        """Start and length of piece `index` when `whole` is cut into pieces of `size`; the last may be short."""
        start = self.let(f"{name}_start", index * size)
        length = minimum(size, whole - start)
        return start, self.let(f"{name}_count", length, whole / ceil_div(whole, size), minimum(size, whole))

    def when(self, condition: Num, share: Num | None = None) -> contextlib.AbstractContextManager[None]:
        """A branch. The search counts one that varies by iteration or core as taken, unless given its `share`."""
        if share is not None:
            weight = share
        elif self._varying.isdisjoint(variables(condition)):
            weight = where(condition, 1, 0)
        else:
            weight = 1
        return self._nested(lambda body: program.When(condition, body, weight, stated=share is not None))

    def section(self, core: str) -> contextlib.AbstractContextManager[None]:
        return self._nested(lambda body: program.Section(core, body))

    def _bind(self, name: str, args: Sequence[Any], keywords: dict[str, Any]) -> Call:
        records = self.target.registry.instructions()
        if name not in records:
            raise InputError(f"{source()}: {unknown('instruction', name, records)}")
        record = records[name]
        bound = {**record.defaults, **dict(zip(record.params, args, strict=False)), **keywords}
        if len(args) > len(record.params) or bound.keys() != set(record.params):
            raise InputError(f"{source()}: {name} takes ({', '.join(record.params)})")
        real = any(dtypes.is_float(arg.dtype) for arg in bound.values() if isinstance(arg, View))
        if record.result_dtype:
            real = dtypes.is_float(record.result_dtype(Call(name, bound, "")))
        return Call(name, bound, source(), self._variable("value", real) if record.returns else None)

    def call(self, name: str, /, *args: Any, **keywords: Any) -> Any:
        """One instruction. Gives the scalar that it returns, if it returns one."""
        call = self._bind(name, args, keywords)
        self._block.append(call)
        return call.result

    def region(self, name: str, /, *args: Any, **keywords: Any) -> contextlib.AbstractContextManager[None]:
        """An instruction with a body, such as a fused vector function."""
        call = self._bind(name, args, keywords)
        return self._nested(lambda body: Call(name, call.args, call.source, body=body))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(self.call, name)

    def declared_bytes(self, memory: str) -> Num:
        """The bytes that the queues and TBufs declared so far take in one memory."""
        return sum(buffer.copies * buffer.bytes for buffer in self._buffers if buffer.memory == memory)

    def finish(self, applies: Num = 1, stock: Num = 1) -> Kernel:
        kernel = Kernel(
            name=self.name,
            npu_arch=self.target.arch.npu_arch,
            core=self.core,
            block_dim=self.block_dim,
            buffers=tuple(self._buffers),
            body=tuple(self._block),
            knobs=tuple(self._knobs),
            requires=tuple(self._requires),
            applies=applies,
            stock=stock,
            sweeps=tuple(self._sweeps),
            conventions=tuple(self._conventions),
        )
        guards = field_guards(kernel, self.target, self._guards_worst_case)
        return replace(kernel, requires=kernel.requires + guards)
