"""Sort32 and MrgSort, which sort by descending score.

Both write entries of 8 bytes: the score in the low 4 (a float16 in the low 2 of them), and a uint32 index above it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from npuplan import dtypes, hookimpl
from npuplan.expr import Num, total
from npuplan.instruction import Array, Instruction, Machine, Operand, Printer
from npuplan.pricing import Price, Pricing
from npuplan.program import Call
from npuplan_ascendc.cost import prices
from npuplan_ascendc.isa import numerics, overlap, rules, trials

# From the vendor's pages on Sort32 and MrgSort.
RUN = 32  # entries that one repeat of Sort32 sorts
_ENTRY_BYTES = 8
ENTRY_WORDS = 2
MAX_LISTS = 4
_MAX_LIST_ENTRIES = 4095
_MERGED = "merged"  # the item of core state: how many entries of each list the last MrgSort took
_ENTRIES_PER_CYCLE = 2  # of both calls, on every chip in the vendor's table of theoretical vector performance
_MERGED_CPP = """\
// How many entries of one list the last MrgSort took.
__aicore__ inline int64_t GetMerged(int64_t list)
{
    uint16_t taken[4];
    AscendC::GetMrgSortResult(taken[0], taken[1], taken[2], taken[3]);
    return taken[list];
}"""


def _check(core: Machine, call: Call, *tensors: Operand) -> None:
    if core.first(call):
        rules.in_ub(core, *tensors)
        rules.same_dtype(core, *tensors)
        rules.supported(core, call.name, tensors[0].dtype)


def _descending(scores: Array) -> Array:
    """Of equal scores, the earlier comes first."""
    return np.argsort(-numerics.wide(scores), axis=-1, kind="stable")


def _sort32(core: Machine, call: Call, dst: Operand, src: Operand, indices: Operand, repeats: int) -> None:
    _check(core, call, dst, src)
    rules.in_ub(core, indices)
    if indices.dtype != "uint32":
        core.fault("dtype", f"Sort32's indices must be uint32, not {indices.dtype}; reinterpret them", stop=True)
    rules.check_fields(core, [rules.repeats_field(repeats)])
    rules.check_empty(core, "the number of repeats", repeats)
    scores = core.read(src, (repeats, RUN))
    words = np.stack([scores.view(f"u{scores.itemsize}"), core.read(indices, (repeats, RUN))], axis=-1)
    core.write(dst.reinterpret("uint32"), np.take_along_axis(words, _descending(scores)[..., None], axis=1))


def _merge(lists: list[Array], dtype: str, suspend: bool) -> tuple[Array, Array]:
    """The merged entries, and how many came from each list."""
    lengths = np.array([len(entries) for entries in lists])
    # A merge looks only at each list's head, so an entry that is out of order waits behind the one before it.
    ranks = [np.minimum.accumulate(np.ascontiguousarray(entries).view(dtype)[:, 0]) for entries in lists]
    order = _descending(np.concatenate(ranks))
    if suspend:
        last_entries = np.isin(order, np.cumsum(lengths) - 1)
        order = order[: last_entries.argmax() + 1 if lengths.all() else 0]
    origins = np.repeat(np.arange(len(lists)), lengths)
    return np.concatenate(lists)[order], np.bincount(origins[order], minlength=MAX_LISTS)


def _merge_sort(
    core: Machine,
    call: Call,
    dst: Operand,
    srcs: Sequence[Operand],
    lengths: Sequence[int],
    repeats: int,
    suspend: bool,
) -> None:
    """With `suspend`, it stops when a list runs out. Each repeat moves on by the lists' total length."""
    if not 2 <= len(srcs) == len(lengths) <= MAX_LISTS:
        core.fault("operand", f"MrgSort takes 2 to {MAX_LISTS} lists, and a length for each", stop=True)
    _check(core, call, dst, *srcs)
    rules.check_fields(core, [rules.repeats_field(repeats)])
    rules.check_empty(core, "the number of repeats", repeats)
    for length in lengths:
        rules.within(core, "a list's length", length, 0, _MAX_LIST_ENTRIES)
    follow_on = all(src.address == srcs[0].address + i * lengths[0] * _ENTRY_BYTES for i, src in enumerate(srcs))
    can_repeat = len(srcs) == MAX_LISTS and len(set(lengths)) == 1 and follow_on and not suspend
    if repeats > 1 and not can_repeat:
        needs = "four lists of one length that lie end to end, and no suspension"
        core.fault("operand", f"MrgSort can repeat only with {needs}; make one call for each merge", stop=True)
    step = sum(lengths) * ENTRY_WORDS
    written = dst.reinterpret("uint32")
    lists = []
    for src, length in zip(srcs, lengths, strict=True):
        words = src.reinterpret("uint32")
        lists.append(core.read(words, (repeats, length, ENTRY_WORDS), (step, ENTRY_WORDS, 1), _ENTRY_BYTES))
        if not suspend and overlap.possible(dst, src):
            read = np.add.outer(np.arange(repeats) * step, np.arange(length * ENTRY_WORDS))
            overlap.check_apart(core, "MrgSort", written, np.arange(repeats * step), words, read)
    merges = [_merge([entries[repeat] for entries in lists], dst.dtype, suspend) for repeat in range(repeats)]
    if not merges:
        return
    _entries, taken = merges[-1]
    trials.require_initialised(core, taken, "where MrgSort stops")
    if not core.muted:
        core.state[_MERGED] = tuple(taken.tolist())
    core.write(written, np.stack([entries for entries, _taken in merges]))


def _merged(core: Machine, call: Call, index: int) -> int:
    if _MERGED not in core.state:
        core.fault("uninitialised", "reads the result of a MrgSort, and none has run", stop=True)
    rules.within(core, "the list", index, 0, MAX_LISTS - 1)
    taken: int = core.state[_MERGED][index % MAX_LISTS]
    return taken


def _price(call: Call, pricing: Pricing) -> Price:
    """The vendor gives the rate. For the fixed cost, which it does not give, we take a Max of one repeat."""
    args = call.args
    entries: Num = RUN if call.name == "Sort32" else total(args["lengths"])
    fixed = prices.vector(replace(call, name="Max", args={"dst": args["dst"], "repeats": 1}), pricing)
    return Price(fixed.busy + pricing.mean(args["repeats"] * entries) / _ENTRIES_PER_CYCLE, issue=fixed.issue)


def _sort32_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement("Sort32", *(cpp(call.args[name]) for name in ("dst", "src", "indices", "repeats")))


def _merge_sort_cpp(call: Call, cpp: Printer) -> str:
    args = call.args
    srcs = [cpp(src) for src in args["srcs"]]
    valid_bits = 2 ** len(srcs) - 1
    srcs += srcs[:1] * (MAX_LISTS - len(srcs))
    lengths = ", ".join(rules.cast(cpp, "uint16", length) for length in args["lengths"])
    suspend = "true" if args["suspend"] else "false"
    lists = f"AscendC::MrgSortSrcList<{dtypes.CPP[args['dst'].dtype]}>({', '.join(srcs)})"
    info = f"AscendC::MrgSort4Info(listLengths, {suspend}, {valid_bits}, {cpp(args['repeats'])})"
    line = rules.statement("MrgSort", cpp(args["dst"]), lists, info)
    return f"{{\n    uint16_t listLengths[{MAX_LISTS}] = {{{lengths}}};\n    {line}\n}}"


def _merged_cpp(call: Call, cpp: Printer) -> str:
    cpp.define(_MERGED_CPP)
    return f"GetMerged({cpp(call.args['index'])})"


def records() -> Iterator[Instruction]:
    yield Instruction(
        name="Sort32",
        params=("dst", "src", "indices", "repeats"),
        writes=("dst",),
        pipe=rules.on("V"),
        price=_price,
        execute=_sort32,
        cpp=_sort32_cpp,
    )
    yield Instruction(
        name="MrgSort",
        params=("dst", "srcs", "lengths", "repeats", "suspend"),
        writes=("dst",),
        pipe=rules.on("V"),
        price=_price,
        execute=_merge_sort,
        cpp=_merge_sort_cpp,
        defaults={"repeats": 1, "suspend": False},
    )
    yield Instruction(
        name="GetMrgSortResult",
        params=("index",),
        writes=(),
        pipe=rules.on("S"),
        price=prices.setting,
        execute=_merged,
        cpp=_merged_cpp,
        returns=True,
    )


@hookimpl
def npuplan_register_instructions() -> list[Instruction]:
    return list(records())
