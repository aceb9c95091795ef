"""A kernel's statements as Ascend C. Each instruction's record prints its own call."""

from __future__ import annotations

import itertools
import re
import string
import textwrap
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from npuplan import Target, UnsupportedError, dtypes
from npuplan.expr import Expr, Num, is_real, negate, nodes, substitute
from npuplan.hardware import FETCH
from npuplan.program import (
    Block,
    Call,
    Comment,
    Kernel,
    Label,
    Let,
    Loop,
    QueueOp,
    Section,
    StageEnd,
    StageStart,
    Statement,
    View,
    When,
    walk,
)
from npuplan_codegen import storage
from npuplan_codegen.constants import Constants
from npuplan_codegen.cpp_printer import PRODUCT, SUM, CorePrinter, variable_name
from npuplan_codegen.lines import Code, Declaration, Line, Nest, Node, Remark, Stage, Variable, Work, text_lines
from npuplan_codegen.names import Names, camel, identifiers, pascal
from npuplan_codegen.text import comment
from npuplan_codegen.upper_limits import UpperLimits

# A block of the kernel: a number for each statement that encloses it, outermost first. The kernel's own body is ().
Scope = tuple[int, ...]
_INSIDE_CALL = -1  # the number of a block that is a call's argument

_BUILTIN_NAMES = {"block_idx": "coreIdx", "sub_block_idx": "subCoreIdx", "block_dim": "coreNum"}
# The compiler has no scalar cast from these. AscendC::ToFloat converts their bits (kernel_scalar_convert.h).
_CONVERTED_BY_CALL = ("bfloat16", "hifloat8", "float8_e5m2", "float8_e4m3fn")
_ONE_SCOPE = re.compile(r"\{\n((?: .*\n)+)\}")  # a call that has locals of its own: a vector function
_SYNC_PIPES = """\
// Holds the event's second pipe until its first has caught up.
template <AscendC::HardEvent EVENT>
__aicore__ inline void SyncPipes()
{
    const auto eventId = GetTPipePtr()->FetchEventID(EVENT);
    AscendC::SetFlag<EVENT>(eventId);
    AscendC::WaitFlag<EVENT>(eventId);
}"""


class _Declaration(NamedTuple):
    scope: Scope
    cpp_type: str
    name: str

    def is_visible_in(self, scope: Scope) -> bool:
        return scope[: len(self.scope)] == self.scope


class _Use(NamedTuple):
    key: Hashable
    scope: Scope


class _OpenStage(NamedTuple):
    code: list[Node]
    outer_lets: int  # how many variables were in scope before it


class BodyWriter:
    """The `Printer` that records are given. While it prints, it notes what the class must declare.

    A *key* identifies a name: a scalar's is its variable's name, and a tensor's is `storage.local_key`. The builder's
    names last to the kernel's end, unlike C++'s. So the keys in `hoisted`, which are used outside their block, are
    members of the class.
    """

    def __init__(
        self, kernel: Kernel, target: Target, known: Mapping[str, Num], names: Names, hoisted: Iterable[Hashable] = ()
    ) -> None:
        self.kernel = kernel
        self.target = target
        self.npu_arch = target.arch.npu_arch
        self.names = names
        self.constants = Constants(kernel, names)

        # What the body needs. A dict of None is a set that keeps its order.
        self.definitions: dict[str, None] = {}
        self.global_views: dict[storage.GlobalView, None] = {}
        self.roundings: dict[str, str] = {}  # the code of each rounded size or knob, by its name
        self.is_real: dict[str, bool] = {}  # of each variable that was read
        self.names_in_calls: set[str] = set()

        self._records = target.registry.instructions()
        self._constants = dict(known)
        self._signed: set[str] = set()  # variables that may be negative
        self._limits = UpperLimits()
        self._lets: dict[Num, Expr] = {}  # the variables in scope, by their values
        self._scope: Scope = ()
        self._block_numbers = itertools.count()
        self._declarations: dict[Hashable, _Declaration] = {}
        self._uses: list[_Use] = []
        self._hoisted = dict.fromkeys(hoisted)
        self._printer = CorePrinter(
            variable=self.variable,
            decide=self.decide,
            signed=lambda name: name in self._signed,
            lets=self._lets,
            derive=self._name_rounding,
        )

    def __call__(self, value: View | Num | np.generic) -> str:
        if isinstance(value, View):
            return self._view(value)
        number: Num = value if isinstance(value, Expr | int | float) else value.item()
        self._note_variables(number)
        code = self._printer.operand(number).code
        return self.constants.of_float(number, code) if isinstance(number, float) else code

    def factor(self, value: Num) -> str:
        """The value, in brackets if a product needs them."""
        self._note_variables(value)
        return self._printer.operand(value).within(PRODUCT)

    def block(self, body: Block) -> list[str]:
        return text_lines(self.statements(body, (*self._scope, _INSIDE_CALL)))

    def define(self, text: str) -> None:
        self.definitions[text] = None

    def decide(self, value: Num) -> Num:
        """`value`, which becomes a number if all its variables are constants."""
        return substitute(value, self._constants)

    def variable(self, name: str) -> str:
        if constant := self.constants.spelling(name):
            return constant
        self._uses.append(_Use(name, self._scope))
        return self.names(name, _BUILTIN_NAMES.get(name, ""))

    def escaping(self) -> list[Hashable]:
        """The keys that were used outside the block that declares them."""
        declared = [use for use in self._uses if use.key in self._declarations]
        return [use.key for use in declared if not self._declarations[use.key].is_visible_in(use.scope)]

    def hoisted_variables(self) -> list[Variable]:
        declarations = [self._declarations[key] for key in self._hoisted]
        return [Variable(each.name, each.cpp_type) for each in declarations]

    def reuse_members(self, members: Collection[str]) -> None:
        """From now on, expressions are printed with those of the kernel's outermost scalars that have these names."""
        for let in self.kernel.body:
            if isinstance(let, Let) and self.names(variable_name(let.var)) in members:
                self._remember(let.var, let.value)

    def _remember(self, variable: Expr, value: Num) -> None:
        if isinstance(value, Expr) and value.op != "var":
            self._lets.setdefault(value, variable)

    def free_variables(self) -> list[str]:
        """Variables that no statement sets: the sizes, then the knobs."""
        knobs = [knob.name for knob in self.kernel.knobs]
        free = [name for name in self.is_real if name not in self._declarations]
        sizes = [name for name in free if name not in knobs]
        return sizes + [name for name in knobs if name in free]

    def statements(self, body: Block, scope: Scope) -> Code:
        stages = [_OpenStage([], len(self._lets))]  # the block itself, then each stage that has not ended
        for group in _grouped(body):
            self._scope = scope
            first = group[0]
            if isinstance(first, StageStart):
                stages.append(_OpenStage([], len(self._lets)))
            elif isinstance(first, StageEnd):
                code = self._close(stages.pop())
                stages[-1].code.append(Stage(_title(first.text), code))
            else:
                stages[-1].code.extend(self._statement(group, inner=(*scope, next(self._block_numbers))))
        return tuple(node for stage in stages for node in self._close(stage))

    def _close(self, stage: _OpenStage) -> Code:
        """Later expressions are not printed with its variables, which are out of scope or in another method."""
        while len(self._lets) > stage.outer_lets:
            self._lets.popitem()
        return tuple(stage.code)

    def _statement(self, group: Block, inner: Scope) -> Sequence[Node]:
        """`inner` is the scope of the statement's own body, if it has one."""
        match group:
            case [Label()]:
                return []
            case [Comment(text)]:
                return [Remark(line) for line in comment(text)]
            case [Let(variable, value)]:
                return [self._let(variable, value)]
            case [Loop(index, count, body)]:
                return self._loop(index, count, body, inner)
            case [When(condition, body)]:
                return self._when(condition, body, (), inner)
            case [When(condition, body), When(_, otherwise)]:
                return self._when(condition, body, otherwise, inner)
            case [Section(core, body)]:
                macro = "ASCEND_IS_AIC" if core == "cube" else "ASCEND_IS_AIV"
                return [Nest(f"if {macro}", self.statements(body, inner), pascal(core), is_section=True)]
            case [QueueOp(action, view)]:
                return [self._queue_operation(action, view)]
            case [Call() as flag, Call()]:
                self.define(_SYNC_PIPES)
                return [Line(f"SyncPipes<AscendC::HardEvent::{flag.args['event']}>();")]
        return [self._call(call) for call in group if isinstance(call, Call)]

    def _let(self, variable: Expr, value: Num) -> Node:
        decided = self.decide(value)
        if not isinstance(decided, Expr):
            self._constants[variable_name(variable)] = decided
        self._limits.note(variable, decided)
        if self._printer.may_be_negative(value):
            self._signed.add(variable_name(variable))
        code = self(value)
        self._remember(variable, value)
        # A rounding that the kernel names itself needs no second name.
        return self._assignment(
            variable_name(variable), self._scalar(variable, self.roundings.get(code, code), pure=True)
        )

    def _loop(self, index: Expr, count: Num, body: Block, inner: Scope) -> Code:
        if self.decide(count) == 0:
            return ()
        end = self._printer.operand(count).within(SUM)
        key = variable_name(index)
        name = self.names(key)
        self._note_variables(count)
        self._declarations[key] = _Declaration((), "int64_t", name)  # the outermost scope, so it is never hoisted
        head = f"for (int64_t {name} = 0; {name} < {end}; ++{name})"
        return (Nest(head, self.statements(body, inner), _loop_title(key), Variable(name, "int64_t")),)

    def _when(self, condition: Num, body: Block, otherwise: Block, inner: Scope) -> Code:
        decided = self.decide(condition)
        if isinstance(decided, Expr) and self._limits.ensure(decided):
            decided = True
        if not isinstance(decided, Expr):
            return self.statements(body if decided else otherwise, self._scope)
        self._note_variables(condition)
        test = self._printer.test(condition).code
        then = self.statements(body, (*inner, 0))
        title = f"If{pascal(test).rstrip(string.digits)}" if test.isidentifier() else "Case"
        return (Nest(f"if ({test})", then, title, otherwise=self.statements(otherwise, (*inner, 1))),)

    def _queue_operation(self, action: str, view: View) -> Node:
        queue = storage.queue_name(self.names, view.buffer)
        element = dtypes.CPP[view.buffer.dtype]
        name = self._view(View(view.buffer, view.name, view.buffer.dtype))
        ends = self.target.arch.facts.sync.queue_ends(view.buffer.position)
        work = Work(frozenset([ends.producer if action in ("AllocTensor", "EnQue") else ends.consumer]))
        if action in ("EnQue", "FreeTensor"):
            return Line(f"{queue}.{action}({name});", work)
        tensor = Variable(name, f"AscendC::LocalTensor<{element}>")
        return self._assignment(
            storage.local_key(view.name), Declaration(tensor, f"{queue}.{action}<{element}>()", work)
        )

    def _call(self, call: Call) -> Node:
        code = self._records[call.name].cpp(self.constants.in_call(call), self)
        self.names_in_calls.update(identifiers(code))
        work = self._work(call)
        if scope := _ONE_SCOPE.fullmatch(code):
            return Nest("", (Line(textwrap.dedent(scope[1]).rstrip(), work),), "Vf")
        if call.result is None:
            return Line(code, work)
        key = variable_name(call.result)
        self._signed.add(key)
        declaration = self._scalar(call.result, _widened(call, code))
        return self._assignment(key, replace(declaration, work=work, is_snapshot=call.name == "GetValue"))

    def _work(self, call: Call) -> Work:
        if call.name == "PipeBarrier":
            return Work(frozenset([call.args["pipe"].removeprefix("PIPE_")]))
        in_gm = []
        written = []
        for each in (inner for inner in walk((call,)) if isinstance(inner, Call)):
            for parameter, view in each.args.items():
                if isinstance(view, View) and view.buffer.memory == "GM":
                    in_gm.append(view.buffer.name)
                elif (
                    isinstance(view, View)
                    and view.buffer.memory != "REG"
                    and self._records[each.name].may_write(parameter)
                ):
                    written.append(view.buffer.name.removesuffix("_queue"))
        return Work(frozenset([self._records[call.name].pipe(call)]), tuple(in_gm or written))

    def _scalar(self, variable: Expr, code: str, pure: bool = False) -> Declaration:
        name = self.names(variable_name(variable))
        return Declaration(Variable(name, "float" if variable.real else "int64_t"), code, pure=pure)

    def _assignment(self, key: Hashable, declaration: Declaration) -> Node:
        """The declaration, or only its assignment if the name is hoisted."""
        name, cpp_type = declaration.variable
        self._declarations[key] = _Declaration(self._scope, cpp_type, name)
        return declaration.as_assignment() if key in self._hoisted else declaration

    def _view(self, view: View) -> str:
        buffer = view.buffer
        for dtype in (view.dtype, buffer.dtype):
            if "complex" in dtype and not self.target.arch.supports("Add", dtype):
                self.define(f"using {dtype} = uint{dtypes.BITS[dtype]}_t;  // this chip can only move it")
        if buffer.memory == "GM":
            self.global_views[storage.GlobalView(buffer, view.dtype)] = None
            code = storage.global_name(self.names, buffer, view.dtype)
        else:
            self._uses.append(_Use(storage.local_key(view.name), self._scope))
            code = storage.local_name(self.names, view.name)
            if view.dtype != buffer.dtype:
                code += f".ReinterpretCast<{dtypes.CPP[view.dtype]}>()"
        return code if view.offset == 0 else f"{code}[{self(view.offset)}]"

    def _name_rounding(self, function: str, value: Expr, unit: Num) -> str | None:
        """A name for AlignUp or CeilDiv of sizes and knobs, which is then computed once. None for other operands."""
        operands = [operand for operand in (value, unit) if isinstance(operand, Expr)]
        if not all(map(self._is_size_or_knob, operands)):
            return None
        for operand in operands:
            self._note_variables(operand)
        title = f"{value}_by_{unit}" if function == "CeilDiv" else f"{value}_align_{unit}"
        name = self.names((function, value, unit), camel(title))
        self.roundings[name] = f"{function}({self(value)}, {self(unit)})"
        return name

    def _is_size_or_knob(self, value: Expr) -> bool:
        if value.op != "var":
            return False
        name = variable_name(value)
        return name not in self._declarations and "block_" not in name  # which all built-in variables have

    def _note_variables(self, value: Num) -> None:
        for node in nodes([value]):
            if node.op == "var" and not self.constants.spelling(variable_name(node)):
                self.is_real[variable_name(node)] = node.real


def _grouped(body: Block) -> Iterator[Block]:
    """Each statement alone, but for the pairs that are printed as one."""
    i = 0
    while i < len(body):
        count = 2 if _is_pair(body[i : i + 2]) else 1
        yield body[i : i + count]
        i += count


def _is_pair(statements: Sequence[Statement]) -> bool:
    """A branch and its opposite; or a flag with a fetched id and the wait for it."""
    match statements:
        case [When(condition), When(opposite)]:
            return isinstance(condition, Expr) and opposite in _opposites(condition)
        case [Call("SetFlag") as flag, Call("WaitFlag") as wait]:
            return flag.args == wait.args and flag.args["id"] == FETCH
    return False


def _opposites(condition: Expr) -> list[Num]:
    if condition.op not in ("lt", "le") or any(map(is_real, condition.args)):  # a NaN fails both comparisons
        return [negate(condition)]
    left, right = condition.args
    return [negate(condition), right <= left if condition.op == "lt" else right < left]


def _title(name: str) -> str:
    title = pascal(name)
    return title if title[:1].isalpha() else f"Stage{title}"


def _loop_title(index: str) -> str:
    """An index of one letter says nothing."""
    title = pascal(index).rstrip(string.digits)
    return title if len(title) > 1 else "Tile"


def _widened(call: Call, code: str) -> str:
    """A call's result as the core holds scalars: a float, or an int64_t."""
    views = [argument for argument in call.args.values() if isinstance(argument, View)]
    dtype = next((view.dtype for view in views if dtypes.is_float(view.dtype)), None)
    if dtype in (None, "float32"):
        return code
    if dtype == "float16":
        return f"static_cast<float>({code})"
    if dtype in _CONVERTED_BY_CALL:
        return f"AscendC::ToFloat({code})"
    raise UnsupportedError(f"{call.source}: the scalar unit cannot hold a {dtype}; reinterpret it as an integer")
