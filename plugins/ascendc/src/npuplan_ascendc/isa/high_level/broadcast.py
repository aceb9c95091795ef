"""Broadcast, which repeats a tensor along the axes where its size is 1."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from npuplan import Target, dtypes
from npuplan.expr import align_up
from npuplan.instruction import Dims, Instruction, Machine, Operand, Printer, Scratch
from npuplan.pricing import Price, Pricing
from npuplan.program import BLOCK_BYTES, Call
from npuplan_ascendc.cost.records import same
from npuplan_ascendc.isa import rules
from npuplan_ascendc.isa.high_level import scratch, steps
from npuplan_ascendc.isa.overlap import Span

# The page lists int8, uint8, half and float. The vendor's source moves any 16-bit or 32-bit elements alike.
_DTYPES_IN_UB = ("int8", "uint8", "int16", "uint16", "float16", "bfloat16", "int32", "uint32", "float32")
_HALF_BYTES = 2


def _scratch(target: Target, dst_shape: Dims, src_shape: Dims, width: int) -> Scratch:
    if target.arch.facts.register_vector:
        return scratch.NONE
    src_size, dst_size = math.prod(src_shape), math.prod(dst_shape)
    converted = 0
    if width == 1:  # bytes are broadcast as halves
        width = _HALF_BYTES
        converted = align_up(src_size * width, BLOCK_BYTES) + align_up(dst_size * width, BLOCK_BYTES)
    if src_size in (1, dst_size):
        return scratch.exactly(converted + BLOCK_BYTES if converted else 0)
    if src_shape[-1] != 1:
        return scratch.exactly(converted + BLOCK_BYTES)
    # Brcb makes a block of each element. Rows that are not whole blocks are then built padded, and packed.
    rows, columns = dst_shape
    padded_row = align_up(columns * width, BLOCK_BYTES) if columns * width % BLOCK_BYTES else 0
    least = BLOCK_BYTES // width * (BLOCK_BYTES + padded_row)
    most = align_up(rows, rules.BLOCKS_PER_REPEAT) * BLOCK_BYTES + rows * padded_row
    return Scratch(converted + least, converted + max(least, most))


def _check_shapes(core: Machine, dst_shape: Dims, src_shape: Dims, width: int) -> None:
    shapes = f"the source's shape is {list(src_shape)} and the destination's {list(dst_shape)}"
    sizes = zip(src_shape, dst_shape, strict=False)
    if len(src_shape) != len(dst_shape) or any(own not in (1, wanted) for own, wanted in sizes):
        core.fault("operand", f"{shapes}; each size of the source must be 1 or the destination's", stop=True)
    if core.target.arch.facts.register_vector:
        return
    if len(dst_shape) > 2:
        core.fault("operand", f"{shapes}; {core.target.arch.npu_arch} takes at most two axes", stop=True)
    repeats_rows = math.prod(src_shape) < math.prod(dst_shape) and src_shape[-1] != 1
    if repeats_rows and src_shape[-1] * width % BLOCK_BYTES:
        core.fault("operand", f"{shapes}; a row that is repeated must be whole blocks of {BLOCK_BYTES} bytes")


def _execute(
    core: Machine, call: Call, dst: Operand, src: Operand, dst_shape: Dims, src_shape: Dims, tmp: Operand | None
) -> None:
    legal = (dst.dtype,) if core.target.arch.facts.register_vector else _DTYPES_IN_UB
    scratch.check_operands(core, call, legal, dst, src)
    width = dtypes.size(dst.dtype)
    _check_shapes(core, dst_shape, src_shape, width)
    spans = Span(dst, math.prod(dst_shape)), Span(src, math.prod(src_shape))
    scratch.check_apart(core, call, *spans, in_place=math.prod(src_shape) in (1, math.prod(dst_shape)))

    scratch.begin(core)
    values = core.read(src, (math.prod(src_shape),)).reshape(src_shape).copy()
    scratch.use(core, call, tmp, _scratch(core.target, dst_shape, src_shape, width), *spans)
    core.write(dst, np.broadcast_to(values, dst_shape).reshape(-1))
    scratch.end(core)


def _price(call: Call, pricing: Pricing) -> Price:
    """A copy of every row in whole repeats, after a Brcb if a row is one element repeated."""
    dst = call.args["dst"]
    *outer, columns = map(pricing.mean, call.args["dst_shape"])
    rows = math.prod(outer)
    block = rules.block_elements(dst.dtype)
    parts = [steps.lanewise(pricing, dst, rows * align_up(columns, block), {"Copy": 1})]
    if outer and same(call.args["src_shape"][-1], 1):
        parts.append(steps.lanewise(pricing, dst, rows * block, {"Brcb": 1}))
    return steps.together(parts)


def _cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    rank = len(args["dst_shape"])
    axis = rank - 1 if same(args["src_shape"][-1], 1) else 0
    shapes = [
        f"const uint32_t {name}[] = {{{', '.join(rules.cast(cpp, 'uint32', size) for size in args[param])}}};"
        for name, param in (("toShape", "dst_shape"), ("fromShape", "src_shape"))
    ]
    lent = [f"auto lentBytes = {tmp};" for tmp in scratch.tmp_argument(cpp, args["tmp"])]  # it must be an lvalue
    name = f"Broadcast<{dtypes.CPP[args['dst'].dtype]}, {rank}, {axis}>"
    arguments = [cpp(args["dst"]), cpp(args["src"]), "toShape", "fromShape", *(["lentBytes"] if lent else [])]
    return " ".join(["{", *shapes, *lent, rules.statement(name, *arguments), "}"])


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="Broadcast",
        params=("dst", "src", "dst_shape", "src_shape", "tmp"),
        writes=("dst", "tmp"),
        pipe=rules.on("V"),
        price=_price,
        execute=_execute,
        cpp=_cpp,
        defaults={"tmp": None},
        scratch=_scratch,
    )
