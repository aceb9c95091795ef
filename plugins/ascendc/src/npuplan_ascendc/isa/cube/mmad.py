"""The cube's matrix multiplications.

Mmad(dst, a, b, m, n, k, start=1, bias=None, unit_flag=0)   `start` overwrites dst, with the bias if given; else it adds
MmadMx            the same, with the scales that LoadDataMx has loaded
MmadWithSparse    the same, where b is what LoadDataWithSparse has loaded

Small products that add to one result need a barrier between them, which their C++ has.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from npuplan import Target, dtypes
from npuplan.expr import Num
from npuplan.instruction import Array, Field, Instruction, Machine, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import Call
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.cube import checks, factors, fractals, members, unit_flags
from npuplan_ascendc.isa.cube.cpp_printer import boolean, helper
from npuplan_ascendc.isa.cube.fractals import SIDE, padded
from npuplan_ascendc.isa.cube.loads import padded_mean
from npuplan_ascendc.isa.rules import block_elements

MAX_EXTENT = 4095  # the range of m, n and k on the vendor's Mmad page
_BIAS_ALIGNMENT = 128  # bytes; the vendor's page says 64, but CheckMmadTensorCommon refuses that
_MX_FLOAT8_ALIGNMENT = 1024  # bytes; the vendor's MmadMx page
_ORDERED_FRACTALS = 10  # of a result: from this size on, the hardware orders the products that add to it
_FLOAT8 = frozenset(("float8_e4m3fn", "float8_e5m2"))
_FLOAT4 = frozenset(("float4_e2m1", "float4_e1m2"))


class _Product(NamedTuple):
    dst: Any
    a: Any
    b: Any
    m: int
    n: int
    k: int
    start: int = 1
    bias: Any = None
    unit_flag: int = unit_flags.OFF
    k_align: bool = True  # where L0A is Zz, its rows of floats are padded to 16, not 8
    gemv: bool = True  # with m = 1, `a` is one plain row
    hf32: str = ""  # how floats are rounded to HF32 first, if they are: one of factors.HF32_ROUNDINGS


class _Factors(NamedTuple):
    left: Array  # m by k
    right: Array  # n, padded, by k


def _check_places(core: Machine, product: _Product) -> None:
    for operand, memory in ((product.dst, "L0C"), (product.a, "L0A"), (product.b, "L0B"), (product.bias, "BT")):
        if operand is not None:
            fractals.expect(core, operand, memory)
    if product.bias is not None and product.bias.dtype != product.dst.dtype:
        wanted = f"must be {product.dst.dtype} as the result is"
        core.fault("dtype", f"the bias is {product.bias.dtype}, and {wanted}", stop=True)
    if not product.gemv:
        checks.newer_chip(core, "disableGemv")
    if product.hf32 and product.hf32 not in factors.HF32_ROUNDINGS:
        core.fault("operand", f"hf32 is {product.hf32}, and must be {' or '.join(factors.HF32_ROUNDINGS)}", stop=True)


def _check_dtypes(core: Machine, product: _Product) -> None:
    if not {product.a.dtype, product.b.dtype} <= _FLOAT8:
        rules.same_dtype(core, product.a, product.b)
    arch = core.target.arch
    if arch.accumulator(product.a.dtype) != product.dst.dtype:
        pairs = ", ".join(f"{each} into {into}" for each, into in arch.facts.mmad.items())
        wanted = f"{product.a.dtype} into {product.dst.dtype}"
        core.fault("dtype", f"{arch.npu_arch} cannot multiply {wanted}; it has {pairs}", stop=True)


def _is_gemv(product: _Product) -> bool:
    return product.m == 1 and product.gemv


def _left(core: Machine, product: _Product) -> Array:
    return factors.read(core, product.a, product.m, product.k, _is_gemv(product), product.k_align)[: product.m]


def _uses_hf32(product: _Product) -> bool:
    return bool(product.hf32) and product.a.dtype == "float32"


def _dense_factors(core: Machine, call: Call, product: _Product) -> _Factors:
    left = _left(core, product)
    right = factors.read(core, product.b, product.n, product.k)
    if _uses_hf32(product):
        return _Factors(factors.to_hf32(core, left, product.hf32), factors.to_hf32(core, right, product.hf32))
    return _Factors(left, right)


def _mx_factors(core: Machine, call: Call, product: _Product) -> _Factors:
    if _is_gemv(product):
        checks.lacks(call, "MmadMx with m = 1, unless disableGemv is set")
    if product.k % factors.MX_DEPTH:
        core.fault("operand", f"k is {product.k}, and MmadMx needs a multiple of {factors.MX_DEPTH}", stop=True)
    for operand in (product.a, product.b):
        if operand.dtype in _FLOAT8 and operand.address % _MX_FLOAT8_ALIGNMENT:
            place = f"{operand.buffer.name} starts at byte {operand.address} of {operand.buffer.memory}"
            core.fault("misaligned", f"{place}, which is not a multiple of {_MX_FLOAT8_ALIGNMENT}")
    left, right = _dense_factors(core, call, product)
    return _Factors(factors.scaled(core, product.a, left, product.m), factors.scaled(core, product.b, right, product.n))


def _sparse_factors(core: Machine, call: Call, product: _Product) -> _Factors:
    return _Factors(_left(core, product), factors.read_sparse(core, product.b, product.n, product.k))


def _fields(target: Target, dst: Any, a: Any, b: Any, m: Num, n: Num, k: Num, *others: Any) -> list[Field]:
    return [
        Field("m", m, 0, MAX_EXTENT, "uint16", on_chip=True),
        Field("n", n, 0, MAX_EXTENT, "uint16", on_chip=True),
        Field("k", k, 0, MAX_EXTENT, "uint16"),
    ]


def _multiply(
    core: Machine, call: Call, product: _Product, read_factors: Callable[[Machine, Call, _Product], _Factors]
) -> Iterator[None]:
    dst = product.dst
    m = product.m
    n = product.n
    unit_flags.check(core, product.unit_flag)
    rules.check_fields(core, _fields(core.target, *product))
    if 0 in (m, n, product.k):
        return
    covered = unit_flags.covered(dst, m, n, padded(m))
    yield from unit_flags.before_mmad(core, covered, product.unit_flag)
    left, right = read_factors(core, call, product)
    sums = left @ right.T
    if not product.start:
        sums += fractals.read_nz(core, dst, m, n, padded(m), SIDE, fractals.L0C_FRACTAL_BYTES)
    elif product.bias is not None:
        sums += core.read(product.bias, (padded(n),), align=_BIAS_ALIGNMENT)
    result = sums if dtypes.is_float(dst.dtype) else numerics.saturate(sums, dst.dtype)
    fractals.write_nz(core, dst, result, padded(m), SIDE, fractals.L0C_FRACTAL_BYTES)
    unit_flags.after_mmad(core, dst, covered, product.unit_flag, call.source)


def _mmad(core: Machine, call: Call, *args: Any) -> Iterator[None]:
    product = _Product(*args)
    if core.first(call):
        _check_places(core, product)
        _check_dtypes(core, product)
    yield from _multiply(core, call, product, _dense_factors)


def _mmad_mx(core: Machine, call: Call, *args: Any) -> Iterator[None]:
    product = _Product(*args)
    if core.first(call):
        checks.newer_chip(core, "MmadMx")
        _check_places(core, product)
        pair = {product.a.dtype, product.b.dtype}
        if product.dst.dtype != "float32" or not (pair <= _FLOAT8 or pair <= _FLOAT4):
            core.fault("dtype", "MmadMx multiplies two float8 or two float4 matrices into float32", stop=True)
    yield from _multiply(core, call, product, _mx_factors)


def _mmad_sparse(core: Machine, call: Call, *args: Any) -> Iterator[None]:
    product = _Product(*args)
    if core.first(call):
        checks.sparse(core, call, product.a, product.b)
        _check_places(core, product)
        _check_dtypes(core, product)
    yield from _multiply(core, call, product, _sparse_factors)


def _price(call: Call, pricing: Pricing, depth_share: float = 1) -> Price:
    """`depth_share` is how much of k the cube works through."""
    chip = pricing.target.params.chip
    dtype = call.args["a"].dtype
    busy = chip["mmad_float32_cycles"] if dtype == "float32" and not call.args["hf32"] else depth_share
    per_cycle = pricing.target.soc.cube_shape(dtype) or (SIDE, block_elements(dtype), SIDE)
    for name, unit in zip(("m", "k", "n"), per_cycle, strict=True):
        busy *= padded_mean(pricing, call.args[name], unit) / unit
    issue = chip["issue_cycles"] + pricing.overheads.get("mmad_issue_cycles", 0)
    return Price(busy + chip["mmad_cycles"], chip.get("l0_latency_cycles", 0), issue)


def _pads_floats(cpp: Printer, product: _Product) -> bool:
    return product.k_align and product.a.dtype == "float32" and fractals.is_zz(cpp.target, "L0A")


def _full_cpp(call: Call, cpp: Printer) -> str:
    product = _Product(**call.args)
    assigned: dict[str, Any] = {
        "m": product.m,
        "n": product.n,
        "k": product.k,
        "unitFlag": product.unit_flag,
        "kDirectionAlign": _pads_floats(cpp, product),
        "cmatrixInitVal": product.start if product.bias is None else False,
    }
    if not product.gemv:
        assigned["disableGemv"] = True
    operands = [cpp(operand) for operand in (product.dst, product.a, product.b)]
    lines = [rules.statement(call.name, *operands, "params")]
    if product.bias is not None:
        with_bias = rules.statement(call.name, *operands, cpp(product.bias), "params")
        lines = [f"if ({cpp(product.start)}) {{", f"    {with_bias}", "} else {", f"    {lines[0]}", "}"]
    if _uses_hf32(product):
        enable = rules.statement("SetHF32Mode", "AscendC::HF32Mode::ENABLE")
        rounding = rules.statement("SetHF32TransMode", f"AscendC::HF32TransMode::{product.hf32}")
        lines = [enable, rounding, *lines, rules.statement("SetHF32Mode", "AscendC::HF32Mode::DISABLE")]
    is_small = f"(params.m / {SIDE}) * (params.n / {SIDE}) < {_ORDERED_FRACTALS}"
    barrier = [f"if ({is_small}) {{", "    AscendC::PipeBarrier<PIPE_M>();", "}"]
    return members.scoped(*members.declaration(cpp, "MmadParams", assigned), *lines, *barrier)


def _mmad_cpp(call: Call, cpp: Printer) -> str:
    product = _Product(**call.args)
    if product.hf32 or not product.gemv or product.a.dtype != product.b.dtype:
        return _full_cpp(call, cpp)
    arguments = [product.dst, product.a, product.b, product.m, product.n, product.k, product.start, product.unit_flag]
    if product.bias is not None:
        arguments.append(product.bias)
    return helper(cpp, "multiply", f"Multiply<{boolean(_pads_floats(cpp, product))}>", *arguments)


def records() -> Iterator[Instruction]:
    record = functools.partial(
        Instruction,
        params=_Product._fields,
        writes=("dst",),
        pipe=rules.on("M"),
        ordering=unit_flags.mmad_ordering,
        defaults=_Product._field_defaults,
        fields=_fields,
    )
    yield record(name="Mmad", price=_price, execute=_mmad, cpp=_mmad_cpp)
    yield record(name="MmadMx", price=_price, execute=_mmad_mx, cpp=_full_cpp)
    sparse_price = functools.partial(_price, depth_share=0.5)
    yield record(name="MmadWithSparse", price=sparse_price, execute=_mmad_sparse, cpp=_full_cpp)
