"""Turns the compiler's errors into one message at the user's line."""

from __future__ import annotations

import gc
import linecache
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import triton

_MAX_CHARACTERS = 400  # of a message; our own choice, since the compiler may print a whole function
_TRITON_FOLDER = Path(triton.__file__).parent
_DIAGNOSTIC = re.compile(r"^(?P<place>.*?)(?:error: |\[ERROR\] |LLVM ERROR: )(?P<text>.+)$", re.MULTILINE)
_CRASH = re.compile(r"Assertion .* failed|PLEASE submit a bug report")
_LOCATION = re.compile(r'(?:"(?P<quoted>[^"]+\.py)"|^(?P<plain>[^"]+\.py)):(?P<line>[0-9]+)')
_STAGE_FAILED = re.compile(r"Failed to run|Failures have been detected|External hivmc run fails")


@dataclass(frozen=True)
class Line:
    file: str
    number: int

    @property
    def is_users(self) -> bool:
        return not Path(self.file).is_relative_to(_TRITON_FOLDER)

    def says(self, message: str) -> str:
        source = linecache.getline(self.file, self.number).strip()
        return f"{self.file}:{self.number}: {message}\n    {source:.{_MAX_CHARACTERS}}"


def one_line(text: str) -> str:
    return " ".join(text.split())[:_MAX_CHARACTERS]


def ending(printed: str) -> str:
    return one_line(printed[-_MAX_CHARACTERS:]) or "(nothing)"


def summary(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}".removesuffix(": "))


def definition_line(function: Any) -> Line:
    """The line of a `@triton.jit` function's `def`, from which the front end counts."""
    decorator_lines = len(function.raw_src) - len(function.src.splitlines())
    return Line(function.fn.__code__.co_filename, function.starting_line_number + decorator_lines)


def jit_functions() -> list[Any]:
    """All that exist. Triton keeps no list, and finds those that a kernel calls only while it compiles."""
    return [each for each in gc.get_objects() if issubclass(type(each), triton.runtime.JITFunction)]


def front_end_error(error: Any, kernel: Any) -> str:
    """A `CompilationError` has one cause for each call on the way to the fault, with source text but no file."""
    by_source = {function.src: function for function in (*jit_functions(), kernel)}
    line = definition_line(kernel)
    message = ""
    while error is not None:
        if not isinstance(error, triton.CompilationError):
            message = summary(error)
            break
        message = one_line(error.error_message or "") or message or type(error).__name__
        if error.src in by_source and hasattr(error.node, "lineno"):
            start = definition_line(by_source[error.src])
            if start.is_users:
                line = Line(start.file, start.number + error.node.lineno - 1)
        error = error.__cause__
    return line.says(message)


def back_end_error(printed: str, kernel: Any) -> str:
    """The first diagnostic that says more than which stage failed."""
    diagnostics = list(_DIAGNOSTIC.finditer(printed))
    causes = [each for each in diagnostics if not _STAGE_FAILED.match(each["text"])]
    if not causes:
        cause = "crashed on this kernel" if _CRASH.search(printed) else f"failed, and ends: {ending(printed)}"
        return definition_line(kernel).says(f"the compiler {cause}")
    places = _LOCATION.finditer(causes[0]["place"])
    lines = [Line(place["quoted"] or place["plain"], int(place["line"])) for place in places]
    line = next((each for each in lines if each.is_users), definition_line(kernel))
    return line.says(one_line(causes[0]["text"]))
