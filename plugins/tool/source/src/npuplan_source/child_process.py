"""Child processes: one with limits on its time and memory, and a silent copy that answers one question.

They are forked, so they start at once, and with the parent's plugins and target.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, TypeVar

# Our own choices, in seconds.
POLL_INTERVAL = 0.02  # between looks at the limits
GRACE = 2.0  # for a child that has passed a limit to note its line
STDIN, STDOUT, STDERR = range(3)

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory_bytes: int


def half_of_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 2


def leave(status: int) -> NoReturn:
    """End the child now, with what it has printed."""
    ctypes.CDLL(None).fflush(None)
    os._exit(status)


def _fork() -> int:
    with warnings.catch_warnings():
        # Python warns of any other thread, such as numpy's idle ones. The child needs none of them.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def answer_of_copy(work: Callable[[], Answer]) -> Answer | None:
    """What `work` returns in a silent copy of this process, or None if it fails or crashes there.

    The copy stays in this process group, so the limits of a `Child` that makes it end it too.
    """
    reading, writing = os.pipe()
    pid = _fork()
    if pid == 0:
        _answer_and_exit(work, writing)
    os.close(writing)
    with os.fdopen(reading, "rb") as answers:
        answer = answers.read()
    _, status = os.waitpid(pid, 0)
    return None if status else pickle.loads(answer)


def _answer_and_exit(work: Callable[[], object], answers: int) -> NoReturn:
    status = 1
    try:
        _silence()
        with os.fdopen(answers, "wb") as file:
            pickle.dump(work(), file)
        status = 0
    finally:
        os._exit(status)


def _silence() -> None:
    """From now on, this process prints nothing, and a crash leaves no record and no core file."""
    import resource

    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (STDOUT, STDERR):
        os.dup2(nowhere, stream)
    for crash in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT):
        signal.signal(crash, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _die_with_parent(lifeline: int) -> None:
    """Have the system kill this process group as soon as the other end of a pipe closes."""
    import fcntl

    os.setsid()
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)  # returns only if the parent has already gone
        os._exit(1)


def _close_all_but(*kept: int) -> None:
    """A pipe that another thread of the parent waits on must not stay open here."""
    opened = {int(entry.name) for entry in Path("/proc/self/fd").iterdir()}
    for descriptor in opened - {STDIN, STDOUT, STDERR, *kept}:
        with contextlib.suppress(OSError):  # the listing's own is closed already
            os.close(descriptor)


def _redirect(stdout: str) -> None:
    if stdout == "stderr":
        os.dup2(STDERR, STDOUT)
    elif stdout == "discard":
        os.dup2(os.open(os.devnull, os.O_WRONLY), STDOUT)


class Child:
    """Runs `work` in a child, which may send objects to its parent. Use it in a `with`.

    Neither the child nor what it starts outlives the parent.
    """

    def __init__(self, work: Callable[[Connection], None], limits: Limits, stdout: str) -> None:
        self.limits = limits
        self.passed_limit = ""  # "timeout" or "memory"
        self.status: int | None = None  # the exit status, or minus the signal that killed it
        self._reports, to_parent = multiprocessing.Pipe(duplex=False)
        lifeline, self._lifeline = os.pipe()
        # What is buffered now must come out first, and only once.
        sys.stdout.flush()
        ctypes.CDLL(None).fflush(None)
        self._pid = _fork()
        if self._pid == 0:
            self._be_child(work, to_parent, lifeline, stdout)
        to_parent.close()
        os.close(lifeline)
        self._deadline = time.monotonic() + limits.seconds

    @staticmethod
    def _be_child(work: Callable[[Connection], None], parent: Connection, lifeline: int, stdout: str) -> NoReturn:
        try:
            gc.freeze()  # the parent's objects are never finalised here
            signal.set_wakeup_fd(-1)
            _close_all_but(parent.fileno(), lifeline)
            _die_with_parent(lifeline)
            _redirect(stdout)
            with contextlib.suppress(OSError):
                Path("/proc/self/oom_score_adj").write_bytes(b"1000")  # if memory runs out, this process goes first
            work(parent)
            leave(0)
        except BaseException:
            parent.send(RuntimeError(traceback.format_exc()))
        finally:
            leave(2)

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._lifeline)
        self._reports.close()
        if self.status is None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)

    def reports(self) -> Iterator[Any]:
        """What the child sends, until it has ended."""
        is_open = True
        while self.status is None or (is_open and self._reports.poll()):
            if not is_open:
                time.sleep(POLL_INTERVAL / 10)  # it is about to end
            elif self._reports.poll(POLL_INTERVAL):
                try:
                    yield self._reports.recv()
                except (EOFError, OSError):
                    is_open = False
            if self.status is None:
                self._look()

    def _resident_bytes(self) -> int:
        try:
            _, resident_pages, *_ = Path(f"/proc/{self._pid}/statm").read_bytes().split()
        except OSError:
            return 0
        return int(resident_pages) * mmap.PAGESIZE

    def _look(self) -> None:
        ended, status = os.waitpid(self._pid, os.WNOHANG)
        is_late = time.monotonic() > self._deadline
        if ended:
            self.status = os.waitstatus_to_exitcode(status)
        elif self.passed_limit:
            if is_late:
                os.kill(self._pid, signal.SIGKILL)
        elif is_late or self._resident_bytes() > self.limits.memory_bytes:
            self.passed_limit = "timeout" if is_late else "memory"
            self._deadline = time.monotonic() + GRACE
            with contextlib.suppress(ProcessLookupError):  # it may not have made its group yet
                os.killpg(self._pid, signal.SIGUSR2)  # crash_record.cpp handles it
