"""Vector calls that compare, choose or rearrange lanes, and the scalar unit's access to tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from npuplan import dtypes
from npuplan.errors import unknown
from npuplan.expr import align_up
from npuplan.instruction import Instruction, Machine, Operand, Printer
from npuplan.program import BLOCK, Call, View
from npuplan_ascendc.costs import prices
from npuplan_ascendc.instructions import numerics, rules

_MODES = {
    "LT": np.less, "GT": np.greater, "EQ": np.equal, "LE": np.less_equal, "GE": np.greater_equal, "NE": np.not_equal,
}  # fmt: skip


def _second(core: Machine, a: Operand, b: Any, count: int) -> Any:
    """A second operand, which is a tensor or a scalar."""
    if not hasattr(b, "buffer"):
        return numerics.scalar(b, a.dtype)
    rules.in_ub(core, b)
    rules.same_dtype(core, a, b)
    return core.read(b, (count,))


def _compare(
    core: Machine, call: Call, bits: Operand, a: Operand, b: Any, mode: str, count: int, round_up: bool
) -> None:
    if mode not in _MODES:
        core.fault("operand", unknown("mode", mode, _MODES), stop=True)
    rules.in_ub(core, bits, a)
    rules.supported(core, call.name + "EQ" * (mode == "EQ"), a.dtype)
    size = count * dtypes.size(a.dtype)
    if round_up:
        rounded = count + -count % (rules.REPEAT // dtypes.size(a.dtype))
        if rounded > min(a.length, getattr(b, "length", rounded), bits.length * dtypes.BITS[bits.dtype]):
            core.fault("bounds", f"the count rounds up to {rounded}, which is past the end of an operand", stop=True)
    elif size % rules.REPEAT and a.buffer.memory != "REG":
        core.fault("operand", f"{call.name} takes whole repeats of 256 bytes, not {size}; give round_up=True")
    holds = _MODES[mode](numerics.wide(core.read(a, (count,))), numerics.wide(_second(core, a, b, count)))
    rules.reset_mask(core)
    core.write(bits.reinterpret("uint8"), np.packbits(holds, axis=-1, bitorder="little"))


def _select(core: Machine, call: Call, dst: Operand, bits: Operand, a: Operand, b: Any, count: int) -> None:
    if core.first(call):
        rules.in_ub(core, dst, bits, a)
        rules.same_dtype(core, dst, a)
        rules.supported(core, "Select", a.dtype)
        reserve = core.target.arch.facts["select_reserve"]
        if core.state["free_ub"] < reserve:
            core.fault("overflow", f"Select needs {reserve} bytes of UB left free, not {core.state['free_ub']}")
    chosen = np.unpackbits(core.read(bits.reinterpret("uint8"), (-(-count // 8),)), -1, count, bitorder="little")
    values = np.where(chosen.view(bool), core.read(a, (count,)), _second(core, a, b, count))
    rules.reset_mask(core)
    core.write(dst, values)


def _check_move(core: Machine, call: Call, dst: Operand, src: Operand) -> None:
    if core.first(call):
        rules.in_ub(core, dst, src)
        rules.same_dtype(core, dst, src)
        rules.supported(core, call.name, dst.dtype)


def _brcb(core: Machine, call: Call, dst: Operand, src: Operand, repeats: int, blk: int, rep: int) -> None:
    _check_move(core, call, dst, src)
    rules.within(core, "the number of repeats", repeats, 0, rules.MAX_REPEATS)
    unit = BLOCK // dtypes.size(dst.dtype)
    core.write(dst, core.read(src, (repeats, 8, unit), (8, 1, 0)), (rep * unit, blk * unit, 1))


def _gather(core: Machine, call: Call, dst: Operand, src: Operand, offsets: Operand, base: int, count: int) -> None:
    _check_move(core, call, dst, src)
    if offsets.dtype != "uint32":
        core.fault("dtype", f"Gather's byte offsets must be uint32, not {offsets.dtype}; reinterpret them")
    index, odd = np.divmod(core.read(offsets, (count,)).astype(np.intp) + base, dtypes.size(src.dtype))
    if odd.any():
        core.fault("misaligned", f"Gather's offsets count bytes, and must be multiples of {dtypes.size(src.dtype)}")
    core.read(src, (0,))  # checks the alignment
    values = core.gather(src, index)
    rules.reset_mask(core)
    core.write(dst, values)


def _index(core: Machine, call: Call, dst: Operand, first: Any, count: int) -> None:
    _check_move(core, call, dst, dst)
    rules.reset_mask(core)
    core.write(dst, np.arange(count) + numerics.scalar(first, dst.dtype).item())


def _get(core: Machine, call: Call, src: Operand) -> Any:
    return numerics.wide(core.read(src, (1,), align=1)).item()


def _set(core: Machine, call: Call, dst: Operand, scalar: Any) -> None:
    core.write(dst, numerics.scalar([scalar], dst.dtype), align=1)


def _compare_cpp(call: Call, cpp: Printer) -> str:
    bits, a, b, mode, count = (call.args[name] for name in _COMPARES[call.name])
    count = align_up(count, rules.REPEAT // dtypes.size(a.dtype)) if call.args["round_up"] else count
    other = cpp(b) if isinstance(b, View) else rules.cast(cpp, a.dtype, b)
    return rules.statement(call.name, cpp(bits), cpp(a), other, f"AscendC::CMPMODE::{mode}", cpp(count))


def _select_cpp(call: Call, cpp: Printer) -> str:
    args, tensor = call.args, isinstance(call.args["b"], View)
    other = cpp(args["b"]) if tensor else rules.cast(cpp, args["a"].dtype, args["b"])
    mode = f"AscendC::SELMODE::VSEL_TENSOR_{'TENSOR' if tensor else 'SCALAR'}_MODE"
    return rules.statement("Select", *(cpp(args[n]) for n in ("dst", "bits", "a")), other, mode, cpp(args["count"]))


def _brcb_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    strides = rules.braces(cpp, "BrcbRepeatParams", ("uint16", args["blk"]), ("uint16", args["rep"]))
    return rules.statement("Brcb", cpp(args["dst"]), cpp(args["src"]), cpp(args["repeats"]), strides)


def _gather_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement("Gather", *(cpp(call.args[name]) for name in _GATHER))


def _index_cpp(call: Call, cpp: Printer) -> str:
    dst = call.args["dst"]
    return rules.statement(call.name, cpp(dst), rules.cast(cpp, dst.dtype, call.args["first"]), cpp(call.args["count"]))


def _start(view: View) -> View:
    return View(view.buffer, view.name, view.dtype)


def _get_cpp(call: Call, cpp: Printer) -> str:
    return f"{cpp(_start(call.args['src']))}.GetValue({cpp(call.args['src'].offset)})"


def _set_cpp(call: Call, cpp: Printer) -> str:
    dst = call.args["dst"]
    return f"{cpp(_start(dst))}.SetValue({cpp(dst.offset)}, {rules.cast(cpp, dst.dtype, call.args['scalar'])});"


_COMPARES = {"Compare": ("bits", "a", "b", "mode", "count"), "Compares": ("bits", "a", "scalar", "mode", "count")}
_GATHER = ("dst", "src", "byte_offsets", "base", "count")


def records() -> Iterator[Instruction]:
    def vector(name: str, params: tuple[str, ...], *how: Callable[..., Any], **defaults: int) -> Instruction:
        batches = name in (*_COMPARES, "Select", "Brcb")
        return Instruction(name, params, rules.on("V"), prices.vector, how[0], how[1], defaults, batches=batches)

    for name, params in _COMPARES.items():
        yield vector(name, (*params, "round_up"), _compare, _compare_cpp, round_up=False)
    yield vector("Select", ("dst", "bits", "a", "b", "count"), _select, _select_cpp)
    yield vector("Brcb", ("dst", "src", "repeats", "blk", "rep"), _brcb, _brcb_cpp, blk=1, rep=8)
    yield vector("Gather", _GATHER, _gather, _gather_cpp)
    yield vector("CreateVecIndex", ("dst", "first", "count"), _index, _index_cpp)
    yield Instruction("GetValue", ("src",), rules.on("S"), prices.scalar_access, _get, _get_cpp, returns=True)
    yield Instruction("SetValue", ("dst", "scalar"), rules.on("S"), prices.scalar_access, _set, _set_cpp)
