"""A kernel's C++ as a tree. Each node knows what it declares and uses, so that code can be removed or moved."""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from npuplan_codegen.folding import fold
from npuplan_codegen.names import identifiers
from npuplan_codegen.text import INDENT, indented

_METHOD_MARGIN = 2 * INDENT  # of a statement in a method of the class


class Variable(NamedTuple):
    name: str
    cpp_type: str

    @property
    def is_scalar(self) -> bool:
        return self.cpp_type in ("int64_t", "float")

    @property
    def declaration(self) -> str:
        """With no value of its own yet."""
        return f"{self.cpp_type} {self.name} = 0;" if self.is_scalar else f"{self.cpp_type} {self.name};"


class Work(NamedTuple):
    """What a statement does. Scalar code and flags use no pipe."""

    pipes: frozenset[str] = frozenset()
    tensors: tuple[str, ...] = ()  # those in GM that it copies, or else those that it writes
    sets: frozenset[str] = frozenset()  # the members, and the variables declared elsewhere, that it assigns


_NO_WORK = Work()


@dataclass(frozen=True)
class Line:
    """One statement, which may take several lines."""

    text: str
    work: Work = _NO_WORK
    serves: str = ""  # the line is removed if no other uses this name


@dataclass(frozen=True)
class Declaration:
    variable: Variable
    value: str  # empty if a function sets it through a reference
    work: Work = _NO_WORK
    pure: bool = False  # the value has no side effect, so the line may move, or go if the variable is unused
    is_snapshot: bool = False  # of memory that may change, so the line may go if unused, but never move

    @property
    def text(self) -> str:
        name, cpp_type = self.variable
        if not self.value:
            return self.variable.declaration
        return f"{'const ' if self.variable.is_scalar else ''}{cpp_type} {name} = {self.value};"

    def as_assignment(self) -> Line:
        name = self.variable.name
        return Line(
            f"{name} = {self.value};",
            self.work._replace(sets=self.work.sets | {name}),
            serves=_served(self),
        )


@dataclass(frozen=True)
class Remark:
    text: str  # with its slashes


@dataclass(frozen=True)
class Nest:
    """`text { body } else { otherwise }`. With no text it is only a scope, such as that of a vector function."""

    text: str
    body: Code
    title: str  # for a function made of the body, after its verb
    index: Variable | None = None  # of a loop
    otherwise: Code = ()
    is_section: bool = False


@dataclass(frozen=True)
class Stage:
    """Code that the kernel has named. It is no scope: what it declares may be used after it."""

    title: str
    body: Code
    text = ""


Node = Line | Declaration | Remark | Nest | Stage
Code = tuple[Node, ...]


def bodies(node: Node) -> tuple[Code, ...]:
    if isinstance(node, Nest):
        return node.body, node.otherwise
    return (node.body,) if isinstance(node, Stage) else ()


def with_bodies(node: Node, change: Callable[[Code], Code]) -> Node:
    if isinstance(node, Nest):
        return replace(node, body=change(node.body), otherwise=change(node.otherwise))
    return replace(node, body=change(node.body)) if isinstance(node, Stage) else node


def descendants(code: Iterable[Node]) -> Iterator[Node]:
    """Every node, in the order of the text."""
    for node in code:
        yield node
        for body in bodies(node):
            yield from descendants(body)


def declared(node: Node) -> Variable | None:
    if isinstance(node, Declaration):
        return node.variable
    return node.index if isinstance(node, Nest) else None


def assigned(code: Iterable[Node]) -> set[str]:
    """The variables and members that it gives a value."""
    nodes = list(descendants(code))
    variables = {variable.name for variable in map(declared, nodes) if variable}
    return variables | {name for node in nodes if isinstance(node, Line | Declaration) for name in node.work.sets}


def split_remarks(code: Code) -> tuple[Code, Code]:
    """The comments that open it, and the rest."""
    remarks = tuple(itertools.takewhile(lambda node: isinstance(node, Remark), code))
    return remarks, code[len(remarks) :]


def mentions(code: Iterable[Node]) -> set[str]:
    return {name for node in descendants(code) for name in _identifiers(node.text)}


def work_of(code: Iterable[Node]) -> Work:
    parts = [node.work for node in descendants(code) if isinstance(node, Line | Declaration)]
    pipes = frozenset(pipe for part in parts for pipe in part.pipes)
    tensors = tuple(tensor for part in parts for tensor in part.tensors)
    return Work(pipes, tensors, frozenset(member for part in parts for member in part.sets))


def text_lines(code: Iterable[Node]) -> list[str]:
    lines: list[str] = []
    for node in code:
        if isinstance(node, Stage):
            lines += text_lines(node.body)
        elif isinstance(node, Nest):
            lines += [f"{node.text} {{".lstrip(), *indented(text_lines(node.body))]
            if node.otherwise:
                lines += ["} else {", *indented(text_lines(node.otherwise))]
            lines.append("}")
        else:
            lines += node.text.split("\n")
    return lines


def length(code: Iterable[Node]) -> int:
    """The lines that it takes as the body of a method, once the long ones are broken."""
    return sum(map(_folded_length, text_lines(code)))


def without_unused(parts: Sequence[Code]) -> list[Code]:
    """Removing one declaration may leave another unused, so this repeats until nothing changes."""
    while True:
        nodes = [node for part in parts for node in descendants(part)]
        used = {name for node in nodes for name in _identifiers(node.text) if name != _served(node)}
        kept = [_used_only(part, used) for part in parts]
        if kept == parts:
            break
        parts = kept
    counts = Counter(name for node in nodes for name in _identifiers(node.text))
    return [_without_aliases(part, counts) for part in parts]


def _without_aliases(code: Code, mention_counts: Mapping[str, int]) -> Code:
    """`a = x.GetValue(0); b = a;` becomes `b = x.GetValue(0);` where only those two lines mention `a`."""
    kept: list[Node] = []
    for node in code:
        last = kept[-1] if kept else None
        if (
            isinstance(last, Declaration)
            and isinstance(node, Declaration)
            and last.is_snapshot
            and node.value == last.variable.name
            and mention_counts[node.value] == 2
        ):
            kept[-1] = replace(last, variable=node.variable)
        else:
            kept.append(with_bodies(node, lambda body: _without_aliases(body, mention_counts)))
    return tuple(kept)


def _served(node: Node) -> str:
    if isinstance(node, Declaration) and (node.pure or node.is_snapshot):
        return node.variable.name
    return node.serves if isinstance(node, Line) else ""


def _used_only(code: Code, used: set[str]) -> Code:
    """Blocks that are left with only comments go too."""
    kept = []
    for node in code:
        pruned = with_bodies(node, lambda body: _used_only(body, used))
        inside = [inner for body in bodies(pruned) for inner in body]
        is_empty = isinstance(node, Nest | Stage) and all(isinstance(inner, Remark) for inner in inside)
        is_unused = _served(node) and _served(node) not in used
        if not is_empty and not is_unused:
            kept.append(pruned)
    return tuple(kept)


@functools.lru_cache(maxsize=4096)
def _identifiers(text: str) -> frozenset[str]:
    return frozenset(identifiers(text))


@functools.lru_cache(maxsize=4096)
def _folded_length(line: str) -> int:
    return fold(_METHOD_MARGIN + line).count("\n") + 1
