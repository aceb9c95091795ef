"""`fit` for a Triton kernel."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from npuplan import InputError
from npuplan_triton.arguments import read_arguments, value_of
from npuplan_triton.report import KernelFit, with_notes
from npuplan_triton.request import (
    DEFAULT_TIMEOUT_S,
    MAX_CONFIGS,
    KernelFile,
    Request,
    check_size,
    checked_jobs,
    checked_timeout,
    chips_of,
)
from npuplan_triton.session import Progress, compile_all


def _kernel_file(text: str, only_kernel: bool) -> KernelFile:
    file, name = text, ""
    if ":" in text and not text.endswith(".py"):
        file, _, name = text.rpartition(":")
    path = Path(file.rstrip(":")).expanduser()  # pytest's FILE::NAME serves too
    if not path.is_file():
        raise InputError(f"there is no file {file:.200}; write FILE.py:KERNEL")
    return KernelFile(path.absolute(), name, only_kernel)


def _listed(name: str, given: Any) -> list[Any]:
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    values = list(islice(given, MAX_CONFIGS + 1)) if is_list else []
    if not values:
        raise InputError(f"the values of {name} must be a list of one or more, such as [1024, 2048]")
    return values


def fit(
    kernel: Any,
    arguments: Mapping[str, Any],
    soc: str | int | None = None,
    arch: str | int | None = None,
    *,
    values: Mapping[str, Iterable[Any]] | None = None,
    only_kernel: bool = False,
    jobs: int | None = None,
    timeout: float = DEFAULT_TIMEOUT_S,
    progress: Progress | None = None,
    **where: Any,
) -> KernelFit:
    """Compile each configuration of `kernel`, which is a `@triton.jit` kernel or "FILE.py:KERNEL", as far as its plan.

    The file is imported in a child process; with `only_kernel`, just what the kernel needs of it is run.
    `arguments` has, by name, "*float16" or a tensor for a pointer, "int32" or a value for a scalar, and the values of
    constants and compiler options. Each combination of `values` is a configuration; without them, the kernel's
    `@triton.autotune` has the configurations. `timeout` is in seconds. `where` is as for `resolve_target`.
    """
    listed = {name: _listed(name, given) for name, given in (values or {}).items()}
    check_size(math.prod(map(len, listed.values())))
    for name in listed.keys() & arguments.keys():
        raise InputError(f"{name} has a value and also a list of values; give one of them")
    if isinstance(kernel, str | os.PathLike):
        kernel = _kernel_file(os.fspath(kernel), only_kernel)
    chips = chips_of(soc, arch, **where)
    request = Request(kernel, chips, dict(arguments), checked_jobs(jobs), checked_timeout(timeout), values=listed)
    result = compile_all(request, progress)
    if all(config.error for config in result.configs):
        raise InputError(with_notes(str(result.configs[0].error), result.notes))
    return result


def fit_words(
    kernel: str,
    words: Sequence[str],
    loops: Sequence[str],
    settings: Mapping[str, Any],
    progress: Progress | None = None,
) -> KernelFit:
    """`fit`, from a command line's NAME=DTYPE words and its values of --for."""
    from npuplan.cli.loops import read_loops  # here, since its package imports click

    values = {name: list(map(value_of, texts)) for name, texts in read_loops(loops, check_size).items()}
    file = replace(_kernel_file(kernel, settings.get("only_kernel", False)), needs_new_python=False)
    return fit(file, read_arguments(words), values=values, progress=progress, **settings)
