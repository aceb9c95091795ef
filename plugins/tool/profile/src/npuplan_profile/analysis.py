"""Each kernel of a profile beside its stock and best plans, ranked by the time that a better tiling could save."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

import npuplan
from npuplan.configs import Source, thaw
from npuplan.errors import Error, PluginError, TargetError
from npuplan.registry import Registry, default_registry
from npuplan.target import Target, get_platform_target, resolve_target
from npuplan_profile import chips
from npuplan_profile.reader import Kernel, Profile, Progress, read_profile
from npuplan_profile.runs import Run, interpret


@dataclass(frozen=True)
class Finding:
    """One distinct kernel. Times are microseconds per call, except `total_us`, `saving_us` and `projected_us`."""

    type: str  # as the profile names it
    name: str
    kind: str
    inputs: tuple[str, ...]  # as planned, or else the profile's shapes and dtypes
    calls: int
    measured_us: float  # the mean
    total_us: float
    bound: str | None  # the stock plan's, or else the profile's
    observed_bound: str | None
    op: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)
    assumed: tuple[str, ...] = ()
    reason: str | None = None  # why it has no plan
    stock_us: float | None = None
    overhead_us: float | None = None  # of `stock_us`, what its tiling does not explain
    best_us: float | None = None
    tiling: Mapping[str, Any] | None = field(default=None, hash=False)
    headroom: float | None = None  # the fraction of `stock_us` that the best tiling saves
    saving_us: float | None = None
    projected_us: float | None = None
    projection: str | None = None  # how `projected_us` was reached

    def to_json(self) -> dict[str, Any]:
        return {key: thaw(value) for key, value in vars(self).items()}


@dataclass(frozen=True)
class Analysis:
    """`kernels` ran on the AI cores and `set_apart` did not; together they hold every row and all of `total_us`."""

    profile: str
    soc: str | None
    on: str | None
    candidates: tuple[str, ...]  # the SoCs that fit the observed cores and clock
    clock_mhz: float | None
    vector_cores: int | None
    cube_cores: int | None
    rows: int
    total_us: float
    compute_us: float
    communication_us: float
    ai_cpu_us: float
    other_us: float
    modelled_share: float  # of `compute_us`
    saving_us: float
    projected_compute_us: float | None
    notes: tuple[str, ...]
    kernels: tuple[Finding, ...]
    set_apart: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        """Plain data, as `analyze --json` prints it."""
        data = {each.name: thaw(getattr(self, each.name)) for each in fields(self)}
        lists = {key: [finding.to_json() for finding in data[key]] for key in ("kernels", "set_apart")}
        return {"format_version": 1, **data, **lists}

    def __str__(self) -> str:
        from npuplan_profile.text import analysis_text

        return analysis_text(self)


def analyze(
    profile: Profile | str | os.PathLike[str],
    soc: str | None = None,
    on: str | None = None,
    *,
    arch: str | int | None = None,
    config: Source | None = None,
    cores: int | None = None,
    ub_size: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
) -> Analysis:
    """Plan a profile's kernels on `soc`, the chip that it ran on, and project it onto `on`.

    With no chip named, nothing is planned, and `candidates` lists the chips that fit.
    """
    registry = registry or default_registry()
    where: dict[str, Any] = {"config": config, "cores": cores, "ub_size": ub_size, "registry": registry}
    target = resolve_target(soc, arch, **where) if soc or arch or get_platform_target()[0] else None
    other = resolve_target(on, registry=registry) if on else None
    if not isinstance(profile, Profile):
        profile = read_profile(profile, progress)
    names = tuple(str(each.name) for each in chips.candidates(profile, registry.socs()))
    fit = f"Its cores and clock fit {', '.join(names) or 'no installed SoC'}"
    notes = [f"{profile.untimed_rows:,} rows have no duration and count as 0."] if profile.untimed_rows else []
    if target is None:
        if other:
            raise TargetError(f"--on also needs --soc, the chip that the profile ran on. {fit}")
        notes.append(f"A profile does not name its chip, so nothing is planned until you give --soc. {fit}.")
    else:
        target.require_hardware()
        if clash := chips.contradiction(profile, target.soc):
            notes.append(f"Check --soc: {clash}. {fit}.")
        if not chips.same_clock(profile, target.soc):
            rated = f"{target.soc.clock_mhz:g} MHz" if target.soc.clock_mhz else "an unknown clock"
            notes.append(f"Predicted at the observed {profile.clock_mhz:g} MHz; the SoC is listed at {rated}.")
            target = replace(target, soc=replace(target.soc, clock_mhz=profile.clock_mhz))
    for each in filter(None, (target, other)):
        if not each.soc.clock_mhz:
            raise TargetError(f"the clock of {each.soc.name or 'this chip'} is unknown, so it has no times to compare")

    findings = [_finding(kernel, target, other, notes) for kernel in profile.kernels]
    # Kernels with no plan have no place in the ranking; they follow it, the longest first.
    findings.sort(key=lambda f: (f.saving_us is None, -(f.saving_us or 0), -f.total_us))
    kernels = tuple(f for f in findings if f.kind == "compute")
    spent = {kind: sum(f.total_us for f in findings if f.kind == kind) for kind in ("communication", "ai_cpu", "other")}
    compute_us = sum(f.total_us for f in kernels)
    return Analysis(
        profile.path, target.soc.name if target else None, other.soc.name if other else None, names,
        profile.clock_mhz, profile.vector_cores, profile.cube_cores, profile.rows,
        total_us=sum(f.total_us for f in findings), compute_us=compute_us,
        communication_us=spent["communication"], ai_cpu_us=spent["ai_cpu"], other_us=spent["other"],
        modelled_share=sum(f.total_us for f in kernels if f.stock_us is not None) / (compute_us or 1),
        saving_us=sum(f.saving_us or 0 for f in kernels),
        projected_compute_us=sum(f.projected_us or 0 for f in kernels) if other else None,
        notes=tuple(dict.fromkeys(notes)), kernels=kernels, set_apart=tuple(f for f in findings if f.kind != "compute"),
    )  # fmt: skip


def _finding(kernel: Kernel, target: Target | None, other: Target | None, notes: list[str]) -> Finding:
    pairs = zip(kernel.input_dtypes.split(";"), kernel.input_shapes.split(";"), strict=False)
    inputs = tuple(f"{dtype.lower().removeprefix('dt_')}:{shape.replace(',', 'x')}" for dtype, shape in pairs if shape)
    bound = chips.observed_bound(kernel, target.soc if target else None) if kernel.kind == "compute" else None
    mean = kernel.total_us / kernel.calls
    finding = Finding(kernel.type, kernel.name, kernel.kind, inputs, kernel.calls, mean, kernel.total_us, bound, bound)
    if kernel.kind != "compute" or target is None:
        return finding
    run = None
    try:
        run = interpret(kernel, target.registry)
        finding = _planned(finding, run, target)
    except Error as error:
        finding = replace(finding, reason=str(error))
        if isinstance(error, PluginError):
            notes.append(str(error))
    if other is None:
        return finding
    ratio, how = chips.scale_by_bound(kernel, bound, target.soc, other.soc)
    if run and finding.stock_us:
        try:
            # The ratio of two predictions keeps what the measurement knows of this kernel and the model does not.
            ratio, how = (_plan(run, other, stock=True).time_us or 0) / finding.stock_us, "planned"
        except Error as error:
            how += f" ({error})"
    return replace(finding, projected_us=ratio * kernel.total_us, projection=how)


def _plan(run: Run, target: Target, stock: bool) -> npuplan.Plan:
    return npuplan.plan(run.op, run.inputs, attrs=run.attrs, cache=run.cache, stock=stock, target=target)


def _planned(finding: Finding, run: Run, target: Target) -> Finding:
    stock, best = _plan(run, target, stock=True), _plan(run, target, stock=False)
    stock_us, best_us = stock.time_us or 0, best.time_us or 0
    headroom = max(0.0, stock.cycles - stock.overhead_cycles - best.cycles) / (stock.cycles or 1)
    # Promise no more than the model's saving, that share of the measurement, or the gap from measurement to best plan.
    saving_us = max(0.0, min(headroom * stock_us, headroom * finding.measured_us, finding.measured_us - best_us))
    return replace(
        finding, op=run.op, inputs=tuple(map(str, run.inputs)), attrs=run.attrs, assumed=run.assumed, bound=stock.bound,
        stock_us=stock_us, overhead_us=stock_us * stock.overhead_cycles / (stock.cycles or 1), best_us=best_us,
        tiling=best.tiling, headroom=headroom, saving_us=saving_us * finding.calls,
    )  # fmt: skip
