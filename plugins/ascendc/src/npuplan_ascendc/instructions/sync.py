"""Flags between pipes, barriers, and the flush of the scalar unit's data cache."""

from __future__ import annotations

from collections.abc import Iterator

from npuplan import dtypes
from npuplan.instruction import Instruction, Machine, Operand, Printer
from npuplan.program import Call
from npuplan_ascendc.costs import prices
from npuplan_ascendc.instructions import rules

PIPES = ("S", "V", "MTE1", "MTE2", "MTE3", "M", "FIX")
CACHE_LINE = 64


def event_fault(event: object) -> str:
    """Why `event` is none, or nothing if it is one."""
    first, _, second = str(event).partition("_")
    known = first in PIPES and second in PIPES
    return "" if known else f"{event!r:.40} is no event; join two of {', '.join(PIPES)}, as in MTE2_V"


def _ends(core: Machine, event: str, number: int) -> list[str]:
    if fault := event_fault(event):
        core.fault("operand", fault, stop=True)
    rules.within(core, "the event id", number, 0, 7)
    return event.split("_")


def _set_flag(core: Machine, call: Call, event: str, number: int) -> None:
    if core.post(f"flag {event} {number}", (core,), _ends(core, event, number)[0]) > 1:
        core.fault("flag", f"flag {event} {number} is set twice with no WaitFlag between, which can hang the core")


def _wait_flag(core: Machine, call: Call, event: str, number: int) -> Iterator[None]:
    return (yield from core.wait(f"flag {event} {number}", (core,), _ends(core, event, number)[1]))


def _pipe_barrier(core: Machine, call: Call, pipe: str) -> Iterator[None]:
    pipe = pipe.removeprefix("PIPE_")
    if pipe not in (*PIPES[1:], "ALL"):
        core.fault("operand", f"PipeBarrier takes one of {', '.join(PIPES[1:])} or ALL, not {pipe}", stop=True)
    pipe = "" if pipe == "ALL" else pipe
    core.post("PipeBarrier", (core,), pipe)
    yield from core.wait("PipeBarrier", (core,), pipe)


def _sync_all(core: Machine, call: Call, mix: bool) -> Iterator[None]:
    """A barrier over the vector cores, or with `mix` over the cube cores too."""
    cores = [each for each in core.cores if mix or each.kind == core.kind]
    if mix or core.kind == "vector" or len(cores) == len(core.cores):
        core.post("SyncAll", cores)
        yield from core.wait("SyncAll", cores)


def _flush(core: Machine, call: Call, tensor: Operand, entire: bool) -> None:
    dirty = core.state["dirty_lines"]
    dirty -= dirty if entire else {tensor.address // CACHE_LINE}


def _flag_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement(f"{call.name}<AscendC::HardEvent::{call.args['event']}>", cpp(call.args["id"]))


def _pipe_barrier_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement(f"PipeBarrier<PIPE_{call.args['pipe'].removeprefix('PIPE_')}>")


def _sync_all_cpp(call: Call, cpp: Printer) -> str:
    return rules.statement("SyncAll<false>" if call.args["mix"] else "SyncAll")


def _flush_cpp(call: Call, cpp: Printer) -> str:
    tensor, lines = call.args["tensor"], "ENTIRE_DATA_CACHE" if call.args["entire"] else "SINGLE_CACHE_LINE"
    how = f"{dtypes.CPP[tensor.dtype]}, AscendC::CacheLine::{lines}, AscendC::DcciDst::CACHELINE_OUT"
    return rules.statement(f"{call.name}<{how}>", cpp(tensor))


def records() -> Iterator[Instruction]:
    scalar = rules.on("S")
    yield Instruction("SetFlag", ("event", "id"), scalar, prices.setting, _set_flag, _flag_cpp, {"id": 0}, batches=True)
    yield Instruction(
        "WaitFlag", ("event", "id"), scalar, prices.setting, _wait_flag, _flag_cpp, {"id": 0}, batches=True
    )
    yield Instruction(
        "PipeBarrier", ("pipe",), scalar, prices.pipe_barrier, _pipe_barrier, _pipe_barrier_cpp, batches=True
    )
    yield Instruction("SyncAll", ("mix",), scalar, prices.sync_all, _sync_all, _sync_all_cpp, {"mix": False})
    yield Instruction(
        "DataCacheCleanAndInvalid", ("tensor", "entire"), scalar, prices.setting, _flush, _flush_cpp, {"entire": False}
    )
