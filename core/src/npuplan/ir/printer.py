"""The text form of a kernel: one statement a line, in the manner of Python. Nothing reads it back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from npuplan.ir.expr import Expr, Num, terms_of
from npuplan.ir.kernel import Block, Buffer, Call, Comment, Kernel, Knob, Let, Loop, QueueOp, Section, View, When
from npuplan.ir.labels import Label
from npuplan.ir.operations import OPERATIONS, Precedence, bracketed

if TYPE_CHECKING:
    from npuplan.ir.instruction import Instruction

INDENT = "    "


class _Text(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM


def expr_text(value: Num, least_precedence: int = Precedence.CHOICE) -> str:
    """An expression, in brackets if it binds less tightly than its place needs."""
    text, precedence = _expr(value)
    return bracketed(text, precedence, least_precedence)


def _expr(value: Num) -> _Text:
    if not isinstance(value, Expr):
        return _Text(repr(value))
    if value.op == "var":
        return _Text(value.args[0])
    if value.op == "sum":
        return _sum(value)
    operation = OPERATIONS[value.op]
    precedence = operation.precedence
    if precedence is Precedence.CHOICE:
        return _Text(operation.python.format(*(expr_text(arg, Precedence.OR) for arg in value.args)), precedence)
    if precedence is Precedence.ATOM:
        return _Text(f"{operation.text}({', '.join(map(expr_text, value.args))})")
    left, right = value.args
    tighter = precedence + 1
    left_text = expr_text(left, tighter if precedence is Precedence.COMPARISON else precedence)  # Python would chain
    return _Text(f"{left_text} {operation.text} {expr_text(right, tighter)}", precedence)


def _sum(value: Expr) -> _Text:
    constant = value.args[0]
    added: list[str] = []
    subtracted: list[str] = []
    for weight, term in terms_of(value):
        text = expr_text(term, Precedence.PRODUCT)
        if abs(weight) != 1:
            text = f"{text} * {abs(weight)!r}"
        (added if weight > 0 else subtracted).append(text)
    if constant:
        (added if constant > 0 else subtracted).append(repr(abs(constant)))
    is_product = len(added) == 1 and not subtracted
    return _Text(
        " - ".join([" + ".join(added) or "0", *subtracted]), Precedence.PRODUCT if is_product else Precedence.SUM
    )


def _view_text(view: View) -> str:
    text = view.name if view.dtype == view.buffer.dtype else f"{view.name}.reinterpret({view.dtype})"
    offset = expr_text(view.offset)
    return text if offset == "0" else f"{text}[{offset}]"


def _argument_text(value: Any) -> str:
    if isinstance(value, View):
        return _view_text(value)
    if isinstance(value, Expr):
        return expr_text(value)
    if type(value) in (tuple, list):
        return f"({', '.join(map(_argument_text, value))})"
    return str(value)


class _Printer:
    def __init__(self, records: Mapping[str, Instruction]) -> None:
        self.records = records

    def call(self, call: Call) -> str:
        """Required arguments go by position. The others go by name, unless they have their default."""
        record = self.records[call.name]
        arguments = []
        for name in record.params:
            text = _argument_text(call.args[name])
            if name not in record.defaults:
                arguments.append(text)
            elif text != _argument_text(record.defaults[name]):
                arguments.append(f"{name}={text}")
        text = f"{call.name}({', '.join(arguments)})"
        return text if call.result is None else f"{expr_text(call.result)} = {text}"

    def block(self, block: Block) -> Iterator[str]:
        for statement in block:
            match statement:
                case Label():
                    pass
                case Comment(text):
                    yield from (f"# {line}" for line in text.splitlines())
                case Let(variable, value):
                    yield f"{expr_text(variable)} = {expr_text(value)}"
                case QueueOp("AllocTensor" | "DeQue" as action, view):
                    yield f"{view.name} = {view.buffer.name}.{action}()"
                case QueueOp(action, view):
                    yield f"{view.buffer.name}.{action}({view.name})"
                case Loop(variable, count, body):
                    yield from self.nested(f"for {expr_text(variable)} in range({expr_text(count)})", body)
                case When(condition, body):
                    yield from self.nested(f"if {expr_text(condition)}", body)
                case Section(core, body):
                    yield from self.nested(f"on {core} cores", body)
                case Call() if statement.body:
                    yield from self.nested(f"with {self.call(statement)}", statement.body)
                case Call():
                    yield self.call(statement)

    def nested(self, head: str, body: Block) -> Iterator[str]:
        yield f"{head}:"
        yield from (INDENT + line for line in list(self.block(body)) or ["pass"])


def _knob_text(knob: Knob) -> str:
    text = f"knob {knob.name} from {expr_text(knob.low)} to {expr_text(knob.high)}"
    if knob.multiple > 1:
        text += f" by {knob.multiple}"
    return f"{text}  # {knob.help}" if knob.help else text


def _buffer_text(buffer: Buffer) -> str:
    text = f"{buffer.kind} {buffer.name}: {buffer.dtype}[{expr_text(buffer.elements)}]"
    if buffer.kind == "queue":
        text += f" x {expr_text(buffer.copies, Precedence.ATOM)}"
    if buffer.memory not in ("GM", "REG"):
        text += f" in {buffer.position}"
    if buffer.kind == "static":
        text += f" at {expr_text(buffer.address)}"
    if buffer.updates:
        text += f", updates {buffer.updates.name} in place"
    if expr_text(buffer.bypass) != "0":
        text += f", bypasses L2 if {expr_text(buffer.bypass)}"
    return text


def kernel_text(kernel: Kernel, records: Mapping[str, Instruction], values: Mapping[str, Num] | None = None) -> str:
    """The kernel as text. `values` are those of its sizes and knobs, where they are known."""
    printer = _Printer(records)
    lines = [f"given {name} = {value!r}" for name, value in (values or {}).items()]
    lines += map(_knob_text, kernel.knobs)
    requirements = (f"require {expr_text(condition)}  # {meaning}" for condition, meaning in kernel.requires)
    lines += dict.fromkeys(requirements)
    lines.append(f"block_dim = {expr_text(kernel.block_dim)}")
    lines += map(_buffer_text, kernel.buffers)
    lines += ["", *printer.block(kernel.body)]
    head = f"kernel {kernel.name} for {kernel.core} cores of {kernel.npu_arch}:"
    return "\n".join([head, *(INDENT + line if line else "" for line in lines)]).rstrip()
