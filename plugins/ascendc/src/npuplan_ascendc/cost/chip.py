"""The default chip model. It gives a kernel's time in closed form, and a launch's time call by call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npuplan import Target, hookimpl
from npuplan.expr import Num, ceil_div, maximum, minimum, total, variables, where
from npuplan.pricing import Carried, ChipModel, Estimate
from npuplan.program import Kernel
from npuplan_ascendc.cost import chip_level
from npuplan_ascendc.cost.closed_form import Span, core_span
from npuplan_ascendc.cost.round_trips import with_waits

if TYPE_CHECKING:
    from npuplan.timing import LaunchCalls, Timing, Totals

READ, WRITE = False, True  # the direction in the keys of a span's traffic


@dataclass(frozen=True)
class DefaultChipModel:
    """The model of every SoC whose perf config names no other. Another model may subclass it."""

    name: str = "default"

    def overheads(self, target: Target, scopes: tuple[str, ...]) -> Mapping[str, Num]:
        """A stock kernel's overheads: the sum over the default scope and its own. Each only adds time."""
        tables = [target.params.stock.get(scope, {}) for scope in dict.fromkeys(("default", *scopes))]
        included = _included_by_stored_fits(target, ("default", *scopes))
        return {name: 0 if name in included else total(table.get(name, 0) for table in tables) for name in tables[0]}

    def estimate(self, kernel: Kernel, target: Target, warm: bool | Carried, overheads: Mapping[str, Num]) -> Estimate:
        return _estimate(kernel, target, warm, overheads)

    def time_calls(
        self, launch: LaunchCalls, target: Target, warm: bool, overheads: Mapping[str, Num], totals: Totals | None
    ) -> Timing:
        from npuplan_ascendc.cost.events.scheduler import schedule  # on first use, to keep start-up short

        return schedule(launch, target, warm, overheads, totals)


@hookimpl
def npuplan_register_chip_models() -> Iterator[ChipModel]:
    yield DefaultChipModel()


# Release 0.1.0 had only the overheads on the left, so the values that it fitted include those on the right.
_ONCE_INCLUDED = {"setup_cycles": ("tiling_setup_cycles",), "block_cycles": ("tiling_read_cycles", "warm_block_cycles")}


def _included_by_stored_fits(target: Target, scopes: tuple[str, ...]) -> set[str]:
    """The overheads that a config from 0.1.0's `calibrate` has already counted. Only its fits lack `timed`."""
    included: set[str] = set()
    for config in target.params.configs:
        is_stored_fit = "error_band" in config and "timed" not in config
        for scope in scopes:
            own = config.get("stock_overrides", {}).get(scope, {})
            if is_stored_fit:
                included.update(part for name in own for part in _ONCE_INCLUDED.get(name, ()))
            included -= own.keys()
    return included


def _traffic(kernel: Kernel, target: Target, span: Span) -> chip_level.Traffic:
    blocks = kernel.block_dim
    moved = {key: size * blocks for key, size in span.traffic.items()}

    # The distinct bytes that pass through L2.
    distinct = {
        (tensor, way): where(tensor.bypass, 0, minimum(size, tensor.bytes * tensor.read_share))
        for (tensor, way), size in moved.items()
    }

    def cached(kind: str, direction: bool) -> Num:
        return total(size for (tensor, way), size in distinct.items() if tensor.kind == kind and way == direction)

    # Of an input that is both read and written, the smaller part is taken to lie within the larger.
    updated = total(
        where(tensor.bypass, 0, minimum(written, moved[tensor, READ], tensor.bytes))
        for (tensor, way), written in moved.items()
        if tensor.kind == "input" and way == WRITE and (tensor, READ) in moved
    )

    def bypassing(direction: bool) -> Num:
        return total(where(tensor.bypass, size, 0) for (tensor, way), size in moved.items() if way == direction)

    return chip_level.Traffic(
        read=total(size for (_, way), size in moved.items() if way == READ),
        written=total(size for (_, way), size in moved.items() if way == WRITE),
        read_waste=span.waste.get(READ, 0) * blocks,
        write_waste=span.waste.get(WRITE, 0) * blocks,
        read_bypassing=bypassing(READ),
        written_bypassing=bypassing(WRITE),
        reread=total(
            (times - 1) * tensor.bytes * chip_level.lost_share(target, distance)
            for tensor, times, distance in kernel.sweeps
        ),
        footprint=chip_level.Footprint(
            inputs=cached("input", READ),
            outputs=cached("output", WRITE) + cached("input", WRITE),
            scratch=cached("workspace", WRITE),
            updated=updated,
            persistent=total(size for (tensor, way), size in distinct.items() if tensor.is_persistent and way == READ),
        ),
    )


def _waves(kernel: Kernel, target: Target) -> Num:
    """How many blocks each core runs, one after another."""
    knobs = {knob.name for knob in kernel.knobs}
    if not knobs.isdisjoint(variables(kernel.block_dim)):  # a search never launches more blocks than there are cores
        return 1
    return ceil_div(kernel.block_dim, chip_level.block_cores(target, kernel.core))


def _estimate(kernel: Kernel, target: Target, warm: bool | Carried, stock: Mapping[str, Num]) -> Estimate:
    """`stock` holds a stock kernel's overheads."""
    stock = chip_level.overheads_for(kernel.core, stock)
    span = core_span(kernel, target, stock)
    if kernel.round_trips:
        span = with_waits(span, kernel.round_trips, target)
    shape = chip_level.Shape(
        kernel.core,
        blocks=kernel.block_dim,
        fetching=kernel.block_dim,
        warm=warm,
        reads_tiling=kernel.stock_reads_tiling,
    )
    core = chip_level.CoreTime(span.alone, span.alone * _waves(kernel, target), span.busy, span.drain)
    time = chip_level.chip_time(target, shape, core, _traffic(kernel, target, span), stock)
    cycles = time.cycles + total(stock.get(name, 0) * times for name, times in kernel.stock_work)
    if stock:  # a busier pipe waits less, which must not make an overhead a gain
        cycles = maximum(cycles, _estimate(kernel, target, warm, {}).cycles)
    # No pipe outlasts its core, except the scalar pipe, whose time beside a barrier is not counted.
    pipes = [busy for pipe, busy in span.busy.items() if chip_level.own_pipe(pipe) != "S"]
    floors = tuple(time.parts["launch"] + busy for busy in (core.waves, *pipes))
    floors += tuple(time.fixed + time.parts[shared] for shared in ("memory", "L2"))
    return Estimate(cycles, span.busy, time.parts, time.traffic, _why_untimed(kernel, span.loaded_at), {cycles: floors})


def _why_untimed(kernel: Kernel, loaded_at: str | None) -> str | None:
    if loaded_at is None:
        return None
    return (
        f"{loaded_at}: a trip count, length or branch of {kernel.name} depends on the value that is loaded here, "
        "so give the inputs as arrays, or state what to expect, with k.let(name, value, mean=, most=) for a count "
        "or a length, and k.when(condition, share=) for a branch"
    )
