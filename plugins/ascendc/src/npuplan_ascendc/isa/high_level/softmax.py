"""SoftMax of each row, in the ND format. A row's sum and maximum each fill one block."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from npuplan import Target, dtypes
from npuplan.expr import align_up
from npuplan.instruction import Instruction, Machine, Operand, Printer, Scratch
from npuplan.pricing import Price, Pricing
from npuplan.program import BLOCK_BYTES, Call
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.high_level import scratch, steps
from npuplan_ascendc.isa.high_level.scratch import FLOAT_BYTES, FLOATS
from npuplan_ascendc.isa.overlap import Span

_LANES = rules.REPEAT // FLOAT_BYTES
_BLOCK_FLOATS = BLOCK_BYTES // FLOAT_BYTES
_SPARE_REGISTERS = 4  # that the vendor's scratch space holds, on cores that compute in registers


def _scratch(target: Target, rows: int, pitch: int, width: int) -> Scratch:
    """Each row takes itself in float32, its statistic and a repeat of partial results."""
    with_statistic = pitch + BLOCK_BYTES // width
    least = with_statistic + _LANES
    most = rows * least
    if target.arch.facts.register_vector:
        whole = rows * (pitch + _BLOCK_FLOATS) + _SPARE_REGISTERS * _LANES + align_up(rows, _BLOCK_FLOATS)
        least = max(whole, rows * with_statistic)
        most = max(whole, most)
    return Scratch(least * FLOAT_BYTES, most * FLOAT_BYTES)


def _execute(
    core: Machine,
    call: Call,
    dst: Operand,
    src: Operand,
    rows: int,
    columns: int,
    pitch: int,
    sums: Operand | None,
    maxima: Operand | None,
    tmp: Operand | None,
) -> None:
    scratch.check_operands(core, call, FLOATS, dst, src)
    width = dtypes.size(src.dtype)
    if rows < 1 or not 1 <= columns <= pitch or pitch * width % BLOCK_BYTES:
        shape = f"srcM is {rows}, srcK {pitch} and oriSrcK {columns}"
        rule = f"srcK must be whole blocks of {BLOCK_BYTES} bytes, oriSrcK from 1 to srcK, and srcM at least 1"
        core.fault("operand", f"{shape}; {rule}", stop=True)
    spans = [Span(dst, rows * pitch), Span(src, rows * pitch)]
    scratch.check_apart(core, call, spans[0], spans[1], in_place=True)

    scratch.begin(core)
    values = core.read(src, (rows, pitch)).astype(np.float32)
    largest = values[:, :columns].max(axis=1, keepdims=True)
    powers = np.exp(values - largest)
    total = powers[:, :columns].sum(axis=1, keepdims=True)
    for output, statistic in ((sums, total), (maxima, largest)):
        if output is not None:
            scratch.check_operands(core, call, (src.dtype, "float32"), output)
            spans.append(Span(output, rows * rules.block_elements(output.dtype)))
            core.write(output, statistic.repeat(rules.block_elements(output.dtype), axis=1))
    scratch.use(core, call, tmp, _scratch(core.target, rows, pitch, width), *spans)
    core.write(dst, powers / total)
    scratch.end(core)


def _price(call: Call, pricing: Pricing) -> Price:
    src = call.args["src"]
    wide = src.reinterpret("float32")
    rows = pricing.mean(call.args["rows"])
    pitch = pricing.mean(call.args["pitch"])
    passes = steps.passes_in(pricing, call.args["tmp"], rows * (pitch + _BLOCK_FLOATS + _LANES) * FLOAT_BYTES)
    rows_per_pass = rows / passes
    parts = [
        steps.across_rows(pricing, "Max", wide, rows_per_pass, pitch),
        steps.across_rows(pricing, "Sum", wide, rows_per_pass, pitch),
        steps.lanewise(pricing, wide, rows_per_pass * _BLOCK_FLOATS, {"Brcb": 2}),
        steps.lanewise(pricing, src, rows_per_pass * pitch, {"Sub": 1, "Exp": 1, "Div": 1}, widens=True),
    ]
    return steps.together(parts, passes)


def _shape_info(call: Call, cpp: Printer, columns: str) -> str:
    sizes = (("uint32", call.args[name]) for name in ("rows", "pitch", "rows", columns))
    return rules.braces(cpp, "SoftMaxShapeInfo", *sizes)


def _cpp(call: Call, cpp: Printer) -> str:
    """With an empty tiling, the vendor's call works one out from the shape."""
    args = call.args
    tensors = [cpp(args[name]) for name in ("dst", "sums", "maxima", "src") if args[name] is not None]
    rest = *scratch.tmp_argument(cpp, args["tmp"]), "SoftMaxTiling{}", _shape_info(call, cpp, "columns")
    return rules.statement(f"SoftMax<{dtypes.CPP[args['src'].dtype]}>", *tensors, *rest)


def _adjust(
    core: Machine, call: Call, dst: Operand, maxima: Operand, marker: int, value: float, rows: int, pitch: int
) -> bool:
    """Fill with `value` each row whose maximum has the bits `marker`. True if there is such a row."""
    scratch.check_operands(core, call, FLOATS, dst)
    scratch.begin(core)
    unsigned = maxima.reinterpret(f"uint{dtypes.BITS[maxima.dtype]}")
    found = core.read(unsigned, (rows,), (rules.block_elements(maxima.dtype),))
    matching = np.flatnonzero(found == numerics.scalar(marker, unsigned.dtype))
    core.scatter(dst, np.add.outer(matching * pitch, np.arange(pitch)), numerics.scalar(value, dst.dtype))
    scratch.end(core)
    return bool(matching.size)


def _adjust_price(call: Call, pricing: Pricing) -> Price:
    """The search alone. How many rows are filled depends on the data."""
    count = pricing.mean(call.args["rows"]) * _BLOCK_FLOATS
    return steps.lanewise(pricing, call.args["maxima"], count, {"Compares": 1})


def _adjust_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    scalars = rules.cast(cpp, "uint32", args["marker"]), rules.cast(cpp, args["dst"].dtype, args["value"])
    arguments = cpp(args["dst"]), cpp(args["maxima"]), *scalars, _shape_info(call, cpp, "pitch")
    return rules.statement(call.name, *arguments).removesuffix(";")


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="SoftMax",
        params=("dst", "src", "rows", "columns", "pitch", "sums", "maxima", "tmp"),
        writes=("dst", "sums", "maxima", "tmp"),
        pipe=rules.on("V"),
        price=_price,
        execute=_execute,
        cpp=_cpp,
        defaults={"sums": None, "maxima": None, "tmp": None},
        scratch=_scratch,
    )
    yield Instruction(
        name="AdjustSoftMaxRes",
        params=("dst", "maxima", "marker", "value", "rows", "pitch"),
        writes=("dst",),
        pipe=rules.on("V"),
        price=_adjust_price,
        execute=_adjust,
        cpp=_adjust_cpp,
        returns=True,
    )
