"""The golden as Python that needs only numpy: an operator's own with all that it uses, or a formula's graph."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from npuplan import Error, UnsupportedError, dtypes
from npuplan.graph import Graph, Shape, Step
from npuplan_codegen.interface import Interface
from npuplan_codegen.text import Names

_OWN = ("np", "compute", "ATTRIBUTES", "OUTPUT_DTYPES", "_convert")
_FORMULAS = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}", "neg": "-{0}",
    "lt": "{0} < {1}", "le": "{0} <= {1}", "gt": "{0} > {1}", "ge": "{0} >= {1}", "eq": "{0} == {1}",
    "ne": "{0} != {1}", "max": "np.maximum({0}, {1})", "min": "np.minimum({0}, {1})",
    "where": "np.where({0}, {1}, {2})", "pow": "np.power({0}, {1})", "relu": "np.maximum({0}, 0)",
    "rsqrt": "1 / np.sqrt({0})", "sigmoid": "np.exp(-np.logaddexp(0, -{0}))",
    "erf": "np.vectorize(math.erf, otypes=[float])({0})",
    **{name: f"np.{name}({{0}})" for name in ("abs", "exp", "log", "sqrt", "tanh", "sin", "cos", "rint")},
}  # fmt: skip


class Golden(NamedTuple):
    """`source` defines `compute`."""

    imports: list[str]
    source: str


def from_function(function: Callable[..., Any]) -> Golden:
    copier = _Copier()
    copier.copy(function, "compute")
    return Golden(sorted(copier.imports), "\n\n\n".join(copier.definitions))


class _Copier:
    """Copies functions and constants, and leaves other libraries as imports."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.definitions: list[str] = []
        self.names = Names(_OWN)
        self.copied: dict[int, str] = {}

    def copy(self, function: Any, name: str) -> None:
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
        tree.name, tree.returns = name, None
        own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        own |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        outer = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        scope = {word: value for word, value in outer.items() if word not in own}
        self.definitions.append(ast.unparse(_Rewriter(self, scope, function.__module__).visit(tree)))

    def is_ours(self, module: str, home: str) -> bool:
        return module.startswith("npuplan") or module.partition(".")[0] == home.partition(".")[0]

    def refer(self, name: str, value: Any, home: str) -> str:
        """What to write for a global, once it is imported or defined."""
        if isinstance(value, ModuleType):
            self.imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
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

    def _imported(self, name: str, value: Any) -> str:
        real = getattr(value, "__name__", "")
        modules = [getattr(value, "__module__", None) or "", "numpy", "scipy.special"]
        module = next((each for each in modules if getattr(sys.modules.get(each), real, None) is value), "npuplan")
        if module.startswith(("npuplan", "__main__")):
            raise UnsupportedError(f"the golden uses {name}, which cannot be copied; use plain functions and numpy")
        self.imports.add(f"from {module} import {real}" + f" as {name}" * (name != real))
        return name

    def _constant(self, name: str, value: Any) -> str:
        data = dict(value) if hasattr(value, "items") else value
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
    def __init__(self, copier: _Copier, scope: dict[str, Any], home: str) -> None:
        self.copier, self.scope, self.home = copier, scope, home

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


def from_graph(graph: Graph, ends: Interface) -> Golden:
    """A line for each step. Axes count from the end, so that the same lines serve any rank."""
    names = Names((*_OWN, *(port.name for port in ends.inputs)))
    values, lines = [port.name for port in ends.inputs], list[str]()
    live = set(graph.outputs)
    for i in reversed(range(len(graph.steps))):
        live.update(graph.steps[i].inputs * (i in live))
    for i, step in list(enumerate(graph.steps))[len(values) :]:
        if step.kind == "const":
            text = repr(step.attrs[0])
            values.append(f'float("{text}")' if text.strip("-") in ("inf", "nan") else text)
            continue
        values.append(names(i, f"t{len(lines) + 1}"))
        if i in live:
            lines.append(f"    {values[i]} = {_formula(graph, i, [values[j] for j in step.inputs])}")
    result = ", ".join(values[i] for i in graph.outputs)
    source = "\n".join([f"def compute({', '.join(values[: len(ends.inputs)])}):", *lines, f"    return {result}"])
    narrow = any(step.dtype not in ("bool", "float16", "float32") and "int" not in step.dtype for step in graph.steps)
    return Golden(["import math"] * ("math." in source) + ["import ml_dtypes"] * narrow, source)


def _formula(graph: Graph, index: int, operands: list[str]) -> str:
    step, shape = graph.steps[index], graph.shapes[index]
    if step.kind in _FORMULAS:
        return _FORMULAS[step.kind].format(*operands)
    source, before = graph.steps[step.inputs[0]], graph.shapes[step.inputs[0]]
    if step.kind == "cast":
        return _cast(operands[0], source, step.dtype)
    if step.kind.startswith("reduce_"):
        axes = None if len(step.attrs) == len(shape) else tuple(axis - len(shape) for axis in step.attrs)
        return f"np.{step.kind.removeprefix('reduce_')}({operands[0]}, axis={axes}, keepdims=True)"
    if step.kind == "reshape" and _long(shape) == _long(before):
        if not shape:
            return f"{operands[0]}.reshape(())"
        text = f"np.squeeze({operands[0]}, {_units(before)})"
        return f"np.expand_dims({text}, {_units(shape)})" if _units(shape) else text
    raise UnsupportedError(f"no golden is known for the step {step.kind}; pass one as `golden`")


def _long(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1)


def _units(shape: Shape) -> tuple[int, ...]:
    return tuple(axis - len(shape) for axis, extent in enumerate(shape) if extent == 1)


def _cast(value: str, source: Step, dtype: str) -> str:
    if dtype == "bool":
        return f"{value} != 0"
    if not dtypes.is_float(dtype):
        return f'_convert({value}, "{dtype}")'
    widens = dtypes.is_float(source.dtype) and dtypes.BITS[dtype] > dtypes.BITS[source.dtype]
    return value if widens else f'_convert({value}, "{dtype}").astype(float)'
