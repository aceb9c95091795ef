"""A vector function and its launch in the vendor's C-style SIMT API."""

from __future__ import annotations

import math
import re
import textwrap
from collections import Counter
from typing import NamedTuple

from npuplan import dtypes
from npuplan.expr import bracketed
from npuplan.instruction import Printer
from npuplan.program import Call, View
from npuplan_ascendc.isa import rules
from npuplan_ascendc.simt.names import ARGUMENTS
from npuplan_ascendc.simt.operations import ARITHMETIC, ATOMICS, COMPARISONS, NARROW_FLOATS, SHUFFLES
from npuplan_ascendc.simt.program import WARP, Body, Launch, Operand, Program, Statement, walk, written

INDENT = "    "
WIDTH = 120  # columns of a signature
CALL_WIDTH = 100  # columns of a launch, which the kernel indents further
ATOM = 12  # binds more tightly than any operator
_UNARY = ARITHMETIC["neg"].precedence
_PRODUCT = ARITHMETIC["mul"].precedence
_SUM = ARITHMETIC["add"].precedence
_EQUALITY = ARITHMETIC["eq"].precedence
_HEADERS = {"float16": "asc_fp16.h", "bfloat16": "asc_bf16.h"}
_SUFFIXES = {"int32": "", "uint32": "U", "int64": "L", "uint64": "UL"}
_TAKEN = frozenset(
    "auto bool break case char class const continue default delete do double else enum extern false float for half if "  # noqa: SIM905
    "inline int long max min new operator private public register return short signed sizeof static struct switch "
    "template this true union unsigned using void volatile while blockDim blockIdx gridDim threadIdx warpSize".split()
)


class Text(NamedTuple):
    code: str
    precedence: int = ATOM

    def within(self, precedence: int) -> str:
        return bracketed(self.code, self.precedence, precedence)


def _float_literal(value: float) -> str:
    if math.isnan(value):
        return '__builtin_nanf("")'
    if math.isinf(value):
        return "-__builtin_inff()" if value < 0 else "__builtin_inff()"
    return f"{value!r}f"


def _bare_precedence(kind: str) -> int:
    """The least precedence at which an operand of `kind` needs no brackets.

    Beyond + - * /, and comparisons inside && and ||, nobody remembers C's precedence.
    """
    if ARITHMETIC[kind].precedence >= _SUM:
        return ARITHMETIC[kind].precedence
    if kind in ("and", "or"):
        return _EQUALITY
    return _SUM if kind in COMPARISONS else _UNARY


def _operator(kind: str, args: list[Text]) -> Text:
    sign = ARITHMETIC[kind].cpp
    level = ARITHMETIC[kind].precedence
    if len(args) == 1:
        return Text(sign + args[0].within(ATOM), level)
    if kind == "select":
        condition, then, otherwise = (arg.within(level + 1) for arg in args)
        return Text(f"{condition} ? {then} : {otherwise}", level)
    left, right = args
    least = _bare_precedence(kind)
    return Text(f"{left.within(least)} {sign} {right.within(max(least, level + 1))}", level)


def _literal(operand: Operand) -> Text:
    value, dtype = operand.value, operand.dtype
    if dtype == "bool":
        return Text(str(bool(value)).lower())
    code = _float_literal(value) if dtypes.is_float(dtype) else f"{value}{_SUFFIXES.get(dtype, '')}"
    if dtype != "float32" and dtype not in _SUFFIXES:
        return Text(f"static_cast<{dtypes.CPP[dtype]}>({code})")
    return Text(code, _UNARY if value < 0 else ATOM)


def _pointer(operand: Operand) -> str:
    return f"{'__gm__' if operand.memory == 'GM' else '__ubuf__'} {dtypes.CPP[operand.dtype]}*"


class _Writer:
    """Prints one function. An unnamed value that is used once, with no effect between, is printed where it is used."""

    def __init__(self, program: Program, printer: Printer) -> None:
        self.program = program
        self.printer = printer
        self.uses = Counter(arg for statement in walk(program.body) for arg in statement.args)
        self.uses.update([program.returned] if program.returned else [])
        self.texts: dict[Operand, Text] = {}
        self.taken = set(_TAKEN)

    def name(self, operand: Operand) -> str:
        name = base = operand.name or "value"
        number = 1
        while name in self.taken:
            number += 1
            name = f"{base}{number}"
        self.taken.add(name)
        self.texts[operand] = Text(name)
        if operand.dtype in _HEADERS:
            self.printer.define(f'#include "simt_api/{_HEADERS[operand.dtype]}"')
        return name

    def text(self, operand: Operand) -> Text:
        if operand.kind == "literal":
            return _literal(operand)
        return Text(operand.name) if operand.kind == "builtin" else self.texts[operand]

    def expression(self, statement: Statement) -> Text:
        kind = statement.kind
        args = [self.text(arg) for arg in statement.args]
        codes = [arg.code for arg in args]
        if kind == "declare":
            return args[0]
        if kind == "load":
            return Text(f"{codes[0]}[{codes[1]}]")
        if kind == "cast" and statement.result:
            # The narrow floats convert only through float.
            pair = {statement.result.dtype, statement.args[0].dtype}
            inner = f"static_cast<float>({codes[0]})" if "float32" not in pair and pair & {*NARROW_FLOATS} else codes[0]
            return Text(f"static_cast<{dtypes.CPP[statement.result.dtype]}>({inner})")
        if kind in ARITHMETIC and ARITHMETIC[kind].precedence:
            return _operator(kind, args)
        if kind in ATOMICS:
            codes[:2] = [f"{codes[0]} + {args[1].within(_PRODUCT)}"]
        elif kind in SHUFFLES and statement.args[2].value == WARP:
            codes.pop()
        if statement.callee:
            _Writer(statement.callee, self.printer).define("__simt_callee__ inline")
            function = statement.callee.name
        elif kind in ARITHMETIC:
            function = ARITHMETIC[kind].cpp
        else:
            function = f"asc_{kind}"
        return Text(f"{function}({', '.join(codes)})")

    def _is_inlined(self, body: Body, place: int) -> bool:
        result = body[place].result
        if result is None or result.name or self.uses[result] != 1 or not _pure(body[place]):
            return False
        for later in body[place + 1 :]:
            if result in later.args:
                # A loop's end and step are evaluated on every trip, so they may read nothing that the body changes.
                return later.kind != "for" or self._constant(body, place)
            if not _pure(later):
                return False
        return result is self.program.returned

    def _constant(self, body: Body, place: int) -> bool:
        makers = {each.result: i for i, each in enumerate(body[:place]) if each.result and not each.result.name}
        statement = body[place]
        return statement.kind != "load" and all(
            arg.kind != "variable" and (arg not in makers or self._constant(body, makers[arg]))
            for arg in statement.args
        )

    def block(self, body: Body) -> list[str]:
        lines = []
        for place, statement in enumerate(body):
            if statement.result and self._is_inlined(body, place):
                self.texts[statement.result] = self.expression(statement)
            else:
                lines += self.statement(statement)
        return lines

    def nested(self, head: str, body: Body) -> list[str]:
        return [f"{head} {{", *(INDENT + line for line in self.block(body))]

    def statement(self, statement: Statement) -> list[str]:
        kind = statement.kind
        result = statement.result
        args = [self.text(arg) for arg in statement.args]
        if kind == "if":
            lines = self.nested(f"if ({args[0].code})", statement.body)
            return [*lines, *(self.nested("} else", statement.otherwise) if statement.otherwise else ()), "}"]
        if kind == "for" and result:
            i = self.name(result)
            head = (
                f"{dtypes.CPP[result.dtype]} {i} = {args[0].code}; {i} < {args[1].within(_SUM)}; {i} += {args[2].code}"
            )
            return [*self.nested(f"for ({head})", statement.body), "}"]
        if kind == "forever":
            return [*self.nested("while (true)", statement.body), "}"]
        if kind in ("break", "continue", "return"):
            return [f"{kind};"]
        if kind in ("store", "assign"):
            place = f"[{args[1].code}]" if kind == "store" else ""
            return [f"{args[0].code}{place} = {args[-1].code};"]
        code = self.expression(statement).code
        if result is None or (not self.uses[result] and not _pure(statement)):
            return [f"{code};"]
        const = "" if result.kind == "variable" else "const "
        return [f"{const}{dtypes.CPP[result.dtype]} {self.name(result)} = {code};"]

    def parameter(self, operand: Operand, is_written: bool) -> str:
        if not operand.memory:
            return f"{dtypes.CPP[operand.dtype]} {self.name(operand)}"
        const = "" if is_written else "const "
        return f"{const}{_pointer(operand)} {self.name(operand)}"

    def define(self, qualifiers: str) -> None:
        program = self.program
        stored = written(self.program)
        parameters = [self.parameter(each, each in stored) for each in program.parameters]
        lines = [f"__ubuf__ {dtypes.CPP[each.dtype]} {self.name(each)}[{each.value}];" for each in program.shared]
        lines += self.block(program.body)
        lines += [f"return {self.text(program.returned).code};"] if program.returned else []
        head = f"{qualifiers} {dtypes.CPP[program.returned.dtype] if program.returned else 'void'} {program.name}("
        listed = ", ".join(parameters)
        if len(head + listed) >= WIDTH:
            # A ~ stands for each space inside a parameter, so that lines break only between parameters.
            rows = textwrap.wrap(", ".join(each.replace(" ", "~") for each in parameters), WIDTH - len(INDENT) - 1)
            listed = "".join(f"\n{INDENT}{row}" for row in rows).replace("~", " ")
        summary = re.sub(r"[^ -~]|\\|\?\?", " ", program.summary).strip()  # a backslash would swallow the next line
        comment = f"// {summary}\n" if summary else ""
        body = "".join(f"{INDENT}{line}\n" for line in lines)
        self.printer.define(f"{comment}{head}{listed})\n{{\n{body}}}")


def _pure(statement: Statement) -> bool:
    """Whether it may move. A warp-level call may not: `&&` or `?:` around it would change which lanes are active."""
    return statement.kind in ARITHMETIC or statement.kind in ("cast", "load", "declare")


def cpp(call: Call, printer: Printer) -> str:
    launch: Launch = call.args["launch"]
    program = launch.program
    constant = launch.constant or re.sub(r"(?<=[a-z])(?=[A-Z0-9])", "_", program.name).upper() + "_THREAD_NUM"
    printer.define('#include "simt_api/asc_simt.h"')
    printer.define(f"constexpr uint32_t {constant} = {launch.bound};")
    _Writer(program, printer).define(f"__simt_vf__ __aicore__ __launch_bounds__({constant}) inline")
    threads = constant if launch.shape == (launch.bound,) else ", ".join(map(str, launch.shape))
    args = [f"dim3({threads})"]
    for own, name in zip(program.parameters, ARGUMENTS, strict=False):
        given = call.args[name]
        if isinstance(given, View):
            args.append(f"({_pointer(own)}){printer(given)}.GetPhyAddr()")
        else:
            args.append(rules.cast(printer, own.dtype, given))
    line = f"asc_vf_call<{program.name}>({', '.join(args)});"
    if len(line) <= CALL_WIDTH:
        return line
    return f"asc_vf_call<{program.name}>(\n{INDENT}" + f",\n{INDENT}".join(args) + ");"
