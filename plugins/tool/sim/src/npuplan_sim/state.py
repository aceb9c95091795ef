"""Core state: the registers that one kernel leaves for the next."""

from __future__ import annotations

from typing import Any

from npuplan.hardware import Arch

KEEP_INF = 1 << 48  # the bit of CTRL that the runtime sets in Inf/NaN mode
# What each item of InitSocState resets to. CTRL's default is the architecture's.
DEFAULTS: dict[str, Any] = {
    "dma_atomic": None, "mask_mode": "normal", "mask": 2**128 - 1, "deq_scale": 1.0, "store_atomic": None,
    "loop_mode": {}, "load3d_pad": 0, "load3d_boundary": 0,
}  # fmt: skip


def power_on(arch: Arch, overflow_mode: str) -> dict[str, Any]:
    ctrl = (arch.facts["ctrl"] or {"default": 0})["default"] | KEEP_INF * (overflow_mode == "inf_nan")
    return {**DEFAULTS, "ctrl": ctrl, "overflow_mode": overflow_mode}


def reset(state: dict[str, Any], arch: Arch, kind: str) -> None:
    """InitSocState: exactly the items that the architecture lists for this kind of core."""
    for item in (arch.facts["init_soc_state"] or {}).get(kind, ()):
        if item == "ctrl":
            kept = sum(1 << bit for bit in arch.facts["ctrl"]["kept_bits"])
            state[item] = arch.facts["ctrl"]["default"] & ~kept | state[item] & kept
        else:
            state[item] = DEFAULTS[item]
