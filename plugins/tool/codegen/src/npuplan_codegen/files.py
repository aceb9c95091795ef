"""Fills the templates, and makes the files that every form has: the kernels and the tiler."""

from __future__ import annotations

import functools
import posixpath
from pathlib import Path
from typing import TYPE_CHECKING

from npuplan import InputError, dtypes
from npuplan_codegen import launch, schedules, text
from npuplan_codegen.design import Design
from npuplan_codegen.folding import fold
from npuplan_codegen.helpers import CORE_HELPERS, HOST_HELPERS, used
from npuplan_codegen.host import Host
from npuplan_codegen.names import camel, snake
from npuplan_codegen.schedules import Schedule
from npuplan_codegen.shapes import Shapes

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
        self._headers = _kernel_headers(design)
        self._tiling_data = posixpath.join(kernel_folder, f"{self._op}_tiling_data.h")
        paths = {
            "headers": self._headers,
            "tiling_data_from_host": posixpath.relpath(self._tiling_data, host_folder or "."),
        }
        self._context = _context(design) | paths | own

    def render(self, template: str, **more: object) -> str:
        source = _templates().get_template(f"{template}.jinja").render(self._context, **more)
        return fold(source) if template.endswith(_CPP_SUFFIXES) else source

    def kernel_files(self) -> dict[str, str]:
        """The tiling data and each schedule's kernel, by path. They need only Ascend C."""
        texts = {f"{self._op}_tiling_data.h": self.render("tiling_data.h")}
        if len(self._design.schedules) > 1:
            texts[f"{self._op}_common.h"] = self.render("common.h")
        for schedule in self._design.schedules:
            texts[self._headers[schedule.key]] = self.render("kernel.h", schedule=schedule)
        return {posixpath.join(self._kernel_folder, name): source for name, source in texts.items()}

    def host_files(self) -> dict[str, str]:
        """The tiler, and for dynamic shapes its search, by path. They need only C++17."""
        templates = ["tiler.h", "search.h"] if self._design.dynamic else ["tiler.h"]
        return {posixpath.join(self._host_folder, f"{self._op}_{name}"): self.render(name) for name in templates}


def _kernel_headers(design: Design) -> dict[int, str]:
    """The file name of each schedule's kernel, by tiling key."""
    op = design.interface.snake
    if len(design.schedules) > 1:
        return {schedule.key: f"{op}_{snake(schedule.name)}.h" for schedule in design.schedules}
    (only,) = design.schedules
    return {only.key: f"{op}_simt.h" if only.simt else f"{op}.h"}


def _call(design: Design, schedule: Schedule) -> str:
    """How an entry calls a schedule's kernel."""
    scope = f"Ns{design.interface.name}"
    if len(design.schedules) > 1:
        scope += f"::{schedule.name}"
    arguments = [tensor.name for tensor in design.interface.tensors]
    if "workspace" in schedule.function.mentions:
        arguments.append("workspace")
    if "tiling" in schedule.function.mentions:
        arguments.append("tilingData")
    return f"{scope}::Process({', '.join(arguments)})"


def _context(design: Design) -> dict[str, object]:
    """The variables of the templates."""
    shapes = design.shapes
    interface = design.interface
    solution = design.variants[0].solution
    soc = design.target.soc
    op = interface.snake
    first = design.schedules[0]
    alone = len(design.schedules) == 1
    modes = ["DEFAULT"] if len(solution.names) == 1 else [snake(name).upper() for name in solution.names]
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
        "host": Host(shapes, interface, solution),
        "plan": solution.plan,
        "everywhere": everywhere,
        "memories": {}
        if everywhere
        else launch.needed_memories([each.kernel for each in design.schedules], design.target),
        "settings": {member for schedule in design.schedules for member in schedule.launch},
        # The kernels.
        "schedules": design.schedules,
        "calls": {schedule.key: _call(design, schedule) for schedule in design.schedules},
        "alone": alone,
        "modes": [f"{op.upper()}_TPL_{mode}" for mode in modes],
        "fields": list(fields.values()),
        "shared": schedules.shared_definitions(design.schedules),
        "notes": schedules.notes(first.kernel) if alone else [],
        # The golden.
        "golden": design.golden,
        "binary_equal": functools.partial(_must_match_exactly, shapes),
        "numpy_dtypes": [_numpy_name(tensor.dtype) for tensor in interface.outputs],
    }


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
        comment=lambda words: "\n".join(text.comment(words)),
    )
    environment.globals.update(
        MEMORIES=launch.MEMORIES, used=used, CORE_HELPERS=CORE_HELPERS, HOST_HELPERS=HOST_HELPERS
    )
    return environment
