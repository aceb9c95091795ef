"""DataCopyToNz: the vendor's DataCopy with Nd2NzParams or Dn2NzParams, which converts matrices to Nz on the way to L1.

A type of four bits is copied as bytes, and its extents count bytes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npuplan import Target, dtypes
from npuplan.instruction import Array, Instruction, Machine, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import BLOCK_BYTES, Call
from npuplan_ascendc.cost import cube_copies
from npuplan_ascendc.isa import rules
from npuplan_ascendc.isa.cube import checks, fractals, loads, members
from npuplan_ascendc.isa.cube.members import Member

# Ranges from the vendor's pages on these two copies.
_MAX_MATRICES = 4095
_MAX_WIDE_COLUMNS = 2**21 - 1  # on chips whose structs have wide members
_MAX_WIDE_STRIDE = 2**40 - 1
_SMALL_C0 = 4  # elements of a row, in the mode for images of few channels


class _Copy(NamedTuple):
    dst: Any
    src: Any
    rows: int
    columns: int
    src_pitch: int  # elements, between rows; between columns if `column_major`
    dst_strip_stride: int  # blocks
    dst_row_stride: int = 1  # blocks
    matrices: int = 1
    src_matrix_stride: int = 0  # elements
    dst_matrix_stride: int = 0  # elements
    column_major: bool = False
    small_c0: bool = False


def _members(target: Target, copy: _Copy) -> list[Member]:
    wide = target.arch.facts.register_vector
    max_stride = _MAX_WIDE_STRIDE if wide else loads.MAX_PITCH
    layout = "Dn" if copy.column_major else "Nd"
    return [
        Member("matrices", f"{layout.lower()}Num", _MAX_MATRICES),
        Member("rows", "nValue", loads.MAX_ROWS),
        Member("columns", "dValue", _MAX_WIDE_COLUMNS if wide else loads.MAX_PITCH),
        Member("src_matrix_stride", f"src{layout}MatrixStride", max_stride),
        Member("src_pitch", "srcDValue", max_stride),
        Member("dst_strip_stride", "dstNzC0Stride", loads.MAX_ROWS),
        Member("dst_row_stride", "dstNzNStride", loads.MAX_ROWS),
        Member("dst_matrix_stride", "dstNzMatrixStride", rules.MAX_UINT32 if wide else rules.MAX_UINT16),
    ]


def _check_operands(core: Machine, copy: _Copy) -> None:
    fractals.expect(core, copy.dst, "L1")
    fractals.expect(core, copy.src, "GM", "UB")
    rules.path(core, copy.src, copy.dst)
    rules.same_dtype(core, copy.dst, copy.src)
    checks.dtype(core, "CopyNdToNz", copy.src.dtype)
    if copy.column_major:
        checks.newer_chip(core, "DataCopy with Dn2NzParams")
    if copy.small_c0:
        checks.newer_chip(core, "enableSmallC0")


def _zero_padded(values: Array, unit: int) -> Array:
    """`values`, with zeros that make its last axis a multiple of `unit`."""
    spare = -values.shape[-1] % unit
    if not spare:
        return values
    return np.concatenate([values, np.zeros((*values.shape[:-1], spare), values.dtype)], axis=-1)


def _copy(core: Machine, call: Call, *args: Any) -> None:
    copy = _Copy(*args)
    if copy.src.buffer.memory == "GM":
        checks.on_cube_core(core, call)
    if core.first(call):
        _check_operands(core, copy)
    members.check(core, copy, _members(core.target, copy))
    shape = (copy.matrices, copy.rows, copy.columns)
    if 0 in shape:
        return
    width = rules.block_elements(copy.src.dtype)
    within_matrix = (1, copy.src_pitch) if copy.column_major else (copy.src_pitch, 1)
    values = core.read(fractals.raw(copy.src), shape, (copy.src_matrix_stride, *within_matrix))
    dst = fractals.raw(copy.dst)
    if copy.matrices > 1 and copy.dst_matrix_stride % width:
        core.fault("misaligned", f"dstNzMatrixStride is {copy.dst_matrix_stride} elements, which is not whole blocks")
    if copy.small_c0:
        rules.within(core, "dValue with enableSmallC0", copy.columns, 1, _SMALL_C0)
        pixels = _zero_padded(values, _SMALL_C0).reshape(copy.matrices, -1)
        core.write(dst, _zero_padded(pixels, width), (copy.dst_matrix_stride, 1))
        return
    blocks = _zero_padded(values, width).reshape(copy.matrices, copy.rows, -1, width)
    strides = (copy.dst_matrix_stride, copy.dst_row_stride * width, copy.dst_strip_stride * width, 1)
    checks.apart(core, blocks.shape, strides, "dstNzC0Stride, dstNzNStride and dstNzMatrixStride")
    core.write(dst, blocks, strides)


def _pipe(call: Call) -> str:
    return "MTE2" if call.args["src"].buffer.memory == "GM" else "MTE3"


def _price(call: Call, pricing: Pricing) -> Price:
    copy = _Copy(**call.args)
    lines, length = (copy.columns, copy.rows) if copy.column_major else (copy.rows, copy.columns)
    if copy.src.buffer.memory == "GM":
        return cube_copies.rows_to_l1(pricing, copy.src, copy.matrices * lines, length, copy.src_pitch, calls=1)
    chip = pricing.target.params.chip
    size = pricing.mean(copy.matrices * lines * length) * dtypes.size(copy.src.dtype)
    return Price(size / BLOCK_BYTES, issue=chip["issue_cycles"])  # the library moves it a block at a time


def _cpp(call: Call, cpp: Printer) -> str:
    copy = _Copy(**call.args)
    struct = "Dn2NzParams" if copy.column_major else "Nd2NzParams"
    function = f"DataCopy<{dtypes.CPP[copy.src.dtype]}, true>" if copy.small_c0 else "DataCopy"
    assigned = members.values(copy, _members(cpp.target, copy))
    return members.call_cpp(cpp, function, (copy.dst, copy.src), struct, assigned)


def records() -> Iterator[Instruction]:
    yield Instruction("DataCopyToNz", _Copy._fields, _pipe, _price, _copy, _cpp, _Copy._field_defaults, writes=("dst",))
