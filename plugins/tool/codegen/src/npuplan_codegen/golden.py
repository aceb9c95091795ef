"""The golden as Python that needs only numpy: an operator's own with all that it uses, or a formula's calls."""

from __future__ import annotations

import ast
import inspect
import math
import sys
import textwrap
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType
from typing import NamedTuple

import numpy as np

from npuplan import Error, UnsupportedError
from npuplan.golden import Transcript, Variable
from npuplan.graph import Graph
from npuplan_codegen.interface import Interface
from npuplan_codegen.names import Names

_OWN_NAMES = ("np", "compute", "ATTRIBUTES", "OUTPUT_DTYPES")
_BETWEEN_DEFINITIONS = "\n\n\n"
_NUMPY_DTYPES = frozenset(np.dtype(code).name for code in np.typecodes["All"])  # other dtypes come from ml_dtypes


class Golden(NamedTuple):
    """`source` defines `compute`; or else `functions`, which has one for each set of dtypes."""

    imports: list[str]
    source: str
    functions: tuple[str, ...] = ()


def combined(goldens: Sequence[Golden]) -> Golden:
    """The golden of several sets of dtypes. Theirs differ where a formula reads an input's dtype."""
    if all(each == goldens[0] for each in goldens):
        return goldens[0]
    functions = tuple(f"compute_set{index}" for index in range(len(goldens)))
    definitions = []
    for golden, name in zip(goldens, functions, strict=True):
        definitions += golden.source.replace("def compute(", f"def {name}(").split(_BETWEEN_DEFINITIONS)
    imports = {line for golden in goldens for line in golden.imports}
    return Golden(sorted(imports), _BETWEEN_DEFINITIONS.join(dict.fromkeys(definitions)), functions)


def from_function(function: Callable[..., object]) -> Golden:
    copier = _Copier()
    copier.copy(function, "compute")
    return Golden(sorted(copier.imports), _BETWEEN_DEFINITIONS.join(copier.definitions))


def _aliased(real: str, name: str) -> str:
    return real if name == real else f"{real} as {name}"


def _local_names(function: ast.FunctionDef) -> set[str]:
    parameters = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    names = [node for node in ast.walk(function) if isinstance(node, ast.Name)]
    return parameters | {node.id for node in names if isinstance(node.ctx, ast.Store)}


class _Copier:
    """Copies functions and constants, and leaves other libraries as imports."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self.names = Names(_OWN_NAMES)
        self.copied: dict[int, str] = {}  # each function's name in the copy, by its id

    def copy(self, function: Callable[..., object], name: str) -> None:
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
        except (OSError, TypeError, SyntaxError):
            tree = None
        if not isinstance(tree, ast.FunctionDef) or function.__name__ == "<lambda>" or tree.decorator_list:
            raise UnsupportedError(
                f"cannot copy {getattr(function, '__name__', 'the golden')} into the package's golden; "
                "write it as a plain `def` in a file"
            )
        self.copied[id(function)] = name
        tree.name = name
        tree.returns = None
        local_names = _local_names(tree)
        outer = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        scope = {word: value for word, value in outer.items() if word not in local_names}
        self.definitions.append(ast.unparse(_Rewriter(self, scope, function.__module__).visit(tree)))

    def is_ours(self, module: str, home: str) -> bool:
        """Whether a module's functions are copied: npuplan's, and those in the package of the module `home`."""
        return module.startswith("npuplan") or module.partition(".")[0] == home.partition(".")[0]

    def refer(self, name: str, value: object, home: str) -> str:
        """What to write for a global, once it is imported or defined."""
        if isinstance(value, ModuleType):
            self.imports.add(f"import {_aliased(value.__name__, name)}")
        elif isinstance(value, type) and issubclass(value, Error):
            return "ValueError"
        elif isinstance(value, FunctionType) and self.is_ours(value.__module__, home):
            if id(value) not in self.copied:
                self.copy(value, self.names(id(value), name))
            return self.copied[id(value)]
        elif callable(value):
            return self._imported(name, value)
        else:
            return self._constant(name, value)
        return name

    def _imported(self, name: str, value: object) -> str:
        real = getattr(value, "__name__", "")
        modules = [getattr(value, "__module__", None) or "", "numpy", "scipy.special"]
        module = next((each for each in modules if getattr(sys.modules.get(each), real, None) is value), "npuplan")
        if module.startswith(("npuplan", "__main__")):
            raise UnsupportedError(f"the golden uses {name}, which cannot be copied; use plain functions and numpy")
        self.imports.add(f"from {module} import {_aliased(real, name)}")
        return name

    def _constant(self, name: str, value: object) -> str:
        data = dict(value.items()) if hasattr(value, "items") else value
        text = repr(data)
        try:
            ast.literal_eval(text)
        except (ValueError, SyntaxError):
            raise UnsupportedError(f"the golden uses {name}, which is no plain constant; make it inside") from None
        if isinstance(data, set):
            text = "{" + ", ".join(sorted(map(repr, data))) + "}"
        definition = f"{self.names((name, text), name)} = {text}"
        if definition not in self.definitions:
            self.definitions.append(definition)
        return self.names((name, text))


class _Rewriter(ast.NodeTransformer):
    """Removes a function's annotations, and replaces each global that it uses by the copy's name for it."""

    def __init__(self, copier: _Copier, scope: dict[str, object], home: str) -> None:
        self.copier = copier
        self.scope = scope
        self.home = home

    def visit_arg(self, node: ast.arg) -> ast.arg:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.annotation = ast.Name("object")
        return self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        module = self.scope.get(node.value.id) if isinstance(node.value, ast.Name) else None
        if isinstance(module, ModuleType) and self.copier.is_ours(module.__name__, self.home):
            return ast.Name(self.copier.refer(node.attr, getattr(module, node.attr), self.home))
        return self.generic_visit(node)

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(self.copier.refer(node.id, self.scope[node.id], self.home)) if node.id in self.scope else node


def from_graph(graph: Graph, interface: Interface) -> Golden:
    """A line for each call that the formula's author wrote. The graph's steps play no part."""
    transcript = Transcript(graph)
    copier = _Copier()
    parameters = [tensor.name for tensor in interface.inputs]
    copier.names = Names((*_OWN_NAMES, *parameters))
    variables = parameters + [copier.names(i, f"t{i + 1}") for i in range(len(transcript.lines))]

    def text_of(arg: object) -> str:
        if isinstance(arg, Variable):
            return variables[arg.number]
        return f'np.float64("{arg}")' if isinstance(arg, float) and not math.isfinite(arg) else repr(arg)

    lines = [f"def compute({', '.join(parameters)}):"]
    for variable, (function, args) in zip(variables[len(parameters) :], transcript.lines, strict=True):
        name = function.__name__
        callee = f"np.{name}" if getattr(np, name, None) is function else copier.refer(name, function, "npuplan")
        lines.append(f"    {variable} = {callee}({', '.join(map(text_of, args))})")
        if any(isinstance(arg, str) and arg not in _NUMPY_DTYPES for arg in args):
            copier.imports.add("import ml_dtypes")
    lines.append(f"    return {', '.join(map(text_of, transcript.results))}")
    return Golden(sorted(copier.imports), _BETWEEN_DEFINITIONS.join([*copier.definitions, "\n".join(lines)]))
