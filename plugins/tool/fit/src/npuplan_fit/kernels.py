"""The form of `npuplan fit` that takes a Triton kernel, which the optional triton tool answers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from npuplan.tools import Tool

_KERNEL = re.compile(r"[^=]*\.py(:.*)?|.*\.py:+\w+", re.IGNORECASE)


class KernelAnswer(Protocol):
    @property
    def exit_status(self) -> int: ...

    def to_json(self) -> dict[str, Any]: ...


class KernelChecker(Protocol):
    """What the command needs of the triton tool."""

    def fit_words(
        self,
        kernel: str,
        words: Sequence[str],
        loops: Sequence[str],
        settings: Mapping[str, Any],
        progress: Callable[[int, int], None] | None = None,
    ) -> KernelAnswer: ...


TRITON = Tool[KernelChecker]("triton")


def names_a_kernel(word: str) -> bool:
    """Whether a word of the command line is FILE.py:KERNEL, or a file whose kernel is left out."""
    return _KERNEL.fullmatch(word) is not None
