"""The instructions that only transposes use: TransDataTo5HD and the multi-dimensional DMA."""

from __future__ import annotations

from collections.abc import Sequence

from npuplan import dtypes, hookimpl
from npuplan.calls import Node, node_cost
from npuplan.expr import Num, eq, every, maximum, where
from npuplan.instruction import Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing, Transfer
from npuplan.program import BLOCK, Call
from npuplan_ascendc.costs import prices
from npuplan_ascendc.costs.records import product
from npuplan_ascendc.instructions import rules
from npuplan_ascendc.transfer import block

STRIP = 16  # blocks that TransDataTo5HD reads in one repeat
MAX_REPEATS = 255
_MAX_DIMS = 5

_STRIP_CPP = """\
// Turns 16 rows of `repeats` blocks into columns. Pitches are in elements; the two flags are for 8-bit types.
template <typename T>
__aicore__ inline void TransposeStrip(const AscendC::LocalTensor<T>& dst, const AscendC::LocalTensor<T>& src,
    uint32_t dstPitch, uint32_t srcPitch, uint8_t repeats, bool dstHigh = false, bool srcHigh = false)
{
    constexpr uint32_t parts = sizeof(T) == 4 ? 2 : 1;  // blocks that one column fills
    uint64_t dstList[16];
    uint64_t srcList[16];
    for (uint32_t i = 0; i < 16; ++i) {
        dstList[i] = (uint64_t)dst[i / parts * dstPitch + i % parts * 8].GetPhyAddr();
        srcList[i] = (uint64_t)src[i * srcPitch].GetPhyAddr();
    }
    // A lone repeat would start one stride in.
    const uint16_t dstStride = repeats > 1 ? dstPitch : 0;
    const uint16_t srcStride = repeats > 1 ? 1 : 0;
    AscendC::TransDataTo5HD<T>(
        dstList, srcList, AscendC::TransDataTo5HDParams(dstHigh, srcHigh, repeats, dstStride, srcStride));
}"""


def _turn(
    core: Machine, call: Call, dst: Operand, src: Operand,
    dst_pitch: int, src_pitch: int, repeats: int, dst_high: bool, src_high: bool,
) -> None:  # fmt: skip
    unit = block(src.dtype)
    rules.supported(core, "TransDataTo5HD", src.dtype)
    rules.within(core, "repeats", repeats, 0, MAX_REPEATS)
    rules.within(core, "dst_pitch", dst_pitch, 0, 65535)
    if dst_pitch % unit or src_pitch % unit:
        core.fault("misaligned", f"pitches {dst_pitch} and {src_pitch} must be whole blocks of {unit} elements")
    if {dst.buffer.memory, src.buffer.memory} != {"UB"} or dst.dtype != src.dtype:
        core.fault("operand", "both operands must be in UB and of one dtype")
    halves = unit > STRIP
    align = STRIP if halves and dst_high else BLOCK, STRIP if halves and src_high else BLOCK
    columns = core.read(
        src[STRIP * (halves and src_high)], (repeats, min(unit, STRIP), STRIP), (unit, 1, src_pitch), align[1]
    )
    core.write(dst[STRIP * (halves and dst_high)], columns, (unit * dst_pitch, dst_pitch, 1), align[0])


def _price_turn(call: Call, pricing: Pricing) -> Price:
    chip, repeats = pricing.target.params.chip, pricing.mean(call.args["repeats"])
    busy = repeats * chip["transpose_repeat_cycles"] + chip["vector_call_cycles"]
    busy += pricing.overheads.get("vector_call_cycles", 0)
    if dtypes.size(call.args["src"].dtype) == 1:
        busy += repeats * STRIP * pricing.overheads.get("byte_transpose_cycles", 0)
    return Price(busy, issue=2 * STRIP + chip["issue_cycles"])  # one cycle for each address of the two lists


def _spell_turn(call: Call, printer: Printer) -> str:
    printer.define(_STRIP_CPP)
    *operands, dst_high, src_high = (call.args[name] for name in _TURN)
    flags = [str(bool(flag)).lower() for flag in (dst_high, src_high)] if dst_high or src_high else []
    return f"TransposeStrip({', '.join([*map(printer, operands), *flags])});"


def _has_nddma(core: Machine) -> None:
    if not core.target.arch.facts["register_vector"]:
        core.fault("path", f"architecture {core.target.arch.npu_arch} has no multi-dimensional DMA")


def _load(
    core: Machine, call: Call, dst: Operand, src: Operand,
    extents: Sequence[int], src_strides: Sequence[int], dst_strides: Sequence[int],
) -> None:  # fmt: skip
    _has_nddma(core)
    if (src.buffer.memory, dst.buffer.memory) != ("GM", "UB") or dst.dtype != src.dtype:
        core.fault("path", "the multi-dimensional DMA copies one dtype from GM to UB")
    rules.within(core, "the number of dimensions", len(extents), 1, _MAX_DIMS)
    for extent, src_stride, dst_stride in zip(extents, src_strides, dst_strides, strict=True):
        rules.within(core, "an extent", extent, 1, 2**20 - 1)
        rules.within(core, "a source stride", src_stride, 0, 2**40 - 1)
        rules.within(core, "a destination stride", dst_stride, 0, 2**20 - 1)
    values = core.read(src, tuple(extents), tuple(src_strides))
    core.write(dst, values, tuple(dst_strides), dtypes.size(dst.dtype))


def _placing(pricing: Pricing, dtype: str, elements: Num) -> Num:
    """ATT's later fit has the unit place elements at one rate, whatever their size. A config's record replaces that."""
    target = pricing.target
    if any(api == "Nddma" for api, _ in target.params.overridden):
        return node_cost(target, Node("Nddma", dtype, (elements,), block_dim=pricing.block_dim))["MTE2"]
    bus = node_cost(target, Node("Load", dtype, (elements,), block_dim=pricing.block_dim))["MTE2"]
    return maximum(bus, elements * target.params.chip["nddma_element_cycles"])


def _price_load(call: Call, pricing: Pricing) -> Price:
    """Rows that lie apart in GM bound the time from below; runs that lie apart in UB each add to it."""
    src, chip, line = call.args["src"], pricing.target.params.chip, pricing.target.arch.facts["cache_line"]
    elements, size = pricing.mean(product(call.args["extents"])), dtypes.size(src.dtype)
    busy = _placing(pricing, src.dtype, elements) + pricing.overheads.get("copy_cycles", 0)
    waste: Num = 0
    if len(call.args["extents"]) > 1:
        *inner, cols, rows = call.args["extents"]
        width, src_pitch, dst_pitch = product(inner), call.args["src_strides"][-1], call.args["dst_strides"][-2]
        reads = where(pricing.most(src_pitch > cols * width), pricing.mean(rows), 0)
        writes = where(pricing.most(dst_pitch >= rows * width + block(src.dtype)), pricing.mean(cols), 0)
        busy = maximum(busy, reads * chip["nddma_row_cycles"]) + writes * chip["nddma_run_cycles"]
        # It fetches whole lines, so a row that starts or ends inside one takes a line more on average.
        on_lines = every(*(eq(pricing.most(length) * size % line, 0) for length in (src_pitch, cols * width)))
        waste = where(on_lines, 0, reads * line)
    moved = Transfer(src.buffer, False, elements * size, waste)
    return Price(busy, chip["load_latency_cycles"], chip["issue_cycles"], (moved,))


def _spell_load(call: Call, printer: Printer) -> str:
    def listed(name: str, kind: str) -> str:
        return "{" + ", ".join(str(n) if isinstance(n, int) else f"{kind}({printer(n)})" for n in call.args[name]) + "}"

    template = f"{dtypes.CPP[call.args['dst'].dtype]}, {len(call.args['extents'])}"
    loops = [listed("src_strides", "uint64_t"), listed("dst_strides", "uint32_t"), listed("extents", "uint32_t")]
    return (
        f"AscendC::DataCopy<{template}>({printer(call.args['dst'])}, {printer(call.args['src'])},\n"
        f"    AscendC::NdDmaParams<{template}>{{{{{', '.join(loops)}, {{}}, {{}}}}, {{}}}});"
    )


_TURN = ("dst", "src", "dst_pitch", "src_pitch", "repeats", "dst_high", "src_high")


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    """Pitches and strides count elements. DataCopyNd lists its dimensions innermost first."""
    flags = {"dst_high": False, "src_high": False}
    dims = ("dst", "src", "extents", "src_strides", "dst_strides")
    return [
        Instruction("TransDataTo5HD", _TURN, rules.on("V"), _price_turn, _turn, _spell_turn, flags),
        Instruction("DataCopyNd", dims, rules.on("MTE2"), _price_load, _load, _spell_load),
        Instruction(
            "NdDmaDci", (), rules.on("MTE2"), prices.setting,
            lambda core, call: _has_nddma(core), lambda call, printer: "AscendC::NdDmaDci();",
        ),
    ]  # fmt: skip
