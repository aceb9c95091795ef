"""Forks a process for each configuration, which may then crash or hang alone."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

from npuplan_triton.processes import Child, exit_text, fork
from npuplan_triton.report import ConfigFit
from npuplan_triton.request import Request

Check = Callable[[], ConfigFit]  # compiles one configuration


@dataclass(frozen=True)
class _Running:
    index: int
    child: Child
    deadline: float  # on the monotonic clock


def _answer(check: Check, connection: Connection[Any, Any]) -> None:
    connection.send(check())


def _collect(child: Child) -> ConfigFit:
    try:
        answer: ConfigFit = child.connection.recv()
    except EOFError:
        return ConfigFit(error=f"the compiler crashed: it {exit_text(child.stop())}")
    child.stop()
    return answer


def run_all(
    checks: Sequence[Check],
    request: Request,
    parent: Connection[Any, Any],
    deliver: Callable[[int, ConfigFit], None],
) -> None:
    """Deliver each check's index and answer, unless the parent asks to stop or is gone."""
    late = ConfigFit(error=f"the compiler took over {request.timeout_s:g} s; give a longer --timeout")
    waiting = list(enumerate(checks))
    running: list[_Running] = []
    try:
        while waiting or running:
            while waiting and len(running) < request.jobs:
                index, check = waiting.pop(0)
                child = fork(partial(_answer, check), inherited=[parent])
                running.append(_Running(index, child, time.monotonic() + request.timeout_s))
            connections = [parent, *(each.child.connection for each in running)]
            ready = wait(connections, max(running[0].deadline - time.monotonic(), 0))
            if parent in ready:
                return
            for each in list(running):
                # `ready` is stale if the parent was slow to take an earlier answer.
                if each.child.connection.poll():
                    running.remove(each)
                    deliver(each.index, _collect(each.child))
                elif time.monotonic() >= each.deadline:
                    running.remove(each)
                    each.child.stop()
                    deliver(each.index, late)
    finally:
        for each in running:
            each.child.stop()
