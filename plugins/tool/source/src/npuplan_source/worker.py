"""What the child process does: it runs a compiled source, and tells its parent each thing as it happens."""

from __future__ import annotations

import ctypes
import math
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

from npuplan import Error, Target, UnsupportedError
from npuplan_sim import Device, Finding
from npuplan_source import chip_facts, scratch
from npuplan_source.acl_memory import AclMemory, BadCall
from npuplan_source.child_process import leave
from npuplan_source.crashes import CrashRecord
from npuplan_source.launch import Launch
from npuplan_source.messages import Message, Program
from npuplan_source.planning import Planner

FAILED, REFUSED = 1, 2  # exit statuses
MICROSECONDS_PER_MILLISECOND = 1000


@dataclass(frozen=True)
class Job:
    library: Path
    argv: tuple[str, ...]
    target: Target
    auto_sync: bool
    time_only: bool = False
    warm: bool = False  # whether L2 holds the inputs when a launch starts
    driver: Callable[[Host], Any] | None = None  # runs in place of `main`


# Besides these, the child sends a Finding, a LaunchReport, or an exception for the parent to raise.
@dataclass(frozen=True)
class Started:
    kernel: str
    source: str
    block_dim: int
    core_kinds: frozenset[str]


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Note:
    text: str


class NoMain:
    pass


class Host:
    """Answers the messages of a program's host code."""

    def __init__(self, job: Job, parent: Connection) -> None:
        self.job = job
        self.parent = parent
        self.device = Device(job.target)
        self.acl_memory = AclMemory(job.target.soc.memories.get("GM"))
        self.memory = self.acl_memory.device
        self.last_launch: Launch | None = None
        self.launch_times_us: list[float] = []  # NaN for a launch that has no time
        self.soc_name = ctypes.create_string_buffer(os.fsencode(job.target.soc.name or ""))
        self.planner = Planner()
        self.program = Program(job.library, self._serve)

    def _serve(self) -> None:
        # No exception can pass through the C++ that called this.
        try:
            self.program.reply(self._answer(self.program.message()))
        except MemoryError:
            self._stop("memory", "this needs more memory than the machine has")
        except Error as error:
            self.parent.send(error)
            leave(REFUSED)
        except BaseException:
            self.parent.send(RuntimeError(traceback.format_exc()))
            leave(REFUSED)

    def _report(self, check: str, problem: str) -> None:
        """A finding at the line of the last message."""
        self.parent.send(Finding(check, problem, self.program.message().source, ""))

    def _stop(self, check: str, problem: str) -> NoReturn:
        self._report(check, problem)
        leave(FAILED)

    def _answer(self, message: Message) -> float | None:
        args = message.args
        if message.name == "@host_reads":
            self.planner.host_reads(self.memory.find(args["address"]), message.source)
            self._end_if_results_are_missing()
        if message.name in self.acl_memory.calls:
            return self._memory_call(message)
        if message.name == "@chip":
            return chip_facts.answer(self.job.target, args["fact"])
        if message.name == "@soc_name":
            return ctypes.addressof(self.soc_name)
        if message.name == "@launches":
            return len(self.launch_times_us)
        if message.name == "@elapsed":
            return math.fsum(self.launch_times_us[args["first"] : args["last"]]) / MICROSECONDS_PER_MILLISECOND
        if message.name == "@scratch":
            return scratch.size_of(self.job.target, message)
        if message.name == "@launch":
            self._launch(message)
        elif message.name == "@fault":
            self._report(args["check"], args["message"])
        elif message.name == "@stop":
            self._stop("assert", args["why"] + args["detail"])
        elif message.name == "@lacks":
            raise UnsupportedError(f"{message.source}: npuplan cannot run {args['what']}")
        else:
            name = message.name.removeprefix("@")
            raise UnsupportedError(f"{message.source}: {name} runs only in a kernel, and this is host code")
        return None

    def _memory_call(self, message: Message) -> int:
        """The call's reply, or 0 if it is refused."""
        try:
            return self.acl_memory.calls[message.name](message)
        except BadCall as problem:
            self._report("host", str(problem))
            return 0

    def _launch(self, message: Message) -> None:
        job = self.job
        launch = self.last_launch = Launch(self.program, message, self.device, self.memory, job.auto_sync, job.warm)
        cores = {"cube": launch.shape.cubes, "vector": launch.shape.vectors}
        kinds = frozenset(kind for kind, count in cores.items() if count)
        self.parent.send(Started(message.args["kernel"], message.source, launch.block_dim, kinds))
        launch.log.listener = self.parent.send  # so that a later crash loses no finding
        report = self.planner.launch(launch) if job.time_only else launch.run()
        self.parent.send(report)
        self.launch_times_us.append(math.nan if report.time_us is None else report.time_us)
        if not report.completed:
            leave(FAILED)
        self._end_if_results_are_missing()

    def _end_if_results_are_missing(self) -> None:
        if self.planner.why_stopped:
            self.parent.send(Note(self.planner.why_stopped))
            leave(0)

    def run_main(self) -> None:
        if not hasattr(self.program.library, "main"):
            self.parent.send(NoMain())
            return
        argv = [ctypes.create_string_buffer(os.fsencode(each)) for each in self.job.argv]
        pointers = (ctypes.c_void_p * (len(argv) + 1))(*map(ctypes.addressof, argv))
        c_library = ctypes.PyDLL(None)
        status = self.program.library.main(len(argv), pointers, ctypes.c_void_p.in_dll(c_library, "environ"))
        c_library.exit(status)  # which runs the program's destructors


def work(job: Job, record: CrashRecord, parent: Connection) -> None:
    try:
        record.watch()
        host = Host(job, parent)
        record.follow(host.program)
        if job.driver is None:
            host.run_main()
        else:
            parent.send(Returned(job.driver(host)))
    except Error as error:
        parent.send(error)
