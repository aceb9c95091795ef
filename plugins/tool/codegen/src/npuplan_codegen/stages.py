"""Divides a kernel's code into short methods.

First each stage that the kernel has named becomes a method, and so does each run of calls that copy in, compute or
copy out. Where a method is still too long, its vector functions follow, and then the bodies of its loops and branches.
Last, it is cut into parts.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator
from dataclasses import replace

from npuplan_codegen import lines
from npuplan_codegen.lines import Code, Declaration, Nest, Node, Remark, Stage
from npuplan_codegen.methods import Methods, Title
from npuplan_codegen.names import pascal

# Lines of a method's body. All are our own choices, for the reader.
MAX_LINES = 60
_MIN_RUN_LINES = 3  # fewer read better in place
_MIN_BODY_LINES = 15  # of a loop or branch, to be worth a method
_MAX_UNDIVIDED_LINES = 30  # of a named stage that uses several pipes
_LINES_PER_CROSSING = 4  # how far from the even place a cut may lie, to pass one variable fewer
_LINES_TO_A_REMARK = 10  # and to lie before a comment

_MAX_SUBJECTS = 2  # tensors in a method's name; our own choice

_STAGE_OF_PIPE = {
    "MTE2": "CopyIn",
    "MTE1": "LoadL0",
    "V": "Compute",
    "M": "Compute",
    "MTE3": "CopyOut",
    "FIX": "CopyOut",
}
_MIXED = "Process"


def divided(methods: Methods, code: Code) -> Code:
    """The body of Process. What it calls is added to `methods`."""
    return shortened(methods, Title(_MIXED), _by_stage(methods, code, later=()))


def shortened(methods: Methods, title: Title, code: Code, later: Collection[str] = ()) -> Code:
    """`code` in at most MAX_LINES, unless one statement takes more. `later` has the names that are used after it."""
    if lines.length(code) <= MAX_LINES:
        return code
    nodes: list[Node] = []
    for node in code:
        if isinstance(node, Nest) and not node.text:
            nodes += methods.extract(_body_title(node, node.body), node.body)
        else:
            nodes.append(_with_short_bodies(methods, node) if isinstance(node, Nest) else node)
    nests = {i: node for i, node in enumerate(nodes) if isinstance(node, Nest)}
    for i in sorted(nests, key=lambda i: -lines.length([nests[i]])):
        if lines.length(nodes) > MAX_LINES:
            nodes[i] = _with_bodies_extracted(methods, nests[i])
    code = tuple(nodes)
    while lines.length(code) > MAX_LINES and len(code) > 1:
        parts = _in_parts(methods, title, code, later)
        if lines.length(parts) >= lines.length(code):
            break
        code = parts
    return code


def _stage_of(code: Code) -> str:
    """Empty for code that uses no pipe but the scalar unit."""
    stages = {_STAGE_OF_PIPE[pipe] for pipe in lines.work_of(code).pipes if pipe in _STAGE_OF_PIPE}
    return _MIXED if len(stages) > 1 else "".join(stages)


def _subject(code: Code) -> str:
    """The tensors that a copy moves, if they are few; else the last tensor that the code copies or writes."""
    tensors = lines.work_of(code).tensors
    distinct = list(dict.fromkeys(tensors))
    if _stage_of(code) in ("CopyIn", "CopyOut") and len(distinct) <= _MAX_SUBJECTS:
        return "And".join(map(pascal, distinct))
    return pascal(tensors[-1]) if tensors else ""


def _by_stage(methods: Methods, code: Code, later: Collection[str], by_pipe: bool = True) -> Code:
    """With a call in place of each named stage and, if `by_pipe`, of each run of statements that are of one stage."""
    nodes: list[Node] = []
    for i, node in enumerate(code):
        if isinstance(node, Stage):
            nodes += _named_stage(methods, node, {*later, *lines.mentions(code[i + 1 :])})
        elif isinstance(node, Nest):
            nodes.append(_nest_by_stage(methods, node, by_pipe))
        else:
            nodes.append(node)
    if by_pipe:
        for start, end in reversed(list(_runs(nodes))):
            _extract_run(methods, nodes, start, end, later)
    return tuple(nodes)


def _named_stage(methods: Methods, stage: Stage, later: Collection[str]) -> Code:
    shared, body = _without_shared_scalars(stage.body, later)
    by_pipe = _stage_of(body) == _MIXED and lines.length(body) > _MAX_UNDIVIDED_LINES
    title = Title(stage.title, _subject(body))
    body = shortened(methods, title, _by_stage(methods, body, later, by_pipe), later)
    return (*shared, *methods.extract(title, body, later)) if body else shared


def _nest_by_stage(methods: Methods, nest: Nest, by_pipe: bool) -> Node:
    """A loop or branch of one stage stays whole, to be part of a run. Each kind of core gets a method for its loops."""
    by_pipe = by_pipe and _stage_of((nest,)) == _MIXED
    body = _by_stage(methods, nest.body, (), by_pipe)
    nest = replace(nest, body=body, otherwise=_by_stage(methods, nest.otherwise, (), by_pipe))
    if nest.is_section and any(isinstance(node, Nest) for node in body):
        title = Title(_MIXED + nest.title)
        return replace(nest, body=methods.extract(title, shortened(methods, title, body)))
    return nest


def _runs(nodes: list[Node]) -> Iterator[tuple[int, int]]:
    """The start and end of each longest run of one stage. Scalar code and flags between its calls are part of it."""
    stages = [_MIXED if isinstance(node, Nest) and node.is_section else _stage_of((node,)) for node in nodes]
    working = [i for i, stage in enumerate(stages) if stage]
    for stage, group in itertools.groupby(working, key=stages.__getitem__):
        places = list(group)
        if stage != _MIXED:
            yield places[0], places[-1] + 1


def _extract_run(methods: Methods, nodes: list[Node], start: int, end: int, later: Collection[str]) -> None:
    """A tensor that the run only takes from its queue, for later code, stays with the caller."""
    later = {*later, *lines.mentions(nodes[end:])}
    while start < end and _declares_any(nodes[start], later):
        start += 1
    while start < end and _declares_any(nodes[end - 1], later):
        end -= 1
        later |= lines.mentions([nodes[end]])
    run = tuple(nodes[start:end])
    calls_of_methods = [node for node in run if methods.is_call(node)]
    if lines.length(run) - lines.length(calls_of_methods) < _MIN_RUN_LINES or not lines.work_of(run).tensors:
        return
    while start > 0 and _is_pure(nodes[start - 1]):
        start -= 1
    shared, body = _without_shared_scalars(tuple(nodes[start:end]), later)
    title = Title(_stage_of(body), _subject(body))
    nodes[start:end] = *shared, *methods.extract(title, shortened(methods, title, body, later), later)


def _is_pure(node: Node) -> bool:
    return isinstance(node, Declaration) and node.pure


def _declares_any(node: Node, names: Collection[str]) -> bool:
    return isinstance(node, Declaration) and node.variable.name in names


def _without_shared_scalars(code: Code, later: Collection[str]) -> tuple[Code, Code]:
    """The scalars that are used `later` and can be computed before `code`, and the rest of it."""
    fixed: set[str] = set()  # the variables that must stay where they are
    movable = []
    for i, node in enumerate(code):
        if _is_pure(node) and fixed.isdisjoint(lines.mentions([node])):
            movable.append(i)
        else:
            fixed |= lines.assigned([node])
    wanted = set(later)
    moved = []
    for i in reversed(movable):
        if _declares_any(code[i], wanted):
            wanted |= lines.mentions([code[i]])
            moved.append(i)
    return tuple(code[i] for i in reversed(moved)), tuple(node for i, node in enumerate(code) if i not in moved)


def _body_title(nest: Nest, body: Code) -> Title:
    return Title((_stage_of(body) or _MIXED) + nest.title, _subject(body))


def _with_short_bodies(methods: Methods, nest: Nest) -> Node:
    return lines.with_bodies(nest, lambda body: shortened(methods, _body_title(nest, body), body))


def _with_bodies_extracted(methods: Methods, nest: Nest) -> Node:
    def extracted(body: Code) -> Code:
        return methods.extract(_body_title(nest, body), body) if lines.length(body) >= _MIN_BODY_LINES else body

    return lines.with_bodies(nest, extracted)


def _in_parts(methods: Methods, title: Title, code: Code, later: Collection[str]) -> Code:
    """Calls of methods of about equal length."""
    remarks, code = lines.split_remarks(code)
    result = list(remarks)
    number = 0
    while code:
        end = _first_cut(methods, code)
        needed = {*later, *lines.mentions(code[end:])}
        shared, part = _without_shared_scalars(code[:end], needed)
        result += shared
        if lines.length(part) >= _MIN_RUN_LINES:
            number += 1
            result += methods.extract(title._replace(part=number), part, needed)
        else:
            result += part
        code = code[end:]
    return tuple(result)


def _first_cut(methods: Methods, code: Code) -> int:
    """How many nodes the first part takes."""
    ends = list(itertools.accumulate(lines.length([node]) for node in code))
    if ends[-1] <= MAX_LINES:
        return len(code)
    even = ends[-1] / math.ceil(ends[-1] / MAX_LINES)

    def penalty(count: int) -> float:
        crossings = len(methods.outputs(code[:count], lines.mentions(code[count:])))
        to_a_remark = 0 if isinstance(code[count], Remark) else _LINES_TO_A_REMARK
        return abs(ends[count - 1] - even) + crossings * _LINES_PER_CROSSING + to_a_remark

    fitting = [count for count in range(1, len(code)) if ends[count - 1] < MAX_LINES]
    return min((count for count in fitting if not isinstance(code[count - 1], Remark)), key=penalty, default=1)
