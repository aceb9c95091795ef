"""Expressions as C++: in int64 and float on a core, and in double on the host, as the planner's own search has them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from npuplan import UnsupportedError
from npuplan.expr import CONDITIONS, OPERATIONS, Expr, Num, Precedence, bracketed, is_real, terms_of

CHOICE = Precedence.CHOICE
OR = Precedence.OR
AND = Precedence.AND
COMPARISON = Precedence.COMPARISON
SUM = Precedence.SUM
PRODUCT = Precedence.PRODUCT
UNARY = Precedence.UNARY
ATOM = Precedence.ATOM

_SWAPPED = {"<": ">", "<=": ">=", "==": "=="}  # the same comparison, with its operands swapped
_NEGATED = {"<": ">=", "<=": ">", "==": "!="}
_ROUNDINGS = {"floordiv": "Floor", "ceildiv": "Ceil"}  # of a quotient that is already taken
_INT32_LIMIT = 2**31  # the least size that int does not hold
_UINT32_MAX = 2**32 - 1
_INT64_LIMIT = 2**63
_FLOAT32_OVERFLOW = 2**128 - 2**103  # the least value that rounds to infinity: half a unit above the largest float


class Text(NamedTuple):
    code: str
    precedence: int = ATOM
    floating: bool = False  # its C++ type

    def within(self, precedence: int) -> str:
        return bracketed(self.code, self.precedence, precedence)


def variable_name(variable: Expr) -> str:
    name: str = variable.args[0]
    return name


def _call(name: str, *arguments: Text, floating: bool) -> Text:
    return Text(f"{name}({', '.join(each.code for each in arguments)})", ATOM, floating)


class Printer:
    """What the two dialects share. `operand` is the one place where a subclass names a node instead of printing it."""

    def literal(self, value: float) -> Text:
        raise NotImplementedError

    def operand(self, value: Num) -> Text:
        raise NotImplementedError

    def floated(self, text: Text) -> Text:
        raise NotImplementedError

    def rounded(self, node: Expr) -> Text:
        """A floordiv, ceildiv, mod, log2 or pow."""
        raise NotImplementedError

    def extreme(self, name: str, a: Text, b: Text) -> Text:
        return _call(name, a, b, floating=True)

    def number(self, value: Num) -> Text:
        """An operand of arithmetic or of a comparison."""
        return self.operand(value)

    def printed(self, node: Expr) -> Text:
        """The node's own operation, on its operands."""
        if node.op == "sum":
            return self._sum(node)
        operation = OPERATIONS[node.op]
        if node.op == "mul":
            left, right = node.args
            return self._aligned(left, right) or self._aligned(right, left) or self._times(left, right)
        if node.op == "div":
            dividend, divisor = map(self.number, node.args)
            if not divisor.floating:
                dividend = self.floated(dividend)
            return Text(f"{dividend.within(PRODUCT)} / {divisor.within(UNARY)}", PRODUCT, floating=True)
        if node.op == "where":
            return self._choice(node)
        if node.op in ("and", "or"):
            parts = map(self.test, node.args)
            codes = (
                each.code if each.precedence == operation.precedence else each.within(COMPARISON) for each in parts
            )
            return Text(f" {operation.cpp} ".join(codes), operation.precedence)
        if operation.precedence is COMPARISON:
            return self._comparison(node, negated=False)
        if node.op in ("min", "max"):
            return self.extreme(operation.cpp, *map(self.number, node.args))
        return self.rounded(node)

    def _choice(self, node: Expr) -> Text:
        condition = self.test(node.args[0])
        then, otherwise = (self._arm(arm, node) for arm in node.args[1:])
        code = f"{condition.within(OR)} ? {then.within(OR)} : {otherwise.code}"
        return Text(code, CHOICE, then.floating or otherwise.floating)

    def _arm(self, value: Num, choice: Expr) -> Text:
        return self.number(value) if choice.real else self.operand(value)

    def test(self, value: Num) -> Text:
        """A value that is used for its truth."""
        text = self.operand(value)
        if not isinstance(value, Expr):
            return Text("true" if value else "false")
        return text if value.op in (*CONDITIONS, "var") else Text(f"{text.within(SUM)} != 0", COMPARISON)

    def _comparison(self, node: Expr, negated: bool) -> Text:
        a, b = node.args
        sign = OPERATIONS[node.op].cpp
        if node.op == "eq" and b == 0 and isinstance(a, Expr) and a.op in CONDITIONS and not negated:
            if OPERATIONS[a.op].precedence is COMPARISON:
                return self._comparison(a, negated=True)
            return Text(f"!{self.operand(a).within(ATOM)}", UNARY)
        if negated:
            sign = _NEGATED[sign]
        elif not isinstance(a, Expr):
            a, b = b, a
            sign = _SWAPPED[sign]
        return Text(f"{self.number(a).within(SUM)} {sign} {self.number(b).within(SUM)}", COMPARISON)

    def _aligned(self, quotient: Expr, unit: Num) -> Text | None:
        if quotient.op not in ("ceildiv", "floordiv") or quotient.args[1] != unit or unit == 1:
            return None
        if not self.aligns(quotient):
            return None
        a, b = map(self.operand, quotient.args)
        return _call("AlignUp" if quotient.op == "ceildiv" else "AlignDown", a, b, floating=a.floating or b.floating)

    def aligns(self, quotient: Expr) -> bool:
        """Whether a quotient times its divisor may be printed as one alignment."""
        raise NotImplementedError

    def _times(self, left: Num, right: Num) -> Text:
        a = self.number(left)
        b = self.number(right)
        # Only whole factors may regroup, and only where none is a quotient.
        regroups = not is_real(left) and not is_real(right) and not any(sign in b.code for sign in "/%")
        code = f"{a.within(PRODUCT)} * {b.within(PRODUCT if regroups else UNARY)}"
        return Text(code, PRODUCT, a.floating or b.floating)

    def _term(self, weight: float, term: Expr) -> Text:
        if weight == 1:
            return self.number(term)
        divisor = 1 / weight
        mantissa, _exponent = math.frexp(divisor)
        is_power_of_two = mantissa == 0.5
        if isinstance(weight, float) and is_power_of_two and 1 < divisor < _INT32_LIMIT:
            return Text(f"{self.floated(self.number(term)).within(PRODUCT)} / {int(divisor)}", PRODUCT, floating=True)
        return self._aligned(term, weight) or self._times(term, weight)

    def _sum(self, node: Expr) -> Text:
        """What is added comes before what is subtracted."""
        added: list[Text] = []
        subtracted: list[Text] = []
        for weight, term in terms_of(node):
            (subtracted if weight < 0 else added).append(self._term(abs(weight), term))
        constant = node.args[0]
        if constant:
            (subtracted if constant < 0 else added).append(self.literal(abs(constant)))
        floating = any(text.floating for text in (*added, *subtracted))
        if added:
            first = added.pop(0)
        else:
            negated = subtracted.pop(0)
            first = Text(f"-{negated.within(ATOM)}", UNARY, negated.floating)
        if not added and not subtracted:
            return first
        code = first.within(SUM)
        code += "".join(f" + {text.within(PRODUCT)}" for text in added)
        code += "".join(f" - {text.within(PRODUCT)}" for text in subtracted)
        return Text(code, SUM, floating)


class HostPrinter(Printer):
    """Every variable is a double, so nothing overflows or traps, and whole numbers are exact up to 2^53."""

    def __init__(self, variable: Callable[[str], str]) -> None:
        self.variable = variable

    def literal(self, value: float) -> Text:
        if math.isnan(value):
            return Text("NAN", UNARY, floating=True)
        if math.isinf(value):
            return Text("-HUGE_VAL" if value < 0 else "HUGE_VAL", UNARY, floating=True)
        whole = isinstance(value, int) and abs(value) < _INT64_LIMIT
        return Text(repr(int(value) if whole else float(value)), UNARY if value < 0 else ATOM, not whole)

    def operand(self, value: Num) -> Text:
        if not isinstance(value, Expr):
            return self.literal(value)
        return (
            Text(self.variable(variable_name(value)), ATOM, floating=True) if value.op == "var" else self.printed(value)
        )

    def floated(self, text: Text) -> Text:
        if text.floating:
            return text
        return Text(
            f"{text.code}.0" if text.code.isdigit() else f"static_cast<double>({text.code})", ATOM, floating=True
        )

    def _times(self, left: Num, right: Num) -> Text:
        product = super()._times(left, right)
        if product.floating:
            return product
        return Text(
            f"{self.floated(self.operand(left)).code} * {self.operand(right).within(UNARY)}", PRODUCT, floating=True
        )

    def _term(self, weight: float, term: Expr) -> Text:
        """A choice between two literals is an int, which a sum could overflow."""
        return self.floated(super()._term(weight, term))

    def aligns(self, quotient: Expr) -> bool:
        return True

    def _aligned(self, quotient: Expr, unit: Num) -> Text | None:
        text = super()._aligned(quotient, unit)
        return text and text._replace(floating=True)

    def rounded(self, node: Expr) -> Text:
        operands = [*map(self.operand, node.args)]
        if node.op in _ROUNDINGS and node.args[1] == 1:
            return _call(_ROUNDINGS[node.op], operands[0], floating=True)
        return _call(OPERATIONS[node.op].cpp, *operands, floating=True)


@dataclass(frozen=True)
class CorePrinter(Printer):
    """A core's scalar unit computes in int64 and float."""

    variable: Callable[[str], str]
    decide: Callable[[Num], Num]  # gives a number for a value that is already known
    signed: Callable[[str], bool]  # whether a variable may be negative
    lets: Mapping[Num, Expr]  # the variables in scope, by their values
    derive: Callable[[str, Expr, Num], str | None]  # a name for AlignUp or CeilDiv of a value, if it has one

    def _aligned(self, quotient: Expr, unit: Num) -> Text | None:
        if quotient.op in ("ceildiv", "floordiv") and quotient.args[1] == unit and quotient * unit in self.lets:
            return self.operand(quotient * unit)
        aligns_up = quotient.op == "ceildiv" and quotient.args[1] == unit != 1
        derived = self._derived("AlignUp", quotient) if aligns_up else None
        return derived or super()._aligned(quotient, unit)

    def _derived(self, function: str, quotient: Expr) -> Text | None:
        value, unit = quotient.args
        name = self.derive(function, value, unit) if isinstance(value, Expr) and self.aligns(quotient) else None
        return Text(name) if name else None

    def _term(self, weight: float, term: Expr) -> Text:
        """The expression type multiplies an alignment's unit out; here it is put back."""
        if not isinstance(weight, int) or term.real:
            return super()._term(weight, term)
        factors = _factors(term)
        for i, factor in enumerate(factors):
            unit = factor.args[1] if factor.op == "ceildiv" else None
            divides_weight = isinstance(unit, int) and unit > 1 and weight % unit == 0
            aligned = self._aligned(factor, factor.args[1]) if divides_weight else None
            if aligned:
                texts = [aligned if i == j else self.number(other) for j, other in enumerate(factors)]
                codes = [text.within(UNARY) for text in texts]
                if weight > factor.args[1]:
                    codes.append(str(weight // factor.args[1]))
                return Text(" * ".join(codes), PRODUCT if len(codes) > 1 else ATOM)
        return super()._term(weight, term)

    def literal(self, value: float) -> Text:
        code = _int64_literal(value) if isinstance(value, int) else _float_literal(value)
        return Text(code, UNARY if code.startswith("-") else ATOM, not isinstance(value, int))

    def operand(self, value: Num) -> Text:
        if not isinstance(value, Expr):
            return self.literal(value)
        value = self.lets.get(value, value)
        if value.op == "var":
            return Text(self.variable(variable_name(value)), ATOM, value.real)
        arm = self._decided_arm(value) if value.op == "where" else None
        text = self.printed(value) if arm is None else self._arm(arm, value)
        return self.floated(text) if value.real else text

    def _decided_arm(self, choice: Expr) -> Num | None:
        """The arm that a "where" takes, if its condition is known already."""
        condition, then, otherwise = choice.args
        known = self.decide(condition)
        if isinstance(known, Expr):
            return None
        arm: Num = then if known else otherwise
        return arm

    def number(self, value: Num) -> Text:
        """C++ would do arithmetic on an int in 32 bits, and the vendor's compiler cannot turn a bool into a float."""
        if isinstance(value, int) and value == _UINT32_MAX:  # the other operand is 64 bits wide
            return Text("UINT32_MAX")
        text = self.operand(value)
        if isinstance(value, Expr) and self._is_narrow(value):
            return Text(f"int64_t{{{text.code}}}")
        return text

    def _is_narrow(self, value: Num) -> bool:
        """Whether its C++ type may be bool or int."""
        if not isinstance(value, Expr):
            return isinstance(value, int)
        if value in self.lets or value.real:
            return False
        if value.op != "where":
            return value.op in CONDITIONS
        arm = self._decided_arm(value)
        return all(map(self._is_narrow, value.args[1:])) if arm is None else self._is_narrow(arm)

    def floated(self, text: Text) -> Text:
        if text.floating:
            return text
        return Text(
            f"{text.code}.0f" if text.code.isdigit() else f"static_cast<float>({text.code})", ATOM, floating=True
        )

    def extreme(self, name: str, a: Text, b: Text) -> Text:
        floating = a.floating or b.floating
        return _call(f"{name}Float" if floating else name, a, b, floating=floating)

    def aligns(self, quotient: Expr) -> bool:
        return not any(map(is_real, quotient.args))

    def may_be_negative(self, value: Num) -> bool:
        if not isinstance(value, Expr):
            return value < 0
        if value.op == "var":
            return self.signed(variable_name(value))
        if value.op in ("mod", *CONDITIONS) or (value.op == "log2" and not is_real(value.args[0])):
            return False
        if value.op == "sum" and _is_padding(value):
            return False
        operands = value.args[1:] if value.op == "where" else value.args
        if value.op == "max":
            return all(map(self.may_be_negative, operands))
        return any(map(self.may_be_negative, operands))

    def rounded(self, node: Expr) -> Text:
        inner = node.args[0]
        if node.op in _ROUNDINGS and node.args[1] == 1 and isinstance(inner, Expr) and not is_real(inner.args[-1]):
            if inner.op == "log2":
                return _call(f"{_ROUNDINGS[node.op]}Log2", self.operand(inner.args[0]), floating=False)
            if inner.op == "pow" and inner.args[0] == 2 and not self.may_be_negative(inner.args[1]):
                return Text(f"int64_t{{1}} << {self.operand(inner.args[1]).within(ATOM)}", OR)
        if node.op in ("log2", "pow") or (node.op == "mod" and node.real):
            known = self.decide(node)
            if isinstance(known, Expr):
                raise UnsupportedError(f"a core's scalar unit has no {node.op} of floats; make the value a size")
            return self.literal(known)
        derived = self._derived("CeilDiv", node) if node.op == "ceildiv" else None
        if derived:
            return derived
        a, b = map(self.number, node.args)
        if a.floating or b.floating:
            quotient = a if node.args[1] == 1 else Text(f"{a.within(PRODUCT)} / {b.within(UNARY)}")
            return _call(_ROUNDINGS[node.op], quotient, floating=False)
        # C++ rounds towards zero, which is down only where nothing is negative.
        if node.op == "ceildiv" or self.may_be_negative(node.args[0]):
            return _call(OPERATIONS[node.op].cpp, a, b, floating=False)
        return Text(f"{a.within(PRODUCT)} {'%' if node.op == 'mod' else '/'} {b.within(UNARY)}", PRODUCT)


def _factors(node: Expr) -> list[Expr]:
    return [each for operand in node.args for each in _factors(operand)] if node.op == "mul" else [node]


def _is_padding(total: Expr) -> bool:
    """Whether it is AlignUp(n, unit) - n."""
    match total.args:
        case (0, unit, quotient, -1, term):
            return bool(quotient.op == "ceildiv" and quotient.args == (term, unit))
    return False


def _int64_literal(value: int) -> str:
    if value == -_INT64_LIMIT:
        return "INT64_MIN"  # C++ would negate a literal that int64 does not hold
    return f"{int(value)}ULL" if value >= _INT64_LIMIT else str(int(value))


def _float_literal(value: float) -> str:
    """The shortest literal of the nearest float."""
    if math.isnan(value):
        return '__builtin_nanf("")'
    size = abs(float(value))
    code = "__builtin_inff()" if size >= _FLOAT32_OVERFLOW else f"{np.float32(size)!s}f"
    return f"-{code}" if math.copysign(1, value) < 0 else code
