"""Serves a request: loads the kernel once, lists its configurations, and sends an answer for each."""

from __future__ import annotations

import math
import shutil
import signal
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from npuplan import Error, InputError, PluginError
from npuplan_triton.child import environment, pool
from npuplan_triton.messages import Done, Loaded
from npuplan_triton.report import ConfigFit, with_notes
from npuplan_triton.request import Config, KernelFile, Request

_GRACE_S = 5  # our own choice: how long after the parent's time limit this process ends by itself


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


def _written_names(request: Request, is_constant: Callable[[str], bool]) -> list[str]:
    """Those whose text may name a dtype. An autotuner's constants are what a launch passes, so their text is text."""
    if request.configs:
        return [name for name in request.arguments if not is_constant(name)]
    return [*request.arguments, *request.values]


def _serve(request: Request, scratch: Path, parent: Connection[Any, Any]) -> None:
    environment.set_variables(scratch)  # Triton reads some of them when it is imported
    try:  # here, so that the parent hears of an install that does not work
        from npuplan_triton.child import compiling, kernels, loading, toolchain, values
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
        environment.set_variables(scratch)  # again, since the file may have set some of these itself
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
        for name in _written_names(request, kernel.is_constant):
            keywords[name] = values.launch_value(kernel, name, keywords[name])
        launches.append(keywords)
    if len(request.chips) > 1:
        notes.append(f"the name covers {len(request.chips)} chips, and this answer is for {chip.name}")
    sizes = _sizes(configs, list(kernel.parameters))
    parent.send(Loaded(kernel.name, chip.name, len(configs), sizes, tuple(notes)))
    # A pruner needs only the answer for the options that the autotuner will use.
    check = compiler.check if request.configs else compiler.check_both_ways

    def deliver(index: int, answer: ConfigFit) -> None:
        parent.send(Done(index, _labelled(answer, configs[index])))

    pool.run_all([partial(check, keywords) for keywords in launches], request, parent, deliver)


def serve(request: Request, scratch: Path, parent: Connection[Any, Any]) -> None:
    try:
        _serve(request, scratch, parent)
    except Error as error:
        parent.send(error)
    except Exception:
        parent.send(PluginError(f"the process that compiles the kernel failed:\n{traceback.format_exc()}"))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)  # the parent does this too, unless it was killed
