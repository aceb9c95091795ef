"""Imports the user's file and finds the kernel in it. What goes wrong becomes a message that says what to do."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import triton

from npuplan import InputError
from npuplan.errors import unknown
from npuplan_triton.child import definitions
from npuplan_triton.child.diagnostics import summary
from npuplan_triton.child.kernels import jit_function
from npuplan_triton.request import KernelFile

_MAIN_GUARD = '`if __name__ == "__main__":`'
_ONLY_KERNEL = "add --only-kernel, which runs only the definitions that the kernel needs"
_NO_NPU = "the file looked for torch_npu and went on without it, so on an NPU it may choose other code or constants"


class _Launched(BaseException):
    """Not an Exception, so that the file's own `except Exception` does not hide it."""


@dataclass(frozen=True)
class Place:
    """Where a file stands among packages, so that its relative imports work."""

    root: Path  # the folder that holds its outermost package
    module: str

    @classmethod
    def of(cls, path: Path) -> Place:
        if "." in path.stem:  # no package could import it
            return cls(path.parent, path.stem.replace(".", "_"))
        parts = [] if path.stem == "__init__" else [path.stem]
        root = path.parent
        while (root / "__init__.py").is_file() and root.name.isidentifier():
            parts.insert(0, root.name)
            root = root.parent
        return cls(root, ".".join(parts))


class _NpuWatcher:
    """The last finder on the import path, so it is asked only for modules that are missing."""

    def __init__(self, notes: list[str]) -> None:
        self.notes = notes

    def find_spec(self, name: str, *_: Any) -> None:
        if name == "torch_npu" and _NO_NPU not in self.notes:
            self.notes.append(_NO_NPU)


def _refuse_launch(*_: Any, **__: Any) -> NoReturn:
    raise _Launched


def _empty_module(path: Path, name: str) -> ModuleType:
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None  # it has a loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)  # a file named like a loaded module does not replace that
    return module


def _import(path: Path, name: str) -> ModuleType:
    if "." in name:
        return importlib.import_module(name)
    module = _empty_module(path, name)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


def _failing_line(error: BaseException, file: KernelFile) -> str:
    """The line of the file that was running, or else of its package."""
    if isinstance(error, SyntaxError) and error.filename:
        return f"{error.filename}:{error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    in_file = [frame for frame in frames if frame.filename == str(file.path)]
    in_modules = [frame for frame in frames if frame.name == "<module>" and Path(frame.filename).stem != "__main__"]
    if not in_file and not in_modules:
        return str(file.path)
    frame = (in_file or in_modules)[0]
    return f"{frame.filename}:{frame.lineno}"


def _advice(error: BaseException, file: KernelFile) -> str:
    if isinstance(error, SyntaxError):
        return summary(error)
    if file.only_kernel and isinstance(error, _Launched):
        return "the kernel needs a value that this line sets, and it also launches a kernel; separate the two"
    if file.only_kernel:
        return f"the kernel needs this line, and it fails with {summary(error)}"
    if isinstance(error, _Launched):
        return f"this launches a kernel when the file is imported; put it under {_MAIN_GUARD}, or {_ONLY_KERNEL}"
    if isinstance(error, SystemExit):
        return f"this exits when the file is imported; put it under {_MAIN_GUARD}, or {_ONLY_KERNEL}"
    if isinstance(error, ModuleNotFoundError):
        # Such a file usually needs torch first, and installing that alone would not help.
        needs_npu = b"torch_npu" in file.path.read_bytes() or error.name == "torch_npu"
        if needs_npu and error.name in ("torch", "torch_npu"):
            return (
                "the file imports torch_npu, which needs an NPU; move the imports of torch and torch_npu into the "
                f"functions that use them, or {_ONLY_KERNEL}"
            )
        return f"this needs the module {error.name}, which is not installed; install it, or {_ONLY_KERNEL}"
    return f"importing the file fails with {summary(error)}; put this line under {_MAIN_GUARD}, or {_ONLY_KERNEL}"


def _explained(work: Callable[[], Any], file: KernelFile) -> Any:
    try:
        return work()
    except BaseException as error:
        raise InputError(f"{_failing_line(error, file)}: {_advice(error, file)}") from None


def _kernel_name(file: KernelFile, kernels: list[str]) -> str:
    if file.name in kernels:
        return file.name
    if not kernels:
        raise InputError(f"{file.path} defines no @triton.jit kernel at its top level; move the kernel there")
    if file.name:
        raise InputError(unknown("@triton.jit kernel", file.name, kernels))
    if len(kernels) > 1:
        raise InputError(
            f"name the kernel, as in {file.path.name}:{kernels[0]}; the file has {', '.join(kernels):.400}"
        )
    return kernels[0]


def load(file: KernelFile, notes: list[str]) -> Any:
    """The kernel, with its decorators. Adds to `notes` what was left out of it."""
    place = Place.of(file.path)
    sys.path.insert(0, str(place.root))
    sys.path.append(str(file.path.parent))  # last, since a package's modules may be named like Python's own
    sys.argv = [str(file.path)]
    sys.dont_write_bytecode = True
    sys.meta_path.append(_NpuWatcher(notes))
    triton.runtime.KernelInterface.__getitem__ = lambda kernel, grid: _refuse_launch
    triton.runtime.JITFunction.run = _refuse_launch
    if file.only_kernel:
        part = _explained(lambda: definitions.Definitions(_empty_module(file.path, place.module)), file)
        name = _kernel_name(file, part.kernel_names())
        return _explained(lambda: part.kernel(name, notes), file)
    members = vars(_explained(lambda: _import(file.path, place.module), file))
    return members[_kernel_name(file, [name for name, value in members.items() if jit_function(value) is not None])]
