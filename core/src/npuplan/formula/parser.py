"""The text of `--expr`. It is parsed into a tree and walked; nothing in it is ever executed."""

import ast
import functools
import inspect
import keyword
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from npuplan.errors import InputError, unknown
from npuplan.formula.functions import FUNCTIONS, MOVES, pointwise, shown, tensor
from npuplan.ir import dtypes, graph, promotion

# Both limits are our own choice. They keep the parser far from Python's recursion limit.
MAX_LENGTH = 4096  # characters
MAX_DEPTH = 100  # levels of nesting in one statement
_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
}
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_METHODS = ("reshape", "transpose", "swapaxes", "astype")
_INDENT = re.compile(r"^ +", re.MULTILINE)
_OTHER_SPACES = re.compile(r"[^\S\n]+")

Term = Callable[[Mapping[str, Any]], Any]  # from the values of the names to its own


class Formula(NamedTuple):
    inputs: tuple[str, ...]  # in the order of their first use
    function: Callable[..., Any]  # over tensors
    multiplies_or_moves: bool  # False if it has only pointwise steps and reductions


class _Assignment(NamedTuple):
    names: tuple[str, ...]
    unpacks: bool
    term: Term

    def values(self, known: Mapping[str, Any]) -> dict[str, Any]:
        value = self.term(known)
        if not self.unpacks:
            return dict.fromkeys(self.names, value)
        if not isinstance(value, tuple) or len(value) != len(self.names):
            given = len(value) if isinstance(value, tuple) else 1
            raise InputError(f"{', '.join(self.names)} take {len(self.names)} values, not {given}")
        return dict(zip(self.names, value, strict=True))


def is_input_name(name: str) -> bool:
    return name.isascii() and not (name in _CONSTANTS or name in dtypes.BITS or keyword.iskeyword(name))


def _subscript(x: Any, key: Any) -> Any:
    if not isinstance(x, tuple):
        return tensor(x)[key]
    if type(key) is not int or not -len(x) <= key < len(x):
        raise InputError(f"a list of {len(x)} is indexed with {shown(key)}; use 0 to {len(x) - 1}")
    return x[key]


def _floor_quotient(dividend: Any, divisor: Any) -> int:
    if type(dividend) is not int or type(divisor) is not int or divisor == 0:
        raise InputError("// divides whole numbers that are known, as in x.shape[-1] // 2; for tensors, write /")
    return dividend // divisor


def _items(*values: Any) -> tuple[Any, ...]:
    if any(isinstance(each, tuple) for each in values):
        raise InputError("a list cannot hold a list")
    return values


class _Reader:
    """Turns the statements into terms, and notes the names that they mention."""

    def __init__(self) -> None:
        self.inputs: dict[str, None] = {}
        self.assigned: set[str] = set()
        self.multiplies_or_moves = False

    def assignment(self, statement: ast.stmt) -> _Assignment:
        match statement:
            case ast.Assign([ast.Tuple(elts=targets)], value):
                unpacks = True
            case ast.Assign(targets, value):
                unpacks = False
            case _:
                raise InputError("each statement but the last must be an assignment, as in h = x * x; h + 1")
        term = self.term(value, 0)
        names = tuple(target.id for target in targets if isinstance(target, ast.Name) and is_input_name(target.id))
        if len(names) != len(targets):
            raise InputError("assign only to plain names that are no constant or dtype, as in h = x * x; h + 1")
        self.assigned.update(names)
        return _Assignment(names, unpacks, term)

    def term(self, node: ast.expr | None, depth: int) -> Term:
        if depth > MAX_DEPTH:
            raise InputError(f"the expression nests deeper than the limit of {MAX_DEPTH}")
        applied = functools.partial(self._applied, depth)
        match node:
            case None:  # a bound that a slice leaves out
                return lambda _: None
            case ast.Constant(value=value) if isinstance(value, int | float | str | None) or value is Ellipsis:
                constant = promotion.plain(value) if isinstance(value, int) else value
                return lambda _: constant
            case ast.Name(id=name) if name in _CONSTANTS or name in dtypes.BITS:
                return lambda _: _CONSTANTS.get(name, name)
            case ast.Name(id=name) if name.isascii():
                if name not in self.assigned:
                    self.inputs[name] = None
                return lambda known: known[name]
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return applied(_items, items)
            case ast.Slice(lower, upper, step):
                return applied(slice, [lower, upper, step])
            case ast.Subscript(_, ast.List()):
                raise InputError("a list cannot be an index; give the indices as an input tensor")
            case ast.Subscript(x, key):
                self.multiplies_or_moves = True
                return applied(_subscript, [x, key])
            case ast.BinOp(left, ast.MatMult(), right):
                self.multiplies_or_moves = True
                return applied(graph.matmul, [left, right])
            case ast.Attribute(x, "T" | "mT" as name):
                self.multiplies_or_moves = True
                return applied(lambda matrices: getattr(tensor(matrices), name), [x])
            case ast.Attribute(x, "shape"):
                return applied(lambda each: tensor(each).shape, [x])
            case ast.BinOp(left, ast.FloorDiv(), right):
                return applied(_floor_quotient, [left, right])
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
                return applied(functools.partial(pointwise, _OPERATORS[type(op)]), [left, right])
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return applied(functools.partial(pointwise, _OPERATORS[type(sign)]), [operand])
            case ast.Call(ast.Name(id=name), args, keywords):
                return self._call(name, args, keywords, depth)
            case ast.Call(ast.Attribute(x, name), args, keywords):
                return self._method(x, name, args, keywords, depth)
        is_caret = isinstance(getattr(node, "op", None), ast.BitXor)
        hint = "write ** for a power" if is_caret else "use + - * / ** @, .T, indexing, comparisons and calls"
        raise InputError(
            f"cannot use the {type(node).__name__} at column {node.col_offset + 1} of the expression; {hint}"
        )

    def _applied(
        self, depth: int, function: Callable[..., Any], args: Sequence[ast.expr | None], /, **keywords: ast.expr
    ) -> Term:
        terms = [self.term(each, depth + 1) for each in args]
        named = {name: self.term(each, depth + 1) for name, each in keywords.items()}
        return lambda known: function(
            *[term(known) for term in terms], **{name: term(known) for name, term in named.items()}
        )

    def _call(self, name: str, args: Sequence[ast.expr], keywords: Sequence[ast.keyword], depth: int) -> Term:
        if name not in FUNCTIONS:
            raise InputError(unknown("function", name, FUNCTIONS))
        signature = inspect.signature(FUNCTIONS[name])
        named = {str(each.arg): each.value for each in keywords}
        try:
            signature.bind(*args, **named)
        except TypeError:
            raise InputError(f"{name} takes ({', '.join(signature.parameters)})") from None
        self.multiplies_or_moves |= name in MOVES
        return self._applied(depth, FUNCTIONS[name], args, **named)

    def _method(
        self, x: ast.expr, name: str, args: Sequence[ast.expr], keywords: Sequence[ast.keyword], depth: int
    ) -> Term:
        if (isinstance(x, ast.Name) and x.id in ("np", "numpy", "torch")) or name not in _METHODS:
            fix = f"write {name}(x, ...)" if name in FUNCTIONS else f"the methods are {', '.join(_METHODS)}"
            raise InputError(f"cannot use the Call of .{name:.40} at column {x.col_offset + 1}; {fix}")
        if name in ("reshape", "transpose") and len(args) > 1:  # numpy's methods take the numbers one by one too
            args = [ast.Tuple(list(args))]
        return self._call("cast" if name == "astype" else name, [x, *args], keywords, depth)


def _statements(text: str) -> list[ast.stmt]:
    """Lines are statements if they can be read so, with assignments first. If not, they are one wrapped line."""
    lines = _INDENT.sub("", _OTHER_SPACES.sub(" ", text))
    if "\n" in lines.strip():
        try:
            statements = ast.parse(lines).body
            if all(isinstance(each, ast.Assign) for each in statements[:-1]):
                return statements
        except SyntaxError:
            pass
    uncommented = (line.partition("#")[0] for line in lines.splitlines())
    return ast.parse(" ".join(" ".join(uncommented).split())).body


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise InputError(f"the expression is longer than the limit of {MAX_LENGTH} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = _statements(text)
    except (SyntaxError, ValueError) as error:
        place = f" at column {error.offset}" if isinstance(error, SyntaxError) and error.offset else ""
        raise InputError(f"cannot read the expression{place}: {error.args[0]}; write it as in Python") from None
    except (RecursionError, MemoryError):
        raise InputError(f"the expression nests deeper than the limit of {MAX_DEPTH}") from None
    if not statements or not isinstance(statements[-1], ast.Expr):
        raise InputError("cannot read the expression: it must end with its result, as in h = x * x; h + 1")
    reader = _Reader()
    assignments = [reader.assignment(each) for each in statements[:-1]]
    result = reader.term(statements[-1].value, 0)
    inputs = tuple(reader.inputs)
    if not inputs:
        raise InputError("the expression mentions no tensor; name its inputs, as in x * sigmoid(x)")

    def function(*values: graph.Value) -> Any:
        known = dict(zip(inputs, values, strict=True))
        for assignment in assignments:
            known.update(assignment.values(known))
        return result(known)

    return Formula(inputs, function, reader.multiplies_or_moves)
