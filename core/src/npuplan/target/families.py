"""The chips of a whole family, for tools that need only their memories."""

from __future__ import annotations

from typing import Any

from npuplan.hardware.chips import Soc
from npuplan.plugins.registry import default_registry
from npuplan.target.resolve import Target, find_arch, find_socs, resolve_target


def targets_meant(soc: str | int | None, arch: str | int | None, **where: Any) -> list[Target]:
    """A target for each chip that the name or the architecture can mean. `where` is as for `resolve_target`."""
    registry = where.get("registry") or default_registry()
    family: list[Soc] = []
    if soc and not where.get("config"):  # a config is for one chip, whose name it may be the first to give
        family = find_socs(soc, arch, registry)
    elif arch and not soc:
        family = list(registry.socs(find_arch(arch, registry).npu_arch))
    if not family:
        return [resolve_target(soc, arch, **where)]
    if len(family) > 1:
        where = {**where, "cores": None, "config": None}  # they differ from chip to chip, and size no memory
    return [resolve_target(chip.label, chip.npu_arch, **{**where, "baseline": True}) for chip in family]
