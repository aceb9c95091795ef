"""Child processes that lead a process group, so that stopping one also stops the programs that it started."""

from __future__ import annotations

import contextlib
import os
import signal
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from typing import Any


@dataclass(frozen=True)
class Child:
    pid: int
    connection: Connection[Any, Any]

    def stop(self) -> int:
        """Kill its group, and give its exit status, which is negative for a signal."""
        self.connection.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        _, status = os.waitpid(self.pid, 0)
        return os.waitstatus_to_exitcode(status)


def fork(work: Callable[[Connection[Any, Any]], object], inherited: Iterable[Connection[Any, Any]] = ()) -> Child:
    """Run `work` in a copy of this process, which closes the `inherited` connections so that their ends are seen.

    `multiprocessing` would refuse this in a daemon process, which is where inference servers run their kernels.
    """
    ours, theirs = Pipe()
    with warnings.catch_warnings():
        # Python warns that a lock of another thread could block the child. Each child has a time limit.
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid == 0:
        status = 1
        try:
            os.setpgid(0, 0)
            for connection in (ours, *inherited):
                connection.close()
            work(theirs)
            status = 0
        finally:
            os._exit(status)  # the parent's exit handlers and buffered output are not the child's
    # Both set the group, since either may run first.
    with contextlib.suppress(PermissionError, ProcessLookupError):
        os.setpgid(pid, pid)
    theirs.close()
    return Child(pid, ours)


def exit_text(status: int) -> str:
    if status < 0:
        return f"was stopped by a signal ({signal.strsignal(-status)})"
    return f"exited with status {status}"
