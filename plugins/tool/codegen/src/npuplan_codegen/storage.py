"""What opens and closes a kernel: its tensors in GM, and its queues and buffers on chip."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from npuplan import UnsupportedError, dtypes
from npuplan.expr import Expr, Num, substitute, total
from npuplan.program import Block, Buffer, Call, Comment, Kernel, Let, QueueOp, Statement, walk
from npuplan_codegen.lines import Code, Declaration, Line, Nest, Node, Variable
from npuplan_codegen.names import Names, camel

_DEFAULT_QUEUE_DEPTH = 8  # tensors, where the number of buffers has no constant bound; our own choice


class Writer(Protocol):
    """What has printed the kernel's body."""

    kernel: Kernel
    names: Names

    def __call__(self, value: Num) -> str: ...
    def factor(self, value: Num) -> str: ...
    def decide(self, value: Num) -> Num: ...


class GlobalView(NamedTuple):
    """A buffer in GM, with a dtype that it is accessed as."""

    buffer: Buffer
    dtype: str


@dataclass
class Setup:
    """Members of the kernel's class, and the code in Init that sets them up."""

    members: list[Line] = field(default_factory=list)
    code: list[Node] = field(default_factory=list)

    def add(self, name: str, cpp_type: str, statement: str) -> None:
        self.members.append(Line(Variable(name, cpp_type).declaration, serves=name))
        self.code.append(Line(statement, serves=name))


def global_name(names: Names, buffer: Buffer, dtype: str) -> str:
    title = buffer.name if dtype == buffer.dtype else f"{buffer.name}_{dtype}"
    return names(GlobalView(buffer, dtype), camel(f"{title}_gm"))


def local_key(handle: str) -> Hashable:
    """A local tensor's key in `Names`, which differs from that of a scalar with the same name."""
    return ("tensor", handle)


def local_name(names: Names, handle: str) -> str:
    return names(local_key(handle), camel(handle))


def queue_name(names: Names, buffer: Buffer) -> str:
    return names(buffer, camel(f"{buffer.name.removesuffix('_queue')}_queue"))


def global_tensors(cpp: Writer, parameters: Sequence[str], views: Iterable[GlobalView]) -> Setup:
    """A GlobalTensor for each view, in the order of the kernel's buffers."""
    addresses = _global_addresses(cpp, parameters)
    user_workspace = Variable("userWorkspace", "GM_ADDR")
    setup = Setup(code=[Declaration(user_workspace, "AscendC::GetUserWorkspace(workspace)", pure=True)])
    by_bypass: dict[Num, list[str]] = {}
    for buffer, dtype in sorted(views, key=lambda view: cpp.kernel.buffers.index(view.buffer)):
        name = global_name(cpp.names, buffer, dtype)
        element = dtypes.CPP[dtype]
        address = f"reinterpret_cast<__gm__ {element}*>({addresses[buffer]})"
        setup.add(name, f"AscendC::GlobalTensor<{element}>", f"{name}.SetGlobalBuffer({address});")
        by_bypass.setdefault(buffer.bypass, []).append(name)
    for bypass, names in by_bypass.items():
        setup.code += _cache_hints(cpp, bypass, names)
    return setup


def _global_addresses(cpp: Writer, parameters: Sequence[str]) -> dict[Buffer, str]:
    """Inputs and outputs are parameters. The workspace's buffers lie one after another."""
    tensors = _buffers(cpp.kernel, "input") + _buffers(cpp.kernel, "output")
    addresses = dict(zip(tensors, parameters, strict=True))
    workspaces = _buffers(cpp.kernel, "workspace")
    for i, buffer in enumerate(workspaces):
        offset = total(earlier.bytes for earlier in workspaces[:i])
        addresses[buffer] = "userWorkspace" if offset == 0 else f"userWorkspace + {cpp(offset)}"
    return addresses


def _cache_hints(cpp: Writer, bypass: Num, names: Iterable[str]) -> Code:
    hints = tuple(
        Line(f"{name}.SetL2CacheHint(AscendC::CacheMode::CACHE_MODE_DISABLE);", serves=name) for name in names
    )
    decided = cpp.decide(bypass)
    if isinstance(decided, Expr):
        return (Nest(f"if ({cpp(bypass)})", hints, "CacheHints"),)
    return hints if decided else ()


def local_tensors(cpp: Writer) -> Setup:
    """Every queue, buffer and variable on chip."""
    setup = Setup()
    buffers = _buffers(cpp.kernel, "queue", "buf", "static")
    if buffers and not has_pipe(cpp.kernel) and not _resets_state(cpp.kernel):
        reset = "AscendC::InitSocState();  // no TPipe does it, and the last kernel may have left any state"
        setup.code.append(Line(reset))
    memories_with_static = set()
    for buffer in buffers:
        if buffer.kind == "static":
            memories_with_static.add(buffer.memory)
            _add_static_tensor(setup, cpp, buffer)
        elif buffer.memory in memories_with_static:
            raise UnsupportedError(f"a TPipe would put {buffer.name} over a static tensor; declare it before that")
        elif buffer.kind == "queue":
            _add_queue(setup, cpp, buffer)
        else:
            _add_scratch_buffer(setup, cpp, buffer)
    for buffer in _buffers(cpp.kernel, "variable"):
        name = local_name(cpp.names, buffer.name)
        setup.members.append(Line(Variable(name, dtypes.CPP[buffer.dtype]).declaration, serves=name))
    return setup


def closing(kernel: Kernel) -> Iterator[Line]:
    """A TPipe waits for every pipe when it is destroyed. A kernel with only static tensors must do that itself."""
    if _buffers(kernel, "static") and not has_pipe(kernel) and not _ends_with_barrier(kernel):
        yield Line(
            "AscendC::PipeBarrier<PIPE_ALL>();  // no TPipe does it, and the next kernel must find the pipes idle"
        )


def _buffers(kernel: Kernel, *kinds: str) -> list[Buffer]:
    return [buffer for buffer in kernel.buffers if buffer.kind in kinds]


def has_pipe(kernel: Kernel) -> bool:
    return bool(_buffers(kernel, "queue", "buf"))


def _first_action(statements: Iterable[Statement]) -> Statement | None:
    return next((statement for statement in statements if not isinstance(statement, Let | Comment)), None)


def _resets_state(kernel: Kernel) -> bool:
    first = _first_action(kernel.body)
    return isinstance(first, Call) and first.name == "InitSocState"


def _ends_with_barrier(kernel: Kernel) -> bool:
    last = _first_action(reversed(kernel.body))
    return isinstance(last, Call) and last.name == "PipeBarrier" and last.args["pipe"] in ("ALL", "PIPE_ALL")


def _position(buffer: Buffer) -> str:
    return f"AscendC::TPosition::{buffer.position}"


def _add_static_tensor(setup: Setup, cpp: Writer, buffer: Buffer) -> None:
    name = local_name(cpp.names, buffer.name)
    tensor_type = f"AscendC::LocalTensor<{dtypes.CPP[buffer.dtype]}>"
    arguments = f"{_position(buffer)}, {cpp(buffer.address)}, {cpp(buffer.elements)}"
    setup.add(name, tensor_type, f"{name} = {tensor_type}({arguments});")


def _size_bytes(cpp: Writer, buffer: Buffer) -> str:
    """In the vendor's manner, so that the number of elements can be seen."""
    if dtypes.size(buffer.dtype) == 1:
        return cpp(buffer.elements)
    return f"{cpp.factor(buffer.elements)} * sizeof({dtypes.CPP[buffer.dtype]})"


def _add_scratch_buffer(setup: Setup, cpp: Writer, buffer: Buffer) -> None:
    element = dtypes.CPP[buffer.dtype]
    name = local_name(cpp.names, buffer.name)
    holder = cpp.names(buffer, f"{name}Buf")
    setup.add(holder, f"AscendC::TBuf<{_position(buffer)}>", f"pipe->InitBuffer({holder}, {_size_bytes(cpp, buffer)});")
    setup.add(name, f"AscendC::LocalTensor<{element}>", f"{name} = {holder}.Get<{element}>();")


def _add_queue(setup: Setup, cpp: Writer, buffer: Buffer) -> None:
    name = queue_name(cpp.names, buffer)
    depth = _queue_depth(cpp, buffer)
    if buffer.position == "VECIN_VECOUT":
        queue_type = f"AscendC::TQueBind<AscendC::TPosition::VECIN, AscendC::TPosition::VECOUT, {depth}>"
    else:
        queue_type = f"AscendC::TQue<{_position(buffer)}, {depth}>"
    setup.add(name, queue_type, f"pipe->InitBuffer({name}, {cpp(buffer.copies)}, {_size_bytes(cpp, buffer)});")


def _queue_depth(cpp: Writer, queue: Buffer) -> int:
    """1 if each EnQue is followed by its DeQue in the same block; else as many as the queue has buffers."""
    kernel = cpp.kernel
    blocks = [kernel.body, *(statement.body for statement in walk(kernel.body) if hasattr(statement, "body"))]
    if all(_holds_one_at_most(block, queue) for block in blocks):
        return 1
    most_buffers = substitute(cpp.decide(queue.copies), {knob.name: knob.high for knob in kernel.knobs})
    return most_buffers if isinstance(most_buffers, int) else _DEFAULT_QUEUE_DEPTH


def _holds_one_at_most(block: Block, queue: Buffer) -> bool:
    """Whether the block dequeues each tensor that it enqueues, before the next one and before it ends."""
    waiting = 0
    for statement in block:
        operations = [inner for inner in walk((statement,)) if isinstance(inner, QueueOp)]
        actions = [operation.action for operation in operations if operation.view.buffer is queue]
        if isinstance(statement, QueueOp):
            waiting += actions.count("EnQue") - actions.count("DeQue")
        elif waiting and actions:  # an inner block uses the queue while a tensor waits in it
            return False
        if waiting not in (0, 1):
            return False
    return waiting == 0
