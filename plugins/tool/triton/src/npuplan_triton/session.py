"""Hands a request to a child process, and collects its answers. The caller's process is left as it was."""

from __future__ import annotations

import contextlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from npuplan import Error, InputError
from npuplan_triton.installation import VERSION, check_installation
from npuplan_triton.messages import Done, Loaded
from npuplan_triton.processes import Child, exit_text, fork
from npuplan_triton.report import ConfigFit, KernelFit
from npuplan_triton.request import KernelFile, Request

Progress = Callable[[int, int], None]  # called with the number of configurations done, and of all
# Our own choices, in seconds: to start Python and import Triton from a cold disk, and for the child to stop its own.
_START_LIMIT_S = 120
_STOP_LIMIT_S = 2


def _detach() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the child forks, so numpy should start no threads in it
    # What the user's code prints would mix with our output, and what it reads would be the terminal's.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)


def _serve_in_new_python(scratch: Path, connection: Connection[Any, Any]) -> None:
    """The request follows over the connection."""
    _detach()
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    environment = {**os.environ, "PYTHONPATH": search_path}
    arguments = ["-m", "npuplan_triton.child", str(connection.fileno()), str(Path.cwd())]
    os.set_inheritable(connection.fileno(), True)
    os.chdir(scratch)  # `-m` puts the working folder first on the path
    os.execve(sys.executable, [sys.executable, *arguments], environment)


def _serve_in_this_python(request: Request, scratch: Path, connection: Connection[Any, Any]) -> None:
    """A copy of this process starts sooner, and it has the caller's kernel object and tensors."""
    from npuplan_triton.child.serving import serve

    _detach()
    with Path(os.devnull).open("w") as sys.stdout:  # a notebook's streams bypass the descriptors
        sys.stderr = sys.stdout
        serve(request, scratch, connection)


@contextlib.contextmanager
def _child(request: Request) -> Iterator[Child]:
    with tempfile.TemporaryDirectory(prefix="npuplan-triton-") as folder:
        is_new = isinstance(request.kernel, KernelFile) and request.kernel.needs_new_python
        serve = _serve_in_new_python if is_new else partial(_serve_in_this_python, request)
        child = fork(partial(serve, Path(folder)))
        try:
            if is_new:
                child.connection.send(request)
            yield child
        finally:
            child.stop()


def _receive(child: Child, limit_s: float | None, when_late: str = "") -> Any:
    if not child.connection.poll(limit_s):
        raise InputError(when_late)
    try:
        message = child.connection.recv()
    except (EOFError, ConnectionError):
        # The process is left for `stop` to collect.
        ended = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
        status = 0 if ended is None else ended.si_status
        how = exit_text(status if ended is None or ended.si_code == os.CLD_EXITED else -status)
        raise InputError(
            f"the process that imports the kernel {how}; if the file does that, add --only-kernel"
        ) from None
    if isinstance(message, Error):
        raise message
    return message


def _ask_to_stop(child: Child) -> None:
    """Each compile has a process group of its own, which only the child knows."""
    with contextlib.suppress(EOFError, OSError):
        child.connection.send(None)
        while child.connection.poll(_STOP_LIMIT_S):
            child.connection.recv()


def compile_all(request: Request, progress: Progress | None) -> KernelFit:
    check_installation()
    with _child(request) as child:
        _receive(child, _START_LIMIT_S, f"importing Triton took over {_START_LIMIT_S} s; try again")
        late = (
            f"importing the kernel's file took over {request.timeout_s:g} s; put what it runs under "
            '`if __name__ == "__main__":`, or add --only-kernel, or give a longer --timeout'
        )
        loaded: Loaded = _receive(child, request.timeout_s, late)
        answers: dict[int, ConfigFit] = {}
        try:
            while len(answers) < loaded.count:
                if progress:
                    progress(len(answers), loaded.count)
                done: Done = _receive(child, None)  # the child holds each compile to the time limit
                answers[done.index] = done.answer
        finally:
            if len(answers) < loaded.count:
                _ask_to_stop(child)
    if progress:
        progress(loaded.count, loaded.count)
    configs = tuple(answers[index] for index in range(loaded.count))
    return KernelFit(loaded.kernel, loaded.soc, f"triton-ascend {VERSION}", configs, loaded.sizes, loaded.notes)
