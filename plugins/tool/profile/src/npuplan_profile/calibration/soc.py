"""Calibration of one SoC: measured runs in, a sparse perf config out."""

from __future__ import annotations

import itertools
import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from npuplan import Plan, Target, plan, resolve_target
from npuplan.configs import Json, Source
from npuplan.errors import Error, InputError, PluginError, TargetError
from npuplan.files import PathLike, write_tree
from npuplan.hardware import load_socs, merged, read_layers
from npuplan.registry import Registry, default_registry, soc_key
from npuplan.target import chips_meant, same_chip
from npuplan_profile.calibration import bands, verdict
from npuplan_profile.calibration.engine import Array, Model, Sample, folds, timed
from npuplan_profile.calibration.parameters import overlay
from npuplan_profile.calibration.scaffold import SCAFFOLD
from npuplan_profile.calibration.verdict import Score
from npuplan_profile.pricing.runs import Run, read_runs

MIN_SHAPES = 5
MAX_CALLS = 1000  # distinct ones; more add time and no accuracy
_FOLDS = 5  # of the cross-validation
_CLAIMS = ("timed", "timed_us", "covers", "elsewhere")  # of an earlier fit, whose values this one has moved


@dataclass(frozen=True)
class Calibration:
    """`after` scores each row by a fit that did not see its shape. `config` is None unless that beats `before`."""

    soc: str | None
    npu_arch: str
    rows: int
    skipped: Mapping[str, int]  # reason -> rows
    before: Score
    after: Score
    timed: Mapping[str, list[str]]  # paradigm -> the operators of the rows; the fit says nothing of others
    changes: tuple[tuple[str, float, float], ...]  # parameter, old value, new value
    config: Mapping[str, Any] | None
    left_alone: tuple[str, ...] = ()  # paradigms of the rows that the fit predicts no better, so the config skips them

    def write(self, path: PathLike, force: bool = False) -> None:
        if self.config is None:
            raise InputError("the fit predicts unseen rows no better than the current values, so there is no config")
        write_tree(Path(path).parent, {Path(path).name: json.dumps(self.config, indent=2) + "\n"}, force)

    def to_json(self) -> dict[str, Any]:
        changes = [{"parameter": name, "before": old, "after": new} for name, old, new in self.changes]
        return {"format_version": 1, **asdict(self), "changes": changes}


def calibrate(
    runs: PathLike | Iterable[PathLike | Run],
    soc: str | None = None,
    arch: str | int | None = None,
    *,
    config: Source | None = None,
    registry: Registry | None = None,
    **hardware: Any,
) -> Calibration:
    """Fit a SoC to kernels' times in profiles, tables or `Run`s, starting from its bindings and `config`.

    `hardware` holds cores, ub_size and clock_mhz. For a SoC that is not installed yet it describes the chip as
    `new_soc` takes it: ini, like, bandwidth_gbps and those three.
    """
    registry = registry or default_registry()
    target, given = _target(soc, arch, config, registry, {k: v for k, v in hardware.items() if v is not None})
    sources = [runs] if isinstance(runs, str | os.PathLike) else runs
    read = [run for each in sources for run in ([each] if isinstance(each, Run) else read_runs(each, registry))]
    samples, calls, skipped = _samples(read, target, fixed_clock=bool(hardware.get("clock_mhz")))
    groups = folds(samples, _FOLDS)
    if len(set(groups)) < MIN_SHAPES:
        why = "".join(f"; {count} skipped: {reason}" for reason, count in skipped.most_common(3))
        raise InputError(f"calibration needs runs of at least {MIN_SHAPES} shapes, and has {len(set(groups))}{why}")

    measured = np.array([sample.measured_us for sample in samples])
    current = np.array([sample.plan.time_us for sample in samples])
    weights = verdict.fit_weights(current, measured, calls)
    samples = [replace(sample, weight=weight) for sample, weight in zip(samples, weights, strict=True)]
    model = Model(samples, target.params, tables=True)
    unseen = model.cross_validate(groups)

    paradigms = np.array([sample.plan.paradigm for sample in samples])
    comparison = verdict.Comparison(paradigms, measured, calls, current, unseen)
    before = comparison.score(current)
    is_covered, after = comparison.outcome(groups)
    unchanged = Calibration(
        target.soc.name, target.arch.npu_arch, len(samples), dict(skipped), before, after, timed(samples), (), None
    )
    if not (after.beats(before) and is_covered.any()):
        return unchanged

    moves = model.fit()
    covered = list(itertools.compress(samples, is_covered))
    band = bands.fixed_band(unseen[is_covered], measured[is_covered])
    result = _config(target, given, model.overrides(moves), covered, band)
    next(read_layers(result)).check(target.arch, registry.model_names)
    return replace(
        unchanged,
        timed=result["timed"],
        changes=tuple(sorted((each.label, each.start, value) for each, value in model.changes(moves).items())),
        config=result,
        left_alone=tuple(np.unique(paradigms[~is_covered]).tolist()),
    )


def _config(
    target: Target, given: list[Json], overrides: Json, covered: list[Sample], band: list[float]
) -> dict[str, Any]:
    """The fitted values over the `given` configs for the kernels that are covered, and `given` alone for the rest."""
    identity: dict[str, Any] = {"format_version": 1, "npu_arch": target.arch.npu_arch}
    if target.soc.name:
        identity["soc_versions"] = [target.soc.name]
    kinds = timed(covered)
    below = {key: value for key, value in merged(given).items() if key not in _CLAIMS}
    stated = {"calibration": "measured", "error_band": dict.fromkeys(kinds, band)}
    config = identity | overlay(below, {**identity, **stated, **overrides})
    config |= {"timed": kinds, "covers": verdict.covers(sample.plan for sample in covered)}
    if given:
        config["elsewhere"] = merged(given)
    return config


def _target(
    soc: str | None, arch: str | int | None, config: Source | None, registry: Registry, hardware: dict[str, Any]
) -> tuple[Target, list[Json]]:
    """The target, and the configs that the result must carry along, as they lie over the installed bindings."""
    known = soc is None or bool(chips_meant(str(soc), registry.socs(), registry))
    if soc is None or known or not (arch or hardware.keys() & {"ini", "like"}):
        if extra := hardware.keys() - {"cores", "ub_size", "clock_mhz"}:
            raise InputError(f"{', '.join(sorted(extra))} only describes a SoC that is not installed; leave it out")
        try:
            target = resolve_target(soc, arch, config=config, registry=registry, **hardware)
        except TargetError as error:
            hint = " To calibrate a new SoC, describe it with --from-ini or --like, as for `npuplan new soc`."
            raise TargetError(f"{error}{'' if known else hint}") from None
        own = soc_key(target.soc.name or "")
        layers = [] if config is None else list(read_layers(config))
        given = [
            layer.config
            for layer in layers
            if layer.npu_arch in (None, target.arch.npu_arch) and own in map(soc_key, layer.soc_versions or (own,))
        ]
        return target, given
    # The plugin that `new soc` would write says what the chip is, so the two commands cannot disagree.
    project = SCAFFOLD.load(registry).new_soc(
        soc, arch=str(arch) if arch else None, config=config, registry=registry, **hardware
    )
    files = {Path(name).name: json.loads(text) for name, text in project.files.items() if name.endswith(".json")}
    (described,) = load_socs(Path("socs.json"), files["socs.json"])
    target = resolve_target(soc, described.npu_arch, config=files["perf.json"], registry=registry)
    return replace(target, soc=described), [files["perf.json"]]


def _samples(runs: list[Run], target: Target, fixed_clock: bool) -> tuple[list[Sample], Array, Counter[str]]:
    """One sample for each distinct call, at the median of its times; how often each ran; and why others are out."""
    skipped: Counter[str] = Counter()
    calls: dict[str, list[Run]] = {}
    for run in runs:
        if run.soc and target.soc.label and not same_chip(run.soc, target.soc.label, target.registry):
            skipped[f"measured on {run.soc}"] += 1
        elif not 0 < run.duration_us < np.inf:
            raise InputError(f"a run of {run.op} took {run.duration_us} us; durations must be above zero")
        else:
            call = (run.op, run.formula, run.inputs, run.attrs, run.tiling, run.cache, run.clock_mhz)
            calls.setdefault(repr(call), []).append(run)
    distinct = list(calls.values())
    if len(distinct) > MAX_CALLS:
        skipped[f"beyond an even sample of {MAX_CALLS:,} distinct calls"] = len(distinct) - MAX_CALLS
        distinct = [distinct[i * len(distinct) // MAX_CALLS] for i in range(MAX_CALLS)]
    samples = []
    counts = []
    targets = {target.soc.clock_mhz: target}
    for repeats in distinct:
        run = repeats[0]
        clock = target.soc.clock_mhz if fixed_clock else run.clock_mhz or target.soc.clock_mhz
        if not clock:
            raise InputError(f"the clock of {target.soc.name or 'this target'} is unknown; give --clock")
        at_clock = targets.setdefault(clock, replace(target, soc=replace(target.soc, clock_mhz=clock)))
        try:
            planned = _plan_of(run, at_clock)
        except (PluginError, TargetError):
            raise
        except Error as error:
            skipped[str(error).splitlines()[0][:160]] += len(repeats)
            continue
        if planned.why_untimed:
            skipped[planned.why_untimed[:160]] += len(repeats)
        else:
            samples.append(Sample(planned, median(each.duration_us for each in repeats)))
            counts.append(sum(each.calls for each in repeats))
    return samples, np.array(counts, float), skipped


def _plan_of(run: Run, target: Target) -> Plan:
    """The plan of the kernel that was timed."""
    if run.formula:
        inputs = dict(zip(run.formula.names, run.inputs, strict=True))
        return plan(expr=run.formula.expr, inputs=inputs, tiling=run.tiling, cache=run.cache, target=target)
    is_stock = run.tiling is None
    return plan(run.op, run.inputs, attrs=run.attrs, tiling=run.tiling, cache=run.cache, stock=is_stock, target=target)
