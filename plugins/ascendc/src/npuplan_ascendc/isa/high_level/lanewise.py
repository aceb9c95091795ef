"""Functions of each element. A result is the exact one, rounded once; the chip's is within the vendor's error bound."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from npuplan import Target, dtypes
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer, Scratch
from npuplan.pricing import Price, Pricing
from npuplan.program import Call, View
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.high_level import scratch, steps
from npuplan_ascendc.isa.high_level.scratch import FLOAT_BYTES, FLOATS
from npuplan_ascendc.isa.overlap import Span
from npuplan_ascendc.isa.rules import REPEAT

_INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32")
# The constants of the vendor's formulas for Gelu and FasterGelu.
_GELU_CUBIC = 0.044715
_GELU_SCALE = math.sqrt(8 / math.pi)
_FASTER_GELU_SCALE = 1.702


@dataclass(frozen=True)
class _Function:
    """On cores that compute in registers, the vendor's source uses no scratch space, and can work in place."""

    compute: Callable[..., Array]
    steps: steps.Steps
    copies: tuple[int, int] = (0, 0)  # of the data, that its scratch space holds: for 16-bit and for 32-bit elements
    widens: bool = False  # it computes in float32
    in_place: bool = False  # the vendor's source reads each element before it writes it, whatever its page says
    sources: tuple[str, ...] = ("src",)  # each is a tensor or a scalar
    dtypes: tuple[str, ...] = FLOATS
    register_dtypes: tuple[str, ...] = ()  # that cores with registers take as well
    order: str = "dst, {sources}, tmp, count"  # of the arguments in C++


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.tolist()), np.float64, len(x))


def _power(base: Array, exponent: Array) -> Array:
    if base.dtype.kind == "f":
        return np.asarray(np.power(base, exponent))
    powers = np.power(base, np.abs(exponent))
    return np.where((exponent < 0) & (np.abs(base) != 1), 0, powers)


def _rounding(compute: Callable[[Array], Array], copies: tuple[int, int]) -> _Function:
    return _Function(compute, {"Adds": 1}, copies, widens=True, in_place=True)  # one Cast, priced as a simple call


def _clamp(compute: Callable[..., Array], step: str) -> _Function:
    return _Function(compute, {step: 1}, in_place=True, sources=("src", "scalar"), order="dst, src, tmp, scalar, count")


_SWISH = {"Muls": 1, "Exp": 1, "Adds": 1, "Div": 1}
_FUNCTIONS = {
    "Sigmoid": _Function(_sigmoid, {**_SWISH, "Duplicate": 1}, (1, 1), in_place=True),
    "Tanh": _Function(
        np.tanh, {"Mins": 1, "Maxs": 1, "Muls": 1, "Exp": 1, "Adds": 2, "Div": 1}, (4, 1), widens=True, in_place=True
    ),
    "Erf": _Function(
        _erf, {"Mins": 1, "Maxs": 1, "Mul": 10, "Muls": 1, "Adds": 10, "Div": 1}, (8, 3), widens=True, in_place=True
    ),
    "Sin": _Function(np.sin, {"Muls": 9, "Sub": 4, "Mul": 6, "Add": 1, "Adds": 7}, (8, 3), widens=True),
    "Cos": _Function(
        np.cos, {"Muls": 10, "Sub": 5, "Mul": 6, "Add": 1, "Adds": 10, "Mins": 1, "Maxs": 1}, (8, 3), widens=True
    ),
    "Log": _Function(np.log, {"Ln": 1}, in_place=True, order="dst, src, count"),
    "Log10": _Function(np.log10, {"Ln": 1, "Muls": 1}, in_place=True, order="dst, src, count"),
    "Log2": _Function(np.log2, {"Ln": 1, "Muls": 1}, (2, 0), widens=True, in_place=True),
    "Floor": _rounding(np.floor, (2, 0)),
    "Ceil": _rounding(np.ceil, (2, 1)),
    "Trunc": _rounding(np.trunc, (2, 1)),
    "Round": _rounding(np.rint, (1, 0)),
    "Sign": _Function(
        lambda x: np.nan_to_num(np.sign(x)) if x.dtype.kind == "f" else np.sign(x),
        {"Duplicate": 3, "Compare": 2, "Select": 2, "Add": 1},
        (3, 3),
        register_dtypes=("int64",),
    ),
    "ClampMax": _clamp(np.minimum, "Mins"),
    "ClampMin": _clamp(np.maximum, "Maxs"),
    "Silu": _Function(lambda x: x * _sigmoid(x), _SWISH, order="dst, src, count"),
    "Swish": _Function(
        lambda x, beta: x * _sigmoid(beta * x), _SWISH, sources=("src", "scalar"), order="dst, src, count, scalar"
    ),
    "SwiGLU": _Function(
        lambda a, b, beta: a * b * _sigmoid(beta * b),
        {**_SWISH, "Mul": 1},
        (6, 0),
        widens=True,
        sources=("a", "b", "beta"),
    ),
    "Gelu": _Function(
        lambda x: x * _sigmoid(_GELU_SCALE * (x + _GELU_CUBIC * x**3)),
        {"Mul": 4, "Muls": 3, "Add": 1, "Mins": 1, "Exp": 2, "Abs": 1, "Adds": 1, "Div": 1},
        (3, 3),
        in_place=True,
    ),
    "FasterGelu": _Function(lambda x: x * _sigmoid(_FASTER_GELU_SCALE * x), _SWISH, (3, 3), in_place=True),
    "Xor": _Function(
        np.bitwise_xor,
        {"And": 2, "Or": 1, "Not": 1},
        (1, 1),
        sources=("a", "b"),
        dtypes=("int16", "uint16"),
        register_dtypes=(*_INTEGERS, "int64", "uint64"),
    ),
    # These are the steps for floats in UB. They also stand for the vendor's other algorithms.
    "Power": _Function(
        _power,
        {"Abs": 7, "Ln": 1, "Exp": 1, "Mul": 2, "Muls": 3, "Sub": 2, "Adds": 1, "Compares": 8, "And": 3, "Or": 4},
        (14, 4),
        widens=True,
        sources=("bases", "exponents"),
        dtypes=(*FLOATS, "int32"),
        register_dtypes=(*_INTEGERS, "bfloat16"),
    ),
}
_POWER_INTEGER_COPIES = 6
_POWER_REGISTER_COPIES = 3  # in float32


def _copies(name: str, width: int) -> int:
    of_narrow, of_wide = _FUNCTIONS[name].copies
    return of_wide if width >= FLOAT_BYTES else of_narrow


def _power_scratch(target: Target, count: int, width: int, is_integer: bool, has_scalar: bool) -> Scratch:
    if target.arch.facts.register_vector:
        return scratch.exactly(0 if is_integer else _POWER_REGISTER_COPIES * FLOAT_BYTES * count)
    copies = _POWER_INTEGER_COPIES if is_integer else _copies("Power", width)
    if has_scalar and width == FLOAT_BYTES:
        copies += 1
    constants = 0 if is_integer else REPEAT
    least = REPEAT // FLOAT_BYTES * width
    return Scratch(copies * least + constants, copies * max(count * width, least) + constants)


def _scratch(
    name: str, target: Target, count: int, width: int, is_integer: bool = False, has_scalar: bool = False
) -> Scratch:
    """It holds at least one repeat of each copy."""
    if name == "Power":
        return _power_scratch(target, count, width, is_integer, has_scalar)
    copies = _copies(name, width)
    return Scratch(copies * REPEAT, copies * max(count * width, REPEAT))


def _values(core: Machine, source: Any, dtype: str, count: int) -> Array:
    """Floats come as float64."""
    if scratch.is_tensor(source):
        values = core.read(source, (count,))
    else:
        values = np.asarray(source) if dtypes.is_float(dtype) else numerics.scalar(source, dtype)
    return values.astype(np.float64) if dtypes.is_float(dtype) else values.copy()


def _execute(core: Machine, call: Call, dst: Operand, *arguments: Any) -> None:
    *sources, count, tmp = arguments
    function = _FUNCTIONS[call.name]
    in_registers = core.target.arch.facts.register_vector
    tensors = list(filter(scratch.is_tensor, sources))
    legal = dict.fromkeys(function.dtypes + (function.register_dtypes if in_registers else ()))
    scratch.check_operands(core, call, list(legal), dst, *tensors)
    rules.within(core, "the count", count, 0, rules.MAX_COUNT)
    spans = [Span(tensor, count) for tensor in tensors]
    for span in spans:
        scratch.check_apart(core, call, Span(dst, count), span, function.in_place or in_registers)

    scratch.begin(core)
    values = [_values(core, source, dst.dtype, count) for source in sources]
    if not in_registers:
        is_integer = not dtypes.is_float(dst.dtype)
        need = _scratch(call.name, core.target, count, dtypes.size(dst.dtype), is_integer, len(tensors) < len(sources))
        scratch.use(core, call, tmp, need, Span(dst, count), *spans)
    core.write(dst, numerics.narrow(core, function.compute(*values), dst.dtype, values))
    scratch.end(core)


def _price(call: Call, pricing: Pricing) -> Price:
    function = _FUNCTIONS[call.name]
    dst = call.args["dst"]
    count = pricing.mean(call.args["count"])
    width = dtypes.size(dst.dtype)
    passes = steps.passes_in(pricing, call.args["tmp"], _copies(call.name, width) * count * width)
    return steps.lanewise(pricing, dst, count, function.steps, function.widens, passes)


def _cpp(call: Call, cpp: Printer) -> str:
    function = _FUNCTIONS[call.name]
    arguments = []
    for name in function.order.format(sources=", ".join(function.sources)).split(", "):
        value = call.args[name]
        if name == "tmp":
            arguments += scratch.tmp_argument(cpp, value)
        elif isinstance(value, View):
            arguments.append(cpp(value))
        else:
            dtype = {"count": "uint32", "beta": "float32"}.get(name, call.args["dst"].dtype)
            arguments.append(rules.cast(cpp, dtype, value))
    return rules.statement(call.name, *arguments)


def records() -> Iterator[Instruction]:
    for name, function in _FUNCTIONS.items():
        yield Instruction(
            name=name,
            params=("dst", *function.sources, "count", "tmp"),
            writes=("dst", "tmp"),
            pipe=rules.on("V"),
            price=_price,
            execute=_execute,
            cpp=_cpp,
            defaults={"tmp": None},
            scratch=functools.partial(_scratch, name),
        )
