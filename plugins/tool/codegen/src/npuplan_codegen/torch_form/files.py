"""The files of the torch form."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any

from npuplan_codegen import launch
from npuplan_codegen.design import Design
from npuplan_codegen.files import Renderer
from npuplan_codegen.interface import string_literal
from npuplan_codegen.names import Names, snake
from npuplan_codegen.torch_form import checking, element_types
from npuplan_codegen.torch_form.cases import case_of
from npuplan_codegen.torch_form.meta import MetaShapes
from npuplan_codegen.torch_form.row import row_of
from npuplan_codegen.torch_form.signature import DEFAULT_NAMESPACE, signature_of

# How a directly launched kernel states its task type. The compiler then sets up the cores' synchronisation (FFTS).
_QUALIFIERS = {
    "AIV_ONLY": "__vector__",
    "AIC_ONLY": "__cube__",
    "MIX_AIV_1_0": "__mix__(0, 1)",
    launch.MIXED: "__mix__(1, 2)",
}
# Only the framework's launch puts a system workspace before the kernel's own, and tells the core where it is.
_AFTER_SYSTEM_WORKSPACE = "AscendC::GetUserWorkspace(workspace)"
_INCLUDE_GUARD = re.compile(r"^#ifndef (\w+_H)\n#define \1\n(.*)^#endif  // \1\n", re.MULTILINE | re.DOTALL)
_INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
_BLANK_LINES = re.compile(r"\n{3,}")


def files(design: Design) -> dict[str, str]:
    """The text of every file, by its path in the package."""
    op = design.interface.snake
    signature = signature_of(design, DEFAULT_NAMESPACE if design.namespace is None else design.namespace)
    renderer = Renderer(
        design,
        kernel_folder="",
        host_folder="",
        signature=signature,
        element_types=element_types.used_by(design),
        row=row_of(design, design.expr),
        string_literal=string_literal,
    )
    headers = renderer.kernel_files()
    tiling_data = {f"{op}_tiling_data.h": headers.pop(f"{op}_tiling_data.h")}
    golden_source = renderer.render("golden.py") if design.golden else None
    golden = _golden_in(golden_source, design) if golden_source else None
    cases = [case_of(variant, golden) for variant in design.variants]

    def render(template: str, **more: object) -> str:
        return renderer.render(f"torch/{template}", cases=cases, **more)

    source = render(
        "op.asc",
        includes=_outside_includes(headers, [*headers, *tiling_data]),
        kernels=[_inlined(header) for header in headers.values()],
        entries=_entry_names(design),
        qualifiers=_QUALIFIERS,
        meta=MetaShapes(design.shapes, design.interface),
    )
    package = {
        f"{op}.asc": source,
        **tiling_data,
        **renderer.host_files(),
        "CMakeLists.txt": render("CMakeLists.txt"),
        "pyproject.toml": render("pyproject.toml"),
        "README.md": render("README.md"),
        f"python/{signature.module}/__init__.py": render("module.py"),
        "standalone/main.h": render("main.h"),
        "standalone/operator.h": render("operator.h"),
        "standalone/tensors.h": render("tensors.h"),
    }
    if golden_source:
        sample = design.shapes.job.operator.sample
        package["tests/golden.py"] = golden_source
        package["tests/checking.py"] = inspect.getsource(checking)
        package["tests/cases.py"] = render("cases.py", has_sample=sample is not None)
        package[f"tests/test_{op}.py"] = render("test_op.py")
    return package


def _golden_in(source: str, design: Design) -> Callable[..., Sequence[Any]]:
    """The package's own golden, so that the program and the tests expect the same."""
    module: dict[str, Any] = {}
    exec(compile(source, "golden.py", "exec"), module)
    golden: Callable[..., Sequence[Any]] = module[f"{design.interface.name}TestSpec"].golden
    return golden


def _entry_names(design: Design) -> dict[int, str]:
    """The name of each `__global__` function, by tiling key. A profile shows it."""
    op = design.interface.snake
    if len(design.schedules) == 1:
        return {design.schedules[0].key: f"{op}_kernel"}
    names = Names()
    return {
        schedule.key: names(schedule.key, f"{op}_{snake(design.label(variant) + schedule.name)}_kernel")
        for variant in design.variants
        for schedule in variant.solution.schedules
    }


def _outside_includes(headers: dict[str, str], own_names: Sequence[str]) -> list[str]:
    """The lines with which the kernels include the vendor's headers."""
    own = {f'#include "{name}"' for name in own_names}
    lines = [line.strip() for header in headers.values() for line in _INCLUDE.findall(header)]
    return [line for line in dict.fromkeys(lines) if line not in own]


def _inlined(header: str) -> str:
    """A kernel's header as a part of the `.asc` file."""
    code = _INCLUDE.sub("", _INCLUDE_GUARD.sub(r"\2", header))
    code = code.replace(_AFTER_SYSTEM_WORKSPACE, "workspace")
    return _BLANK_LINES.sub("\n\n", code).strip()
