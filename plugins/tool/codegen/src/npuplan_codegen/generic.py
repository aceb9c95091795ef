"""One C++ template in place of several kernels whose texts differ only in types.

The texts are compared token by token, so each instance of the template is exactly the kernel that it replaces.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from npuplan_codegen.kernel import Function
from npuplan_codegen.names import Names, snake

_TOKEN = re.compile(r"\w+(?:::\w+)*|\S")
_TYPE = re.compile(r"half|float|bool|[\w:]+_t")
_ENUMERATOR = re.compile(r"((?:\w+::)*(QuantMode|RoundMode)(?:_t)?)::\w+")  # the modes that go with a type
_DTYPE_IN_NAME = re.compile(r"(?<![A-Za-z0-9])(?:B?FLOAT|U?INT)\d+", re.IGNORECASE)
_DECLARATION_END = re.compile(r"(?<=\n}\n)|(?<=\n};\n)")
_DECLARATION_HEAD = re.compile(r"^(?:class |\w.* void )(\w+)[ (]", re.MULTILINE)
# A member template of a tensor, whose type now depends on a parameter. Those of queues and buffers do not.
_MEMBER_TEMPLATE = re.compile(r"\.(?!AllocTensor<|DeQue<|Get<|GetWithOffset<)(?=[A-Z]\w*<)")

Column = tuple[str, ...]  # the token that each kernel has at one place


class Generic(NamedTuple):
    function: Function
    arguments: list[str]  # for each kernel, what follows `Process` in its call, such as <half>


class _TooDifferentError(Exception):
    """No template gives all the kernels."""


def generalised(functions: Sequence[Function]) -> Generic | None:
    """None if the kernels differ in more than types."""
    first = functions[0]
    outlines = {(each.parameters, each.includes, len(each.definitions)) for each in functions}
    if len(outlines) > 1:
        return None
    texts = [(*each.definitions, each.body) for each in functions]
    merger = _Merger(texts[0])
    try:
        merged = [merger.merged(versions) for versions in zip(*texts, strict=True)]
        *definitions, body = merger.as_templates(merged)
    except _TooDifferentError:
        return None
    function = replace(first, definitions=tuple(definitions), body=body)
    return Generic(function, [merger.arguments(place) for place in range(len(functions))])


class _Parameter(NamedTuple):
    kind: str  # typename, or an enum
    name: str


class _Merger:
    def __init__(self, texts: Sequence[str]) -> None:
        self._names = Names(token for text in texts for token in _TOKEN.findall(text))
        self._parameters: dict[Column, _Parameter] = {}
        self._templates: set[str] = set()  # the classes and functions that have become templates

    def merged(self, versions: Sequence[str]) -> str:
        """The first version, with a parameter wherever the versions differ."""
        tokens = [_TOKEN.findall(version) for version in versions]
        if len(set(map(len, tokens))) > 1:
            raise _TooDifferentError
        columns = zip(*tokens, strict=True)
        return _TOKEN.sub(lambda _: self._token(next(columns)), versions[0])

    def _token(self, column: Column) -> str:
        if len(set(column)) == 1:
            return column[0]
        if column in self._parameters:
            return self._parameters[column].name
        if all(map(_TYPE.fullmatch, column)):
            return self._parameter(column, "typename", "T")
        enumerators = [match for match in map(_ENUMERATOR.fullmatch, column) if match]
        if len(enumerators) == len(column) and len({each[1] for each in enumerators}) == 1:
            enum, title = enumerators[0].groups()
            return self._parameter(column, enum, snake(title).upper())
        return _common_name(column)

    def _parameter(self, column: Column, kind: str, wanted: str) -> str:
        self._parameters[column] = _Parameter(kind, self._names(column, wanted))
        return self._parameters[column].name

    def arguments(self, place: int) -> str:
        return _angled([column[place] for column in self._parameters])

    def as_templates(self, texts: Sequence[str]) -> list[str]:
        """Each declaration that needs a parameter becomes a template of all of them."""
        return ["".join(map(self._as_template, _DECLARATION_END.split(text))) for text in texts]

    def _as_template(self, declaration: str) -> str:
        head = _DECLARATION_HEAD.search(declaration)
        is_entry = head is not None and head[1] == "Process"  # every call gives it the arguments
        needs_parameters = bool(self._parameters) and (is_entry or self._is_dependent(declaration))
        if not needs_parameters:
            return declaration
        if head is None or re.search("^template", declaration, re.MULTILINE):
            raise _TooDifferentError

        before = declaration[: head.start()]
        if self._is_dependent(before):
            raise _TooDifferentError  # a constant that depends on a type
        text = _TOKEN.sub(self._with_arguments, declaration[head.start() :])
        text = _MEMBER_TEMPLATE.sub(".template ", text)
        self._templates.add(head[1])
        parameters = _angled([f"{each.kind} {each.name}" for each in self._parameters.values()])
        return f"{before}template {parameters}\n{text}"

    def _parameter_names(self) -> list[str]:
        return [each.name for each in self._parameters.values()]

    def _is_dependent(self, code: str) -> bool:
        """Whether it mentions a parameter, or something that has become a template."""
        tokens = _TOKEN.findall(re.sub("//.*", "", code))
        return not self._templates.union(self._parameter_names()).isdisjoint(tokens)

    def _with_arguments(self, token: re.Match[str]) -> str:
        if token[0] in self._templates:
            return token[0] + _angled(self._parameter_names())
        return token[0]


def _common_name(column: Column) -> str:
    """For names of our own that differ in one dtype, as FLOAT16_TO_FLOAT32 does from BFLOAT16_TO_FLOAT32."""
    for dtype in _DTYPE_IN_NAME.finditer(column[0]):
        before = column[0][: dtype.start()]
        after = column[0][dtype.end() :]
        middles = [name.removeprefix(before).removesuffix(after) for name in column]
        rebuilt = tuple(before + middle + after for middle in middles)
        if rebuilt == column and "::" not in before and all(map(_DTYPE_IN_NAME.fullmatch, middles)):
            separator = "_OR_" if dtype[0].isupper() else "_or_"
            return before + separator.join(dict.fromkeys(middles)) + after
    raise _TooDifferentError


def _angled(items: Sequence[str]) -> str:
    return f"<{', '.join(items)}>" if items else ""
