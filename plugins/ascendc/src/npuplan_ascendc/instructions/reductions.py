"""Reductions: of a whole tensor, of each repeat and of each block. Sums add in the hardware's order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from npuplan import dtypes
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer
from npuplan.program import BLOCK, Call
from npuplan_ascendc.costs import prices
from npuplan_ascendc.instructions import lanes, numerics, rules
from npuplan_ascendc.instructions.rules import REPEAT

_WHOLE = ("dst", "src", "tmp", "count")
_PARTS = ("dst", "src", "mask", "repeats", "dst_rep", "src_blk", "src_rep")


def _tree(values: Array) -> Array:
    """Sum the last axis by adding neighbouring pairs, rounding each time."""
    while values.shape[-1] > 1:
        if values.shape[-1] % 2:
            values = np.concatenate([values, np.zeros_like(values[..., :1])], axis=-1)
        values = values[..., ::2] + values[..., 1::2]
    return values[..., 0]


def _fold(how: str, values: Array) -> Array:
    if how == "Sum":
        return _tree(values)
    return np.asarray((np.maximum if how == "Max" else np.minimum).reduce(numerics.wide(values), axis=-1))


def _grouped(how: str, values: Array, size: int) -> Array:
    """Reduce each `size` elements of the last axis; the last group may be short."""
    count = values.shape[-1]
    whole = count // size * size
    parts = [_fold(how, values[..., :whole].reshape(*values.shape[:-1], -1, size))] if whole else []
    if whole < count:
        parts.append(_fold(how, values[..., None, whole:]))
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _finish(core: Machine, how: str, result: Array, dtype: str, values: Array) -> Array:
    if how != "Sum" or not dtypes.is_float(dtype) or np.isfinite(result).all():
        return result
    return numerics.narrow(core, result, dtype, (np.abs(values).max(keepdims=True).reshape(()),))


def _check(core: Machine, call: Call, *operands: Operand) -> None:
    if core.first(call):
        rules.in_ub(core, *operands)
        rules.same_dtype(core, *operands)
        rules.supported(core, call.name, operands[0].dtype)


def _reduce(core: Machine, call: Call, dst: Operand, src: Operand, tmp: Operand, count: int) -> None:
    _check(core, call, dst, src, tmp)
    if count < 1:
        return rules.within(core, "the count", count, 1, 2**31 - 1)
    how, width, facts = call.name[-3:], dtypes.size(src.dtype), core.target.arch.facts
    values, repeats = core.read(src, (count,)), -(-count * width // REPEAT)
    if how != "Sum":
        result, scratch = _fold(how, values[None]), 0 if facts["register_vector"] else 2 * repeats
    elif facts["sum_order"] == "sequential":
        result, scratch = np.add.accumulate(_grouped(how, values, REPEAT // width), dtype=values.dtype)[-1:], 0
    else:
        result, scratch = _tree(values[None]), repeats
    result = _finish(core, how, result, src.dtype, values)
    rules.reset_mask(core)
    core.undefine(tmp, (scratch if repeats > 1 else 0,))
    return core.write(dst, result, align=width)


def _reduce_parts(
    core: Machine, call: Call, dst: Operand, src: Operand, mask: int, repeats: int, dst_rep: int, blk: int, rep: int
) -> None:
    _check(core, call, dst, src)
    how, width = call.name[-3:], dtypes.size(src.dtype)
    rules.within(core, "the source's block stride", blk, 0, 65535)
    rules.within(core, "the source's repeat stride", rep, 0, 65535)
    repeats, bits, total = lanes.active(core, mask, repeats, REPEAT // width, True)
    if not repeats or not bits:
        return
    values = lanes.layouts(((width, blk, rep),), repeats, bits, total)[0].read(core, src)
    values = values.reshape(len(values), -1)
    # Each repeat gives one result, or one for each of its blocks.
    group, per_repeat = (REPEAT // width, 1) if call.name.startswith("Whole") else (BLOCK // width, REPEAT // BLOCK)
    result = _finish(core, how, _grouped(how, values, group), src.dtype, values)
    if total < 0:
        core.write(dst, result, (dst_rep * per_repeat, 1), align=width * per_repeat)
    else:
        place = np.arange(result.size)
        core.scatter(dst, place // per_repeat * dst_rep * per_repeat + place % per_repeat, result[0])


def _reduce_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement(call.name, *(cpp(call.args[name]) for name in _WHOLE))


def _parts_cpp(call: Call, cpp: Printer) -> str:
    dst, src, mask, repeats, *strides = (cpp(call.args[name]) for name in _PARTS)
    if call.name.startswith("Block"):
        return rules.statement(call.name, dst, src, repeats, mask, *strides)
    order = () if call.name.endswith("Sum") else ("AscendC::ReduceOrder::ORDER_ONLY_VALUE",)
    return rules.statement(call.name, dst, src, mask, repeats, *strides, *order)


def records() -> Iterator[Instruction]:
    pipe, strides = rules.on("V"), {"dst_rep": 1, "src_blk": 1, "src_rep": 8}
    for how in ("Sum", "Max", "Min"):
        yield Instruction(f"Reduce{how}", _WHOLE, pipe, prices.reduction, _reduce, _reduce_cpp)
        for part in ("Whole", "Block"):
            yield Instruction(f"{part}Reduce{how}", _PARTS, pipe, prices.vector, _reduce_parts, _parts_cpp, strides)
