"""Which timings stand behind a prediction: the calibration and the error band of one kind of kernel on one chip."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from npuplan.search import error_bands
from npuplan.search.error_bands import Band, ErrorBand, TimeRange
from npuplan.search.operator import HAND_WRITTEN

if TYPE_CHECKING:
    from npuplan.configs import Json
    from npuplan.target.resolve import Target

MEASURED, ARCHITECTURE, NONE = "measured", "architecture", "none"
LEVELS = (NONE, ARCHITECTURE, MEASURED)  # the weakest first


@dataclass(frozen=True)
class Evidence:
    calibration: str
    band: ErrorBand | None
    case: str | None = None  # of a band that a config's `bands` gives


def weakest(calibrations: Iterable[str]) -> str:
    """The calibration of a sum of predictions."""
    return min(calibrations, key=LEVELS.index, default=NONE)


def evidence(target: Target, paradigm: str, op: str) -> Evidence:
    """What the highest perf config that speaks of this kind of kernel says."""
    resized = _is_resized(target)
    calibration = NONE
    bands: Mapping[str, Band] = {}
    by_case: Json | None = None
    for config in target.params.configs:
        by_case = config.get("bands", by_case)
        if _speaks_of(config, paradigm, op, resized):
            calibration = config.get("calibration", calibration)
            own_bands = config.get("error_band", {})
            bands = own_bands if "default" in own_bands or "bands" in config else {**bands, **own_bands}
        elif calibration == NONE and paradigm in config.get("timed", ()):
            calibration = weakest([ARCHITECTURE, config.get("calibration", NONE)])
    if resized:
        calibration = weakest([ARCHITECTURE, calibration])
    fixed = bands.get(op) or bands.get(paradigm) or bands.get("default")
    if fixed:
        return Evidence(calibration, ErrorBand(fixed))
    if by_case is None or calibration == NONE:
        return Evidence(calibration, None)
    case, timed_us = _case(target.params.configs, paradigm, op, calibration)
    return Evidence(calibration, ErrorBand.of(by_case, case, paradigm, timed_us), case)


def _case(configs: Sequence[Json], paradigm: str, op: str, calibration: str) -> tuple[str, TimeRange | None]:
    """Which test of the fit is like this kernel, and the times of the measurements that are most like it."""
    of_operator = [config for config in configs if op in config.get("timed", {}).get(paradigm, ())]
    if calibration == MEASURED:
        return error_bands.MEASURED, _spanned(_times(of_operator[-1:], [op]))
    if of_operator:
        return error_bands.NEW_CHIP, _spanned(_times(of_operator, [op]))
    related = {name for config in configs for name in config.get("timed", {}).get(paradigm, ())}
    return error_bands.NEW_OPERATOR, _spanned(_times(configs, related))


def _times(configs: Sequence[Json], operators: Collection[str]) -> list[float]:
    return [time for config in configs for op in operators for time in config.get("timed_us", {}).get(op, ())]


def _spanned(times: Sequence[float]) -> TimeRange | None:
    return (min(times), max(times)) if times else None


def _speaks_of(config: Json, paradigm: str, op: str, resized: bool) -> bool:
    """Whether the calibration and the error bands of a perf config hold for this kind of kernel."""
    stated = config.get("calibration", NONE)
    if stated == NONE:
        return True
    if paradigm == HAND_WRITTEN:  # a fit takes operators, and this kernel is none, whatever its name
        return False
    if "timed" not in config:
        # A fit gives bands for the kinds that it saw. A config that names no kind is taken at its word.
        scopes = config.get("error_band", {}).keys() - {"default"}
        return not scopes or paradigm in scopes or op in scopes
    operators = config["timed"].get(paradigm, ())
    if stated == MEASURED:
        return op in operators and not resized
    return bool(operators)


def _is_resized(target: Target) -> bool:
    """Whether the caller has changed the cores, the UB or the clock of the SoC that a plugin describes."""
    soc = target.soc
    described = next((each for each in target.registry.socs(soc.npu_arch) if each.name == soc.name), soc)
    return any(getattr(soc, name) != getattr(described, name) for name in ("vector_cores", "memories", "clock_mhz"))
