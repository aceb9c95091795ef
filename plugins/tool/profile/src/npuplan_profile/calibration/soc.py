"""Calibration of one SoC: measured runs in, a sparse perf config out."""

from __future__ import annotations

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
from npuplan.configs import Source, thaw
from npuplan.errors import Error, InputError, PluginError, TargetError
from npuplan.files import PathLike, write_tree
from npuplan.hardware import load_socs, read_layers
from npuplan.registry import Registry, default_registry, soc_key
from npuplan.target import chips_meant, same_chip
from npuplan_profile.calibration.engine import Array, Model, Sample, band, errors, folds, timed
from npuplan_profile.calibration.parameters import overlay
from npuplan_profile.calibration.scaffold import SCAFFOLD
from npuplan_profile.runs import Run, read_runs

MIN_SHAPES = 5
MAX_CALLS = 1000  # distinct ones; more add time and no accuracy
_FOLDS = 5  # of the cross-validation
_MEDIAN_SLACK = 0.005  # our own choice: how far the median error may rise in a fit that lowers the mean


@dataclass(frozen=True)
class Score:
    """The absolute error of predicted against measured time, as a fraction."""

    median: float
    mean: float

    @classmethod
    def of(cls, predicted: Array, measured: Array) -> Score:
        wrong = errors(predicted, measured)
        return cls(float(np.median(wrong)), float(wrong.mean()))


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
    samples, skipped = _samples(read, target, fixed_clock=bool(hardware.get("clock_mhz")))
    groups = folds(samples, _FOLDS)
    if len(set(groups)) < MIN_SHAPES:
        why = "".join(f"; {count} skipped: {reason}" for reason, count in skipped.most_common(3))
        raise InputError(f"calibration needs runs of at least {MIN_SHAPES} shapes, and has {len(set(groups))}{why}")

    model = Model(samples, target.params, tables=True)
    unseen = model.cross_validate(groups)
    before = Score.of(model.predict(), model.measured)
    after = Score.of(unseen, model.measured)
    changes: list[tuple[str, float, float]] = []
    kinds = timed(samples)
    result = None
    if after.mean < before.mean and after.median <= before.median + _MEDIAN_SLACK:
        moves = model.fit()
        changes = sorted((each.label, each.start, value) for each, value in model.changes(moves).items())
        identity: dict[str, Any] = {"format_version": 1, "npu_arch": target.arch.npu_arch}
        if target.soc.name:
            identity["soc_versions"] = [target.soc.name]
        error_band = dict.fromkeys(kinds, band(unseen, model.measured))
        stated = {"calibration": "measured", "error_band": error_band}
        result = identity | overlay(given, identity | stated | model.overrides(moves))
        result["timed"] = kinds  # this fit has moved the values that an earlier one measured
        next(read_layers(result)).check(target.arch, registry.model_names)
    return Calibration(
        target.soc.name, target.arch.npu_arch, len(samples), dict(skipped), before, after, kinds, tuple(changes), result
    )


def _target(
    soc: str | None, arch: str | int | None, config: Source | None, registry: Registry, hardware: dict[str, Any]
) -> tuple[Target, dict[str, Any]]:
    """The target, and the config that the result must carry along, as it lies over the installed bindings."""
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
        given: dict[str, Any] = {}
        for layer in layers:
            if layer.npu_arch in (None, target.arch.npu_arch) and own in map(soc_key, layer.soc_versions or (own,)):
                given = overlay(given, thaw(layer.config))
        return target, given
    # The plugin that `new soc` would write says what the chip is, so the two commands cannot disagree.
    project = SCAFFOLD.load(registry).new_soc(
        soc, arch=str(arch) if arch else None, config=config, registry=registry, **hardware
    )
    files = {Path(name).name: json.loads(text) for name, text in project.files.items() if name.endswith(".json")}
    (described,) = load_socs(Path("socs.json"), files["socs.json"])
    target = resolve_target(soc, described.npu_arch, config=files["perf.json"], registry=registry)
    return replace(target, soc=described), files["perf.json"]


def _samples(runs: list[Run], target: Target, fixed_clock: bool) -> tuple[list[Sample], Counter[str]]:
    """One sample for each distinct call, at the median of its times; and why the other runs were left out."""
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
        else:
            samples.append(Sample(planned, median(each.duration_us for each in repeats)))
    return samples, skipped


def _plan_of(run: Run, target: Target) -> Plan:
    """The plan of the kernel that was timed."""
    if run.formula:
        inputs = dict(zip(run.formula.names, run.inputs, strict=True))
        return plan(expr=run.formula.expr, inputs=inputs, tiling=run.tiling, cache=run.cache, target=target)
    is_stock = run.tiling is None
    return plan(run.op, run.inputs, attrs=run.attrs, tiling=run.tiling, cache=run.cache, stock=is_stock, target=target)
