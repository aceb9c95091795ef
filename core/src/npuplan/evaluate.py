"""Turns expressions into one straight-line Python function, over numbers or over numpy arrays of candidates."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from npuplan.expr import CONDITIONS, Expr, Num, nodes

Function = Callable[[Mapping[str, Any]], tuple[Any, ...]]

# op: (on numbers, on float64 arrays). numpy's own // and % on floats are several times slower than floor(a / b).
_SOURCE = {
    "add": ("{0} + {1}", "{0} + {1}"),
    "mul": ("{0} * {1}", "{0} * {1}"),
    "div": ("{0} / {1}", "{0} / {1}"),
    "floordiv": ("int({0} // {1})", "floor({0} / {1})"),
    "ceildiv": ("-int(-{0} // {1})", "ceil({0} / {1})"),
    "mod": ("{0} % {1}", "{0} - floor({0} / {1}) * {1}"),
    "min": ("{0} if {0} < {1} else {1}", "minimum({0}, {1})"),
    "max": ("{0} if {0} > {1} else {1}", "maximum({0}, {1})"),
    "lt": ("{0} < {1}", "{0} < {1}"),
    "le": ("{0} <= {1}", "{0} <= {1}"),
    "eq": ("{0} == {1}", "{0} == {1}"),
    "and": ("bool({0} and {1})", "logical_and({0}, {1})"),
    "or": ("bool({0} or {1})", "logical_or({0}, {1})"),
    "where": ("{1} if {0} else {2}", "where({0}, {1}, {2})"),
    "log2": ("scalar_log2({0})", "log2({0})"),
    "pow": ("float({0}) ** {1}", "power({0}, {1}, dtype=float)"),
}
_NAMES = ("floor", "ceil", "minimum", "maximum", "logical_and", "logical_or", "where", "log2", "power")
_SCOPE = {name: getattr(np, name) for name in _NAMES} | {"scalar_log2": math.log2, "inf": math.inf, "nan": math.nan}


def compile_exprs(outputs: Sequence[Num], arrays: Collection[str] = ()) -> Function:
    """A function from variables' values to `outputs`.

    The variables in `arrays` are float64 arrays; whatever does not depend on them is computed in plain Python.
    Both arms of a `where` are evaluated, so neither may divide by zero.
    """
    lines: dict[str, str] = {}
    wide: set[str] = set()
    names: dict[Expr, str] = {}

    def assign(text: str, is_wide: bool) -> str:
        name = lines.setdefault(text, f"v{len(lines)}")
        if is_wide:
            wide.add(name)
        return name

    def emit(op: str, *operands: str) -> str:
        is_wide = not wide.isdisjoint(operands)
        if op in ("add", "mul", "min", "max"):
            operands = tuple(sorted(operands))
        text = _SOURCE[op][is_wide].format(*operands)
        if is_wide and operands[-1] == "(1)" and op in ("floordiv", "ceildiv"):
            text = text.replace(" / (1)", "")
        return assign(text, is_wide)

    def text_of(value: Num) -> str:
        return names[value] if isinstance(value, Expr) else f"({value if isinstance(value, int) else float(value)!r})"

    for node in nodes(outputs):
        if node.op == "var":
            names[node] = assign(f"values[{node.args[0]!r}]", node.args[0] in arrays)
        elif node.op == "sum":
            # numpy adds booleans as `or`, so a condition is always multiplied out.
            terms = [
                names[term] if weight == 1 and term.op not in CONDITIONS else emit("mul", text_of(weight), names[term])
                for weight, term in zip(node.args[1::2], node.args[2::2], strict=True)
            ]
            first, *rest = sorted(terms + [text_of(node.args[0])] * bool(node.args[0]), key=wide.__contains__)
            for term in rest:
                first = emit("add", first, term)
            names[node] = first
        else:
            names[node] = emit(node.op, *map(text_of, node.args))
    body = "".join(f"    {name} = {text}\n" for text, name in lines.items())
    scope = dict(_SCOPE)
    exec(f"def run(values):\n{body}    return ({''.join(text_of(value) + ',' for value in outputs)})", scope)
    return scope["run"]  # type: ignore[no-any-return]
