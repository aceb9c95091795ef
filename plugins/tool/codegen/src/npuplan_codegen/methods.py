"""The methods of a kernel's class: how code becomes one, and what it and its variables are called."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from npuplan_codegen import lines
from npuplan_codegen.lines import Code, Declaration, Line, Nest, Node, Variable
from npuplan_codegen.names import Names, renamed
from npuplan_codegen.text import indented

_REPEAT_NUMBER = re.compile(r"(?<!\d)([2-9]|[1-9]\d+)$")  # of a name that was taken; the numbers start at 2


class Title(NamedTuple):
    """A method is called `stage`. If several have one stage, each adds its `subject`, and then a number."""

    stage: str
    subject: str = ""
    part: int = 0  # from 1, if the stage is cut into parts


@dataclass(frozen=True)
class Method:
    title: Title
    parameters: tuple[Variable, ...]
    body: Code
    remarks: Code = ()
    returns: str = "void"

    def text(self, name: str) -> str:
        parameters = ", ".join(f"{each.cpp_type} {each.name}" for each in self.parameters)
        head = f"__aicore__ inline {self.returns} {name}({parameters})"
        return "\n".join([*lines.text_lines(self.remarks), head, "{", *indented(lines.text_lines(self.body)), "}"])


class Methods:
    """The private methods. Until all are known, calls use a placeholder for the name.

    `variables` are all those that are not members, in the order of their declarations. `taken` is every name in use.
    """

    def __init__(self, variables: Iterable[Variable], taken: Collection[str]) -> None:
        self._variables = {variable.name: variable for variable in variables}
        self._taken = taken
        self._methods: dict[str, Method] = {}  # by placeholder
        self._placeholders: dict[str, str] = {}  # by the method's text, with its variables numbered

    def inputs(self, code: Code) -> list[Variable]:
        """The variables that `code` uses and does not declare: the tensors, then the scalars."""
        own = {variable.name for variable in _declared_in(code)}
        names = lines.mentions(code) - own
        used = [variable for name, variable in self._variables.items() if name in names]
        return sorted(used, key=lambda variable: variable.is_scalar)

    def outputs(self, code: Code, later: Collection[str]) -> list[Variable]:
        """The variables that `code` declares and the names in `later` include."""
        return [variable for variable in _declared_in(code) if variable.name in later]

    def extract(self, title: Title, code: Code, later: Collection[str] = ()) -> Code:
        """What stands in place of `code`: a call of a method. One output is returned, and several are references."""
        remarks, body = lines.split_remarks(code)
        work = lines.work_of(body)
        inputs = self.inputs(body)
        outputs = self.outputs(body, later)
        parameters = [_reference(each) if _is_tensor(each) or each.name in work.sets else each for each in inputs]

        if len(outputs) == 1:
            (result,) = outputs
            body = _returning(body, result)
            name = self._add(Method(title, tuple(parameters), body, remarks, result.cpp_type))
            return (Declaration(result, _call(name, inputs), work),)
        parameters += map(_reference, outputs)
        work = work._replace(sets=work.sets | {each.name for each in outputs})
        name = self._add(Method(title, tuple(parameters), tuple(_assigning(body, outputs)), remarks))
        return (*(Declaration(each, "") for each in outputs), Line(f"{_call(name, inputs + outputs)};", work))

    def is_call(self, node: Node) -> bool:
        return not lines.bodies(node) and not lines.mentions([node]).isdisjoint(self._methods)

    def texts(self, public: Iterable[Method]) -> tuple[list[str], list[str]]:
        """The definitions of the `public` methods, and of the private ones in the order of their first calls."""
        public = list(public)
        order = list(dict.fromkeys(name for method in public for name in self._callees(method)))
        names = self._names(order)

        def text(method: Method, name: str) -> str:
            return renamed(method.text(name), {**names, **self._plain_names(method)})

        return [text(each, each.title.stage) for each in public], [text(self._methods[key], key) for key in order]

    def _add(self, method: Method) -> str:
        """The placeholder of the method, or of an earlier one that differs only in the names of its variables."""
        variables = (*method.parameters, *_declared_in(method.body))
        numbered = renamed(method.text(""), {variable.name: f"${i}" for i, variable in enumerate(variables)})
        placeholder = self._placeholders.setdefault(numbered, f"__method{len(self._placeholders)}")
        self._methods.setdefault(placeholder, method)
        return placeholder

    def _callees(self, method: Method) -> Iterator[str]:
        for node in lines.descendants(method.body):
            if not lines.bodies(node):
                for name in lines.mentions([node]) & self._methods.keys():
                    yield name
                    yield from self._callees(self._methods[name])

    def _names(self, order: Iterable[str]) -> dict[str, str]:
        titles = {key: self._methods[key].title for key in order}
        stages = Counter(stage for stage, _ in {(title.stage, title.subject) for title in titles.values()})
        names = Names(self._taken)

        def wanted(title: Title) -> str:
            is_ambiguous = stages[title.stage] > 1 or (title.stage in self._taken and not title.part)
            name = title.stage + title.subject if is_ambiguous else title.stage
            return f"{name}Part{title.part}" if title.part else name

        return {key: names(key, wanted(title)) for key, title in titles.items()}

    def _plain_names(self, method: Method) -> dict[str, str]:
        """A variable has a number to keep it apart in the whole kernel. In one method it seldom needs that."""
        names: dict[str, str] = {}
        addresses = {each.name for each in method.parameters if each.cpp_type == "GM_ADDR"}  # the operator named these
        visible = set(addresses)
        for parameter in method.parameters:
            if parameter.name not in addresses:
                self._name_plainly(parameter.name, visible, names)
        self._name_block(method.body, visible, names)
        return names

    def _name_block(self, code: Code, outer: set[str], names: dict[str, str]) -> None:
        visible = set(outer)
        for node in code:
            scope = set(visible) if isinstance(node, Nest) else visible
            if variable := lines.declared(node):
                self._name_plainly(variable.name, scope, names)
            for body in lines.bodies(node):
                self._name_block(body, scope, names)

    def _name_plainly(self, name: str, visible: set[str], names: dict[str, str]) -> None:
        """Only the names of other variables are tried, because those are known to hide nothing."""
        stem = _stem(name)
        if stem in self._variables:
            family = [stem, *(other for other in self._variables if _stem(other) == stem)]
            names[name] = next(other for other in family if other not in visible)
            visible.add(names[name])


def _stem(name: str) -> str:
    return _REPEAT_NUMBER.sub("", name)


def _declared_in(code: Code) -> list[Variable]:
    return [variable for variable in map(lines.declared, lines.descendants(code)) if variable]


def _is_tensor(variable: Variable) -> bool:
    return variable.cpp_type.startswith("AscendC::LocalTensor")


def _reference(variable: Variable) -> Variable:
    """Never const: FreeTensor and some other calls take a tensor that is not."""
    return variable._replace(cpp_type=f"{variable.cpp_type}&")


def _call(name: str, arguments: Iterable[Variable]) -> str:
    return f"{name}({', '.join(each.name for each in arguments)})"


def _returning(body: Code, result: Variable) -> Code:
    last = body[-1]
    if isinstance(last, Declaration) and last.variable == result:
        return (*body[:-1], Line(f"return {last.value};", last.work))
    return (*body, Line(f"return {result.name};"))


def _assigning(body: Code, outputs: Collection[Variable]) -> Iterator[Node]:
    """The body, in which the `outputs` are parameters."""
    for node in body:
        if not isinstance(node, Declaration) or node.variable not in outputs:
            yield node
        elif node.value:
            yield node.as_assignment()
