"""Graph steps as calls that the architecture has, in dtypes that it has."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npuplan import dtypes, primitives
from npuplan.errors import UnsupportedError
from npuplan.expr import Expr, var
from npuplan.graph import UNROUNDED, Step, needed
from npuplan.hardware import Arch
from npuplan.primitives import COMPARISONS, CONSTANTS
from npuplan_ascendc.lowering import int64
from npuplan_ascendc.lowering.functions import FUNCTIONS, PHASES, sine
from npuplan_ascendc.lowering.int64 import Pair
from npuplan_ascendc.lowering.ranges import within_int32
from npuplan_ascendc.lowering.tape import Operand, Tape, Temp, holds, least, wrapped

_BINARY = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min"}
_UNARY = {"exp": "Exp", "log": "Ln", "sqrt": "Sqrt", "abs": "Abs", "relu": "Relu"}
POINTWISE = frozenset({*_BINARY, *_UNARY, *FUNCTIONS, *PHASES, *COMPARISONS, "neg", "where", "cast", "fill"})
POINTWISE |= CONSTANTS
_SAME_BITS = {"int16": "float16", "int32": "float32"}  # the float that a Select moves in place of an integer
_ON_BOOLEANS = {"Add": "Max", "Mul": "Min"}  # or, and
_NEGATED = ("ne", "lt", "gt")  # the comparisons that hold where a test of equality fails


class Mask(NamedTuple):
    """A condition, one bit per element."""

    bits: Temp
    inverted: bool = False


Held = Operand | Pair | Mask


def _is_discontinuous(step: Step) -> bool:
    """Whether the last bit of an operand can change the step's result by much."""
    return step.kind in (*COMPARISONS, "where", "rint") or (step.kind == "cast" and primitives.is_whole(step.dtype))


class Legaliser:
    """A value is held in whatever type it was last computed in, so a chain of steps converts once at each end."""

    def __init__(self, arch: Arch, steps: Sequence[Step]) -> None:
        self.arch = arch
        self.steps = steps
        self.tape = Tape(arch, exact_division=any(map(_is_discontinuous, steps)))
        self.fit_int32 = frozenset(within_int32(steps))
        # Rounding to 16 bits after each of several steps would miss the precision standard.
        computed = {i for i, step in enumerate(steps) if step.kind not in ("input", "cast", *CONSTANTS)}
        widened = {step.inputs[0] for step in steps if step.kind == "cast" and step.dtype == "float32"}
        self.chained = len(computed) > 1 or not computed.isdisjoint(widened)

    def run(self, sources: Mapping[int, Operand], results: Mapping[int, str]) -> dict[int, Temp]:
        """A temp of its own for each result, in the dtype asked for."""
        held: dict[int, Held] = dict(sources)
        for i in needed(self.steps, results, sources):
            if i not in held:
                step = self.steps[i]
                if i in self.fit_int32 and step.kind != "cast":
                    step = step._replace(dtype="int32")
                held[i] = self._step(step, [held[j] for j in step.inputs if step.kind != "fill"])
        taken = {each.storage for each in sources.values() if isinstance(each, Temp)}
        finals = {}
        for i, dtype in results.items():
            temp = self._tile(held[i], dtype)
            finals[i] = self.tape.copy(temp) if temp.storage in taken else temp
            taken.add(finals[i].storage)
        return finals

    def _step(self, step: Step, args: list[Held]) -> Held:
        kind = step.kind
        dtype = step.dtype
        if kind in ("const", "fill"):
            value = step.attrs.value
            return float(value) if dtypes.is_float(dtype) else wrapped(int(value), dtype)
        if kind == "scalar":
            return var(step.attrs.name, real=True)
        if kind == "div" and self._has_reciprocal(step.inputs[1]):
            return self._binary("Mul", args[0], var(self.steps[step.inputs[1]].attrs.reciprocal, real=True), dtype)
        if kind == "broadcast_to":  # a schedule spreads the operands
            return args[0]
        if kind == "cast":
            return self._cast(step, args[0])
        if kind in COMPARISONS:
            return self._compare(kind, args[0], args[1], self._compared_as(step.inputs))
        if kind == "where":
            condition = self._compare("ne", args[0], 0, self._compared_as(step.inputs[:1]))
            # Whole constants are nearly always on their way to a float, and every chip selects floats.
            if dtype == "int32" and all(isinstance(x, int) and primitives.rounded(x, "float32") == x for x in args[1:]):
                return self._select(condition, args[1], args[2], "float32")
            return self._select(condition, args[1], args[2], dtype)
        if kind == "rint" and not dtypes.is_float(dtype):
            return args[0]
        if kind in FUNCTIONS:
            return FUNCTIONS[kind](self.tape, self._tile(args[0], self._working("Exp", "float32", args)))
        if kind in PHASES:
            return sine(self.tape, self._tile(args[0], self._working("Exp", "float32", args)), PHASES[kind], dtype)
        if kind in _BINARY:
            return self._binary(_BINARY[kind], args[0], args[1], dtype)
        if kind == "neg" and dtypes.is_float(dtype):
            return self._binary("Mul", args[0], -1, dtype)
        if kind == "neg":
            return self._binary("Sub", 0, args[0], dtype)
        if kind not in _UNARY:
            raise UnsupportedError(f"no vector call computes the step {kind!r}")
        return self._unary(kind, args[0], dtype)

    def _has_reciprocal(self, divisor: int) -> bool:
        """Whether the host passes the divisor's inverse, and the last bit of the quotient decides nothing."""
        step = self.steps[divisor]
        return step.kind == "scalar" and bool(step.attrs.reciprocal) and not self.tape.exact_division

    def _unary(self, kind: str, x: Held, dtype: str) -> Held:
        in_float32 = dtype == "float32" or (dtypes.is_float(dtype) and self.chained)
        if kind == "relu" and in_float32 and not self.arch.supports("Relu", "float32"):
            return self._binary("Max", x, 0.0, dtype)
        if dtypes.is_float(dtype) or self.arch.supports(_UNARY[kind], dtype):
            return self.tape.unary(_UNARY[kind], self._tile(x, self._working(_UNARY[kind], dtype, [x])))
        # What is left is abs or relu of an integer.
        if dtype.startswith("u") or dtype == "bool":
            return x
        floor = 0 if kind == "relu" else self._binary("Sub", 0, x, dtype)
        return self._binary("Max", x, floor, dtype)

    def _cast(self, step: Step, value: Held) -> Held:
        source = self.steps[step.inputs[0]].dtype
        if step.dtype == "bool":
            return self._compare("ne", value, 0, self._compared_as(step.inputs))
        if step.attrs == UNROUNDED:
            return self._tile(value, "float32")
        # Widening changes no value, so it waits until a call needs it.
        return value if source == "bool" or holds(step.dtype, source) else self._tile(value, step.dtype)

    def _compared_as(self, operands: Sequence[int]) -> str:
        return "int32" if self.fit_int32.issuperset(operands) else self.steps[operands[0]].dtype

    def _working(self, call: str, dtype: str, args: Sequence[Held], choices: Sequence[str] = ()) -> str:
        """The narrowest type that holds `dtype` and that `call` takes."""
        if dtype in ("float16", "bfloat16"):
            with np.errstate(over="ignore"):
                inexact = any(isinstance(x, float) and float(np.float16(x)) != x for x in args)
            wide = any(isinstance(x, Temp) and x.dtype == "float32" for x in args)
            scalar = any(isinstance(x, Expr) or (isinstance(x, float) and dtype == "bfloat16") for x in args)
            dtype = "float32" if self.chained or wide or inexact or scalar else dtype
        dtype = "uint8" if dtype == "bool" else dtype
        for each in (dtype, *(choices or ("float16", "int32", "float32", "int64"))):
            if (each == dtype or holds(each, dtype)) and self.arch.supports(call, each):
                return each
        raise UnsupportedError(f"architecture {self.arch.npu_arch} has no {call} on {dtype} or any wider type")

    def _emulated(self, dtype: str) -> bool:
        return dtype == "int64" and not self.arch.supports("Add", dtype)

    def _operand(self, value: Held, dtype: str) -> Operand:
        return self._tile(value, dtype) if isinstance(value, Temp | Pair | Mask) else value

    def _pair(self, value: Held) -> Pair:
        if isinstance(value, Pair):
            return value
        return int64.split(self.tape, value if isinstance(value, int) else self._tile(value, "int64"))

    def _tile(self, value: Held, dtype: str) -> Temp:
        if isinstance(value, Mask):
            value = self._select(value, 1.0, 0.0, "float16")
        if isinstance(value, int) and self._emulated(dtype):
            value = self._pair(value)
        if isinstance(value, Pair):
            value = int64.join(self.tape, value)
        if not isinstance(value, Temp):
            assert not isinstance(value, Mask)
            value = self.tape.filled(value, self._working("Duplicate", dtype, [value]))
        return self.tape.cast(value, "uint8").seen_as("bool") if dtype == "bool" else self.tape.cast(value, dtype)

    def _binary(self, call: str, a: Held, b: Held, dtype: str) -> Held:
        tape = self.tape
        if dtype == "bool":
            if call == "Sub":
                raise UnsupportedError("booleans cannot be subtracted or negated; cast them to an integer first")
            call = _ON_BOOLEANS.get(call, call)
        if self._emulated(dtype):
            return int64.binary(tape, call, self._pair(a), self._pair(b))
        wraps = call in ("Add", "Sub", "Mul") and not dtypes.is_float(dtype)
        working = self._working(call, dtype, [a, b], ("int16", "int32") if wraps else ())
        result = tape.binary(call, self._operand(a, working), self._operand(b, working), working)
        if not wraps or working == dtype:
            return result
        # A cast back would saturate, and integer arithmetic wraps.
        low = least(dtype)
        ones = 2 ** dtypes.BITS[dtype] - 1
        kept = tape.bitwise("And", tape.binary("Sub", result, low) if low else result, tape.filled(ones, working))
        return tape.binary("Add", kept, low) if low else kept

    def _compare(self, kind: str, a: Held, b: Held, dtype: str) -> Mask:
        tape = self.tape
        if isinstance(a, Mask) and (kind, b) == ("ne", 0):
            return a
        if isinstance(a, Mask) and (kind, b) == ("eq", 0):
            return Mask(a.bits, not a.inverted)
        if self._emulated(dtype):
            if kind in ("gt", "le"):
                a, b = b, a
            x = self._pair(a)
            y = self._pair(b)
            marks = int64.differ(tape, x, y) if kind in ("eq", "ne") else int64.less(tape, x, y)
            return Mask(tape.emit("Compares", "uint8", marks, 0, "EQ"), inverted=kind in _NEGATED)
        working = self._working("CompareEQ", dtype, [a, b], ("float16", "float32", "int32"))
        if dtypes.size(working) == 1:
            working = "float16"  # a repeat of bytes is 256 elements, which is more than a tile's granule
        left = self._tile(a, working)
        right = self._operand(b, working)
        mode = kind.upper()
        inverted = False
        if not self.arch.supports("Compare", working):
            # Only equality: a <= b exactly where a is their minimum.
            if kind not in ("eq", "ne"):
                right = tape.binary("Min" if kind in ("le", "gt") else "Max", left, right)
            mode = "EQ"
            inverted = kind in _NEGATED
        call = "Compare" if isinstance(right, Temp) else "Compares"
        return Mask(tape.emit(call, "uint8", left, right, mode), inverted)

    def _select(self, mask: Mask, a: Held, b: Held, dtype: str) -> Temp | Pair:
        if mask.inverted:
            a, b = b, a
        if self._emulated(dtype):
            halves = zip(self._pair(a), self._pair(b), strict=True)
            low, high = (self._select(Mask(mask.bits), x, y, "int32") for x, y in halves)
            return Pair(self._tile(low, "int32"), self._tile(high, "int32"))
        if dtype in _SAME_BITS and not self.arch.supports("Select", dtype):
            moved = _SAME_BITS[dtype]
            second_bits = self._tile(b, dtype).seen_as(moved)
            first_bits = self._tile(a, dtype).seen_as(moved)
            return self.tape.emit("Select", moved, mask.bits, first_bits, second_bits).seen_as(dtype)
        working = self._working("Select", dtype, [a, b])
        second = self._operand(b, working)
        return self.tape.emit("Select", working, mask.bits, self._tile(a, working), second)
