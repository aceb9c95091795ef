"""Turns preprocessed Ascend C into plain C++. Every token stays on its line, so findings and errors name the right one.

Two things need it. A kernel's body is wrapped in `npuplan::Kernel`, so that a call only notes its arguments.
`kernel<<<config>>>(arguments)` becomes `kernel(arguments), npuplan::Launch(config)`, which runs it on every core.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from npuplan import InputError

KERNEL_MARK = "__npuplan_global__"
VECTOR_FUNCTION_MARK = "__npuplan_simd_vf__"
TASK_TYPE_MARK = "__npuplan_task_type__"

# Text in which nothing is code: the preprocessor's own lines, raw strings, strings and characters.
# Each alternative of a pattern that scans the whole text begins with a literal, and only then looks behind. So `re`
# skips to the next such character, which is several times faster than trying each alternative at each place.
OPAQUE = (
    r"\#(?<=^\#)[^\n]*"
    r'|R"(?P<delimiter>[^\s()\\]{0,16})\((?s:.*?)\)(?P=delimiter)"'
    r'|"(?:\\.|[^"\\\n])*"'
    r"|'(?<![0-9A-Fa-f]')(?:\\.|[^'\\\n])+'"
)
_STARTS = re.compile(
    rf"{OPAQUE}|{KERNEL_MARK}|{VECTOR_FUNCTION_MARK}|{TASK_TYPE_MARK}|<<<(?<!operator<<<)", re.MULTILINE
)
_PUNCTUATION = re.compile(rf"{OPAQUE}|(?P<code><<<|>>>(?!>)|[(){{}};])", re.MULTILINE)
_GAP = r"(?:\s|(?<=\n)#[^\n]*\n)*"
_TASK_TYPE = re.compile(rf"{TASK_TYPE_MARK}{_GAP}\({_GAP}(?:\w*::)*(\w+){_GAP}\)")
_DIRECTIVE = re.compile(r"^#[^\n]*", re.MULTILINE)
_LINE_MARKER = re.compile(r'# (?<=^# )(\d+) "((?:\\.|[^"\\])*)"', re.MULTILINE)
_ESCAPE = re.compile(rb"\\(?:(?P<octal>[0-3][0-7]{2})|(?P<character>.))")
_NAME_AT_END = re.compile(r"(\w+)\s*(?:<[^;{}]*>\s*)?$")
_CLOSERS = {"(": ")", "{": "}"}
_NOT_A_NAME = frozenset({"__npuplan_bound__", TASK_TYPE_MARK, "__attribute__"})


@dataclass(frozen=True)
class KernelDefinition:
    name: str
    parameters: str  # as written between the brackets
    source: str  # file:line


@dataclass(frozen=True)
class Translation:
    text: str
    kernels: tuple[KernelDefinition, ...]


@dataclass(frozen=True)
class _Edit:
    start: int
    end: int
    text: str


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return bytes([int(escape["octal"], 8)]) if escape["octal"] else escape["character"]


def _file_name(quoted: str) -> str:
    """A line marker spells its file as a C string."""
    return os.path.normpath(os.fsdecode(_ESCAPE.sub(_unescaped, os.fsencode(quoted))))


def files_of(preprocessed: str) -> set[str]:
    """Every file that went into the text."""
    return set(map(_file_name, {marker[2] for marker in _LINE_MARKER.finditer(preprocessed)}))


class _Translator:
    def __init__(self, text: str) -> None:
        self.text = text
        self.edits: list[_Edit] = []
        self.kernels: list[KernelDefinition] = []

    def source(self, place: int) -> str:
        """The file:line of a place in the text."""
        marker = _LINE_MARKER.match(self.text, self.text.rfind("\n# ", 0, place) + 1)
        if marker is None:
            return "the source"
        lines_after = self.text.count("\n", marker.end(), place) - 1
        return f"{_file_name(marker[2])}:{int(marker[1]) + lines_after}"

    def punctuation(self, start: int) -> Iterator[re.Match[str]]:
        return (match for match in _PUNCTUATION.finditer(self.text, start) if match["code"])

    def closing(self, opening: int) -> int:
        """The place of the bracket that closes the one at `opening`."""
        bracket = self.text[opening]
        depth = 0
        for match in self.punctuation(opening):
            if match[0] == bracket:
                depth += 1
            elif match[0] == _CLOSERS[bracket]:
                depth -= 1
                if depth == 0:
                    return match.start()
        raise InputError(f"{self.source(opening)}: this {bracket} is never closed")

    def blank(self, start: int, end: int) -> None:
        """Remove the code between two places, and keep its line ends and the preprocessor's lines."""
        lines = self.text[start:end].split("\n")
        self.edits.append(_Edit(start, end, "\n".join(line if line.startswith("#") else "" for line in lines)))

    def insert(self, place: int, text: str) -> None:
        self.edits.append(_Edit(place, place, text))

    def launch_brackets(self, start: int) -> tuple[int, int]:
        """The places of a launch's >>> and of the ( after it. An earlier >>> may close templates in the config."""
        brackets = None
        arrows = None
        place = start + len("<<<")
        while (found := next(self.punctuation(place), None)) and found[0] in (">>>", "(", "{"):
            if found[0] == ">>>":
                arrows = found
                place = found.end()
                continue
            if arrows and found[0] == "(" and not _DIRECTIVE.sub("", self.text[arrows.end() : found.start()]).strip():
                brackets = (arrows.start(), found.start())
            place = self.closing(found.start()) + 1
        if brackets is None:
            raise InputError(f"{self.source(start)}: a launch is written kernel<<<blocks, 0, stream>>>(arguments)")
        return brackets

    def launch(self, start: int) -> None:
        config_end, opening = self.launch_brackets(start)
        config = _DIRECTIVE.sub("", self.text[start + len("<<<") : config_end]).replace("\n", " ")
        self.blank(start, config_end + len(">>>"))
        self.insert(self.closing(opening) + 1, f", ::npuplan::Launch({config})")

    def kernel(self, mark: int) -> None:
        name = ""
        parameters = ""
        place = mark
        while (found := next(self.punctuation(place), None)) and found[0] == "(":
            before = _NAME_AT_END.search(_DIRECTIVE.sub("", self.text[place : found.start()]))
            place = self.closing(found.start()) + 1
            if before and not name and before[1] not in _NOT_A_NAME:
                name = before[1]
                parameters = _DIRECTIVE.sub("", self.text[found.end() : place - 1])
        if found is None or found[0] != "{":  # only a declaration
            return
        end = self.closing(found.start())
        declaration_start = max(self.text.rfind(stop, 0, mark) for stop in ";{}") + 1
        task_type = _TASK_TYPE.search(self.text, declaration_start, end)
        self.insert(found.end(), f'::npuplan::Kernel("{name}", "{task_type[1] if task_type else ""}", [=]() mutable {{')
        self.insert(end, "});")
        self.kernels.append(KernelDefinition(name, " ".join(parameters.split()), self.source(mark)))

    def vector_function(self, mark: int) -> None:
        """It may be called directly, so its own body tells the simulator where it begins and ends."""
        place = mark
        while (found := next(self.punctuation(place), None)) and found[0] == "(":
            place = self.closing(found.start()) + 1
        if found and found[0] == "{":
            self.insert(found.end(), "const ::npuplan::reg::Scope npuplanScope(::npuplan::Where::Here());")

    def run(self) -> Translation:
        for match in _STARTS.finditer(self.text):
            if match[0] == KERNEL_MARK:
                self.blank(match.start(), match.end())
                self.kernel(match.end())
            elif match[0] == VECTOR_FUNCTION_MARK:
                self.blank(match.start(), match.end())
                self.vector_function(match.end())
            elif match[0] == TASK_TYPE_MARK:
                task_type = _TASK_TYPE.match(self.text, match.start()) or match
                self.blank(match.start(), task_type.end())
            elif match[0] == "<<<":
                self.launch(match.start())
        pieces = []
        done = 0
        for edit in sorted(self.edits, key=lambda each: (each.start, each.end)):
            if edit.start >= done:
                pieces += [self.text[done : edit.start], edit.text]
                done = edit.end
        return Translation("".join([*pieces, self.text[done:]]), tuple(self.kernels))


def translate(preprocessed: str) -> Translation:
    return _Translator(preprocessed).run()
