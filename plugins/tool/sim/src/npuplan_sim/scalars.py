"""The scalars that a kernel's calls return. The event scheduler needs them where they decide what the kernel does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from npuplan import CostError, Target
from npuplan.program import Kernel
from npuplan_sim.device import Device
from npuplan_sim.inputs import as_array
from npuplan_sim.launch import Launch


def returned_scalars(
    kernel: Kernel, target: Target, inputs: Sequence[Any], values: Mapping[str, Any]
) -> dict[tuple[str, int, int], list[Any]]:
    """Each core's scalars in order, by its kind, its block and its sub-block."""
    arrays = [as_array(each) for each in inputs]
    launch = Launch(kernel, Device(target), arrays, values, auto_sync=True, keeps_scalars=True)
    result = launch.run()
    if not result.completed:
        fault = result.findings[-1]
        raise CostError(f"{fault.source}: {kernel.name} has no time, as it stops on these inputs: {fault.message}")
    return {(core.kind, core.index, max(core.member - 1, 0)): core.returned or [] for core in launch.cores}
