"""The `price` of each vector, DMA and scalar instruction record. All tables are read through `node_cost`."""

from __future__ import annotations

from typing import NamedTuple

from npuplan import Target
from npuplan.calls import Node, node_cost
from npuplan.dtypes import is_packed
from npuplan.dtypes import size as width
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, align_up, eq, every, maximum, minimum, total, where
from npuplan.pricing import Price, Pricing, Transfer
from npuplan.program import Call, View, walk
from npuplan_ascendc.cost.cube_copies import rows_to_l1
from npuplan_ascendc.cost.records import BLOCK_BYTES, lanes, same
from npuplan_ascendc.cost.register_vector import Issue, counted_function

_DATA_CACHE_LINE_BYTES = 64  # of the scalar unit, from the vendor's page on DataCacheCleanAndInvalid

# Instruction -> its node type, where ATT has one.
_NODES = {
    **{name: name for name in ("Add", "Sub", "Mul", "Div", "Exp", "Ln", "Abs", "Sqrt", "Rsqrt", "Reciprocal", "Relu")},
    "Max": "Maximum",
    "Min": "Minimum",
    "LeakyRelu": "LeakyRelu",
    "Cast": "Cast",
    "DataCopy": "Ub2ub",
}


class _StandIn(NamedTuple):
    """What prices an instruction that has no node type in ATT."""

    function: str  # on cores that compute from UB to UB
    register_instruction: str  # on cores that compute in registers


_STAND_INS = {
    **{name: _StandIn(name, name) for name in ("Adds", "Muls", "Maxs", "Mins", "Duplicate", "And", "Or")},
    **dict.fromkeys(("ShiftLeft", "ShiftRight"), _StandIn("Adds", "Vshrs")),
    **dict.fromkeys(("Axpy", "MulAddDst"), _StandIn("Mul", "MulAddDst")),
    **dict.fromkeys(("Transpose", "TransDataTo5HD"), _StandIn("GatherMask", "Interleave")),
    **{
        f"{part}Reduce{how}": _StandIn(f"{part}Reduce{how}", f"Reduce{how}")
        for part in ("Whole", "Block")
        for how in ("Max", "Min")
    },
    "WholeReduceSum": _StandIn("WholeReduceSum", "vcadd"),
    "BlockReduceSum": _StandIn("BlockReduceMax", "vcadd"),
    "PairReduceSum": _StandIn("PairReduceSum", "vcadd"),
    "Not": _StandIn("Abs", "Not"),
    "CreateVecIndex": _StandIn("Adds", "Adds"),
    "Select": _StandIn("SelectBits", "Where"),
    "Brcb": _StandIn("Brcb", "Duplicate"),
    "Copy": _StandIn("Copy", "Ub2ub"),
    "GatherMask": _StandIn("GatherMask", "vsqz"),
    "Gather": _StandIn("GatherBytes", "Gather"),
}


def _operand(call: Call) -> View:
    """The view whose dtype the call computes in."""
    view: View = next(call.args[name] for name in ("src", "a", "dst") if isinstance(call.args.get(name), View))
    return view


def _member(call: Call) -> tuple[str, str]:
    """The call as a member of a fused vector function."""
    dtype = _operand(call).dtype
    if call.name == "Cast":
        return "Cast", f"{dtype}to{call.args['dst'].dtype}"
    if call.name in ("Compare", "Compares"):
        return call.args["mode"].title(), dtype
    return _NODES.get(call.name) or _STAND_INS[call.name].register_instruction, dtype


def _cycles(target: Target, node: Node, registry: str = "ascir_node") -> Num:
    return total(node_cost(target, node, registry).values())


def _on_vector(pricing: Pricing, cycles: Num) -> Price:
    chip = pricing.target.params.chip
    busy = cycles + chip["vector_call_cycles"] + pricing.overheads.get("vector_call_cycles", 0)
    return Price(busy, issue=chip["issue_cycles"])


def vector_cycles(call: Call, target: Target, elements: Num) -> Num:
    """One vector instruction over `elements` lanes."""
    dtype = _operand(call).dtype
    name = call.name
    if name in _NODES:
        return _cycles(target, Node(_NODES[name], dtype, (elements,), call.args["dst"].dtype))
    if target.arch.facts.register_vector:
        return _cycles(target, Node("VectorFunc", dtype, (elements,), members=(_member(call),)))
    if name in _STAND_INS:
        function = _STAND_INS[name].function
    else:  # a comparison, which has a function for each mode
        function = name.replace("Compares", "CompareScalar") + call.args["mode"]
    return _cycles(target, Node(function, dtype, (elements,)), "ascir_function")


def vector(call: Call, pricing: Pricing) -> Price:
    """Any vector call, in count or repeat form. A repeat takes as long whatever its mask."""
    repeats = call.args.get("repeats")
    per_repeat = lanes(_operand(call).dtype)
    if call.name == "Cast":
        per_repeat = min(per_repeat, lanes(call.args["dst"].dtype))
    elements = call.args["count"] if repeats is None else repeats * per_repeat
    if "counted" in call.args:  # a source's call in Counter mode, where the mask register gives the elements
        elements = align_up(call.args["counted"], per_repeat)
    cycles = vector_cycles(call, pricing.target, pricing.mean(elements))
    return _on_vector(pricing, cycles)


def reduction(call: Call, pricing: Pricing) -> Price:
    """ReduceSum, ReduceMax and ReduceMin: a pass over the data, then one over its partial results."""
    target = pricing.target
    how = call.name.removeprefix("Reduce")
    dtype = _operand(call).dtype
    count = pricing.mean(call.args["count"])
    if target.arch.facts.register_vector:
        # Registers are folded into one as they are loaded, so only that one is reduced across its lanes.
        fold = Node({"Sum": "Add", "Max": "Maximum", "Min": "Minimum"}[how], dtype, (count,))
        passes = fold, Node(how, dtype, (1, lanes(dtype)), layout="AR")
    else:
        passes = Node(how, dtype, (count,)), Node(how, dtype, (count / lanes(dtype),))
    return _on_vector(pricing, total(_cycles(target, node) for node in passes))


def fused(call: Call, pricing: Pricing) -> Price:
    """A vector function: its calls, a load of each UB view that it only reads, and a store of each that it writes.

    That of a source has no body. It lists the register instructions that it `issued`.
    """
    if "issued" in call.args:
        issues = [Issue(*each) for each in call.args["issued"]]
        return _on_vector(pricing, counted_function(pricing.target, issues))
    calls = [each for each in walk(call.body) if isinstance(each, Call)]
    records = pricing.target.registry.instructions()
    moves: dict[tuple[View, bool], tuple[str, str]] = {}  # by view, and whether it is written
    for each in calls:
        for name, view in each.args.items():
            if isinstance(view, View) and view.buffer.memory != "REG":
                writes = records[each.name].may_write(name)
                if writes or (view, True) not in moves:
                    moves[view, writes] = ("Store" if writes else "Load", view.dtype)
    members = (*map(_member, calls), *moves.values())
    _, first_dtypes = members[0]
    dtype = first_dtypes.partition("to")[0]  # a Cast has a pair, such as float16tofloat32
    node = Node("VectorFunc", dtype, (pricing.mean(call.args["count"]),), members=members)
    return _on_vector(pricing, _cycles(pricing.target, node))


def _row_alignment(line: int, length: Num, pitch: Num) -> Num:
    """The bytes that every row starts on a multiple of, if tiles lie side by side. 0 stands for under 1/4 line."""
    alignment: Num = 0
    for size in (line // 4, line // 2, line):
        alignment = where(every(eq(length % size, 0), eq(pitch % size, 0)), size, alignment)
    return alignment


def wasted_bytes(pricing: Pricing, dtype: str, rows: Num, count: Num, pitch: Num) -> Num:
    """What strided rows fetch beyond their own bytes when they reach into one more cache line. Give mean sizes."""
    if same(rows, 1) or same(pitch, count):
        return 0
    target = pricing.target
    line = target.arch.facts.cache_line
    length = count * width(dtype)
    # Of all the places in a line where a row may start, this share puts its end in a further line.
    crossing = (minimum(length, line) - _row_alignment(line, length, pitch * width(dtype))) / line
    return where(pitch > count, rows * crossing * target.params.chip["misaligned_row_bytes"], 0)


def _narrow_row_waste(target: Target, writes: bool, length: Num) -> Num:
    """The bytes wasted by one strided row of `length` bytes, if that is less than a cache line."""
    chip = target.params.chip
    rest = maximum(target.arch.facts.cache_line - length, 0)
    if writes:  # the rest of a line that is written in part has to be fetched and written back
        waste: Num = rest * chip["partial_line_factor"]
        return waste
    return where(rest > 0, chip.get("narrow_row_bytes", 0), 0)


def copy(call: Call, pricing: Pricing) -> Price:
    """DataCopy and DataCopyPad between GM and UB, from GM to L1, or within UB."""
    if is_packed(call.args["src"].dtype):  # npuplan.Builder has turned its own into copies of bytes
        dtype = call.args["src"].dtype
        raise UnsupportedError(f"no schedule packs {dtype}; write the kernel with npuplan.Builder, or plan it as uint8")
    dst = call.args["dst"]
    src = call.args["src"]
    chip = pricing.target.params.chip
    count = pricing.mean(call.args["count"])
    rows = pricing.mean(call.args.get("rows", 1))
    if "GM" not in (dst.buffer.memory, src.buffer.memory):
        moving = _cycles(pricing.target, Node("Ub2ub", dst.dtype, (rows * count,)))
        return _on_vector(pricing, maximum(moving, rows * chip.get("ub_row_cycles", 0)))
    if dst.buffer.memory == "L1":
        length = call.args["count"]
        src_pitch = call.args.get("src_pitch")
        return rows_to_l1(pricing, src, call.args["rows"], length, length if src_pitch is None else src_pitch, 1)
    writes = dst.buffer.memory == "GM"
    tensor = dst if writes else src
    pitch = call.args.get("dst_pitch" if writes else "src_pitch")
    api = "Store" if writes else "Load"
    dtype = tensor.dtype
    waste: Num = 0
    bursts: Num = 1
    if same(rows, 1):
        blocks = align_up(count, BLOCK_BYTES // width(dtype))
        busy = _cycles(pricing.target, Node(api, dtype, (blocks,), block_dim=pricing.block_dim))
    else:
        length = pricing.most(call.args["count"])
        pitch = length if pitch is None else pricing.most(pitch)
        dims = (rows * (count / length), length)
        node = Node(api, dtype, dims, block_dim=pricing.block_dim, gm_strides=(pitch, 1), symbolic=True)
        # Rows that are whole blocks and lie end to end leave as one burst.
        bursts = where(every(eq(pitch, length), eq(length * width(dtype) % BLOCK_BYTES, 0)), 1, rows)
        busy = maximum(_cycles(pricing.target, node), bursts * chip["dma_row_cycles"])
        busy += bursts * pricing.overheads.get("row_cycles", 0)
        waste = wasted_bytes(pricing, dtype, rows, length, pitch)
        waste += where(pitch > length, rows * _narrow_row_waste(pricing.target, writes, length * width(dtype)), 0)
        if not writes:  # MTE2 shifts a row that is not whole blocks into place, one row at a time
            in_blocks = every(eq(length * width(dtype) % BLOCK_BYTES, 0), eq(pitch * width(dtype) % BLOCK_BYTES, 0))
            busy += where(in_blocks, 0, (rows - 1) * chip.get("unaligned_row_cycles", 0))
    return Price(
        busy=busy + pricing.overheads.get("copy_cycles", 0),
        latency=chip["store_latency_cycles" if writes else "load_latency_cycles"],
        issue=chip["issue_cycles"],
        transfers=(Transfer(tensor.buffer, writes, rows * count * width(dtype), waste, bursts),),
    )


def scalar_access(call: Call, pricing: Pricing) -> Price:
    """GetValue and SetValue."""
    view = _operand(call)
    if view.buffer.kind == "variable":
        return setting(call, pricing)
    chip = pricing.target.params.chip
    if view.buffer.memory != "GM":
        return Price(chip["scalar_access_cycles"])
    # The scalar unit waits for each line that its data cache lacks. Neighbouring elements are taken to share that.
    miss = chip["load_latency_cycles"] * width(view.dtype) / _DATA_CACHE_LINE_BYTES
    moved = Transfer(view.buffer, write="dst" in call.args, bytes=width(view.dtype))
    return Price(chip["scalar_access_cycles"] + miss, transfers=(moved,))


def setting(call: Call, pricing: Pricing) -> Price:
    """Flags, masks, atomics and other core state: only the scalar unit's time to issue them."""
    return Price(issue=pricing.target.params.chip["issue_cycles"])


def pipe_barrier(call: Call, pricing: Pricing) -> Price:
    """A barrier on one pipe costs its issue; one on all of them ends the overlap."""
    return Price(issue=pricing.target.params.chip["issue_cycles"], barrier=str(call.args["pipe"]).endswith("ALL"))


def sync_all(call: Call, pricing: Pricing) -> Price:
    return Price(pricing.target.params.chip["sync_cycles"], barrier=True)
