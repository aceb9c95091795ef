"""Fills the templates, and makes the files that every form has: the kernels and the tiler."""

from __future__ import annotations

import functools
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from npuplan import InputError, dtypes
from npuplan_codegen import launch, schedules, sharing, text
from npuplan_codegen.design import Design
from npuplan_codegen.folding import fold
from npuplan_codegen.helpers import CORE_HELPERS, HOST_HELPERS, used
from npuplan_codegen.host import Host
from npuplan_codegen.names import Names, camel, snake
from npuplan_codegen.shapes import Shapes
from npuplan_codegen.sharing import SharedKernel

if TYPE_CHECKING:
    import jinja2

_BITS_PER_BYTE = 8
_CPP_SUFFIXES = (".h", ".cpp", ".asc")


class Renderer:
    """The templates of one package. `own` are the variables that only its form's templates use."""

    def __init__(self, design: Design, kernel_folder: str, host_folder: str, **own: object) -> None:
        self._design = design
        self._op = design.interface.snake
        self._kernel_folder = kernel_folder
        self._host_folder = host_folder
        self._kernels = sharing.kernels(design)
        self._headers = _kernel_headers(self._op, self._kernels)
        self._tiling_data = posixpath.join(kernel_folder, f"{self._op}_tiling_data.h")
        paths = {
            "headers": self._headers,
            "tiling_data_from_host": posixpath.relpath(self._tiling_data, host_folder or "."),
        }
        self._context = _context(design, self._kernels) | paths | own

    def render(self, template: str, **more: object) -> str:
        source = _templates().get_template(f"{template}.jinja").render(self._context, **more)
        return fold(source) if template.endswith(_CPP_SUFFIXES) else source

    def kernel_files(self) -> dict[str, str]:
        """The tiling data and each schedule's kernel, by path. They need only Ascend C."""
        texts = {f"{self._op}_tiling_data.h": self.render("tiling_data.h")}
        if len(self._kernels) > 1:
            texts[f"{self._op}_common.h"] = self.render("common.h", schedules=[each.schedule for each in self._kernels])
        for kernel in self._kernels:
            source = self.render("kernel.h", schedule=kernel.schedule, interface=kernel.interface)
            texts[self._headers[kernel.schedule.key]] = source
        return {posixpath.join(self._kernel_folder, name): source for name, source in texts.items()}

    def host_files(self) -> dict[str, str]:
        """The tiler, and for dynamic shapes its search, by path. They need only C++17."""
        texts = {f"{self._op}_tiler.h": self.render("tiler.h")}
        if self._design.dynamic:
            texts[f"{self._op}_search.h"] = self.render("search.h", searches=sharing.searches(self._design))
        return {posixpath.join(self._host_folder, name): source for name, source in texts.items()}


def _kernel_headers(op: str, kernels: Sequence[SharedKernel]) -> dict[int, str]:
    """The file name of each schedule's kernel, by tiling key."""

    def header(kernel: SharedKernel) -> str:
        if len(kernels) > 1:
            return f"{op}_{snake(kernel.schedule.name)}.h"
        return f"{op}_simt.h" if kernel.schedule.simt else f"{op}.h"

    return {key: header(kernel) for kernel in kernels for key in kernel.arguments}


def _calls(design: Design, kernels: Sequence[SharedKernel]) -> dict[int, str]:
    """How an entry calls each schedule's kernel, by tiling key."""
    calls = {}
    for kernel in kernels:
        scope = f"Ns{design.interface.name}"
        if len(kernels) > 1:
            scope += f"::{kernel.schedule.name}"
        arguments = [tensor.name for tensor in design.interface.tensors]
        if "workspace" in kernel.schedule.function.mentions:
            arguments.append("workspace")
        if "tiling" in kernel.schedule.function.mentions:
            arguments.append("tilingData")
        for key, types in kernel.arguments.items():
            calls[key] = f"{scope}::Process{types}({', '.join(arguments)})"
    return calls


def _modes(design: Design) -> list[str]:
    """The macro of each tiling key."""
    titles = [design.label(variant) + name for variant in design.variants for name in variant.solution.names]
    if len(titles) == 1:
        titles = ["Default"]
    prefix = f"{design.interface.snake.upper()}_TPL_"
    unique = Names()
    return [unique(key, prefix + snake(title).upper()) for key, title in enumerate(titles)]


def _context(design: Design, kernels: Sequence[SharedKernel]) -> dict[str, object]:
    """The variables of the templates."""
    shapes = design.shapes
    interface = design.interface
    hosts = [Host(each.shapes, each.interface, each.solution) for each in design.variants]
    soc = design.target.soc
    op = interface.snake
    first = design.schedules[0]
    alone = len(kernels) == 1
    fields = {field.name: field for schedule in design.schedules for field in schedule.fields.values()}
    everywhere = not design.dynamic and all(
        schedules.on_every_core(each, soc.vector_cores) for each in design.schedules
    )
    return {
        # The operator, and its name in three cases.
        "design": design,
        "job": shapes.job,
        "interface": interface,
        "Op": interface.name,
        "op": op,
        "OP": op.upper(),
        # The chip.
        "soc": soc,
        "chip": soc.name or f"architecture {design.target.arch.npu_arch}",
        # The host code.
        "shapes": shapes,
        "dynamic": design.dynamic,
        "host": hosts[0],
        "hosts": hosts,  # by variant
        "tiler_code": " ".join(host.tiler_code() for host in hosts),
        "plan": design.variants[0].solution.plan,
        "everywhere": everywhere,
        "memories": {}
        if everywhere
        else launch.needed_memories([each.kernel for each in design.schedules], design.target),
        "settings": {member for schedule in design.schedules for member in schedule.launch},
        # The kernels.
        "schedules": design.schedules,
        "calls": _calls(design, kernels),
        "alone": alone,
        "modes": _modes(design),
        "fields": list(fields.values()),
        "shared": schedules.shared_definitions([each.schedule for each in kernels]),
        "notes": schedules.notes(first.kernel) if alone else [],
        # The golden.
        "golden": design.golden,
        "exact_outputs": _exact_outputs(design),
    }


def _exact_outputs(design: Design) -> dict[str, bool]:
    """For each dtype of an output, whether it must match the golden bit for bit in every variant that has it."""
    exact: dict[str, bool] = {}
    for variant in design.variants:
        for tensor in variant.interface.outputs:
            exact[tensor.dtype] = exact.get(tensor.dtype, True) and _must_match_exactly(variant.shapes, tensor.dtype)
    return exact


def _must_match_exactly(shapes: Shapes, output_dtype: str) -> bool:
    """Copies and integer arithmetic must match bit for bit. A kernel with no sizes is checked as floats are."""
    if shapes.job.operator.spec.get("exact") and not shapes.flat:
        return True
    input_dtypes = [tensor.dtype for tensor in shapes.job.inputs]
    return not any(dtypes.is_float(dtype) for dtype in (output_dtype, *input_dtypes))


def _numpy_name(dtype: str) -> str:
    try:
        return str(dtypes.numpy_dtype(dtype))
    except InputError:  # numpy lacks it, so its bits are held in integers
        return f"uint{_BITS_PER_BYTE * dtypes.size(dtype)}"


@functools.cache
def _templates() -> jinja2.Environment:
    import jinja2  # here, so that listing the commands does not load it

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        camel=camel,
        snake=snake,
        markdown=text.markdown,
        prose=text.prose,
        python=repr,
        size=dtypes.size,
        numpy_name=_numpy_name,
        comment=lambda words: "\n".join(text.comment(words)),
    )
    environment.globals.update(
        MEMORIES=launch.MEMORIES, used=used, CORE_HELPERS=CORE_HELPERS, HOST_HELPERS=HOST_HELPERS
    )
    return environment
