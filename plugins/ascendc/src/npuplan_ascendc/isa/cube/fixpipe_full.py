"""FixpipeFull: Fixpipe with every parameter of the vendor's structs. The plain Fixpipe record is one case of it.

ClearUnitFlags(): SetFixPipeConfig with isUnitFlag, which clears every unit flag of L0C.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from npuplan import Target, dtypes
from npuplan.expr import Num, maximum, minimum, where
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing, Transfer
from npuplan.program import BLOCK_BYTES, Call
from npuplan_ascendc.cost import cube_copies, prices
from npuplan_ascendc.isa import rules
from npuplan_ascendc.isa.cube import checks, flags, fractals, members, quantisation, unit_flags
from npuplan_ascendc.isa.cube.fractals import SIDE, padded
from npuplan_ascendc.isa.cube.members import Member
from npuplan_ascendc.isa.rules import MAX_UINT16, MAX_UINT32, block_elements

# From the vendor's pages on Fixpipe.
MAX_COLUMNS = 4095
MAX_ROWS = 8192  # to a row-major matrix, on the older chips
_MAX_MATRIX_STRIDE = 512 * SIDE  # rows, on the older chips
_SRC_ALIGNMENT = 64  # bytes
_SPLIT_WIDTH = 8  # floats in a strip after a channel split

LAYOUTS = ("ROW_MAJOR", "COLUMN_MAJOR", "NZ")  # the vendor's CO2Layout
# The values of dualDstCtl: how a result is shared between the UBs of two vector cores.
WHOLE = 0
HALVE_ROWS = 1
HALVE_COLUMNS = 2


class Fixpipe(NamedTuple):
    dst: Any
    src: Any
    rows: int
    columns: int
    src_rows: int  # between the strips in L0C
    dst_pitch: int  # elements between rows, columns or strips, as `layout` has it
    unit_flag: int = unit_flags.OFF
    layout: str = "ROW_MAJOR"
    quant_mode: str = quantisation.NONE
    scale: int = 0  # the word of a mode with one scale
    scales: Any = None  # in L1 or FB: the words of a mode with a scale for each column
    relu: bool = False
    matrices: int = 1
    src_matrix_stride: int = 0  # rows
    dst_matrix_stride: int = 0  # elements
    src_row_stride: int = 1  # rows; only COLUMN_MAJOR can skip some
    channel_split: bool = False
    halves: int = WHOLE
    vector_core: int = 0  # whose UB gets a whole result


def _members(target: Target, fix: Fixpipe) -> list[Member]:
    newer = checks.is_newer_chip(target)
    return [
        Member("columns", "nSize", MAX_COLUMNS),
        Member("rows", "mSize", MAX_UINT16 if newer or fix.layout == "NZ" else MAX_ROWS),
        Member("src_rows", "srcStride", MAX_UINT16),
        Member("dst_pitch", "dstStride", MAX_UINT32),
    ]


def check_sums(core: Machine, src: Operand) -> None:
    fractals.expect(core, src, "L0C")
    legal = dict.fromkeys(core.target.arch.facts.mmad.values())
    if src.dtype not in legal:
        core.fault("dtype", f"L0C holds {' or '.join(legal)}, not {src.dtype}", stop=True)


def check_path(core: Machine, dst: Operand, src: Operand) -> None:
    arch = core.target.arch
    rules.path(core, src, dst)
    if not arch.has_path("L0C", "GM"):
        core.fault("path", f"{arch.npu_arch} has no Fixpipe; use CopyAccumulator")
    if dst.buffer.memory == "UB" and arch.facts.split_cores and not flags.peers(core):
        core.fault("path", "a cube core has no UB, so Fixpipe to UB needs a mix kernel", stop=True)


def _check_operands(core: Machine, call: Call, fix: Fixpipe) -> None:
    check_sums(core, fix.src)
    fractals.expect(core, fix.dst, "GM", "UB", "L1")
    check_path(core, fix.dst, fix.src)
    if fix.layout not in LAYOUTS:
        core.fault("operand", f"the layout is {fix.layout}, and must be {' or '.join(LAYOUTS)}", stop=True)
    if fix.layout == "COLUMN_MAJOR":
        checks.newer_chip(core, "a column-major Fixpipe")
    if fix.quant_mode != quantisation.NONE and fix.quant_mode not in quantisation.MODES:
        checks.lacks(call, f"the quantisation mode {fix.quant_mode}")
    quantisation.check(core, fix.quant_mode, fix.src.dtype, fix.dst.dtype)
    if quantisation.per_column(fix.quant_mode):
        if fix.scales is None:
            core.fault("operand", f"{fix.quant_mode} needs a tensor with a scale for each column", stop=True)
        fractals.expect(core, fix.scales, "L1", "FB")
    splittable = fix.layout == "NZ" and fix.dst.dtype == "float32" and fix.dst.buffer.memory == "GM"
    if fix.channel_split and not splittable:
        core.fault("operand", "a channel split needs a result of floats in Nz, in GM", stop=True)


def _check_numbers(core: Machine, fix: Fixpipe) -> None:
    members.check(core, fix, _members(core.target, fix))
    rules.within(core, "dualDstCtl", fix.halves, WHOLE, HALVE_COLUMNS)
    if fix.matrices > 1 and not checks.is_newer_chip(core.target):
        rules.within(core, "the rows between two matrices of L0C", fix.src_matrix_stride, 0, _MAX_MATRIX_STRIDE)
    if fix.layout == "COLUMN_MAJOR":
        rules.within(core, "srcNzC0Stride", fix.src_row_stride, 1, MAX_UINT16)
    unit = _SPLIT_WIDTH if fix.channel_split else SIDE
    if fix.layout == "NZ" and fix.columns % unit:
        core.fault("operand", f"nSize is {fix.columns}, and a result in Nz needs a multiple of {unit}", stop=True)
    if fix.halves == WHOLE or fix.dst.buffer.memory != "UB":
        return
    if fix.layout == "COLUMN_MAJOR" or fix.quant_mode != quantisation.NONE or fix.relu:
        core.fault("operand", "with dualDstCtl, Fixpipe cannot transpose, quantise or apply ReLU")
    if fix.halves == HALVE_ROWS and fix.rows % 2:
        core.fault("operand", f"mSize is {fix.rows}, and must be even to be halved", stop=True)
    if fix.halves == HALVE_COLUMNS and fix.columns % (2 * SIDE):
        core.fault("operand", f"nSize is {fix.columns}, and must be a multiple of {2 * SIDE} to be halved", stop=True)


def _read_sums(core: Machine, fix: Fixpipe) -> Array:
    strips = padded(fix.columns) // SIDE
    strides = (fix.src_matrix_stride * SIDE, fix.src_row_stride * SIDE, fix.src_rows * SIDE, 1)
    sums = core.read(fix.src, (fix.matrices, fix.rows, strips, SIDE), strides, _SRC_ALIGNMENT)
    return sums.reshape(fix.matrices, fix.rows, -1)[..., : fix.columns]


def _read_scales(core: Machine, fix: Fixpipe) -> Array | None:
    if quantisation.per_column(fix.quant_mode):
        return core.read(fix.scales.reinterpret("uint64"), (fix.columns,))
    return np.array([fix.scale % 2**64], np.uint64) if quantisation.is_scaled(fix.quant_mode) else None


def _write_nz(core: Machine, dst: Operand, matrix: Array, fix: Fixpipe) -> None:
    """Strips of bytes are merged in pairs, and an odd one at the end stays as it is."""
    rows, columns = matrix.shape
    width = _SPLIT_WIDTH if fix.channel_split else max(SIDE, block_elements(dst.dtype))
    strips, rest = divmod(columns, width)
    strides = (width, fix.dst_pitch, 1)
    checks.apart(core, (rows, strips, width), strides, "dstStride")
    core.write(dst, matrix[:, : strips * width].reshape(rows, strips, width), strides)
    if rest:
        core.write(dst[strips * fix.dst_pitch], matrix[:, strips * width :])


def _write(core: Machine, dst: Operand, values: Array, fix: Fixpipe) -> None:
    if fix.layout == "NZ":
        _write_nz(core, dst, values[0], fix)
        return
    if fix.layout == "COLUMN_MAJOR":
        values = values.transpose(0, 2, 1)
    _, lines, length = values.shape
    memory = dst.buffer.memory
    if memory != "GM" and length % block_elements(dst.dtype):
        core.fault("operand", f"Fixpipe writes whole blocks to {memory}, and {length} columns of {dst.dtype} are not")
    if lines > 1 and fix.dst_pitch < length:
        overlap = f"rows of {length} overlap, and are written in any order"
        core.fault("operand", f"dst_pitch is {fix.dst_pitch}, so {overlap}")
    else:
        checks.apart(core, values.shape, (fix.dst_matrix_stride, fix.dst_pitch, 1), "dstNdStride")
    core.write(dst, values, (fix.dst_matrix_stride, fix.dst_pitch, 1))


def _shares(core: Machine, fix: Fixpipe, values: Array) -> list[tuple[Operand, Array]]:
    """Each destination, with what it gets."""
    peers = flags.peers(core) if fix.dst.buffer.memory == "UB" else []
    if not peers:
        return [(fix.dst, values)]
    if fix.halves == WHOLE:
        if fix.vector_core >= len(peers):
            core.fault("operand", f"subBlockId is {fix.vector_core}, and this block has no such vector core", stop=True)
        return [(peers[fix.vector_core].own(fix.dst), values)]
    parts = np.split(values, len(peers), axis=1 if fix.halves == HALVE_ROWS else 2)
    return [(peer.own(fix.dst), part) for peer, part in zip(peers, parts, strict=True)]


def run(core: Machine, fix: Fixpipe) -> Iterator[None]:
    """A Fixpipe whose parameters have been checked."""
    if 0 in (fix.rows, fix.columns, fix.matrices):
        return
    covered: set[int] = set()
    for matrix in range(fix.matrices):
        start = fix.src[matrix * fix.src_matrix_stride * SIDE]
        covered |= unit_flags.covered(start, fix.rows, fix.columns, fix.src_rows)
    yield from unit_flags.before_fixpipe(core, covered, fix.unit_flag)
    values = quantisation.convert(core, _read_sums(core, fix), fix.dst.dtype, _read_scales(core, fix), fix.relu)
    for dst, part in _shares(core, fix, values):
        _write(core, dst, part, fix)
    yield from unit_flags.after_fixpipe(core, covered, fix.unit_flag)


def _fixpipe(core: Machine, call: Call, *args: Any) -> Iterator[None]:
    fix = Fixpipe(*args)
    if fix.layout == "NZ":  # only the other layouts repeat
        fix = fix._replace(matrices=1)
    if core.first(call):
        _check_operands(core, call, fix)
    unit_flags.check(core, fix.unit_flag)
    _check_numbers(core, fix)
    yield from run(core, fix)


def _hidden_cycles(call: Call, pricing: Pricing) -> Num:
    """With unit flags, Fixpipe runs beside the last Mmad of its own tile and the first of the next, and no longer.

    The two are taken to be as deep as can be, so their blocks of the longer side fill L0A. The cube takes one cycle
    for each fractal of those and each strip of the shorter side.
    """
    fractals_of_longer = pricing.target.soc.memories.get("L0A", 0) / (SIDE * BLOCK_BYTES)
    shorter_side = minimum(pricing.mean(call.args["rows"]), pricing.mean(call.args["columns"]))
    return fractals_of_longer * shorter_side / SIDE


def lines_price(call: Call, pricing: Pricing, lines: Num, length: Num) -> Price:
    """A Fixpipe that writes `lines` runs of `length` elements, its `dst_pitch` apart."""
    args = call.args
    chip = pricing.target.params.chip
    dst = args["dst"]
    lines = pricing.mean(lines)
    streams = args["unit_flag"] != 0
    elements = lines * pricing.mean(length)
    busy = elements * dtypes.size(args["src"].dtype) / chip["fixpipe_bytes_per_cycle"]
    if dst.buffer.memory != "GM":
        return Price(busy, issue=chip["issue_cycles"], streams=streams)
    size = elements * dtypes.size(dst.dtype)
    busy = maximum(busy, cube_copies.store_cycles(pricing, dst.dtype, lines, length, args["dst_pitch"]))
    moved = Transfer(dst.buffer, write=True, bytes=size)
    stall = where(streams, maximum(busy - _hidden_cycles(call, pricing), 0), 0)
    return Price(busy, chip["store_latency_cycles"], chip["issue_cycles"], (moved,), streams=streams, stall=stall)


def _price(call: Call, pricing: Pricing) -> Price:
    fix = Fixpipe(**call.args)
    if fix.layout == "NZ":
        return lines_price(call, pricing, fix.columns / SIDE, fix.rows * SIDE)
    if fix.layout == "COLUMN_MAJOR":
        return lines_price(call, pricing, fix.matrices * fix.columns, fix.rows)
    return lines_price(call, pricing, fix.matrices * fix.rows, fix.columns)


def _older_members(fix: Fixpipe) -> dict[str, Any]:
    """What FixpipeParamsV220 counts in other units."""
    if fix.layout == "NZ":
        return {"dstStride": fix.dst_pitch // block_elements(fix.dst.dtype)}
    return {"ndNum": fix.matrices, "srcNdStride": fix.src_matrix_stride // SIDE, "dstNdStride": fix.dst_matrix_stride}


def _newer_members(fix: Fixpipe) -> dict[str, Any]:
    assigned = {"dualDstCtl": fix.halves, "subBlockId": fix.vector_core}
    if fix.layout == "ROW_MAJOR":
        assigned["params.ndNum"] = fix.matrices
        assigned["params.srcNdStride"] = fix.src_matrix_stride
        assigned["params.dstNdStride"] = fix.dst_matrix_stride
    elif fix.layout == "COLUMN_MAJOR":
        assigned["params.dnNum"] = fix.matrices
        assigned["params.srcNzMatrixStride"] = fix.src_matrix_stride
        assigned["params.dstDnMatrixStride"] = fix.dst_matrix_stride
        assigned["params.srcNzC0Stride"] = fix.src_row_stride
    return assigned


def _cpp(call: Call, cpp: Printer) -> str:
    fix = Fixpipe(**call.args)
    layout = f"AscendC::CO2Layout::{fix.layout}"
    config = f"AscendC::CFG_{fix.layout}"
    if fix.dst.buffer.memory == "UB":
        config = f"{fix.layout}_TO_UB"
        cpp.define(f"constexpr AscendC::FixpipeConfig {config} = {{{layout}, true}};")
    assigned = {
        **members.values(fix, _members(cpp.target, fix)),
        "quantPre": f"QuantMode_t::{fix.quant_mode}",
        "deqScalar": fix.scale,
        "reluEn": fix.relu,
        "unitFlag": fix.unit_flag,
        "isChannelSplit": fix.channel_split,
    }
    newer = checks.is_newer_chip(cpp.target)
    assigned |= _newer_members(fix) if newer else _older_members(fix)
    struct = f"FixpipeParamsArch3510<{layout}>" if newer else "FixpipeParamsV220"
    function = f"Fixpipe<{dtypes.CPP[fix.dst.dtype]}, {dtypes.CPP[fix.src.dtype]}, {config}>"
    operands = [fix.dst, fix.src] if fix.scales is None else [fix.dst, fix.src, fix.scales]
    return members.call_cpp(cpp, function, operands, struct, assigned)


def _clear(core: Machine, call: Call) -> Iterator[None]:
    checks.on_cube_core(core, call)
    yield from unit_flags.clear(core)


def _clear_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement("SetFixPipeConfig", "AscendC::LocalTensor<uint64_t>()", "true")


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="FixpipeFull",
        params=Fixpipe._fields,
        writes=("dst",),
        pipe=rules.on("FIX"),
        price=_price,
        ordering=unit_flags.fixpipe_ordering,
        execute=_fixpipe,
        cpp=_cpp,
        defaults=Fixpipe._field_defaults,
    )
    yield Instruction("ClearUnitFlags", (), rules.on("FIX"), prices.setting, _clear, _clear_cpp, writes=())
