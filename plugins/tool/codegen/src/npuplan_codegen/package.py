"""From an operator and its inputs to the package's files. Nothing is written until every file is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, cast

import npuplan
from npuplan import Error, InputError, Plan, Target, Tensor, resolve_target
from npuplan.files import PathLike, write_tree
from npuplan.operator import HAND_WRITTEN
from npuplan.planning import Job, SplitPlan, find_operator
from npuplan.tensor import UNKNOWN_EXTENT, UNKNOWN_RANK
from npuplan_codegen import dtype_lists, run_time, split
from npuplan_codegen.design import Design, Variant, check_alike
from npuplan_codegen.forms import DEFAULT_FORM, FORMS, TORCH_FORM
from npuplan_codegen.golden import Golden, from_function, from_graph
from npuplan_codegen.interface import Interface, interface_of
from npuplan_codegen.names import snake
from npuplan_codegen.ops_nn import layout_of
from npuplan_codegen.schedules import SharedNames, solve
from npuplan_codegen.shapes import Shapes, trace
from npuplan_codegen.text import prose
from npuplan_codegen.torch_form.signature import DEFAULT_NAMESPACE

_SAMPLE_EXTENT = 64  # our choice: it stands for -1 where a formula is asked how many kernels it takes


@dataclass(frozen=True)
class Package:
    """`dtypes` has the inputs' dtypes of each set, and `plans` each set's plan, or nothing if the host searches."""

    op: str
    soc: str | None
    npu_arch: str
    schedules: Mapping[int, str]  # by tiling key
    plans: tuple[Plan, ...] = field(repr=False)
    dtypes: tuple[tuple[str, ...], ...]
    files: Mapping[str, str] = field(repr=False)  # by relative path
    folder: Path | None = None

    @property
    def plan(self) -> Plan | None:
        """That of the first set of dtypes; None where the host searches at run time."""
        return self.plans[0] if self.plans else None

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": 1,
            "op": self.op,
            "soc": self.soc,
            "npu_arch": self.npu_arch,
            "dynamic": self.plan is None,
            "dtypes": [list(each) for each in self.dtypes],
            "schedules": [{"tiling_key": key, "name": name} for key, name in self.schedules.items()],
            "tiling": self.plan and dict(self.plan.tiling),
            "folder": self.folder and str(self.folder),
            "files": list(self.files),
        }

    def __str__(self) -> str:
        heading = f"{self.op} for {self.soc or self.npu_arch}: {len(self.files)} files"
        if self.folder:
            heading += f" in {self.folder}"
        if self.plans:
            tilings = [_tiling_text(plan) for plan in self.plans]
        else:
            names = ", ".join(map(prose, dict.fromkeys(self.schedules.values())))
            tilings = [f"the host searches at run time among: {names}"]
        if len(self.dtypes) > 1:
            tilings.insert(0, "dtypes: " + "; ".join(", ".join(each) for each in self.dtypes))
        return "\n".join([heading, *tilings, *(f"  {path}" for path in self.files)])


def _tiling_text(plan: Plan) -> str:
    knobs = [f"{name}={value}" for name, value in plan.tiling.items()]
    return " ".join(["schedule", prose(plan.schedule), *knobs])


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

    An input may list several dtypes, as in `float16,bfloat16:-1x4096`. `name` is the operator type to register,
    and `golden` a numpy reference for a kernel that has none.
    `form` is "project" or "torch"; the second registers `torch.ops.<namespace>.<name in snake case>`.
    """
    if form not in FORMS:
        raise InputError(f"there is no form {form!r:.80}; choose {' or '.join(FORMS)}")
    if namespace is not None and form != TORCH_FORM:
        raise InputError("only the torch form has a namespace; give --form torch, or leave out --namespace")
    target = target or resolve_target(**where)
    layout_of(target)  # refuses another architecture before any work is done
    input_sets = dtype_lists.expand(inputs)
    in_parts = _split_plan(op, input_sets, expr, target, attrs=attrs, tiling=tiling, cache=cache)
    if in_parts:
        if form != TORCH_FORM or golden:
            raise split.refusal(in_parts, "only the torch form has one; give --form torch and no golden")
        package = _in_parts(in_parts, name or in_parts.op, DEFAULT_NAMESPACE if namespace is None else namespace)
        if output is not None:
            _write(output, package.files, force)
        return replace(package, folder=None if output is None else Path(output))
    traces = [_trace(op, tensors, expr, attrs or {}, target) for tensors in input_sets]
    design = _design(traces, name, tiling or {}, cache, golden)
    files = FORMS[form](replace(design, expr=expr, namespace=namespace))
    if output is not None:
        _write(output, files, force)
    return Package(
        op=design.interface.name,
        soc=target.soc.name,
        npu_arch=target.arch.npu_arch,
        schedules=MappingProxyType({schedule.key: schedule.kernel.name for schedule in design.schedules}),
        plans=() if design.dynamic else tuple(variant.solution.plan for variant in design.variants),
        dtypes=tuple(variant.input_dtypes for variant in design.variants),
        files=MappingProxyType(files),
        folder=None if output is None else Path(output),
    )


def _split_plan(
    op: Any, input_sets: Sequence[Any], expr: str | None, target: Target, **options: Any
) -> SplitPlan | None:
    """The plan of a formula that takes several kernels."""
    operator, tensors = find_operator(op, input_sets[0], target, expr)
    if not operator.spec.get("fused") or any(each.shape == UNKNOWN_RANK for each in tensors):
        return None
    samples = [
        Tensor(each.dtype, tuple(_SAMPLE_EXTENT if extent == UNKNOWN_EXTENT else extent for extent in each.shape))
        for each in tensors
    ]
    try:
        sample = npuplan.plan(operator, samples, target=target, needs_time=False)
    except Error:  # the sample extents may not suit the formula. If the fault is another, tracing meets it too
        return None
    if not isinstance(sample, SplitPlan):
        return None
    if samples != tensors or len(input_sets) > 1:
        fix = f"a launcher has fixed shapes and dtypes; give those (below, -1 is {_SAMPLE_EXTENT})"
        raise split.refusal(sample, fix)
    return cast(SplitPlan, npuplan.plan(operator, tensors, target=target, needs_time=False, **options))


def _in_parts(whole: SplitPlan, name: str, namespace: str) -> Package:
    files = {}
    for number, (call, kernel) in enumerate(zip(whole.sequence.calls, whole.kernels, strict=True), 1):
        part = emit(
            expr=call.planned_operator.summary,
            inputs=split.inputs_of(call),
            tiling={"schedule": kernel.schedule, **kernel.tiling},
            cache=kernel.cache,
            form=TORCH_FORM,
            name=split.part_name(name, number),
            namespace=namespace,
            target=whole.job.target,
        )
        files.update({f"{snake(part.op)}/{path}": text for path, text in part.files.items()})
    return Package(
        op=name,
        soc=whole.soc,
        npu_arch=whole.npu_arch,
        schedules=MappingProxyType({}),
        plans=(whole,),
        dtypes=(tuple(each.dtype for each in whole.job.inputs),),
        files=MappingProxyType({**split.launcher(whole, name, namespace), **files}),
    )


def _trace(op: Any, inputs: Any, expr: str | None, attrs: Mapping[str, object], target: Target) -> Shapes:
    operator, tensors = find_operator(op, inputs, target, expr)
    return trace(operator, tensors, attrs, target)


def _design(
    traces: Sequence[Shapes],
    name: str | None,
    tiling: Mapping[str, int | str],
    cache: str,
    golden: Callable[..., object] | None,
) -> Design:
    """`traces` has one for each set of dtypes."""
    check_alike(traces)
    shared = SharedNames()
    variants = []
    first_key = 0
    for index, shapes in enumerate(run_time.opened(traces)):
        interface = interface_of(shapes.job, name)
        solution = solve(shapes, interface, tiling, cache, shared, first_key)
        variants.append(Variant(index, shapes, interface, solution, _golden(shapes.job, interface, golden)))
        first_key += len(solution.names)
    return Design(tuple(variants))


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
