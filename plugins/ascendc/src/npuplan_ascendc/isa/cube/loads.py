"""The way into the cube: GM to L1, and L1 to L0A, L0B and the bias table.

CopyNdToNz(dst, src, rows, columns, src_pitch, dst_rows)    a row-major matrix to Nz whose strips are `dst_rows` long
LoadData(dst, src, rows, depth, src_rows, transpose=False)  an m-by-k or n-by-k block of such a matrix, or with
                                                            `transpose` of one that is stored k by m or k by n
LoadBias(dst, src, count)
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from npuplan import Target, dtypes
from npuplan.expr import Num, align_up, maximum, where
from npuplan.instruction import Field, Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing, Transfer
from npuplan.program import Call, View
from npuplan_ascendc.cost import cube_copies
from npuplan_ascendc.isa import numerics, rules
from npuplan_ascendc.isa.cube import checks, fractals
from npuplan_ascendc.isa.cube.cpp_printer import boolean, helper
from npuplan_ascendc.isa.cube.fractals import SIDE, padded, square
from npuplan_ascendc.isa.rules import block_elements

MAX_PITCH = 65535  # elements, on chips whose Nd2NzParams are 16 bits wide
MAX_ROWS = 16384  # the range of Nd2NzParams.nValue
_MAX_FRACTAL_STRIDE = 65535  # LoadData2DParams.srcStride has 16 bits
_MAX_IMAGE_WIDTH = 32767  # LoadData3DParamsV2.l1W, through which floats are transposed
BIAS_BYTES = 64  # the bias table is loaded in these units

_COPY = ("dst", "src", "rows", "columns", "src_pitch", "dst_rows")
_LOAD = ("dst", "src", "rows", "depth", "src_rows", "transpose")


def padded_mean(pricing: Pricing, count: Num, unit: int) -> Num:
    """The mean of `count`, padded to `unit` as much as a full tile is."""
    most = pricing.most(count)
    if isinstance(most, int) and most == 0:
        return 0
    return pricing.mean(count) * (align_up(most, unit) / most)


def transposes(target: Target, dtype: str) -> bool:
    """Chips without Fixpipe transpose only 16-bit fractals."""
    listed = checks.takes(target.arch, "LoadDataWithTranspose", dtype)
    return listed and (dtypes.size(dtype) == 2 or target.arch.has_path("L0C", "GM"))


def loads_bias(target: Target, dtype: str) -> bool:
    """Whether the bias table takes `dtype`; only the register-based chips widen bfloat16 on the way."""
    widened = ("float16", "bfloat16") if target.arch.facts.register_vector else ("float16",)
    return target.arch.has_path("L1", "BT") and dtype in ("float32", "int32", *widened)


def _check_staging(core: Machine) -> None:
    """The oldest chips have no such copy, so the vendor's library passes the matrix through the top of UB."""
    reserve = core.target.arch.facts.nd_to_nz_reserve
    free = core.state["free_ub"]
    if free < reserve:
        core.fault("overflow", f"CopyNdToNz needs {reserve} bytes of UB left free, not {free}")
    if reserve and not core.has_tpipe:
        core.fault("state", "CopyNdToNz takes event ids from the TPipe on this chip; declare a queue or a buf")


def _nd_to_nz_fields(
    target: Target, dst: Any, src: Any, rows: Num, columns: Num, src_pitch: Num, dst_rows: Num
) -> list[Field]:
    """The pitch has no limit here: where its field is too narrow, the C++ copies one row at a time."""
    return [
        Field("the number of rows", rows, 0, MAX_ROWS, "uint16"),
        Field("the number of columns", columns, 0, MAX_PITCH, "uint16"),
        Field("dst_rows", dst_rows, maximum(rows, 1), MAX_ROWS, "uint16"),
    ]


def _nd_to_nz(
    core: Machine, call: Call, dst: Operand, src: Operand, rows: int, columns: int, src_pitch: int, dst_rows: int
) -> None:
    checks.on_cube_core(core, call)
    if core.first(call):
        fractals.expect(core, src, "GM")
        fractals.expect(core, dst, "L1")
        rules.same_dtype(core, dst, src)
        checks.dtype(core, "CopyNdToNz", src.dtype)
        _check_staging(core)
    rules.check_fields(core, _nd_to_nz_fields(core.target, dst, src, rows, columns, src_pitch, dst_rows))
    if rows > 1 and src_pitch < 1:
        core.fault("operand", f"src_pitch is {src_pitch}, and must be at least 1", stop=True)
    if rows and columns:
        fractals.write_nz(
            core, dst, core.read(src, (rows, columns), (src_pitch, 1)), dst_rows, block_elements(src.dtype)
        )


def _nd_to_nz_price(call: Call, pricing: Pricing) -> Price:
    args = call.args
    calls: Num = 1
    if not pricing.target.arch.facts.register_vector:
        calls = where(pricing.most(args["src_pitch"]) > MAX_PITCH, pricing.mean(args["rows"]), 1)
    return cube_copies.rows_to_l1(pricing, args["src"], args["rows"], args["columns"], args["src_pitch"], calls)


def _nd_to_nz_cpp(call: Call, cpp: Printer) -> str:
    file = "nd_to_nz" if cpp.target.arch.facts.register_vector else "nd_to_nz_narrow"
    return helper(cpp, file, "CopyNdToNz", *(call.args[name] for name in _COPY))


def _check_load(core: Machine, dst: Operand, src: Operand, transpose: bool) -> None:
    fractals.expect(core, dst, "L0A", "L0B")
    rules.path(core, src, dst)
    rules.same_dtype(core, dst, src)
    checks.dtype(core, "LoadData", src.dtype)
    if transpose and not transposes(core.target, src.dtype):
        core.fault("dtype", f"{core.target.arch.npu_arch} cannot transpose {src.dtype} on the way to the cube")
    if transpose and src.buffer.memory == "GM":
        core.fault("path", "a load from GM cannot transpose; copy the matrix to L1 first")


def _load_fields(
    target: Target, dst: Any, src: View | Operand, rows: Num, depth: Num, src_rows: Num, transpose: bool
) -> list[Field]:
    in_l1 = src.buffer.memory == "L1"
    if transpose and dtypes.size(src.dtype) == 4 and target.arch.facts.l0a_layout == "Zz":
        pitch = Field("src_rows", src_rows, depth, _MAX_IMAGE_WIDTH, "uint16")
    else:
        pitch = Field("src_rows", src_rows, 0, _MAX_FRACTAL_STRIDE * SIDE, "int64", on_chip=in_l1)
    return [
        Field("the number of rows", rows, 0, rules.MAX_REPEATS * SIDE, "int64", on_chip=True),
        Field("the depth", depth, 0, rules.MAX_REPEATS * block_elements(src.dtype), "int64", on_chip=True),
        pitch,
    ]


def _load(
    core: Machine, call: Call, dst: Operand, src: Operand, rows: int, depth: int, src_rows: int, transpose: bool
) -> None:
    checks.on_cube_core(core, call)
    if core.first(call):
        _check_load(core, dst, src, transpose)
    width = block_elements(src.dtype)
    unit = square(src.dtype) if transpose else SIDE
    rules.check_fields(core, _load_fields(core.target, dst, src, rows, depth, src_rows, transpose))
    if src_rows % unit:
        core.fault("operand", f"src_rows is {src_rows}, and must be a multiple of {unit} for this load")
    if not rows or not depth:
        return
    if transpose:
        matrix = fractals.read_nz(core, src, padded(depth, unit), padded(rows, unit), src_rows, width).T
        if len(matrix) > padded(rows):  # the other half of the last squares lands past the block
            core.undefine(dst, (matrix.size,))
    else:
        matrix = fractals.read_nz(core, src, padded(rows), depth, src_rows, width)
    fractals.write_operand(core, dst, matrix[: padded(rows)])


def load_pipe(call: Call) -> str:
    return "MTE2" if call.args["src"].buffer.memory == "GM" else "MTE1"


def to_l0_price(pricing: Pricing, dst: View, src: View, size: Num) -> Price:
    """One load of `size` bytes."""
    chip = pricing.target.params.chip
    if src.buffer.memory == "GM":
        busy = size / chip["l1_load_bytes_per_cycle"]
        moved = Transfer(src.buffer, write=False, bytes=size)
        return Price(busy + chip["l0_load_cycles"], chip["load_latency_cycles"], chip["issue_cycles"], (moved,))
    rate = chip["l0a_bytes_per_cycle" if dst.buffer.memory == "L0A" else "l0b_bytes_per_cycle"]
    return Price(size / rate + chip["l0_load_cycles"], issue=chip["issue_cycles"])


def _load_price(call: Call, pricing: Pricing) -> Price:
    src = call.args["src"]
    depth = padded_mean(pricing, call.args["depth"], block_elements(src.dtype))
    size = padded_mean(pricing, call.args["rows"], SIDE) * depth * dtypes.size(src.dtype)
    return to_l0_price(pricing, call.args["dst"], src, size)


def _load_cpp(call: Call, cpp: Printer) -> str:
    *arguments, transpose = (call.args[name] for name in _LOAD)
    dst = arguments[0]
    width = dtypes.size(arguments[0].dtype)
    if cpp.target.arch.facts.l0a_layout == "Nz":
        return helper(cpp, "load_block", f"LoadBlock<{boolean(transpose)}>", *arguments)
    zz = boolean(fractals.is_zz(cpp.target, dst.buffer.memory))
    if not transpose or width == 2:
        return helper(cpp, "load_fractals", f"LoadFractals<{zz}, {boolean(transpose)}>", *arguments)
    if width == 1:
        return helper(cpp, "load_transposed_b8", f"LoadTransposedB8<{zz}>", *arguments)
    return helper(cpp, "load_transposed_b32", "LoadTransposedB32", *arguments)


def check_bias(core: Machine, dst: Operand, src: Operand) -> None:
    rules.path(core, src, dst)
    table_dtype = "int32" if src.dtype == "int32" else "float32"
    if not loads_bias(core.target, src.dtype) or dst.dtype != table_dtype:
        core.fault("dtype", f"{core.target.arch.npu_arch} cannot load a {src.dtype} bias as {dst.dtype}")


def _bias(core: Machine, call: Call, dst: Operand, src: Operand, count: int) -> None:
    if count < 0:
        core.fault("operand", f"the count is {count}, and cannot be negative", stop=True)
    if core.first(call):
        fractals.expect(core, dst, "BT")
        check_bias(core, dst, src)
    values = core.read(src, (padded(count, BIAS_BYTES // dtypes.size(src.dtype)),))
    core.write(dst, numerics.wide(values), align=BIAS_BYTES)


def _bias_price(call: Call, pricing: Pricing) -> Price:
    dst = call.args["dst"]
    return to_l0_price(pricing, dst, call.args["src"], pricing.mean(call.args["count"]) * dtypes.size(dst.dtype))


def _bias_cpp(call: Call, cpp: Printer) -> str:
    dst = call.args["dst"]
    src = call.args["src"]
    count = call.args["count"]
    unit = BIAS_BYTES // dtypes.size(src.dtype)
    length = align_up(count, unit) // (block_elements(src.dtype) if cpp.target.arch.facts.register_vector else unit)
    sizes = rules.braces(cpp, "DataCopyParams", *(("uint16", field) for field in (1, length, 0, 0)))
    return rules.statement("DataCopy", cpp(dst), cpp(src), sizes)


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="CopyNdToNz",
        params=_COPY,
        writes=("dst",),
        pipe=rules.on("MTE2"),
        price=_nd_to_nz_price,
        execute=_nd_to_nz,
        cpp=_nd_to_nz_cpp,
        fields=_nd_to_nz_fields,
    )
    yield Instruction(
        name="LoadData",
        params=_LOAD,
        writes=("dst",),
        pipe=load_pipe,
        price=_load_price,
        execute=_load,
        cpp=_load_cpp,
        defaults={"transpose": False},
        fields=_load_fields,
    )
    yield Instruction(
        name="LoadBias",
        params=("dst", "src", "count"),
        writes=("dst",),
        pipe=rules.on("MTE1"),
        price=_bias_price,
        execute=_bias,
        cpp=_bias_cpp,
    )
