"""Whether the tiles of somebody's own kernel fit a chip's memories, and what would.

`tiles` and `extents` read them, `layout` adds them up and searches, and `report` holds the answer. `compilers` has each
compiler's budget. The command hands a Triton kernel to the optional triton tool, through `kernels`.
It may import the core only.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from npuplan import Target, TargetError, dtypes
from npuplan.planning import Frozen
from npuplan.target import choices_text, targets_meant
from npuplan_fit.compilers import NO_COMPILER, find_compiler
from npuplan_fit.layout import Layout, Sizes
from npuplan_fit.report import Buffer, Fit, Size
from npuplan_fit.tiles import BLOCK_BITS, Tile, read, whole

__all__ = ["Fit", "fit"]
_MAX_RESERVE_BYTES = 2**40  # our own limit, far above any UB


def _buffer(tile: Tile, sizes: Sizes, target: Target) -> Buffer:
    size = tile.bytes(sizes, target)
    return Buffer(
        name=tile.name,
        tile=tile.text(sizes),
        memory=tile.memory,
        padded_shape=tile.padded(sizes, target),
        bytes=size,
        copies=tile.copies,
        total_bytes=size * tile.copies,
        aligned=tile.is_aligned(sizes),
    )


def _warning(tile: Tile, sizes: Sizes) -> str:
    bits = dtypes.BITS[tile.dtype]
    length = tile.shape(sizes)[-1]
    unit = BLOCK_BITS // bits
    return (
        f"a row of {tile.name} is {length * bits / 8:,.10g} bytes, which is not 32-byte aligned;"
        f" it takes the room of {-(-length // unit) * unit} elements, so make its last extent a multiple of {unit}"
    )


def _notes(layout: Layout, sizes: Sizes) -> list[str]:
    """Why a tile is wider than its dtype, and which calls of the vendor's would find too little UB left."""
    target = layout.target
    notes = [
        f"{tile.name} counts as {tile.stored_dtype(target)}, which is what the cube writes to L0C"
        for tile in layout.tiles
        if tile.stored_dtype(target) != tile.dtype
    ]
    taken = layout.used(sizes).get("UB", 0) - layout.reserve
    if not taken or layout.overflowing(sizes):
        return notes
    capacity = target.soc.memories["UB"]
    simt = target.arch.facts.simt
    needs = {"calls Select": target.arch.facts.select_reserve}
    if simt:
        needs["has SIMT code"] = capacity - (simt.ub_total - simt.ub_reserved - simt.min_dcache)
    return notes + [
        f"a kernel that {does} must leave {free:,} bytes of UB free, and then these do not fit; give --reserve {free}"
        for does, free in needs.items()
        if taken + free > capacity
    ]


def _common_layout(layouts: list[Layout], sizes: Sizes, name: str) -> Layout:
    """One of the layouts of the chips that `name` can mean, which must all give the same answer."""
    for memory in layouts[0].used(sizes):
        capacities = {layout.target.soc.memories.get(memory) for layout in layouts}
        if not any(capacities):
            fix = "give --ub-size" if memory == "UB" else "name a SoC that has one; `npuplan socs` lists them"
            raise TargetError(f"the size of {memory} on {name} is not known; {fix}")
        if len(capacities) > 1 or len({layout.used(sizes)[memory] for layout in layouts}) > 1:
            choices = choices_text([layout.target.soc for layout in layouts], layouts[0].target.registry)
            raise TargetError(
                f"{name} names chips whose {memory} differs; choose {choices}, or give --arch. "
                "`npu-smi info -t board -i ID -c 0` shows which you have."
            )
    return layouts[0]


def fit(
    tiles: Any,
    soc: str | int | None = None,
    arch: str | int | None = None,
    *,
    buffers: int | Mapping[str, int] | None = None,
    memory: str | Mapping[str, str] = "UB",
    sizes: Mapping[str, Any] | None = None,
    reserve: int = 0,
    compiler: str | None = None,
    target: Target | None = None,
    **where: Any,
) -> Fit:
    """Check `tiles`, a mapping or a list of `NAME=DTYPE:DIMxDIM[@MEMORY]`, against one core's memories.

    `soc` or `arch` may name several chips, if the memories concerned are the same on all.
    `buffers` and `memory` apply to every tile, or map tiles' names (and "*", the rest) to values. A named extent
    takes its value from `sizes`. `reserve` is bytes of UB to leave free. `compiler` is "tilelang", "triton" or
    "ascendc", and sets the budget and the default of `buffers`. `where` is as for `resolve_target`.
    """
    chosen = NO_COMPILER if compiler is None else find_compiler(compiler)
    targets = chosen.budgeted([target] if target else targets_meant(soc, arch, **where))
    npu_arch = " or ".join(dict.fromkeys(each.arch.npu_arch for each in targets))
    if len(targets) > 1 or (arch and not soc and not target):
        chip = str(soc).strip() if soc else None
    else:
        chip = targets[0].soc.label
    listed, values = read(tiles, sizes or {}, buffers, memory, chosen.rules(targets[0]).copies)
    reserve = whole("reserve", reserve, 0, _MAX_RESERVE_BYTES)
    layouts = [Layout(listed, each, reserve) for each in targets]
    layout = _common_layout(layouts, values, chip or f"NpuArch {npu_arch}")
    # A plain 1 marks a broadcast axis, not a choice.
    limits = {name: layout.largest(name, values) for name in values if name != "1"}
    best = layout.best(values, limits)
    reason = layout.reason(values)
    capacity = layout.target.soc.memories
    return Fit(
        soc=chip,
        npu_arch=npu_arch,
        fits=reason is None,
        reason=reason,
        warnings=tuple(_warning(tile, values) for tile in listed if not tile.is_aligned(values)),
        tiles=tuple(_buffer(tile, values, layout.target) for tile in listed),
        buffers=Frozen(
            {name: Frozen(used=size, capacity=capacity[name]) for name, size in layout.used(values).items()}
        ),
        sizes=tuple(
            Size(name, values[name], limit or None, layout.power_of_two(name, values, limit))
            for name, limit in limits.items()
        ),
        largest=None if best is None else Frozen({tile.name: tile.text(best) for tile in listed}),
        notes=tuple(_notes(layout, values)),
        compiler=chosen.name,
        only_single_buffered=layout.fits_only_single_buffered(values),
    )
