"""The text of `--expr`. It is parsed into a tree and walked; nothing in it is ever executed."""

import ast
import functools
import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from npuplan import InputError, dtypes, graph
from npuplan.errors import unknown
from npuplan.graph import Value
from npuplan_ascendc.fusion.reference import POINTWISE

MAX_LENGTH = 4096
MAX_DEPTH = 100
_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "pow", ast.USub: "neg", ast.UAdd: "pos",
    ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne",
}  # fmt: skip
_CONSTANTS = {"pi": math.pi, "inf": math.inf}


def _pointwise(kind: str, *operands: Any) -> Any:
    """One step, or a number if every operand is one."""
    if not all(isinstance(each, Value | int | float) for each in operands):
        raise InputError(f"{kind} takes tensors and numbers")
    if kind == "pos":
        return operands[0]
    if any(isinstance(each, Value) for each in operands):
        return graph.power(*operands) if kind == "pow" else graph.elementwise(kind, *operands)
    with np.errstate(all="ignore"):
        value = float(POINTWISE[kind](*map(float, operands)))
    if math.isnan(value):
        raise InputError(f"{kind} of {', '.join(map(str, operands))} is not a number")
    whole = (
        all(isinstance(each, int) for each in operands) and kind != "div" and value.is_integer() and abs(value) < 2**53
    )
    return int(value) if whole else value


def _tensor(x: Any) -> Value:
    if not isinstance(x, Value):
        raise InputError(f"expected a tensor, not {x!r}")
    return x


def _reduction(kind: str) -> Callable[..., Value]:
    def reduce(x: Any, axis: Any = -1, keepdims: Any = True) -> Value:
        axes = range(len(_tensor(x).shape)) if axis is None else axis if isinstance(axis, tuple) else (axis,)
        if not all(type(each) is int for each in axes) or not isinstance(keepdims, bool):
            raise InputError(f"write {kind}(x, axis=-1) or {kind}(x, axis=(0, 2), keepdims=False)")
        return graph.reduce(kind, _tensor(x), axes, keepdims)

    return reduce


def _extreme(kind: str) -> Callable[..., Any]:
    def either(x: Any, other: Any = None, /, *, axis: Any = -1, keepdims: Any = True) -> Any:
        if type(other) is int:
            raise InputError(
                f"{kind}(x, {other}) is ambiguous; write {kind}imum(x, {other}) or {kind}(x, axis={other})"
            )
        return _reduction(kind)(x, axis, keepdims) if other is None else _pointwise(kind, x, other)

    return either


def _softmax(x: Any, axis: Any = -1) -> Value:
    grown: Value = graph.exp(_tensor(x) - _reduction("max")(x, axis))
    return grown / _reduction("sum")(grown, axis)


def _unary(kind: str) -> Callable[[Any], Any]:
    return lambda x: _pointwise(kind, x)


_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{
        kind: _unary(kind)
        for kind in ("abs", "exp", "log", "sqrt", "rsqrt", "relu", "sigmoid", "tanh", "erf", "sin", "cos")
    },
    "round": _unary("rint"),
    "square": lambda x: _pointwise("mul", x, x),
    "silu": lambda x: _pointwise("mul", x, _pointwise("sigmoid", x)),
    "gelu": lambda x: _tensor(x) * 0.5 * (graph.erf(x * math.sqrt(0.5)) + 1.0),
    "pow": lambda x, exponent: _pointwise("pow", x, exponent),
    "maximum": lambda a, b: _pointwise("max", a, b),
    "minimum": lambda a, b: _pointwise("min", a, b),
    "clip": lambda x, low, high: _pointwise("min", _pointwise("max", x, low), high),
    "where": lambda condition, a, b: _pointwise("where", _tensor(condition), a, b),
    "cast": lambda x, dtype: _tensor(x).astype(dtypes.canonical(dtype)),
    "sum": _reduction("sum"),
    "mean": _reduction("mean"),
    "max": _extreme("max"),
    "min": _extreme("min"),
    "softmax": _softmax,
}
Term = Callable[[Mapping[str, Value]], Any]


def _term(node: ast.expr, names: dict[str, None], depth: int) -> Term:
    """What `node` does to the inputs; `names` collects the inputs that it mentions."""
    if depth > MAX_DEPTH:
        raise InputError(f"the expression nests deeper than the limit of {MAX_DEPTH}")

    def applied(function: Callable[..., Any], *args: ast.expr, **keywords: ast.expr) -> Term:
        terms = [_term(each, names, depth + 1) for each in args]
        named = {name: _term(each, names, depth + 1) for name, each in keywords.items()}
        return lambda inputs: function(
            *[term(inputs) for term in terms], **{n: term(inputs) for n, term in named.items()}
        )

    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            if isinstance(value, int) and abs(value) >= 2**63:
                raise InputError("an integer in the expression needs more than 64 bits; write it as a float")
            return lambda _: value
        case ast.Name(id=name) if name in _CONSTANTS or name in dtypes.BITS:
            return lambda _: _CONSTANTS.get(name, name)
        case ast.Name(id=name) if name.isascii():
            names[name] = None
            return lambda inputs: inputs[name]
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return applied(lambda *values: values, *items)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return applied(functools.partial(_pointwise, _OPERATORS[type(op)]), left, right)
        case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
            return applied(functools.partial(_pointwise, _OPERATORS[type(sign)]), operand)
        case ast.Call(ast.Name(id=name), args, keywords):
            if name not in _FUNCTIONS:
                raise InputError(unknown("function", name, _FUNCTIONS))
            signature, named = inspect.signature(_FUNCTIONS[name]), {str(each.arg): each.value for each in keywords}
            try:
                signature.bind(*args, **named)
            except TypeError:
                raise InputError(f"{name} takes ({', '.join(signature.parameters)})") from None
            return applied(_FUNCTIONS[name], *args, **named)
    hint = (
        "write ** for a power"
        if isinstance(getattr(node, "op", None), ast.BitXor)
        else "use + - * / **, comparisons and calls"
    )
    raise InputError(f"cannot use the {type(node).__name__} at column {node.col_offset + 1} of the expression; {hint}")


@functools.lru_cache(maxsize=256)
def parse(text: str) -> tuple[tuple[str, ...], Callable[..., Any]]:
    """The formula's input names, in order of first use, and the function over tensors that it spells."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression is longer than the limit of {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, ValueError) as error:
        place = f" at column {error.offset}" if isinstance(error, SyntaxError) and error.offset else ""
        raise InputError(f"cannot read the expression{place}: {error.args[0]}; write it as in Python") from None
    except (RecursionError, MemoryError):
        raise InputError(f"the expression nests deeper than the limit of {MAX_DEPTH}") from None
    names: dict[str, None] = {}
    term = _term(tree.body, names, 0)
    if not names:
        raise InputError("the expression mentions no tensor; name its inputs, as in x * sigmoid(x)")
    return tuple(names), lambda *values: term(dict(zip(names, values, strict=True)))
