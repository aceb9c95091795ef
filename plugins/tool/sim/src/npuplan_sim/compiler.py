"""Turns a kernel program, its sizes and tiling known, into a Python generator that drives one core.

No name or text from the kernel enters the source: variables are numbered and every object is passed by reference.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from npuplan import InputError, Target
from npuplan.errors import unknown
from npuplan.expr import OPERATIONS, PYTHON_SCOPE, Expr, Num, substitute, terms_of
from npuplan.hardware import PIPES
from npuplan.program import Block, Call, Kernel, Let, Loop, QueueOp, Section, View, When
from npuplan_sim.core import BoundCall, Core
from npuplan_sim.steady import SteadyLoop

MAX_DEPTH = 18  # nested loops; CPython compiles at most 20 nested blocks


def _not_dequeued(name: str, source: str) -> NoReturn:
    raise InputError(f"{source}: {name} has no value here, since the branch that dequeues it was not taken")


class _Writer:
    def __init__(self, kernel: Kernel, target: Target, values: Mapping[str, Any], kind: str) -> None:
        self.target = target
        self.kind = kind  # of core
        self.records = target.registry.instructions()
        self.values = dict(values)
        self.done: dict[Expr, Num] = {}  # expressions with `values` put in
        self.names: dict[str, str] = {}  # of the variables and handles in scope
        self.objects: dict[str, Any] = dict(PYTHON_SCOPE)  # the program's globals
        self.lines = ["def program(core):", "    step = core.step"]
        self.loops = 0
        self.kept: set[str] = set()  # handles that a branch dequeued, which have no value until it is taken
        self.emit(1, f"{self.define('block_idx')} = core.index")
        self.emit(1, f"{self.define('sub_block_idx')} = max(core.member - 1, 0)")
        for buffer in kernel.buffers:
            if buffer.kind != "reserved" and not buffer.updates:
                self.emit(1, f"{self.define(buffer.name)} = core.handles[{self.keep(buffer)}]")

    def emit(self, depth: int, line: str) -> None:
        self.lines.append("    " * depth + line)

    def define(self, name: str) -> str:
        self.names[name] = f"v{len(self.lines)}"
        return self.names[name]

    def name(self, name: str, source: str) -> str:
        if name not in self.names:
            fix = "give it in `values`, or use it only inside the loop or branch that makes it"
            raise InputError(f"{source}: {name} has no value here; {fix}".removeprefix(": "))
        return self.names[name]

    def handle(self, name: str, source: str) -> str:
        local = self.name(name, source)
        if name not in self.kept:
            return local
        return f"({local} or {self.keep(_not_dequeued)}({self.keep(name)}, {self.keep(source)}))"

    def keep(self, value: Any) -> str:
        """A global of the program that holds the value."""
        name = f"k{len(self.objects)}"
        self.objects[name] = value
        return name

    def scope(self) -> str:
        """A dict of everything in scope, by its name in the kernel."""
        local = "".join(f", {self.keep(name)}: {local}" for name, local in self.names.items())
        return f"{{**{self.keep(self.values)}{local}}}"

    def text(self, value: Any, source: str = "") -> str:
        if isinstance(value, View):
            if value.name == value.buffer.name and value.buffer.kind == "queue":
                raise InputError(f"{source}: {value.name} is a queue; alloc or deque a tensor from it")
            handle = self.handle(value.name, source)
            offset = self.text(value.offset, source)
            whole = offset == "0" and value.dtype == value.buffer.dtype
            return handle if whole else f"{handle}.at({self.keep(value.dtype)}, {offset})"
        if type(value) in (tuple, list):
            return f"({''.join(self.text(item, source) + ',' for item in value)})"
        return self._folded(substitute(value, self.values, self.done), source)

    def _folded(self, value: Any, source: str) -> str:
        if not isinstance(value, Expr):
            value = value.item() if hasattr(value, "item") and not value.shape else value
            return str(value) if type(value) is int and value >= 0 else self.keep(value)
        if value.op == "var":
            return self.name(value.args[0], source)
        if value.op != "sum":
            operands = [self._folded(arg, source) for arg in value.args]
            return f"({OPERATIONS[value.op].python.format(*operands)})"
        parts = [self._folded(value.args[0], source)]
        for weight, term in terms_of(value):
            factor = self._folded(weight, source)
            text = self._folded(term, source)
            parts.append(text if factor == "1" else f"{factor} * {text}")
        return f"({' + '.join(parts)})"

    def block(self, block: Block, depth: int) -> None:
        outer = dict(self.names)
        self.emit(depth, "pass")
        for statement in block:
            self.statement(statement, depth)
        self.names = outer

    def branch(self, block: Block, depth: int) -> None:
        """A tensor that it dequeues stays in scope, so that it can serve later iterations."""
        dequeued = [each.view.name for each in block if isinstance(each, QueueOp) and each.action == "DeQue"]
        outer = dict(self.names)
        self.emit(depth, "pass")
        for statement in block:
            self.statement(statement, depth)
        freed = [each.view.name for each in block if isinstance(each, QueueOp) and each.action == "FreeTensor"]
        kept = {name: self.names[name] for name in dequeued if name not in freed}
        for local in kept.values():
            self.lines.insert(1, f"    {local} = None")
        self.kept.update(kept)
        self.names = outer | kept

    def statement(self, statement: Any, depth: int) -> None:
        if isinstance(statement, Let):
            self.let(statement, depth)
        elif isinstance(statement, Loop):
            self.loop(statement, depth)
        elif isinstance(statement, When):
            condition = self.text(statement.condition)
            if condition != "0":
                self.emit(depth, f"if {condition}:")
                self.branch(statement.body, depth + 1)
        elif isinstance(statement, Section):
            if statement.core == self.kind or not self.target.arch.facts.split_cores:
                self.branch(statement.body, depth)
        elif isinstance(statement, QueueOp):
            self.queue_op(statement, depth)
        elif isinstance(statement, Call):
            self.call(statement, depth)

    def let(self, let: Let, depth: int) -> None:
        name = let.var.args[0]
        value = substitute(let.value, self.values, self.done)
        if isinstance(value, Expr):
            text = self._folded(value, "")
            self.emit(depth, f"{self.define(name)} = {text}")
        else:
            self.values[name] = value

    def loop(self, loop: Loop, depth: int) -> None:
        self.loops += 1
        if self.loops > MAX_DEPTH:
            raise InputError(f"loops nest more than {MAX_DEPTH} deep; merge some")
        index = loop.var.args[0]
        self.emit(depth, f"count = int({self.text(loop.count)})")
        iterations = "range(count)"
        steady = SteadyLoop.of(loop, self.target, self.values)
        if steady:
            batched = f"{self.keep(steady)}.iterations(core, count, {self.scope()})"
            iterations = f"{batched} if count >= {steady.min_iterations} else {iterations}"
        self.emit(depth, f"for {self.define(index)} in {iterations}:")
        self.block(loop.body, depth + 1)
        del self.names[index]
        self.loops -= 1

    def queue_op(self, op: QueueOp, depth: int) -> None:
        queue = op.view.buffer
        if queue.kind != "queue":
            raise InputError(f"{op.source}: {queue.name} is no queue, so it has no {op.action}")
        method = f"{self.name(queue.name, op.source)}.{op.action}"
        if op.action in ("AllocTensor", "DeQue"):
            self.emit(depth, f"{self.define(op.view.name)} = {method}({self.keep(op)})")
        else:
            self.emit(depth, f"{method}({self.keep(op)}, {self.handle(op.view.name, op.source)})")

    def call(self, call: Call, depth: int) -> None:
        if call.name not in self.records:
            raise InputError(f"{call.source}: {unknown('instruction', call.name, self.records)}")
        record = self.records[call.name]
        try:
            pipe = record.pipe(call)
        except AttributeError:
            raise InputError(f"{call.source}: {call.name} takes ({', '.join(record.params)}), with tensors") from None
        blocks = inspect.isgeneratorfunction(record.execute)
        site = self.keep(BoundCall(call, PIPES.index(pipe), record.execute, record.strict or bool(call.body)))
        if pipe not in self.target.arch.facts.sync.pipes[self.kind]:
            message = f"{call.name} runs on pipe {pipe}, which a {self.kind} core lacks"
            self.emit(depth, f"core.fault('path', {self.keep(message)}, {self.keep(call.source)}, True)")
        args = "".join(f", {self.text(call.args[name], call.source)}" for name in record.params)
        line = f"{'core.blocking' if blocks else 'step'}({site}{args})"
        if call.body or record.strict:
            self.emit(depth, "def body():")
            # A strict record reads its body itself.
            self.block(() if record.strict else call.body, depth + 1)
            self.emit(depth + 1, "yield from ()")
            line = f"core.region({site}, body, {self.scope()}{args})"
        if blocks:
            line = f"yield from {line}"
        if call.result is not None:
            line = f"{self.define(call.result.args[0])} = core.note_returned({line})"
        self.emit(depth, line)


def compile_kernel(
    kernel: Kernel, target: Target, values: Mapping[str, Any], kind: str
) -> Callable[[Core], Iterator[None]]:
    """The program of one kind of core. It yields whenever the core must wait for another."""
    writer = _Writer(kernel, target, values, kind)
    writer.block(kernel.body, 1)
    writer.emit(1, "yield from ()")
    exec("\n".join(writer.lines), writer.objects)
    return writer.objects["program"]  # type: ignore[no-any-return]
