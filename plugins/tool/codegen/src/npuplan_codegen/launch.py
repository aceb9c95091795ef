"""How the host starts a kernel: its task type, what the tiling function sets, and the limits on those settings."""

from __future__ import annotations

from collections.abc import Sequence
from types import MappingProxyType
from typing import NamedTuple, Protocol

from npuplan import Target, UnsupportedError
from npuplan.expr import Expr, Num, every, total
from npuplan.program import Call, Kernel, field_conditions, walk
from npuplan.tools import Tool

MAX_BLOCKS = 65535  # numBlocks, in the vendor's guide to the built-in keywords
MAX_WORKSPACE_BYTES = 2**53  # the host counts in doubles, which are exact up to here
MAX_PIPE_BUFFERS = 64  # QBUF_MAX_LEN: the buffers of all queues and TBufs together
_NEVER = 0  # the condition that no tiling meets
_MODE_OF_ALL_BLOCKS = 0  # the modeId of a cross-core flag that every core of one kind must set
MIXED = "MIX_AIC_1_2"  # a cube core with its two vector cores
# The C++ type of each setting. `limits` keeps the first two in range; the size of UB bounds the third.
TYPES = MappingProxyType(
    {"blockDim": "uint32_t", "workspaceBytes": "uint64_t", "localMemory": "uint32_t", "startTogether": "bool"}
)


class Memory(NamedTuple):
    """An on-chip memory whose size the host checks."""

    member: str  # of the tiler's `Chip`
    platform_name: str  # in the vendor's enum CoreMemType


MEMORIES = MappingProxyType(
    {
        "UB": Memory("ubBytes", "UB"),
        "L1": Memory("l1Bytes", "L1"),
        "L0A": Memory("l0aBytes", "L0_A"),
        "L0B": Memory("l0bBytes", "L0_B"),
        "L0C": Memory("l0cBytes", "L0_C"),
    }
)
# Bytes that GetCoreMemSize leaves out of its answer, by architecture: LOCAL_RESERV_SIZE in platform_ascendc.cpp. They
# are kept for the messages of the high-level Matmul, which no emitted kernel uses.
_UNREPORTED_BYTES = MappingProxyType({"2201": {"UB": 256, "L1": 256}})


class Simt(Protocol):
    """What the host code needs of the SIMT tool."""

    def local_memory(self, kernel: Kernel, target: Target) -> Num | None: ...


SIMT = Tool[Simt]("simt")


def task_type(kernel: Kernel) -> str:
    """The kernel's ASCENDC_TPL_ type. Under the two that end in ONLY, the hardware that synchronises cores is off."""
    _check_synchronisation(kernel)
    if kernel.core == "mix":
        return MIXED
    if kernel.core == "cube":
        return "AIC_ONLY"
    return "MIX_AIV_1_0" if _calls(kernel, "SyncAll") else "AIV_ONLY"


def settings(kernel: Kernel, target: Target) -> dict[str, Num]:
    """What the host sets, by its member of `Tiling`."""
    values: dict[str, Num] = {"blockDim": kernel.block_dim}
    if kernel.workspace != 0:
        values["workspaceBytes"] = kernel.workspace
    if _calls(kernel, "asc_vf_call"):
        local_memory = SIMT.load(target.registry).local_memory(kernel, target)
        assert local_memory is not None  # the kernel launches threads
        values["localMemory"] = local_memory
    if _calls(kernel, "SyncAll"):
        values["startTogether"] = 1
    return values


def needed_memories(kernels: Sequence[Kernel], target: Target) -> dict[str, int]:
    """The bytes that the vendor's platform reports on the target, of UB and each other memory that a kernel uses."""
    used = {"UB", *(buffer.memory for kernel in kernels for buffer in kernel.buffers)}
    unreported = _UNREPORTED_BYTES.get(target.arch.npu_arch, {})
    return {name: target.soc.memories[name] - unreported.get(name, 0) for name in MEMORIES if name in used}


def limits(kernel: Kernel, target: Target) -> dict[Num, str]:
    """Conditions on a tiling beside the kernel's own, each with what it asks for."""
    return _launch_limits(kernel, target) | _field_limits(kernel, target)


def _field_limits(kernel: Kernel, target: Target) -> dict[Num, str]:
    """A hand-written kernel leaves some fields of its calls to the simulator, but a package would cut them short."""
    stated = {condition for condition, _ in kernel.requires}
    conditions = field_conditions(kernel, target, worst_case=True)
    # A constant below its range, such as a negative gap, does not show in the worst case.
    below_range = field_conditions(kernel, target, worst_case=False).get(_NEVER)
    if below_range:
        conditions[_NEVER] = below_range
    return {condition: meaning for condition, meaning in conditions.items() if condition not in stated}


def _launch_limits(kernel: Kernel, target: Target) -> dict[Num, str]:
    if _blocks_wait_for_each_other(kernel):
        # Blocks beyond the cores would start only after the first ones end, and those wait for them.
        soc = target.soc
        max_blocks = soc.available_vector_cores if kernel.core == "vector" else soc.available_cube_cores
        blocks = "no more blocks than cores" if isinstance(max_blocks, Expr) else f"1 to {max_blocks} blocks"
        meaning = f"{blocks}, since they wait for each other, as in SyncAll"
    else:
        max_blocks = MAX_BLOCKS
        meaning = f"1 to {MAX_BLOCKS} blocks"
    buffers = total(buffer.copies for buffer in kernel.buffers if buffer.kind in ("queue", "buf"))
    return {
        every(kernel.block_dim >= 1, kernel.block_dim <= max_blocks): meaning,
        kernel.workspace <= MAX_WORKSPACE_BYTES: "a workspace of at most 2^53 bytes",
        buffers <= MAX_PIPE_BUFFERS: f"at most {MAX_PIPE_BUFFERS} buffers in its TPipe",
    }


def _blocks_wait_for_each_other(kernel: Kernel) -> bool:
    flags = _calls(kernel, "CrossCoreWaitFlag")
    waits_for_every_block = any(call.args["mode"] == _MODE_OF_ALL_BLOCKS for call in flags)
    return waits_for_every_block or bool(_calls(kernel, "SyncAll", "SoftSyncAll", "IBWait", "WaitPreBlock"))


def _check_synchronisation(kernel: Kernel) -> None:
    """Refuse a wait for cores that the launch does not start: the chip would hang."""
    if kernel.core == "mix":
        return
    for call in _calls(kernel, "SyncAll"):
        if kernel.core == "cube":
            raise UnsupportedError(f'{call.source}: SyncAll needs vector cores; build the kernel with core="mix"')
        if call.args["mix"]:
            raise UnsupportedError(f"{call.source}: a vector kernel has no cube cores to wait for; leave out mix=True")
    for call in _calls(kernel, "CrossCoreSetFlag", "CrossCoreWaitFlag"):
        raise UnsupportedError(f'{call.source}: {call.name} needs both kinds of core; build the kernel with core="mix"')


def _calls(kernel: Kernel, *names: str) -> list[Call]:
    return [each for each in walk(kernel.body) if isinstance(each, Call) and each.name in names]
