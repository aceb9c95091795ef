"""Each kernel of a profile beside its stock and best plans, ranked by the time that a better tiling could save."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from npuplan import Target, resolve_target
from npuplan.configs import Source
from npuplan.errors import InputError, PluginError, TargetError
from npuplan.registry import Registry, default_registry
from npuplan.target import get_platform_target
from npuplan_profile.advice import advise
from npuplan_profile.analysis import chips
from npuplan_profile.analysis.comparison import (
    compared,
    impossible_lengths,
    inexact_stock,
    measured,
    prediction_error,
    unexplained,
)
from npuplan_profile.analysis.findings import Analysis, Finding
from npuplan_profile.analysis.projection import far_predictions, project
from npuplan_profile.files.reader import Profile, Progress, read_profile
from npuplan_profile.pricing import lengths
from npuplan_profile.pricing.workload import Workload


class _Chips(NamedTuple):
    named: Target  # the chip that recorded the profile, at its listed clock
    options: list[str]  # that name it on a command line
    observed: Target  # the same, at the profile's clock
    others: Mapping[str, Target]


def analyze(
    profile: Profile | str | os.PathLike[str],
    soc: str | None = None,
    on: str | Sequence[str] | None = None,
    *,
    kv_len: int | None = None,
    arch: str | int | None = None,
    config: Source | None = None,
    cores: int | None = None,
    ub_size: int | None = None,
    progress: Progress | None = None,
    registry: Registry | None = None,
) -> Analysis:
    """Plan a profile's kernels on `soc`, the chip that it ran on, and project it onto each chip of `on`.

    `kv_len` is the number of keys in each sequence of attention over a cache; by default it is inferred.
    If neither `soc` nor the file names the chip, nothing is planned, and `candidates` lists the chips that fit.
    """
    registry = registry or default_registry()
    if kv_len is not None:
        lengths.check_kv_len(kv_len)
    where: dict[str, Any] = {"config": config, "cores": cores, "ub_size": ub_size, "registry": registry}
    target = resolve_target(soc, arch, **where) if soc or arch else None
    resolved = (resolve_target(name, registry=registry) for name in ([on] if isinstance(on, str | int) else on or ()))
    others = {str(other.soc.label): other for other in resolved}
    if not isinstance(profile, Profile):
        profile = read_profile(profile, progress)

    notes = list(profile.notes)
    if profile.untimed_rows:
        notes.append(f"{profile.untimed_rows:,} rows have no duration, so they are in no mean and no total.")
    notes += [f"Some SoCs were not considered: {cause}" for cause in registry.failures("arch", "soc").values()]
    fitting = chips.candidates(profile, registry.socs())
    fit = chips.fit_text(profile, fitting)
    if target is None:
        if from_file := chips.identified(profile, fitting):
            target = resolve_target(from_file.name, **where)
            notes.append(f"The file names its chip {profile.soc}, which is taken to be {from_file.name}.")
        elif config or cores or ub_size or get_platform_target()[0]:
            target = resolve_target(**where)

    if target is None:
        if others:
            raise TargetError(f"--on also needs --soc, the chip that the profile ran on. {fit}")
        if kv_len:
            raise InputError(f"--kv-len also needs --soc, the chip that the profile ran on. {fit}")
        named = f"names its chip only as {profile.soc}" if profile.soc else "does not name its chip"
        notes.append(f"This profile {named}, so nothing is planned until you give --soc. {fit}.")
        analysis = _totals(profile, [measured(kernel) for kernel in profile.kernels])
    else:
        options = _command_options(target, arch, config, cores, ub_size)
        observed = chips.as_observed(target, profile, fit, notes)
        analysis = _planned(profile, _Chips(target, options, observed, others), kv_len, notes)
    return replace(analysis, candidates=tuple(str(each.name) for each in fitting), notes=tuple(dict.fromkeys(notes)))


def _command_options(
    target: Target, arch: str | int | None, config: Source | None, cores: int | None, ub_size: int | None
) -> list[str]:
    """The words that name `target` on a command line. A config that is no file has none."""
    config_file = config if isinstance(config, str | os.PathLike) else None
    given = {"--soc": target.soc.label, "--arch": arch, "--config": config_file, "--cores": cores, "--ub-size": ub_size}
    return [word for option, value in given.items() if value for word in (option, str(value))]


def _planned(profile: Profile, targets: _Chips, kv_len: int | None, notes: list[str]) -> Analysis:
    target = targets.observed
    for each in (target, *targets.others.values()):
        if not each.soc.clock_mhz:
            raise TargetError(f"the clock of {each.soc.name or 'this chip'} is unknown, so it has no times to compare")
    workload = Workload(profile, target, kv_len)
    recorded = workload.on(target)
    findings = [compared(call, priced, target) for call, priced in zip(workload.calls, recorded, strict=True)]
    projections = []
    for other in targets.others.values():
        findings, projection = project(findings, workload, recorded, target, other, profile)
        projections.append(projection)

    notes += [str(call.error) for call in workload.calls if isinstance(call.error, PluginError)]
    notes += impossible_lengths(findings, kv_len)
    notes += unexplained(findings)
    if projections:
        notes += far_predictions(findings)
    notes += inexact_stock(findings, recorded)
    certain_runs = [None if call.lengths else call.run for call in workload.calls]
    tiling_savings_us = [finding.saving_us or 0 for finding in findings]
    advice = advise(profile, targets.named, certain_runs, tiling_savings_us, targets.options, notes)
    for piece in advice:
        for place in set(piece.places):
            findings[place] = replace(findings[place], advice=(*findings[place].advice, piece.action))
    return replace(
        _totals(profile, findings),
        soc=target.soc.label,
        target=target,
        projections=tuple(projections),
        advice=advice,
        advice_saving_us=sum(each.saving_us or 0 for each in advice),
    )


def _totals(profile: Profile, findings: Sequence[Finding]) -> Analysis:
    # Kernels with no plan have no place in the ranking; they follow it, the longest first.
    ranked = sorted(findings, key=lambda each: (each.saving_us is None, -(each.saving_us or 0), -each.total_us))
    kernels = tuple(finding for finding in ranked if finding.kind == "compute")
    planned = [finding for finding in kernels if finding.stock_us is not None]
    inferred = [finding for finding in planned if finding.lengths == lengths.INFERRED]

    def spent(kind: str) -> float:
        return sum(finding.total_us for finding in findings if finding.kind == kind)

    def share(some: Sequence[Finding]) -> float:
        return sum(finding.total_us for finding in some) / (spent("compute") or 1)

    return Analysis(
        profile=profile.path,
        soc=None,
        candidates=(),
        clock_mhz=profile.clock_mhz,
        vector_cores=profile.vector_cores,
        cube_cores=profile.cube_cores,
        rows=profile.rows,
        total_us=sum(finding.total_us for finding in findings),
        compute_us=spent("compute"),
        communication_us=spent("communication"),
        ai_cpu_us=spent("ai_cpu"),
        other_us=spent("other"),
        outlier_us=spent("outlier"),
        timeline=profile.timeline,
        steps=profile.steps,
        modelled_share=share(planned),
        inferred_share=share(inferred),
        prediction_error=prediction_error([finding for finding in planned if finding.lengths != lengths.INFERRED]),
        saving_us=sum(finding.saving_us or 0 for finding in kernels),
        advice_saving_us=0,
        advice=(),
        projections=(),
        notes=(),
        kernels=kernels,
        set_apart=tuple(finding for finding in ranked if finding.kind != "compute"),
        target=None,
    )
