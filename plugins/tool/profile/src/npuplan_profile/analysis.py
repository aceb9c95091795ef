"""Each kernel of a profile beside its stock and best plans, ranked by the time that a better tiling could save."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import npuplan
from npuplan import Target, resolve_target
from npuplan.configs import Source
from npuplan.errors import Error, PluginError, TargetError
from npuplan.planning import tiling_gain, weakest
from npuplan.registry import Registry, default_registry
from npuplan.target import get_platform_target
from npuplan.tensor import tensor_text
from npuplan_profile import chips
from npuplan_profile.findings import Analysis, Finding, Projection
from npuplan_profile.reader import Kernel, Profile, Progress, read_profile
from npuplan_profile.runs import Run, interpret, slots

_MAX_LISTED_SOCS = 8  # in one note; our own choice, to keep it short


def analyze(
    profile: Profile | str | os.PathLike[str],
    soc: str | None = None,
    on: str | Sequence[str] | None = None,
    *,
    arch: str | int | None = None,
    config: Source | None = None,
    cores: int | None = None,
    ub_size: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
) -> Analysis:
    """Plan a profile's kernels on `soc`, the chip that it ran on, and project it onto each chip of `on`.

    With no chip named, nothing is planned, and `candidates` lists the chips that fit.
    """
    registry = registry or default_registry()
    where: dict[str, Any] = {"config": config, "cores": cores, "ub_size": ub_size, "registry": registry}
    named = soc or arch or config or cores or ub_size or get_platform_target()[0]
    target = resolve_target(soc, arch, **where) if named else None
    resolved = (resolve_target(name, registry=registry) for name in ([on] if isinstance(on, str | int) else on or ()))
    others = {str(other.soc.label): other for other in resolved}
    if not isinstance(profile, Profile):
        profile = read_profile(profile, progress)
    fitting = chips.candidates(profile, registry.socs())
    names = tuple(str(each.name) for each in fitting)
    listed = ", ".join(names[:_MAX_LISTED_SOCS])
    if len(names) > _MAX_LISTED_SOCS:
        listed += f" and {len(names) - _MAX_LISTED_SOCS} more"
    seen = "cores and clock" if all(chips.same_clock(profile, each) for each in fitting) else "cores alone"
    fit = f"Its {seen} fit {listed or 'no installed SoC'}"
    notes = []
    if profile.untimed_rows:
        notes.append(f"{profile.untimed_rows:,} rows have no duration, so they are in no mean and no total.")
    notes += [f"Some SoCs were not considered: {cause}" for cause in registry.failures("arch", "soc").values()]
    if target is None:
        if others:
            raise TargetError(f"--on also needs --soc, the chip that the profile ran on. {fit}")
        notes.append(f"A profile does not name its chip, so nothing is planned until you give --soc. {fit}.")
    else:
        target = _as_observed(target, profile, fit, notes)
    for each in filter(None, (target, *others.values())):
        if not each.soc.clock_mhz:
            raise TargetError(f"the clock of {each.soc.name or 'this chip'} is unknown, so it has no times to compare")

    findings = [_finding(kernel, target, others, notes) for kernel in profile.kernels]
    # Kernels with no plan have no place in the ranking; they follow it, the longest first.
    findings.sort(key=lambda finding: (finding.saving_us is None, -(finding.saving_us or 0), -finding.total_us))
    kernels = tuple(finding for finding in findings if finding.kind == "compute")
    spent = {
        kind: sum(finding.total_us for finding in findings if finding.kind == kind)
        for kind in ("communication", "ai_cpu", "other")
    }
    compute_us = sum(finding.total_us for finding in kernels)
    notes += _unexplained(kernels)
    return Analysis(
        profile.path,
        target.soc.label if target else None,
        names,
        profile.clock_mhz,
        profile.vector_cores,
        profile.cube_cores,
        profile.rows,
        total_us=sum(finding.total_us for finding in findings),
        compute_us=compute_us,
        communication_us=spent["communication"],
        ai_cpu_us=spent["ai_cpu"],
        other_us=spent["other"],
        modelled_share=sum(finding.total_us for finding in kernels if finding.stock_us is not None) / (compute_us or 1),
        saving_us=sum(finding.saving_us or 0 for finding in kernels),
        projections=tuple(_projection(kernels, sum(spent.values()), other) for other in others.values()),
        target=target,
        notes=tuple(dict.fromkeys(notes)),
        kernels=kernels,
        set_apart=tuple(finding for finding in findings if finding.kind != "compute"),
    )


def _as_observed(target: Target, profile: Profile, fit: str, notes: list[str]) -> Target:
    """The target at the profile's clock. Where the two disagree joins `notes`."""
    target.require_hardware()
    if clash := chips.contradiction(profile, target.soc):
        notes.append(f"Check --soc: {clash}. {fit}.")
    if chips.same_clock(profile, target.soc):
        return target
    rated = f"{target.soc.clock_mhz:g} MHz" if target.soc.clock_mhz else "an unknown clock"
    notes.append(f"Predicted at the observed {profile.clock_mhz:g} MHz; the SoC is listed at {rated}.")
    return replace(target, soc=replace(target.soc, clock_mhz=profile.clock_mhz))


def _unexplained(kernels: Sequence[Finding]) -> list[str]:
    """The ranking promises only what the model explains, so kernels that it far underestimates are pointed out."""
    predicted = [(finding.timed_calls * finding.stock_us, finding) for finding in kernels if finding.stock_us]
    gaps = [(finding.total_us - total, finding) for total, finding in predicted if finding.total_us > 2 * total]
    if not gaps:
        return []
    worst = max(gaps, key=lambda gap: gap[0])[1]
    note = (
        f"Kernels that took over twice the predicted time: {len(gaps):,}. The {sum(g for g, _ in gaps):,.0f} us "
        f"more are not counted as savings; the largest is {worst.type} {' '.join(worst.inputs):.80}."
    )
    return [note]


def _projection(kernels: Sequence[Finding], apart_us: float, other: Target) -> Projection:
    name = str(other.soc.label)
    measured = sum(finding.total_us for finding in kernels) or 1
    compute_us = sum(finding.projected_us[name] for finding in kernels)
    planned, scaled = (
        sum(finding.total_us for finding in kernels if finding.projection[name].startswith(way)) / measured
        for way in ("planned", "scaled")
    )
    calibration = weakest(
        finding.projected_calibration[name] for finding in kernels if name in finding.projected_calibration
    )
    return Projection(name, calibration, compute_us, compute_us + apart_us, planned, scaled)


def _inputs(kernel: Kernel) -> tuple[str, ...]:
    """A row's inputs, spelt as a plan's are if they can be read."""
    try:
        return tuple(str(each) for each in slots(kernel.input_shapes, kernel.input_dtypes, "", []) if each)
    except Error:
        pairs = zip(kernel.input_dtypes.lower().split(";"), kernel.input_shapes.split(";"), strict=False)
        return tuple(f"{dtype}:{shape.replace(',', 'x')}" for dtype, shape in pairs if shape)


def _finding(kernel: Kernel, target: Target | None, others: Mapping[str, Target], notes: list[str]) -> Finding:
    inputs = _inputs(kernel)
    bound = chips.observed_bound(kernel, target.soc if target else None) if kernel.kind == "compute" else None
    timed_calls = kernel.calls - kernel.untimed_calls
    mean = kernel.total_us / timed_calls if timed_calls else None
    finding = Finding(kernel.type, kernel.name, kernel.kind, inputs, kernel.calls, mean, kernel.total_us, bound, bound)
    finding = replace(finding, untimed_calls=kernel.untimed_calls)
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
    projected_us = {}
    projection = {}
    calibrations = {}
    for name, other in others.items():
        ratio, how = chips.scale_by_bound(kernel, bound, target.soc, other.soc)
        if run and finding.stock_us:
            try:
                # The ratio of two predictions keeps what the measurement knows of this kernel and the model does not.
                there = _plan(run, other, stock=True)
                ratio = (there.time_us or 0) / finding.stock_us
                how = "planned"
                calibrations[name] = there.calibration
            except Error as error:
                how += f" ({error})"
        projected_us[name] = ratio * kernel.total_us
        projection[name] = how
    return replace(finding, projected_us=projected_us, projection=projection, projected_calibration=calibrations)


def _plan(run: Run, target: Target, stock: bool) -> npuplan.Plan:
    return npuplan.plan(run.op, run.inputs, attrs=run.attrs, cache=run.cache, stock=stock, target=target)


def _planned(finding: Finding, run: Run, target: Target) -> Finding:
    stock = _plan(run, target, stock=True)
    best = _plan(run, target, stock=False)
    stock_us = stock.time_us or 0
    best_us = best.time_us or 0
    overhead = max(0.0, stock.overhead_cycles)
    headroom = tiling_gain(stock, best) / (stock.cycles or 1)
    # Promise no more than the model's saving, that share of the measurement, or the gap from measurement to best plan.
    measured_us = finding.measured_us or 0
    saving_us = max(0.0, min(headroom * stock_us, headroom * measured_us, measured_us - best_us))
    if run.unknown:  # the plans are of another problem than the one that was measured
        headroom = saving_us = 0.0
    return replace(
        finding,
        op=run.op,
        inputs=tuple(map(tensor_text, run.inputs)),
        attrs=run.attrs,
        assumed=run.assumed,
        bound=stock.bound,
        stock_us=stock_us,
        overhead_us=stock_us * overhead / (stock.cycles or 1),
        best_us=best_us,
        tiling=best.tiling,
        headroom=headroom,
        saving_us=saving_us * finding.timed_calls,
        calibration=stock.calibration,
    )
