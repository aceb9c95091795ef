"""Loads the kernel once, and then forks a process for each configuration, which may crash or hang alone."""

from __future__ import annotations

import math
import shutil
import signal
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from npuplan import Error, InputError, PluginError
from npuplan_triton.messages import Done, Loaded
from npuplan_triton.processes import Child, exit_text, fork
from npuplan_triton.report import ConfigFit, with_notes
from npuplan_triton.request import Config, KernelFile, Request

_Check = Callable[[Mapping[str, Any]], ConfigFit]  # compiles for a launch's keywords
_GRACE_S = 5  # our own choice: how long after the parent's time limit this process ends by itself


@dataclass(frozen=True)
class _Running:
    index: int
    child: Child
    deadline: float  # on the monotonic clock


def _plain(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Values that the parent can hold without importing Triton, and that JSON can hold."""
    plain = {}
    for name, value in settings.items():
        is_plain = value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))
        plain[name] = value if is_plain else str(value)
    return plain


def _labelled(answer: ConfigFit, config: Config) -> ConfigFit:
    single = None if answer.single_buffered is None else _labelled(answer.single_buffered, config)
    return replace(answer, constants=_plain(config.constants), options=_plain(config.options), single_buffered=single)


def _sizes(configs: Sequence[Config], names: Sequence[str]) -> tuple[str, ...]:
    """Those of the names that have a positive whole value in every configuration, and not always the same."""
    sizes = []
    for name in names:
        values = [config.constants.get(name) for config in configs]
        if all(type(value) is int and value > 0 for value in values) and len(set(values)) > 1:
            sizes.append(name)
    return tuple(sizes)


def _result(running: _Running, has_answered: bool, timeout_s: float) -> ConfigFit:
    answer: ConfigFit | None = None
    try:
        if has_answered:
            answer = running.child.connection.recv()
        else:
            answer = ConfigFit(error=f"the compiler took over {timeout_s:g} s; give a longer --timeout")
    except EOFError:
        pass
    status = running.child.stop()
    return ConfigFit(error=f"the compiler crashed: it {exit_text(status)}") if answer is None else answer


def _answer(check: _Check, keywords: Mapping[str, Any], connection: Connection[Any, Any]) -> None:
    connection.send(check(keywords))


def _compile_all(
    request: Request,
    check: _Check,
    launches: Sequence[Mapping[str, Any]],
    configs: Sequence[Config],
    parent: Connection[Any, Any],
) -> None:
    """Send a `Done` for each configuration, unless the parent asks to stop or is gone."""
    waiting = list(enumerate(launches))
    running: list[_Running] = []
    try:
        while waiting or running:
            while waiting and len(running) < request.jobs:
                index, keywords = waiting.pop(0)
                child = fork(partial(_answer, check, keywords), inherited=[parent])
                running.append(_Running(index, child, time.monotonic() + request.timeout_s))
            connections = [parent, *(each.child.connection for each in running)]
            ready = wait(connections, max(running[0].deadline - time.monotonic(), 0))
            if parent in ready:
                return
            for each in list(running):
                has_answered = each.child.connection in ready
                if has_answered or time.monotonic() >= each.deadline:
                    running.remove(each)
                    answer = _result(each, has_answered, request.timeout_s)
                    parent.send(Done(each.index, _labelled(answer, configs[each.index])))
    finally:
        for each in running:
            each.child.stop()


def _serve(request: Request, scratch: Path, parent: Connection[Any, Any]) -> None:
    try:  # here, so that the parent hears of an install that does not work
        from npuplan_triton.child import compiling, kernels, loading, toolchain
    except Exception as error:
        raise PluginError(f"triton-ascend is installed, but importing it fails with {error!r:.300}") from None

    chip = toolchain.prepare(request.chips, scratch)
    parent.send(None)  # the time limit of the user's import starts now
    notes: list[str] = []
    decorated = request.kernel
    if isinstance(decorated, KernelFile):
        signal.alarm(math.ceil(request.timeout_s) + _GRACE_S)  # ends an endless import if the parent was killed
        decorated = loading.load(decorated, notes)
        signal.alarm(0)
        toolchain.set_environment(scratch)  # again, since the file may have set some of these itself
    kernel = kernels.Kernel(decorated)
    compiler = compiling.Compiler(kernel, chip)
    configs = request.configs or kernel.configs(request.arguments, request.values)
    option_names = compiler.option_names()
    launches = []
    for config in configs:
        keywords = {**request.arguments, **config.options, **config.constants}
        try:
            kernel.check_names(list(keywords), option_names)
        except InputError as error:
            raise InputError(with_notes(str(error), notes)) from None
        launches.append({name: kernel.argument(name, value) for name, value in keywords.items()})
    if len(request.chips) > 1:
        notes.append(f"the name covers {len(request.chips)} chips, and this answer is for {chip.name}")
    sizes = _sizes(configs, list(kernel.parameters))
    parent.send(Loaded(kernel.name, chip.name, len(configs), sizes, tuple(notes)))
    # A pruner needs only the answer for the options that the autotuner will use.
    check = compiler.check if request.configs else compiler.check_both_ways
    _compile_all(request, check, launches, configs, parent)


def serve(request: Request, scratch: Path, parent: Connection[Any, Any]) -> None:
    try:
        _serve(request, scratch, parent)
    except Error as error:
        parent.send(error)
    except Exception:
        parent.send(PluginError(f"the process that compiles the kernel failed:\n{traceback.format_exc()}"))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)  # the parent does this too, unless it was killed
