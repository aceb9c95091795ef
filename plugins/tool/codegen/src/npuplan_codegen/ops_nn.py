"""The form that is built inside the vendor's operator repository, ops-nn, and called through aclnn or a graph."""

from __future__ import annotations

import functools
import re
from types import MappingProxyType
from typing import NamedTuple

from npuplan import InputError, Target, UnsupportedError
from npuplan_codegen import launch
from npuplan_codegen.binary_config import binary_config
from npuplan_codegen.design import Design
from npuplan_codegen.files import Renderer
from npuplan_codegen.interface import TensorParameter


class Layout(NamedTuple):
    """How ops-nn names the code of one architecture."""

    folder: str
    kernel_suffix: str  # of the file that has the kernel's entry
    default_unit: str  # the compute unit, for a SoC with no `opdef_soc`


_LAYOUTS = MappingProxyType(
    {
        "2201": Layout(folder="arch22", kernel_suffix="", default_unit="ascend910b"),
        "3510": Layout(folder="arch35", kernel_suffix="_apt", default_unit="ascend950"),
    }
)


def layout_of(target: Target) -> Layout:
    npu_arch = target.arch.npu_arch
    if npu_arch not in _LAYOUTS:
        chip = f" ({target.soc.name})" if target.soc.name else ""
        raise UnsupportedError(
            f"emit does not support architecture {npu_arch}{chip}; choose a SoC of {' or '.join(_LAYOUTS)}"
        )
    return _LAYOUTS[npu_arch]


def files(design: Design) -> dict[str, str]:
    """The text of every file, by its path in the package."""
    layout = layout_of(design.target)
    op = design.interface.snake
    arch = layout.folder
    unit = _compute_unit(design.target, layout)
    entry = op + layout.kernel_suffix
    has_mixed_kernel = any(schedule.task_type == launch.MIXED for schedule in design.schedules)
    renderer = Renderer(
        design,
        kernel_folder=f"op_kernel/{arch}",
        host_folder=f"op_host/{arch}",
        arch=arch,
        unit=unit,
        entry=entry,
        inferred_dtype=functools.partial(_inferred_dtype, design),
        clears_workspace=arch == "arch22" and has_mixed_kernel,
    )
    render = renderer.render
    golden = {"tests/assets/golden.py": render("golden.py")} if design.golden else {}
    return {
        "CMakeLists.txt": render("CMakeLists.txt"),
        "README.md": render("README.md"),
        "op_graph/CMakeLists.txt": "add_graph_plugin_sources()\n",
        f"op_graph/{op}_proto.h": render("proto.h"),
        f"op_graph/{op}_graph_infer.cpp": render("graph_infer.cpp"),
        f"op_host/{op}_def.cpp": render("def.cpp"),
        f"op_host/{op}_infershape.cpp": render("infershape.cpp"),
        f"op_host/{arch}/{op}_tiling.cpp": render("tiling.cpp"),
        **renderer.host_files(),
        f"op_host/config/{unit}/{op}_binary.json": binary_config(design),
        f"op_kernel/{entry}.cpp": render("entry.cpp"),
        f"op_kernel/{arch}/{op}_tiling_key.h": render("tiling_key.h"),
        **renderer.kernel_files(),
        **golden,
        "tests/CMakeLists.txt": "add_subdirectory(ut/op_host)\n",
        "tests/ut/op_host/CMakeLists.txt": render("ut_CMakeLists.txt"),
        f"tests/ut/op_host/test_{op}_infershape.cpp": render("test_infershape.cpp"),
        f"tests/ut/op_host/{arch}/test_{op}_tiling.cpp": render("test_tiling.cpp"),
        f"examples/test_geir_{op}.cpp": render("test_geir.cpp"),
    }


def _inferred_dtype(design: Design, output: TensorParameter) -> str:
    """The C++ that gives an output's dtype from those of the inputs."""
    inputs = design.interface.inputs
    dtypes = design.dtypes(output)
    alike = [tensor.index for tensor in inputs if design.dtypes(tensor) == dtypes]
    is_constant = len(set(dtypes)) == 1
    if alike and (alike[0] == 0 or not is_constant):
        return f"context->GetInputDataType({alike[0]})"
    if is_constant:
        return f"ge::{output.ge}"

    *others, last = design.variants
    code = f"ge::{last.interface.outputs[output.index].ge}"
    for variant in reversed(others):
        tests = [f"context->GetInputDataType({each.index}) == ge::{each.ge}" for each in variant.interface.inputs]
        code = f"{' && '.join(tests)} ? ge::{variant.interface.outputs[output.index].ge} : {code}"
    return code


def _compute_unit(target: Target, layout: Layout) -> str:
    unit = target.soc.opdef_soc or layout.default_unit
    if not re.fullmatch("[a-z][a-z0-9_]*", unit):
        raise InputError(f"the SoC's opdef_soc, {unit!r:.80}, must be an identifier in lower case, such as ascend950")
    return unit
