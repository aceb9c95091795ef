"""Why a search found no legal tiling, and what would fit."""

from collections.abc import Mapping

from npuplan.errors import Error, TilingError, UnsupportedError
from npuplan.hardware.chips import Soc
from npuplan.ir.expr import Num, substitute, where
from npuplan.ir.kernel import Kernel, Knob
from npuplan.search.space import Space, conditions

_UNBOUNDED = 2**48  # the largest value that a choice may be pinned to
_BROKEN_RULE_BYTES = 1e15  # more than any buffers take, so a tiling that only overflows a memory is nearer


def refusal(kernel: Kernel, soc: Soc, sizes: Mapping[str, Num], pins: Mapping[str, int]) -> Error:
    """Told of the candidate that is nearest to fitting."""
    given = {**sizes, **pins}
    used = kernel.used()
    pinned = [knob for knob in kernel.knobs if knob.name in pins]
    for knob in pinned:
        # A bound that depends on a free knob is left to the search.
        low = _number_or(substitute(knob.low, given), 0)
        high = _number_or(substitute(knob.high, given), _UNBOUNDED)
        if not low <= pins[knob.name] <= high or pins[knob.name] % knob.multiple:
            step = f" and a multiple of {knob.multiple}" if knob.multiple > 1 else ""
            return TilingError(f"{knob.name}={pins[knob.name]} is not legal; it must be from {low} to {high}{step}")
    distance = sum(where(met, 0, _BROKEN_RULE_BYTES) for met, _ in kernel.requires) + sum(used.values())
    space = Space(kernel, soc, distance, pins)
    space.legal = space.handicap = 1
    nearest = [{**given, **knobs} for _, knobs in space.best(given)]
    broken = (what for values in nearest for met, what in conditions(kernel, soc) if not substitute(met, values))
    failed = next(broken, "other values of its choices")
    if failed not in used:
        message = f"the {kernel.name} schedule on {soc.name or soc.npu_arch} needs {failed}"
        return TilingError(f"this tiling is not legal: {message}") if pins else UnsupportedError(message)
    values = nearest[0]
    capacity = soc.memories.get(failed, 0)
    which = "the tiling" if pins else "even the smallest tiling"
    lines = [f"{which} needs {substitute(used[failed], values):,} bytes of {failed}, which holds {capacity:,}:"]
    lines += [
        f"  {each.name}: {substitute(each.copies, values)} x {substitute(each.bytes, values):,} bytes"
        for each in kernel.buffers
        if each.memory == failed
    ]
    for knob in pinned:
        if largest := _largest(knob, pins[knob.name], used[failed] <= capacity, values):
            lines.append(f"{knob.name}={largest} is the largest that fits")
    return (TilingError if pins else UnsupportedError)("\n".join(lines))


def _number_or(value: Num, default: int) -> int:
    return value if isinstance(value, int) else default


def _largest(knob: Knob, too_large: int, fits: Num, values: Mapping[str, Num]) -> int:
    """The largest value of `knob` that fits, by bisection; 0 if none does."""
    low = 0
    high = too_large // knob.multiple
    while high - low > 1:
        middle = (low + high) // 2
        if substitute(fits, {**values, knob.name: middle * knob.multiple}):
            low = middle
        else:
            high = middle
    return low * knob.multiple
