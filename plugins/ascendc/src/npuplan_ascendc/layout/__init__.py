"""The LayoutTransform paradigm: Transpose, Slice and Concat, which move elements and compute nothing."""

from __future__ import annotations

from collections import defaultdict

from npuplan import dtypes, hookimpl
from npuplan.builder import Builder
from npuplan.expr import Num, every, minimum, negate
from npuplan.paradigm import Paradigm
from npuplan.program import Kernel
from npuplan.target import Target
from npuplan_ascendc.layout import moves, packed, reorder, stock, strided, turns
from npuplan_ascendc.layout.shapes import Key, normalise
from npuplan_ascendc.layout.tiles import Tiled

_LONG_RUN_BYTES = 1024  # a burst this long loses nothing by standing alone


def kernels(key: Key, target: Target) -> list[Kernel]:
    if key.kind == "empty":
        moves.tensors(k := Builder("empty", target), key)
        return [k.finish()]
    rules = defaultdict(stock.Rule, stock.rules(key, target))
    arch, size = target.arch, dtypes.size(key.dtype)
    gathers = key.kind != "concat" and reorder.word(arch, key.dtype) is not None
    found = [packed.kernel(key, target, 0)] if gathers else []
    if key.kind != "transpose":
        return [strided.kernel(key, target, rules["runs"]), *found]

    def add(means: type[Tiled], applies: Num) -> None:
        found.append(
            means(key, target).kernel(rules[means.name], every(applies, negate(gathers and packed.applies(key))))
        )

    blocks = not key.wide and arch.supports("TransDataTo5HD", f"uint{8 * size}")
    nddma = arch.facts["register_vector"]
    burst = size * (key.width if key.wide else minimum(key.matrix.rows, key.matrix.cols))
    short = burst < packed.SHORT_BYTES if gathers else 0
    if gathers:
        add(turns.Gathered, short if key.wide or blocks or nddma else 1)
    if blocks:
        add(turns.Blocks, negate(short))
    if blocks and not nddma:
        add(turns.BlocksByRow, 0)
    if nddma:
        add(turns.Nddma, 0 if key.wide else negate(short))
    if arch.facts["simt"]:
        from npuplan_ascendc.layout import threads

        found.append(threads.kernel(key, target, rules["threads"], 0))
        found.append(threads.kernel(key, target, rules["scattering_threads"], 0, along_source=True))
    if key.wide or not found:
        found.append(strided.kernel(key, target, rules["runs"], negate(short)))
    if key.wide:
        found.append(strided.kernel(key, target, rules["scattered_runs"], 0, along_source=True))
        add(turns.Runs, every(negate(short), burst < _LONG_RUN_BYTES))
    return found


@hookimpl
def npuplan_register_paradigms() -> list[Paradigm]:
    return [Paradigm("LayoutTransform", normalise, kernels, general=True)]
