"""The schedules of each kind of move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from npuplan import dtypes
from npuplan.builder import Builder
from npuplan.errors import UnsupportedError
from npuplan.expr import Num, either, eq, every, minimum, negate, var, where
from npuplan.program import BLOCK, Kernel
from npuplan.target import Target
from npuplan_ascendc.layout import moves, packed, reorder, stock, strided, turns
from npuplan_ascendc.layout.shapes import Key
from npuplan_ascendc.layout.tiles import Tiled

_LONG_RUN_BYTES = 1024  # a burst this long loses nothing by standing alone
_FEW, _SOME = 2**15, 2**17  # elements: below these, fixed costs decide between the schedules


def kernels(key: Key, target: Target) -> list[Kernel]:
    if key.kind == "empty":
        moves.tensors(k := Builder("empty", target), key)
        return [k.finish()]
    rules = defaultdict(stock.Rule, stock.rules(key, target))
    gathers = len(key.widths) <= packed.MAX_INPUTS and reorder.word(target.arch, key.dtype) is not None
    if key.kind == "transpose":
        return _transposes(key, target, rules, gathers)
    runs = strided.kernel(key, target, rules["runs"])
    return [packed.kernel(key, target, rules["packed"].guard), runs] if gathers else [runs]


def _transposes(key: Key, target: Target, rules: Mapping[str, stock.Rule], gathers: bool) -> list[Kernel]:
    """Each schedule that the chip has, to be searched only for the shapes on which it can win."""
    arch, size, elements = target.arch, dtypes.size(key.dtype), var("elements")
    blocks = not key.wide and arch.supports("TransDataTo5HD", f"uint{8 * size}")
    nddma, simt, exact = arch.facts["register_vector"], bool(arch.facts["simt"]), arch.facts["copy_pad"]
    if not (key.wide or blocks or gathers or exact):
        raise UnsupportedError(
            f"architecture {arch.npu_arch} cannot move the last axis of {key.dtype}: it has no DataCopyPad, and neither"
            f" TransDataTo5HD nor Gather for {size}-byte elements; keep the last axis, or use a narrower dtype"
        )
    burst = size * (key.width if key.wide else minimum(key.matrix.rows, key.matrix.cols))
    whole_runs = every(key.wide, eq(burst % BLOCK, 0))
    short = every(gathers, burst < packed.SHORT_BYTES, negate(whole_runs))
    few, some = elements < _FEW, elements < _SOME
    many_packs = every(gathers, exact, key.order[0] == 0, key.axes[0].extent >= 4 * target.soc.vector_cores)
    batched = every(many_packs, packed.suits(key))
    found = []

    def add(means: type[Tiled], applies: Num) -> None:
        found.append(means(key, target).kernel(rules[means.name], applies))

    if gathers:
        repays_table = negate(every(simt, few))
        # A whole tensor as one pack has one core, so it wins only where tiles cannot end inside a block.
        found.append(packed.kernel(key, target, applies=every(repays_table, key.order[0] == 0 or not exact)))
        if key.wide:
            fallback = every(not exact, negate(whole_runs), burst < _LONG_RUN_BYTES)
        else:
            fallback = either(not blocks, every(not nddma, burst < 2 * packed.SHORT_BYTES, negate(few)))
        add(turns.Gathered, every(either(short, fallback), repays_table, negate(batched)))
    if blocks:
        add(turns.Blocks, either(not gathers, every(either(few, burst >= 8), negate(every(batched, burst < 16)))))
    if blocks and not nddma:
        add(turns.BlocksByRow, 0)
    if nddma and key.wide:
        add(turns.Nddma, burst < where(some, 4, 1) * packed.SHORT_BYTES)
    elif nddma:
        add(turns.Nddma, either(some, not blocks, negate(short)))
    if simt:
        from npuplan_ascendc.layout import threads

        found.append(threads.kernel(key, target, rules["threads"], some))
        found.append(threads.kernel(key, target, rules["scattering_threads"], some, along_source=True))
    if key.wide or not found:
        # Runs that are copied as they are need no table, which can make up for their being short.
        plain = either(negate(short), every(few, not simt))
        found.append(strided.kernel(key, target, rules["runs"], plain))
    if key.wide:
        scatters = every(negate(short), elements < 4 * _SOME)
        found.append(strided.kernel(key, target, rules["scattered_runs"], scatters, along_source=True))
        add(turns.Runs, every(plain, burst < _LONG_RUN_BYTES, either(exact, whole_runs)))
    return found
