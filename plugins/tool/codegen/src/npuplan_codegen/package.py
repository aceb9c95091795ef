"""From an operator and its inputs to the package's files. Nothing is written until every file is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from npuplan import InputError, Plan, Target, resolve_target
from npuplan.files import PathLike, write_tree
from npuplan.operator import HAND_WRITTEN
from npuplan.planning import Job, find_operator
from npuplan_codegen.design import Design, Variant
from npuplan_codegen.forms import DEFAULT_FORM, FORMS, TORCH_FORM
from npuplan_codegen.golden import Golden, from_function, from_graph
from npuplan_codegen.interface import Interface, interface_of
from npuplan_codegen.ops_nn import layout_of
from npuplan_codegen.schedules import solve
from npuplan_codegen.shapes import trace
from npuplan_codegen.text import prose


@dataclass(frozen=True)
class Package:
    """`plan` is what static shapes were planned with; it is None where the host searches at run time."""

    op: str
    soc: str | None
    npu_arch: str
    schedules: Mapping[int, str]  # by tiling key
    plan: Plan | None = field(repr=False)
    files: Mapping[str, str] = field(repr=False)  # by relative path
    folder: Path | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "op": self.op,
            "soc": self.soc,
            "npu_arch": self.npu_arch,
            "dynamic": self.plan is None,
            "schedules": [{"tiling_key": key, "name": name} for key, name in self.schedules.items()],
            "tiling": self.plan and dict(self.plan.tiling),
            "folder": self.folder and str(self.folder),
            "files": list(self.files),
        }

    def __str__(self) -> str:
        heading = f"{self.op} for {self.soc or self.npu_arch}: {len(self.files)} files"
        if self.folder:
            heading += f" in {self.folder}"
        names = ", ".join(map(prose, dict.fromkeys(self.schedules.values())))
        if self.plan:
            knobs = " ".join(f"{name}={value}" for name, value in self.plan.tiling.items())
            tiling = f"schedule {names} {knobs}"
        else:
            tiling = f"the host searches at run time among: {names}"
        return "\n".join([heading, tiling.rstrip(), *(f"  {path}" for path in self.files)])


def emit(
    op: Any = None,
    inputs: Any = (),
    output: PathLike | None = None,
    *,
    expr: str | None = None,
    attrs: Mapping[str, object] | None = None,
    tiling: Mapping[str, int | str] | None = None,
    cache: str = "cold",
    form: str = DEFAULT_FORM,
    name: str | None = None,
    namespace: str | None = None,
    golden: Callable[..., object] | None = None,
    force: bool = False,
    target: Target | None = None,
    **where: Any,
) -> Package:
    """The package of `op`, written to the folder `output` if one is given. The rest is as for `npuplan.plan`.

    `name` is the operator type to register, and `golden` a numpy reference for a kernel that has none.
    `form` is "project" or "torch"; the second registers `torch.ops.<namespace>.<name in snake case>`.
    """
    if form not in FORMS:
        raise InputError(f"there is no form {form!r:.80}; choose {' or '.join(FORMS)}")
    if namespace is not None and form != TORCH_FORM:
        raise InputError("only the torch form has a namespace; give --form torch, or leave out --namespace")
    target = target or resolve_target(**where)
    layout_of(target)  # refuses another architecture before any work is done
    operator, tensors = find_operator(op, inputs, target, expr)
    shapes = trace(operator, tensors, attrs or {}, target)
    interface = interface_of(shapes.job, name)
    solution = solve(shapes, interface, tiling or {}, cache)
    design = Design((Variant(0, shapes, interface, solution, _golden(shapes.job, interface, golden)),))
    files = FORMS[form](replace(design, expr=expr, namespace=namespace))
    if output is not None:
        _write(output, files, force)
    return Package(
        op=interface.name,
        soc=target.soc.name,
        npu_arch=target.arch.npu_arch,
        schedules=MappingProxyType({schedule.key: schedule.kernel.name for schedule in solution.schedules}),
        plan=None if shapes.unknowns else solution.plan,
        files=MappingProxyType(files),
        folder=None if output is None else Path(output),
    )


def _golden(job: Job, interface: Interface, given: Callable[..., object] | None) -> Golden | None:
    """None for a hand-written kernel that comes with no reference."""
    if given is not None:
        return from_function(given)
    if job.operator.spec.get("fused"):
        return from_graph(job.graph, interface)
    if job.paradigm.name == HAND_WRITTEN and "examples" not in job.operator.spec:
        return None
    return from_function(job.operator.golden)


def _write(folder: PathLike, files: Mapping[str, str], force: bool) -> None:
    if not force:
        for relative_path in files:
            path = Path(folder) / relative_path
            if path.exists():
                raise InputError(f"{path} already exists, and nothing was written; --force replaces it")
    write_tree(folder, files, force)
