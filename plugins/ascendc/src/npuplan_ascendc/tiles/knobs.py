"""The knobs that paradigms share, and the ways to choose a knob's candidates."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from npuplan.builder import Builder
from npuplan.expr import (
    Expr,
    Num,
    align_down,
    align_up,
    ceil_div,
    eq,
    floor,
    maximum,
    minimum,
    nodes,
    power,
    substitute,
    total,
    var,
    variables,
    where,
)
from npuplan.program import BLOCK_BYTES, Buffer, Kernel, Knob

# In multiples of a knob: where its UB use is sampled. Our own choice; any multiple of a block's elements would do,
# since no buffer is then rounded up.
_SLOPE_SAMPLE = 4096


def ladder(step: Num, steps: Num, low: Num, high: Num) -> Num:
    """Whole numbers from `low` to `high` in about equal ratios, and one apart where that is too fine."""
    geometric = low * power(high / low, step / maximum(steps - 1, 1))
    nearest = floor(geometric + 0.5)
    return minimum(maximum(nearest, low + step), high)


def even_tile(whole: Num, most: Num, cores: Num, waves: Num, unit: int = 1) -> Num:
    """The tile, of at most `most`, that cuts `whole` evenly into at least `waves` for each core."""
    pieces = cores * maximum(waves, ceil_div(whole, cores * most))
    return minimum(align_up(ceil_div(whole, pieces), unit), most)


def largest(name: str) -> Expr:
    """Stands, in a candidate or a stock value, for the largest value of knob `name` that fits UB.

    It is worked out by `finish`, once the buffers are known, with the later knobs at their smallest.
    """
    return var(_largest_name(name))


def cores(k: Builder, steps: int, useful: Num, stock: Num) -> Expr:
    """The knob `cores`, tried up to the `useful` number of vector cores."""
    available = k.target.soc.available_vector_cores
    steps = min(steps, k.target.soc.vector_cores)
    return _cores(k, steps, lambda step: ladder(step, steps, 1, minimum(useful, available)), stock)


def cores_for_tiles(k: Builder, tiles: Num, stock: Num) -> Expr:
    """The knob `cores`: the fewest that finish `tiles` in the fewest waves, and the fewest that need one wave more."""
    fewest_waves = ceil_div(tiles, k.target.soc.available_vector_cores)
    return _cores(k, 2, lambda step: ceil_div(tiles, fewest_waves + step), stock)


def buffers(k: Builder, stock: Num = 2) -> Expr:
    """The knob `buffers`, tried at 1 and 2."""
    return _buffers(k, 2, lambda step: step + 1, stock)


def double_buffers(k: Builder, stock: Num) -> Expr:
    """The knob `buffers`, not searched: 2 if they fit, since the second costs only room. It needs `finish`."""
    return _buffers(k, 1, lambda _: minimum(largest("buffers"), 2), stock)


def cores_and_buffers(
    k: Builder, steps: int, useful: Num, stock_cores: Num, stock_buffers: Num = 2
) -> tuple[Expr, Expr]:
    """The knobs `cores` and `buffers`, on one axis: `steps` numbers of cores with 2 buffers, then the most with 1.

    A single buffer can win only by making room, so it is not tried on fewer cores.
    """
    available = k.target.soc.available_vector_cores
    steps = min(steps, k.target.soc.vector_cores)
    buffer_count = _buffers(k, steps + 1, lambda step: where(eq(step, steps), 1, 2), stock_buffers)
    shared_step = var("buffers_step")
    core_count = _cores(k, 1, lambda _: ladder(shared_step, steps, 1, minimum(useful, available)), stock_cores)
    return core_count, buffer_count


def l2_bypass(k: Builder) -> Expr:
    """The flag `l2_bypass`. Only the architectures with separate cube and vector cores take a cache hint."""
    high = 1 if k.target.arch.facts.split_cores else 0
    return k.knob("l2_bypass", 0, high, (high + 1, lambda step: step), stock=0, help="inputs skip L2", flag=True)


def finish(k: Builder, applies: Num = 1, stock: Num = 1) -> Kernel:
    """`k.finish`, with every `largest` filled in."""
    kernel = k.finish(applies, stock)
    filled: dict[str, Num] = {}
    knobs = []
    for i, knob in enumerate(kernel.knobs):
        rules = [knob.candidate] if knob.stock is None else [knob.candidate, knob.stock]
        if _largest_name(knob.name) in variables(*rules):
            later = kernel.knobs[i + 1 :]
            filled[_largest_name(knob.name)] = _largest_that_fits(kernel, knob, later, k.target.soc.memories["UB"])
        stock_rule = None if knob.stock is None else substitute(knob.stock, filled)
        knobs.append(replace(knob, candidate=substitute(knob.candidate, filled), stock=stock_rule))
    return replace(kernel, knobs=tuple(knobs))


def _cores(k: Builder, steps: int, candidate: Callable[[Expr], Num], stock: Num) -> Expr:
    available = k.target.soc.available_vector_cores
    stock = minimum(stock, available)
    return k.knob("cores", 1, available, (steps, candidate), stock=stock, help="vector cores to launch")


def _buffers(k: Builder, steps: int, candidate: Callable[[Expr], Num], stock: Num) -> Expr:
    return k.knob("buffers", 1, 2, (steps, candidate), stock=stock, help="copies of each queue buffer")


def _largest_name(knob_name: str) -> str:
    return f"largest_{knob_name}"


def _largest_that_fits(kernel: Kernel, knob: Knob, later: Sequence[Knob], ub_bytes: int) -> Num:
    """UB use is a straight line in the knob, except that a buffer may round up by as much as a block."""
    smallest = {each.name: each.low for each in later}
    used = substitute(kernel.used()["UB"], smallest)
    sample = _SLOPE_SAMPLE * knob.multiple
    fixed_bytes = substitute(used, {knob.name: 0})
    slope = (substitute(used, {knob.name: sample}) - fixed_bytes) / sample
    rounded = [buffer for buffer in kernel.buffers if buffer.memory == "UB" and _rounds_up(buffer, knob)]
    rounding_bytes = total(BLOCK_BYTES * substitute(buffer.copies, smallest) for buffer in rounded)
    return maximum(align_down((ub_bytes - fixed_bytes - rounding_bytes) / slope, knob.multiple), knob.low)


def _rounds_up(buffer: Buffer, knob: Knob) -> bool:
    return any(node.op == "ceildiv" and knob.name in variables(node) for node in nodes([buffer.bytes]))
