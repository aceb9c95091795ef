"""Runs only those top-level statements of a file that a name needs, for `--only-kernel`.

The modules that those statements import are treated in the same way, since a library of kernels imports torch and
looks for a device in its `__init__.py`. Only Python's own modules and a few known libraries are imported whole.
"""

from __future__ import annotations

import ast
import copy
import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import triton

from npuplan_triton.child.diagnostics import summary
from npuplan_triton.child.names import read_names, writers

_IMPORTED_WHOLE = frozenset({*sys.stdlib_module_names, "numpy", "packaging", "torch", "torch_npu", "triton", "yaml"})
_MAIN_TEST = "__name__ == '__main__'"


def _statements(tree: ast.Module) -> Iterator[ast.stmt]:
    """The file's statements, with one for each imported name, and without its main program."""
    for statement in tree.body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for alias in statement.names:
                single = copy.copy(statement)
                single.names = [alias]
                yield single
        elif not (isinstance(statement, ast.If) and ast.unparse(statement.test) == _MAIN_TEST):
            yield statement


def _decorator_name(decorator: ast.expr) -> str:
    callee = decorator.func if isinstance(decorator, ast.Call) else decorator
    return ast.unparse(callee).rpartition(".")[2]


def _configs_of(decorator: ast.expr) -> ast.expr | None:
    """The list of configurations of `@triton.autotune`, or of a library's own tuner."""
    if not isinstance(decorator, ast.Call):
        return None
    for keyword in decorator.keywords:
        if keyword.arg == "configs":
            return keyword.value
    return decorator.args[0] if decorator.args and "tune" in _decorator_name(decorator) else None


class Definitions:
    """The statements of one module, each of which runs at most once, when a name that it defines is needed."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.path = str(module.__file__)
        self.statements = list(_statements(ast.parse(Path(self.path).read_bytes(), self.path)))
        self.writers = writers(self.statements)
        self.started: set[int] = set()
        self.failures: dict[int, Exception] = {}
        self.futures = [each for each in self.statements if getattr(each, "module", None) == "__future__"]

    def _run(self, statement: ast.stmt) -> None:
        exec(compile(ast.Module([*self.futures, statement], []), self.path, "exec", dont_inherit=True), self._globals)

    @property
    def _globals(self) -> dict[str, Any]:
        return vars(self.module)

    def _needed(self, names: set[str]) -> list[int]:
        """The statements that write these names, and the names that those read, in the file's order."""
        waiting = list(names)
        seen = set(names)
        needed: set[int] = set()
        while waiting:
            name = waiting.pop()
            if name not in self.writers:
                self._take_from_star_imports(name)
            for index in set(self.writers.get(name, ())) - self.started - needed:
                needed.add(index)
                new = read_names(self.statements[index]) - seen
                seen |= new
                waiting += new
        return sorted(needed)

    def _take_from_star_imports(self, name: str) -> None:
        if name.startswith("_") or name in self._globals or name in vars(sys.modules["builtins"]):
            return
        for index in reversed(self.writers.get("*", ())):
            statement = self.statements[index]
            if isinstance(statement, ast.ImportFrom) and index not in self.started:
                self.started.add(index)  # two modules may star-import each other
                source = "." * statement.level + (statement.module or "")
                try:
                    self._globals[name] = getattr(importlib.import_module(source, self.module.__package__), name)
                    return
                except (ImportError, AttributeError):
                    continue
                finally:
                    self.started.remove(index)

    def define(self, names: set[str]) -> None:
        """Run what the names need. What fails leaves its names undefined, which matters only if they are used."""
        for index in self._needed(names):
            if index in self.started:  # by a module that an earlier statement imported
                continue
            self.started.add(index)
            try:
                self._run(self.statements[index])
            except Exception as error:
                if not self._bind_package(self.statements[index]):
                    self._undefine(index, error)

    def _bind_package(self, statement: ast.stmt) -> bool:
        """Whether a failed import could still bind its package: `triton.backends.ascend.runtime` needs torch."""
        if not isinstance(statement, ast.Import) or statement.names[0].asname:
            return False
        package, _, submodule = statement.names[0].name.partition(".")
        if not submodule or package not in sys.modules:
            return False
        self._globals[package] = sys.modules[package]
        return True

    def _undefine(self, index: int, error: Exception) -> None:
        """A value that is half built would give a wrong answer."""
        self.failures[index] = error
        for name, indices in self.writers.items():
            if index in indices:
                self._globals.pop(name, None)

    def _raise_failure_of(self, name: str | None) -> None:
        for index in self.writers.get(name or "", ()):
            error = self.failures.get(index)
            if isinstance(error, NameError) and error.name != name:
                self._raise_failure_of(error.name)
            if error:
                raise error

    def attribute(self, name: str) -> Any:
        """The module's `__getattr__`."""
        if not name.startswith("__"):
            self.define({name})
            self._raise_failure_of(name)
        if name in self._globals:
            return self._globals[name]
        if "__path__" in self._globals and importlib.util.find_spec(f"{self.module.__name__}.{name}"):
            return importlib.import_module(f"{self.module.__name__}.{name}")
        raise AttributeError(f"module {self.module.__name__!r} has no attribute {name!r}")

    def _value(self, expression: ast.expr) -> Any:
        self.define(read_names(expression))
        try:
            return eval(compile(ast.Expression(expression), self.path, "eval"), self._globals)
        except NameError as error:
            # The name may be undefined in another module, which knows why.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            owner = _definitions_of(frame) or self
            owner._raise_failure_of(error.name)
            raise

    def _kernels(self) -> dict[str, ast.FunctionDef]:
        functions = [each for each in self.statements if isinstance(each, ast.FunctionDef)]
        return {each.name: each for each in functions if "jit" in map(_decorator_name, each.decorator_list)}

    def kernel_names(self) -> list[str]:
        return list(self._kernels())

    def kernel(self, name: str, notes: list[str]) -> Any:
        """The kernel, under Triton's decorators only. A library's own, such as FlagGems' `libentry`, need a device."""
        sys.meta_path.insert(0, _PartialImporter())
        self._globals["__getattr__"] = self.attribute
        function = self._kernels()[name]
        decorators = function.decorator_list
        jit_index = list(map(_decorator_name, decorators)).index("jit")
        function.decorator_list = decorators[jit_index:]
        self.define({"os", name})  # a file may set the compiler's switches in os.environ
        self._raise_failure_of(name)
        for needed in sorted(read_names(function)):
            try:
                self._raise_failure_of(needed)
            except Exception as error:
                notes.append(f"{needed} is undefined, since its definition fails here with {summary(error)}")
        kernel = self._globals[name]
        for decorator in reversed(decorators[:jit_index]):
            configs = _configs_of(decorator)
            try:
                if configs is not None:
                    kernel = triton.runtime.autotune(list(self._value(configs)), key=[])(kernel)
                elif _decorator_name(decorator) == "heuristics":
                    kernel = self._value(decorator)(kernel)
            except Exception as error:
                left_out = f"@{_decorator_name(decorator)} in line {decorator.lineno} was left out"
                notes.append(f"{left_out}, since it fails here with {summary(error)}")
        return kernel


class _PartialLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = Definitions(module).attribute


class _PartialImporter:
    """Imports Python source without running it. A module's statements run when its attributes are asked for."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] in _IMPORTED_WHOLE or not _is_imported_by_a_partial_module():
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _PartialLoader(name, spec.loader.path)
        return spec


def _definitions_of(frame: FrameType) -> Definitions | None:
    """Those of the module that a frame runs in, if that is run in part."""
    owner = getattr(frame.f_globals.get("__getattr__"), "__self__", None)
    return owner if isinstance(owner, Definitions) else None


def _is_imported_by_a_partial_module() -> bool:
    """The dependencies of a library that is imported whole must be whole too."""
    for frame, _ in traceback.walk_stack(sys._getframe(2)):  # from the caller of `find_spec` outwards
        module = str(frame.f_globals.get("__name__"))
        if not module.startswith(("importlib", "_frozen_importlib")):
            return module == __name__ or _definitions_of(frame) is not None
    return False
